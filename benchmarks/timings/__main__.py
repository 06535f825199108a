"""Prints the tables of docs/benchmarks.md.

python -m benchmarks.timings [start] [ways] [long] [callback] [samplers]
"""

import contextlib
import logging
import os
import statistics
import sys
import tempfile
import warnings

from benchmarks.timings.commands import OURS, timed, way_in, write_long_study, write_long_sweep

REPEATS = 5


@contextlib.contextmanager
def scratch_folder():
    home = os.getcwd()  # noqa: PTH109
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(home)


def table(*heads):
    print(f"\n| {' | '.join(heads)} |\n|---|{'--:|' * (len(heads) - 1)}")


def row(name, *cells):
    print(f"| {' | '.join([name, *cells])} |", flush=True)


def in_scratch(function, *arguments):
    with scratch_folder():
        return function(*arguments)


def start():
    importing = [sys.executable, "-c", "import os, pytorch_lightning; os._exit(0)"]
    measures = {
        "`--help`": lambda: timed([*OURS, "--help"]).seconds,
        "Importing Lightning": lambda: timed(importing).seconds,
    } | {
        f"The first trial trains: `{name}`": lambda name=name: way_in(name, 2).first_trial
        for name in ("sweep_file", "script", "tune", "optuna")
    }
    rounds = [[in_scratch(each) for each in measures.values()] for _ in range(REPEATS)]
    table("From the launch until", "Seconds")
    for name, times in zip(measures, zip(*rounds, strict=True), strict=True):
        row(name, f"{statistics.median(times):.2f}")


def ways():
    table("Way in", "20 trials", "200 trials")
    for name in (
        "sweep_file",
        "script",
        "tune",
        "ludwig",
        "optuna",
        "ray_tune",
        "autogl",
        "optuna_alone",
    ):
        row(f"`{name}`", *(f"{in_scratch(way_in, name, n).seconds:.1f} s" for n in (20, 200)))


def long():
    def measure(trials):
        resume, peer = write_long_sweep(trials), write_long_study(trials)
        status, report = (timed([*OURS, each, "results/sweep"]) for each in ("status", "report"))
        ours, optuna = timed(resume), timed(peer)
        return {
            "`status`": f"{status.seconds:.2f} s",
            "`report`": f"{report.seconds:.1f} s",
            "Resuming, until a trial trains": f"{ours.first_trial:.1f} s",
            "The same in Optuna": f"{optuna.first_trial:.1f} s",
            "The coordinator's peak memory": f"{ours.peak_mb:.0f} MB",
        }

    columns = [in_scratch(measure, trials) for trials in (500, 1000, 5000)]
    table("A sweep with 30 reports a trial", "500 trials", "1,000 trials", "5,000 trials")
    for name in columns[0]:
        row(name, *(column[name] for column in columns))


def callback():
    from benchmarks.timings.in_process import optunas_callback, our_callback

    table("Each epoch", "20 earlier runs", "200 earlier runs")
    for name, each in (("`AssessorCallback`", our_callback), ("Optuna's", optunas_callback)):
        row(name, *(f"{1000 * each(runs):.2f} ms" for runs in (20, 200)))


def samplers():
    from benchmarks.timings.in_process import OPTUNA_SAMPLERS, optunas_sampler, our_sampler
    from lightning_hpo import sampler_registry

    table("Sampler", "After 100 trials", "After 1,000", "Optuna's", "After 100", "After 1,000")
    for name in sorted(sampler_registry.keys() - {"optuna"}):
        cells = [f"{1000 * our_sampler(name, trials):.2f} ms" for trials in (100, 1000)]
        if peer := OPTUNA_SAMPLERS.get(name):
            cells += [peer, *(f"{1000 * optunas_sampler(name, n):.2f} ms" for n in (100, 1000))]
        row(f"`{name}`", *cells, *[""] * (5 - len(cells)))


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    parts = {each.__name__: each for each in (start, ways, long, callback, samplers)}
    for name in sys.argv[1:] or parts:
        parts[name]()
