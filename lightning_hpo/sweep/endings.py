"""What becomes of a trial once its process has ended: it is over, stays paused, or goes again."""

from __future__ import annotations

import dataclasses
from collections import Counter

from lightning_hpo.core.checks import suggest
from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.text import cause_key
from lightning_hpo.core.trial import Decision, State, Trial, runs_are_identical
from lightning_hpo.runtime.messages import Ended, Outcome
from lightning_hpo.runtime.view import View
from lightning_hpo.storage.events import TrialCut, TrialEnded, TrialPaused, TrialScouted
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.sweep.own_values import replace_failed_baseline
from lightning_hpo.sweep.preparation import PreparedSweep
from lightning_hpo.sweep.recorder import Recorder
from lightning_hpo.sweep.trial_process import TrialProcess

FAILURES_TO_GIVE_UP = 4
_RETRIES = 3  # of a trial that is killed at the same step each time


class DiskTrouble(OSError):
    """A trial found the disk full or read-only."""


class Endings:
    def __init__(self, sweep: PreparedSweep, recorder: Recorder) -> None:
        self.cut_off: set[int] = set()  # by a crash or a pre-emption, since they last paused
        self.prepared_data: set[int] = set()
        self._sweep, self._study, self._recorder = sweep, sweep.study, recorder
        self._kills: Counter[tuple[int, int]] = Counter()

    def settle(self, process: TrialProcess, ended: Ended, is_winding_down: bool) -> None:
        trial, outcome = process.trial, ended.outcome
        if outcome is Outcome.DISK_TROUBLE:
            raise DiskTrouble(ended.error)
        if outcome is Outcome.FATAL:
            raise SweepError(str(ended.error))
        if trial.scout_share is not None:
            View(self._sweep.project, trial_files(self._sweep.folder, trial.id).directory).empty()
        if process.is_stopped:  # however its process went, it has not failed
            self._finish(trial, dataclasses.replace(ended, error=None))
        elif trial.scout_share is not None and outcome is not Outcome.PREPARED_DATA:
            self._settle_scout(trial, trial.scout_share, ended, is_winding_down)
        elif outcome is Outcome.FINISHED or process.has_timed_out:
            self._finish(trial, ended)
            self._check_required_names(process)
        elif process.decision is Decision.PAUSE:  # however its process went, it stays paused
            self._recorder.record(TrialPaused(trial=trial.id, stats=ended.stats or None))
        elif outcome is Outcome.PREPARED_DATA:
            self.prepared_data.add(trial.id)
            self._cut(trial, None)
        elif self._is_not_at_fault(trial, ended, is_winding_down):
            self.cut_off.add(trial.id)
            self._cut(trial, ended.error)
        elif process.task.resume_step is not None and outcome is not Outcome.KILLED:
            self._train_again(process, ended)
        elif not replace_failed_baseline(self._sweep, self._recorder, trial, str(ended.error)):
            self._finish(trial, ended)

    def _settle_scout(
        self, trial: Trial, share: float, ended: Ended, is_winding_down: bool
    ) -> None:
        """Whatever goes wrong may be due to the scouting, so the trial then trains without."""
        look = ended.look
        if look is None and self._is_not_at_fault(trial, ended, is_winding_down):
            self._cut(trial, ended.error)
            return
        value, seconds = (look.value, round(look.seconds, 4)) if look else (None, 0.0)
        overhead = look.overhead if look else 0.0
        self._study.report_look(trial.id, value, seconds=seconds, overhead=overhead)
        self._recorder.record(
            TrialScouted(
                trial=trial.id, share=share, value=value, seconds=seconds, error=ended.error
            )
        )

    def stop(self, trial: Trial, process: TrialProcess | None) -> None:
        """At the user's wish. With a process, its end is recorded once that has gone."""
        self._study.stop(trial.id, "you stopped it")
        if process is None:
            self._finish(trial, Ended(Outcome.FINISHED))
        else:
            process.is_stopped = True

    def requeue(self, trial: Trial) -> None:
        step = trial_files(self._sweep.folder, trial.id).resume_step(at_most=trial.steps)
        self._study.requeue(trial.id, step or 0)

    def _is_not_at_fault(self, trial: Trial, ended: Ended, is_winding_down: bool) -> bool:
        # The signal that ends the sweep may have hit the trial's DataLoader workers too.
        if is_winding_down or ended.outcome in (Outcome.LET_GO, Outcome.DISPLACED):
            return True
        if ended.outcome is not Outcome.KILLED:
            return False
        self._kills[trial.id, trial.steps] += 1
        return self._kills[trial.id, trial.steps] <= _RETRIES

    def _cut(self, trial: Trial, cause: str | None, trains_again: bool = False) -> None:
        self._recorder.record(TrialCut(trial=trial.id, cause=cause, trains_again=trains_again))
        self.requeue(trial)

    def _train_again(self, process: TrialProcess, ended: Ended) -> None:
        """Whatever goes wrong after a checkpoint may be the checkpoint's fault."""
        trial, loses_work = process.trial, False
        if ended.outcome is Outcome.UNFAITHFUL:
            problem = f"A checkpoint does not bring back all of its trial's state: {ended.error}."
            loses_work = process.task.was_cut_off
            # The checkpoint stays, and one more resume gets past this.
            if loses_work and self._sweep.state.retrainings[trial.id] % 2 == 1:
                self._recorder.record(TrialCut(trial=trial.id, cause=problem, trains_again=True))
                raise SweepError(
                    f"{problem}\nTrial {trial.id} would have to train from its start once more. "
                    "Save that state in `on_save_checkpoint`, and resume with --accept-changes. "
                    "Or set `trust_checkpoints: true` to go on without it, or just resume."
                )
            self._recorder.notify_once(
                f"{problem} Such trials train again from their start, unless you save that state."
            )
        elif ended.outcome is Outcome.OLD_CHECKPOINT:
            self._recorder.notify_once(
                "The checkpoints of release 0.1.0 cannot be checked, so a trial that it paused "
                "trains again from its start. To go on from them, set `trust_checkpoints: true`."
            )
        trial_files(self._sweep.folder, trial.id).remove("resume")
        self._cut(trial, "Its checkpoint could not be used, so it trains again.", loses_work)

    def _finish(self, trial: Trial, ended: Ended) -> None:
        self._study.finish(trial.id, ended.error, ended.score)
        event = TrialEnded(
            trial=trial.id,
            state=str(trial.state),
            reason=trial.reason,
            error=trial.error,
            score=trial.final_score,
            stats=ended.stats,
            guide=ended.guide,
        )
        self._recorder.record(event)
        if ended.error is not None:
            self._give_up_if_hopeless(ended)
        elif trial.origin.run == 1:
            self._doubt_identical_repeats()

    def _doubt_identical_repeats(self) -> None:
        repeat = self._study.repeat
        repeated = [trial for trial in self._study.trials if trial.run_scores[1:]]
        are_identical = len(repeated) > 1 and runs_are_identical(repeated)
        if not repeat or repeat.is_confirmation or not are_identical:
            return
        advice = "If the code sets its own seed, name that option: `repeat: {seed: [0, 1, 2]}`."
        if repeat.values:
            advice = f"Does {', '.join(repeat.values)} reach the model?"
        self._recorder.notify_once(f"The repeats are the same run over again. {advice}")

    def _check_required_names(self, process: TrialProcess) -> None:
        """A metric that not even a whole run has logged is misspelt."""
        trials = self._study.trials
        for each in process.trial.requirements if process.trial.state is State.COMPLETED else ():
            if all(trial.required_value(each, 0) is None for trial in trials):
                near = suggest(each.metric, process.logged)
                raise SweepError(
                    f"`require` names {each.metric!r}, which no trial has logged by the time of "
                    f"a report. {near}"
                )

    def _give_up_if_hopeless(self, ended: Ended) -> None:
        trials = self._study.trials
        has_worked = any(trial.state is State.COMPLETED for trial in trials)
        if ended.outcome is Outcome.MISCONFIGURED and not has_worked:
            raise SweepError(str(ended.error))
        first = trials[:FAILURES_TO_GIVE_UP]
        if len(first) == FAILURES_TO_GIVE_UP and all(t.state is State.FAILED for t in first):
            causes = {cause_key(str(trial.error)) for trial in first}
            others_work = any(t.values and t.state is not State.FAILED for t in trials)
            if len(causes) == 1 and not others_work:
                raise SweepError(
                    f"The first {len(first)} trials all failed alike:\n\n{first[0].error}"
                )
