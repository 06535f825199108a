"""What a warm start saves, on tables of learning curves (see `replay.py`).

    python -m benchmarks.warm_start TABLES

A search of 20 full trainings on one table warm-starts a search on the next table of the same
source, if that has as many settings and the same goal. Figures are speed-ups over a cold start.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

from benchmarks.replay import Replay, Table, pooled, speedup
from lightning_hpo import Study
from lightning_hpo.core.ranking import ranked


def cold_and_warm(source, target, seed):
    studies = []

    def remembered(*arguments, **options):
        studies.append(Study(*arguments, **options))
        return studies[-1]

    Replay(source, remembered, seed + 1000).regrets(1)
    earlier = ranked(studies[0].trials)

    def warm(*arguments, **options):
        study = Study(*arguments, earlier=[each.parameters for each in earlier], **options)
        study.learn_from(earlier)
        return study

    return [Replay(target, search, seed).regrets(1) for search in (Study, warm)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--seeds", type=int, default=8)
    arguments = parser.parse_args()
    tables = {path.stem: Table.load(path) for path in sorted(arguments.tables.glob("*.npz"))}
    cold, warm = {}, {}
    for names in itertools.pairwise(tables):
        if len({(n.split("__")[0], tables[n].points.shape[1], tables[n].goal) for n in names}) == 1:
            runs = [cold_and_warm(*map(tables.get, names), seed) for seed in range(arguments.seeds)]
            pair = " to ".join(names)
            cold[pair], warm[pair] = np.mean(runs, axis=0)
            print(f"{pair}: {speedup(warm[pair], cold[pair]):.2f}", flush=True)
    print(f"All {len(cold)} pairs: {speedup(pooled(warm, warm), pooled(cold, cold)):.2f}")


if __name__ == "__main__":
    main()
