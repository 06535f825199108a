from __future__ import annotations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_hpo import ConfigError
from lightning_hpo.space import read_space

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def ranges(kind, numbers, scale):
    return st.tuples(numbers, numbers).map(
        lambda pair: {"type": kind, "low": min(pair), "high": max(pair), "scale": scale}
    )


specs = st.one_of(
    ranges("float", st.floats(-1e9, 1e9, allow_subnormal=False), "linear"),
    ranges("float", st.floats(1e-12, 1e9), "log"),
    ranges("int", st.integers(-(10**6), 10**6), "linear"),
    ranges("int", st.integers(1, 10**6), "log"),
    st.lists(
        st.none() | st.booleans() | st.integers(0, 3) | st.text("ab") | st.lists(st.integers()),
        min_size=1,
        max_size=6,
    ).map(lambda values: {"type": "category", "values": values}),
)


@quick
@given(specs, st.floats(0, 1))
def test_a_value_lies_in_its_space_and_survives_the_round_trip(spec, unit):
    space = read_space({"p": spec})
    sample = space.decode([unit])
    again = space.decode(space.encode(sample))
    assert sample in space
    assert type(again["p"]) is type(sample["p"])
    if spec["type"] == "float":
        slack = 0 if spec["scale"] == "log" else 1e-9 * (spec["high"] - spec["low"])
        assert again["p"] == pytest.approx(sample["p"], rel=1e-9, abs=slack)
    else:
        assert again == sample


@quick
@given(specs.filter(lambda spec: spec["type"] != "float"), st.integers(0, 2**32))
def test_snapping_agrees_with_decoding(spec, seed):
    space = read_space({"p": spec})
    points = np.random.default_rng(seed).random((5, 1))
    expected = [space.encode(space.decode(point)) for point in points]
    np.testing.assert_allclose(space.snap(points), expected, atol=1e-9)


def test_integers_are_equally_likely_at_the_bounds_too():
    space = read_space({"p": {"type": "int", "low": 1, "high": 4}})
    values = [space.decode([(i + 0.5) / 400])["p"] for i in range(400)]
    assert np.bincount(values).tolist() == [0, 100, 100, 100, 100]


def test_a_finite_space_lists_each_configuration_once():
    space = read_space(
        {
            "a": {"type": "int", "low": 1, "high": 5, "scale": "log"},
            "b": {"type": "category", "values": [True, 1, 1, [2]]},
            "c": {"type": "float", "low": 0.5, "high": 0.5},
        }
    )
    listed = list(map(repr, space.configurations()))
    assert len(listed) == len(set(listed)) == space.size == 15


@pytest.mark.parametrize(
    ("spec", "grid"),
    [
        ({"type": "int", "low": 1, "high": 10, "steps": 5}, [1, 3, 5, 7, 10]),
        ({"type": "int", "low": 1, "high": 16, "steps": 5, "space": "log"}, [1, 2, 4, 8, 16]),
        ({"type": "int", "low": 1, "high": 2, "steps": 5}, [1, 2]),
        ({"type": "float", "low": 1, "high": 3}, [1, 2, 3]),
        ({"type": "float", "low": "1e-1", "high": 0.5, "steps": 3}, [0.1, 0.3, 0.5]),
        ({"type": "float", "low": 1, "high": 3, "steps": 3, "scale": "log", "base": 2}, [2, 4, 8]),
    ],
)
def test_grids(spec, grid):
    assert list(read_space({"p": spec}).dimensions["p"].grid()) == grid


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (0.1, "expected {type: float"),
        ({"low": 0, "high": 1}, "`type` is missing"),
        ({"type": "flaot", "low": 0, "high": 1}, "Did you mean 'float'"),
        ({"type": "float", "low": 0, "hihg": 1}, "Did you mean 'high'"),
        ({"type": "float", "low": 2, "high": 1}, "swap them"),
        ({"type": "float", "low": 0, "high": 1, "scale": "log"}, "cannot reach zero"),
        ({"type": "float", "low": 0, "high": float("inf")}, "finite number"),
        ({"type": "float", "low": 0, "high": 1, "base": 2}, "only with `scale: log`"),
        ({"type": "int", "low": 0.5, "high": 3}, "whole number"),
        ({"type": "category", "values": []}, "one or more values"),
        ({"type": "category", "values": "abc"}, "one or more values"),
    ],
)
def test_a_mistake_is_named_with_its_key(spec, message):
    with pytest.raises(ConfigError, match=r"^parameters\.model\.lr") as caught:
        read_space({"model.lr": spec})
    assert message in str(caught.value)
