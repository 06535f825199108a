"""JSON, and YAML as people mean it: `1e-3` is a number, and `no` and `1:30` are text."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lightning_hpo.core.errors import ConfigError

MOST_BYTES = 2**20
MOST_VALUES = 100_000  # with aliases written out
MOST_DEPTH = 50
_TOO_DEEP = f"it is nested more than {MOST_DEPTH} levels deep"
_TAG = "tag:yaml.org,2002:"
_JSON_TEXT = re.compile(r'("(?:[^"\\]|\\.)*")(\s*)(:?)')


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        return int(node.value)  # YAML 1.1 would read 010 as 8

    def construct_tuple(self, node: yaml.SequenceNode) -> list[Any]:
        return self.construct_sequence(node, deep=True)  # as `yaml.dump` writes one


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(_[0-9]{3})*",
    "float": r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(_TAG + "int", _Loader.construct_decimal)
_Loader.add_constructor(_TAG + "python/tuple", _Loader.construct_tuple)


class _BooleanWordsLoader(_Loader):
    pass


_BooleanWordsLoader.add_implicit_resolver(
    _TAG + "bool", re.compile(r"(?:[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)\Z"), None
)


@dataclass(frozen=True)
class Document:
    path: Path
    data: Any
    lines: dict[tuple[str, ...], int]  # by `_line_key`
    templates: frozenset[str]  # top-level keys whose whole content aliases use again

    def explain(self, error: ConfigError) -> str:
        """The error with the file's name, and the line of its key or of the nearest parent."""
        key = _line_key(error.key)
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.path}, line {self.lines[key]}: {error}" if key else f"{self.path}: {error}"


def _line_key(key: tuple[str, ...]) -> tuple[str, ...]:
    """Errors name a key in its known spelling, which need not be the file's."""
    return tuple(part.lower().replace("_", "") for part in key)


def load(path: Path, has_boolean_words: bool = False) -> Document:
    """A file is JSON if it parses as JSON, and otherwise YAML. No key may come twice.

    With `has_boolean_words`, `yes` and `off` are booleans, as they are to Hydra and to W&B.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise ConfigError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MB.")
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        return _load_yaml(path, content, _BooleanWordsLoader if has_boolean_words else _Loader)
    return _with_lines(path, content, data)


def _with_lines(path: Path, content: bytes, data: Any) -> Document:
    """JSON's lines, limits and repeated keys are found by reading its outline as YAML."""
    try:
        json.dumps(data, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ConfigError(f"{path}: a \\u escape is half of a character.") from None
    text = content.decode(json.detect_encoding(content))
    outline = _load_yaml(path, _JSON_TEXT.sub(_in_outline, text).replace("\t", " ").encode())
    return Document(path, data, outline.lines, frozenset())


def _in_outline(match: re.Match[str]) -> str:
    """A key as YAML would write it. Other text is left out."""
    text, space, colon = match.groups()
    if not colon:
        return '""' + space
    key = json.loads(text).encode("unicode_escape").decode().replace('"', r"\"")
    return f'? "{key}":{space} '


def _load_yaml(path: Path, content: bytes, kind: type[_Loader] = _Loader) -> Document:
    lines: dict[tuple[str, ...], int] = {}
    try:
        _require_within_limits(content)
        loader = kind(content)
        root = loader.get_single_node()
        if root is None:
            return Document(path, None, lines, frozenset())
        _index(root, (), lines, uses := Counter[yaml.Node]())
        templates = _templates(root, uses)
        return Document(path, loader.construct_document(root), lines, templates)
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        context = ""
        if error.context and error.context_mark:
            context = f" ({error.context} that begins on line {error.context_mark.line + 1})"
        if "cannot start any token" in str(error.problem):
            context = ". Indent with spaces, not tabs, and quote text that begins with @, % or `"
        problem = (
            _TOO_DEEP if "nesting depth" in str(error.problem) else f"{error.problem}{context}"
        )
        raise ConfigError(f"{path}{place}: {problem}.") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(
            f"{path}: {error.reason} at byte {error.position}. Save it as UTF-8."
        ) from None


def _require_within_limits(content: bytes) -> None:
    """From the parser's events, since building a tree takes time and stack for each level."""
    values, sizes = 0, {}
    open_: list[tuple[str | None, int]] = []  # each collection's anchor, and the values before it
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.CollectionStartEvent):
            open_.append((event.anchor, values))
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_) > MOST_DEPTH:
            raise _problem(event, _TOO_DEEP)
        if values > MOST_VALUES:
            raise _problem(
                event, f"with its aliases written out, it has over {MOST_VALUES:,} keys and values"
            )


def _templates(root: yaml.Node, uses: Counter[yaml.Node]) -> frozenset[str]:
    def is_reused(node: yaml.Node) -> bool:
        parts = [value for _, value in node.value] if isinstance(node, yaml.MappingNode) else []
        return uses[node] > 1 or (bool(parts) and all(uses[part] > 1 for part in parts))

    sections = root.value if isinstance(root, yaml.MappingNode) else []
    return frozenset(str(name.value) for name, value in sections if is_reused(value))


def _index(
    node: yaml.Node,
    key: tuple[str, ...],
    lines: dict[tuple[str, ...], int],
    uses: Counter[yaml.Node],
) -> None:
    uses[node] += 1
    if len(key) > MOST_DEPTH:  # through aliases
        raise _problem(node, _TOO_DEEP)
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
        lines[_line_key((*key, name))] = seen[name]
        _index(child, (*key, name), lines, uses)


def _problem(node: Any, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=node.start_mark)
