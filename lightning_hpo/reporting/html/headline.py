"""The figures at the top of the page."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from lightning_hpo.core.text import counted
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.html.facts import Facts, epoch_at
from lightning_hpo.study.limits import Limits


class Figure(NamedTuple):
    title: str
    value: str
    detail: str


def summary(facts: Facts) -> str:
    states = Counter(map(facts.status, facts.trials))
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    parts = [f"{facts.goal.capitalize()} {facts.metric}"]
    parts.append(f"{counted(len(facts.trials), 'trial')}: {counts}" if counts else "no trials yet")
    if not facts.is_history:  # a history folder has no end
        parts.append(facts.outcome or "still running, or cut off")
    return " · ".join(parts)


def figures(facts: Facts) -> list[Figure]:
    best = facts.best
    if best is None:
        why = "No trial has a score" + ("." if facts.outcome else " yet.")
        return [Figure(f"Best {facts.metric}", "none", why), _spent(facts)]
    where = f"Trial {best.id}, at {facts.unit} {epoch_at(best, best.scored_step):.4g}"
    if (split := facts.settings.get("split", "validation")) != "validation":
        where += f", on the {split} split"
    found = [Figure(f"Best {facts.metric}", f"{best.score:.5g}", where), _gain(facts, best)]
    return [figure for figure in (*found, _spent(facts), _saved(facts)) if figure]


def _gain(facts: Facts, best: Trial) -> Figure | None:
    title, own = "Gain over your own", facts.own
    if facts.baseline is None:
        return None
    if own is None or own.score is None or best.score is None:
        return Figure(title, "unknown", "Your own configuration has no score")
    if own.state is not State.COMPLETED:
        return Figure(title, "unknown", "Your own configuration has not trained to its end")
    if own.score == best.score:
        return Figure(title, "none", "No trial beat your own configuration")
    way = "higher" if facts.goal == "maximize" else "lower"
    return Figure(
        title, f"{abs(best.score - own.score):.3g} {way}", f"Yours reached {own.score:.5g}"
    )


def _spent(facts: Facts) -> Figure:
    spent = facts.spent
    if spent is None:  # older journals and history folders do not say
        limits = Limits(None)
        limits.horizon = facts.usual_horizon
        for trial in facts.trials:
            limits.charge(trial)
        spent = limits.spent
    budget = f" of {budget:g}" if (budget := facts.settings.get("budget")) else ""
    detail = f"full trainings, in {_duration(facts.seconds)}"
    return Figure("Training spent", f"{spent:.1f}{budget}", detail)


def _saved(facts: Facts) -> Figure | None:
    """The training that was passed over by choice: a failure saves nothing."""
    whole = saved = 0.0
    for trial in (trial for trial in facts.trials if trial.state is not State.FAILED):
        whole += trial.fraction
        if trial.state in (State.STOPPED, State.PAUSED) and (horizon := facts.horizon(trial)):
            saved += trial.fraction * max(1 - trial.steps / horizon, 0)
    detail = f"{saved:.1f} full trainings not run"
    return Figure("Training saved", f"{saved / whole:.0%}", detail) if saved else None


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"
