"""The files that a sweep leaves for people, all rebuilt from its journal and checkpoints."""

from __future__ import annotations

import filecmp
import heapq
import itertools
import shutil
from pathlib import Path
from typing import Any

from lightning_hpo.core.overrides import merged
from lightning_hpo.core.pareto import pareto_front
from lightning_hpo.core.ranking import ranked
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.storage.best import (
    BEST_CONFIG,
    BEST_WEIGHTS,
    STATISTICS,
    Receipt,
    saved_weights,
    write_best,
)
from lightning_hpo.storage.confirmation import candidates
from lightning_hpo.storage.encoding import readable_json
from lightning_hpo.storage.files import replacing
from lightning_hpo.storage.state import SweepState

__all__ = [
    "BEST_CONFIG",
    "BEST_WEIGHTS",
    "STATISTICS",
    "list_results",
    "share_statistics",
    "write_results",
]


def list_results(state: SweepState) -> list[dict[str, Any]]:
    """Ludwig's list of results, best first."""
    has_result = (t for t in state.trials if t.values or t.state.ended or t.is_scouted)
    trials = ranked([trial for trial in has_result if not trial.is_repeat])
    results = [_result(trial, state) for trial in trials]
    if state.settings.other_metrics:
        front = {trial.id for trial in pareto_front(trials)}
        results = [result | {"pareto": result["trial_id"] in front} for result in results]
    return results


def write_results(folder: Path) -> list[dict[str, Any]]:
    """Returns the list of results."""
    state = SweepState.read(folder)
    if state.header is None:
        return []
    forget_unsaved_best(folder, state.trials)
    results = list_results(state)
    best = next((trial for trial in ranked(state.trials)[:1] if trial.can_win), None)
    config = state.header.config or {}
    gpus = len(state.attempts[-1].gpus) if state.attempts else 0
    if gpus and config.get("trainer", {}).get("devices") in (None, "auto"):
        config = merged(config, {"trainer.devices": gpus})  # not all there are
    write_best(folder, best, config, _confirming_weights(folder, state, best))
    _write_statistics(folder, state.settings.as_dict(), results)
    return results


def _confirming_weights(folder: Path, state: SweepState, best: Trial | None) -> Path | None:
    has_won = best is not None and best.confirmed_place == 0
    name = state.confirmed.weights if state.confirmed and has_won else None
    return folder / name if name and (folder / name).exists() else None


def share_statistics(parent: Path, folder: Path, settings: Any, results: Any) -> None:
    """Put a sweep's statistics into its output directory, without losing those that are there."""
    parent.mkdir(parents=True, exist_ok=True)
    shared, copies = parent / STATISTICS, parent.glob(f"*/{STATISTICS}")
    if shared.exists() and not any(filecmp.cmp(shared, copy, shallow=False) for copy in copies):
        names = (parent / f"{shared.stem}-{number}.json" for number in itertools.count(1))
        shared.rename(next(name for name in names if not name.exists()))
    if folder == parent:  # the user's own executor has written nothing
        _write_statistics(parent, settings, results)
    else:
        shutil.copyfile(folder / STATISTICS, shared)


def _write_statistics(folder: Path, settings: Any, results: Any) -> None:
    statistics = {"hyperopt_config": settings, "hyperopt_results": results}
    with replacing(folder / STATISTICS) as file:
        file.write(readable_json(statistics).encode())


def forget_unsaved_best(folder: Path, trials: list[Trial]) -> None:
    """An unfinished trial cannot win with a score whose weights were lost with its process.

    It is taken back to the reports before that score. Where no trial has weights, as in a plain
    loop that saves none, all scores stand.
    """
    has_best = (folder / BEST_WEIGHTS).exists()
    if not has_best and not any(folder.glob("trials/*/hpo-best-*")):
        return
    receipt = Receipt.read(folder)
    contenders = [(trial.rank_key, trial) for trial in trials if trial.can_win]
    heapq.heapify(contenders)
    while contenders:
        _, trial = heapq.heappop(contenders)
        is_copied = has_best and receipt.is_for(trial)
        if trial.state.ended or is_copied or saved_weights(folder, trial):
            return
        trial.rewind(trial.scored_step - 1)
        if trial.can_win:
            heapq.heappush(contenders, (trial.rank_key, trial))


def _run(run: Trial) -> dict[str, Any]:
    assert run.repeat is not None
    seed = {} if run.seed is None else {"seed": run.seed}
    return {
        "trial_id": run.id,
        **seed,
        "values": run.repeat.values_at(run.origin.run),
        "metric_score": None if run.state is State.FAILED else run.run_score,
        "status": str(run.state if run.state.ended else State.STOPPED),
        **({"error": run.error} if run.error else {}),
    }


def _result(trial: Trial, state: SweepState) -> dict[str, Any]:
    settings, details = state.settings, state.details[trial.id]
    feature, metric = settings.output_feature, settings.metric
    score = trial.score if trial.can_win else None
    logged = details.stats.get("test") or details.metrics.get(trial.scored_step, {})
    curves = {"training": details.stats.get("training"), "validation": trial.values}
    result = {
        "trial_id": trial.id,
        "parameters": trial.parameters,
        "metric_score": score,
        "status": str(trial.state if trial.state.ended else State.STOPPED),
        "curve": trial.values,
        "training_stats": {k: {feature: {metric: v}} for k, v in curves.items() if v is not None},
        "eval_stats": {feature: {} if score is None else logged | {metric: score}},
    }
    if trial.other_goals:
        names = (metric, *settings.other_metrics)
        result["metric_scores"] = (
            dict(zip(names, trial.scores, strict=True)) if trial.can_win else None
        )
    if trial.fraction < 1:
        result["data_fraction"] = trial.fraction
    if trial.look is not None and trial.is_scouted:
        result["scout"] = {"share": trial.look.share, "value": trial.look.value}
    if trial.id == state.baseline:
        result["baseline"] = True
    if trial.repeat is not None:
        result["runs"] = list(map(_run, trial.runs))
    candidate = next((each for each in candidates(state) if each.trial == trial.id), None)
    if candidate:
        result["confirmed"] = candidate.as_result()
    if any(run.recovered for run in trial.runs):
        result["recovered"] = True
    if trial.state is State.FAILED:
        result["error"] = trial.error
    elif trial.handicap:
        result["reason"], result["unranked_score"] = trial.handicap, trial.score
    elif trial.state is State.COMPLETED and trial.missing_runs:
        result["reason"] = trial.describe_missing_runs()
    elif trial.is_only_scouted:
        result["reason"] = "it was only scouted, and other trials were more promising"
    elif trial.state is State.PAUSED:
        result["reason"] = "it was paused, and other trials were more promising"
    elif trial.state is not State.COMPLETED:
        result["reason"] = trial.reason or "the sweep ended first"
    return result
