"""The `cutFunc` that AutoGL's files hold as text. It is read as arithmetic, and never run."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lightning_hpo.core.errors import ConfigError

_LONGEST_TEXT = 200
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "sum": sum, "int": int}


def cut_function(text: str, count: int) -> Callable[[Sequence[Any]], Any]:
    """From such as `lambda x: x[0] - 1`, where `x` is a list of `count` numbers."""
    try:
        match ast.parse(text.strip() if len(text) <= _LONGEST_TEXT else "", mode="eval").body:
            case ast.Lambda(ast.arguments(args=[argument]), body):
                function = functools.partial(_value, body, argument.arg)
                int(function(range(1, count + 1)))
                return function
    except (SyntaxError, ValueError, TypeError, LookupError, ArithmeticError):
        pass
    raise ConfigError(
        "text is never run as code. It may be a lambda of the values in `cutPara`, with whole "
        "numbers, +, -, *, //, min, max, sum and int. Pass any other function from Python."
    )


def _value(node: ast.expr, name: str, values: Sequence[Any]) -> Any:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Subscript(ast.Name(used), ast.Constant(int(index))) if used == name:
            return values[index]
        case ast.BinOp(left, kind, right):
            return _OPERATORS[type(kind)](_value(left, name, values), _value(right, name, values))
        case ast.Call(ast.Name(function), [ast.Name(used)], []) if used == name:
            return _FUNCTIONS[function](values)
        case ast.Call(ast.Name(function), arguments, []):
            return _FUNCTIONS[function](*(_value(each, name, values) for each in arguments))
    raise ValueError(node)
