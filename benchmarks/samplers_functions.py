"""Standard test functions on the unit cube. No optimum lies at the centre, where searches start."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Problem:
    function: Callable[[np.ndarray], object]
    dims: int
    best: float  # the minimum or, for several goals, the true front's hypervolume
    reference: tuple[float, ...] = ()  # the point from which the hypervolume is measured
    categories: int = 0  # how many of the first dimensions take one of `choices`
    choices: tuple[float, ...] = (0.9, 0.3, 0.6, 0.0)

    @property
    def goals(self) -> int:
        return len(self.reference) or 1

    def __call__(self, point: Sequence[float]):
        return np.asarray(self.function(np.array(point))).tolist()


def branin(x):
    a, b = 15 * x[0] - 5, 15 * x[1]
    valley = b - 5.1 / (4 * math.pi**2) * a**2 + 5 / math.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10


_HARTMANN_SCALES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(x):
    return -np.exp(-(_HARTMANN_SCALES * (x - _HARTMANN_CENTRES) ** 2).sum(1)) @ [1, 1.2, 3, 3.2]


def rosenbrock(x):
    x = 4 * x - 2
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def ackley(x):
    x = 20 * (x - np.linspace(0.2, 0.75, len(x)))
    bowl, ripples = np.sqrt((x**2).mean()), np.cos(2 * math.pi * x).mean()
    return 20 + math.e - 20 * math.exp(-0.2 * bowl) - math.exp(ripples)


def ellipsoid(x):
    """Few of its dimensions matter much, as with hyper-parameters."""
    return np.geomspace(1, 0.01, len(x)) @ (x - np.resize([0.3, 0.6, 0.8, 0.2], len(x))) ** 2


def zdt(shape, optimum, x):
    """The original has its front on the bounds, at an `optimum` of 0, which favours clipping."""
    height = 1 + 9 * np.abs(x[1:] - optimum).mean()
    return x[0], height * shape(x[0] / height, x[0])


def dtlz2(x):
    radius, (a, b) = 1 + ((x[2:] - 0.3) ** 2).sum(), x[:2] * math.pi / 2
    return radius * np.array([math.cos(a) * math.cos(b), math.cos(a) * math.sin(b), math.sin(a)])


def branin_currin(x):
    a, b = x
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return branin(x), (1 - math.exp(-1 / (2 * max(b, 1e-9)))) * ratio


def hypervolume(losses: np.ndarray, reference: Sequence[float]) -> float:
    """Exact, by slices along the last goal."""
    inside = losses[(losses < reference).all(axis=1)]
    inside = inside[inside[:, -1].argsort()]
    depths = np.diff(inside[:, -1], append=reference[-1])
    if len(reference) == 2:
        return float(depths @ (reference[0] - np.minimum.accumulate(inside[:, 0])))
    slices = (hypervolume(inside[: n + 1, :-1], reference[:-1]) for n in range(len(inside)))
    return float(depths @ np.fromiter(slices, float))


def _zdt_problem(shape, optimum):
    def function(x):
        return zdt(shape, optimum, x)

    front = np.array([function(np.r_[first, optimum, optimum]) for first in np.linspace(0, 1, 999)])
    return Problem(function, 6, hypervolume(front, (1.1, 3.0)), (1.1, 3.0))


ONE_GOAL = {
    "branin": Problem(branin, 2, 0.397887),
    "hartmann": Problem(hartmann, 6, -3.32237),
    "rosenbrock": Problem(rosenbrock, 4, 0),
    "ackley": Problem(ackley, 5, 0),
    "ellipsoid": Problem(ellipsoid, 10, 0),
    "mixed": Problem(ellipsoid, 6, 0, categories=2),
}
SEVERAL_GOALS = {
    "zdt1": _zdt_problem(lambda ratio, _: 1 - ratio**0.5, 0.0),
    "zdt1-inner": _zdt_problem(lambda ratio, _: 1 - ratio**0.5, 0.3),
    "zdt2-inner": _zdt_problem(lambda ratio, _: 1 - ratio**2, 0.3),
    "zdt3-inner": _zdt_problem(
        lambda ratio, first: 1 - ratio**0.5 - ratio * math.sin(10 * math.pi * first), 0.3
    ),
    "dtlz2": Problem(dtlz2, 6, 1.1**3 - math.pi / 6, (1.1, 1.1, 1.1)),
    "bran-currin": Problem(branin_currin, 2, 59.36, (18.0, 6.0)),
}
