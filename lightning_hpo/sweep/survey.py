"""Starts a program once, as a trial with no parameters that ends before it has cost much."""

from __future__ import annotations

import tempfile
from contextlib import closing
from pathlib import Path

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.findings import Findings
from lightning_hpo.core.text import say
from lightning_hpo.runtime.messages import Ended, Task
from lightning_hpo.runtime.view import View
from lightning_hpo.sweep.preparation import CODE, copy_project
from lightning_hpo.sweep.spec import SweepSpec
from lightning_hpo.workers.base import Message, Workers

_TICK_SECONDS = 0.1


def survey(spec: SweepSpec, workers: Workers) -> Findings:
    endings: list[Ended] = []

    def handle(trial_id: int, message: Message) -> None:
        if isinstance(message, Ended):
            endings.append(message)

    with tempfile.TemporaryDirectory(prefix="lightning-hpo-") as scratch:
        folder = Path(scratch).resolve()
        task = Task(
            trial_id=0,
            parameters={},
            sweep_id=folder.name,
            sweep_directory=folder,
            directory=folder / "trials" / "0",
            project=copy_project(spec, folder / CODE),
            config=spec.job.program.describe(),
            has_prepared_data=True,  # no score depends on its random numbers
        )
        task.directory.mkdir(parents=True)
        with closing(View(task.project, task.directory)), closing(workers):
            while workers.reserve(task.trial_id) is None:
                workers.tend(say)
                workers.poll(handle, _TICK_SECONDS)
            workers.start(task)
            while not endings:
                workers.tend(say)
                workers.poll(handle, _TICK_SECONDS)
    if endings[0].findings is None:
        raise SweepError(f"The run as written failed. {endings[0].error}")
    return endings[0].findings
