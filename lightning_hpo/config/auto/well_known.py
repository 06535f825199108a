"""The one table of well-known hyper-parameters: their spellings, ranges and legal values."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lightning_hpo.core.findings import Findings

Range = dict[str, Any]
# As in `encoder_lr`, but not a schedule's other rates.
_PART = r"(?!(\w+_)?(min_|final_|end_|last_|warm|eta_|target_|ema_|swa_))(\w+_)?"
# Such an option is a switch, even if it takes 0 and 1.
_SWITCH = re.compile(r"(use|no|is|with|enable|disable|apply|auto|find|scale|log)_")
_WARM_UP = r"(num_|n_|lr_)?warm_?up"


@dataclass(frozen=True)
class KnownOption:
    """One row of the table.

    Args:
        spellings: A pattern for the last part of a name, in lower case with underscores.
        around: The range for a present value, or None if that value says "leave this alone".
        usual: The value to assume if a range is asked for and the present one is not known.
        setting: Its name in an optimiser's `param_groups`, if it has one.
        changes_loss: Whether it may be a term of the validation loss.
    """

    spellings: str
    around: Callable[[float, Findings], Range | None]
    usual: float
    setting: str | None = None
    changes_loss: bool = False


def _log(low: float, high: float, limits: tuple[float, float], kind: str = "float") -> Range:
    return {**_linear(low, high, limits, kind), "scale": "log"}


def _linear(low: float, high: float, limits: tuple[float, float], kind: str = "float") -> Range:
    if kind == "int":
        low, high = math.floor(low), math.ceil(high)
    else:
        low, high = float(f"{low:.3g}"), float(f"{high:.3g}")
    low, high = max(low, limits[0]), min(high, limits[1])
    return {"type": kind, "low": low, "high": high, "limits": list(limits)}


def _learning_rate(value: float, findings: Findings) -> Range | None:
    """Defaults err on the safe side, so the range reaches further up."""
    limits = (min(1e-8, value), max(10.0, value))
    return _log(value / 5, value * 30, limits) if value > 0 else None


def _decay(value: float, findings: Findings) -> Range | None:
    centre = value or 1e-3
    return _log(centre / 30, centre * 30, (min(1e-8, centre), max(1.0, centre)))


def _probability(value: float, findings: Findings) -> Range | None:
    limits = (0.0, max(0.8, value))
    return _linear(value - 0.2, value + 0.2, limits) if 0 <= value < 1 else None


def _smoothing(value: float, findings: Findings) -> Range | None:
    return _linear(0.0, value + 0.15, (0.0, max(0.5, value))) if 0 <= value < 1 else None


def _momentum(value: float, findings: Findings) -> Range | None:
    limits = (0.0, max(0.99, value))
    return _linear(value - 0.1, max(0.97, value + 0.01), limits) if 0 < value < 1 else None


def _share_of_run(value: float, findings: Findings) -> Range | None:
    limits = (min(0.01, value), max(0.5, value))
    return _linear(0.0, value + 0.2, limits) if 0 <= value < 1 else None


def _count(value: float, total: int | None) -> Range | None:
    """Of steps or epochs. With none at present, the script may have no schedule."""
    most = max(int(value), total // 2 if total else 4 * int(value))
    return (
        _log(value / 4, value * 4, (1, most), "int")
        if 1 <= value == int(value) and most > 1
        else None
    )


def _warm_up_steps(value: float, findings: Findings) -> Range | None:
    """Hugging Face's `warmup_steps` is a share of the run if it is below 1."""
    return _share_of_run(value, findings) if 0 < value < 1 else _count(value, findings.steps)


def _warm_up_epochs(value: float, findings: Findings) -> Range | None:
    return _count(value, findings.epochs)


def _threshold(value: float, findings: Findings) -> Range | None:
    return _log(value / 5, value * 5, (value / 100, value * 100)) if value > 0 else None


def _mixing(value: float, findings: Findings) -> Range | None:
    return _log(value / 4, value * 4, (min(0.01, value), max(4.0, value))) if value > 0 else None


# Those that matter most come first. The batch size is left out: a larger one may not fit in memory,
# and a smaller one makes each epoch dearer, yet looks better after the first.
TABLE = (
    KnownOption(
        rf"{_PART}(lr|learning_?rate)|lr0|blr|lr_(backbone|head|encoder|decoder|max|init)",
        _learning_rate,
        1e-3,
        setting="lr",
    ),
    KnownOption(
        rf"{_PART}(weight_?decay|wd)", _decay, 1e-3, setting="weight_decay", changes_loss=True
    ),
    KnownOption(
        r"(\w+_)?(drop_?out|p_?drop)(_p|_prob|_probs?|_probability|_rate|_ratio)?"
        r"|drop(_path|_connect)?(_rate|_prob)|drop_path|stochastic_depth(_prob)?",
        _probability,
        0.1,
    ),
    KnownOption(r"(sgd_)?momentum", _momentum, 0.9, setting="momentum"),
    KnownOption(rf"{_WARM_UP}_(ratio|frac|fraction|proportion|pct)|pct_start", _share_of_run, 0.1),
    KnownOption(rf"{_WARM_UP}(_steps|_iters|_iterations|_updates)?", _warm_up_steps, 0.1),
    KnownOption(rf"{_WARM_UP}_epochs", _warm_up_epochs, 2),
    KnownOption(r"label_smooth(ing)?(_factor)?", _smoothing, 0.1, changes_loss=True),
    KnownOption(r"l[12](_reg|_penalty|_lambda|_coef|_weight)", _decay, 1e-4, changes_loss=True),
    KnownOption(r"(mixup|cutmix)_alpha", _mixing, 0.2),
    KnownOption(r"gradient_clip_val|max_grad_norm|grad_clip|clip_grad(_norm)?", _threshold, 1.0),
)


def last_part(name: str) -> str:
    """`model.weightDecay` ends in `weight_decay`."""
    part = name.rpartition(".")[2].lstrip("+-").replace("-", "_")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", part).lower()


def known_option(name: str) -> KnownOption | None:
    part = last_part(name)
    if _SWITCH.match(part):
        return None
    return next((each for each in TABLE if re.fullmatch(each.spellings, part)), None)
