"""NNI's curve-fitting rule, after Domhan, Springenberg and Hutter (2015)."""

from __future__ import annotations

import math

from lightning_hpo.assessors.records import LARGEST_OPTION, Run, TargetedAssessor
from lightning_hpo.core.checks import integer, number


class CurvefittingAssessor(TargetedAssessor):
    """Stops a run whose forecast falls short of the best successful run's last value.

    Args:
        epoch_num: The epoch to forecast. None: the run's last.
        start_step: The first report at which a run may be stopped.
        threshold: A run goes on if its forecast is within (1 − threshold)·|best| of the best.
        gap: Reports between judgements.
        optimize_mode: "maximize" or "minimize". None: that of the callback or sweep.
    """

    def __init__(
        self,
        epoch_num: int | None = None,
        start_step: int = 6,
        threshold: float = 0.95,
        gap: int = 1,
        optimize_mode: str | None = None,
    ) -> None:
        super().__init__(epoch_num, optimize_mode)
        self.start_step = integer(start_step, "start_step", 0, LARGEST_OPTION)
        self.threshold = number(threshold, "threshold", 0, LARGEST_OPTION)
        self.gap = integer(gap, "gap", 1, LARGEST_OPTION)
        # Both extremes, since the direction may be given after runs are recalled.
        self._extremes: tuple[float, ...] = ()

    def _learn(self, run: Run, success: bool) -> None:
        if success and math.isfinite(run.values[-1]):
            finals = (*self._extremes, float(run.values[-1]))
            self._extremes = min(finals), max(finals)

    def _object(self, run: Run) -> str | None:
        step, target, sign = len(run.values), self._target(run), self._sign
        if not self._extremes or target is None or step < self.start_step:
            return None
        if run.judged_at and step - run.judged_at < self.gap:
            return None
        run.judged_at = step
        forecast = self._forecast(run.values, target)
        best = max(sign * final for final in self._extremes)
        if forecast is None or sign * forecast.mean > best - (1 - self.threshold) * abs(best):
            return None
        if sign * forecast.mean + forecast.spread >= best:  # NNI's rule ignores the spread
            return f"forecast {forecast.mean:.4g} falls short of {sign * best:.4g}"
        return f"forecast {forecast} cannot beat {sign * best:.4g}"
