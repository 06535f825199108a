"""Carries out a coordinator's requests, one after another, in this process."""

from __future__ import annotations

import gc
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from filelock import FileLock
from pytorch_lightning import Trainer

from lightning_hpo.errors import ConfigError
from lightning_hpo.overrides import merged
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.files import disk_trouble
from lightning_hpo.training import cuda, outputs, private, saving
from lightning_hpo.training.build import Builder
from lightning_hpo.training.check import check
from lightning_hpo.training.isolation import restored_settings
from lightning_hpo.training.messages import (
    Began,
    Check,
    Checked,
    Ended,
    FindGpus,
    FoundGpus,
    Job,
    Outcome,
    Request,
    Seat,
    Train,
    WarmUp,
)
from lightning_hpo.training.namespaces import in_each, overrides_hook
from lightning_hpo.training.trial_callback import TrialCallback


class Runner:
    """`tell` passes a message to the coordinator and, for a `Report`, returns its `Verdict`."""

    def __init__(self, job: Job, seat: Seat, tell: Callable[[Any], Any]) -> None:
        self._job, self._seat, self._tell = job, seat, tell
        if seat.visible_devices is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = seat.visible_devices
        self._builder = Builder()
        self.meter = cuda.Meter(seat.cuda_devices[seat.rank]) if seat.cuda_devices else None
        self._last_save_seconds = 0.0
        sys.path[:0] = [path for path in job.import_paths if path not in sys.path]

    def serve(self, request: Request) -> FoundGpus | Checked | ConfigError | Ended | None:
        if isinstance(request, FindGpus):
            return cuda.find_gpus(request.indices)
        if isinstance(request, WarmUp):
            with suppress(Exception, SystemExit):
                vars(sys.modules["__main__"]).update(pickle.loads(self._job.pickled_main))
                self._builder.parse(self._job.config)
            return None
        if isinstance(request, Check):
            try:
                return check(self._builder, self._job.config, request.probes)
            except ConfigError as error:
                return error
        self._tell(Began())
        try:
            ended = self._train(request)
        except (Exception, SystemExit) as error:
            ended = self._diagnose(error, request)
        if self.meter is not None:
            gc.collect()  # the model and its Trainer refer to each other
            self.meter.release()
        return ended

    def _train(self, task: Train) -> Ended:
        began = time.monotonic() - (self._last_save_seconds if task.resume_step else 0.0)
        checkpoint = path = None
        if task.resume_step is not None:
            path = TrialFiles(task.directory).checkpoint("resume", task.resume_step)
            try:
                checkpoint = saving.load(path)
            except Exception as error:
                return Ended(Outcome.UNREADABLE_CHECKPOINT, str(error))
        config = self._config_for(task)
        # Outside `restored_settings`, since what a module sets on import is meant for every trial.
        parsed = self._builder.parse(config)
        with restored_settings():
            torch.set_num_threads(task.threads)
            if self.meter is not None:
                self.meter.begin(task.memory_mb)
            if self._seat.ranks > 1:
                os.environ["LOCAL_RANK"] = str(self._seat.rank)
            trainer, model, data = self._builder.build(config, parsed)
            callback = TrialCallback(self._job, task, self._tell, self.meter, began)
            trainer.callbacks.insert(0, callback)  # type: ignore[attr-defined]
            self._join_ranks(trainer)
            prepares = any(overrides_hook(each, "prepare_data") for each in (model, data) if each)
            if prepares and self._seat.rank == 0:
                private.guard_prepare_data(trainer, FileLock(task.sweep_directory / "data.lock"))
            if checkpoint is not None:
                saving.resume_from(trainer, checkpoint)
                del checkpoint
            trainer.fit(model, datamodule=data, ckpt_path=path)
        self._last_save_seconds = callback.save_seconds or self._last_save_seconds
        if not callback.history:
            problem = f"Training ended before {callback.monitor!r} was logged once."
            return Ended(Outcome.FAILED, problem)
        return Ended(Outcome.PAUSED if callback.paused else Outcome.FINISHED)

    def _config_for(self, task: Train) -> dict[str, Any]:
        config = merged(self._job.config, task.parameters)
        outputs.separate_folders(config, task)
        trainer, seat = config["trainer"], self._seat
        if seat.cuda_devices:
            trainer.update(accelerator="cuda", devices=list(seat.cuda_devices))
        else:
            is_other = trainer.get("accelerator") not in (None, "auto", "gpu", "cuda")
            trainer.update(accelerator=trainer["accelerator"] if is_other else "cpu")
            trainer.update(devices=seat.ranks)
        return config

    def _join_ranks(self, trainer: Trainer) -> None:
        if not isinstance(trainer.strategy, in_each("strategies.DDPStrategy")):
            return
        private.use_existing_ranks(trainer)
        if not torch.distributed.is_initialized():
            # Through a file and loopback, since torch's own store listens on every interface.
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ[variable] = "lo0" if sys.platform == "darwin" else "lo"
            seat = self._seat
            distributed: Any = torch.distributed
            if seat.rendezvous is None:
                store = distributed.HashStore()
            else:
                store = distributed.FileStore(seat.rendezvous, seat.ranks)
            backend = trainer.strategy.process_group_backend  # type: ignore[attr-defined]
            backend = backend or ("nccl" if seat.cuda_devices else "gloo")
            distributed.init_process_group(
                backend, store=store, rank=seat.rank, world_size=seat.ranks
            )

    def _diagnose(self, error: BaseException, task: Train) -> Ended:
        text = "".join(traceback.format_exception(error))
        if isinstance(error, in_each("utilities.exceptions.SIGTERMException")):
            return Ended(Outcome.KILLED, "The worker was sent SIGTERM.", worn_out=True)
        if trouble := disk_trouble(error, task.sweep_directory):
            return Ended(Outcome.DISK_TROUBLE, str(trouble), worn_out=True)
        if isinstance(error, ConfigError):
            return Ended(Outcome.MISCONFIGURED, str(error), worn_out=self._seat.ranks > 1)
        if self.meter is not None and cuda.is_out_of_memory(error):
            usage = None
            with suppress(RuntimeError):
                usage = self.meter.read()
            return Ended(Outcome.OUT_OF_MEMORY, text, usage, worn_out=True)
        # Other ranks may be stuck waiting for this one, and a CUDA error spoils the context.
        return Ended(Outcome.FAILED, text, worn_out=self._seat.ranks > 1 or "CUDA" in text)
