"""The assessor interface: NNI's, plus what a Trainer can tell an assessor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from enum import Enum
from typing import Any

from lightning_hpo.core.trial import Decision, Schedule


class AssessResult(Enum):
    """An assessor's verdict: `Good` goes on, and `Bad` stops the run."""

    Good = True
    Bad = False

    def __bool__(self) -> bool:
        return bool(self.value)


class Assessor(ABC):
    """Judges a run by its reports so far. A subclass supplies `assess_trial`."""

    # An instance that sets this states the direction. Otherwise its callback or sweep sets it.
    optimize_mode: str = "maximize"
    # Whether it cannot work without knowing how long a run will be.
    needs_horizon: bool = False
    # Whether a study pauses trials by its own policy, in place of asking this assessor.
    pauses_in_a_study: bool = False

    @abstractmethod
    def assess_trial(
        self, trial_job_id: Hashable, trial_history: Sequence[Any]
    ) -> AssessResult | bool:
        """Good to go on, Bad to stop.

        Args:
            trial_job_id: Names the run, in all calls about it.
            trial_history: All of its reports so far.
        """

    def trial_end(self, trial_job_id: Hashable, success: bool) -> None:  # noqa: B027
        """The trial is over. `success` is False if it failed or was stopped early."""

    def trial_plan(  # noqa: B027
        self, trial_job_id: Hashable, horizon: int | None, reports_per_epoch: float = 1.0
    ) -> None:
        """Told before a trial is assessed: how many reports a full run makes, if known."""

    def trial_schedule(self, trial_job_id: Hashable, schedule: Schedule) -> None:  # noqa: B027
        """Told after `trial_plan`, if the run's learning rate follows a plan."""

    def explain(self, trial_job_id: Hashable) -> str | None:
        """Why the trial was just judged Bad: a clause, with its numbers."""
        return None

    def recall(self, trial_job_id: Hashable, trial_history: Sequence[Any], success: bool) -> None:
        """Learn of a trial that ended before this assessor existed."""
        if trial_history:
            self.assess_trial(trial_job_id, trial_history)
        self.trial_end(trial_job_id, success)


def is_good(result: Any) -> bool:
    """NNI's own `AssessResult.Bad` is truthy, as any Enum's member is. None is no objection."""
    if isinstance(result, str):
        return result != Decision.STOP
    return result is None or bool(getattr(result, "value", result))


def stated_mode(assessor: Any) -> Any:
    """The assessor's direction, unless that is only the default. NNI's are members of an Enum."""
    mode = getattr(assessor, "optimize_mode", None)
    is_default = mode == Assessor.optimize_mode and "optimize_mode" not in vars(assessor)
    return None if is_default else getattr(mode, "value", mode)
