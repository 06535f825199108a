"""Sweeps whose truth is known: a real Study on curves from formulas, with its journal."""

import heapq
import itertools
import math
import zlib

import numpy as np

from lightning_hpo import RandomSampler, Study
from lightning_hpo.reporting.html.advice import advise
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.sources import read_folder
from lightning_hpo.storage.encoding import encode
from lightning_hpo.storage.events import VERSION
from lightning_hpo.storage.journal import JOURNAL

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
    plan["recovered"] = more.get("recovered", False)
    for step, value in enumerate(values, 1):
        if "every" in more:  # so many steps, in a run that has no epochs
            plan |= {"unit": "step", "epoch": 0, "global_step": step * more["every"]}
        yield {"event": "report", "trial": trial, "value": value, **plan}
    if state is not None:
        ending = {key: more.get(key) for key in ("reason", "error", "score")}
        yield {"event": "end", "trial": trial, "state": state, **ending}


def written(folder, trials, space=None, about=None, **settings):
    """`trials` holds a dict of arguments for each `trial_events`. `about` goes in the header."""
    lives = (trial_events(index, **trial) for index, trial in enumerate(trials))
    close = {"event": "close", "outcome": "finished"}
    return write_journal(
        folder, [header(space, **settings) | (about or {}), *itertools.chain(*lives), close]
    )


def confirmed(folder):
    """Trial 0 is the baseline, and on fresh seeds trial 3 wins. Trial 9 has passed it since."""
    scores = [2.0, *(1 + index / 10 for index in range(8)), 1.15]
    trials = [
        {"parameters": {"a": 1 + index / 10}, "values": [score], "baseline": index == 0}
        for index, score in enumerate(scores)
    ]
    fresh = {3: [1.0123, 1.0456], 1: [1.2123, 1.2789], 2: [1.3123, 1.3789], 0: [3.0123, 3.0456]}
    candidates = [{"trial": trial, "scores": values} for trial, values in fresh.items()]
    event = {"event": "confirm", "folder": "confirm", "seeds": [1, 2], "candidates": candidates}
    written(folder, trials, {"a": UNIT})
    (folder / JOURNAL / "0002.jsonl").write_text(encode(event | {"version": VERSION}) + "\n")
    return folder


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


HOSTILE = [
    "</script><img src=x onerror=window.ran=1>",
    "a.b[0]\\'\"${x}",
    "=1+1",
    "constructor",
    "<!--<script>",
    "\t@SUM(1)\x1b[31m\u2028\ud800",
]


def hostile(folder):
    """Text that looks like markup or code, as names, values, reasons and errors."""
    trials = [
        {
            "parameters": {HOSTILE[0]: text, **dict.fromkeys(HOSTILE[1:], -index)},
            "values": [2.0 + index, 1.0 + index],
            "reason": text,
        }
        for index, text in enumerate(HOSTILE)
    ]
    trials += [trials[0] | {"state": "failed", "error": text} for text in HOSTILE * 2]
    return written(folder, trials, metric=f"-{HOSTILE[0]}{HOSTILE[1]}")


def chance(parameters):
    """From 0 to 1, and unrelated to the parameters' values."""
    return zlib.crc32(repr(parameters).encode()) % 1000 / 1000


def failing(condition):
    def curve(p, epoch):
        if condition(p):
            raise RuntimeError(f"out of memory: tried to allocate {p['a']:.2f} GiB")
        return bowl(p, epoch)

    return curve


# Each curve, with the advice that it deserves.
TRUTHS = {
    "all is well": (bowl, None),
    "best near an edge": (lambda p, e: bowl(p | {"a": p["a"] - 0.3}, e), None),
    "scores are luck": (lambda p, e: settling(0.3 + chance(p) / 5, e), None),
    "best beyond an edge": (lambda p, e: bowl(p | {"a": p["a"] / 2 + 0.35}, e), "edge a"),
    "an idle parameter": (lambda p, e: bowl(p | {"c": 1.5}, e), "idle c"),
    "too few epochs": (lambda p, e: bowl(p, e) + 1 - e / 40, "improving"),
    "slow starters win": (
        lambda p, e: bowl(p, e) + (2 - p["a"]) / 2 + 3 * (p["a"] - 1) * math.exp(-e / 2.5),
        "misled",
    ),
    "large values fail": (failing(lambda p: p["a"] > 1.75), "failures a"),
    "failures are luck": (failing(lambda p: chance(p) < 0.2), "failures"),
}


def search(kind, seed):
    """Arguments for `simulate`: the default search, or 40 random trials trained to their end."""
    sampler = RandomSampler("minimize", SPACE, num_samples=40, seed=seed)
    return {"seed": seed, **({"budget": 10} if kind == "default" else {"sampler": sampler})}


def advice_in(folder):
    advice = advise(Analysis(read_folder(folder)))
    # A bowl's rim may be left out, and there is always a word on the budget.
    advice = [each for each in advice if not each.kind.startswith(("narrow", "budget"))]
    return {" ".join([each.kind, *each.parameters]) for each in advice}
