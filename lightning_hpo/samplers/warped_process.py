"""A Gaussian process on the losses themselves, for closing in on an optimum with few full runs."""

from __future__ import annotations

import math

import numpy as np

from lightning_hpo.samplers.gaussian_process import Array, Kernel, Posterior, Prior

_PRIOR = Prior(offset_variance=1)
# Losses are modelled as log(u + shift), where u is 0 for the best and 1 for the median.
_SHIFTS = (0.3, 1.0, 4.0, 100.0)
_FURTHEST = 100  # in those units; a run that has diverged must not flatten the rest
_USUAL_SCALE = 0.4  # times the root of the dimension
_USUAL_NOISE = 0.004


class WarpedProcess:
    """Of several warps of the losses, it uses the likeliest (Snelson et al. 2003).

    At least two of the losses must be finite. Points beyond the last loss are pending.
    """

    def __init__(self, kernel: Kernel, points: Array, losses: Array) -> None:
        fits = []
        for shift in _SHIFTS:
            targets, log_slopes = _warped(losses, shift)
            fit = Posterior(kernel, _PRIOR, points, np.zeros(len(points)), targets)
            misfit = len(targets) / 2 * math.log(fit.misfit + 1e-12) - log_slopes
            fits.append((misfit, shift, fit, targets))
        _, _, self._fit, self.targets = min(fits, key=lambda each: each[:2])
        known = len(losses)
        self._best = self._predict(points[:known])[0].min()
        if len(points) > known:  # a pending trial is believed to get its prediction
            self._best = min(self._best, self._predict(points[known:])[0].min())

    def expected_improvement(self, candidates: Array) -> Array:
        """σ (z Φ(z) + φ(z)), with z = (best − μ) / σ (Jones, Schonlau and Welch 1998)."""
        from scipy.special import ndtr

        mean, deviation = self._predict(candidates)
        z = (self._best - mean) / deviation
        return np.asarray(deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)))

    def _predict(self, points: Array) -> tuple[Array, Array]:
        mean, variance = self._fit.predict(points, np.zeros(len(points)))
        return mean, np.sqrt(self._fit.misfit * variance + 1e-18)


def tuned_kernel(unordered: np.ndarray, points: Array, losses: Array) -> Kernel:
    usual = Kernel(
        unordered, np.full(len(unordered), _USUAL_SCALE * math.sqrt(len(unordered))), _USUAL_NOISE
    )
    targets = WarpedProcess(usual, points, losses).targets
    return usual.tuned(points, targets, freely=True)


def _warped(losses: Array, shift: float) -> tuple[Array, float]:
    """Standardised targets, and the sum of the warp's log slopes. A failure is just the worst."""
    finite = losses[np.isfinite(losses)] / 2  # halved, so that no difference overflows
    best = finite.min()
    unit = (np.median(finite) - best) or (finite.max() - best) or 1
    with np.errstate(over="ignore"):
        units = np.minimum((losses / 2 - best) / unit, _FURTHEST)
    units[np.isinf(losses)] = 1.1 * units[np.isfinite(losses)].max() or 1
    logs = np.log(units + shift)
    spread = logs.std() or 1
    return (logs - logs.mean()) / spread, float(-logs.sum() - len(logs) * math.log(spread))
