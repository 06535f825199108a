"""The lines with which a sweep ends."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from lightning_hpo.storage.folder import trial_files
from lightning_hpo.storage.results import BEST_CONFIG, BEST_WEIGHTS, STATISTICS
from lightning_hpo.text import counted, describe_parameters

_TRIALS_SHOWN = 5


def summarize(results: list[dict[str, Any]], metric: str, folder: Path) -> str:
    folder = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    states = Counter(result["status"] for result in results)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    lines = ["", f"{counted(len(results), 'trial')}: {counts or 'none made a report'}."]
    scored = [result for result in results if result["metric_score"] is not None]
    if scored:
        lines += ["", *_table(scored[:_TRIALS_SHOWN], metric), *_gain(scored, metric), ""]
    elif results:
        lines.append(_why_none_succeeded(results))
    files = {"Best config": BEST_CONFIG, "Best weights": BEST_WEIGHTS, "All results": STATISTICS}
    paths = {label: folder / name for label, name in files.items()}
    for result in (scored or results)[:1]:
        label = f"Trial {result['trial_id']}'s logs"
        paths[label] = trial_files(folder, result["trial_id"]).directory
    lines += [f"{label + ':':18}{path}" for label, path in paths.items() if path.exists()]
    for result in scored[:1]:
        if (command := trial_files(folder, result["trial_id"]).command).exists():
            lines += ["", "To train the best again:", command.read_text("utf-8").strip()]
    return "\n".join(lines)


def _table(results: list[dict[str, Any]], metric: str) -> list[str]:
    width = max(len(metric), 9)
    rows = [f"trial  {metric:>{width}}  status     parameters"]
    rows += [
        f"{result['trial_id']:>5}  {result['metric_score']:>{width}.5g}  {result['status']:9}  "
        + describe_parameters(result["parameters"])
        for result in results
    ]
    return rows


def _gain(scored: list[dict[str, Any]], metric: str) -> list[str]:
    best = scored[0]
    own = next((result for result in scored if result.get("baseline")), None)
    if own is None:
        return []
    if own is best:
        return ["", "No trial beat your own configuration."]
    scores = f"{own['metric_score']:.5g} with your own configuration to {best['metric_score']:.5g}"
    return ["", f"{metric} went from {scores}."]


def _why_none_succeeded(results: list[dict[str, Any]]) -> str:
    first = min(results, key=lambda result: (result["status"] != "failed", result["trial_id"]))
    cause = first.get("error") or first.get("reason")
    return f"No trial succeeded. Trial {first['trial_id']}:\n\n{cause}\n"
