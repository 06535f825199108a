"""Every decision of a sweep, with no I/O and no clock."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from lightning_hpo.assessors import Assessor, assessor_registry
from lightning_hpo.assessors.base import stated_mode
from lightning_hpo.checks import accepted_options, integer, keyword, number
from lightning_hpo.goal import agreed_goal
from lightning_hpo.samplers import HyperoptSampler, sampler_registry
from lightning_hpo.trial import Decision, State, Trial


class Study:
    """Says which trial to train next, and when to pause or stop one.

    `budget` counts full trainings and `num_samples` configurations; with neither, the study goes
    on for as long as it is asked. `first` is the configuration that the user already has.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any],
        goal: str | None = None,
        seed: int = 0,
        sampler: str | HyperoptSampler | None = None,
        assessor: str | Assessor | None = None,
        budget: float | None = None,
        *,
        num_samples: int | None = None,
        first: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(assessor, str):
            assessor = assessor_registry[keyword(assessor, assessor_registry, "assessor")]()
        stated = {
            "goal": goal,
            "the sampler": getattr(sampler, "goal", None),
            "the assessor": stated_mode(assessor),
        }
        self.goal = agreed_goal(stated) or "minimize"
        if sampler is None or isinstance(sampler, str):
            kind = sampler_registry[keyword(sampler or "random", sampler_registry, "sampler")]
            endless = {"num_samples": None} if "num_samples" in accepted_options(kind) else {}
            sampler = kind(self.goal, parameters, **endless)
        if sampler.seed is None:
            sampler.seed = integer(seed, "seed", least=0)
        if assessor is not None:
            assessor.optimize_mode = self.goal
        self.sampler, self.assessor = sampler, assessor
        self.budget = None if budget is None else number(budget, "budget", least=1)
        self.num_samples = None if num_samples is None else integer(num_samples, "num_samples", 1)
        self.trials: list[Trial] = []  # a trial's id is its index

    def ask(self, time_left: float | None = None) -> Trial | None:
        """A trial to start or to resume; None if nothing can start now.

        None while no trial is running means that the study is over.
        """
        for trial in self.trials:
            if trial.state is State.QUEUED:
                trial.state = State.RUNNING
                trial.starts += 1
                return trial
        if self.sampler.finished() or len(self.trials) == self.num_samples:
            return None
        promised = sum(self._share(t) if t.state.ended else 1 for t in self.trials)
        if self.budget is not None and promised + 1 > self.budget + 1e-9:
            return None
        self.trials.append(Trial(len(self.trials), self.sampler.propose(self.trials), self.goal))
        return self.trials[-1]

    def revise(self, trial_id: int, parameters: Mapping[str, Any]) -> None:
        """Record the values that were really used."""
        self.trials[trial_id].parameters = {**self.trials[trial_id].parameters, **parameters}

    def report(
        self,
        trial_id: int,
        value: float,
        horizon: int | None = None,
        *,
        can_pause: bool = True,
        earliest: int = 1,
        reports_per_epoch: float = 1.0,
        seconds: float = 0.0,
        overhead: float = 0.0,
        time_left: float | None = None,
    ) -> Decision:
        """Record a trial's next value, and decide what it does now.

        Args:
            horizon: How many reports a full run makes. None: as many as the first full run made.
            can_pause: False in mid-epoch, where a trial can only go on or stop.
            earliest: The first report at which the Trainer's `min_epochs` lets the trial end.
            reports_per_epoch: Below 1 if validation skips epochs.
            seconds: Spent on training and validating since the last report.
            overhead: Seconds spent on starting, saving and resuming since the last report.
            time_left: Seconds until the sweep's time limit.
        """
        trial = self.trials[trial_id]
        trial.record(float(value))
        trial.horizon = horizon
        trial.seconds += seconds
        trial.overhead += overhead
        if not math.isfinite(value):
            return self._stop(trial, f"the metric became {value}")
        if self.assessor is None:
            return Decision.CONTINUE
        self.assessor.trial_plan(trial.id, horizon, reports_per_epoch)
        good = self.assessor.assess_trial(trial.id, trial.values)
        if good or trial.steps < earliest or (horizon and trial.steps >= horizon):
            return Decision.CONTINUE
        return self._stop(trial, self.assessor.explain(trial.id) or "the assessor judged it bad")

    def finish(self, trial_id: int, error: str | None = None) -> None:
        """The trial ended by itself or, with `error`, failed. It may have been told to pause."""
        trial = self.trials[trial_id]
        trial.error = error
        if not trial.state.ended:
            self._end(trial, State.COMPLETED if error is None else State.FAILED)
        elif error is not None:
            trial.state = State.FAILED

    def requeue(self, trial_id: int, steps: int) -> None:
        """The trial was cut off, in any state. It is handed out again first, from `steps` on."""
        trial = self.trials[trial_id]
        trial.rewind(steps)
        trial.state, trial.reason = State.QUEUED, None

    def restart(self, trial_id: int, steps: int) -> None:
        """A trial that `ask` just resumed has no checkpoint after `steps`, so goes on from there."""
        self.trials[trial_id].rewind(steps)

    def restore(self, trials: Iterable[Trial]) -> None:
        """Take over the trials of an earlier run of this study. None of them is running."""
        self.trials = list(trials)
        self.sampler.skip(len(self.trials))
        for trial in self.trials:
            if trial.state.ended:
                self._tell_sampler(trial)
                if self.assessor is not None:
                    self.assessor.recall(trial.id, trial.values, trial.state is State.COMPLETED)

    def resumable(self) -> list[Trial]:
        """The paused trials that may yet be resumed, likeliest first."""
        return sorted((t for t in self.trials if t.state is State.PAUSED), key=lambda t: t.loss)

    @property
    def spent(self) -> float:
        """The training done so far, in full trainings."""
        return sum(map(self._share, self.trials))

    def _share(self, trial: Trial) -> float:
        if not trial.horizon:
            return 1.0 if trial.state.ended else 0.0
        return (trial.steps + trial.lost_steps) / trial.horizon

    def _stop(self, trial: Trial, reason: str) -> Decision:
        trial.reason = reason
        self._end(trial, State.STOPPED)
        return Decision.STOP

    def _end(self, trial: Trial, state: State) -> None:
        trial.state = state
        self._tell_sampler(trial)
        if self.assessor is not None:
            self.assessor.trial_end(trial.id, state is State.COMPLETED)

    def _tell_sampler(self, trial: Trial) -> None:
        if trial.score is not None and trial.state is not State.FAILED:
            self.sampler.update(dict(trial.parameters), trial.score)
