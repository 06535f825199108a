"""Turns the keys of NNI's experiment files, v1 and v2, into those of a `hyperopt` section."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from lightning_hpo.config.section import Section
from lightning_hpo.core.checks import integer, known_keys, mapping, take
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.text import say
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
    *("machineList", "remoteConfig", "paiConfig", "kubeflowConfig", "amlConfig", "experimentType"),
)
KEYS = (
    *("tuner", "trial", "trialGpuNumber", "trialConcurrency", "maxTrialDuration"),
    *(*_SPACE_KEYS, *_COUNT_KEYS, *_TIME_KEYS, *_PLATFORM_KEYS),
)
_NAME_KEYS = ("name", "builtinTunerName", "builtinAssessorName", "className")
_PART_KEYS = (
    *(*_NAME_KEYS, "classArgs", "class_args", "codeDir", "codeDirectory", "classFileName"),
    *("gpuIndices", "gpuNum", "includeIntermediateResults"),
)
# Our name for each, and the direction that NNI gives it if none is stated.
_TUNERS = {
    "tpe": ("tpe", "minimize"),
    "anneal": ("anneal", "minimize"),
    "gp": ("bayes", "maximize"),
    "gptuner": ("bayes", "maximize"),
    "gridsearch": ("grid", None),
}
_TUNERS_OWN_OPTIONS = (
    *("tpe_args", "parallel_optimize", "constant_liar_type", "utility", "kappa", "xi", "nu"),
    *("alpha", "cold_start_num", "selection_num_warm_up", "selection_num_starting_points"),
)


def translate(keys: dict[str, Any], section: Section) -> None:
    """Takes NNI's keys out of `keys`."""
    for key in _PLATFORM_KEYS:
        value = take(keys, key)
        if key in ("trainingService", "localConfig") and isinstance(value, dict):
            section.arguments["gpus"] = take(dict(value), "gpuIndices")
    for key in _SPACE_KEYS:
        section.set_space(take(keys, key), key)
    for key in _COUNT_KEYS:
        if (count := take(keys, key)) is not None:
            section.set("num_samples", integer(count, key, least=1), key)
    for key in _TIME_KEYS:
        if (limit := take(keys, key)) is not None:
            section.set("time_limit", duration(limit, key), key)
    if (count := take(keys, "trialConcurrency")) is not None:
        section.executor_options["num_workers"] = integer(count, "trialConcurrency", least=1)
    if (limit := take(keys, "maxTrialDuration")) is not None:
        section.executor_options["trial_timeout"] = duration(limit, "maxTrialDuration")
    _read_gpus(keys, section)
    if (tuner := take(keys, "tuner")) is not None:
        with under("tuner"):
            sampler = _tuner(tuner, section)
        section.set("sampler", sampler, "tuner")
    if (assessor := take(keys, "assessor")) is not None:
        with under("assessor"):
            assessor = _assessor(assessor, section)
        section.set("assessor", assessor, "assessor")


def _read_gpus(keys: dict[str, Any], section: Section) -> None:
    in_trial = take(mapping(take(keys, "trial") or {}, "trial"), "gpuNum")
    for key, count in (
        ("trial.gpuNum", in_trial),
        ("trialGpuNumber", take(keys, "trialGpuNumber")),
    ):
        if count is not None and integer(count, key, least=0):
            section.executor_options["gpus_per_trial"] = count
        elif count is not None:
            section.arguments["gpus"] = -1


def _tuner(spec: Any, section: Section) -> Any:
    spec = _part({"name": spec} if isinstance(spec, str) else spec, section.home)
    if not isinstance(spec, dict):
        return spec
    name = str(spec.get("type")).lower()
    if name == "evolution":
        raise ConfigError("there is no Evolution tuner. The nearest is cmaes.")
    section.goals["the tuner"] = take(spec, "optimize_mode")
    if name in _TUNERS:
        spec["type"], section.default_goal = _TUNERS[name]
        unused = [key for key in spec if key in _TUNERS_OWN_OPTIONS]
        if unused:
            say(
                f"The tuner {name} runs as the sampler {spec['type']}, without {', '.join(unused)}."
            )
        return {key: value for key, value in spec.items() if key not in unused}
    return spec


def _assessor(given: Any, section: Section) -> Any:
    spec = _part(given, section.home)
    if spec != given:  # in NNI's form
        section.goals["the assessor's optimize_mode"] = take(dict(spec), "optimize_mode")
        section.default_goal = section.default_goal or "maximize"
    return spec


def _part(spec: Any, home: Path) -> Any:
    """`{type: ..., options}` from NNI's form. Any other form stays as it is."""
    given = {str(key).lower() for key in spec} if isinstance(spec, dict) else {"type"}
    if "type" in given or given.isdisjoint(key.lower() for key in _NAME_KEYS):
        return dict(spec) if isinstance(spec, dict) else spec
    spec = known_keys(spec, _PART_KEYS)
    name = next(spec[key] for key in _NAME_KEYS if key in spec)
    if "classFileName" in spec:
        name = f"{Path(str(spec['classFileName'])).stem}.{name}"
    if (folder := spec.get("codeDir", spec.get("codeDirectory"))) is not None:
        sys.path.insert(0, str((home / Path(str(folder)).expanduser()).absolute()))
    return {
        **mapping(spec.get("classArgs") or spec.get("class_args") or {}, "classArgs"),
        "type": name,
    }
