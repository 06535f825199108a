"""Predicts a configuration's final rank from everyone's ranks along the way."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np

from lightning_hpo.core.trial import Plan, Trial
from lightning_hpo.samplers.gaussian_process import Array, Kernel, Posterior, Prior, one_thread
from lightning_hpo.samplers.ranks import representative
from lightning_hpo.search.ladder import Ladder
from lightning_hpo.search.model import OutcomeModel, Prediction
from lightning_hpo.search.proposals import nearest_point
from lightning_hpo.search.settings import SearchSettings
from lightning_hpo.search.stage import Link, Stage
from lightning_hpo.space import Space

_FEWEST_TO_TUNE = 5
_RETUNE_GROWTH = 1.4
_WARM_PRIOR = Prior(variance=0.5, offset_variance=0.3, slope=0.9, slope_variance=0.08)


class RankModel(OutcomeModel):
    """A chain of Gaussian processes, one for each rung (after Kennedy and O'Hagan 2000).

    The first maps a configuration to its score at the first rung. Each later one learns from the
    promoted trials how much of that score carries over, and which configurations gain or lose on
    the way. So a slow start stops counting against a region once its runs are seen to catch up.
    """

    def __init__(self, ladder: Ladder, space: Space, settings: SearchSettings) -> None:
        self._ladder, self._space, self._settings = ladder, space, settings
        self._usual = self._tuned = Kernel.usual(space.unordered)
        self._tuned_on = 0
        self._stages: list[Stage] = []
        self._version = -1
        self._earlier: RankModel | None = None

    @property
    def can_predict(self) -> bool:
        ranking = self._ladder.rungs[self._ladder.entry].passed
        return self.is_warm or (len(ranking) > 1 and ranking[1][0] < math.inf)

    @property
    def is_warm(self) -> bool:
        return self._earlier is not None

    def predict_new(self, points: Array) -> Prediction:
        self._update()
        if not self._stages and self._earlier is not None:
            return self._earlier.predict_new(points)
        return self._predict(0, points, self._earlier_scores(points), with_noise=False)

    def predict_trials(self, level: int, ids: Sequence[int]) -> Prediction:
        self._update()
        stage = self._stages[level]
        if stage.predicted is None or stage.predicted[0] != ids:
            points, scores = self._points(ids), self._scores(level, ids)
            stage.predicted = ids, self._predict(level + 1, points, scores, with_noise=True)
        return stage.predicted[1]

    def reliabilities(self) -> list[float]:
        self._update()
        highest = max(len(self._stages) - 1, 0)
        found, weakest_link = [], 1.0
        for level in reversed(range(len(self._ladder.rungs) - 1)):
            if level < highest:
                slope = self._link(level + 1).posterior.slope
                weakest_link = min(weakest_link, max(slope / self._settings.slope, 0))
            found.append(weakest_link * self._trust(level, highest))
        return found[::-1]

    def favourites(self, count: int) -> Array:
        """The best trials' points, taking each rung's first before any rung's second."""
        rankings = [rung.passed for rung in reversed(self._ladder.rungs)]
        ids = (each[place][1] for place in range(count) for each in rankings if place < len(each))
        own = self._points(list(dict.fromkeys(ids))[:count])
        return own if self._earlier is None else np.vstack([own, self._earlier.favourites(count)])

    def learn_from(self, earlier: Sequence[Trial]) -> None:
        """A model of their own predicts each configuration, as a rung before the first would."""
        ladder = Ladder(self._settings)
        whole = [trial for trial in earlier if trial.fraction == 1 and not trial.has_only_a_look]
        longest = max((trial.steps for trial in whole), default=0) or 1
        ladder.place_rungs(Plan(longest), start_cost=0)
        for index, trial in enumerate(map(copy.copy, whole)):
            trial.id, trial.is_excluded, trial.look = index, True, None
            ladder.place(trial, nearest_point(self._space, trial.parameters))
            ladder.observe(trial, Plan(trial.horizon or longest))
        model = RankModel(ladder, self._space, self._settings)
        self._earlier = model if model.can_predict else None
        self._stages, self._version = [], -1

    def _update(self) -> None:
        """Take in the ladder's results, and keep the fits that they leave valid."""
        if self._version == self._ladder.version:
            return
        self._version, known, self._stages = self._ladder.version, self._stages, []
        earlier_changed = False
        for level, pending in enumerate(self._ladder.approaching()):
            ranking = self._ladder.rungs[level].passed
            if not ranking:
                break
            changed = level >= len(known) or known[level].ranking != ranking
            stage = Stage(ranking) if changed else known[level]
            trust = self._trust(level - 1, level) if level else 1
            if earlier_changed or (stage.pending, stage.trust) != (pending, trust):
                stage.pending, stage.trust, stage.link = pending, trust, None
            self._stages.append(stage)
            earlier_changed = changed
        outdated = len(self._stages) != len(known)
        for stage in reversed(self._stages):
            if outdated:
                stage.predicted = None
            outdated |= stage.link is None

    def _trust(self, level: int, later: int) -> float:
        """A lead means little if the gain still to come dwarfs it.

        This shows a warm-up or a late learning-rate drop after a single run has gone through it,
        long before the ranks could.
        """
        here, there = self._ladder.rungs[level].passed, self._ladder.rungs[later].passed
        if len(here) < 2 or not there:  # one run, such as the user's own, has no lead to measure
            return 1.0
        lead, gain = here[len(here) // 2][0] - here[0][0], here[0][0] - there[0][0]
        if not (gain > 0 and math.isfinite(lead)):
            return 1.0
        return (lead / math.hypot(lead, gain / self._settings.gain_that_halves_trust)) ** 2

    def _predict(self, first: int, points: Array, mean: Array, with_noise: bool) -> Prediction:
        variance, expected = np.zeros(len(points)), self._expected(points)
        with one_thread():
            for level in range(first, len(self._stages)):
                link = self._link(level)
                fit = link.posterior
                mean, added = fit.predict(points, (mean - link.centre) / link.spread)
                mean += expected
                variance *= (fit.slope**2 + fit.slope_variance) / link.spread**2
                variance += (fit.amplitude if level else 1) * (added + with_noise * fit.noise)
        return Prediction(mean, np.sqrt(variance))

    def _link(self, level: int) -> Link:
        stage = self._stages[level]
        if stage.link is None:
            targets = self._surprises(level)
            ids = stage.modelled + [stage.pending[i] for i in representative(len(stage.pending))]
            with one_thread():
                if level:
                    stage.link = self._fit_later(level, ids, targets)
                else:
                    stage.link = self._fit_first(ids, targets)
        return stage.link

    def _fit_first(self, ids: list[int], targets: Array) -> Link:
        points, prior, known = self._points(ids), Prior(), len(targets)
        if self._earlier is not None:
            prior = _WARM_PRIOR
        # Centred, since scores are relative: the few that are carried over are all good.
        earlier = self._earlier_scores(points)
        centre = float(earlier[:known].mean())
        return Link(Posterior(self._kernel(), prior, points, earlier - centre, targets), centre)

    def _fit_later(self, level: int, ids: list[int], targets: Array) -> Link:
        earlier, known = self._scores(level - 1, ids), len(targets)
        centre = float(earlier[:known].mean())
        # Padded as if by four more trials, because the first few promoted are close together.
        spread = math.sqrt((((earlier[:known] - centre) ** 2).sum() + 2) / (known + 4))
        settings, doubt = self._settings, 1 - self._stages[level].trust
        # The less the order is trusted, the more of the outcome is left to the configuration.
        prior = Prior(
            variance=settings.change_variance + settings.distrusted_variance * doubt,
            offset_variance=settings.offset_variance,
            slope=settings.slope * (1 - (1 - settings.distrusted_slope) * doubt),
            slope_variance=settings.slope_variance + settings.distrusted_variance * doubt,
        )
        # The kernel is not tuned: few trials get here, and what matters early may not matter late.
        points, covariates = self._points(ids), (earlier - centre) / spread
        return Link(Posterior(self._usual, prior, points, covariates, targets), centre, spread)

    def _kernel(self) -> Kernel:
        """Tuned on the first rung."""
        stage = self._stages[0]
        if len(stage.ranking) >= max(_FEWEST_TO_TUNE, self._tuned_on * _RETUNE_GROWTH):
            self._tuned = self._usual.tuned(self._points(stage.modelled), self._surprises(0))
            self._tuned_on = len(stage.ranking)
        return self._tuned

    def _surprises(self, level: int) -> Array:
        """What the processes learn: a rung's scores, less what was expected of them."""
        ids = self._stages[level].modelled
        return self._scores(level, ids) - self._expected(self._points(ids))

    def _expected(self, points: Array) -> Array:
        """The scores before any result. Each parameter's term averages about 0 over its range."""
        terms = np.where(self._space.unordered, 0, 12 * (points - 0.5) ** 2 - 1)
        return np.asarray(self._settings.bowl * terms.sum(axis=1) / math.sqrt(points.shape[1]))

    def _earlier_scores(self, points: Array) -> Array:
        if self._earlier is None:
            return np.zeros(len(points))
        return self._earlier.predict_new(points).mean

    def _scores(self, level: int, ids: Sequence[int]) -> Array:
        marks = np.array([self._ladder.curves[index].marks[level] for index in ids])
        scores, has_mark = np.empty(len(ids)), ~np.isnan(marks)
        scores[has_mark] = self._stages[level].scores(marks[has_mark], self._settings.value_share)
        if not has_mark.all():
            scores[~has_mark] = self._as_if_scouted(self._points(ids)[~has_mark])
        return scores

    def _as_if_scouted(self, points: Array) -> Array:
        """What scouts would most likely have found, for the trials that had none."""
        link = self._link(0)
        surprises, _ = link.posterior.predict(points, self._earlier_scores(points) - link.centre)
        return np.asarray(surprises + self._expected(points))

    def _points(self, ids: Sequence[int]) -> Array:
        points = [self._ladder.curves[index].point for index in ids]
        return np.array(points).reshape(len(ids), len(self._space))
