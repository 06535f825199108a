"""Ways to draw points of the unit cube: spread out for an opening, or near good ones."""

from __future__ import annotations

import functools

import numpy as np

from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.space import Space

_CANDIDATES = 192  # drawn anywhere, and as many again near the best
_DESIGNS = 200  # random Latin hypercubes to pick the opening from
# A model's deviation is greatest at the bounds, where a trial teaches least about the rest.
_EDGE_WIDTH, _EDGE_PENALTY = 0.05, 0.1


def sizes_of(space: Space) -> Array:
    """How many values each dimension has; infinite for a range."""
    return np.array([float(each.size or np.inf) for each in space.dimensions.values()])


def spread(
    space: Space,
    index: int,
    size: int,
    seed: int,
    generator: np.random.Generator,
    margin: float = _EDGE_WIDTH,
) -> Array:
    """Random points. The first is number `index` in a series of Latin hypercubes of this size."""
    points = generator.random((_CANDIDATES, len(space)))
    cube, row = divmod(index, size)
    point = (_latin_hypercube(size, len(space), seed, cube)[row] + points[0]) / size
    inner = margin + (1 - 2 * margin) * point
    points[0] = np.where(space.unordered, point, inner)
    return points


def around(space: Space, centres: Array, reach: Array, generator: np.random.Generator) -> Array:
    """A neighbour of each centre. `reach` is a number's deviation, and a category's chance."""
    near = centres + reach * generator.normal(size=centres.shape)
    redrawn = space.unordered & (generator.random(centres.shape) < reach)
    return np.where(redrawn, generator.random(centres.shape), near.clip(0, 1))


def near_and_far(
    space: Space, best: Array, generator: np.random.Generator, furthest: float = 0.25
) -> Array:
    """Candidates for a model to choose from."""
    reach = generator.uniform(0.03, furthest, (_CANDIDATES, 1))
    near = around(space, best[generator.integers(len(best), size=_CANDIDATES)], reach, generator)
    return space.snap(np.vstack([near, generator.random(near.shape)]))


def edge_penalty(space: Space, points: Array) -> Array:
    """To add to an optimistic bound on a standardised loss."""
    at_edge = (np.abs(points - 0.5) > 0.5 - _EDGE_WIDTH) & ~space.unordered
    return np.asarray(_EDGE_PENALTY * at_edge.sum(axis=1))


def next_to_failure(candidates: Array, points: Array, losses: Array) -> Array:
    """1 for each candidate whose nearest point has failed, and otherwise 0."""
    distances = (points**2).sum(axis=1) - 2 * candidates @ points.T
    return np.asarray(np.isinf(losses)[distances.argmin(axis=1)], float)


@functools.lru_cache(4)
def _latin_hypercube(size: int, dims: int, seed: int, serial: int) -> Array:
    """The strata of `size` points, in the design whose points keep furthest from each other."""
    strata = np.tile(np.arange(size, dtype=float)[:, None], (_DESIGNS, 1, dims))
    designs = np.random.default_rng([seed, 0, serial]).permuted(strata, axis=1)
    first, second = np.triu_indices(size, 1)
    squared = ((designs[:, first] - designs[:, second]) ** 2).sum(axis=2)
    return np.asarray(designs[(1 / squared**2).sum(axis=1).argmin()])
