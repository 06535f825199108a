"""Conditions that a configuration must meet to be trained. An expression is never run as code."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import simpleeval

from lightning_hpo.core.checks import suggest
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.text import describe_parameters, shortened
from lightning_hpo.space.space import Space

Constraint = str | Callable[[dict[str, Any]], Any]

_KEY = ("constraints",)
_LONGEST = 1000  # characters
_MOST_TRIED = 50_000  # configurations, in search of a valid one
_PROBES = 200  # configurations on which every constraint is tried, to find its mistakes
_FUNCTIONS = {each.__name__: each for each in (abs, min, max, sum, len, round, int, float)}
_YAML_WORDS = {"true": True, "false": False, "null": None}
_SYNTAX = (
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call, ast.Constant),
    *(ast.Name, ast.Attribute, ast.List, ast.Tuple, ast.Subscript, ast.Slice, ast.Load),
    *(ast.boolop, ast.operator, ast.unaryop, ast.cmpop),
)


class Constraints:
    """Says whether a configuration meets them all.

    Raises:
        ConfigError: For a mistake in one of them, or if they leave nothing of the space.
    """

    def __init__(self, given: Constraint | Sequence[Constraint] | None, space: Space) -> None:
        if given is None:
            given = []
        listed = given if isinstance(given, (list, tuple)) else [given]
        self._tests = [each if callable(each) else _Expression(each, space) for each in listed]
        self.texts = [getattr(each, "__name__", None) or str(each) for each in listed]
        if self._tests and len(space):
            self._probe(space)

    def __bool__(self) -> bool:
        return bool(self._tests)

    def __call__(self, parameters: Mapping[str, Any]) -> bool:
        return self.broken_by(parameters) is None

    def broken_by(self, parameters: Mapping[str, Any]) -> str | None:
        """The first constraint that the configuration does not meet."""
        places = range(len(self._tests))
        return next((self.texts[i] for i in places if not self._holds(i, parameters)), None)

    def _holds(self, place: int, parameters: Mapping[str, Any]) -> bool:
        try:
            answer = self._tests[place](copy.deepcopy(dict(parameters)))
        except ZeroDivisionError:
            return False
        except Exception as error:
            problem = f"fails with {describe_parameters(parameters)}: {error!r}"
            raise _mistake(self.texts[place], problem) from error
        if not isinstance(answer, (bool, np.bool_)):
            problem = f"gives {answer!r:.60}, and must be true or false, as `a % b == 0` is."
            raise _mistake(self.texts[place], problem)
        return bool(answer)

    def _probe(self, space: Space) -> None:
        for sample in itertools.islice(_at_random(space), _PROBES):
            for place in range(len(self._tests)):
                self._holds(place, sample)
        is_small = space.size is not None and space.size <= _MOST_TRIED
        samples = space.configurations() if is_small else _at_random(space)
        if not any(map(self, map(space.with_integers, samples))):
            among = "in the space" if is_small else f"among {_MOST_TRIED:,} random ones"
            raise ConfigError(f"no configuration {among} meets {' and '.join(self.texts)}.", _KEY)


def _at_random(space: Space) -> Iterator[dict[str, Any]]:
    generator = np.random.default_rng(0)
    for _ in range(_MOST_TRIED):
        yield space.with_integers(space.decode(generator.random(len(space))))


def _mistake(text: str, problem: str) -> ConfigError:
    return ConfigError(f"`{shortened(text, 100)}` {problem}", _KEY)


class _Expression(ast.NodeTransformer):
    """Holds for a configuration that lacks a parameter which it needs, as a conditional one may."""

    def __init__(self, text: Any, space: Space) -> None:
        if not isinstance(text, str) or len(text) > _LONGEST:
            problem = f"is not an expression of up to {_LONGEST} characters, such as `a < b`."
            raise _mistake(str(text), problem)
        self._text, self._space = text, space
        try:
            tree = ast.parse(text.strip(), mode="eval").body
            for node in ast.walk(tree):
                if not isinstance(node, _SYNTAX):
                    problem = "may hold only parameters, arithmetic, comparisons, and, or and not."
                    raise _mistake(text, problem)
            self._tree = self.visit(tree)
        except (SyntaxError, RecursionError) as error:
            raise _mistake(text, f"cannot be read: {error.args[0]}.") from None
        self._evaluator = simpleeval.EvalWithCompoundTypes(functions=dict(_FUNCTIONS))

    def __call__(self, parameters: dict[str, Any]) -> Any:
        self._evaluator.names = self._space.split(parameters) | parameters
        try:
            return self._evaluator.eval(self._text, previously_parsed=self._tree)
        except simpleeval.NameNotDefined:
            return True

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) not in _FUNCTIONS:
            raise _mistake(self._text, f"may call only {', '.join(_FUNCTIONS)}.")
        node.args = list(map(self.visit, node.args))
        return node

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        """`model.width` is one name. Its last parts will do, and `_` stands for `-`."""
        written, names = ast.unparse(node), [*{**self._space.shapes, **self._space.dimensions}]
        found = [name for name in names if name == written] or [
            name for name in names if _spelt(name).endswith(_spelt(written))
        ]
        if len(found) == 1:
            return ast.Name(found[0], ast.Load())
        if found:
            raise _mistake(self._text, f"names {written}, which could be {' or '.join(found)}.")
        if written in _YAML_WORDS:
            return ast.Constant(_YAML_WORDS[written])
        problem = f"names {written}, which is not a parameter. {suggest(written, names)}"
        raise _mistake(self._text, problem)

    visit_Attribute = visit_Name


def _spelt(name: str) -> str:
    return "." + name.lstrip("+").replace("-", "_").replace("init_args.", "")
