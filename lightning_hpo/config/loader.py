"""YAML as people mean it: `1e-3` is a number, `no` and `1:30` are text, and no key comes twice."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lightning_hpo.errors import ConfigError

MOST_BYTES = 2**20
MOST_VALUES = 100_000  # with aliases written out
MOST_DEPTH = 50
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        return int(node.value)  # YAML 1.1 would read 010 as 8


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(_[0-9]{3})*",
    "float": r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(_TAG + "int", _Loader.construct_decimal)


@dataclass(frozen=True)
class Document:
    path: Path
    data: Any
    lines: dict[tuple[str, ...], int]  # by key, in lower case

    def explain(self, error: ConfigError) -> str:
        """The error with the file's name, and the line of its key or of the nearest parent."""
        key = tuple(part.lower() for part in error.key)
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.path}, line {self.lines[key]}: {error}" if key else f"{self.path}: {error}"


def load(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MB.")
    lines: dict[tuple[str, ...], int] = {}
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is not None:
            _index(root, (), lines, [MOST_VALUES])
        return Document(path, root and loader.construct_document(root), lines)
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        context = ""
        if error.context and error.context_mark:
            context = f" ({error.context} that begins on line {error.context_mark.line + 1})"
        raise ConfigError(f"{path}{place}: {error.problem}{context}.") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(
            f"{path}: {error.reason} at byte {error.position}. Save it as UTF-8."
        ) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested more than {MOST_DEPTH} levels deep.") from None


def _index(
    node: yaml.Node, key: tuple[str, ...], lines: dict[tuple[str, ...], int], allowance: list[int]
) -> None:
    allowance[0] -= 1
    if allowance[0] < 0:
        raise _problem(node, f"with its aliases written out, it has over {MOST_VALUES:,} values")
    if len(key) > MOST_DEPTH:
        raise RecursionError
    children: list[tuple[str, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.SequenceNode):
        children = [(str(index), item, item) for index, item in enumerate(node.value)]
    elif isinstance(node, yaml.MappingNode):
        children = [(str(name.value), name, value) for name, value in node.value]
    seen: dict[str, int] = {}
    for name, start, child in children:
        if name in seen and name != "<<":
            dotted = ".".join((*key, name))
            raise _problem(start, f"{dotted} is given twice, first on line {seen[name]}")
        seen[name] = start.start_mark.line + 1
        lines[tuple(part.lower() for part in (*key, name))] = seen[name]
        _index(child, (*key, name), lines, allowance)


def _problem(node: yaml.Node, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=node.start_mark)
