"""The sweep as a whole: its progress, its workers, and the trade-off between its metrics."""

from __future__ import annotations

import itertools
import math

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.pareto import pareto_front
from lightning_hpo.core.trial import State
from lightning_hpo.reporting.html.axes import NumericAxis, is_number, score_axis
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.html.style import (
    COLOURS,
    HOVERED,
    MUTED,
    NARROW,
    PINK,
    PINNED,
    WIDE,
    Spec,
    best_on_top,
    by_kind,
    chart,
    kind_of,
    labelled,
    layer,
    number,
    pinned_ring,
    scored,
    short,
)

_TIME_UNITS = {"days": 86400, "hours": 3600, "minutes": 60}
_CLIMB = 0.1  # of the sweep's time
_MOST_SEAMS = 300  # in a lane
_MOST_METRIC_PAIRS = 6


def _clock(report: ReportData) -> tuple[Spec, int]:
    """The time channel for the field `time`, and the seconds in its unit."""
    units = ((name, size) for name, size in _TIME_UNITS.items() if report.seconds > 3 * size)
    name, size = next(units, ("seconds", 1))
    scale = {"domain": [0, report.seconds / size or 1], "nice": False, "padding": 6}
    axis = {"grid": False, "tickCount": 8, "format": ".6~g"}
    return number("time", title=name, scale=scale, axis=axis), size


def progress_chart(report: ReportData) -> Spec | None:
    """The score of the weights that would have been kept, had the sweep ended at each moment."""
    sign, (time, unit) = loss_sign(report.goal), _clock(report)
    scores = []
    for trial in (trial for trial in report.trials if trial.can_win):
        times = report.details[trial.id].times
        pairs: list[tuple[float, float | None]] = list(zip(times, trial.values, strict=False))
        if trial.is_provisional and trial is not report.best:
            continue
        if trial.final_score is not None or trial.score_rule == "last":
            pairs = [(times[-1], trial.score)]
        scores += [(at, sign * v, trial) for at, v in pairs if v is not None and is_number(v)]
    rows: list[Spec] = []
    lowest = math.inf
    for at, loss, trial in sorted(scores, key=lambda score: score[0]):
        if loss < lowest:
            lowest = loss
            row = {"trial": trial.id, "kind": kind_of(trial, report)}
            rows.append(row | {"time": short(at / unit), "score": short(sign * loss)})
    if not rows:
        return None
    # Each trial's last record is marked.
    marks = [list(run)[-1] for _, run in itertools.groupby(rows, key=lambda row: row["trial"])]
    steps = [{"time": row["time"], "score": row["score"]} for row in rows]
    steps.append(steps[-1] | {"time": report.seconds / unit})
    own: list[Spec] = (
        [{"score": report.own.score}] if report.own and is_number(report.own.score) else []
    )
    # The first trials' climb would flatten all that was gained after it.
    settled = rows[0]["time"] + _CLIMB * (steps[-1]["time"] - rows[0]["time"])
    early = sum(row["time"] <= settled for row in rows)
    shown = rows[early - 1 :] if early < len(rows) else rows
    axis = NumericAxis.around([float(row["score"]) for row in (*shown, *own)])
    score = scored("score", f"best {report.metric}", axis)
    place, violet = {"x": time, "y": score}, COLOURS["your own"]
    name = {"y": score, "x": {"value": "width"}, "text": {"value": "your own configuration"}}
    layers = [
        layer("rule", {"y": score}, rows=own, color=violet, strokeDash=[4, 4]),
        layer("text", name, rows=own, color=violet, align="right", dy=-8),
        layer(
            "line", place, rows=steps, interpolate="step-after", color=COLOURS["best"], clip=True
        ),
        layer("circle", place, rows=marks, color=COLOURS["best"], size=60, opacity=1, clip=True),
        pinned_ring(place, rows=marks, clip=True),
    ]
    return chart(layers, WIDE, 200)


def workers_chart(report: ReportData) -> Spec | None:
    """A lane for each trial that ran at once on a device, however often workers were replaced."""
    time, unit = _clock(report)
    free_at: dict[tuple[int, ...], list[float]] = {}
    placed = []
    for attempt in sorted(report.attempts, key=lambda attempt: attempt.start):
        ends = free_at.setdefault(tuple(attempt.gpus), [])
        lane = next((lane for lane, end in enumerate(ends) if end <= attempt.start), len(ends))
        ends[lane : lane + 1] = [attempt.end]
        placed.append((attempt, (tuple(attempt.gpus), lane)))
    lanes = {lane: index for index, lane in enumerate(sorted({lane for _, lane in placed}))}
    if not lanes:
        return None
    rows = [
        {
            "trial": attempt.trial,
            "kind": kind_of(report.trials[attempt.trial], report),
            "time": short(attempt.start / unit),
            "end": short(attempt.end / unit),
            "top": lanes[lane] - 0.4,
            "bottom": lanes[lane] + 0.4,
        }
        for attempt, lane in placed
    ]
    names = [
        (index, f"GPU {'+'.join(map(str, gpus))} · {lane + 1}" if gpus else f"worker {lane + 1}")
        for (gpus, lane), index in lanes.items()
    ]
    scale = {"domain": [len(lanes) - 0.5, -0.5], "nice": False, "zero": False}
    axis = labelled(names, grid=False, labelOverlap="greedy")
    lane_axis = number("top", title=None, scale=scale, axis=axis)
    place = {"x": time, "x2": {"field": "end"}, "y": lane_axis, "y2": {"field": "bottom"}}
    # A seam between bars, unless they are so many that it would hide them.
    seam = {"style": "halo", "strokeWidth": 0.7 * (len(rows) < _MOST_SEAMS * len(lanes))}
    layers = [
        layer("rect", place | {"color": by_kind(rows)}, cornerRadius=2, **seam),
        layer("rect", place, HOVERED, color="black", opacity=0.3, cornerRadius=2),
        layer("rect", place, PINNED, color=PINK, stroke=PINK, cornerRadius=2),
    ]
    return chart(layers, WIDE, min(30 * len(lanes), 480), data={"values": rows})


def pareto_charts(report: ReportData) -> list[Spec]:
    """For each pair of metrics. Both values of a trial are from the same weights."""
    trials = [t for t in report.trials if t.can_win and all(map(is_number, t.scores))]
    if len(report.metrics) < 2 or not trials:
        return []
    front = {trial.id for trial in pareto_front(trials)}
    goals = (report.goal, *trials[0].other_goals)
    axes = []
    for index, goal in enumerate(goals):
        scores = {trial.id: trial.scores[index] or 0.0 for trial in trials}
        bulk = score_axis(scores.values(), goal)
        axes.append(NumericAxis.around([bulk.low, bulk.high, *(scores[trial] for trial in front)]))
    rows = best_on_top(
        {
            "trial": trial.id,
            "kind": kind_of(trial, report),
            "front": trial.id in front,
            "finished": trial.state is State.COMPLETED,
            "note": "On the Pareto front" if trial.id in front else None,
            **{f"m{i}": short(axes[i].clamp(v or 0.0)) for i, v in enumerate(trial.scores)},
        }
        for trial in trials
    )
    charts = []
    pairs = list(itertools.combinations(range(len(goals)), 2))[:_MOST_METRIC_PAIRS]
    for pair in pairs:
        y, x = (scored(f"m{i}", f"{report.metrics[i]} ({goals[i]})", axes[i]) for i in pair)
        on_front = {"filter": "datum.front"}
        filled = {"condition": {"test": "datum.finished", "value": 0.9}, "value": 0.02}
        colour = by_kind(rows)
        dots = {"x": x, "y": y, "color": colour, "fill": colour}
        layers = [
            layer(
                "point", {"x": x, "y": y}, on_front, size=260, color=COLOURS["best"], strokeWidth=1
            ),
            layer("point", dots | {"fillOpacity": filled}, size=55, opacity=1, strokeWidth=1.5),
            pinned_ring({"x": x, "y": y}),
        ]
        if len(pairs) == 1:  # with more metrics the front is a surface
            layers.insert(0, layer("line", {"x": x, "y": y}, on_front, color=MUTED, strokeWidth=1))
        width = WIDE if len(pairs) == 1 else NARROW
        charts.append(chart(layers, width, 300, data={"name": "front"}, datasets={"front": rows}))
    return charts
