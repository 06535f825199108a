"""Sweeps whose truth is known: a real Study on curves from formulas, with its journal."""

import heapq
import itertools
import math

import numpy as np

from lightning_hpo import Study
from lightning_hpo.storage.journal import JOURNAL, VERSION, encode

UNIT = {"type": "float", "low": 1.0, "high": 2.0}
SPACE = {"a": UNIT, "b": UNIT, "c": UNIT}


def settling(level, epoch):
    """A loss that is all but at its level by epoch 10."""
    return level + math.exp(-epoch / 1.5)


def bowl(p, epoch):
    """Every parameter matters, and is best in the middle of its range."""
    return settling(0.3 + sum((p[name] - 1.5) ** 2 for name in "abc"), epoch)


def write_journal(folder, events):
    (folder / JOURNAL).mkdir(parents=True)
    lines = (encode({"time": index} | event) + "\n" for index, event in enumerate(events))
    (folder / JOURNAL / "0001.jsonl").write_text("".join(lines))
    return folder


def header(parameters, goal="minimize", metric="val_loss", **settings):
    hyperopt = {"parameters": parameters, "goal": goal, "metric": metric, **settings}
    hyperopt |= {"output_feature": "combined"}
    return {"event": "sweep", "version": VERSION, "id": "x", "config": {}, "hyperopt": hyperopt}


def simulate(
    folder, curve, space=SPACE, *, epochs=20, noise=0.005, seed=0, workers=1, settings=None, **study
):
    """`curve(parameters, epoch)` gives a report, or raises. `study` is for Study."""
    study = Study(space, study.pop("goal", "minimize"), seed, **study)
    random = np.random.default_rng(seed)
    settings = {"budget": study.budget, "other_goals": study.other_goals} | (settings or {})
    events = [header(space, study.goal, **settings)]
    running, idle, now = [], list(range(workers)), 0.0

    def record(kind, **fields):
        events.append({"event": kind, "time": now, "spent": study.spent, **fields})

    def train_an_epoch(trial):
        """Returns whether it goes on."""
        try:
            value, *others = np.atleast_1d(curve(trial.parameters, trial.steps + 1)).tolist()
        except RuntimeError as error:
            study.finish(trial.id, f'Traceback:\n  File "model.py"\nRuntimeError: {error}')
        else:
            value += noise * random.standard_normal()
            decision = study.report(trial.id, [value, *others], epochs)
            plan = {"horizon": epochs, "reports_per_epoch": 1.0}
            record("report", trial=trial.id, value=value, others=others, seconds=1.0, **plan)
            if decision == "continue" and trial.steps < epochs:
                return True
            if decision == "pause":
                return record("pause", trial=trial.id)
            study.finish(trial.id)
        record(
            "end", trial=trial.id, state=trial.state.value, reason=trial.reason, error=trial.error
        )

    while True:
        while idle and (trial := study.ask()):
            start = {"parameters": trial.parameters, "step": trial.steps}
            record("start", trial=trial.id, baseline=trial is study.baseline, **start)
            heapq.heappush(running, (now + 1, idle.pop(), trial))
        if not running:
            record("close", outcome="finished")
            return write_journal(folder, events)
        now, worker, trial = heapq.heappop(running)
        if train_an_epoch(trial):
            heapq.heappush(running, (now + 1, worker, trial))
        else:
            idle.append(worker)


def trial_events(trial, parameters, values, state="completed", horizon=None, **more):
    """A trial's whole life. With no `state` it was cut off."""
    start = {"parameters": parameters, "step": 0, "baseline": more.get("baseline", False)}
    yield {"event": "start", "trial": trial, "fraction": more.get("fraction", 1.0), **start}
    plan = {"horizon": horizon or len(values), "reports_per_epoch": more.get("per_epoch", 1.0)}
    for value in values:
        yield {"event": "report", "trial": trial, "value": value, **plan}
    if state is not None:
        ending = {key: more.get(key) for key in ("reason", "error", "score")}
        yield {"event": "end", "trial": trial, "state": state, **ending}


def written(folder, trials, space=None, **settings):
    """`trials` holds the arguments of `trial_events`, as a dict for each."""
    lives = (trial_events(index, **trial) for index, trial in enumerate(trials))
    close = {"event": "close", "outcome": "finished"}
    return write_journal(folder, [header(space, **settings), *itertools.chain(*lives), close])


def huge(folder, trials=5000, dimensions=6, epochs=20):
    """A quarter of the trials reach each later rung."""
    points = np.random.default_rng(0).uniform(1, 2, (trials, dimensions)).round(4).tolist()
    lives = []
    for index, point in enumerate(points):
        steps = epochs if index % 16 == 0 else 4 if index % 4 == 0 else 1
        level = (point[0] - 1.5) ** 2 + 0.3 * (point[1] - 1.4) ** 2
        lives.append(
            {
                "parameters": {f"x{axis}": value for axis, value in enumerate(point)},
                "values": [settling(level, epoch) for epoch in range(1, steps + 1)],
                "state": "completed" if steps == epochs else "stopped",
                "horizon": epochs,
            }
        )
    return written(folder, lives, {f"x{axis}": UNIT for axis in range(dimensions)})
