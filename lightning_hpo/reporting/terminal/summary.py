"""The lines with which a sweep ends."""

from __future__ import annotations

import math
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from lightning_hpo.core.ranking import ranked
from lightning_hpo.core.text import (
    cause_key,
    counted,
    describe_parameters,
    root_cause,
    without_escape_codes,
)
from lightning_hpo.reporting.commands import config_command, script_command
from lightning_hpo.reporting.confirmation import describe_confirmation
from lightning_hpo.reporting.doubts import confirm_command, doubts
from lightning_hpo.reporting.files import REPORT, TABLE
from lightning_hpo.reporting.reasons import Reasons
from lightning_hpo.reporting.terminal import cells
from lightning_hpo.reporting.terminal.cells import GAP, one_line, score_text
from lightning_hpo.storage.folder import is_sweep, trial_files
from lightning_hpo.storage.history import folder_events
from lightning_hpo.storage.results import BEST_CONFIG, BEST_WEIGHTS, STATISTICS
from lightning_hpo.storage.state import SweepState

Result = dict[str, Any]

_TRIALS_SHOWN = 5
_CAUSES_SHOWN = 3
_OWN_FILES_SHOWN = 4
_LONGEST_TRACEBACK = 8000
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
    shown = front or scored[:_TRIALS_SHOWN]
    sweep = SweepState()
    if folder is not None and is_sweep(folder):
        sweep = SweepState.of(folder_events(folder), keeps_metrics=False)
    paragraphs = [[_counts(results)], _causes(results)]
    if front:
        paragraphs.append(["The Pareto front, where no trial beats another on every metric:"])
    if scored:
        paragraphs += [_table(shown, metric), _notes(shown, sweep)]
        is_confirmed = sweep.confirmed is not None and not sweep.confirmed.identical
        paragraphs += [[] if is_confirmed else _gain(scored, metric), *_confirmation(sweep)]
        paragraphs.append(_doubts(sweep, folder))
    elif results:
        paragraphs.append([_why_none_succeeded(results, metric)])
    if folder is not None:
        paragraphs += [_weights(front, sweep, folder), _files(scored or results, folder)]
    if folder is not None and scored and sweep.header is not None:
        command = script_command(folder, scored[0]["trial_id"])
        command = command or config_command(folder, sweep.header.config or {})
        paragraphs.append(["To train the best again:", command] if command else [])
    return "\n" + "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _counts(results: list[Result]) -> str:
    states = Counter(
        "only scouted" if _is_only_scouted(result) else result.get("status", "completed")
        for result in results
    )
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    return f"{counted(len(results), 'trial')}: {counts or 'none made a report'}."


def _is_only_scouted(result: Result) -> bool:
    return "scout" in result and not (result["curve"] or result.get("error"))


def _causes(results: list[Result]) -> list[str]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        if result.get("error"):
            groups.setdefault(cause_key(result["error"]), []).append(result)
    commonest = sorted(groups.values(), key=len, reverse=True)
    lines = [
        f"{len(group)} failed with {one_line(root_cause(group[0]['error']))}"
        for group in commonest[:_CAUSES_SHOWN]
    ]
    rest = sum(map(len, commonest[_CAUSES_SHOWN:]))
    if rest:
        lines.append(f"{rest} failed in other ways.")
    return lines


def _notes(shown: list[Result], sweep: SweepState) -> list[str]:
    """What must be known of these trials before their scores are compared."""
    reasons, lines = Reasons(sweep.trials, sweep.details), []
    for result in shown if sweep.trials else ():
        trial = sweep.trials[result["trial_id"]]
        is_plain = trial.can_be_repeated  # the table has its runs
        if not is_plain and (reason := reasons.of(trial, is_over=True)):
            lines.append(one_line(f"Trial {trial.id}: {reason}."))
        if trial.recovered:
            lines.append(
                f"Trial {trial.id} was recovered after a crash, from a checkpoint that could not "
                "be checked in full. Trained alone, it may score otherwise."
            )
    return lines


def _doubts(sweep: SweepState, folder: Path | None) -> list[str]:
    lines = list(map(str, doubts(ranked(sweep.trials))))
    if lines and folder is not None and not sweep.is_history:
        lines.append(f"To test the best few on fresh seeds: {confirm_command(folder)}")
    return lines


def _confirmation(sweep: SweepState) -> list[list[str]]:
    confirmation = describe_confirmation(sweep)
    if confirmation is None:
        return []
    columns = [list(map(one_line, column)) for column in zip(*confirmation.rows, strict=True)]
    table = _rows(columns[:1], columns[1:])
    return [[f"{confirmation.title}:", *table], list(map(one_line, confirmation.verdict))]


def _table(results: list[Result], metric: str) -> list[str]:
    scores = [result.get("metric_scores") or {metric: result["metric_score"]} for result in results]
    numbers = [[one_line(name), *(score_text(each[name]) for each in scores)] for name in scores[0]]
    words = []
    if all("trial_id" in result and "status" in result for result in results):
        numbers.insert(0, ["trial", *(str(result["trial_id"]) for result in results)])
        words.append(["status", *(result["status"] for result in results)])
    if all("runs" in result for result in results):
        numbers.append(["runs", *(str(len(result["runs"])) for result in results)])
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
    if len(own.get("runs", ())) < len(best.get("runs", ())):
        note += f" Yours had {counted(len(own['runs']), 'run')} of {len(best['runs'])}."
    return [f"{metric} went from {before} with your own configuration to {after}.{note}"]


def _why_none_succeeded(results: list[Result], metric: str) -> str:
    verdict = "There is no best trial"
    survivors = [result for result in results if not result.get("error")]
    values = [value for result in survivors for value in result.get("curve", ())]
    if values and not any(value is not None and math.isfinite(value) for value in values):
        return f"{verdict}: every value of {one_line(metric)} was NaN or infinite."
    barred = [result for result in results if result.get("unranked_score") is not None]
    if barred:
        example = f"As for trial {barred[0]['trial_id']}, {barred[0]['reason']}"
        return one_line(f"{verdict}: none of the {len(barred)} with a score can win. {example}.")
    with_cause = [result for result in results if result.get("error") or result.get("reason")]
    if not with_cause:
        return f"{verdict}: none has a score."
    first = min(with_cause, key=lambda result: ("error" not in result, result.get("trial_id", 0)))
    cause = without_escape_codes(first.get("error") or first["reason"]).rstrip()
    trial_id = first.get("trial_id", results.index(first))
    return f"No trial succeeded. Trial {trial_id}:\n\n{cause[-_LONGEST_TRACEBACK:]}"


def _weights(front: list[Result], sweep: SweepState, folder: Path) -> list[str]:
    paths = {}
    for result in front:
        trial_id = result["trial_id"]
        step = sweep.trials[trial_id].scored_step if sweep.trials else 0
        paths[f"Trial {trial_id}"] = trial_files(folder, trial_id).checkpoint("best", step)
    return _listed(paths)


def _files(results: list[Result], folder: Path) -> list[str]:
    lines = _listed({label: folder / name for label, name in _FILES.items()})
    if not results or (trial_id := results[0].get("trial_id")) is None:
        return lines
    files = trial_files(folder, trial_id)
    names = [one_line(path.name) + "/" * path.is_dir() for path in files.own_files()]
    if len(names) > _OWN_FILES_SHOWN:
        names[_OWN_FILES_SHOWN:] = [f"and {len(names) - _OWN_FILES_SHOWN} more"]
    own = _listed({f"Trial {trial_id}'s files": files.directory}) if names else []
    lines += [f"{line} ({', '.join(names)})" for line in own]
    return lines + _listed({f"Trial {trial_id}'s output": files.output})


def _listed(paths: dict[str, Path]) -> list[str]:
    return [f"{label + ':':19} {path}" for label, path in paths.items() if path.exists()]
