"""Chooses the metric of a script that comes with no sweep file."""

from __future__ import annotations

import re

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.findings import UNNAMED, Findings
from lightning_hpo.core.goal import implied_goal
from lightning_hpo.core.metrics import split_and_rest

_COUNTERS = ("step", "global_step", "epoch")  # monitored to keep the latest few checkpoints


def choose_metric(findings: Findings, metric: str | None, goal: str | None) -> tuple[str, str]:
    """The metric and its goal, where the user has not given them."""
    metric = metric or _evident_metric(findings)
    monitored, implied = findings.monitors.get(metric), implied_goal(metric)
    if goal is None and monitored and implied and monitored != implied:
        # Lightning's `mode` is "min" unless it is given, whatever the metric.
        raise ConfigError(
            f"The script's checkpoints or early stopping {monitored} {metric}, but its name says "
            f"to {implied} it. Check their `mode`, or say which is right with --goal."
        )
    goal = goal or monitored or implied
    if goal is None:
        what = "the number that the script reports" if metric == UNNAMED else metric
        raise ConfigError(f"Is {what} better high or low? Add --goal maximize or --goal minimize.")
    return metric, goal


def _evident_metric(findings: Findings) -> str:
    """What the script itself selects by; or else its validation loss, or its only metric."""
    monitored = _of_validation([name for name in findings.monitors if name not in _COUNTERS])
    logged = _of_validation(list(findings.metrics))
    losses = [name for name in logged if _split_and_rest(name)[1].lower() == "loss"]
    candidates = monitored or losses or logged
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise ConfigError("The script logs no validation metric. Log one, as with `self.log`.")
    choices = ", ".join(dict.fromkeys([*candidates, *logged]))
    raise ConfigError(f"Which metric should be tuned? Add --metric with one of: {choices}.")


def _of_validation(names: list[str]) -> list[str]:
    """No search should see the test split, and the training split counts only if it is all."""
    by_split = {name: _split_and_rest(name)[0] for name in names}
    for wanted in ("validation", None, "training"):
        chosen = [name for name in names if by_split[name] == wanted]
        if chosen:
            return chosen
    return []


def _split_and_rest(name: str) -> tuple[str | None, str]:
    """People also write `eval_loss`, `Val Loss` and `loss/val`."""
    words = re.split(r"[_/ .-]", name.lower())
    for index, word in enumerate(words):
        split = "validation" if word == "eval" else split_and_rest(f"{word}_")[0]
        if split is not None:
            return split, "_".join(words[:index] + words[index + 1 :])
    return None, name
