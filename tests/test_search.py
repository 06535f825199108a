"""Whole sweeps on formula curves, with simulated workers and a simulated clock."""

from __future__ import annotations

import heapq
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest

from lightning_hpo import Study
from lightning_hpo.core.trial import Schedule, State, Trial

UNIT = {"type": "float", "low": 0, "high": 1}
PLANE = {"x": UNIT, "y": UNIT}


def bowl(p: dict) -> float:
    return (p["x"] - 0.7) ** 2 + (p["y"] - 0.2) ** 2


def learning(p: dict, progress: float) -> float:
    return (0.1 + bowl(p)) * (1 + 1 / (1 + 30 * progress))


@dataclass
class Sweep:
    """A step takes one second. `curve` gets the configuration and the part of the run done."""

    study: Study
    curve: Callable[[dict, float], float] = learning
    horizon: int | Callable[[dict], int] = 27
    workers: int = 1
    start: float = 0.1
    cold_start: float = 0.0
    per_epoch: int = 1
    earliest: int = 1
    states_horizon: bool = True
    time_limit: float | None = None
    now: float = 0.0
    overhead: float = 0.0
    steps: int = 0
    lets_go: bool = False
    restarts: list = field(default_factory=list)

    def length(self, trial: Trial) -> int:
        return self.horizon(trial.parameters) if callable(self.horizon) else self.horizon

    @property
    def time_left(self) -> float | None:
        return None if self.time_limit is None else self.time_limit - self.now

    @property
    def best(self) -> Trial:
        return min((t for t in self.study.trials if not t.error), key=lambda t: t.loss)

    def run(self) -> Sweep:
        events: list[tuple[float, int, float]] = []
        cold = self.workers
        while True:
            while len(events) < self.workers and (trial := self.study.ask(self.time_left)):
                if self.lets_go and trial.steps:
                    self.restarts.append((trial.id, trial.steps))
                    self.study.restart(trial.id, 0)
                cost = 0 if trial.steps else self.start + (self.cold_start if cold > 0 else 0)
                cold -= 1
                self.overhead += cost
                heapq.heappush(events, (self.now + cost + 1, trial.id, cost))
            if not events:
                return self
            self.now, index, cost = heapq.heappop(events)
            if self._step(self.study.trials[index], cost):
                heapq.heappush(events, (self.now + 1, index, 0.0))

    def _step(self, trial: Trial, overhead: float) -> bool:
        step, length = trial.steps + 1, self.length(trial)
        self.steps += 1
        try:
            value = self.curve(trial.parameters, step / length)
        except MemoryError:
            self.study.finish(trial.id, error="out of memory")
            return False
        can_pause = step % self.per_epoch == 0
        decision = self.study.report(
            trial.id,
            value,
            length if self.states_horizon else None,
            can_pause=can_pause,
            earliest=self.earliest,
            reports_per_epoch=self.per_epoch,
            seconds=1.0,
            overhead=overhead,
            time_left=self.time_left,
        )
        assert can_pause or decision != "pause"
        if decision == "continue" and step == length:
            self.study.finish(trial.id, score=1 + trial.id if trial.is_scored_at_end else None)
        return decision == "continue" and step < length


def crossing(p: dict, progress: float) -> float:
    """The order keeps changing, so that a new leader can appear at any time."""
    return 1 - progress + 0.5 * math.sin(40 * p["x"] + 9 * progress * p["y"])


@pytest.mark.parametrize("workers", [1, 4, 16])
@pytest.mark.parametrize("horizon", [1, 2, 10, 50])
@pytest.mark.parametrize("budget", [1, 3.5, 10])
def test_the_budget_is_used_but_not_exceeded_and_the_leader_ends(workers, horizon, budget):
    sweep = Sweep(Study(PLANE, budget=budget), crossing, horizon, workers).run()
    assert sweep.study.spent == pytest.approx(sweep.steps / horizon)
    assert budget - 1 < sweep.study.spent <= budget + 1e-6
    assert sweep.best is sweep.study.leader
    assert sweep.best.state is State.COMPLETED


@pytest.mark.parametrize("workers", [1, 4])
def test_little_of_a_usual_budget_is_left(workers):
    studies = [
        Sweep(Study(PLANE, seed=s, budget=10), workers=workers).run().study for s in range(5)
    ]
    assert statistics.mean(study.spent for study in studies) > 9.5


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("limit", [40, 100, 250])
@pytest.mark.parametrize("curve", [learning, crossing])
def test_the_leader_ends_within_the_time_limit(workers, limit, curve):
    sweep = Sweep(Study(PLANE), curve, workers=workers, time_limit=limit).run()
    assert limit - 1.2 * 27 < sweep.now <= limit
    assert sweep.best.state is State.COMPLETED


@pytest.mark.parametrize("workers", [1, 4])
def test_num_samples_ends_the_study_without_training_everything(workers):
    sweep = Sweep(Study(PLANE, num_samples=30), workers=workers).run()
    assert len(sweep.study.trials) == 30
    assert sweep.best.state is State.COMPLETED
    assert sweep.study.spent < 10


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize(("start", "horizon"), [(0.3, 10), (1, 20), (2, 50), (5, 50), (10, 100)])
def test_overhead_stays_under_a_quarter(workers, start, horizon):
    sweep = Sweep(Study(PLANE, budget=10), horizon=horizon, workers=workers, start=start).run()
    assert sweep.overhead / (sweep.overhead + sweep.steps) < 0.25


def test_trials_pause_however_dear_a_start_is():
    sweep = Sweep(Study(PLANE, budget=10), horizon=30, start=40).run()
    assert len(sweep.study.trials) > 14


def test_a_dear_first_start_does_not_put_the_rungs_late():
    warm, cold = (
        Sweep(Study(PLANE, budget=10), workers=4, cold_start=extra).run() for extra in (0, 100)
    )
    assert len(cold.study.trials) > 0.8 * len(warm.study.trials) > 20


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("epochs", [1, 2, 3])
def test_a_short_fine_tune_saves_most_of_its_training(workers, epochs):
    studies = [Study(PLANE, seed=seed, budget=10) for seed in range(5)]
    for study in studies:
        sweep = Sweep(study, horizon=6 * epochs, per_epoch=6, workers=workers).run()
        assert study.spent <= 10 + 1e-6
        assert sweep.best.state is State.COMPLETED
    assert statistics.mean(study.spent / len(study.trials) for study in studies) < 0.5


def reversed_start(p: dict, progress: float) -> float:
    """For the first third of a run, the best configurations look the worst."""
    return bowl(p) + 3 * (1.2 - bowl(p)) * max(1 - 2 * progress, 0)


def late_drop(p: dict, progress: float) -> float:
    """Until the learning rate drops, the order says nothing."""
    return bowl(p) if progress > 0.7 else 2 + 0.3 * p["x"] - 0.1 * progress


@pytest.mark.parametrize("curve", [reversed_start, late_drop])
def test_slow_starters_are_found(curve):
    def typical(**options):
        sweeps = [Sweep(Study(PLANE, seed=s, budget=15, **options), curve).run() for s in range(7)]
        return statistics.median(sweep.best.score for sweep in sweeps)

    assert typical() < typical(sampler="random")


def test_nothing_is_set_aside_before_min_epochs():
    study = Sweep(Study(PLANE, budget=10), earliest=6).run().study
    assert min(trial.steps for trial in study.trials) == 6


def test_without_a_horizon_the_first_trial_sets_the_length():
    sweep = Sweep(Study(PLANE, budget=6), states_horizon=False, workers=2).run()
    assert sweep.study.trials[0].state is State.COMPLETED
    assert len(sweep.study.trials) > 12
    assert 5 * 27 < sweep.steps <= 6 * 27


def test_a_horizon_of_ten_thousand():
    sweep = Sweep(Study(PLANE, budget=3), horizon=10_000).run()
    assert len(sweep.study.trials) > 10
    assert sweep.best.steps == 10_000


def test_a_tuned_max_epochs():
    def longer_is_better(p, progress):
        return bowl(p) + 1 / (1 + progress * p["epochs"])

    space = {**PLANE, "epochs": {"type": "int", "low": 2, "high": 40}}
    sweep = Sweep(Study(space, budget=10), longer_is_better, lambda p: p["epochs"]).run()
    assert sweep.best.steps == sweep.best.parameters["epochs"] > 20
    assert sweep.study.spent <= 10 + 1e-6


def test_it_beats_random_search_on_integers_categories_and_log_scales():
    space = {
        "lr": {"type": "float", "low": 1e-6, "high": 1, "scale": "log"},
        "width": {"type": "int", "low": 4, "high": 1024, "scale": "log"},
        "depth": {"type": "int", "low": 1, "high": 6},
        "act": {"type": "category", "values": ["relu", "tanh", "gelu", None]},
    }

    def curve(p, progress):
        misses = math.log10(p["lr"]) + 3, math.log2(p["width"] / 200), p["depth"] - 4
        return (sum(miss**2 for miss in misses) + 3 * (p["act"] != "gelu")) * (2 - progress)

    def typical(**options):
        sweeps = [Sweep(Study(space, seed=s, budget=10, **options), curve).run() for s in range(3)]
        return statistics.median(sweep.best.score for sweep in sweeps)

    assert typical() < typical(sampler="random") / 5


@pytest.mark.parametrize("dims", [1, 50])
def test_few_and_many_dimensions(dims):
    def curve(p, progress):
        return abs(p["x0"] - 0.3) + 1 - progress

    study = Study({f"x{i}": UNIT for i in range(dims)}, budget=10)
    assert Sweep(study, curve).run().best.score < 0.02


def test_maximising_mirrors_minimising():
    low = Sweep(Study(PLANE, "minimize", budget=5)).run().study
    high = Sweep(Study(PLANE, "maximize", budget=5), lambda p, t: -learning(p, t)).run().study
    assert [(t.parameters, t.steps) for t in low.trials] == [
        (t.parameters, t.steps) for t in high.trials
    ]


def test_the_seed_decides_everything():
    first, again, other = (
        Sweep(Study(PLANE, seed=seed, budget=4), workers=3).run().study.trials for seed in (1, 1, 2)
    )
    assert first == again != other


def test_noisy_values():
    noise = np.random.default_rng(0)
    sweep = Sweep(Study(PLANE, budget=10), lambda p, t: learning(p, t) + noise.normal(0, 0.02))
    assert bowl(sweep.run().best.parameters) < 0.03


@pytest.mark.parametrize("digits", [1, -2])
def test_tied_values(digits):
    sweep = Sweep(Study(PLANE, budget=6), lambda p, t: round(learning(p, t), digits)).run()
    assert sweep.best.score <= 0.1
    assert sweep.best.state is State.COMPLETED


def out_of_memory() -> float:
    raise MemoryError


@pytest.mark.parametrize("mishap", [out_of_memory, lambda: math.nan])
@pytest.mark.parametrize("seed", range(4))
def test_failed_regions_are_avoided(mishap, seed):
    def curve(p, progress):
        return mishap() if p["x"] < 0.5 else learning(p, progress)

    sweep = Sweep(Study(PLANE, budget=10, seed=seed), curve).run()
    later = sweep.study.trials[10:]
    assert sum(trial.score is None for trial in later) < 0.2 * len(later)
    assert bowl(sweep.best.parameters) < 0.01


@pytest.mark.parametrize("mishap", [out_of_memory, lambda: math.nan])
def test_a_sweep_of_failures_ends(mishap):
    study = Sweep(Study(PLANE, budget=3), lambda p, t: mishap(), horizon=10_000).run().study
    assert 3 <= len(study.trials) <= 60


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("budget", [None, 100])
def test_a_finite_space_is_used_up_once(workers, budget):
    space = {
        "x": {"type": "category", "values": [0.1, 0.5, 0.7]},
        "y": {"type": "int", "low": 1, "high": 10, "scale": "log"},
    }
    study = Study(space, budget=budget, first={"x": 0.5, "y": 3})
    sweep = Sweep(study, workers=workers).run()
    assert len({tuple(trial.parameters.values()) for trial in study.trials}) == 30
    assert len(study.trials) == 30
    assert (sweep.best.parameters, sweep.best.state) == ({"x": 0.7, "y": 1}, State.COMPLETED)
    assert study.spent < 15


@pytest.mark.parametrize("assessor", [None, "medianstop"])
def test_the_users_configuration_runs_first_and_to_its_end(assessor):
    poor = {"x": 0.0, "y": 1.0}
    study = Study(PLANE, assessor=assessor, budget=5, first=poor)
    Sweep(study, workers=3).run()
    assert study.baseline is study.trials[0]
    assert (study.baseline.parameters, study.baseline.steps) == (poor, 27)


@pytest.mark.parametrize("sampler", ["random", "grid", "bayes"])
@pytest.mark.parametrize("assessor", ["halving", "medianstop", "forecast", "curvefitting"])
def test_any_sampler_works_with_any_assessor(sampler, assessor):
    space = {name: {**UNIT, "steps": 5} for name in PLANE}
    study = Study(space, sampler=sampler, assessor=assessor, budget=10)
    sweep = Sweep(study, horizon=12, workers=2).run()
    cut_short = [trial for trial in study.trials if trial.steps < 12]
    assert {trial.state for trial in cut_short} == {
        State.PAUSED if assessor == "halving" else State.STOPPED
    }
    assert len(study.trials) > 10  # what was saved went to other configurations
    assert sweep.steps <= 10 * 12
    best = min(study.trials, key=lambda trial: bowl(trial.parameters))
    assert (study.leader, best.state) == (best, State.COMPLETED)
    if sampler != "bayes":
        alone = Sweep(Study(space, sampler=sampler, num_samples=7), horizon=1).run().study
        assert [t.parameters for t in study.trials[:7]] == [t.parameters for t in alone.trials]


@pytest.mark.parametrize("sampler", ["random", "bayes"])
def test_a_sampler_alone_trains_as_many_trials_as_the_budget(sampler):
    study = Sweep(Study(PLANE, sampler=sampler, budget=10), workers=3).run().study
    assert [trial.steps for trial in study.trials] == [27] * 10


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("budget", [1, 2.5, 6])
@pytest.mark.parametrize("score", ["best", "last"])
def test_trials_that_train_again_get_further_within_the_budget(workers, budget, score):
    for seed, curve in enumerate([crossing, learning, crossing]):
        study = Study(PLANE, seed=seed, budget=budget, score=score)
        sweep = Sweep(study, curve, workers=workers, lets_go=True).run()
        assert len(set(sweep.restarts)) == len(sweep.restarts)
        assert study.spent == pytest.approx(sweep.steps / 27)
        assert budget - 2 < study.spent <= budget + 1e-6
        assert study.leader.state is State.COMPLETED


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("sampler", [None, "tpe"])
def test_with_another_split_the_best_curve_ends_and_only_ended_trials_score(workers, sampler):
    study = Study(PLANE, sampler=sampler, assessor="halving", budget=6, scored_at_end=True)
    Sweep(study, crossing, workers=workers).run()
    assert len(study.trials) > 20
    assert min(study.trials, key=lambda trial: trial.best_value).state is State.COMPLETED
    assert all((t.score is None) == (t.state is State.PAUSED) for t in study.trials)
    assert study.leader is next(t for t in study.trials if t.state is State.COMPLETED)


@pytest.mark.parametrize("workers", [1, 4])
def test_with_the_last_value_a_lucky_start_does_not_win(workers):
    def curve(p, progress):
        return -p["x"] if progress < 0.05 else learning(p, progress)

    study = Sweep(Study(PLANE, budget=10, score="last"), curve, workers=workers).run().study
    assert all((t.score, t.scored_step) == (t.values[-1], t.steps) for t in study.trials)
    assert study.leader.state is State.COMPLETED
    assert study.spent <= 10 + 1e-6


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("limit", [{"budget": 1}, {"budget": 4}, {"num_samples": 9}, {}])
def test_a_poor_baseline_waits_but_ends_within_any_limit(workers, limit):
    study = Study(PLANE, first={"x": 0.0, "y": 1.0}, **limit)
    sweep = Sweep(study, workers=workers, time_limit=None if limit else 90).run()
    assert study.baseline.state is study.leader.state is State.COMPLETED
    assert study.spent <= limit.get("budget", math.inf) + 1e-6
    assert limit or sweep.now <= 90


def test_the_model_learns_from_another_sweeps_trials():
    earlier = Sweep(Study(PLANE, budget=6), lambda p, t: 100 * learning(p, t)).run().study.trials
    warm, cold = (Study(PLANE, seed=1, num_samples=6) for _ in range(2))
    warm.learn_from(earlier)
    warm, cold = ([bowl(t.parameters) for t in Sweep(s).run().study.trials] for s in (warm, cold))
    assert statistics.median(warm) < statistics.median(cold) / 2


def usual_x(**limit):
    """Of later trials, where x sets the seconds of a step and nothing else."""
    later = []
    for seed in range(3):
        study = Study(PLANE, seed=seed, **limit)
        while len(study.trials) < 25:
            trial = study.ask()
            x, y = trial.parameters.values()
            while trial.state is State.RUNNING:
                value = abs(y - 0.4) + 1 / (trial.steps + 1)
                study.report(trial.id, value, 12, seconds=1000**x)
                if trial.steps == 12:
                    study.finish(trial.id)
        later += [trial.parameters["x"] for trial in study.trials[8:]]
    return statistics.mean(later)


def test_cost_counts_unless_the_limit_is_a_number_of_trainings():
    assert usual_x() < usual_x(budget=100) - 0.1


def test_a_longer_warm_up_is_looked_at_later():
    study = Study(PLANE)
    for warm_up in (0.05, 0.45):
        trial = study.ask()
        while study.report(trial.id, 1, 40, schedule=Schedule(warm_up)) == "continue":
            pass
    assert [trial.steps for trial in study.trials] == [1, 9]


def test_a_lucky_value_does_not_carry_a_trial_to_its_end():
    def curve(p, progress):
        if p["x"] == 0.5:
            return 0.15 if progress < 0.05 else 5
        return learning(p, progress)

    study = Study(PLANE, first={"x": 0.7, "y": 0.2}, budget=6, earlier=[{"x": 0.5, "y": 0.5}])
    assert Sweep(study, curve).run().study.trials[1].state is State.PAUSED


@pytest.mark.parametrize("can_pause", [False, True])
def test_proposals_do_not_pile_into_the_worst_region(can_pause):
    for seed in (42, *range(5)):
        study = Study({"x": UNIT}, budget=4, seed=seed)
        while trial := study.ask():
            rate = 10 ** (3 * trial.parameters["x"] - 4)
            for step in range(trial.steps + 1, 6):
                value = 1.5 + 2 * math.exp(-12 * rate * step)
                if study.report(trial.id, value, 5, can_pause=can_pause) != "continue":
                    break
            else:
                study.finish(trial.id)
        assert sum(trial.parameters["x"] < 0.16 for trial in study.trials[3:]) <= 1
