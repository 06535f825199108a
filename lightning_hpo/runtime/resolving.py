"""Has LightningCLI's parser merge a config's layers, and follows the references in it."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import yaml

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.layers import versions
from lightning_hpo.core.references import followed, references, variables

_LONGEST_CHAIN = 10  # of references that lead to further references


def resolved(config: dict[str, Any], parser: Any) -> dict[str, Any]:
    """A copy of the config that the parser can read in one go."""
    unparsed = {name for layer in versions(config) for name in variables(layer)}
    result = _merged_layers(config, parser, unparsed)
    return {key: value for key, value in result.items() if key not in unparsed}


def _merged_layers(config: dict[str, Any], parser: Any, unparsed: set[str]) -> dict[str, Any]:
    layers = versions(config)
    if len(layers) == 1:
        return followed(layers[0], layers[0])
    # The parser needs values in the references' place, and they name values of its result.
    # So they start from a guess, and are followed again until the result stands still.
    has_references = any(True for layer in layers for _ in references(layer))
    guess: dict[str, Any] = functools.reduce(_united, layers)
    for _ in range(_LONGEST_CHAIN):
        filled = [followed(layer, guess) for layer in layers]
        result = _from_parser(config, filled[-1], _parse(parser, filled, unparsed))
        if not has_references or repr(result) == repr(guess):
            return result
        guess = result
    raise ConfigError("its `${...}` references lead round in a circle.")


def _parse(parser: Any, layers: list[dict[str, Any]], unparsed: set[str]) -> Any:
    """What the layers state between them, without defaults."""
    sections = [{k: v for k, v in layer.items() if k not in unparsed} for layer in layers]
    texts = [yaml.safe_dump(each, default_style='"', sort_keys=False) for each in sections]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what a later jsonargparse will do with another class
        parsed = parser.parse_args([f"--config={text}" for text in texts], defaults=False)
        return yaml.safe_load(parser.dump(parsed, skip_none=False, skip_validation=True))


def _from_parser(config: dict[str, Any], last: dict[str, Any], parsed: Any) -> dict[str, Any]:
    """The last layer, with the parser's word on each option that has layers."""
    result = dict(last)
    for key, value in config.items():
        if key == "trainer":
            result[key] = _from_parser(value, last[key], parsed.get(key, {}))
        elif len(versions(value)) > 1 and key in parsed:
            result[key] = parsed[key]
    return result


def _united(earlier: Any, later: Any) -> Any:
    """All that either states."""
    if not isinstance(earlier, dict):
        return later
    if not isinstance(later, dict):
        return earlier
    return earlier | {key: _united(earlier.get(key), value) for key, value in later.items()}
