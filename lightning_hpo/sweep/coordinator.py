"""The loop of a sweep: hands trials to workers, answers their reports and records it all."""

from __future__ import annotations

import math
import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.plain import plain
from lightning_hpo.core.text import last_line, without_numbers
from lightning_hpo.core.trial import Decision, State, Trial
from lightning_hpo.runtime.messages import Began, Ended, Outcome, Report, Train, Verdict
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.study import Study
from lightning_hpo.sweep.retention import Retention
from lightning_hpo.workers.packing import Device, Slot
from lightning_hpo.workers.pool import Pool

FAILURES_TO_GIVE_UP = 4
_RETRIES = 3  # of a trial that is killed or crowded out at the same step each time
_TICK_SECONDS = 0.1
_SECONDS_BETWEEN_DEVICE_RETRIES = 60.0


class DiskTrouble(OSError):
    """A worker found the disk full or read-only."""


@dataclass
class _Run:
    """A trial's stay in one worker."""

    trial: Trial
    slot: Slot
    deadline: float = math.inf
    decision: Decision = Decision.CONTINUE  # the study's


class Coordinator:
    def __init__(
        self,
        study: Study,
        pool: Pool,
        folder: Path,
        sweep_id: str,
        retention: Retention,
        record: Callable[..., None],
        time_left: Callable[[], float | None],
        trial_timeout: float | None,
    ) -> None:
        self._study, self._pool, self._folder, self._retention = study, pool, folder, retention
        self._record, self._time_left, self._trial_timeout = record, time_left, trial_timeout
        self._sweep_id = sweep_id
        self._runs: dict[int, _Run] = {}
        self._waiting: list[Trial] = []  # the study has handed these out, but they cannot start yet
        self._claims_mb: dict[int, float] = {}
        self._retries: Counter[tuple[int, int]] = Counter()
        self._can_pause = True
        self._end_by: float | None = None
        self._has_news = True
        self._is_over = False

    def wind_down(self, grace_seconds: float) -> None:
        """Start nothing more, and give running trials this long to save themselves."""
        self._end_by = min(self._end_by or math.inf, time.monotonic() + grace_seconds)

    def run(self, on_tick: Callable[[], None]) -> bool:
        """Returns whether the study came to its own end."""
        for trial in self._study.trials:
            if trial.state is State.QUEUED:
                self._requeue(trial)
        retried_devices_at = time.monotonic()
        while True:
            now = time.monotonic()
            if now - retried_devices_at > _SECONDS_BETWEEN_DEVICE_RETRIES:
                self._pool.packer.try_idle_devices_again()
                retried_devices_at, self._has_news = now, True
            on_tick()
            if self._end_by is None and self._pool.tend(self._notify):
                self._has_news = True
            if self._end_by is None and self._has_news:
                self._has_news = False
                self._fill()
            if self._is_over or (self._end_by and (not self._runs or now > self._end_by)):
                self._pool.collect_files()
                return self._is_over
            self._pool.wait(self._handle, _TICK_SECONDS)
            if self._trial_timeout is not None:
                self._end_overdue_runs()

    def _notify(self, text: str) -> None:
        self._record("notice", text=text)

    def _fill(self) -> None:
        packer = self._pool.packer
        kept_free: set[Device] = set()
        for waiting in list(self._waiting):
            if self._is_in_a_worker(waiting):
                continue
            if slot := packer.take(self._claims_mb.get(waiting.id)):
                self._waiting.remove(waiting)
                self._start(waiting, slot)
            else:
                kept_free.add(packer.roomiest())
        while slot := packer.take(closed=kept_free):
            trial = self._study.ask(time_left=self._time_left())
            while trial is not None and self._is_in_a_worker(trial):  # still saving its pause
                self._waiting.append(trial)
                trial = self._study.ask(time_left=self._time_left())
            if trial is not None and trial.id not in self._claims_mb:
                self._start(trial, slot)
                continue
            self._pool.release(slot)
            if trial is None:
                self._is_over = not self._runs and not self._waiting
            else:  # it needs more than the usual share
                self._waiting.append(trial)
                self._fill()
            return

    def _is_in_a_worker(self, trial: Trial) -> bool:
        return any(run.trial is trial for run in self._runs.values())

    def _start(self, trial: Trial, slot: Slot) -> None:
        files = trial_files(self._folder, trial.id)
        files.directory.mkdir(parents=True, exist_ok=True)
        step = files.resume_step(at_most=trial.steps)
        if (step or 0) < trial.steps:
            self._study.restart(trial.id, step or 0)
        worker = self._pool.worker_in(slot)
        self._record(
            "start",
            trial=trial.id,
            parameters=(parameters := plain(trial.parameters)),
            step=trial.steps,
            fraction=trial.fraction,
            baseline=trial is self._study.baseline,
            gpus=[gpu.index for gpu in slot.device.gpus],
            worker=worker,
            **self._pool.whereabouts(worker),
        )
        files.remove("resume", keep=[step])
        self._runs[worker] = _Run(trial, slot)
        fraction, name = trial.fraction, getattr(self._study.sampler, "fraction_parameter", None)
        if name is not None and fraction < 1:
            parameters, fraction = parameters | {name: fraction}, 1.0
        task = Train(
            trial_id=trial.id,
            parameters=parameters,
            sweep_directory=self._folder,
            sweep_id=self._sweep_id,
            directory=files.directory,
            resume_step=step,
            best_step=trial.best_step,
            can_pause=self._can_pause,
            threads=self._pool.packer.threads,
            memory_mb=self._pool.packer.cap_mb(slot),
            fraction=fraction,
        )
        self._pool.workers.send(worker, task)

    def _handle(self, worker: int, message: Began | Report | Ended) -> Verdict | None:
        self._has_news = True
        run = self._runs.get(worker)
        if run is None:  # an idle worker has died
            self._pool.retire(worker)
        elif isinstance(message, Report):
            return self._judge(run, message)
        elif isinstance(message, Ended):
            self._close_run(worker, message)
        elif self._trial_timeout is not None:
            used = run.trial.seconds + run.trial.overhead
            run.deadline = time.monotonic() + self._trial_timeout - used
        return None

    def _judge(self, run: _Run, report: Report) -> Verdict:
        trial = run.trial
        facts: dict[str, Any] = {
            "horizon": report.horizon,
            "can_pause": report.can_pause,
            "earliest": report.earliest,
            "reports_per_epoch": report.reports_per_epoch,
            "seconds": round(report.seconds, 4),
            "overhead": round(report.overhead, 4),
            "time_left": self._time_left(),
        }
        values = (report.value, *report.others)
        decision = run.decision = self._study.report(trial.id, values, **facts)
        if report.others:
            facts["others"] = report.others
        if trial.best_step == trial.steps:
            facts["metrics"] = report.metrics
        epoch = round(report.epoch, 4)
        self._record(
            "report",
            trial=trial.id,
            value=report.value,
            epoch=epoch,
            decision=str(decision),
            **facts,
        )
        if report.usage is not None:
            self._pool.packer.observe(run.slot, report.usage)
        if self._end_by and decision is Decision.CONTINUE and report.can_pause:
            decision = Decision.PAUSE
        cap_mb = self._pool.packer.cap_mb(run.slot)
        return Verdict(decision, self._retention.wants_weights(trial), cap_mb)

    def _end_overdue_runs(self) -> None:
        for worker, run in list(self._runs.items()):
            if time.monotonic() > run.deadline:
                error = f"The trial ran past its trial_timeout of {self._trial_timeout:g} s."
                self._close_run(worker, Ended(Outcome.FAILED, error, worn_out=True))
                self._has_news = True

    def _close_run(self, worker: int, ended: Ended) -> None:
        run = self._runs.pop(worker)
        trial = run.trial
        if ended.outcome is Outcome.DISK_TROUBLE:
            raise DiskTrouble(ended.error)
        try_again = ended.error is not None and self._deserves_retry(run, ended)
        if ended.worn_out:
            self._pool.retire(worker)
        else:
            self._pool.release(run.slot)
        if ended.outcome is Outcome.PAUSED and run.decision is Decision.PAUSE:
            self._record("pause", trial=trial.id, stats=ended.stats)
        else:
            self._waiting = [each for each in self._waiting if each is not trial]
            if try_again or ended.outcome is Outcome.PAUSED:
                self._record("cut", trial=trial.id, cause=ended.error)
                self._requeue(trial)
            else:
                self._study.finish(trial.id, ended.error, ended.score)
                self._record(
                    "end",
                    trial=trial.id,
                    state=str(trial.state),
                    reason=trial.reason,
                    error=trial.error,
                    score=trial.final_score,
                    stats=ended.stats,
                )
                self._give_up_if_hopeless(ended)
        self._retention.count(trial)
        self._retention.prune(busy=[run.trial.id for run in self._runs.values()])

    def _deserves_retry(self, run: _Run, ended: Ended) -> bool:
        trial, packer = run.trial, self._pool.packer
        if self._end_by:  # the signal that we got may have hit its DataLoader workers too
            return True
        if ended.outcome is Outcome.LOST:
            return True
        if ended.outcome is Outcome.UNREADABLE_CHECKPOINT:
            trial_files(self._folder, trial.id).remove("resume")
            if self._can_pause and "weights_only" in str(ended.error):
                self._can_pause = False
                self._notify(_cannot_pause(str(ended.error)))
            return True
        if ended.outcome is Outcome.CROWDED_OUT:
            packer.shed_worker()
            self._notify("Memory is short, so there is one worker fewer.")
            return True
        if ended.outcome is Outcome.OUT_OF_MEMORY:
            crowded = packer.was_crowded(run.slot, ended.usage)
            if claim_mb := packer.larger_claim(run.slot):
                self._claims_mb[trial.id] = claim_mb
                return True
            if not crowded:
                return False
            self._claims_mb[trial.id] = packer.whole_device_mb()
        elif ended.outcome is not Outcome.KILLED:
            return False
        self._retries[trial.id, trial.steps] += 1
        return self._retries[trial.id, trial.steps] <= _RETRIES

    def _requeue(self, trial: Trial) -> None:
        step = trial_files(self._folder, trial.id).resume_step(at_most=trial.steps)
        self._study.requeue(trial.id, step or 0)

    def _give_up_if_hopeless(self, ended: Ended) -> None:
        trials = self._study.trials
        has_worked = any(trial.state is State.COMPLETED for trial in trials)
        if ended.outcome is Outcome.MISCONFIGURED and not has_worked:
            raise SweepError(str(ended.error))
        first = trials[:FAILURES_TO_GIVE_UP]
        if len(first) == FAILURES_TO_GIVE_UP and all(t.state is State.FAILED for t in first):
            causes = {without_numbers(last_line(str(t.error))) for t in first}
            others_work = any(t.values and t.state is not State.FAILED for t in trials)
            if len(causes) == 1 and not others_work:
                raise SweepError(
                    f"The first {len(first)} trials all failed alike:\n\n{first[0].error}"
                )


def _cannot_pause(error: str) -> str:
    culprit = re.search(r"GLOBAL (\S+)", error)
    return (
        f"Checkpoints hold {culprit[1] if culprit else 'an object'}, which cannot be loaded as "
        "weights only, so trials are stopped rather than paused. To allow it, pass it to "
        "torch.serialization.add_safe_globals in your module."
    )
