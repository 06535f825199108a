"""What the built-in assessors keep about trials, so that each is left with only its rule."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from array import array
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lightning_hpo.assessors.base import Assessor, AssessResult
from lightning_hpo.core.checks import integer
from lightning_hpo.core.goal import loss_sign, parse_goal
from lightning_hpo.core.trial import Schedule
from lightning_hpo.curves import CurveModel, Forecast
from lightning_hpo.curves.families import Array

LARGEST_OPTION = 9999  # NNI's limit
_NNI_EPOCH_NUM = 20


@dataclass
class Run:
    """A trial that has not ended."""

    values: Array = field(default_factory=lambda: np.empty(0))
    horizon: int | None = None
    reports_per_epoch: float = 1.0
    planned: bool = False
    schedule: Schedule = field(default_factory=Schedule)
    judged_at: int = 0
    objection: str | None = None


class RecordingAssessor(Assessor):
    """Keeps each trial's reports until it ends. A subclass supplies `_object` and `_learn`."""

    def __init__(self, optimize_mode: str | None) -> None:
        if optimize_mode is not None:
            self.optimize_mode = parse_goal(optimize_mode, "optimize_mode")
        self._runs: defaultdict[Hashable, Run] = defaultdict(Run)

    @abstractmethod
    def _object(self, run: Run) -> str | None:
        """Why the run should stop, or None if it should go on."""

    @abstractmethod
    def _learn(self, run: Run, success: bool) -> None:
        """Take in a trial that has ended. It has at least one report."""

    @property
    def _sign(self) -> int:
        """The factor that turns a value into one where higher is better, and back."""
        return -loss_sign(parse_goal(self.optimize_mode, "optimize_mode"))

    def trial_plan(
        self, trial_job_id: Hashable, horizon: int | None, reports_per_epoch: float = 1.0
    ) -> None:
        run = self._runs[trial_job_id]
        run.horizon, run.reports_per_epoch, run.planned = horizon, reports_per_epoch, True

    def trial_schedule(self, trial_job_id: Hashable, schedule: Schedule) -> None:
        self._runs[trial_job_id].schedule = schedule

    def assess_trial(self, trial_job_id: Hashable, trial_history: Sequence[Any]) -> AssessResult:
        values = _numbers(trial_history)
        run = self._runs[trial_job_id]
        if len(values) < len(run.values):  # rewound to a checkpoint
            run.judged_at, run.objection = 0, None
        run.values = values
        run.objection = self._object(run) if len(values) else None
        return AssessResult(run.objection is None)

    def explain(self, trial_job_id: Hashable) -> str | None:
        run = self._runs.get(trial_job_id)
        return None if run is None else run.objection

    def trial_end(self, trial_job_id: Hashable, success: bool) -> None:
        run = self._runs.pop(trial_job_id, None)
        if run is not None and len(run.values):
            self._learn(run, success)

    def recall(self, trial_job_id: Hashable, trial_history: Sequence[Any], success: bool) -> None:
        self._runs[trial_job_id].values = _numbers(trial_history)
        self.trial_end(trial_job_id, success)


class TargetedAssessor(RecordingAssessor):
    """Judges a run by where it will be after `epoch_num` epochs or, without that, at its end."""

    def __init__(self, epoch_num: int | None, optimize_mode: str | None) -> None:
        super().__init__(optimize_mode)
        if epoch_num is not None:
            epoch_num = integer(epoch_num, "epoch_num", 0, LARGEST_OPTION)
        self.epoch_num = epoch_num
        self.target_pos = _NNI_EPOCH_NUM if epoch_num is None else epoch_num
        self.needs_horizon = epoch_num is None

    def _target(self, run: Run) -> int | None:
        """The report to forecast, if it is known."""
        if self.epoch_num is None and run.planned:
            return run.horizon
        target = round(self.target_pos * run.reports_per_epoch)
        return target if run.horizon is None else min(target, run.horizon)

    def _forecast(self, values: Array, target: int) -> Forecast | None:
        try:
            # A bound that one curve suggests must not stop a run: the others may have passed it.
            return CurveModel(target, self.optimize_mode, bounded=False).forecast(values)
        except Exception as error:  # a fault in forecasting must not end a training run
            warnings.warn(f"No forecast could be made: {error!r}", stacklevel=4)
            return None


class CurveStore:
    """Curves of any lengths, packed end to end, to be read one step at a time."""

    def __init__(self) -> None:
        self._values = array("d")
        self._bounds = array("q", [0])
        self._horizons = array("d")

    def __len__(self) -> int:
        return len(self._horizons)

    def add(self, curve: Array, horizon: int | None = None) -> None:
        self._values.frombytes(curve.tobytes())
        self._bounds.append(len(self._values))
        self._horizons.append(horizon or 0)

    def at(self, step: int, horizon: int | None = None) -> Array:
        """The value of every curve that got as far as `matching_steps`."""
        bounds = np.asarray(self._bounds)
        places = bounds[:-1] + matching_steps(step, horizon, self._horizons) - 1
        reached: Array = np.asarray(self._values, float)[places[places < bounds[1:]]]
        return reached


def matching_steps(step: int, horizon: int | None, others: ArrayLike) -> NDArray[np.int64]:
    """The step, from 1, at which runs with other horizons are as far along. 0 is unknown."""
    stretches = np.asarray(others, float) / (horizon or np.inf)
    steps = np.where(stretches > 0, stretches * step + 0.5, step)
    return np.asarray(np.maximum(steps, 1), np.int64)


def _numbers(history: Sequence[Any]) -> Array:
    """The history as numbers. A report is one, or a dict with one under "default"."""
    if set(map(type, history)) <= {float}:
        return np.array(history, float)
    return np.array([_number(report) for report in history], float)


def _number(report: Any) -> float:
    value = report.get("default") if isinstance(report, Mapping) else report
    try:
        if not isinstance(value, str | bytes):
            return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        pass
    raise RuntimeError(
        f'A report must be a number or a dict with a number under "default", got {report!r}.'
    )
