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
from contextlib import contextmanager, redirect_stdout, suppress
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

from lightning_hpo import Decision, RandomSampler
from lightning_hpo.executors.coordinated import CoordinatedExecutor
from lightning_hpo.runtime.messages import Began, Checked, Ended, Outcome, Report, Train
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.sweep.run import Sweep
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.outpost import Place
from lightning_hpo.workers.cluster.pool import ClusterPool

EPOCH_SECONDS, EPOCHS, START_SECONDS = 10.0, 30, 0.5
# What the virtual clock is charged for work that is not simulated.
SECONDS_FOR_A_CALL = 0.002  # to an actor
CALLS_FOR_A_START, CALLS_FOR_AN_END = 4, 1
CALLS_FOR_AN_EPOCH = 3  # a verdict, and twice the files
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


class SimulatedWorkers:
    address = "nowhere"

    def __init__(self, count, seconds):
        self.nodes, self.now, self.end = [{"CPU": count}], 0.0, seconds
        self.busy_seconds = self.coordinator_seconds = 0.0
        self._random, self._numbers = np.random.default_rng(0), itertools.count()
        self._messages, self._trials = [], {}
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

    def open(self, job):
        self._post(worker := next(self._numbers), 0.0, Place("simulated"))
        return worker

    def send(self, worker, message):
        with self._off_the_clock():
            if isinstance(message, Train):
                self.charge(CALLS_FOR_A_START * SECONDS_FOR_A_CALL)
                self._trials[worker] = self._train(message)
                self._post(worker, 0.0, Began())
                self._post(worker, *next(self._trials[worker]))
            elif worker in self._trials:
                self.charge(CALLS_FOR_AN_EPOCH * SECONDS_FOR_A_CALL)
                self._post(worker, *self._trials[worker].send(message))
            else:
                self._post(worker, 0.0, Checked({}, {}, ""))

    def wait(self, handle, timeout):
        with self._off_the_clock():
            due = self._messages[0][0] if self._messages else math.inf
            self.now = max(self.now, min(due, self.now + timeout))
        if self.now >= self.end:
            raise TimeIsUp
        if due <= self.now:
            *_, worker, message = heapq.heappop(self._messages)
            if (reply := handle(worker, message)) is not None:
                self.send(worker, reply)

    def kill(self, worker):
        pass

    def close(self):
        pass

    def _post(self, worker, seconds, message):
        self.busy_seconds += max(min(seconds, self.end - self.now), 0.0)
        heapq.heappush(self._messages, (self.now + seconds, next(self._numbers), worker, message))

    def _train(self, task):
        files, overhead, outcome = TrialFiles(task.directory), START_SECONDS, Outcome.FINISHED
        for step in range((task.resume_step or 0) + 1, EPOCHS + 1):
            seconds = EPOCH_SECONDS * self._random.uniform(0.9, 1.1)
            value = loss(task.parameters, step, self._random.normal())
            report = Report(value, step, EPOCHS, 1, 1.0, True, seconds, overhead, {"loss": value})
            verdict = yield seconds + overhead, report
            overhead = 0.0
            if verdict.save_weights:
                files.checkpoint("best", step).write_bytes(b"weights")
                files.remove("best", keep=[step])
            if verdict.decision is Decision.PAUSE:
                files.checkpoint("resume", step).write_bytes(b"state")
                files.remove("resume", keep=[step])
                outcome = Outcome.PAUSED
            if verdict.decision is not Decision.CONTINUE:
                break
        self.charge(CALLS_FOR_AN_END * SECONDS_FOR_A_CALL)
        yield 0.0, Ended(outcome)


class SimulatedExecutor(CoordinatedExecutor):
    kind = "simulated"

    @contextmanager
    def _open_pool(self, job, request, gpu_memory_limit):
        count = self.workers.nodes[0]["CPU"]
        yield ClusterPool(self.workers, job, Demand(1), count, None, lambda: self.workers.now)


def simulate(search, count, seconds):
    """How busy the workers and the coordinator were, and the number of trials."""
    sampler, assessor = SEARCHES[search]()
    executor = SimulatedExecutor(sampler, "combined", "loss", "validation", assessor)
    workers = executor.workers = SimulatedWorkers(count, seconds)
    section = {"parameters": PARAMETERS, "goal": "minimize", "budget": 10**6}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(os, "fsync", lambda _: workers.charge(SECONDS_FOR_AN_FSYNC)),
        mock.patch.object(Sweep, "_write_files"),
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
        run = profile.runcall if args.profile else lambda function, *rest: function(*rest)
        busy, load, trials = run(simulate, search, count, args.seconds)
        print(
            f"{search}, {count} workers: {busy:.1%} busy; coordinator {load:.0%}; {trials} trials",
            flush=True,
        )
        if args.profile:
            pstats.Stats(profile).sort_stats("cumulative").print_stats("lightning_hpo", 40)


if __name__ == "__main__":
    main()
