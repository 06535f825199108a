"""No value that a trial reports can end the coordinator, the journal or the display."""

import decimal
import fractions
import math

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_hpo import ConfigError, Study, report, tune
from lightning_hpo.runtime.logged import one_for_each_metric
from lightning_hpo.storage.encoding import decode, encode

FLOATS = st.floats()
LEAVES = st.one_of(
    FLOATS,
    st.integers(-(10**400), 10**400),
    st.none() | st.booleans() | st.text(max_size=4) | st.binary(max_size=2),
    st.complex_numbers() | st.decimals() | st.fractions(),
    FLOATS.map(np.float64) | st.lists(FLOATS, max_size=2).map(np.array),
    st.lists(FLOATS, max_size=2).map(lambda v: torch.tensor(v, requires_grad=True)),
)
VALUES = LEAVES | st.lists(LEAVES, max_size=2) | st.dictionaries(st.just("loss") | FLOATS, LEAVES)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(VALUES)
def test_a_value_is_refused_in_its_trial_or_passes_through_the_study_and_the_journal(value):
    try:
        (number,) = one_for_each_metric(value, [["loss"]])
    except ConfigError:
        return
    study = Study({"x": {"type": "float", "low": 0, "high": 1}}, "minimize")
    study.report(study.ask().id, number, horizon=3)
    (stored,) = decode(encode(study.trials[0].values))
    assert type(stored) is float
    assert stored == number or (math.isnan(stored) and math.isnan(number))


def test_a_sweep_outlives_all_that_its_trials_report():
    reports = [
        (decimal.Decimal("0.5"), 2.0),
        (fractions.Fraction(1, 4), np.int64(2)),
        (torch.tensor([0.75], dtype=torch.bfloat16), torch.tensor(2)),
        (1e308, 2),
        (-math.inf, 2),
        (10**400, 2),
        ("high\x1b[2J", 2),
        (None, 2),
        (1.0, 2.5),
        (1.0, "long"),
    ]

    def train(parameters):
        for _ in range(2):
            report(*reports[parameters["index"]])

    space = {"index": {"type": "category", "values": list(range(len(reports)))}}
    results = tune(train, space, sampler="grid", executor="serial", gpus=-1)
    assert [trial["metric_score"] for trial in results] == [0.25, 0.5, 0.75, 1e308] + [None] * 6
    assert [trial["status"] for trial in results[4:]] == ["stopped"] + ["failed"] * 5
    assert (results.folder / "report.html").exists()
