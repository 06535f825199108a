"""The interface between what predicts how trials end, and what decides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lightning_hpo.core.trial import Trial
from lightning_hpo.samplers.gaussian_process import Array


class Prediction(NamedTuple):
    """Of final scores, on a scale where lower is better and the trials' spread is about 1."""

    mean: Array
    deviation: Array

    def optimistic(self, deviations: float) -> Array:
        return self.mean - deviations * self.deviation


class OutcomeModel(ABC):
    """Predicts from a `Ladder`, which has each trial's whole curve, parameters and seconds."""

    @property
    @abstractmethod
    def can_predict(self) -> bool:
        """Whether there are results enough for `predict_new` and `favourites`."""

    @property
    @abstractmethod
    def is_warm(self) -> bool:
        """Whether it has learnt from another sweep, so needs no opening."""

    @abstractmethod
    def predict_new(self, points: Array) -> Prediction:
        """For configurations that have not been tried, as points of the unit cube."""

    @abstractmethod
    def predict_trials(self, level: int, ids: Sequence[int]) -> Prediction:
        """For trials that have reached the rung at `level`, from what was known of them there."""

    @abstractmethod
    def reliabilities(self) -> list[float]:
        """For each rung but the last, from 0 to 1: how well its order foretells the final one."""

    @abstractmethod
    def favourites(self, count: int) -> Array:
        """The points near which better ones are likeliest."""

    @abstractmethod
    def learn_from(self, earlier: Sequence[Trial]) -> None:
        """Take in the trials of another sweep, whose task, metric and space may differ.

        They never train or win, and count for as much as this study's results bear them out.
        """
