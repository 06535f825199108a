"""How many workers one coordinator keeps busy, when an epoch takes 10 seconds.

    python -m benchmarks.cluster_simulation [--search default] [--workers 256] [--profile]

The study, coordinator, pool, journal, retention and display are the real ones. The workers are
simulated on a virtual clock, which the coordinator's own CPU time moves on, so that other work on
the machine hardly matters. A worker is busy unless it is waiting for a verdict or for a trial.
"""

import argparse
import cProfile
import heapq
import io
import itertools
import math
import os
import pstats
import tempfile
import time
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

from lightning_hpo import Decision, RandomSampler
from lightning_hpo.executors.coordinated import CoordinatedExecutor
from lightning_hpo.runtime.messages import (
    Began,
    Check,
    Checked,
    Ended,
    LetGo,
    Outcome,
    Report,
    Task,
    Verdict,
    Waiting,
)
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.sweep import run
from lightning_hpo.workers.base import Location
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.pool import SlotPool
from lightning_hpo.workers.cluster.protocol import (
    Answer,
    Crowded,
    FromSlot,
    Kill,
    Priorities,
    Ready,
)
from lightning_hpo.workers.cluster.workers import RayWorkers

EPOCH_SECONDS, EPOCHS, START_SECONDS, WAITING_IN_A_SLOT = 10.0, 30, 0.5, 4
# What the virtual clock is charged for work that is not simulated.
SECONDS_FOR_A_CALL = 0.002  # to an actor
CALLS = {Task: 3, Verdict: 4}  # with the events and the files that follow; other commands take 1
SECONDS_FOR_AN_FSYNC = 0.002
PARAMETERS = {name: {"type": "float", "low": 0.0, "high": 1.0} for name in "abcde"}
SEARCHES = {
    "default": lambda: (None, None),
    "random": lambda: (RandomSampler("minimize", PARAMETERS, num_samples=None), None),
    "random+forecast": lambda: (
        RandomSampler("minimize", PARAMETERS, num_samples=None),
        "forecast",
    ),
}


class TimeIsUp(Exception):
    pass


def loss(parameters, step, noise):
    *place, rate = parameters.values()
    floor = 0.2 + sum((value - 0.3) ** 2 for value in place)
    return floor + step ** -(0.3 + rate) + 0.005 * noise


class SimulatedActors:
    address = "nowhere"

    def __init__(self, count, seconds):
        self.nodes, self.now, self.end = [{"CPU": count}], 0.0, seconds
        self.busy_seconds = self.coordinator_seconds = 0.0
        self._random, self._numbers = np.random.default_rng(0), itertools.count()
        self._events, self._trials = [], {}
        self._cpu = None  # from the first trial on

    def charge(self, seconds):
        self.now += seconds
        self.coordinator_seconds += seconds

    @contextmanager
    def _off_the_clock(self):
        if self._cpu is not None:
            self.charge(time.process_time() - self._cpu)
        yield
        self._cpu = time.process_time() if self._trials else None

    def open(self):
        slot = next(self._numbers)
        self._post(slot, None, 0.0, Ready(Location(node="simulated")))
        return slot

    def send(self, slot, command):
        trial_id, body = command
        with self._off_the_clock():
            self.charge(CALLS.get(type(body), 1) * SECONDS_FOR_A_CALL)
            if isinstance(body, Check):
                self._post(slot, None, 0.0, Answer(Checked({}, {}, "")))
            elif isinstance(body, Task):
                self._trials[trial_id] = self._train(body)
                self._post(slot, trial_id, 0.0, Began())
                self._post(slot, trial_id, *next(self._trials[trial_id]))
            elif isinstance(body, Priorities):
                if len(body.waiting) > WAITING_IN_A_SLOT:
                    self._post(slot, None, 0.0, Crowded(body.waiting[WAITING_IN_A_SLOT:]))
            elif isinstance(body, Kill):
                self._post(slot, trial_id, 0.0, body.ended)
            else:
                self._post(slot, trial_id, *self._trials[trial_id].send(body))

    def receive(self, timeout):
        with self._off_the_clock():
            due = self._events[0][0] if self._events else math.inf
            self.now = max(self.now, min(due, self.now + timeout))
        if self.now >= self.end:
            raise TimeIsUp
        return heapq.heappop(self._events)[2:] if due <= self.now else None

    def kill(self, slot):
        pass

    def close(self):
        pass

    def _post(self, slot, trial_id, seconds, body):
        self.busy_seconds += max(min(seconds, self.end - self.now), 0.0)
        event = FromSlot(trial_id, body)
        heapq.heappush(self._events, (self.now + seconds, next(self._numbers), slot, event))

    def _train(self, task):
        files, overhead, outcome = TrialFiles(task.directory), START_SECONDS, Outcome.FINISHED
        for step in range((task.resume_step or 0) + 1, EPOCHS + 1):
            seconds = EPOCH_SECONDS * self._random.uniform(0.9, 1.1)
            value = loss(task.parameters, step, self._random.normal())
            report = Report((value,), step, EPOCHS, "epoch", seconds=seconds, overhead=overhead)
            verdict = yield seconds + overhead, report
            overhead = 0.0
            if verdict.save_weights:
                files.checkpoint("best", step).write_bytes(b"weights")
                files.remove("best", keep=[step])
            if verdict.decision is Decision.STOP:
                break
            if verdict.decision is Decision.PAUSE and isinstance((yield 0.0, Waiting()), LetGo):
                files.checkpoint("resume", step).write_bytes(b"state")
                outcome = Outcome.LET_GO
                break
        yield 0.0, Ended(outcome)


class SimulatedExecutor(CoordinatedExecutor):
    kind = "simulated"

    def _open_workers(self, spec):
        pool = SlotPool(self.actors, Demand(1), None, lambda: self.actors.now)
        return nullcontext(RayWorkers(pool, ranks=1))


def simulate(search, count, seconds):
    """How busy the workers and the coordinator were, and the number of trials."""
    sampler, assessor = SEARCHES[search]()
    executor = SimulatedExecutor(sampler, "combined", "loss", "validation", assessor)
    workers = executor.actors = SimulatedActors(count, seconds)
    section = {"parameters": PARAMETERS, "goal": "minimize", "budget": 10**6}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(os, "fsync", lambda _: workers.charge(SECONDS_FOR_AN_FSYNC)),
        mock.patch.object(run, "write_files"),
        redirect_stdout(io.StringIO()),
        threadpool_limits(1),
    ):
        with suppress(TimeIsUp):
            executor.execute({"function": loss, "hyperopt": section}, output_directory=folder)
        trials = len(list((executor.folder / "trials").iterdir()))
    return workers.busy_seconds / (count * seconds), workers.coordinator_seconds / seconds, trials


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--search", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--workers", nargs="+", type=int, default=[256, 512])
    parser.add_argument("--seconds", type=float, default=300, help="of simulated time")
    parser.add_argument("--profile", action="store_true", help="which slows the coordinator")
    args = parser.parse_args()
    for search, count in itertools.product(args.search, args.workers):
        profile = cProfile.Profile()
        call = profile.runcall if args.profile else lambda function, *rest: function(*rest)
        busy, load, trials = call(simulate, search, count, args.seconds)
        print(
            f"{search}, {count} workers: {busy:.1%} busy; coordinator {load:.0%}; {trials} trials",
            flush=True,
        )
        if args.profile:
            pstats.Stats(profile).sort_stats("cumulative").print_stats("lightning_hpo", 40)


if __name__ == "__main__":
    main()
