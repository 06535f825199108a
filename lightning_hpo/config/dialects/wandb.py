"""The sweep files of Weights & Biases."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_hpo.config.dialects.algorithms import counterpart, lacking
from lightning_hpo.config.section import HyperoptSection
from lightning_hpo.core.checks import integer, keyword, known_keys, mapping, number, suggest, take
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.macros import JSON_MACROS, TEMPLATES
from lightning_hpo.core.text import say
from lightning_hpo.space import read_space
from lightning_hpo.space.ranges import MOST_OPTIONS, required
from lightning_hpo.sweep.programs import command_words

# These say where W&B runs and shows a sweep.
_PLATFORM_KEYS = (
    *("name", "description", "project", "entity", "controller", "scheduler"),
    *("job", "image_uri", "apiversion", "kind"),
)
KEYS = (
    *("program", "method", "metric", "metrics", "parameters", "early_terminate", "run_cap"),
    *_PLATFORM_KEYS,
)
_DEFAULT_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")
_METRIC_KEYS = ("name", "goal", "target", "impute", "impute_while_running", "imputewhilerunning")
_SUMMARY = re.compile(r"\.(min|max|best)$")  # as `define_metric` names it


def is_sweep(data: Any) -> bool:
    keys = {str(key).lower() for key in data} if isinstance(data, Mapping) else set()
    return "parameters" in keys and not keys.isdisjoint(("method", "program"))


def translate(config: dict[str, Any], section: HyperoptSection) -> None:
    """Turns W&B's keys in `config` into ours."""
    if not is_sweep(config):
        return
    for key in _PLATFORM_KEYS:
        take(config, key)
    method = keyword(required(config, "method"), ("grid", "random", "bayes"), "method")
    section.set("sampler", method, "method")
    del config["method"]
    read_space(parameters := config.pop("parameters"))
    if method == "grid":
        with under("parameters"):
            parameters = _for_grid(parameters)
    section.set("parameters", parameters, "parameters")
    count = take(config, "run_cap")
    if count is not None:
        section.set("num_samples", integer(count, "run_cap", least=1), "run_cap")
    for key in ("metric", "metrics"):
        metrics = take(config, key)
        if metrics:
            with under(key):
                _read_metrics(metrics if isinstance(metrics, list) else [metrics], section)
    rule = take(config, "early_terminate")
    if rule:
        with under("early_terminate"):
            options = {"type": rule} if isinstance(rule, str) else mapping(rule)
            if str(name := take(options, "type")).strip().lower() != "hyperband":
                raise lacking("rule", str(name), "hyperband, which runs as the assessor halving")
            section.set("assessor", counterpart("rule", "hyperband", "halving", options), "type")
    program = take(config, "program")
    if program is not None or config.get("command") is not None or "model" not in config:
        config["command"] = _command(config.get("command") or list(_DEFAULT_COMMAND), program)
        macro = next((word for word in config["command"] if word in TEMPLATES), "${args}")
        config.setdefault("argument", TEMPLATES[macro])
        config["written_for"] = "wandb"


def _read_metrics(metrics: list[Any], section: HyperoptSection) -> None:
    specs = [{"name": each} if isinstance(each, str) else mapping(each) for each in metrics]
    specs = [known_keys(spec, _METRIC_KEYS) for spec in specs]
    names = [_SUMMARY.sub("", str(required(spec, "name"))) for spec in specs]
    if len(specs) == 1:
        section.set("metric", names[0], "name")
        section.set("goal", specs[0].get("goal"), "goal")
    else:
        section.set("metric", names, "name")
        section.set("goal", [spec.get("goal", "minimize") for spec in specs], "goal")
    if any(spec.get("target") is not None for spec in specs):
        say("The sweep goes on when a trial reaches the metric's `target`.")


def _command(given: Any, program: Any) -> list[str]:
    """With the macros that are the same for every trial filled in."""
    fixed = {"${env}": [], "${interpreter}": ["python"], "${program}": [str(program)]}
    known = (*fixed, *TEMPLATES, *JSON_MACROS)
    listed = [str(word) for word in given] if isinstance(given, list) else command_words(given)
    if program is None and "${program}" in listed:
        raise ConfigError("is missing. Name the training script.", ("program",))
    words: list[str] = []
    for word in listed:
        word = re.sub(r"\$\{envvar:(\w+)\}", _variable, word)
        if re.fullmatch(r"\$\{\w+\}", word) and word not in known:
            raise ConfigError(f"there is no macro {word}. {suggest(word, known)}", ("command",))
        words += fixed.get(word, [word])
    if words[:1] in (["env"], ["/usr/bin/env"]):
        del words[0]
    # Without `env`, a Python script can be forked from the server.
    return ["env", *words] if words and "=" in words[0] else words


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise ConfigError(f"the environment variable {match[1]} is not set.", ("command",))
    return os.environ[match[1]]


def _for_grid(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """W&B's grid steps through a `q_uniform` from its minimum, and leaves out its maximum."""
    result: dict[str, Any] = {}
    for name, given in mapping(parameters).items():
        spec = {str(key).lower(): value for key, value in given.items()}
        with under(name):
            if "parameters" in spec:
                result[name] = {"parameters": _for_grid(spec["parameters"])}
            elif str(spec.get("distribution")).lower() == "q_uniform":
                result[name] = {"values": _steps(spec)}
            else:
                result[name] = given
    return result


def _steps(spec: Mapping[str, Any]) -> list[float]:
    low, high, q = (number(spec.get(key, 1), key) for key in ("min", "max", "q"))
    if (high - low) / q > MOST_OPTIONS:
        raise ConfigError(f"a grid takes at most {MOST_OPTIONS:,} of its values.", ("q",))
    values = [float(f"{value:.12g}") for value in np.arange(low, high, q)]
    return [round(each) for each in values] if low.is_integer() and q.is_integer() else values
