"""Bayesian optimisation on ranks."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from lightning_hpo.checks import integer
from lightning_hpo.goal import loss_sign
from lightning_hpo.samplers.base import HyperoptSampler
from lightning_hpo.samplers.gaussian_process import Array, GaussianProcess
from lightning_hpo.space import Category, read_space

_OPENING = 5  # samples spread over the space before the model is asked
_MOST_MODELLED = 120  # the model's cost is cubic in its points
_CANDIDATES = 200  # drawn anywhere, and as many again near the best
_RETUNE_GROWTH = 1.3

_thread_pools = functools.cache(ThreadpoolController)


class BayesSampler(HyperoptSampler):
    """Proposes where a Gaussian process's mean less one standard deviation is lowest.

    The process is fitted to normal scores of the ranks, so the metric's scale and outliers do
    not matter, and a failure is simply the worst rank. No configuration is proposed twice.
    `num_samples=None` ends only when a finite space is used up.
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
        unordered = [isinstance(each, Category) for each in self.space.dimensions.values()]
        self._unordered = np.array(unordered)
        self._process = GaussianProcess(self._unordered)
        self._tuned_on = 0
        self._points: list[Array] = []  # of each sample, in the order drawn
        self._losses: list[float] = []  # NaN until `update`
        self._used: set[bytes] = set()

    @property
    def drawn(self) -> int:
        return len(self._points)

    def sample(self) -> dict[str, Any]:
        return self.propose(np.array(self._losses))

    def update(self, sampled_parameters: dict[str, Any], metric_score: float) -> None:
        point = self.space.encode(sampled_parameters)
        waiting = np.flatnonzero(np.isnan(self._losses)).tolist()
        index = next((i for i in waiting if np.array_equal(self._points[i], point)), None)
        if index is None:
            index = len(self._points)
            self.place(index, sampled_parameters)
        loss = loss_sign(self.goal) * metric_score
        self._losses[index] = loss if math.isfinite(loss) else math.inf

    def finished(self) -> bool:
        counted_out = self.num_samples is not None and len(self._points) >= self.num_samples
        return counted_out or len(self._used) == self.space.size

    def place(self, index: int, parameters: Mapping[str, Any]) -> None:
        """Set the configuration of an earlier sample, or of the next one."""
        if index == len(self._points):
            self._points.append(np.full(len(self.space), 0.5))
            self._losses.append(math.nan)
        if parameters in self.space:
            self._points[index] = self.space.encode(parameters)
            self._used.add(self._points[index].tobytes())

    def propose(self, losses: Array) -> dict[str, Any]:
        """The next sample, given a loss for each earlier one: NaN if there is none yet.

        Only their order counts, so a study can pass its ranking of partial runs.
        """
        if self.finished():
            raise IndexError(f"All {len(self._points)} samples have been drawn.")
        index = len(self._points)
        generator = np.random.default_rng(None if self.seed is None else [self.seed, 1, index])
        if index < _OPENING or np.isfinite(losses).sum() < 2:
            candidates = self._spread(index, generator)
        else:
            # Threads only slow matrices this small, and the trials need the cores.
            with _thread_pools().limit(limits=1, user_api="blas"):
                candidates = self._promising(losses, generator)
        sample = next(filter(self._is_new, map(self.space.decode, candidates)), None)
        if sample is None:
            unused = filter(self._is_new, self.space.configurations())
            sample = next(unused, self.space.decode(candidates[0]))
        self.place(index, sample)
        return sample

    def _is_new(self, sample: Mapping[str, Any]) -> bool:
        return self.space.encode(sample).tobytes() not in self._used

    def _spread(self, index: int, generator: np.random.Generator) -> Array:
        """Random points. The first of them continues a Latin hypercube."""
        points = generator.random((_CANDIDATES, len(self.space)))
        strata = np.tile(np.arange(_OPENING)[:, None], len(self.space))
        shuffler = np.random.default_rng([self.seed or 0, 0, index // _OPENING])
        points[0] = (shuffler.permuted(strata, axis=0)[index % _OPENING] + points[0]) / _OPENING
        return points

    def _promising(self, losses: Array, generator: np.random.Generator) -> Array:
        """Candidate points, the most promising first."""
        order = np.argsort(losses, kind="stable")
        known = int((~np.isnan(losses)).sum())
        modelled = order[_thinned(known)]
        points = np.array([self._points[i] for i in modelled])
        pending = np.array([self._points[i] for i in order[known:][-_MOST_MODELLED:]])
        targets = _normal_scores(losses[modelled])
        if known >= self._tuned_on * _RETUNE_GROWTH:
            self._process.tune(points, targets)
            self._tuned_on = known
        candidates = self.space.snap(self._candidates(points[:_OPENING], generator))
        pending = pending.reshape(-1, len(self.space))
        mean, deviation = self._process.predict(points, targets, pending, candidates)
        return candidates[np.argsort(mean - deviation)]

    def _candidates(self, best: Array, generator: np.random.Generator) -> Array:
        shape = (_CANDIDATES, len(self.space))
        reach = generator.uniform(0.03, 0.25, (_CANDIDATES, 1))
        near = best[generator.integers(len(best), size=_CANDIDATES)]
        near = near + reach * generator.normal(size=shape)
        redrawn = self._unordered & (generator.random(shape) < reach)
        near = np.where(redrawn, generator.random(shape), near.clip(0, 1))
        return np.vstack([near, generator.random(shape)])


def _thinned(count: int) -> Any:
    """The places in a ranking to model: the best, and an even spread of the rest."""
    if count <= _MOST_MODELLED:
        return np.arange(count)
    half = _MOST_MODELLED // 2
    return np.append(np.arange(half), np.linspace(half, count - 1, half).astype(int))


def _normal_scores(ordered: Array) -> Array:
    """The normal quantile of each rank. Ties share their middle rank."""
    ranks = np.searchsorted(ordered, ordered) + np.searchsorted(ordered, ordered, side="right")
    return np.array(list(map(NormalDist().inv_cdf, (ranks / (2 * len(ordered))).tolist())))
