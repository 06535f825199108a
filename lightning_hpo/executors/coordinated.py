"""The executors that train Lightning models from a config."""

from __future__ import annotations

import dataclasses
import os
import sys
import time
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from lightning_hpo.assessors import Assessor, assessor_registry
from lightning_hpo.checks import integer, keyword, known_keys, mapping, number
from lightning_hpo.errors import ConfigError
from lightning_hpo.executors import preflight
from lightning_hpo.executors.base import HyperoptExecutor
from lightning_hpo.executors.devices import DeviceRequest, Gpus, Host
from lightning_hpo.executors.local import LocalWorkers
from lightning_hpo.executors.packing import Packer
from lightning_hpo.executors.pool import Pool
from lightning_hpo.executors.programs import pickled_code, trial_config
from lightning_hpo.executors.progress import describe_workers, say
from lightning_hpo.executors.resuming import folder_for
from lightning_hpo.executors.settings import (
    LIMIT_KEYS,
    Limits,
    describe,
    duration,
    metric_names,
    plain,
)
from lightning_hpo.executors.sweep import Sweep, explaining_disk_trouble
from lightning_hpo.executors.warm_start import earlier_configurations
from lightning_hpo.executors.workers import InlineWorkers, Workers
from lightning_hpo.goal import parse_goal
from lightning_hpo.samplers import HyperoptSampler, sampler_registry
from lightning_hpo.space import read_space
from lightning_hpo.study import Study
from lightning_hpo.training.messages import Job

DEFAULT_BUDGET = 10.0
# Ludwig's arguments that have no meaning for a Lightning model.
_IGNORED_ARGUMENTS = (
    *("skip_save_processed_input", "skip_save_unprocessed_output", "skip_save_predictions"),
    *("use_horovod", "debug"),
)


class CoordinatedExecutor(HyperoptExecutor):
    """Runs a study through the coordinator. A subclass says where the workers are.

    With `hyperopt_sampler=None`, the default search runs on the `parameters` and `goal` of the
    config's `hyperopt` section.
    """

    num_workers: int | None = None
    gpus_per_trial: int | None = None
    trial_timeout: float | None = None

    def __init__(
        self,
        hyperopt_sampler: HyperoptSampler | None,
        output_feature: str,
        metric: str,
        split: str,
        assessor: Assessor | str | None = None,
        disk_limit: float | None = None,
    ) -> None:
        split = keyword(split, ["validation"], "split")
        super().__init__(hyperopt_sampler, output_feature, metric, split)  # type: ignore[arg-type]
        self.assessor = assessor
        self.disk_limit = None if disk_limit is None else number(disk_limit, "disk_limit", least=0)
        self.folder: Path | None = None  # the latest sweep's

    @abstractmethod
    def _start_workers(self) -> Workers: ...

    def _require_able(self, config: Mapping[str, Any], ranks: int) -> None:
        """Refuse trials that these workers cannot run."""

    def execute(
        self,
        config: Mapping[str, Any],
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
            gpus: Device indices. None is all that are visible, and -1 the CPU.
            gpu_memory_limit: MB for each trial on each of its devices.
            random_seed: For the sampler and every trial. By default `seed_everything`, or 42.
            resume: True goes on with the newest sweep of this name; a path names the folder.
            kwargs: `budget`, `time_limit`, `num_samples`, `horizon` and `warm_start`, which
                override those in the config's `hyperopt` section.
        """
        began = time.monotonic()
        base = trial_config(config, random_seed)
        section = mapping(config.get("hyperopt") or {}, "hyperopt")
        section |= known_keys(kwargs, (*LIMIT_KEYS, "warm_start", *_IGNORED_ARGUMENTS))
        limits = self._limits(section)
        parameters: Any = getattr(self.hyperopt_sampler, "parameters", section.get("parameters"))
        probes = preflight.probes(parameters, required=self.hyperopt_sampler is None)
        if not resume and self.hyperopt_sampler and self.hyperopt_sampler.finished():
            raise ConfigError("The sampler has handed out all of its samples; make a new one.")
        if gpu_memory_limit is not None:
            gpu_memory_limit = number(gpu_memory_limit, "gpu_memory_limit", least=1)
        request = DeviceRequest.read(gpus, self.gpus_per_trial, base.get("trainer", {}))
        plain_parameters = plain(parameters, ("hyperopt", "parameters"))
        code = pickled_code(config.get("function"), [base, plain_parameters])
        names = metric_names(self.metric, self.output_feature)
        job = Job(base, names, limits.horizon, tuple(sys.path), code)
        earlier = []
        if (source := section.get("warm_start")) is not None:
            goal = getattr(self.hyperopt_sampler, "goal", section.get("goal") or "minimize")
            earlier = earlier_configurations(
                source, read_space(parameters), names, parse_goal(goal)
            )

        with closing(self._start_workers()) as workers:
            groups = request.groups(preflight.find_gpus(workers, job, request.indices))
            ranks = len(groups[0]) if groups else request.per_trial or 1
            self._require_able(base, ranks)
            packer = Packer(groups, Host.here(), ranks, self.num_workers, gpu_memory_limit)
            pool = Pool(workers, packer, job, 1 if "command" in base else ranks)
            checked = preflight.check(pool, probes)
            study = Study(
                parameters,
                section.get("goal"),
                base["seed_everything"],
                self.hyperopt_sampler,
                self.assessor,
                limits.budget,
                num_samples=limits.num_samples,
                first=checked.own_parameters,
                earlier=earlier,
            )
            header = {
                "name": experiment_name,
                "config": pool.job.config,
                "hyperopt": self._describe(study, plain_parameters, limits),
                "ranks": ranks,
                "defaults": checked.defaults,
                "source": checked.source_digest,
            }
            parent = Path(output_directory).expanduser().absolute()
            with explaining_disk_trouble(parent):
                self.folder = folder_for(parent, experiment_name, resume)
            say(f"{describe_workers(packer, ranks)}\nWriting to {self.folder}")
            with explaining_disk_trouble(self.folder):
                sweep = Sweep(study, pool, self.folder, header, began)
                return sweep.run(self.trial_timeout, self.disk_limit)

    def _limits(self, section: Mapping[str, Any]) -> Limits:
        limits = Limits.read(section)
        sampler = self.hyperopt_sampler
        is_endless = sampler is None or getattr(sampler, "num_samples", 0) is None
        if is_endless and not (limits.budget or limits.time_limit or limits.num_samples):
            return dataclasses.replace(limits, budget=DEFAULT_BUDGET)
        return limits

    def _describe(self, study: Study, parameters: Any, limits: Limits) -> dict[str, Any]:
        return {
            "parameters": parameters,
            "goal": study.goal,
            "output_feature": self.output_feature,
            "metric": self.metric,
            "split": self.split,
            "sampler": describe(study.sampler, sampler_registry),
            "assessor": study.assessor and describe(study.assessor, assessor_registry),
            "executor": describe(self, {"lightning": LightningExecutor, "serial": SerialExecutor}),
            **dataclasses.asdict(limits),
        }


class SerialExecutor(CoordinatedExecutor):
    """Trains one trial at a time in this process, with its output on the terminal."""

    num_workers = 1

    def _start_workers(self) -> Workers:
        return InlineWorkers()

    def _require_able(self, config: Mapping[str, Any], ranks: int) -> None:
        if "command" in config:
            problem = "a command needs a process of its own. Use {type: lightning, num_workers: 1}."
            raise ConfigError(problem, ("hyperopt", "executor"))
        if ranks > 1:
            problem = "the serial executor trains on one device. Use the lightning executor."
            raise ConfigError(problem, ("trainer", "devices"))


class LightningExecutor(CoordinatedExecutor):
    """Trains several trials at a time, in warm worker processes on this machine.

    Args:
        assessor: Stops or pauses trials. With a sampler and no assessor, all train to their end.
        num_workers: Trials at a time, in all. By default, as many as the machine can keep busy.
        gpus_per_trial: Above 1, each trial runs DDP.
        trial_timeout: Seconds, or text such as "2h", after which a trial fails.
        disk_limit: MB for paused trials' checkpoints. By default a quarter of the free space.
        start_method: "fork" (the default on Linux) or "spawn".
    """

    def __init__(
        self,
        hyperopt_sampler: HyperoptSampler | None,
        output_feature: str,
        metric: str,
        split: str,
        assessor: Assessor | str | None = None,
        num_workers: int | None = None,
        gpus_per_trial: int | None = None,
        trial_timeout: float | str | None = None,
        disk_limit: float | None = None,
        start_method: str | None = None,
    ) -> None:
        super().__init__(hyperopt_sampler, output_feature, metric, split, assessor, disk_limit)
        if num_workers is not None:
            self.num_workers = integer(num_workers, "num_workers", least=1)
        if gpus_per_trial is not None:
            self.gpus_per_trial = integer(gpus_per_trial, "gpus_per_trial", least=1)
        if trial_timeout is not None:
            self.trial_timeout = duration(trial_timeout, "trial_timeout")
        methods = ("fork", "spawn") if sys.platform == "linux" else ("spawn",)
        self.start_method = keyword(start_method or methods[0], methods, "start_method")

    def _start_workers(self) -> Workers:
        return LocalWorkers(self.start_method)
