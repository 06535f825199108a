"""Reads the facts from a folder's journal, or from `hyperopt_statistics.json`."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.core.goal import parse_goal
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.html.facts import Facts, Stay
from lightning_hpo.storage.history import folder_events
from lightning_hpo.storage.results import STATISTICS, forget_unsaved_best
from lightning_hpo.storage.state import SweepState


def read_folder(folder: Path) -> Facts:
    state = SweepState.of(folder_events(folder), keeps_metrics=False)
    if state.header is None:
        raise SweepError(f"{folder} holds no journal of a sweep, or of runs with `history`.")
    if not state.is_history:  # a sweep's best must be the one in best.yaml
        forget_unsaved_best(folder, state.trials)
    return Facts(
        name=folder.absolute().name,
        settings=state.settings.as_dict(),
        trials=state.trials,
        baseline=state.baseline,
        is_history=state.is_history,
        spent=state.spent,
        seconds=state.seconds,
        outcome=state.outcome,
        stays=[Stay(a.start, a.end, a.trial, tuple(a.gpus)) for a in state.attempts],
        times={index: details.times for index, details in enumerate(state.details)},
    )


def read_statistics(path: Path) -> Facts:
    """Ours or Ludwig's, whose trials all trained to their end."""
    try:
        statistics = json.loads(path.read_bytes())
        settings, results = statistics["hyperopt_config"], statistics["hyperopt_results"]
        goal = parse_goal(settings.get("goal", "minimize"))
        settings = {"metric": "loss"} | settings | {"goal": goal, "other_metrics": []}
        ids = [int(result.get("trial_id", index)) for index, result in enumerate(results)]
        # The file leaves out the trials that had not reported yet.
        trials = [Trial(index, {}, goal, State.QUEUED) for index in range(max(ids, default=-1) + 1)]
        for index, result in zip(ids, results, strict=True):
            trials[index] = _trial(index, result, goal)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"{path} is not a {STATISTICS}, with `hyperopt_config` and with `parameters` and "
            f"`metric_score` in each of its `hyperopt_results` ({type(error).__name__}: {error})."
        ) from None
    own = (index for index, result in zip(ids, results, strict=True) if result.get("baseline"))
    name = path.absolute().parent.name
    return Facts(name, settings, trials, next(own, None), unit="report", outcome="finished")


def _trial(index: int, result: dict[str, Any], goal: str) -> Trial:
    trial = Trial(index, dict(result["parameters"]), goal, State(result.get("status", "completed")))
    for value in result.get("curve", ()):
        trial.record(math.nan if value is None else float(value))
    score = math.nan if result["metric_score"] is None else float(result["metric_score"])
    trial.is_scored_at_end, trial.final_score = True, score if math.isfinite(score) else None
    trial.fraction = float(result.get("data_fraction", 1.0))
    trial.reason, trial.error = result.get("reason"), result.get("error")
    return trial
