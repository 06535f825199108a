"""NNI's twelve learning curves (Domhan, Springenberg and Hutter 2015). Steps count from 1."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Family:
    """A formula, its published parameters, and the parameters that decide how it bends.

    `bend(time, power)` gives those for a curve that makes most of its gain by step `time`, more
    abruptly the higher `power` is. The other parameters only shift and stretch the curve.
    """

    formula: Callable[..., Any]
    defaults: Mapping[str, float]
    bend: Callable[[Array, Array], Mapping[str, ArrayLike]] = lambda time, power: {}

    def __call__(self, x: ArrayLike, **parameters: ArrayLike) -> Array:
        return np.asarray(self.formula(np.asarray(x, float), **{**self.defaults, **parameters}))


# Three of the formulas are the same sigmoid and three the same stretched exponential, so each
# of those takes its own range of powers.
FAMILIES: dict[str, Family] = {
    "vap": Family(
        lambda x, a, b, c: np.exp(a + b / x + c * np.log(x)),
        {"a": -0.622028, "b": -0.470050, "c": 0.042322},
        lambda time, power: {"b": -time, "c": (power - 1) / 10},
    ),
    "pow3": Family(
        lambda x, c, a, alpha: c - a * x**-alpha,
        {"c": 0.84, "a": 0.52, "alpha": 0.01},
        lambda time, power: {"alpha": power / np.sqrt(time)},
    ),
    "linear": Family(lambda x, a, b: a * x + b, {"a": 1.0, "b": 0.0}),
    "logx_linear": Family(lambda x, a, b: a * np.log(x) + b, {"a": 0.378106, "b": 0.046506}),
    "dr_hill_zero_background": Family(
        lambda x, theta, eta, kappa: theta * x**eta / (kappa**eta + x**eta),
        {"theta": 0.772320, "eta": 0.586449, "kappa": 2.460843},
        lambda time, power: {"kappa": time, "eta": 1.5 * power},
    ),
    "log_power": Family(
        lambda x, a, b, c: a / (1 + (x / np.exp(b)) ** c),
        {"a": 0.77, "b": 2.98, "c": -0.51},
        lambda time, power: {"b": np.log(time), "c": -power},
    ),
    "pow4": Family(
        lambda x, alpha, a, b, c: c - (a * x + b) ** -alpha,
        {"alpha": 0.1, "a": 200.0, "b": 0.0, "c": 0.8},
        lambda time, power: {"a": 1 / time, "b": 1.0, "alpha": power},
    ),
    "mmf": Family(
        lambda x, alpha, beta, kappa, delta: alpha - (alpha - beta) / (1 + (kappa * x) ** delta),
        {"alpha": 0.7, "beta": 0.1, "kappa": 0.01, "delta": 5.0},
        lambda time, power: {"kappa": 1 / time, "delta": 2.5 * power},
    ),
    "exp4": Family(
        lambda x, c, a, b, alpha: c - np.exp(-a * x**alpha + b),
        {"c": 0.7, "a": 0.8, "b": -0.8, "alpha": 0.3},
        lambda time, power: {"a": time ** (-power / 2), "alpha": power / 2},
    ),
    "ilog2": Family(lambda x, c, a: c - a / np.log(np.maximum(x, 2)), {"c": 0.78, "a": 0.43}),
    "weibull": Family(
        lambda x, alpha, beta, kappa, delta: (
            alpha - (alpha - beta) * np.exp(-((kappa * x) ** delta))
        ),
        {"alpha": 0.7, "beta": 0.1, "kappa": 0.01, "delta": 1.0},
        lambda time, power: {"kappa": 1 / time, "delta": power},
    ),
    "janoschek": Family(
        lambda x, a, beta, k, delta: a - (a - beta) * np.exp(-k * x**delta),
        {"a": 0.73, "beta": 0.07, "k": 0.355, "delta": 0.46},
        lambda time, power: {"k": time ** (-0.75 * power), "delta": 0.75 * power},
    ),
}
