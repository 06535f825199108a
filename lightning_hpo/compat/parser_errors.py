"""Finds the user's exception within jsonargparse's."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Iterator
from types import FrameType


def root_exception(error: BaseException) -> BaseException:
    """The exception that a constructor raised under jsonargparse; any other as it is.

    The parser builds a value as each type of a Union in turn, and reports their failures as text.
    Only the first is chained, so the others are taken from the frame that raised the report.
    """
    return next((each for each in _wrapped(error, set()) if not _is_parsers_own(each)), error)


def _wrapped(error: BaseException, seen: set[int]) -> Iterator[BaseException]:
    """The error, and then those that the parser raised it for."""
    if id(error) in seen:
        return
    seen.add(id(error))
    yield error
    lists = [each for each in _raising_frame_values(error) if isinstance(each, list)]
    for candidate in itertools.chain([error.__cause__], *lists):
        if isinstance(candidate, BaseException):
            yield from _wrapped(candidate, seen)


def _raising_frame_values(error: BaseException) -> list[object]:
    frames = _frames(error)
    return list(frames[-1].f_locals.values()) if frames else []


def _is_parsers_own(error: BaseException) -> bool:
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame in _frames(error)]
    return packages[-1:] == ["jsonargparse"]


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
