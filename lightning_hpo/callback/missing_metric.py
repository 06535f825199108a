"""Whether a metric that has not been logged may still come, and why it never did."""

from __future__ import annotations

import difflib
import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import CodeType

from pytorch_lightning import Trainer

from lightning_hpo.compat import private
from lightning_hpo.compat.namespaces import is_library_module
from lightning_hpo.core.checks import suggest
from lightning_hpo.core.installed import users_modules
from lightning_hpo.core.metrics import split_and_rest

_LOADER_SUFFIX = "/dataloader_idx_"
_TYPO = 0.85  # difflib's ratio, from which two names count as one misspelt


def may_come_later(trainer: Trainer, names: Sequence[str]) -> bool:
    """A dear metric may be computed at only some validations. A wrong name should not cost a run.

    It may come if the model's code names it, or logs whole dicts with no name very like it.
    """
    if _with_loader_suffix(trainer, names):
        return False
    word = re.split(r"[_/]", split_and_rest(names[0])[1])[-1]
    words = re.findall(r"[^\W_]+", " ".join(_texts_in_code(trainer)).replace("log_dict", "logdict"))
    if word in words:
        return True
    has_twin = difflib.get_close_matches(names[0], _logged(trainer), cutoff=_TYPO)
    return "logdict" in words and not has_twin


def why_never_logged(trainer: Trainer, names: Sequence[str], has_validated: bool) -> str:
    logged, problem = _logged(trainer), f"The metric {names[0]!r} is never logged. "
    suffixed = _with_loader_suffix(trainer, names)
    if suffixed:
        return problem + (
            "With several validation loaders, Lightning adds the loader's number to each name. "
            f"Did you mean {' or '.join(map(repr, suffixed))}?"
        )
    split = split_and_rest(names[0])[0]
    if not has_validated and split != "training":
        problem += f"No validation ran, {_why_no_validation(trainer)}. "
    if not logged:
        return problem + "The model logs nothing; call `self.log(name, value)`."
    if split == "test":
        problem += "To score a sweep by its test, set `split: test`. "
    problem += f"The model logs: {', '.join(logged)}."
    # A name of another split is no misspelling.
    alike = [name for name in logged if split is None or split_and_rest(name)[0] in (split, None)]
    if difflib.get_close_matches(names[0].lower(), map(str.lower, alike)):
        problem += f" {suggest(names[0], alike)}"
    return problem


def _why_no_validation(trainer: Trainer) -> str:
    if trainer.limit_val_batches == 0:
        return "since limit_val_batches is 0"
    if not trainer.enable_validation:
        return "since there is no validation_step or no validation loader"
    return (
        "since training ended before the first; see check_val_every_n_epoch and val_check_interval"
    )


def _logged(trainer: Trainer) -> list[str]:
    return sorted({*map(str, trainer.callback_metrics), *private.pending_training_metrics(trainer)})


def _with_loader_suffix(trainer: Trainer, names: Sequence[str]) -> list[str]:
    starts = tuple(name + _LOADER_SUFFIX for name in names)
    return [name for name in _logged(trainer) if name.startswith(starts)]


def _texts_in_code(trainer: Trainer) -> Iterator[str]:
    """From the model's and the callbacks' classes, and the modules of the user's that they use."""
    model = trainer.lightning_module
    owners = (model, *trainer.callbacks)  # type: ignore[attr-defined]
    kinds = {kind for owner in owners for kind in type(owner).__mro__}
    methods = [
        inspect.unwrap(method)
        for kind in kinds
        if not is_library_module(kind.__module__) and not kind.__module__.startswith("torch.")
        for method in vars(kind).values()
        if inspect.isfunction(method)
    ]
    yield str(model.hparams)
    yield from (value for value in vars(model).values() if isinstance(value, str))
    used = set()
    for method in methods:
        for text in _texts_of(method.__code__):
            yield text
            thing = method.__globals__.get(text)
            if inspect.isfunction(thing) and thing.__module__ == method.__module__:
                yield from _texts_of(thing.__code__)
            elif isinstance(thing, (str, list, tuple, dict)):
                yield str(thing)
            elif thing is not None and getattr(thing, "__module__", None) != method.__module__:
                used.add(inspect.getmodule(thing))
    for module in used.intersection(users_modules()):
        with suppress(OSError):
            yield Path(str(module and module.__file__)).read_text(errors="replace")


def _texts_of(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _texts_of(constant)
        else:
            yield str(constant)
