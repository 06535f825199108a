"""What all of our executors share: from Ludwig's arguments to a `SweepSpec`, and its run."""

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

from lightning_hpo.assessors import Assessor
from lightning_hpo.core.arguments import split_templates
from lightning_hpo.core.checks import boolean, integer, keyword, known_keys, mapping, number
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.findings import Findings
from lightning_hpo.core.goal import default_goals
from lightning_hpo.core.metrics import curve_names, logged_names, parse_metrics, parse_split
from lightning_hpo.core.plain import plain
from lightning_hpo.core.repeats import read_repeat
from lightning_hpo.core.requirements import read_requirements
from lightning_hpo.executors.base import HyperoptExecutor, Metric
from lightning_hpo.executors.ludwig_arguments import ARGUMENTS, read_data, read_options
from lightning_hpo.runtime.job import Job, Scoring
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.space import Parameters, Space, read_space, space_or_empty
from lightning_hpo.space.constraints import Constraints
from lightning_hpo.space.dialects.autogl import without_code
from lightning_hpo.storage.events import SweepSettings
from lightning_hpo.study.agenda import read_start_with
from lightning_hpo.study.parts import goals_of, never_finishes
from lightning_hpo.sweep.function_code import may_return_a_value
from lightning_hpo.sweep.programs import read_program, trial_config, unwrapped
from lightning_hpo.sweep.recipe import without_search
from lightning_hpo.sweep.run import SweepRun
from lightning_hpo.sweep.settings import (
    EXECUTE_KEYS,
    SECTION_KEYS,
    SweepLimits,
    describe,
    duration,
    read_shared_paths,
)
from lightning_hpo.sweep.spec import Resume, SweepSpec
from lightning_hpo.sweep.survey import survey
from lightning_hpo.sweep.warm_start import earlier_trials
from lightning_hpo.workers.base import Workers
from lightning_hpo.workers.hardware import DeviceRequest, Gpus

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
    # A sweep file may leave these to their defaults.
    is_metric_named = is_goal_stated = True
    sweep_file: Path | None = None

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
        self._latest: SweepRun | None = None

    @property
    def folder(self) -> Path | None:
        """The latest sweep's."""
        return None if self._latest is None else self._latest.folder

    @property
    def recipe(self) -> SweepSpec | None:
        """What the latest sweep's trials ran."""
        return None if self._latest is None else without_search(self._latest.spec)

    def _take_worker_options(
        self, num_workers: int | None, trial_timeout: float | str | None
    ) -> None:
        if num_workers is not None:
            self.num_workers = integer(num_workers, "num_workers", least=1)
        if trial_timeout is not None:
            self.trial_timeout = duration(trial_timeout, "trial_timeout")

    @abstractmethod
    def _open_workers(self, spec: SweepSpec) -> AbstractContextManager[Workers]:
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
        resume: Resume = False,
        accept_changes: bool = False,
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
            accept_changes: Resume with the edited code and configs, and keep the earlier scores.
            kwargs: Ludwig's other arguments; and keys of the `hyperopt` section, such as `budget`
                and `warm_start`, which override the config's.
        """
        began = time.monotonic()
        spec = self._spec(
            config,
            dataset=dataset,
            training_set=training_set,
            validation_set=validation_set,
            test_set=test_set,
            gpus=gpus,
            gpu_memory_limit=gpu_memory_limit,
            output_directory=output_directory,
            experiment_name=experiment_name,
            random_seed=random_seed,
            resume=resume,
            accept_changes=accept_changes,
            **kwargs,
        )
        return self.run(SweepRun(spec, began))

    def run(self, sweep: SweepRun) -> list[dict[str, Any]]:
        """Give a sweep this executor's workers."""
        self._latest = sweep
        with self._open_workers(sweep.spec) as workers:
            return sweep.run(workers)

    def survey(self, config: Mapping[str, Any], **arguments: Any) -> Findings:
        """Start the program as it is written, and see what it has. See `execute` for arguments."""
        spec = self._spec(config, **arguments)
        spec = dataclasses.replace(spec, job=dataclasses.replace(spec.job, is_survey=True))
        with self._open_workers(spec) as workers:
            return survey(spec, workers)

    def _spec(
        self,
        config: Mapping[str, Any],
        *,
        dataset: Any = None,
        training_set: Any = None,
        validation_set: Any = None,
        test_set: Any = None,
        gpus: Gpus = None,
        gpu_memory_limit: float | None = None,
        output_directory: str | os.PathLike[str] = "results",
        experiment_name: str = "hyperopt",
        random_seed: int | None = None,
        resume: Resume = False,
        accept_changes: bool = False,
        **kwargs: Any,
    ) -> SweepSpec:
        base = trial_config(config, random_seed)
        section = self._section(config) | known_keys(kwargs, (*EXECUTE_KEYS, *ARGUMENTS))
        resume = section.get("model_resume_path") or resume
        if not resume and self.hyperopt_sampler and self.hyperopt_sampler.finished():
            raise ConfigError("The sampler has handed out all of its samples; make a new one.")
        if gpu_memory_limit is not None:
            gpu_memory_limit = number(gpu_memory_limit, "gpu_memory_limit", least=1)
        parameters = getattr(self.hyperopt_sampler, "parameters", section.get("parameters"))
        parameters, templates = split_templates(parameters)
        space, settings = self._space(parameters), self._settings(section, parameters)
        with under("hyperopt"):
            constraints = Constraints(section.get("constraints"), space)
            start_with = read_start_with(plain(section.get("start_with"), ("start_with",)), space)
            earlier_values = mapping(section.get("earlier_values") or {}, "earlier_values")
            read_requirements(require := plain(section.get("require") or None, ("require",)))
            repeat = read_repeat(section.get("repeat"))
        settings = dataclasses.replace(
            settings,
            start_with=start_with,
            constraints=constraints.texts,
            require=require,
            repeat=plain(repeat.as_stated(), ("hyperopt", "repeat")) if repeat else None,
        )
        data = read_data(base, dataset, training_set, validation_set, test_set)
        job = Job(
            read_program(base, config.get("function"), data, settings.parameters, templates),
            self._scoring(settings, config),
            read_options(base, section),
            trust_checkpoints=boolean(
                section.get("trust_checkpoints") or False, "trust_checkpoints"
            ),
            torch_settings=_torch_settings(),
        )
        earlier = []
        source = section.get("warm_start")
        if source is not None:
            earlier = earlier_trials(source, space, job.scoring.curve_names, settings)
        return SweepSpec(
            job=job,
            settings=settings,
            parameters=parameters,
            space=space,
            sampler=self.hyperopt_sampler,
            assessor=self.assessor,
            constraints=constraints,
            scouts=boolean(section.get("scouts") or False, "scouts"),
            earlier=earlier,
            earlier_values=plain(earlier_values),
            devices=DeviceRequest.read(gpus, self.gpus_per_trial, job.program.trainer_section),
            gpu_memory_limit=gpu_memory_limit,
            trial_timeout=self.trial_timeout,
            disk_limit=self.disk_limit,
            output_directory=Path(output_directory).expanduser().absolute(),
            name=experiment_name,
            resume=resume,
            accept_changes=accept_changes,
            file=self.sweep_file,
            shared_paths=read_shared_paths(section.get("shared_paths") or []),
        )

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

    def _space(self, parameters: Parameters) -> Space:
        with under("hyperopt"):
            return (read_space if self.hyperopt_sampler is None else space_or_empty)(parameters)

    def _settings(self, section: Mapping[str, Any], parameters: Parameters) -> SweepSettings:
        stated = goals_of(section.get("goal"), self.hyperopt_sampler, self.assessor)
        goal, *other_goals = default_goals(stated, (self.metric, *self.other_metrics))
        limits = SweepLimits.read(section)
        has_limit = limits.budget or limits.time_limit or limits.num_samples
        if not has_limit and never_finishes(self.hyperopt_sampler):
            limits = dataclasses.replace(limits, budget=DEFAULT_BUDGET)
        with under("hyperopt"):
            score: Any = keyword(section.get("score") or "best", ("best", "last"), "score")
        return SweepSettings(
            parameters=plain(without_code(parameters), ("hyperopt", "parameters")),
            goal=goal,
            output_feature=self.output_feature,
            metric=self.metric,
            split=self.split,
            score=score,
            other_metrics=self.other_metrics,
            other_goals=other_goals,
            executor=describe(self, {self.kind: type(self)}),
            **dataclasses.asdict(limits),
        )

    def _scoring(self, settings: SweepSettings, config: Mapping[str, Any]) -> Scoring:
        metric, feature = settings.metric, settings.output_feature
        others = (curve_names(each, feature, "validation") for each in settings.other_metrics)
        is_open = not self.is_metric_named and self.split == "validation"
        may_return = config.get("written_for") in ("hydra", "nni") or (
            "function" in config and may_return_a_value(unwrapped(config["function"]))
        )
        return Scoring(
            curve_names=curve_names(metric, feature, settings.split),
            goal=settings.goal,
            split=settings.split,
            training_names=logged_names(metric, feature, "training"),
            test_names=logged_names(metric, feature, "test"),
            other_metrics=tuple(others),
            horizon_epochs=settings.horizon,
            rule=settings.score,
            is_metric_named=self.is_metric_named,
            is_goal_stated=self.is_goal_stated,
            may_be_returned=is_open and may_return,
        )


def _torch_settings() -> dict[str, Any]:
    """Such as the default type. A caller that has not imported torch has changed none."""
    if "torch" not in sys.modules:
        return {}
    from lightning_hpo.runtime.torch_settings import read_settings

    return read_settings()
