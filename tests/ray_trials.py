"""The user's code in the cluster tests, which copy it to where only the driver can see it."""

import json
import os
import socket
import sys
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
from models import Regressor

from lightning_hpo.runtime.recovery.pacing import Pacer


def _is_after_the_second_epoch(pacer):
    trainer = pacer._trainer
    return trainer.global_step == 2 * trainer.num_training_batches


class Gate(pl.Callback):
    """Has the trial save after its second epoch, and then holds it until a file appears."""

    def __init__(self, path: str):
        self.path = path
        Pacer.is_due = _is_after_the_second_epoch

    def on_train_epoch_start(self, trainer, pl_module):
        print(f"epoch {trainer.current_epoch} on {socket.gethostname()}")
        with Path("own.txt").open("a") as file:
            file.write(str(trainer.current_epoch))
        while trainer.current_epoch == 2 and not Path(self.path).exists():
            time.sleep(0.05)


def train(parameters, callbacks=()):
    if not parameters["model.lr"]:
        os._exit(3)
    torch.set_num_threads(1)  # sums depend on it
    trainer = pl.Trainer(max_epochs=4, logger=False, callbacks=list(callbacks))
    trainer.fit(Regressor(parameters["model.lr"]))


def use_the_cluster(address):
    import pytest
    import ray
    from sweeps import pause_at

    from lightning_hpo import ConfigError, tune

    def sweep(**options):
        rates = {"model.lr": {"type": "category", "values": [0.1, 0.03, 0.01, 0.0]}}
        executor = {"type": "ray", "address": address} | options
        tune(train, rates, "val_loss", sampler="grid", executor=executor, experiment_name="sweep")

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigError, match=r"no Ray answers at .*refused"):
            sweep(address=f"127.0.0.1:{closed.getsockname()[1]}")
    ray.init(address)
    with pytest.raises(ConfigError, match=r"needs 1 CPU and 2 GPUs on one node"):
        sweep(cpus_per_trial=1, gpus_per_trial=2)
    pause_at((1, 3), pytest.MonkeyPatch())
    sweep(cpus_per_trial=0.5, gpus_per_trial=0.5)
    assert ray.is_initialized()


def move_at_each_pause(address):
    import pytest
    from sweeps import pause_at

    from lightning_hpo import tune
    from lightning_hpo.workers.cluster.workers import RayWorkers

    patch, reserve = pytest.MonkeyPatch(), RayWorkers.reserve

    def reserve_the_other_slot(workers, trial_id):
        idle = workers._pool.idle
        if len(idle) < 2:
            return None
        longest_idle = next(iter(idle))
        idle[longest_idle] = idle.pop(longest_idle)
        return reserve(workers, trial_id)

    patch.setattr(RayWorkers, "reserve", reserve_the_other_slot)
    pause_at((1, 3), patch, lets_go=True)
    rates = {"model.lr": {"type": "category", "values": [0.1]}}
    options = {"executor": {"type": "ray", "address": address}, "experiment_name": "sweep"}
    tune(lambda p: train(p, [Gate(".")]), rates, "val_loss", sampler="grid", gpus=-1, **options)


if __name__ == "__main__":
    settings = json.loads(Path(sys.argv[1]).read_text())
    train({"model.lr": float(sys.argv[2].partition("=")[2])}, [Gate(settings["gate"])])
