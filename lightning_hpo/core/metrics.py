"""The names under which a model may log Ludwig's `split`, `output_feature` and `metric`."""

from __future__ import annotations

from typing import Any

from lightning_hpo.core.checks import keyword
from lightning_hpo.core.errors import ConfigError

_PREFIXES = {
    "validation": ("val", "valid", "validation"),
    "training": ("train", "training"),
    "test": ("test",),
}


def parse_split(split: object) -> str:
    word = keyword(split, (*_PREFIXES, "train"), "split")
    return "training" if word == "train" else word


def parse_metrics(metric: object) -> list[str]:
    names: list[Any] = list(metric) if isinstance(metric, (list, tuple)) else [metric]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ConfigError(f"expected a name, or a list of names, got {metric!r}.", ("metric",))
    if len(set(names)) < len(names):
        raise ConfigError("a metric is given twice.", ("metric",))
    return names


def split_and_rest(name: str) -> tuple[str | None, str]:
    """`val_acc` is the validation split's `acc`."""
    for split, prefixes in _PREFIXES.items():
        for start in (prefix + gap for prefix in prefixes for gap in "_/"):
            if name.startswith(start):
                return split, name.removeprefix(start)
    return None, name


def logged_names(metric: str, output_feature: str, split: str) -> tuple[str, ...]:
    """Likeliest first. A metric that names another split is looked for in this one."""
    own_split, rest = split_and_rest(metric)
    if own_split == split:
        return (metric,)
    features = [] if output_feature == "combined" else [(output_feature,)]
    names = [
        gap.join((*prefix, *feature, rest))
        for feature in (*features, ())
        for prefix in (*((each,) for each in _PREFIXES[split]), ())
        for gap in "_/"
    ]
    return tuple(dict.fromkeys(names))


def curve_names(metric: str, output_feature: str, split: str) -> tuple[str, ...]:
    """What a trial reports as it trains: the validation values, wherever there are any."""
    if split == "validation" and split_and_rest(metric)[0] is not None:
        return (metric,)
    names = logged_names(metric, output_feature, "validation")
    if split == "training":
        return (*names, *logged_names(metric, output_feature, split))
    # The very name that the user gave goes before our guesses at it.
    is_plain = (output_feature, split) == ("combined", "validation")
    return tuple(dict.fromkeys((metric, *names))) if is_plain else names
