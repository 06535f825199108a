"""`tune`: a sweep over a function."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_hpo.assessors import Assessor
from lightning_hpo.config.sweep_file import SweepFile
from lightning_hpo.errors import SweepError
from lightning_hpo.executors.devices import Gpus
from lightning_hpo.executors.progress import say
from lightning_hpo.executors.settings import plain
from lightning_hpo.reporting.summary import summarize
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.space import Category, read_space
from lightning_hpo.storage.results import BEST_WEIGHTS

if TYPE_CHECKING:
    import pandas


class Results(list[dict[str, Any]]):
    """The trials, best first, as in `hyperopt_statistics.json`."""

    def __init__(self, trials: list[dict[str, Any]], metric: str, folder: Path) -> None:
        super().__init__(trials)
        self.metric, self.folder = metric, folder

    @property
    def best_parameters(self) -> dict[str, Any]:
        return dict(self[0]["parameters"])

    @property
    def best_score(self) -> float:
        return float(self[0]["metric_score"])

    @property
    def best_checkpoint(self) -> Path | None:
        """None for a plain loop that passed no weights to `report`."""
        path = self.folder / BEST_WEIGHTS
        return path if path.exists() else None

    def to_dataframe(self) -> pandas.DataFrame:
        """A row for each trial, and a column for each parameter. It needs pandas."""
        import pandas

        rows = [
            {
                "trial_id": trial["trial_id"],
                "metric_score": trial["metric_score"],
                "status": trial["status"],
                "reports": len(trial["curve"]),
                **trial["parameters"],
            }
            for trial in self
        ]
        return pandas.DataFrame(rows).set_index("trial_id")

    def __repr__(self) -> str:
        return summarize(self, self.metric, self.folder).strip()


def tune(
    train: Callable[[dict[str, Any]], Any],
    parameters: Mapping[str, Any],
    metric: str = "loss",
    goal: str | None = None,
    budget: float | None = None,
    *,
    sampler: str | Mapping[str, Any] | HyperoptSampler | None = None,
    assessor: str | Mapping[str, Any] | Assessor | None = None,
    num_workers: int | None = None,
    gpus: Gpus = None,
    gpu_memory_limit: float | None = None,
    output_directory: str | os.PathLike[str] = "results",
    experiment_name: str = "hyperopt",
    random_seed: int | None = None,
    resume: bool | str | os.PathLike[str] = False,
    follow_fit: bool = True,
    **hyperopt: Any,
) -> Results:
    """Search for the parameters with which `train(parameters)` does best.

    `train` builds and fits its own Trainer, which logs `metric`. Without one, it calls `report`
    after each epoch, or just returns its score. It runs in other processes, again from its first
    line whenever a paused trial resumes.

    The arguments mean what they do in a sweep file and on the command line. `hyperopt` takes the
    section's other keys, such as `time_limit`, `num_samples`, `warm_start` and `executor`.
    """
    with_objects = _object_finder(parameters)
    if callable(own := train):
        train = functools.wraps(own)(lambda values: own(with_objects(values)))
    hyperopt.update(
        parameters=plain(parameters, ("parameters",)), metric=metric, goal=goal, budget=budget
    )
    hyperopt.update(sampler=sampler, assessor=assessor)
    data = {"function": train, "follow_fit": follow_fit, "hyperopt": hyperopt}
    sweep = SweepFile.read(data, Path(), num_workers)
    trials = sweep.executor.execute(
        sweep.config,
        gpus=gpus,
        gpu_memory_limit=gpu_memory_limit,
        output_directory=output_directory,
        experiment_name=experiment_name,
        random_seed=random_seed,
        resume=resume,
    )
    trials = [trial | {"parameters": with_objects(trial["parameters"])} for trial in trials]
    results = Results(trials, metric, getattr(sweep.executor, "folder", Path(output_directory)))
    if not results or results[0]["metric_score"] is None:
        raise SweepError(repr(results))
    say(f"\n{results!r}")
    return results


def _object_finder(parameters: Mapping[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A sweep holds classes as their names and tuples as lists; this gives the originals back."""
    originals = {
        (name, repr(plain(value, ("parameters", name)))): value
        for name, dimension in read_space(parameters).dimensions.items()
        if isinstance(dimension, Category)
        for value in dimension.values
    }
    return lambda values: {k: originals.get((k, repr(v)), v) for k, v in values.items()}
