"""The CPU time of the default search's decisions, in a study of many trials.

    python -m benchmarks.decisions [--trials 200 5000]

A study of six parameters and 30 reports takes over that many trials on formula curves, of which a
quarter pass each rung. Every `ask` and `report` of the next 40 trials is then timed.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_hpo import Study
from lightning_hpo.core.trial import State, Trial

SPACE = {name: {"type": "float", "low": 0, "high": 1} for name in "abcdef"}
HORIZON, TIMED_TRIALS = 30, 40


def loss(parameters: dict[str, float], step: int) -> float:
    return sum((value - 0.3) ** 2 for value in parameters.values()) + 1 / step


def earlier_trials(count: int) -> list[Trial]:
    points = np.random.default_rng(0).random((count, len(SPACE))).tolist()
    configurations = [dict(zip(SPACE, point, strict=True)) for point in points]
    trials = []
    for index, parameters in enumerate(sorted(configurations, key=lambda each: loss(each, 1))):
        steps = (HORIZON, 10, 3, 1)[np.searchsorted([1 / 64, 1 / 16, 1 / 4], index / count)]
        trial = Trial(index, parameters, "minimize", horizon=HORIZON)
        for step in range(1, steps + 1):
            trial.record(loss(parameters, step), ())
        trial.state = State.COMPLETED if steps == HORIZON else State.PAUSED
        trials.append(trial)
    return trials


def milliseconds(count: int) -> list[float]:
    study, times = Study(SPACE), []
    study.restore(earlier_trials(count))

    def timed(call: Callable[..., Any], *arguments: Any) -> Any:
        began = time.process_time()
        result = call(*arguments)
        times.append(1000 * (time.process_time() - began))
        return result

    while len(study.trials) < count + TIMED_TRIALS:
        trial = timed(study.ask)
        while trial.state is State.RUNNING:
            timed(study.report, trial.id, loss(trial.parameters, trial.steps + 1), HORIZON)
            if trial.steps == HORIZON:
                study.finish(trial.id)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--trials", type=int, nargs="+", default=[200, 5000])
    for count in parser.parse_args().trials:
        times = milliseconds(count)
        print(
            f"{count} trials: mean {np.mean(times):.2f} ms, "
            f"95th percentile {np.percentile(times, 95):.1f} ms, longest {max(times):.1f} ms"
        )


if __name__ == "__main__":
    main()
