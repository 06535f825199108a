"""The lines with which a sweep ends."""

from __future__ import annotations

import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from lightning_hpo.core.text import counted, describe_parameters
from lightning_hpo.reporting.files import REPORT, TABLE
from lightning_hpo.reporting.terminal import cells
from lightning_hpo.reporting.terminal.cells import GAP, one_line, score_text
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.storage.results import BEST_CONFIG, BEST_WEIGHTS, STATISTICS

Result = dict[str, Any]

_TRIALS_SHOWN = 5
_FILES = {
    "Report": REPORT,
    "Best config": BEST_CONFIG,
    "Best weights": BEST_WEIGHTS,
    "All results": STATISTICS,
    "As a table": TABLE,
}


def summarize(results: list[Result], metric: str, folder: Path | None) -> str:
    """A user's own executor may have no folder, and results with only Ludwig's keys."""
    if folder is not None and folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    scored = [result for result in results if result["metric_score"] is not None]
    front = [result for result in scored if result.get("pareto")]
    paragraphs = [[_counts(results)]]
    if front:
        paragraphs.append(["The Pareto front, where no trial beats another on every metric:"])
    if scored:
        paragraphs += [_table(front or scored[:_TRIALS_SHOWN], metric), _gain(scored, metric)]
    elif results:
        paragraphs.append([_why_none_succeeded(results)])
    if folder is not None:
        paragraphs += [_weights(front, folder), _files(scored or results, folder)]
        paragraphs += [_command(best, folder) for best in scored[:1] if "trial_id" in best]
    return "\n" + "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _counts(results: list[Result]) -> str:
    states = Counter(result.get("status", "completed") for result in results)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    return f"{counted(len(results), 'trial')}: {counts or 'none made a report'}."


def _table(results: list[Result], metric: str) -> list[str]:
    scores = [result.get("metric_scores") or {metric: result["metric_score"]} for result in results]
    numbers = [[one_line(name), *(score_text(each[name]) for each in scores)] for name in scores[0]]
    words = []
    if all("trial_id" in result and "status" in result for result in results):
        numbers.insert(0, ["trial", *(str(result["trial_id"]) for result in results)])
        words.append(["status", *(result["status"] for result in results)])
    samples = [result["parameters"] for result in results]
    rows = _rows(numbers, words + cells.parameter_columns(samples))
    if cells.width_of(rows) <= shutil.get_terminal_size().columns:
        return rows
    # Columns that wrap cannot be read, but names with their values can.
    listed = ["parameters", *(one_line(describe_parameters(sample)) for sample in samples)]
    return _rows(numbers, [*words, listed])


def _rows(numbers: list[list[str]], words: list[list[str]]) -> list[str]:
    columns = [
        [cells.padded(text, cells.width_of(column), right=index < len(numbers)) for text in column]
        for index, column in enumerate(numbers + words)
    ]
    return [GAP.join(row).rstrip() for row in zip(*columns, strict=True)]


def _gain(scored: list[Result], metric: str) -> list[str]:
    best = scored[0]
    own = next((result for result in scored if result.get("baseline")), None)
    if own is None:
        return []
    if own is best:
        return [f"No trial beat your own configuration on {metric}."]
    before, after = score_text(own["metric_score"]), score_text(best["metric_score"])
    note = ""
    if len(own["curve"]) < len(best["curve"]) and own["status"] != "completed":
        note = f" Yours was stopped after {counted(len(own['curve']), 'report')}."
    return [f"{metric} went from {before} with your own configuration to {after}.{note}"]


def _why_none_succeeded(results: list[Result]) -> str:
    with_cause = [result for result in results if result.get("error") or result.get("reason")]
    if not with_cause:
        return "No trial has a score."
    first = min(with_cause, key=lambda result: ("error" not in result, result.get("trial_id", 0)))
    cause = (first.get("error") or first["reason"]).rstrip()
    return f"No trial succeeded. Trial {first.get('trial_id', results.index(first))}:\n\n{cause}"


def _weights(front: list[Result], folder: Path) -> list[str]:
    return _listed(
        {
            f"Trial {result['trial_id']}": trial_files(folder, result["trial_id"]).checkpoint(
                "best", result["curve"].index(result["metric_score"]) + 1
            )
            for result in front
        }
    )


def _files(results: list[Result], folder: Path) -> list[str]:
    paths = {label: folder / name for label, name in _FILES.items()}
    if results and (trial_id := results[0].get("trial_id")) is not None:
        paths[f"Trial {trial_id}'s logs"] = trial_files(folder, trial_id).directory
    return _listed(paths)


def _listed(paths: dict[str, Path]) -> list[str]:
    return [f"{label + ':':17} {path}" for label, path in paths.items() if path.exists()]


def _command(best: Result, folder: Path) -> list[str]:
    path = trial_files(folder, best["trial_id"]).command
    return ["To train the best again:", path.read_text("utf-8").strip()] if path.exists() else []
