"""The contract that every assessor keeps, then each stopping rule."""

import math
import pickle
import re
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_hpo import (
    AssessResult,
    CurvefittingAssessor,
    CurveModel,
    ForecastAssessor,
    MedianstopAssessor,
    assessor_registry,
)

quick = settings(derandomize=True, max_examples=20, deadline=None, database=None)
every_assessor = pytest.mark.parametrize("kind", assessor_registry.values(), ids=assessor_registry)
stopping_rules = pytest.mark.parametrize(
    "kind", [CurvefittingAssessor, ForecastAssessor, MedianstopAssessor]
)


def rise(top, time=0.1, steps=20):
    """From 0.1 towards `top`; two thirds of the way there after this share of the run."""
    return (top + (0.1 - top) * np.exp(-np.arange(1, steps + 1) / steps / time)).tolist()


def train(assessor, curve, horizon=None):
    """How many reports the run gets to make, and why it was stopped."""
    name, reason = object(), None
    assessor.trial_plan(name, horizon or len(curve))
    for step in range(1, len(curve) + 1):
        if not assessor.assess_trial(name, curve[:step]) and step < len(curve):
            reason = assessor.explain(name)
            break
    assessor.trial_end(name, step == len(curve))
    return step, reason


def lengths(assessor, curves):
    return [train(assessor, curve)[0] for curve in curves]


def after(assessor, *curves):
    """The assessor, once these runs have succeeded."""
    for curve in curves:
        name = object()
        assessor.assess_trial(name, curve)
        assessor.trial_end(name, True)
    return assessor


@st.composite
def sweeps(draw):
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    return [
        np.add(rise(rng.uniform(0.2, 0.9), rng.uniform(0.05, 0.5), 12), rng.normal(0, 0.01, 12))
        for _ in range(draw(st.integers(2, 12)))
    ]


@every_assessor
class TestContract:
    def test_the_first_run_goes_to_its_end(self, kind):
        assert lengths(kind(), [[0.1] * 20]) == [20]

    def test_a_hopeless_run_is_stopped_early_with_a_reason(self, kind):
        assessor = kind()
        lengths(assessor, [rise(0.8), rise(0.85), rise(0.9)])
        steps, reason = train(assessor, rise(0.2))
        assert steps <= 6
        assert re.fullmatch(r".*\d.*", reason)

    def test_a_run_far_ahead_of_all_others_goes_to_its_end(self, kind):
        curves = [rise(top) for top in (0.5, 0.3, 0.4, 0.45, 0.2) * 3]
        assert lengths(kind(), [*curves, rise(0.9)])[-1] == 20

    def test_the_answer_is_an_assess_result(self, kind):
        assert kind().assess_trial("a", [0.5]) is AssessResult.Good

    def test_trials_may_interleave_and_skip_reports(self, kind):
        assessor = kind()
        lengths(assessor, [rise(0.6), rise(0.7), rise(0.8)])
        curves = {"good": rise(0.95), "bad": rise(0.2)}
        verdicts = {name: [] for name in curves}
        for step in (3, 8, 15):
            for name, curve in curves.items():
                assessor.trial_plan(name, 20)
                verdicts[name].append(bool(assessor.assess_trial(name, curve[:step])))
        assert all(verdicts["good"])
        assert not all(verdicts["bad"])

    def test_a_trial_may_end_without_a_report(self, kind):
        assessor = kind()
        assessor.trial_end("silent", True)
        assessor.trial_end("crashed", False)
        assert lengths(assessor, [rise(0.5)]) == [20]

    def test_the_history_is_neither_changed_nor_kept(self, kind):
        assessor, history = kind(), rise(0.9)
        assessor.trial_plan("a", 20)
        assessor.assess_trial("a", history)
        assert history == rise(0.9)
        history[:] = [0.0] * 20
        assessor.trial_end("a", True)
        assert train(assessor, rise(0.2))[0] < 20

    def test_a_pickled_or_recalled_assessor_decides_alike(self, kind):
        earlier, later = [rise(0.6), rise(0.8), rise(0.5)], [rise(0.3), rise(0.9), rise(0.7)]
        live, recalled = kind(), kind()
        for name, (curve, steps) in enumerate(zip(earlier, lengths(live, earlier), strict=True)):
            recalled.trial_plan(name, 20)
            recalled.recall(name, curve[:steps], success=steps == 20)
        pickled = pickle.loads(pickle.dumps(live))
        assert lengths(live, later) == lengths(pickled, later) == lengths(recalled, later)

    def test_a_bad_direction_is_refused(self, kind):
        with pytest.raises(ValueError, match="optimize_mode"):
            kind(optimize_mode="upwards")


@every_assessor
@quick
@given(sweeps(), st.sampled_from([2.0**-30, 1.0, 2.0**30]))
def test_decisions_ignore_the_unit_and_mirror_for_losses(kind, curves, unit):
    losses = [(-unit * curve).tolist() for curve in curves]
    expected = lengths(kind(), [curve.tolist() for curve in curves])
    assert lengths(kind(optimize_mode="minimize"), losses) == expected


@every_assessor
@pytest.mark.filterwarnings("error")
@settings(quick, max_examples=60)
@given(st.lists(st.lists(st.floats(), min_size=1, max_size=8), max_size=6))
def test_any_numbers_get_a_verdict_and_every_stop_a_reason(kind, curves):
    assessor = kind()
    for curve in curves:
        steps, reason = train(assessor, curve)
        assert (reason is None) == (steps == len(curve))


@stopping_rules
class TestReports:
    def test_dicts_and_numpy_numbers_count_as_numbers(self, kind):
        curves = [rise(0.9), rise(0.3)]
        wrapped = [[{"default": np.float32(v), "other": "x"} for v in curve] for curve in curves]
        assert lengths(kind(), wrapped) == lengths(kind(), curves)

    @pytest.mark.parametrize("report", ["0.5", None, {"loss": 0.5}, {"default": "high"}, [1, 2]])
    def test_anything_else_is_refused(self, kind, report):
        with pytest.raises(RuntimeError, match="must be a number"):
            kind().assess_trial("a", [report])

    def test_a_failed_run_sets_no_standard(self, kind):
        assessor = kind()
        assessor.recall("failed", rise(0.9), success=False)
        assert lengths(assessor, [rise(0.3)]) == [20]

    def test_a_trial_ends_with_its_own_history(self, kind):
        assessor = kind()
        assessor.assess_trial("good", rise(0.9))
        assessor.assess_trial("poor", rise(0.1))
        assessor.trial_end("good", True)
        assert train(assessor, rise(0.3))[0] < 20

    def test_the_direction_may_come_after_runs_are_recalled(self, kind):
        assessor = kind()
        for name, top in enumerate((0.9, 0.85, 0.2)):
            assessor.recall(name, [1 - value for value in rise(top)], success=True)
        assessor.optimize_mode = "minimize"
        assert train(assessor, [1 - value for value in rise(0.4)])[0] < 20

    def test_thousands_of_runs_do_not_slow_a_decision(self, kind):
        assessor = kind()
        for name, top in enumerate(np.linspace(0.2, 0.9, 5000)):
            assessor.recall(name, rise(top), success=True)
        started = time.process_time()
        reports = sum(lengths(assessor, [rise(0.89), rise(0.5)] * 3))
        assert (time.process_time() - started) / reports < 0.01


@pytest.mark.parametrize(
    ("kind", "option", "values"),
    [
        (MedianstopAssessor, "start_step", [-1, 10_000, 1.5]),
        (CurvefittingAssessor, "epoch_num", [-1, 10_000, 1.5]),
        (CurvefittingAssessor, "start_step", [-1, 10_000, 1.5]),
        (CurvefittingAssessor, "threshold", [-0.1, 10_000, math.nan]),
        (CurvefittingAssessor, "gap", [0, 10_000, True]),
        (ForecastAssessor, "patience", [-1, "much"]),
    ],
)
def test_an_option_out_of_range_is_named(kind, option, values):
    for value in values:
        with pytest.raises(ValueError, match=option):
            kind(**{option: value})


@pytest.mark.parametrize("kind", [CurvefittingAssessor, ForecastAssessor])
class TestForecasting:
    def test_the_reason_has_the_forecast_its_spread_and_the_score_to_beat(self, kind):
        steps, reason = train(after(kind(), rise(0.9)), rise(0.3))
        forecast = CurveModel(20).forecast(rise(0.3)[:steps])
        assert f"forecast {forecast.mean:.4g} ± {forecast.spread:.2g} " in reason
        assert "beat 0.9" in reason

    def test_a_fault_in_the_model_warns_and_ends_no_good_run(self, kind, monkeypatch):
        monkeypatch.setattr(CurveModel, "forecast", lambda self, history: 1 / 0)
        with pytest.warns(UserWarning, match="ZeroDivisionError"):
            assert after(kind(), rise(0.8)).assess_trial("a", rise(0.81)[:6])

    def test_a_rewound_run_is_judged_afresh(self, kind):
        assessor = after(kind(), rise(0.8))
        assert not assessor.assess_trial("a", rise(0.3)[:12])
        assert assessor.assess_trial("a", rise(0.9)[:7])
        assert not assessor.assess_trial("a", rise(0.3)[:8])


class TestMedianstop:
    def test_the_best_value_meets_the_median_of_the_averages(self):
        assessor = after(MedianstopAssessor(), [1, 3, 99], [3, 5], [5, 7])
        assert assessor.assess_trial("tied", [4, 0])
        assert not assessor.assess_trial("behind", [3.9, 3.9])

    @pytest.mark.parametrize(("mode", "tied", "behind"), [("max", 2, 1.9), ("min", 3, 3.1)])
    def test_an_even_count_uses_the_worse_middle(self, mode, tied, behind):
        assessor = after(MedianstopAssessor(mode), [1], [2], [3], [4])
        assert assessor.assess_trial("tied", [tied])
        assert not assessor.assess_trial("behind", [behind])

    def test_only_runs_that_got_as_far_count(self):
        assert after(MedianstopAssessor(), [9, 9]).assess_trial("a", [1, 1, 1])

    def test_nothing_is_stopped_before_start_step(self):
        assert lengths(MedianstopAssessor(start_step=5), [[9] * 9, [1] * 9]) == [9, 5]

    def test_equal_runs_are_not_stopped_by_rounding(self):
        assert lengths(MedianstopAssessor(), [[0.1] * 30] * 2) == [30, 30]


class TestCurvefitting:
    def test_nni_defaults(self):
        assessor = CurvefittingAssessor()
        options = assessor.target_pos, assessor.start_step, assessor.threshold, assessor.gap
        assert options == (20, 6, 0.95, 1)

    @pytest.mark.parametrize(
        ("mode", "best", "inside", "outside"),
        [
            ("maximize", 1.0, 0.96, 0.95),
            ("maximize", -1.0, -1.04, -1.06),
            ("minimize", 1.0, 1.04, 1.06),
            ("minimize", -1.0, -0.96, -0.94),
        ],
    )
    def test_the_margin_lies_on_the_worse_side_of_the_best(self, mode, best, inside, outside):
        assessor = after(CurvefittingAssessor(optimize_mode=mode), [best])
        assert assessor.assess_trial("inside", [inside] * 6)
        assert not assessor.assess_trial("outside", [outside] * 6)

    def test_the_best_is_the_best_last_report(self):
        assessor = after(CurvefittingAssessor(), [0.9, 0.5], [0.1, 0.4])
        assert assessor.assess_trial("a", [0.5] * 6)
        assert not assessor.assess_trial("b", [0.45] * 6)

    def test_judgements_start_at_start_step_and_are_gap_apart(self):
        assessor = after(CurvefittingAssessor(start_step=4, gap=3), [0.9])
        judged = [n for n in range(1, 12) if not assessor.assess_trial("a", [0.1] * n)]
        assert judged == [4, 7, 10]

    def test_a_run_without_a_forecast_goes_on(self):
        assessor = after(CurvefittingAssessor(21), [1000])
        assert assessor.assess_trial("a", [1, 199, 0, 199, 1, 209, 2])

    def test_epoch_num_counts_epochs(self):
        history = [0.01 * step for step in range(1, 11)]
        assessor = after(CurvefittingAssessor(epoch_num=20), [0.4])
        assert not assessor.assess_trial("once an epoch", history)
        assessor.trial_plan("four times an epoch", 80, reports_per_epoch=4)
        assert assessor.assess_trial("four times an epoch", history)


class TestForecast:
    @staticmethod
    def loop(earlier, steps, **options):
        assessor = ForecastAssessor(**options)
        tops = [0.85, *np.linspace(0.4, 0.8, earlier - 1)]
        lengths(assessor, [rise(top, 0.08, steps) for top in tops])
        return assessor

    @pytest.mark.parametrize("steps", [10, 20, 50, 400])
    @pytest.mark.parametrize(("earlier", "patience"), [(1, 1), (3, 1), (5, 1), (9, 2)])
    def test_a_short_loop_keeps_only_slow_starters_that_win(self, earlier, patience, steps):
        def length(top, slowness):
            return train(self.loop(earlier, steps, patience=patience), rise(top, slowness, steps))[
                0
            ]

        assert max(length(0.1, 0.1), length(0.5, 0.1), length(0.5, 0.5)) <= 0.3 * steps
        assert min(length(0.92, 0.15), length(0.93, 0.25), length(1.1, 0.6)) == steps

    def test_patience_outlasts_a_long_warm_up(self):
        warm_up = [0.1] * 6 + rise(0.95, 0.2, 14)
        assert train(self.loop(1, 20), warm_up)[0] <= 6
        assert train(self.loop(1, 20, patience=3), warm_up)[0] == 20

    def test_a_run_is_credited_with_the_drop_that_the_leader_had(self):
        def with_drop(plateau, top):
            return [*rise(plateau, steps=30), *[top] * 20]

        curves = [with_drop(0.7, 0.9), with_drop(0.69, 0.92), with_drop(0.4, 0.6)]
        first, winner, hopeless = lengths(ForecastAssessor(), curves)
        assert (first, winner) == (50, 50)
        assert hopeless < 15

    def test_a_noisy_run_outlasts_a_smooth_one_with_the_same_best_scores(self):
        def length(plateau):
            return train(self.loop(12, 20), [*plateau, *[0.9] * 8])[0]

        noisy = np.subtract(rise(0.84, 0.08)[:12], [0, 0] + [0, 0.15] * 5)
        assert length(noisy.tolist()) == 20
        assert length(np.maximum.accumulate(noisy).tolist()) < 12

    def test_noise_does_not_save_a_run_that_is_far_behind_or_diverges(self):
        noisy = np.subtract(rise(0.5), [0, 0.3] * 10).tolist()
        diverging = [0.5 - 10.0**step for step in range(20)]
        assert max(train(self.loop(3, 20), curve)[0] for curve in (noisy, diverging)) <= 6

    def test_a_first_report_proves_less_if_the_leader_was_noisy_but_not_if_it_spiked(self):
        def length(dips):
            assessor = self.loop(30, 20)
            assessor.recall("leader", np.subtract(rise(0.9, 0.08), dips).tolist(), success=True)
            return train(assessor, rise(0.6, 0.08))[0]

        assert length([0] * 20) == length([0] * 10 + [1e6] + [0] * 9) == 1
        assert 1 < length([0, 0.3] * 10) < 10

    def test_a_close_run_near_its_end_may_finish(self):
        leader = np.linspace(0.1, 0.9, 50)
        late_cool_down = [*np.minimum(leader[:46], leader[42]), 0.85, 0.88, 0.9, 0.92]
        assessor = self.loop(12, 50)
        assessor.recall("leader", leader.tolist(), success=True)
        assert train(assessor, late_cool_down)[0] == 50

    def test_among_many_runs_one_report_can_be_enough(self):
        steps, reason = train(self.loop(30, 20), rise(0.15))
        assert steps == 1
        assert re.match(r"is at best \S+, and is unlikely to beat 0.85 \(30 of 30 ", reason)

    def test_runs_of_other_lengths_are_compared_as_far_along(self):
        assert train(self.loop(12, 10), rise(0.88, 0.08, 10))[0] == 10
        assert train(self.loop(12, 50), rise(0.88, 0.08, 10))[0] == 10
        assert train(self.loop(12, 50), rise(0.6, 0.08, 10))[0] <= 2
        assert train(self.loop(1, 10), rise(0.88, 0.08, 50))[0] == 50

    def test_frequent_validation_stops_a_run_at_about_the_same_point(self):
        shares = [train(self.loop(3, n), rise(0.75, 0.08, n))[0] / n for n in (50, 1000)]
        assert shares[1] == pytest.approx(shares[0], abs=0.06)

    def test_it_works_when_runs_end_long_before_their_limit(self):
        assessor = ForecastAssessor()
        stops = [train(assessor, rise(top), horizon=1000)[0] for top in (0.8, 0.1, 0.9)]
        assert stops == [20, 3, 20]

    def test_without_a_plan_runs_are_as_long_as_the_leader(self):
        assessor = after(ForecastAssessor(), rise(0.8, steps=100))
        assert assessor.assess_trial("slow", rise(0.95, 0.3, 100)[:30])
        assert not assessor.assess_trial("hopeless", rise(0.5, steps=100)[:30])

    @quick
    @given(sweeps(), st.sampled_from([-0.5, 100]))
    def test_decisions_ignore_the_zero_of_the_scale(self, curves, shift):
        moved = [(curve + shift).tolist() for curve in curves]
        expected = lengths(ForecastAssessor(), [curve.tolist() for curve in curves])
        assert lengths(ForecastAssessor(), moved) == expected
