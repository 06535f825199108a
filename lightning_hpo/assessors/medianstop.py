"""The median stopping rule, as NNI has it."""

from __future__ import annotations

import numpy as np

from lightning_hpo.assessors.records import LARGEST_OPTION, CurveStore, RecordingAssessor, Run
from lightning_hpo.core.checks import integer


class MedianstopAssessor(RecordingAssessor):
    """Stops a run whose best value is worse than the median successful run's average so far.

    Args:
        optimize_mode: "maximize" or "minimize". None: that of the callback or sweep.
        start_step: The first report at which a run may be stopped.
    """

    def __init__(self, optimize_mode: str | None = None, start_step: int = 0) -> None:
        super().__init__(optimize_mode)
        self.start_step = integer(start_step, "start_step", 0, LARGEST_OPTION)
        self._averages = CurveStore()

    def _learn(self, run: Run, success: bool) -> None:
        if success:
            with np.errstate(over="ignore", invalid="ignore"):
                self._averages.add(run.values.cumsum() / np.arange(1, len(run.values) + 1))

    def _object(self, run: Run) -> str | None:
        step, sign = len(run.values), self._sign
        averages = sign * self._averages.at(step)
        averages = averages[np.isfinite(averages)]
        if step < self.start_step or not len(averages):
            return None
        worse_middle = (len(averages) - 1) // 2
        median = float(np.partition(averages, worse_middle)[worse_middle])
        best = np.max(sign * run.values, where=np.isfinite(run.values), initial=-np.inf)
        # An average of equal values can round to just above them.
        if best >= median - 1e-12 * abs(median):
            return None
        return f"is at best {sign * best:.4g}, behind the median run's {sign * median:.4g}"
