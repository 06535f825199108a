"""Other tools' search algorithms and stopping rules, as our samplers and assessors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lightning_hpo.assessors import assessor_registry
from lightning_hpo.core.checks import accepted_options
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.text import say
from lightning_hpo.samplers import sampler_registry


def counterpart(kind: str, name: str, ours: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Our `{type: ...}` for the same algorithm, with those of its options that ours has.

    Args:
        kind: The other tool's word for it, such as "tuner".
        name: Its name there.
        ours: Its name in one of our registries.
        options: As the file has them. The sweep names those that it does without.
    """
    role = "sampler" if ours in sampler_registry else "assessor"
    registry: Mapping[str, Any] = sampler_registry if role == "sampler" else assessor_registry
    accepted = accepted_options(registry[ours], skip=2 if role == "sampler" else 0)
    given = {key: value for key, value in options.items() if value is not None}
    unused = [str(key) for key in given if str(key).lower() not in accepted]
    if unused or name.lower() != ours:
        rest = f" It has no use for {', '.join(unused)}." if unused else ""
        say(f"The {kind} {name} runs as the {role} {ours}.{rest}")
    return {key: value for key, value in given.items() if str(key) not in unused} | {"type": ours}


def lacking(kind: str, name: str, nearest: str) -> ConfigError:
    return ConfigError(f"there is no {name} {kind}. The nearest is {nearest}.")
