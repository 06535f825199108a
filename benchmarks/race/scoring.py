"""Turns the race's records into a table and a plot."""

import numpy as np
from matplotlib.figure import Figure

OURS = "lightning_hpo"
TIME, EPOCH, VALIDATION, TEST = range(4)


def best_so_far(runs, times, column=VALIDATION):
    """(seeds, times): the loss of the model with the best validation loss by each time."""
    curves = []
    for rows in runs:
        rows = rows[np.argsort(rows[:, TIME])]
        losses = np.nan_to_num(rows[:, VALIDATION], nan=np.inf)
        records = rows[losses <= np.minimum.accumulate(losses)]
        values = np.concatenate([[np.inf], records[:, column]])
        curves.append(values[np.searchsorted(records[:, TIME], times, side="right")])
    return np.array(curves)


def table(runs, seconds):
    times = np.linspace(0, seconds, 10 * seconds + 1)
    half = len(times) // 2
    lines = [
        "| Task | Search | Trials | Validation at half time | at the end | Test at half time | "
        "at the end | We reach its final validation loss after | Speed-up |",
        "|---|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for task, by_contestant in runs.items():
        ours = best_so_far(by_contestant[OURS], times).mean(0)
        for contestant, each in by_contestant.items():
            validation = best_so_far(each, times)
            test, final = best_so_far(each, times, TEST).mean(0), validation[:, -1]
            reached = times[ours <= final.mean()]
            race = (
                [f"{reached[0]:.1f} s", f"{seconds / reached[0]:.1f}x"]
                if len(reached)
                else ["never", "under 1x"]
            )
            cells = [
                task,
                contestant,
                f"{np.mean([np.sum(rows[:, EPOCH] == 0) for rows in each]):.0f}",
                f"{validation[:, half].mean():#.4g}",
                f"{final.mean():#.4g} ± {final.std() / max(len(final) - 1, 1) ** 0.5:.2g}",
                f"{test[half]:#.4g}",
                f"{test[-1]:#.4g}",
                *(["", ""] if contestant == OURS else race),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(runs, seconds, path):
    times = np.linspace(0, seconds, 10 * seconds + 1)
    figure = Figure(figsize=(4 * len(runs), 3.2), layout="constrained")
    panels = figure.subplots(1, len(runs), squeeze=False)[0]
    for axes, (task, by_contestant) in zip(panels, runs.items(), strict=True):
        means = {name: best_so_far(each, times).mean(0) for name, each in by_contestant.items()}
        for name, mean in means.items():
            axes.plot(times, mean, label=name, linewidth=2.5 if name == OURS else 1.2)
        lowest, highest = (pick(mean[-1] for mean in means.values()) for pick in (min, max))
        span = max(highest, means[OURS][len(times) // 4]) - lowest
        axes.set(title=task, xlabel="seconds since launch", xlim=(0, seconds))
        axes.set_ylim(lowest - 0.1 * span, lowest + 1.8 * span)
    panels[0].set_ylabel("best validation loss, mean over seeds")
    panels[0].legend()
    figure.savefig(path, dpi=100)
