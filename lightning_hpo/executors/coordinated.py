"""What all of our executors share: from a config to a study, run by the coordinator."""

from __future__ import annotations

import dataclasses
import os
import sys
import time
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from lightning_hpo.assessors import Assessor, assessor_registry
from lightning_hpo.core.checks import integer, known_keys, mapping, number
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.goal import default_goals
from lightning_hpo.core.metrics import curve_names, logged_names, parse_metrics, parse_split
from lightning_hpo.core.plain import plain
from lightning_hpo.core.text import say
from lightning_hpo.executors.base import HyperoptExecutor, Metric
from lightning_hpo.executors.ludwig_arguments import ARGUMENTS, read_data, read_options
from lightning_hpo.runtime.messages import Job, Scoring
from lightning_hpo.samplers import HyperoptSampler, sampler_registry
from lightning_hpo.space import Parameters, Space, read_space, space_or_empty
from lightning_hpo.space.dialects.autogl import without_code
from lightning_hpo.study import Study
from lightning_hpo.study.parts import goals_of
from lightning_hpo.sweep.past import Past
from lightning_hpo.sweep.programs import pickled_code, source_digest, trial_config
from lightning_hpo.sweep.resuming import folder_for, folder_to_resume
from lightning_hpo.sweep.run import Sweep, explaining_disk_trouble
from lightning_hpo.sweep.settings import LIMIT_KEYS, SECTION_KEYS, Limits, describe, duration
from lightning_hpo.sweep.warm_start import earlier_configurations
from lightning_hpo.workers import preflight
from lightning_hpo.workers.devices import DeviceRequest, Gpus
from lightning_hpo.workers.pool import Pool

DEFAULT_BUDGET = 10.0


class CoordinatedExecutor(HyperoptExecutor):
    """Runs a study through the coordinator. A subclass says where the workers are.

    With `hyperopt_sampler=None`, the default search runs on the `parameters` and `goal` of the
    config's `hyperopt` section.
    """

    kind: str  # its name in a sweep file
    num_workers: int | None = None
    gpus_per_trial: float | None = None
    trial_timeout: float | None = None

    def __init__(
        self,
        hyperopt_sampler: HyperoptSampler | None,
        output_feature: str,
        metric: Metric,
        split: str,
        assessor: Assessor | str | None = None,
        disk_limit: float | None = None,
    ) -> None:
        first, *self.other_metrics = parse_metrics(metric)
        super().__init__(hyperopt_sampler, output_feature, first, parse_split(split))  # type: ignore[arg-type]
        if self.other_metrics and self.split != "validation":
            raise ConfigError("several metrics are all read at validation.", ("split",))
        self.assessor = assessor
        self.disk_limit = None if disk_limit is None else number(disk_limit, "disk_limit", least=0)
        self.folder: Path | None = None  # the latest sweep's

    def _take_worker_options(
        self, num_workers: int | None, trial_timeout: float | str | None
    ) -> None:
        if num_workers is not None:
            self.num_workers = integer(num_workers, "num_workers", least=1)
        if trial_timeout is not None:
            self.trial_timeout = duration(trial_timeout, "trial_timeout")

    @abstractmethod
    def _open_pool(
        self, job: Job, request: DeviceRequest, gpu_memory_limit: float | None
    ) -> AbstractContextManager[Pool]:
        """Workers for these trials, or a ConfigError if there can be none."""

    def execute(
        self,
        config: Mapping[str, Any],
        dataset: Any = None,
        training_set: Any = None,
        validation_set: Any = None,
        test_set: Any = None,
        training_set_metadata: Any = None,
        data_format: Any = None,
        *,
        gpus: Gpus = None,
        gpu_memory_limit: float | None = None,
        output_directory: str | os.PathLike[str] = "results",
        experiment_name: str = "hyperopt",
        random_seed: int | None = None,
        resume: bool | str | os.PathLike[str] = False,
        **kwargs: Any,
    ) -> list[dict[str, Any]]:
        """Run the sweep, write its folder, and return one dict for each trial, best first.

        Args:
            config: `model`, `data`, `trainer` and so on, as LightningCLI takes them; or a
                `command`, as in a sweep file.
            dataset: A DataModule, in place of the config's `data`.
            training_set: A DataLoader; likewise `validation_set` and `test_set`.
            gpus: Device indices. None is all that are visible, and -1 the CPU.
            gpu_memory_limit: MB for each trial on each of its devices.
            random_seed: For the sampler and every trial. By default `seed_everything`, or 42.
            resume: True goes on with the newest sweep of this name; a path names the folder.
            kwargs: Ludwig's other arguments; and `budget`, `time_limit`, `num_samples`, `horizon`
                and `warm_start`, which override those in the config's `hyperopt` section.
        """
        began = time.monotonic()
        base = trial_config(config, random_seed)
        section = self._section(config)
        section |= known_keys(kwargs, (*LIMIT_KEYS, "warm_start", *ARGUMENTS))
        resume = section.get("model_resume_path") or resume
        limits, goals = self._limits(section), self._goals(section)
        parameters: Any = getattr(self.hyperopt_sampler, "parameters", section.get("parameters"))
        space = self._space(parameters)
        if not resume and self.hyperopt_sampler and self.hyperopt_sampler.finished():
            raise ConfigError("The sampler has handed out all of its samples; make a new one.")
        if gpu_memory_limit is not None:
            gpu_memory_limit = number(gpu_memory_limit, "gpu_memory_limit", least=1)
        request = DeviceRequest.read(gpus, self.gpus_per_trial, base.get("trainer", {}))
        plain_parameters = plain(without_code(parameters), ("hyperopt", "parameters"))
        data = read_data(base, dataset, training_set, validation_set, test_set)
        code = pickled_code(config.get("function", data), [base, plain_parameters])
        names = curve_names(self.metric, self.output_feature, self.split)
        options = read_options(base, section)
        job = Job(
            base, names, limits.horizon, tuple(sys.path), code, self._scoring(goals[0]), options
        )
        earlier = []
        if (source := section.get("warm_start")) is not None:
            earlier = earlier_configurations(source, space, names, goals[0])

        parent = Path(output_directory).expanduser().absolute()
        with explaining_disk_trouble(parent):
            past = Past(folder_to_resume(parent, experiment_name, resume))
        with self._open_pool(job, request, gpu_memory_limit) as pool:
            checked = preflight.check(pool, self._with_fraction(preflight.probes(space)))
            study = Study(
                parameters,
                goals,
                base["seed_everything"],
                self.hyperopt_sampler,
                self.assessor,
                limits.budget,
                num_samples=limits.num_samples,
                first=checked.own_parameters,
                earlier=earlier,
                scored_at_end=self.split != "validation",
                adapt=space.with_integers,
            )
            weights = {"model_load_path": path} if (path := options.model_load_path) else {}
            header = {
                "name": experiment_name,
                "config": pool.job.config,
                "hyperopt": self._describe(study, plain_parameters, limits),
                "ranks": pool.ranks,
                "defaults": checked.defaults | weights,
                "source": checked.source_digest + source_digest(config.get("function")),
            }
            with explaining_disk_trouble(parent):
                self.folder = folder_for(parent, experiment_name, resume)
            say(f"{pool.describe()}\nWriting to {self.folder}")
            with explaining_disk_trouble(self.folder):
                sweep = Sweep(study, pool, self.folder, header, began)
                return sweep.run(past, self.trial_timeout, self.disk_limit)

    def _section(self, config: Mapping[str, Any]) -> dict[str, Any]:
        with under("hyperopt"):
            section = known_keys(
                mapping(config.get("hyperopt") or {}), (*SECTION_KEYS, "search_alg")
            )
            for key, own in (("sampler", self.hyperopt_sampler), ("assessor", self.assessor)):
                if own is None and section.get(key) is not None:
                    problem = (
                        "`execute` does not build it. Pass it to the executor, or call hyperopt()."
                    )
                    raise ConfigError(problem, (key,))
        return section

    def _limits(self, section: Mapping[str, Any]) -> Limits:
        limits = Limits.read(section)
        sampler = self.hyperopt_sampler
        is_endless = sampler is None or getattr(sampler, "num_samples", 0) is None
        if is_endless and not (limits.budget or limits.time_limit or limits.num_samples):
            return dataclasses.replace(limits, budget=DEFAULT_BUDGET)
        return limits

    def _space(self, parameters: Parameters) -> Space:
        with under("hyperopt"):
            return (read_space if self.hyperopt_sampler is None else space_or_empty)(parameters)

    def _goals(self, section: Mapping[str, Any]) -> tuple[str, ...]:
        stated = goals_of(section.get("goal"), self.hyperopt_sampler, self.assessor)
        return default_goals(stated, (self.metric, *self.other_metrics))

    def _scoring(self, goal: str) -> Scoring:
        feature = self.output_feature
        return Scoring(
            goal,
            self.split,
            logged_names(self.metric, feature, "training"),
            logged_names(self.metric, feature, "test"),
            tuple(curve_names(metric, feature, "validation") for metric in self.other_metrics),
        )

    def _with_fraction(self, probes: list[dict[str, Any]]) -> list[dict[str, Any]]:
        name = getattr(self.hyperopt_sampler, "fraction_parameter", None)
        return probes if name is None else [*probes, {**probes[0], name: 0.5}]

    def _describe(self, study: Study, parameters: Any, limits: Limits) -> dict[str, Any]:
        several = {"other_metrics": self.other_metrics, "other_goals": study.other_goals}
        size = getattr(study.sampler, "samples_in_all", None)  # a grid has no such option
        count = {"num_samples": size} if isinstance(size, int) else {}
        return {
            "parameters": parameters,
            "goal": study.goal,
            "output_feature": self.output_feature,
            "metric": self.metric,
            "split": self.split,
            **(several if self.other_metrics else {}),
            "sampler": describe(study.sampler, sampler_registry) | count,
            "assessor": study.assessor and describe(study.assessor, assessor_registry),
            "executor": describe(self, {self.kind: type(self)}),
            **dataclasses.asdict(limits),
        }
