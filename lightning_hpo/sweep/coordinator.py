"""The loop of a sweep: hands trials to workers, answers their reports and records it all."""

from __future__ import annotations

import dataclasses
import itertools
import math
import time
from typing import Any

from lightning_hpo.core.plain import plain
from lightning_hpo.core.trial import Decision, State, Trial
from lightning_hpo.runtime.messages import Began, Ended, Outcome, Report, Task, Verdict, Waiting
from lightning_hpo.runtime.view import View
from lightning_hpo.storage.events import TrialPaused, TrialReported, TrialStarted
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.storage.stop_requests import take_stop_requests
from lightning_hpo.sweep import own_values, space_changes
from lightning_hpo.sweep.endings import Endings
from lightning_hpo.sweep.preparation import PreparedSweep
from lightning_hpo.sweep.recipe import earlier_module_settings
from lightning_hpo.sweep.recorder import Recorder
from lightning_hpo.sweep.retention import BEST_FEW, Retention
from lightning_hpo.sweep.trial_process import TrialProcess
from lightning_hpo.sweep.widening import widened
from lightning_hpo.workers.base import Location, Message, Workers

_TICK_SECONDS = 0.1
_SECONDS_PAST_TIME_LIMIT = 1.0
_SECONDS_FOR_THE_LEADER = 5.0  # past the time limit
_SECONDS_TO_STOP = 15.0  # for a trial that the user has stopped, before it is killed
_SECONDS_TO_LEAVE = 60.0  # for waiting trials at the sweep's end, which may hold unsaved weights


class Coordinator:
    def __init__(self, sweep: PreparedSweep, workers: Workers, recorder: Recorder) -> None:
        self.retention = Retention(sweep.folder, sweep.study, sweep.spec.disk_limit)
        self.was_stopped = False  # by the `stop` command
        self._sweep, self._study = sweep, sweep.study
        self._workers, self._recorder = workers, recorder
        self._endings = Endings(sweep, recorder)
        self._module_settings = earlier_module_settings(sweep.project)
        self._processes: dict[int, TrialProcess] = {}
        self._queue: list[Trial] = []  # the study has handed these out, but they cannot start yet
        self._end_by: float | None = None
        self._notice: str | None = None
        self._has_news = True
        self._is_over = False
        self._next_look = 0.0  # for requests to stop

    def wind_down(self, grace_seconds: float, notice: str | None = None) -> None:
        """Start nothing more, and give trials this long to save. A signal handler may call it."""
        self._end_by = min(self._end_by or math.inf, time.monotonic() + grace_seconds)
        self._notice = notice

    def change_space(self, parameters: Any) -> None:
        """Go on with other ranges, given as plain data. Only the default search can."""
        change = space_changes.change_to(parameters, self._sweep.spec, self._sweep.state, {})
        if change is not None:
            self._study.change_space(parameters, change.excluded)
            self._study.plan(change.planned)
            self._recorder.record(dataclasses.replace(change, automatic=True))
            self._recorder.notify(f"A range has moved. {'; '.join(change.changes)}.")
            self._has_news = True

    def run(self) -> bool:
        """Returns whether the study came to its own end."""
        for trial in self._study.trials:
            if trial.state is State.QUEUED:
                self._endings.cut_off.add(trial.id)
                self._endings.requeue(trial)
        while True:
            self._watch_the_clock()
            if self._end_by is None:
                self._has_news |= self._workers.tend(self._recorder.notify)
                if self._has_news:
                    self._has_news = False
                    self._fill()
            if self._end_by is not None:
                self._let_all_go()
                if not self._processes or time.monotonic() > self._end_by:
                    return self._is_over
            self._workers.poll(self._handle, _TICK_SECONDS)

    def _watch_the_clock(self) -> None:
        self._recorder.tick()
        self._heed_stop_requests()
        if self._notice is not None:
            self._recorder.notify_once(self._notice)
        time_left, now = self._recorder.time_left, time.monotonic()
        if time_left is not None and time_left <= 0:
            self.wind_down(_SECONDS_TO_LEAVE, self._notice)
        # The leader gets longer to leave, since it may hold unsaved weights.
        is_late = time_left is not None and time_left < -_SECONDS_PAST_TIME_LIMIT
        for process in self._processes.values():
            if now > process.deadline and process.is_stopped:
                process.deadline = math.inf
                self._workers.kill(process.trial.id, Ended(Outcome.LET_GO))
            elif now > process.deadline:
                process.deadline, process.has_timed_out = math.inf, True
                timeout = self._sweep.spec.trial_timeout
                error = f"The trial ran past its trial_timeout of {timeout:g} s."
                self._workers.kill(process.trial.id, Ended(Outcome.FAILED, error))
            elif is_late and process.trial is not self._study.leader:
                self._workers.kill(process.trial.id, Ended(Outcome.LET_GO))
        if time_left is not None and time_left < -_SECONDS_FOR_THE_LEADER:
            self.wind_down(0)

    def _heed_stop_requests(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look, trials = time.monotonic() + _TICK_SECONDS, self._study.trials
        for trial_id in take_stop_requests(self._sweep.folder):
            if trial_id is None:
                self.wind_down(_SECONDS_TO_LEAVE, "Asked to stop. Saving the running trials.")
                self.was_stopped = True
            elif trial_id < len(trials) and not trials[trial_id].state.ended:
                self._stop(trials[trial_id])

    def _stop(self, trial: Trial) -> None:
        process = self._processes.get(trial.id)
        self._endings.stop(trial, process)
        self._queue = [each for each in self._queue if each is not trial]
        self._has_news = True
        if process is not None:
            process.deadline = time.monotonic() + _SECONDS_TO_STOP
            self._let_go(process, save=False)

    def _fill(self) -> None:
        can_change_space = self._sweep.spec.sampler is None
        if can_change_space and (wider := widened(self._sweep.state.space, self._study.trials)):
            self.change_space(wider)
        self._queue = [trial for trial in self._queue if not self._try_to_run(trial)]
        while self._workers.has_room():
            trial = self._study.ask(time_left=self._recorder.time_left)
            if trial is None:
                is_busy = any(not each.is_waiting for each in self._processes.values())
                if not (is_busy or self._queue):
                    self._is_over = True
                    self.wind_down(_SECONDS_TO_LEAVE)
                break
            if not self._try_to_run(trial):
                self._queue.append(trial)
        self._keep_the_likeliest_waiting()

    def _keep_the_likeliest_waiting(self) -> None:
        idle = [each for each in self._processes.values() if each.worker is None]
        if not idle or self._is_over:
            return
        likeliest = (*self._queue, *self._study.resumable())
        places = {trial.id: place for place, trial in enumerate(likeliest)}
        idle.sort(key=lambda each: (each.is_leaving, places.get(each.trial.id, math.inf)))
        for trial_id in self._workers.to_let_go([each.trial.id for each in idle]):
            self._let_go(self._processes[trial_id], save=trial_id in places)

    def _let_all_go(self) -> None:
        staying = [each for each in self._processes.values() if not each.is_leaving]
        # Once it is over, a larger budget would most likely go on with the best few.
        worth_saving = self._study.resumable()[:BEST_FEW] if staying and self._is_over else None
        for process in staying:
            self._let_go(process, save=worth_saving is None or process.trial in worth_saving)

    def _let_go(self, process: TrialProcess, save: bool) -> None:
        if not process.is_leaving:
            process.is_leaving = True
            self._workers.let_go(process.trial.id, save)

    def _try_to_run(self, trial: Trial) -> bool:
        process = self._processes.get(trial.id)
        if process is not None and not process.is_waiting:  # it is still pausing, or leaving
            return False
        location = self._workers.reserve(trial.id)
        if location is None:
            return False
        if process is None:
            task = self._task_for(trial)
            process = self._processes[trial.id] = TrialProcess(trial, task)
            self._record_start(process, location, woken=False)
            self._workers.start(task)
        else:
            self._record_start(process, location, woken=True)
            self._set_deadline(process)
            self._workers.wake(trial.id)
        return True

    def _task_for(self, trial: Trial) -> Task:
        sweep, files = self._sweep, trial_files(self._sweep.folder, trial.id)
        step = files.resume_step(at_most=trial.steps)
        if (step or 0) < trial.steps:
            self._study.restart(trial.id, step or 0)
        files.remove("resume", keep=[step])
        if step is None and files.directory.exists():
            View(sweep.project, files.directory).empty()
        files.directory.mkdir(parents=True, exist_ok=True)
        parameters, fraction = plain(trial.arguments), trial.fraction
        fraction_name = getattr(self._study.sampler, "fraction_parameter", None)
        if fraction_name is not None and fraction < 1:
            parameters, fraction = parameters | {fraction_name: fraction}, 1.0
        seeded = {} if trial.seed is None else {"seed_everything": trial.seed}
        return Task(
            trial_id=trial.id,
            parameters=parameters,
            sweep_id=str(sweep.header.id),
            sweep_directory=sweep.folder,
            directory=files.directory,
            project=sweep.project,
            config=(sweep.header.config or {}) | seeded,
            fraction=fraction,
            scout_share=trial.scout_share,
            seed=trial.seed,
            resume_step=step,
            was_cut_off=trial.id in self._endings.cut_off,
            has_prepared_data=trial.id in self._endings.prepared_data,
            scored_step=trial.scored_step,
            guide=sweep.state.guide,
            disk_limit_mb=self.retention.limit_mb,
            module_settings=self._module_settings,
            drops_returned_score=sweep.state.drops_returned_scores,
        )

    def _record_start(self, process: TrialProcess, location: Location, woken: bool) -> None:
        trial, taken = process.trial, {each.worker for each in self._processes.values()}
        process.worker = next(number for number in itertools.count() if number not in taken)
        process.decision = Decision.CONTINUE
        event = TrialStarted(
            trial=trial.id,
            parameters=plain(trial.parameters),
            step=trial.steps,
            fraction=trial.fraction,
            baseline=trial is self._study.baseline,
            gpus=location.gpus,
            worker=process.worker,
            node=location.node,
            woken=woken,
            origin=plain(trial.origin.as_dict()) or None,
            seed=trial.seed,
            scout=trial.scout_share,
        )
        self._recorder.record(event)

    def _set_deadline(self, process: TrialProcess) -> None:
        """Neither waiting counts, nor training that had to be done again."""
        trial, timeout = process.trial, self._sweep.spec.trial_timeout
        if timeout is not None and not process.is_stopped:
            used = trial.seconds * trial.steps / max(trial.steps + trial.lost_steps, 1)
            process.deadline = time.monotonic() + timeout - used

    def _handle(self, trial_id: int, message: Message) -> Verdict | None:
        self._has_news = True
        process = self._processes[trial_id]
        if isinstance(message, Report):
            return self._judge(process, message)
        if isinstance(message, Began):
            self._set_deadline(process)
        elif isinstance(message, Waiting) and process.is_stopped:
            process.worker = None
        elif isinstance(message, Waiting):
            process.worker, process.deadline = None, math.inf
            self._endings.cut_off.discard(trial_id)
            self._recorder.record(TrialPaused(trial=trial_id, stats=message.stats))
            self._tidy_after(process.trial)
        elif isinstance(message, Ended):
            del self._processes[trial_id]
            self._endings.settle(process, message, is_winding_down=self._end_by is not None)
            self._queue = [trial for trial in self._queue if trial.state is State.RUNNING]
            self._tidy_after(process.trial)
        else:
            self._recorder.notify_once(message.text)
        return None

    def _judge(self, process: TrialProcess, report: Report) -> Verdict:
        trial = process.trial
        self._heed_stop_requests()  # the serial executor polls only between trials
        self._queue = [each for each in self._queue if each is not trial]
        if report.options:
            own_values.take_options(self._sweep, self._recorder, trial, report.options)
        trial.torch_seed = report.torch_seed
        facts: dict[str, Any] = {
            "horizon": report.horizon,
            "can_pause": report.can_pause,
            "earliest": report.earliest,
            "reports_per_epoch": report.reports_per_epoch,
            "seconds": round(report.seconds, 4),
            "overhead": round(report.overhead, 4),
            "time_left": self._recorder.time_left,
        }
        process.decision = self._study.report(
            trial.id,
            report.values,
            can_scout=report.can_scout,
            schedule=report.schedule,
            logged=report.metrics,
            **facts,
        )
        event = TrialReported(
            trial=trial.id,
            value=report.values[0],
            others=report.values[1:],
            epoch=round(report.epoch, 4),
            global_step=report.global_step,
            unit=report.unit,
            decision=str(process.decision),
            metrics=report.metrics if trial.scored_step == trial.steps else None,
            recovered=report.recovered,
            torch_seed=report.torch_seed,
            required=dict(trial.required_values[-1]) if trial.requirements else None,
            **facts,
        )
        self._recorder.record(event)
        process.logged.update(report.metrics)
        decision = process.decision
        if self._end_by is not None:
            self._let_go(process, save=True)
        if process.is_leaving and decision is Decision.CONTINUE and report.can_pause:
            decision = Decision.PAUSE  # several ranks agree to leave only by a verdict
        return Verdict(decision, self.retention.wants_weights(trial))

    def _tidy_after(self, trial: Trial) -> None:
        self.retention.count(trial)
        busy = [each.trial.id for each in self._processes.values() if not each.is_waiting]
        self.retention.prune(busy)
