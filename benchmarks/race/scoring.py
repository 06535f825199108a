"""Turns the race's records into a table and a plot."""

import math

import numpy as np
from matplotlib.figure import Figure

from benchmarks.race.record import INDEX, TEST, TIME, VALIDATION

OURS = "lightning_hpo"
SHARES = (1 / 2, 3 / 4, 1)  # of the time, at which the peer's loss becomes a target
RESAMPLES = 2000
COLUMNS = 3  # of the plot


def best_so_far(runs, times, column=VALIDATION):
    """(seeds, times): the loss of the model with the best validation loss by each time."""
    curves = []
    for rows in runs:
        rows = rows[np.argsort(rows[:, TIME])]
        rows = rows[np.isfinite(rows[:, VALIDATION])]
        records = rows[rows[:, VALIDATION] <= np.minimum.accumulate(rows[:, VALIDATION])]
        values = np.concatenate([[np.inf], records[:, column]])
        curves.append(values[np.searchsorted(records[:, TIME], times, side="right")])
    return np.array(curves)


def speed_up(ours, peer, times):
    """How many times sooner one falling curve reaches the other's losses.

    With `peer(t)` and `ours(t)` the losses at time t, `T` the whole time, and `first(curve, loss)`
    the time at which a curve first reaches a loss, this is the geometric mean over `SHARES` of

        first(peer, target) / first(ours, target),  where target = peer(share * T).

    If ours never reaches a target, the comparison is turned round, and is below 1:

        first(peer, ours(T)) / T.

    It is NaN if the peer has no loss by the first share of the time, or we have none by the end.
    """
    targets = [peer[round(share * (len(times) - 1))] for share in SHARES]
    if not np.isfinite([*targets, ours[-1]]).all():
        return math.nan

    def first(curve, loss):
        return times[np.argmax(curve <= loss)]

    def ratio(target):
        if ours[-1] <= target:
            return first(peer, target) / first(ours, target)
        return first(peer, ours[-1]) / times[-1]

    return _geometric_mean([ratio(target) for target in targets])


def compare(our_runs, peer_runs, times, random):
    """(1 + RESAMPLES, 2): the speed-up, and our final test loss over the peer's.

    The first row is for the seeds as they are. The others are for seeds drawn with replacement,
    the same on both sides, since a seed gives both the same first training.
    """
    ours, peer = best_so_far(our_runs, times), best_so_far(peer_runs, times)
    our_test, peer_test = _final(our_runs, TEST), _final(peer_runs, TEST)
    count = len(our_runs)
    figures = []
    for seeds in [np.arange(count), *random.integers(count, size=(RESAMPLES, count))]:
        speed = speed_up(ours[seeds].mean(0), peer[seeds].mean(0), times)
        figures.append((speed, our_test[seeds].mean() / peer_test[seeds].mean()))
    return np.array(figures)


def table(runs, seconds):
    """`runs[task][contestant]` holds a record for each seed."""
    times, random = _times(seconds), np.random.default_rng(0)
    rows = [
        [
            "Task",
            "Peer",
            "Trials, ours / peer's",
            "Validation, ours / peer's",
            "Test, ours / peer's",
            "Test ratio (95%)",
            "Speed-up (95%)",
        ],
        ["---", "---", *["--:"] * 5],
    ]
    peers = [name for name in next(iter(runs.values())) if name != OURS]
    for peer in peers:
        comparisons = []
        for task, by_contestant in runs.items():
            sides = by_contestant[OURS], by_contestant[peer]
            comparisons.append(compare(*sides, times, random))
            rows.append([task, peer, *_outcomes(sides), *_ratios(comparisons[-1])])
        rows.append(["All", peer, "", "", "", *_ratios(_geometric_mean(comparisons))])
    if not peers:
        rows += [[task, "", *_outcomes([each[OURS]]), "", ""] for task, each in runs.items()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def plot(runs, seconds, path):
    times = _times(seconds)
    rows, columns = math.ceil(len(runs) / COLUMNS), min(len(runs), COLUMNS)
    figure = Figure(figsize=(4 * columns, 3.2 * rows), layout="constrained")
    for number, (task, by_contestant) in enumerate(runs.items(), start=1):
        axes = figure.add_subplot(rows, columns, number)
        means = {name: best_so_far(each, times).mean(0) for name, each in by_contestant.items()}
        for name, mean in means.items():
            axes.plot(times, mean, label=name, linewidth=2.5 if name == OURS else 1.2)
        axes.set(title=task, xlabel="seconds since launch", xlim=(0, seconds))
        # The first losses are far higher, and would flatten the part that is scored.
        late = np.array([mean[len(times) // 3 :] for mean in means.values()])
        late = late[np.isfinite(late)]
        if late.size and np.ptp(late) > 0:
            axes.set_ylim(late.min() - 0.1 * np.ptp(late), late.max() + 0.5 * np.ptp(late))
    figure.supylabel("best validation loss, mean over seeds", fontsize="medium")
    figure.axes[0].legend()
    figure.savefig(path, dpi=100)


def _times(seconds):
    return np.linspace(0, seconds, 20 * seconds + 1)


def _final(runs, column):
    return best_so_far(runs, [np.inf], column)[:, 0]


def _geometric_mean(values):
    return np.exp(np.log(values).mean(0))


def _outcomes(sides):
    """Cells for the trials that validated, and for the final validation and test losses."""
    trials = [np.mean([np.sum(rows[:, INDEX] == 0) for rows in runs]) for runs in sides]
    return [
        " / ".join(f"{count:.0f}" for count in trials),
        " / ".join(f"{_final(runs, VALIDATION).mean():#.4g}" for runs in sides),
        " / ".join(_mean_and_error(_final(runs, TEST)) for runs in sides),
    ]


def _mean_and_error(values):
    if len(values) == 1:
        return f"{values[0]:#.4g}"
    return f"{values.mean():#.4g} ± {values.std(ddof=1) / len(values) ** 0.5:.2g}"


def _ratios(comparison):
    """Cells for the test ratio and the speed-up, each with its bootstrap interval."""
    speed, test = comparison.T
    return [_with_interval(test, ".3f"), _with_interval(speed, ".2f")]


def _with_interval(values, style):
    if not np.isfinite(values).all():
        return "too little time"
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:{style}} ({low:{style}}–{high:{style}})"
