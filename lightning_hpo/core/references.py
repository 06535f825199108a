"""`${...}` in a config, as OmegaConf reads it for LightningCLI."""

from __future__ import annotations

import copy
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lightning_hpo.core.errors import ConfigError

SECTIONS = ("model", "data", "trainer", "optimizer", "lr_scheduler", "seed_everything")
SUBCOMMAND = "fit"  # a file may have all of its sections under this key
_TARGET = re.compile(r"\$\{\s*(\.|[\w.-]+:|\w+)")
Key = tuple[Any, ...]


def references(config: Mapping[str, Any]) -> Iterator[tuple[Key, str]]:
    """Each text that refers to a section, to a neighbour or to a resolver, with its key.

    Other text, such as the template "Dear ${name}", is just text, as it is to a plain LightningCLI.
    """
    known = (*config, *SECTIONS, SUBCOMMAND, ".")
    for key, text in _texts(config, ()):
        if any(target in known or target.endswith(":") for target in _TARGET.findall(text)):
            yield key, text


def variables(config: Mapping[str, Any]) -> set[str]:
    """The keys at the top that are no sections, but are there to be referred to."""
    targets = {target for _, text in references(config) for target in _TARGET.findall(text)}
    return targets.intersection(config).difference(SECTIONS)


def followed(config: dict[str, Any], source: dict[str, Any]) -> dict[str, Any]:
    """A copy of the config in which each reference has the value that it names in `source`."""
    result = copy.deepcopy(config)
    for key, text in references(config):
        _parent(result, key)[key[-1]] = _value_of(text, key, source)
    return result


def _value_of(text: str, key: Key, source: dict[str, Any]) -> Any:
    names = tuple(map(str, key))
    try:
        from omegaconf import OmegaConf
        from omegaconf.errors import OmegaConfBaseException
    except ImportError:
        raise ConfigError(f"{text} needs OmegaConf: pip install omegaconf", names) from None

    # The text is read in its own place, since `${.width}` names a neighbour.
    tree = _with_text_escaped(source)
    _parent(tree, key)[key[-1]] = text
    try:
        node: Any = OmegaConf.create(tree | {SUBCOMMAND: {each: f"${{{each}}}" for each in tree}})
        for part in key:
            node = node[part]
        return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
    except (OmegaConfBaseException, RecursionError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ConfigError(
            f"{text} cannot be followed: {cause}. It may name a value that the config states, or a "
            "resolver that the model's module registers. For anything else, run your own script "
            "with `command`.",
            names,
        ) from None


def _with_text_escaped(config: dict[str, Any]) -> dict[str, Any]:
    result, meant = copy.deepcopy(config), dict(references(config))
    for key, text in _texts(config, ()):
        if key not in meant:
            _parent(result, key)[key[-1]] = text.replace("${", r"\${")
    return result


def _parent(tree: Any, key: Key) -> Any:
    """What holds the key. The way to it is made, where a later value has replaced it."""
    for part, following in itertools.pairwise(key):
        child = tree[part] if isinstance(tree, list) else tree.get(part)
        is_in_list = isinstance(child, list) and following in range(len(child))
        if not (is_in_list or isinstance(child, dict)):
            tree[part] = {}
        tree = tree[part]
    return tree


def _texts(node: Any, key: Key) -> Iterator[tuple[Key, str]]:
    if isinstance(node, str) and "${" in node:
        yield key, node
    elif isinstance(node, (Mapping, list)):
        for name, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _texts(child, (*key, name))
