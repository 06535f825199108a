"""Bayesian optimisation on ranks."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_hpo.checks import integer
from lightning_hpo.goal import loss_sign
from lightning_hpo.samplers.base import HyperoptSampler
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.surrogate import Results, Surrogate
from lightning_hpo.space import read_space

_OPENING = 5  # full runs spread over the space before the model is asked
_CANDIDATES = 192  # drawn anywhere, and as many again near the best
_FAVOURITES = 5
_MOST_OPTIMISM, _SAMPLES_AT_MOST_OPTIMISM = 2.4, 12  # in standard deviations; then it falls
_DESIGNS = 200  # random Latin hypercubes to pick the opening from
# The deviation is greatest at the bounds, where a trial teaches least about the rest.
_EDGE_WIDTH, _EDGE_PENALTY = 0.05, 0.1


class BayesSampler(HyperoptSampler):
    """Proposes where a Gaussian process's optimistic bound on the rank is best.

    No configuration is proposed twice. `num_samples=None` ends only when a finite space is used up.
    """

    def __init__(
        self,
        goal: str,
        parameters: Mapping[str, Any],
        num_samples: int | None = 10,
        seed: int | None = None,
    ) -> None:
        super().__init__(goal, parameters)
        self.space = read_space(parameters)
        self.num_samples = None if num_samples is None else integer(num_samples, "num_samples", 1)
        self.seed = None if seed is None else integer(seed, "seed", least=0)
        self.drawn = 0
        self._losses: dict[bytes, float | None] = {}  # by point; None until `update`
        self._surrogate = Surrogate(self.space)

    @property
    def has_scores(self) -> bool:
        return any(loss is not None for loss in self._losses.values())

    def sample(self) -> dict[str, Any]:
        losses = list(enumerate(self._losses.values()))
        ranking = sorted((loss, index) for index, loss in losses if loss is not None)
        pending = [index for index, loss in losses if loss is None]
        self._surrogate.points = [np.frombuffer(key) for key in self._losses]
        self._surrogate.update([Results(ranking, pending)])
        return self.propose(self._surrogate)

    def update(self, sampled_parameters: dict[str, Any], metric_score: float) -> None:
        if sampled_parameters in self.space:
            loss = loss_sign(self.goal) * metric_score
            self._losses[self._key(sampled_parameters)] = loss if math.isfinite(loss) else math.inf

    def finished(self) -> bool:
        counted_out = self.num_samples is not None and self.drawn >= self.num_samples
        return counted_out or len(self._losses) == self.space.size

    def skip(self, count: int) -> None:
        """Samples without a score are released; the sweep reserves those that it still has."""
        self.drawn = count
        self._losses = {key: loss for key, loss in self._losses.items() if loss is not None}
        self._surrogate = Surrogate(self.space)

    def reserve(self, parameters: Mapping[str, Any]) -> None:
        """Never propose this configuration."""
        if parameters in self.space:
            self._losses.setdefault(self._key(parameters), None)

    def propose(self, surrogate: Surrogate, opening: int = _OPENING) -> dict[str, Any]:
        """The next sample by a study's own model, which also knows the partial runs."""
        if self.finished():
            raise IndexError(f"All {self.drawn} samples have been drawn.")
        generator = np.random.default_rng(None if self.seed is None else [self.seed, 1, self.drawn])
        ranking = surrogate.ranking(0)
        is_blind = len(ranking) < 2 or ranking[1][0] == math.inf
        if is_blind or max(self.drawn, len(ranking)) < opening:
            candidates = self._spread(opening, generator)
        else:
            candidates = self._promising(surrogate, generator)
        sample = next(filter(self._is_new, map(self.space.decode, candidates)), None)
        if sample is None:
            unused = filter(self._is_new, self.space.configurations())
            sample = next(unused, self.space.decode(candidates[0]))
        self.drawn += 1
        self.reserve(sample)
        return sample

    def _key(self, sample: Mapping[str, Any]) -> bytes:
        return self.space.encode(sample).tobytes()

    def _is_new(self, sample: Mapping[str, Any]) -> bool:
        return self._key(sample) not in self._losses

    def _spread(self, size: int, generator: np.random.Generator) -> Array:
        """Random points. The first of them continues a Latin hypercube of this size."""
        points = generator.random((_CANDIDATES, len(self.space)))
        cube, row = divmod(self.drawn, size)
        strata = _latin_hypercube(size, len(self.space), self.seed or 0, cube)
        point = (strata[row] + points[0]) / size
        inner = _EDGE_WIDTH + (1 - 2 * _EDGE_WIDTH) * point
        points[0] = np.where(self.space.unordered, point, inner)
        return points

    def _promising(self, surrogate: Surrogate, generator: np.random.Generator) -> Array:
        """Candidate points, the most promising first."""
        candidates = self.space.snap(self._candidates(surrogate.favourites(_FAVOURITES), generator))
        mean, deviation = surrogate.predict_new(candidates)
        at_edge = (np.abs(candidates - 0.5) > 0.5 - _EDGE_WIDTH) & ~self.space.unordered
        optimism = _MOST_OPTIMISM / math.sqrt(max(self.drawn / _SAMPLES_AT_MOST_OPTIMISM, 1))
        bound = mean - optimism * deviation + _EDGE_PENALTY * at_edge.sum(axis=1)
        return candidates[np.lexsort((bound, surrogate.next_to_failure(candidates)))]

    def _candidates(self, best: Array, generator: np.random.Generator) -> Array:
        shape = (_CANDIDATES, len(self.space))
        reach = generator.uniform(0.03, 0.25, (_CANDIDATES, 1))
        near = best[generator.integers(len(best), size=_CANDIDATES)]
        near = near + reach * generator.normal(size=shape)
        redrawn = self.space.unordered & (generator.random(shape) < reach)
        near = np.where(redrawn, generator.random(shape), near.clip(0, 1))
        return np.vstack([near, generator.random(shape)])


@functools.lru_cache(4)
def _latin_hypercube(size: int, dims: int, seed: int, serial: int) -> Array:
    """The strata of `size` points, in the design whose points keep furthest from each other."""
    strata = np.tile(np.arange(size, dtype=float)[:, None], (_DESIGNS, 1, dims))
    designs = np.random.default_rng([seed, 0, serial]).permuted(strata, axis=1)
    first, second = np.triu_indices(size, 1)
    squared = ((designs[:, first] - designs[:, second]) ** 2).sum(axis=2)
    return np.asarray(designs[(1 / squared**2).sum(axis=1).argmin()])
