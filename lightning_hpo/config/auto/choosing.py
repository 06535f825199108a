"""Settles a `hyperopt` section that says `auto`, by a survey of its program."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_hpo.config.assembly import assemble
from lightning_hpo.config.auto.metric import choose_metric
from lightning_hpo.config.auto.space import filled, has_auto, is_auto
from lightning_hpo.config.section import HyperoptSection
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.findings import Findings
from lightning_hpo.core.metrics import parse_metrics
from lightning_hpo.core.text import say
from lightning_hpo.executors.coordinated import CoordinatedExecutor
from lightning_hpo.storage.events import SweepSettings
from lightning_hpo.storage.state import SweepState
from lightning_hpo.sweep.resuming import folder_to_resume

_KEYS_OF_A_SURVEY = ("executor", "shared_paths", "horizon")
_UNUSED_SPACE = {"unused": {"type": "int", "low": 0, "high": 1}}


def settle_auto(
    config: Mapping[str, Any], section: HyperoptSection, arguments: Mapping[str, Any]
) -> None:
    """Put ranges in place of `auto`. A script that names no metric gets its evident one."""
    keys, wanted = section.keys, section.keys["parameters"]
    chooses_metric = "command" in config and isinstance(keys.get("metric", ""), str)
    earlier = _settings_to_resume(arguments)
    if earlier is not None and is_auto(wanted):
        keys["parameters"] = earlier.parameters
    elif earlier is not None:
        ranges = {name: earlier.parameters.get(name, spec) for name, spec in wanted.items()}
        keys["parameters"] = {n: ranges[n] if is_auto(s) else s for n, s in wanted.items()}
    if earlier is not None and chooses_metric:
        keys.setdefault("metric", earlier.metric)
        keys.setdefault("goal", earlier.goal)
    if not has_auto(keys["parameters"]):
        return

    # A function has no options, and so no present values.
    findings = Findings() if "function" in config else _survey(config, section, arguments)
    if chooses_metric:
        stated = keys.get("metric"), keys.get("goal") or next(iter(section.goals.values()), None)
        keys["metric"], keys["goal"] = choose_metric(findings, *stated)
    with under("hyperopt", "parameters"):
        metrics = parse_metrics(keys.get("metric", "loss"))
        keys["parameters"] = filled(keys["parameters"], findings, metrics)
    if chooses_metric:
        say(f"Metric: {keys['goal']} {keys['metric']}")
    for name, spec in keys["parameters"].items():
        if is_auto(wanted) or is_auto(wanted[name]):
            say(f"  {name}: {_in_words(spec, findings.options.get(name))}")


def _settings_to_resume(arguments: Mapping[str, Any]) -> SweepSettings | None:
    """A resumed sweep keeps the ranges that it has come to."""
    parent = Path(arguments.get("output_directory", "results")).expanduser()
    name = arguments.get("experiment_name", "hyperopt")
    folder = folder_to_resume(arguments.get("resume", False), parent, name)
    state = folder and SweepState.read(folder, keeps_metrics=False)
    return state.settings if state and state.header else None


def _survey(
    config: Mapping[str, Any], section: HyperoptSection, arguments: Mapping[str, Any]
) -> Findings:
    keys = {key: value for key, value in section.keys.items() if key in _KEYS_OF_A_SURVEY}
    keys["parameters"] = _UNUSED_SPACE
    with under("hyperopt"):
        executor = assemble(dataclasses.replace(section, keys=keys, goals={}, default_sampler=None))
    if not isinstance(executor, CoordinatedExecutor):
        raise ConfigError("`auto` needs one of the built-in executors.", ("hyperopt", "executor"))
    executor.is_metric_named = "metric" in section.keys or "command" not in config
    say("Starting a run as written, to see its options.")
    return executor.survey({**config, "hyperopt": keys}, **{**arguments, "resume": False})


def _in_words(spec: Mapping[str, Any], present: Any) -> str:
    if "values" in spec:
        text = " or ".join(map(str, spec["values"]))
    else:
        text = f"{spec['low']:g} to {spec['high']:g}" + (", log scale" if "scale" in spec else "")
    return text if present is None else f"{text} (now {present})"
