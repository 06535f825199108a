"""The figures at the top of the page."""

from __future__ import annotations

from collections import Counter
from statistics import fmean
from typing import NamedTuple

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.text import counted
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.study.limits import Limits


class Figure(NamedTuple):
    title: str
    value: str
    detail: str


def summary(report: ReportData) -> str:
    trials = [trial for trial in report.trials if not trial.is_repeat]
    states = Counter(map(report.status, trials))
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    parts = [f"{report.goal.capitalize()} {report.metric}"]
    parts.append(f"{counted(len(trials), 'trial')}: {counts}" if counts else "no trials yet")
    if len(trials) < len(report.trials):
        parts.append(counted(len(report.trials) - len(trials), "repeat"))
    if not report.is_history:  # a history folder has no end
        parts.append(report.outcome or "still running, or cut off")
    return " · ".join(parts)


def figures(report: ReportData) -> list[Figure]:
    best = report.best
    if best is None:
        why = "No trial has a score" + ("." if report.outcome else " yet.")
        return [Figure(f"Best {report.metric}", "none", why), _spent(report)]
    where = f"Trial {best.id}, at {report.describe(best, best.scored_step)}"
    if best.repeats:
        where = f"Trial {best.id}, as the mean of {counted(len(best.run_scores), 'run')}"
    if report.settings.split != "validation":
        where += f", on the {report.settings.split} split"
    if best.confirmed_place == 0 and report.confirmation and best.id in report.confirmation.means:
        where += f"; the best on fresh seeds, with {report.confirmation.means[best.id]:.5g}"
    found = [Figure(f"Best {report.metric}", f"{best.score:.5g}", where), _gain(report, best)]
    return [figure for figure in (*found, _spent(report), _saved(report)) if figure]


def _gain(report: ReportData, best: Trial) -> Figure | None:
    title, own = "Gain over your own", report.own
    if report.baseline is None:
        return None
    if own is None or own.score is None or best.score is None:
        return Figure(title, "unknown", "Your own configuration has no score")
    if own.state is not State.COMPLETED:
        return Figure(title, "unknown", "Your own configuration has not trained to its end")
    gain, basis = own.loss - best.loss, f"Yours reached {own.score:.5g}"
    if best.confirmed_place == 0 and report.confirmation and report.confirmation.gain:
        gain, basis = report.confirmation.gain.mean, "The mean on fresh seeds"
    elif own.missing_runs != best.missing_runs:
        pairs = list(zip(own.run_scores, best.run_scores, strict=False))
        gain = loss_sign(report.goal) * fmean(yours - its for yours, its in pairs)
        basis = f"On the {counted(len(pairs), 'run')} that both had"
    if best is own or gain == 0:
        return Figure(title, "none", "No trial beat your own configuration")
    is_higher = (gain > 0) == (report.goal == "maximize")
    return Figure(title, f"{abs(gain):.3g} {'higher' if is_higher else 'lower'}", basis)


def _spent(report: ReportData) -> Figure:
    spent = report.spent
    if spent is None:  # older journals and history folders do not say
        limits = Limits(None)
        limits.horizon = report.usual_horizon
        for trial in report.trials:
            limits.charge(trial)
        spent = limits.spent
    budget = f" of {report.settings.budget:g}" if report.settings.budget else ""
    detail = f"full trainings, in {_duration(report.seconds)}"
    return Figure("Training spent", f"{spent:.1f}{budget}", detail)


def _saved(report: ReportData) -> Figure | None:
    """The training that was passed over by choice: a failure saves nothing."""
    whole = saved = 0.0
    for trial in (trial for trial in report.trials if trial.state is not State.FAILED):
        whole += trial.fraction
        if trial.state in (State.STOPPED, State.PAUSED) and (horizon := report.horizon(trial)):
            saved += trial.fraction * max(1 - trial.steps / horizon, 0)
    saved -= sum(trial.look.share for trial in report.trials if trial.look)
    detail = f"{saved:.1f} full trainings not run"
    return Figure("Training saved", f"{saved / whole:.0%}", detail) if saved > 0 else None


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"
