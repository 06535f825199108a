"""MCMC over the weights with which fitted curves are combined."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

from lightning_hpo.curves.families import Array
from lightning_hpo.curves.fitting import Fits, log_likelihood

_CHAINS = 64
_STEPS = 30
_CONCENTRATION = 0.2  # of the Dirichlet prior: below 1, so a few curves carry most of the weight
_REDRAWN = 0.4  # the share of weights that a proposal changes
# Finite, so that chains still move when no combination improves.
_LOG_PRIOR_OF_NO_GAIN = -20.0


def sample_weights(fits: Fits) -> Array:
    """Draws [chains, curves] from the posterior over weights, for curves that should rise.

    Dirichlet weights are independent gamma masses, normalised. A proposal redraws some masses
    from that prior, so it takes long strides and is accepted by the ratio of the other terms.
    The residuals' Gram matrix makes a step cost the same for a history of any length.
    """
    curves, points = fits.residuals.shape
    gram = fits.residuals @ fits.residuals.T
    gains = fits.final - fits.first
    draws, redrawn, log_uniforms = _randomness(curves)

    def log_posterior(weights: Array) -> Array:
        errors = np.einsum("ij,ij->i", weights @ gram, weights)
        return log_likelihood(errors, points) + _LOG_PRIOR_OF_NO_GAIN * (weights @ gains <= 0)

    masses, current = draws[0].copy(), np.full(_CHAINS, -np.inf)
    for draw, changed, log_uniform in zip(draws, redrawn, log_uniforms, strict=True):
        proposal = np.where(changed, draw, masses)
        proposed = log_posterior(_normalised(proposal))
        accepted = log_uniform < proposed - current
        np.copyto(masses, proposal, where=accepted[:, None])
        np.copyto(current, proposed, where=accepted)
    return _normalised(masses)


def _normalised(masses: Array) -> Array:
    return np.asarray(masses / masses.sum(axis=1, keepdims=True))


@cache
def _randomness(curves: int) -> tuple[Array, NDArray[np.bool_], Array]:
    """The same for every forecast, which makes forecasts repeatable."""
    generator = np.random.default_rng(0)
    shape = (_STEPS, _CHAINS, curves)
    return (
        generator.gamma(_CONCENTRATION, size=shape),
        generator.random(shape) < _REDRAWN,
        -generator.exponential(size=shape[:2]),
    )
