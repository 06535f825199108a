"""The keys of NNI's experiment files, v1 and v2, in camelCase or snake_case."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning_hpo.config.dialects.algorithms import counterpart, lacking
from lightning_hpo.config.files import find_file_in_word
from lightning_hpo.config.section import HyperoptSection
from lightning_hpo.core.checks import integer, known_keys, mapping, take
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.overrides import WHOLE_CONFIG
from lightning_hpo.sweep.programs import command_words
from lightning_hpo.sweep.settings import duration

_SPACE_KEYS = ("searchSpace", "searchSpaceFile", "searchSpacePath")
_COUNT_KEYS = ("maxTrialNum", "maxTrialNumber")
_TIME_KEYS = ("maxExecDuration", "maxExperimentDuration")
# These say where and how NNI runs its trials and its web page.
_PLATFORM_KEYS = (
    *("authorName", "experimentName", "description", "trainingService", "trainingServicePlatform"),
    *("trialCommand", "trialCodeDirectory", "experimentWorkingDirectory", "nniManagerIp"),
    *("useAnnotation", "debug", "logDir", "logLevel", "logCollection", "versionCheck"),
    *("multiPhase", "multiThread", "tunerGpuIndices", "sharedStorage", "localConfig"),
    *("machineList", "remoteConfig", "paiConfig", "paiYarnConfig", "kubeflowConfig", "amlConfig"),
    *("frameworkcontrollerConfig", "dltsConfig", "hybridConfig", "experimentType"),
)
KEYS = (
    *("tuner", "advisor", "trial", "trialGpuNumber", "trialConcurrency", "maxTrialDuration"),
    *(*_SPACE_KEYS, *_COUNT_KEYS, *_TIME_KEYS, *_PLATFORM_KEYS),
)
_NAME_KEYS = ("name", "builtinTunerName", "builtinAdvisorName", "builtinAssessorName", "className")
_ALGORITHM_KEYS = (
    *(*_NAME_KEYS, "classArgs", "codeDir", "codeDirectory", "classFileName"),
    *("gpuIndices", "gpuNum", "includeIntermediateResults"),
)
# Our sampler for each, and the direction that NNI gives it if none is stated.
_TUNERS = {
    "tpe": ("tpe", "minimize"),
    "tpe_legacy": ("tpe", "minimize"),
    "anneal": ("anneal", "minimize"),
    "gp": ("bayes", "maximize"),
    "metis": ("bayes", "maximize"),
    "random": ("random", None),
    "gridsearch": ("grid", None),
    "batch": ("grid", None),
    "hyperband": ("random", "maximize"),
    "bohb": ("tpe", "maximize"),
}
_HALVING_TUNERS = ("hyperband", "bohb")
_NEAREST_TUNERS = {
    **dict.fromkeys(("evolution", "regularizedevolution"), "cmaes"),
    **dict.fromkeys(("smac", "dngo"), "bayes"),
    **dict.fromkeys(("ppo", "networkmorphism"), "tpe"),
    "pbt": "Hyperband, which runs as the assessor halving",
}


def translate(keys: dict[str, Any], section: HyperoptSection) -> None:
    """Takes NNI's keys out of `keys`."""
    respell(keys, KEYS)
    for key in _PLATFORM_KEYS:
        value = take(keys, key)
        if key in ("trainingService", "localConfig") and isinstance(value, dict):
            section.arguments["gpus"] = take(respell(dict(value), ["gpuIndices"]), "gpuIndices")
    for key in _SPACE_KEYS:
        section.set_space(take(keys, key), key)
    for key in _COUNT_KEYS:
        count = take(keys, key)
        if count is not None:
            section.set("num_samples", integer(count, key, least=1), key)
    for key in _TIME_KEYS:
        limit = take(keys, key)
        if limit is not None:
            section.set("time_limit", duration(limit, key), key)
    count = take(keys, "trialConcurrency")
    if count is not None:
        section.executor_options["num_workers"] = integer(count, "trialConcurrency", least=1)
    limit = take(keys, "maxTrialDuration")
    if limit is not None:
        section.executor_options["trial_timeout"] = duration(limit, "maxTrialDuration")
    _read_gpus(keys, section)
    assessor = take(keys, "assessor")
    if assessor is not None:
        with under("assessor"):
            assessor = _assessor(assessor, section)
        section.set("assessor", assessor, "assessor")
    for key in ("tuner", "advisor"):
        tuner = take(keys, key)
        if tuner is not None:
            with under(key):
                sampler = _tuner(tuner, section)
            section.set("sampler", sampler, key)


def take_command(config: dict[str, Any], home: Path) -> None:
    """NNI's own command runs, unless the file has a `model` or a `command` of ours."""
    keys = respell(dict(config), KEYS)
    trial = respell(mapping(keys.get("trial") or {}, "trial"), ("command", "codeDir"))
    command = keys.get("trialCommand") or trial.get("command")
    if command is None or any(config.get(key) for key in ("model", "command", "function")):
        return
    folder = home / str(keys.get("trialCodeDirectory") or trial.get("codeDir") or ".")
    config["command"] = [find_file_in_word(word, folder) for word in command_words(command)]
    config["written_for"] = "nni"
    config.setdefault("follow_fit", False)


def require_direction(section: HyperoptSection) -> None:
    """The values that NNI's scripts report have no name, from which a direction might follow."""
    if "goal" in section.keys or "metric" in section.keys or any(section.goals.values()):
        return
    if section.default_goal is None:
        raise ConfigError(
            "is missing. Add it, or `optimize_mode` in the tuner's `classArgs`.", ("goal",)
        )
    section.keys["goal"] = section.default_goal


def respell(keys: dict[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """Gives NNI's keys their camelCase in place. NNI heeds neither case nor underscores."""
    spellings = {name.lower(): name for name in known}
    for key in list(keys):
        name = spellings.get(str(key).lower().replace("_", ""), key)
        if name != key and name in keys:
            raise ConfigError("this key is given twice.", (str(key),))
        if name != key:
            keys[name] = keys.pop(key)
    return keys


def _read_gpus(keys: dict[str, Any], section: HyperoptSection) -> None:
    trial = respell(mapping(take(keys, "trial") or {}, "trial"), ["gpuNum"])
    for key, count in (
        ("trial.gpuNum", trial.get("gpuNum")),
        ("trialGpuNumber", take(keys, "trialGpuNumber")),
    ):
        if count is not None and integer(count, key, least=0):
            section.executor_options["gpus_per_trial"] = count
        elif count is not None:
            section.arguments["gpus"] = -1


def _tuner(spec: Any, section: HyperoptSection) -> Any:
    spec = _algorithm({"name": spec} if isinstance(spec, str) else spec, section.home)
    if not isinstance(spec, dict):
        return spec
    name = str(spec.get("type"))
    known = name.lower().removesuffix("tuner")
    if known in _NEAREST_TUNERS:
        raise lacking("tuner", name, _NEAREST_TUNERS[known])
    section.goals["the tuner"] = take(spec, "optimize_mode")
    if known not in _TUNERS:
        return spec
    ours, goal = _TUNERS[known]
    section.default_goal = goal or section.default_goal
    if known in _HALVING_TUNERS and "assessor" not in section.keys:
        section.keys["assessor"] = counterpart("stopping rule of", name, "halving", {})
    space = section.keys.get("parameters")
    if known == "batch" and isinstance(space, dict) and len(space) == 1:
        # Each option of its one parameter is a whole configuration.
        section.keys["parameters"] = {WHOLE_CONFIG: next(iter(space.values()))}
    del spec["type"]
    return counterpart("tuner", name, ours, spec)


def _assessor(given: Any, section: HyperoptSection) -> Any:
    spec = _algorithm(given, section.home)
    if spec != given:  # in NNI's form
        section.goals["the assessor's optimize_mode"] = take(dict(spec), "optimize_mode")
        section.default_goal = section.default_goal or "maximize"
    return spec


def _algorithm(spec: Any, home: Path) -> Any:
    """`{type: ..., options}` from NNI's form. Any other form stays as it is."""
    if not isinstance(spec, dict):
        return spec
    keys = respell(dict(spec), (*_ALGORITHM_KEYS, "type"))
    if "type" in keys or all(keys.get(key) is None for key in _NAME_KEYS):
        return dict(spec)
    keys = {k: v for k, v in known_keys(keys, _ALGORITHM_KEYS).items() if v is not None}
    name = next(keys[key] for key in _NAME_KEYS if key in keys)
    if "classFileName" in keys:
        name = f"{Path(str(keys['classFileName'])).stem}.{name}"
    folder = keys.get("codeDir", keys.get("codeDirectory"))
    if folder is not None:
        sys.path.insert(0, str((home / Path(str(folder)).expanduser()).absolute()))
    return {**mapping(keys.get("classArgs") or {}, "classArgs"), "type": name}
