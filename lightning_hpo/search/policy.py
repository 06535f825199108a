"""The interface between a study, which keeps the limits, and the rule that spends them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

from lightning_hpo.core.trial import Plan, Trial


class Policy(ABC):
    """Says which training is wanted, in which order. The study grants what its limits allow."""

    pauses = False  # whether it sets trials aside, to go on with some of them later

    @abstractmethod
    def choices(self, can_add: bool) -> Iterator[Trial | None]:
        """The paused trials to train next, the most wanted first. None stands for a new one."""

    @abstractmethod
    def objection(self, trial: Trial, plan: Plan) -> str | None:
        """Hear a trial's latest report, and say why it should stop for good, if it should."""

    def next_review(self, trial: Trial | None) -> int | None:
        """The step at which the trial, or a new one, may next be set aside. None: at no step."""
        return None

    def objection_at_review(self, trial: Trial) -> str | None:
        """Why a trial that cannot wait at its review should stop rather than go on."""
        return None

    def is_ranked(self, trial: Trial) -> bool:
        """Whether the trial has trained enough to be compared with others."""
        return True

    def prospects(self) -> list[Trial]:
        """The paused trials that may yet be resumed, likeliest first. It must be cheap."""
        return []

    def ended(self, trial: Trial) -> None:  # noqa: B027
        """The trial has just ended."""

    def recall(self, trial: Trial, plan: Plan) -> None:  # noqa: B027
        """The trial is from an earlier run of this study."""
