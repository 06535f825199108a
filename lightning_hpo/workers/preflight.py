"""What is asked of the workers before any training: which GPUs there are, and any mistakes."""

from __future__ import annotations

from typing import Any

from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.core.plain import plain
from lightning_hpo.runtime.messages import (
    Check,
    Checked,
    Ended,
    FindGpus,
    FoundGpus,
    Job,
    Outcome,
    Request,
)
from lightning_hpo.space import Category, Space
from lightning_hpo.workers.base import Workers, WorkersHere
from lightning_hpo.workers.pool import Pool

_MOST_PROBES = 12  # each takes a parse of the config, which delays the first trial
_CHECK_TRIES = 3


def probes(space: Space) -> list[dict[str, Any]]:
    """Configurations that show whether the config takes each parameter's bounds and options."""
    values = {
        name: each.values[:_MOST_PROBES]
        if isinstance(each, Category)
        # A float between whole bounds shows up an argument that takes only integers.
        else [each.decode(0.0), each.decode(0.987)]
        for name, each in space.dimensions.items()
    }
    samples = (
        space.build({name: each[index % len(each)] for name, each in values.items()})
        for index in range(max(map(len, values.values()), default=0))
    )
    return [plain(space.with_integers(sample), ("hyperopt", "parameters")) for sample in samples]


def find_gpus(workers: WorkersHere, job: Job, indices: tuple[int, ...] | None) -> FoundGpus:
    """In a worker that is then thrown away, so that the coordinator never initialises CUDA."""
    if indices == ():
        return FoundGpus(0, [])
    for _ in range(_CHECK_TRIES):
        worker = workers.open(job, None, 1)
        answer = _call(workers, workers.wait, worker, FindGpus(indices), workers.kill)
        workers.kill(worker)
        if isinstance(answer, FoundGpus):
            return answer
    raise SweepError(f"Looking for GPUs failed. {answer.error}")


def check(pool: Pool, values: list[dict[str, Any]]) -> Checked:
    for _ in range(_CHECK_TRIES):
        answer = _call(pool.workers, pool.wait, pool.warm_up(), Check(values), pool.retire)
        if isinstance(answer, Checked) and answer.missing:
            pool.complete_config(answer.missing)
            return check(pool, values)
        if isinstance(answer, Checked):
            return answer
        if isinstance(answer, ConfigError):
            raise answer
        if answer.outcome not in (Outcome.KILLED, Outcome.LOST):
            break
    raise SweepError(f"Importing the model and the data failed. {answer.error}")


def _call(workers: Workers, wait: Any, worker: int, request: Request, on_death: Any) -> Any:
    answers = []

    def handle(sender: int, message: Any) -> None:
        if sender == worker:
            answers.append(message)
        if isinstance(message, Ended):
            on_death(sender)

    workers.send(worker, request)
    while not answers:
        wait(handle, timeout=0.1)
    return answers[0]
