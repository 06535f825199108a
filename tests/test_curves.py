"""The twelve curves, the fit, the MCMC and the forecast."""

import math
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import curve_fit

from lightning_hpo import CurveModel
from lightning_hpo.curves import FAMILIES
from lightning_hpo.curves.fitting import Fits, fit_families, log_likelihood
from lightning_hpo.curves.mixing import sample_weights

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
STEPS = np.arange(1.0, 51)


def accuracy(steps=STEPS, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    return 0.9 - 0.6 * steps**-0.6 + rng.normal(0, noise, len(steps))


@st.composite
def learning_curves(draw):
    steps = STEPS[: draw(st.integers(3, 40))]
    return accuracy(steps, draw(st.sampled_from([0.002, 0.02])), draw(st.integers(0, 999)))


def test_nni_reference_numbers():
    def combination(x):
        return np.mean([family(x) for family in FAMILIES.values()])

    CurveModel(50).predict(accuracy()[:10])  # upstream, a fit overwrites the defaults
    assert len(FAMILIES) == 12
    assert FAMILIES["vap"](9) == pytest.approx(0.5591906328335763, abs=1e-12)
    assert FAMILIES["logx_linear"](15) == pytest.approx(1.0704360293379522, abs=1e-12)
    assert combination(9) == pytest.approx(1.1543379521172443, abs=1e-12)
    assert combination(15) == pytest.approx(1.6949395581692737, abs=1e-12)


def test_nni_reference_history_has_no_forecast():
    assert CurveModel(21).predict([1, 199, 0, 199, 1, 209, 2]) is None


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_fits_its_own_curves(name):
    family, steps = FAMILIES[name], STEPS[:20]
    values = family(steps, **family.bend(np.array(4.0), np.array(1.0)))
    fits = fit_families(steps, values / np.ptp(values), 50)
    assert np.isfinite(fits.residuals).all()  # upstream, ilog2 is infinite at the first step
    assert fits.errors[list(FAMILIES).index(name)] < 0.02 * fits.variance


def test_the_fit_is_least_squares():
    family, steps = FAMILIES["logx_linear"], STEPS[:20]
    values = accuracy(steps, noise=0.02)
    (a, b), _ = curve_fit(family.formula, steps, values, sigma=steps**-1.5)
    final = fit_families(steps, values, 50).final[list(FAMILIES).index("logx_linear")]
    assert final == pytest.approx(family(50, a=a, b=b), abs=1e-6)


def made_up_fits(residuals, final):
    zeros = np.zeros(len(final))
    return Fits(np.array(residuals, float), zeros, zeros, np.array(final, float), variance=1.0)


def test_the_filter_drops_poor_fits_and_wild_endings():
    fits = made_up_fits([[0.1], [0.11], [0.12], [0.11], [3.0], [0.11]], [1, 1.1, 0.9, 1.05, 1, 50])
    assert fits.without_outliers().final.tolist() == [1, 1.1, 0.9, 1.05]


def test_the_filter_keeps_curves_that_agree_exactly():
    assert len(made_up_fits([[0.1]] * 5, [2.0] * 5).without_outliers().final) == 5


def test_a_curve_that_still_rises_gets_a_forecast_that_rises():
    assert CurveModel(50).predict(0.1 + 0.01 * STEPS[:10]) > 0.35


def test_the_chains_reach_the_posterior():
    """Importance sampling from the prior is slow, and right."""
    steps = STEPS[:12]
    fits = fit_families(steps, accuracy(steps, noise=0.004) / 0.5, 50).without_outliers()
    prior = np.random.default_rng(1).dirichlet(np.full(len(fits.final), 0.2), 100_000)
    evidence = log_likelihood(((prior @ fits.residuals) ** 2).sum(axis=1), len(steps))
    shares, finals = np.exp(evidence - evidence.max()), prior @ fits.final
    mean = np.average(finals, weights=shares)
    sd = math.sqrt(np.average((finals - mean) ** 2, weights=shares))

    weights = sample_weights(fits)
    assert weights.min() >= 0
    assert weights.sum(axis=1) == pytest.approx(1)
    assert weights.std(axis=0).max() > 0.1  # upstream, weights move by 0.005
    assert (weights @ fits.final).mean() == pytest.approx(mean, abs=0.4 * sd)
    assert (weights @ fits.final).std() == pytest.approx(sd, rel=0.3)


def test_the_chains_find_the_one_curve_that_fits():
    residuals = np.eye(6, 10) * [[0.01], [1], [1], [1], [1], [1]]
    assert sample_weights(made_up_fits(residuals, np.ones(6)))[:, 0].mean() > 0.8


def test_the_prior_favours_combinations_that_improve():
    fits = made_up_fits(np.eye(2, 10), [1.0, -3.0])
    assert (sample_weights(fits) @ fits.final > 0).all()


def test_the_likelihood_is_a_gaussian_log_density():
    def exact(variance, points=8):
        return -points / 2 * (math.log(2 * math.pi * variance) + 1)

    small, large = log_likelihood(np.array([1e-9, 1e300]), 8)
    assert small - large == pytest.approx(exact(1e-9) - exact(1e300))


def test_a_forecast_depends_on_nothing_but_its_history():
    history = accuracy(noise=0.01)[:15]
    np.random.seed(1)
    first = CurveModel(50).forecast(history)
    assert np.random.random() == np.random.RandomState(1).random()
    model = CurveModel(50)
    for other in ([1, 199, 0, 199, 1, 209, 2], [math.nan] * 5, -1e30 * history):
        model.predict(other)
    assert model.forecast(history) == first


@pytest.mark.parametrize(
    "curve",
    [accuracy(), 0.8 - 0.7 * np.exp(-STEPS / 8), STEPS / (STEPS + 6), 0.2 + 0.1 * np.log(STEPS)],
)
def test_a_forecast_is_much_nearer_than_the_last_value(curve):
    assert abs(CurveModel(50).predict(curve[:15]) - curve[-1]) < 0.4 * (curve[-1] - curve[14])


def test_the_spread_covers_most_outcomes_and_narrows():
    curves = [accuracy(noise=0.01, seed=seed) for seed in range(40)]
    spreads = []
    for seen in (8, 35):
        means, spread = np.transpose([CurveModel(50).forecast(curve[:seen]) for curve in curves])
        assert np.mean(abs(means - [curve[-1] for curve in curves]) < 2 * spread) > 0.8
        spreads.append(spread.mean())
    assert spreads[1] < 0.6 * spreads[0]


@quick
@given(learning_curves(), st.sampled_from([1e-200, 1e-6, 0.3, 100, 1e200]))
def test_a_forecast_follows_the_unit(history, unit):
    model = CurveModel(50, bounded=False)
    mean, spread = model.forecast(history * unit)
    assert (mean / unit, spread / unit) == pytest.approx(model.forecast(history), rel=1e-5)


@quick
@given(learning_curves())
def test_minimising_mirrors_maximising(history):
    mean, spread = CurveModel(50, "minimize").forecast(-history)
    assert (-mean, spread) == pytest.approx(CurveModel(50).forecast(history), rel=1e-5)


@pytest.mark.filterwarnings("error")
@settings(quick, max_examples=300)
@given(st.lists(st.floats(), max_size=80), st.sampled_from(["maximize", "minimize"]))
def test_any_numbers_give_a_finite_forecast_or_none(history, mode):
    forecast = CurveModel(100, mode).forecast(history)
    assert forecast is None or (math.isfinite(forecast.mean) and 0 <= forecast.spread < math.inf)


@pytest.mark.parametrize("history", [[], [0.5], [0.5, 0.6], [0.5, 0.6, 0.7, math.nan]])
def test_too_little_to_go_on_gives_no_forecast(history):
    assert CurveModel(20).predict(history) is None


@pytest.mark.parametrize("length", [5, 500])
@pytest.mark.parametrize("value", [0.0, 0.1, -3.0])
def test_a_constant_history_stays_constant(value, length):
    assert CurveModel(1000).forecast([value] * length) == (value, 0)


def test_a_target_that_has_been_reached_is_read_off():
    assert CurveModel(3).forecast([0.1, 0.2, 0.3, 0.4]) == (0.3, 0)


@pytest.mark.parametrize("blow_up", [1e30, math.inf, math.nan])
def test_one_blow_up_does_not_spoil_a_forecast(blow_up):
    losses = 1 - accuracy()[:20]
    clean = CurveModel(50, "minimize").predict(losses)
    losses[7] = blow_up
    assert CurveModel(50, "minimize").predict(losses) == pytest.approx(clean, rel=0.02)


@pytest.mark.parametrize("since", [1, 2, 4, 10])
def test_a_jump_is_not_taken_for_a_trend(since):
    history = [*accuracy(noise=0.002)[:25] - 0.2, *[0.9] * since]
    assert CurveModel(50).predict(history) == pytest.approx(0.9)


def test_a_long_history_is_quick_and_well_forecast():
    curve = accuracy(np.arange(1.0, 30_001) / 500 + 1, noise=0.005)
    history = curve[:10_000].tolist()
    started = time.process_time()
    forecasts = [CurveModel(30_000).predict(history[:-cut]) for cut in range(1, 11)]
    assert (time.process_time() - started) / 10 < 0.02
    assert forecasts == pytest.approx([curve[-200:].mean()] * 10, abs=0.02)


@pytest.mark.parametrize("arguments", [(-1,), (2.5,), ("soon",), (20, "upwards")])
def test_bad_options_are_named(arguments):
    with pytest.raises(ValueError, match=r"target_pos|optimize_mode"):
        CurveModel(*arguments)


@pytest.mark.parametrize("history", [0.5, [[0.1, 0.2], [0.3, 0.4]], ["high"], [{"loss": 1}]])
def test_a_history_that_is_no_list_of_numbers_is_refused(history):
    with pytest.raises(ValueError, match="list of numbers"):
        CurveModel(20).predict(history)
