"""What `tune` returns, and `load`, which reads it from a folder. Neither needs torch."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.reporting.terminal.summary import summarize
from lightning_hpo.storage.folder import find, is_held
from lightning_hpo.storage.history import folder_events
from lightning_hpo.storage.results import BEST_WEIGHTS, forget_unsaved_best, list_results
from lightning_hpo.storage.state import SweepState

if TYPE_CHECKING:
    import pandas


class Results(list[dict[str, Any]]):
    """The trials, best first, as in `hyperopt_statistics.json`.

    Attributes:
        metric: The name of the metric that ranks them.
        folder: The sweep's folder.
    """

    def __init__(self, trials: list[dict[str, Any]], metric: str, folder: Path) -> None:
        super().__init__(trials)
        self.metric, self.folder = metric, folder
        self.recipe: Any = None  # for `confirm`, since data may be too large to keep in the folder

    def __reduce__(self) -> tuple[Any, ...]:
        return Results, (list(self), self.metric, self.folder)

    @property
    def _best(self) -> dict[str, Any]:
        if not self or self[0]["metric_score"] is None:
            raise SweepError(f"No trial in {self.folder} has a score.")
        return self[0]

    @property
    def best_parameters(self) -> dict[str, Any]:
        """The best trial's values, by their names in the search space."""
        return dict(self._best["parameters"])

    @property
    def best_score(self) -> float:
        """The best trial's score in the sweep. Raises SweepError if no trial has one."""
        return float(self._best["metric_score"])

    @property
    def best_checkpoint(self) -> Path | None:
        """The path of `best.ckpt`; None for a plain loop that passed no weights to `report`."""
        path = self.folder / BEST_WEIGHTS
        return path if path.exists() else None

    @property
    def pareto_front(self) -> list[dict[str, Any]]:
        """With several metrics, the trials that no other beats on all of them."""
        return [trial for trial in self if trial.get("pareto", trial is self[0])]

    def to_dataframe(self) -> pandas.DataFrame:
        """A row for each trial, and a column for each parameter. It needs pandas."""
        import pandas

        rows = [
            {
                "trial_id": trial.get("trial_id", rank),
                "metric_score": trial["metric_score"],
                **(trial.get("metric_scores") or {}),
                "status": trial.get("status", "completed"),
                "reports": len(trial.get("curve", ())),
                **trial["parameters"],
            }
            for rank, trial in enumerate(self)
        ]
        return pandas.DataFrame(rows or {"trial_id": []}).set_index("trial_id")

    def __repr__(self) -> str:
        return summarize(self, self.metric, self.folder).strip()


def load(folder: str | os.PathLike[str]) -> Results:
    """The results of a sweep, which may still be running. Nothing is written.

    Args:
        folder: A sweep's folder, a callback's history, or a folder of sweeps (for the newest).
    """
    path = find(Path(folder)).absolute()
    state = SweepState.of(folder_events(path))
    if state.header is None:
        raise SweepError(f"Nothing has run in {path} yet.")
    if not (state.is_history or is_held(path)):  # the best must be the one in best.yaml
        forget_unsaved_best(path, state.trials)
    return Results(list_results(state), state.settings.metric, path)
