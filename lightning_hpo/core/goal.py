"""The direction of a metric: stated once, and inherited everywhere else."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from lightning_hpo.core.checks import keyword
from lightning_hpo.core.errors import ConfigError

_SPELLINGS = {
    "minimize": "minimize",
    "minimise": "minimize",
    "min": "minimize",
    "maximize": "maximize",
    "maximise": "maximize",
    "max": "maximize",
}
_WORDS = {
    "minimize": "loss error err mse rmse mae mape nll perplexity ppl wer cer fid",
    "maximize": "acc accuracy auc auroc f1 precision recall iou miou dice map bleu rouge r2 psnr "
    "ssim reward",
}


def parse_goal(goal: object, key: str = "goal") -> str:
    """Either "minimize" or "maximize"."""
    return _SPELLINGS[keyword(goal, _SPELLINGS, key)]


def parse_goals(goals: object) -> tuple[str, ...]:
    """One for each metric. A list stands for several."""
    return tuple(map(parse_goal, goals if isinstance(goals, (list, tuple)) and goals else [goals]))


def agreed_goals(stated: Mapping[str, object], first: Mapping[str, object]) -> tuple[str, ...]:
    """Like `agreed_goal`, for any number of metrics. `first` speaks only of the first metric."""
    lists = {name: parse_goals(goals) for name, goals in stated.items() if goals is not None}
    if len(set(lists.values())) > 1:
        raise _disagreement({name: " and ".join(goals) for name, goals in lists.items()})
    goal = agreed_goal({name: goals[0] for name, goals in lists.items()} | dict(first))
    return next(iter(lists.values()), (goal,) if goal else ())


def _disagreement(goals: Mapping[str, str]) -> ConfigError:
    claims = ", but ".join(f"{name} says {goal}" for name, goal in goals.items())
    return ConfigError(f"The directions disagree: {claims}. State it once.")


def loss_sign(goal: str) -> int:
    """The factor that turns a value into one where lower is better."""
    return 1 if goal == "minimize" else -1


def agreed_goal(stated: Mapping[str, object]) -> str | None:
    """The direction that these sources state, if any does. None states nothing."""
    goals = {name: parse_goal(goal, name) for name, goal in stated.items() if goal is not None}
    if len(set(goals.values())) > 1:
        raise _disagreement(goals)
    return next(iter(goals.values()), None)


def default_goals(
    stated: Sequence[str], metrics: Sequence[str], default: str = "minimize"
) -> tuple[str, ...]:
    """A sweep's directions. One metric may go without, and then has the default."""
    if (len(stated) or 1) != len(metrics):
        problem = f"give one for each metric, in a list. The metrics are {', '.join(metrics)}."
        raise ConfigError(problem, ("goal",))
    default = "minimize" if implied_goal(metrics[0]) == "minimize" else default
    return tuple(stated) or (default_goal(default, metrics[0], "Add `goal: maximize`."),)


def implied_goal(metric: str) -> str | None:
    """By the metric's name. "dice_loss" and "loss/map" are losses."""
    words = set(re.findall(r"[a-z]+\d?", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", metric).lower()))
    words |= {word.rstrip("0123456789") for word in words}
    goal = next((goal for goal, known in _WORDS.items() if words & set(known.split())), None)
    may_be_negated = goal == "minimize" and "neg" in words and "loss" not in words  # `neg_mse`
    return None if may_be_negated else goal


def default_goal(default: str, metric: str, fix: str) -> str:
    """`default`, unless the metric's name says otherwise."""
    if implied_goal(metric) not in (None, default):
        raise ConfigError(
            f"No direction is given, and the default would {default} {metric!r}. {fix}"
        )
    return default
