"""A script that was written for NNI, and so asks it for its values and reports to it."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from lightning_hpo import current
from lightning_hpo.core.arguments import spread
from lightning_hpo.runtime.options.command_line import CommandLine
from lightning_hpo.runtime.options.patching import Patch


def adapt(module: ModuleType, line: CommandLine) -> list[Patch]:
    def next_parameter(original: Any) -> dict[str, Any]:
        line.note_all_read()
        return copy.deepcopy(spread(line.parameters))

    def current_parameter(original: Any, tag: str | None = None) -> Any:
        values = next_parameter(original)
        return values if tag is None else values[tag]

    def intermediate_result(original: Any, metric: Any) -> None:
        current.report(metric)

    def final_result(original: Any, metric: Any) -> None:
        current.join_trial()
        has_default = isinstance(metric, Mapping) and "default" in metric
        current.follower.take_result(metric["default"] if has_default else metric)

    wrappers: dict[str, Any] = {
        "get_next_parameter": next_parameter,
        "get_current_parameter": current_parameter,
        "report_intermediate_result": intermediate_result,
        "report_final_result": final_result,
    }
    return [Patch(module, name, wrapper) for name, wrapper in wrappers.items()]
