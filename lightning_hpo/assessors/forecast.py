"""Stop a run when it is unlikely to beat the best."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from lightning_hpo.assessors.records import CurveStore, Run, TargetedAssessor, matching_steps
from lightning_hpo.core.checks import number
from lightning_hpo.curves import Forecast
from lightning_hpo.curves.families import Array

_CHECKS = 50  # in a long run: judging every report would make frequent validation harsher
_FIRST_FORECAST = 3  # the check at which the curve model first has enough points

# These were set on recorded runs: docs/assessors.md.
_FEW_RUNS = 5  # so few earlier runs prove little, so the next one gets the benefit of the doubt
_STEADY = 0.7  # of its average speed: a run that keeps this has no bend yet for a curve to fit
_OPENING = 0.15  # of a run, over the number of earlier ones, is never judged: it may be warm-up
_CURVE_WEIGHT = 4  # of the comparison with the leader's curve, against that of the rank
_OWN_TREND = 0.5  # a forecast misses schedules, and the leader's gain misses slow starters
_SETBACKS = 2  # a noisy run may gain this many of its setbacks, by luck or as its rate decays
_TIME_WEIGHT = 2  # a late stop saves little, and risks as much as an early one


@dataclass
class _Leader:
    """The successful run with the best score."""

    values: Array
    bests: Array
    horizon: int
    setback: float
    forecasts: dict[int, Forecast | None] = field(default_factory=dict)  # by step


@dataclass
class _Field:
    """The runs that have ended, as their best scores so far."""

    bests: CurveStore = field(default_factory=CurveStore)
    leader: _Leader | None = None


@dataclass(frozen=True)
class _Standing:
    """Where a run is at one step. Higher scores are better."""

    best: float  # so far
    pace: float  # what it gained in the last third of its steps
    trend: float  # what the curve model expects it to gain yet
    spread: float
    ahead: int  # how many ended runs had a better score by then


class ForecastAssessor(TargetedAssessor):
    """Stops a run that is unlikely to beat the best one, judging by its curve and the others'.

    A run goes on while its forecast is within one spread of the best score. Otherwise it is
    compared with the leader and the other ended runs at the same point (`_promise`). The first
    few runs, noisy runs and runs near their end get more time. Nothing depends on the metric's
    unit.

    Args:
        epoch_num: The epoch to forecast. None: the run's last.
        optimize_mode: "maximize" or "minimize". None: that of the callback or sweep.
        patience: Multiplies the time that the first runs get, and how many get it. More loses
            fewer slow starters, and saves less training.
    """

    def __init__(
        self, epoch_num: int | None = None, optimize_mode: str | None = None, patience: float = 1.0
    ) -> None:
        super().__init__(epoch_num, optimize_mode)
        self.patience = number(patience, "patience", least=0)
        self._few_runs = _FEW_RUNS * self.patience
        # One for each sign, since the direction may be given after runs are recalled.
        self._fields = {1: _Field(), -1: _Field()}

    def _target(self, run: Run) -> int | None:
        return run.horizon if self.epoch_num is None else super()._target(run)

    def _learn(self, run: Run, success: bool) -> None:
        if not np.isfinite(run.values).any():
            return
        horizon = self._target(run)
        for sign, ended in self._fields.items():
            bests = _running_best(sign * run.values)
            ended.bests.add(bests, horizon)
            if success and (ended.leader is None or bests[-1] > ended.leader.bests[-1]):
                setback = _setback(sign * run.values)
                ended.leader = _Leader(run.values, bests, horizon or len(bests), setback)

    def _object(self, run: Run) -> str | None:
        ended = self._fields[self._sign]
        if ended.leader is None:
            return None
        step, target = len(run.values), self._target(run) or ended.leader.horizon
        # With the user's own early stopping, runs are far shorter than their limit.
        length = min(target, target * len(ended.leader.bests) / ended.leader.horizon)
        stride = max(1, int(length // _CHECKS))
        runs, check = len(ended.bests), step // stride
        if step >= target or step * runs < _OPENING * self.patience * length:
            return None
        if check < _FIRST_FORECAST and check * runs <= self._few_runs:
            return None
        if check == run.judged_at // stride:
            return run.objection
        run.judged_at = step
        if self._awaits_drop(run, target, ended.leader):
            return None
        return self._judge(run.values, target, ended.leader, ended.bests)

    def _awaits_drop(self, run: Run, target: int, leader: _Leader) -> bool:
        """A high learning rate hides a run's worth, so it may gain twice what the leader did."""
        drop, step = run.schedule.drop, len(run.values)
        if drop is None or step > drop * target + 1 or not np.isfinite(run.values).any():
            return False
        now, before = (
            leader.bests[min(max(round(share * leader.horizon), 1), len(leader.bests)) - 1]
            for share in (step / target, drop - 1 / target)
        )
        deficit = now - _running_best(self._sign * run.values)[-1]
        return bool(deficit < leader.bests[-1] - before)

    def _judge(self, values: Array, target: int, leader: _Leader, ended: CurveStore) -> str | None:
        step, sign, record = len(values), self._sign, float(leader.bests[-1])
        if not np.isfinite(values).any():
            return f"has had no finite value, so cannot beat {sign * record:.4g}"
        bests = _running_best(sign * values)
        if bests[-1] > record:
            return None
        forecast = self._forecast(values, target)
        if forecast is not None and sign * forecast.mean + forecast.spread >= record:
            return None

        peers = ended.at(step, target)
        ours = self._standing(bests, forecast, peers)
        theirs = self._leader_at(leader, int(matching_steps(step, target, leader.horizon)), peers)
        if forecast is None and ours.best >= theirs.best:
            return None
        runs = len(ended)
        is_early = runs <= self._few_runs and ours.best < theirs.best
        if is_early and _on_course(bests, target, record - ours.spread):
            return None
        benefit_of_the_doubt = self._few_runs / 2 / (runs + 1)
        little_to_save = -_TIME_WEIGHT * math.log(1 - step / target)
        hidden = _hidden_by_noise(sign * values, leader.setback, record - theirs.best)
        promise = _promise(ours, theirs, record, runs, hidden)
        if promise + benefit_of_the_doubt + little_to_save >= 0:
            return None
        outlook = (
            f"is at best {sign * ours.best:.4g}, and"
            if forecast is None
            else f"forecast {forecast}"
        )
        return (
            f"{outlook} is unlikely to beat {sign * record:.4g} "
            f"({ours.ahead} of {runs} earlier runs were ahead by now)"
        )

    def _leader_at(self, leader: _Leader, step: int, peers: Array) -> _Standing:
        if step < len(leader.values) and step not in leader.forecasts:
            leader.forecasts[step] = self._forecast(leader.values[:step], len(leader.values))
        return self._standing(leader.bests[:step], leader.forecasts.get(step), peers)

    def _standing(self, bests: Array, forecast: Forecast | None, peers: Array) -> _Standing:
        best = float(bests[-1])
        return _Standing(
            best,
            pace=best - float(_latest(bests)[0]),
            trend=0.0 if forecast is None else self._sign * forecast.mean - best,
            spread=0.0 if forecast is None else forecast.spread,
            ahead=int(np.count_nonzero(peers > best)),
        )


def _latest(bests: Array) -> Array:
    """The last third of a curve, from the point before it."""
    return bests[max(2 * len(bests) // 3, 1) - 1 :]


def _on_course(bests: Array, target: int, record: float) -> bool:
    """Whether a run has barely slowed down, and at its present speed would reach the record."""
    speed = _speed(_latest(bests))
    reach = float(bests[-1]) + speed * (target - len(bests))
    return speed >= _STEADY * _speed(bests) and reach > record


def _speed(bests: Array) -> float:
    return _ratio(float(bests[-1]) - float(bests[0]), len(bests) - 1)


def _setback(scores: Array) -> float:
    """A curve's noise: the fall that one report in four exceeds. It is 0 for a steady rise.

    Unlike a mean or a variance, the quartile ignores a rare spike, however large.
    """
    with np.errstate(over="ignore"):
        falls = np.nan_to_num(-np.diff(scores[np.isfinite(scores)]))
    return float(np.quantile(falls.clip(min=0), 0.75)) if len(falls) else 0.0


def _hidden_by_noise(scores: Array, leader_setback: float, leader_gain: float) -> float:
    """How much better than its best score a run may be.

    A high learning rate makes a curve both noisy and worse, until the rate decays. The run's
    setback in its latest half counts up to `leader_gain`, which the leader had yet to make, so
    that noise alone cannot keep a run alive. A few reports cannot show their noise, so the
    leader's stands in, and fades as 1 / reports.
    """
    own = _setback(scores[max((len(scores) - 1) // 2 - 1, 0) :])
    return _SETBACKS * (min(own, leader_gain) + leader_setback / len(scores))


def _promise(run: _Standing, leader: _Standing, record: float, runs: int, hidden: float) -> float:
    """The evidence that a run may yet beat the record. Below 0 it should stop."""
    lead = run.best - leader.best
    # Where it would end against the record, over how much can still change.
    outlook = _ratio(
        lead + hidden + _OWN_TREND * (run.trend - leader.trend), record - leader.best + run.spread
    )
    # From -1, falling behind fast, to 1, about to overtake.
    closing = _ratio(run.pace - leader.pace, abs(lead) + run.pace + leader.pace)
    # A poor rank means less if the leader's was poor too.
    rank = math.log((runs + 1) / (run.ahead + 1)) + math.log(leader.ahead + 1) / 2
    return _CURVE_WEIGHT * (outlook + closing) + rank


def _ratio(difference: float, scale: float) -> float:
    if scale > 0:
        return difference / scale
    return math.copysign(math.inf, difference) if difference else 0.0


def _running_best(scores: Array) -> Array:
    """The best finite score so far; before the first, that one."""
    finite = np.isfinite(scores)
    return np.maximum.accumulate(np.where(finite, scores, scores[finite.argmax()]))
