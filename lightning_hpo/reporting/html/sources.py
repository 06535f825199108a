"""Reads a report's data from a folder's journal, or from `hyperopt_statistics.json`."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.core.goal import parse_goal
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.confirmation import describe_confirmation
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.html.provenance import read_provenance
from lightning_hpo.reporting.html.secrets import Secrets
from lightning_hpo.storage.events import SweepSettings
from lightning_hpo.storage.history import folder_events
from lightning_hpo.storage.results import STATISTICS, forget_unsaved_best
from lightning_hpo.storage.state import SweepState, TrialDetails


def read_folder(folder: Path, is_running: bool = False) -> ReportData:
    state = SweepState.of(folder_events(folder), keeps_metrics=False)
    if state.header is None:
        raise SweepError(f"{folder} holds no journal of a sweep, or of runs with `history`.")
    if not (state.is_history or is_running):  # a sweep's best must be the one in best.yaml
        forget_unsaved_best(folder, state.trials)
    if len({each.unit for each in state.details if each.positions}) > 1:
        for trial, details in zip(state.trials, state.details, strict=True):
            details.unit, details.positions = "report", list(range(1, trial.steps + 1))
    secrets = Secrets(state)
    for trial in state.trials:
        trial.parameters = secrets.hide(trial.parameters)
        trial.error = trial.error and secrets.hide_in_error(trial.error)
        trial.reason = secrets.hide(trial.reason)
    report = ReportData(
        name=folder.absolute().name,
        settings=replace(state.settings, parameters=secrets.hide(state.settings.parameters)),
        trials=state.trials,
        details=state.details,
        baseline=state.baseline,
        is_history=state.is_history,
        spent=state.spent,
        seconds=state.seconds,
        outcome=state.outcome,
        attempts=state.attempts,
    )
    confirmation = describe_confirmation(state)
    if confirmation:
        verdict = list(map(secrets.hide_in_error, confirmation.verdict))
        report.confirmation = confirmation._replace(verdict=verdict)
    report.provenance = read_provenance(folder, state, report.best)
    return report


def read_statistics(path: Path) -> ReportData:
    """Ours or Ludwig's, whose trials all trained to their end."""
    try:
        statistics = json.loads(path.read_bytes())
        section, results = statistics["hyperopt_config"], statistics["hyperopt_results"]
        goal = parse_goal(section.get("goal", "minimize"))
        metric = str(section.get("metric", "loss"))
        settings = SweepSettings.from_dict(
            section | {"metric": metric, "goal": goal, "other_metrics": []}
        )
        ids = [int(result.get("trial_id", index)) for index, result in enumerate(results)]
        # The file leaves out the trials that had not reported yet.
        trials = [Trial(index, {}, goal, State.QUEUED) for index in range(max(ids, default=-1) + 1)]
        for index, result in zip(ids, results, strict=True):
            trials[index] = _trial(index, result, goal)
            trials[index].score_rule = settings.score
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"{path} is not a {STATISTICS}, with `hyperopt_config` and with `parameters` and "
            f"`metric_score` in each of its `hyperopt_results` ({type(error).__name__}: {error})."
        ) from None
    own = (index for index, result in zip(ids, results, strict=True) if result.get("baseline"))
    name = path.absolute().parent.name
    details = list(map(TrialDetails.counting_reports, trials))
    return ReportData(name, settings, trials, details, next(own, None), outcome="finished")


def _trial(index: int, result: dict[str, Any], goal: str) -> Trial:
    trial = Trial(index, dict(result["parameters"]), goal, State(result.get("status", "completed")))
    for value in result.get("curve", ()):
        trial.record(math.nan if value is None else float(value))
    score = math.nan if result["metric_score"] is None else float(result["metric_score"])
    trial.is_scored_at_end, trial.final_score = True, score if math.isfinite(score) else None
    trial.fraction = float(result.get("data_fraction", 1.0))
    trial.reason, trial.error = result.get("reason"), result.get("error")
    return trial
