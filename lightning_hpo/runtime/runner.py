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
from functools import partial
from typing import Any

from pytorch_lightning import seed_everything

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.overrides import merged
from lightning_hpo.runtime import cuda, given
from lightning_hpo.runtime.build import Builder
from lightning_hpo.runtime.check import check, describe_command, require_test_step
from lightning_hpo.runtime.hosting import Host
from lightning_hpo.runtime.isolation import restored_settings
from lightning_hpo.runtime.messages import (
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
from lightning_hpo.runtime.scripts import ScriptRunner
from lightning_hpo.runtime.session import Session


class Runner:
    """`tell` passes a message to the coordinator and, for a `Report`, returns its `Verdict`."""

    def __init__(self, job: Job, seat: Seat, tell: Callable[[Any], Any]) -> None:
        self._job, self._seat, self._tell = job, seat, tell
        if seat.visible_devices is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = seat.visible_devices
        self._builder = Builder()
        self._script = ScriptRunner(job, seat, tell) if "command" in job.config else None
        self.meter = None
        if seat.cuda_devices and self._script is None:
            self.meter = cuda.Meter(seat.cuda_devices[seat.rank])
        self._last_save_seconds = 0.0
        sys.path[:0] = [path for path in job.import_paths if path not in sys.path]

    def serve(self, request: Request) -> FoundGpus | Checked | ConfigError | Ended | None:
        if isinstance(request, WarmUp):
            with suppress(Exception, SystemExit):
                self._warm_up()
            return None
        if not isinstance(request, Train):
            return self._answer(request)
        self._tell(Began())
        ended = self._train(request) if self._script is None else self._script.train(request)
        if self.meter is not None and not ended.worn_out:
            gc.collect()  # the model and its Trainer refer to each other
            self.meter.release()
        return ended

    def _answer(self, request: FindGpus | Check) -> FoundGpus | Checked | ConfigError | Ended:
        try:
            if isinstance(request, FindGpus):
                return cuda.find_gpus(request.indices)
            if "model" in self._job.config:
                checked = check(self._builder, self._job.config, request.probes)
                if self._job.scoring.split == "test":
                    require_test_step(self._job.config)
                return checked
            return describe_command(self._job.config.get("command", []))
        except ConfigError as error:
            return error
        except Exception:
            return Ended(Outcome.FAILED, traceback.format_exc())

    def _warm_up(self) -> None:
        if self._script is not None:
            return self._script.warm_up()
        self._unpickle()
        if "model" in self._job.config:
            self._builder.parse(self._job.config)

    def _unpickle(self) -> Any:
        """The function or the data. Classes go into `__main__`, where checkpoints name them."""
        sent, _, names = pickle.loads(self._job.pickled_code)
        if self._seat.visible_devices is not None:  # or else this is the user's own process
            vars(sys.modules["__main__"]).update(names)
        return sent

    def _train(self, task: Train) -> Ended:
        began = time.monotonic() - (self._last_save_seconds if task.resume_step else 0.0)
        session = Session(self._job, task, self._seat, self._tell, self.meter, began)
        try:
            if "model" in self._job.config:
                self._fit_config(session)
            else:
                self._call_function(session)
        except (Exception, SystemExit) as error:
            return session.close(error)
        self._last_save_seconds = session.save_seconds or self._last_save_seconds
        return session.close()

    def _call_function(self, session: Session) -> None:
        # Anew for each trial, so that none sees what another did to the function's closure.
        function = self._unpickle()
        with restored_settings():
            session.set_limits()
            seed_everything(self._job.config["seed_everything"], verbose=False)
            Host(session).run(lambda: function(session.task.parameters))

    def _fit_config(self, session: Session) -> None:
        config = self._config_for(session.task)
        # Outside `restored_settings`, since what a module sets on import is meant for every trial.
        parsed = self._builder.parse(config)
        arguments = self._unpickle()
        with restored_settings():
            session.set_limits()
            trainer, model, data = self._builder.build(config, parsed)
            session.make_room_for(trainer)
            if path := self._job.options.model_load_path:
                given.load_initial_weights(model, path)
            fit = partial(trainer.fit, model, **given.data_for_fit(arguments, data))
            session.fit(trainer, lambda path: fit(ckpt_path=path))
            if session.awaits_test:
                test = partial(trainer.test, model, **given.data_for_test(arguments, data))
                session.test_best_weights(trainer, test)

    def _config_for(self, task: Train) -> dict[str, Any]:
        config = merged(self._job.config, task.parameters)
        trainer, seat = config["trainer"], self._seat
        if self._job.options.skip_save_log:
            trainer["logger"] = False
        if seat.cuda_devices:
            trainer.update(accelerator="cuda", devices=list(seat.cuda_devices))
        else:
            is_other = trainer.get("accelerator") not in (None, "auto", "gpu", "cuda")
            trainer.update(accelerator=trainer["accelerator"] if is_other else "cpu")
            trainer.update(devices=seat.ranks)
        return config
