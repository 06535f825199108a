"""The config files of AutoGL's solvers: `hpo`, and the `hp_space` of a model and a trainer."""

from __future__ import annotations

from typing import Any

from lightning_hpo.config.dialects.algorithms import counterpart
from lightning_hpo.config.section import HyperoptSection
from lightning_hpo.core.checks import integer, keyword, mapping, take
from lightning_hpo.core.errors import under
from lightning_hpo.samplers import sampler_registry
from lightning_hpo.space.dialects.autogl import take_solver_space

KEYS = ("hpo", "models", "ensemble", "feature")
_DEFAULT_EVALUATIONS = 100


def translate(config: dict[str, Any], section: HyperoptSection) -> None:
    """Takes AutoGL's sections out of `config`."""
    space = take_solver_space(config)
    if space is None and "hpo" not in config:
        return
    section.set_space(space, "models")
    for key in ("ensemble", "feature"):  # steps before and after the search
        take(config, key)
    with under("hpo"):
        options = mapping(take(config, "hpo") or {})
        count = take(options, "max_evals")
        name = take(options, "name")
        if name is not None:
            ours = keyword(name, sampler_registry, "name")
            section.set("sampler", counterpart("optimiser", name, ours, options), "name")
            count = _DEFAULT_EVALUATIONS if count is None else count
        if count is not None:
            section.set("num_samples", integer(count, "max_evals", least=1), "max_evals")
