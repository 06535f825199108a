"""Ordinary ways to keep state while training, and a way to break a training off and go on."""

import collections
import copy
import dataclasses
import enum
import functools
import itertools
import random
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
import torchmetrics
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, random_split

from lightning_hpo.runtime.recovery import Checkpointer, at_safe_points

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
TALLY = {"batches": 0}


class Points(Dataset):
    def __init__(self, size=16):
        self.inputs = torch.linspace(-1, 1, size * 3).reshape(size, 3).cos()
        self.jitter = 0.1

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        point = self.inputs[index]
        return point + self.jitter * torch.randn(3), point.sum(0, keepdim=True)


class Net(pl.LightningModule):
    """Three batches an epoch. Subclasses change the loss through `factor`."""

    loader = {"batch_size": 4, "shuffle": True}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2))
        self.head = nn.Linear(4, 1)
        self.points, self.held_out = random_split(Points(), [12, 4])

    def factor(self):
        return 1.0

    def loss(self, batch):
        return (self.head(self.body(batch[0])) * self.factor() - batch[1]).square().mean()

    def training_step(self, batch, index):
        loss = self.loss(batch)
        self.log("train_loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)

    def train_dataloader(self):
        return DataLoader(self.points, **self.loader)

    def val_dataloader(self):
        return DataLoader(self.held_out, 4)


class Phase(enum.Enum):
    EARLY, LATE = 1, 2


@dataclasses.dataclass(slots=True)
class Record:
    value: float


class Hoarder(Net):
    """State of many types, all of which feeds into the loss."""

    calls = 0

    def __init__(self, decay=0.9):
        super().__init__()
        self.save_hyperparameters()
        self.began = time.time()
        self.phase, self.word = Phase.EARLY, "a"
        self.recent = collections.deque(maxlen=2)
        self.counts = collections.defaultdict(list)
        self.seen = set()
        self.table = np.zeros(3)
        self.frame = pd.DataFrame({"x": [0.0]})
        self.register_buffer("drift", torch.zeros(1), persistent=False)
        self.generators = [np.random.default_rng(), random.Random(), torch.Generator()]
        self.generators[0].bit_generator.state = np.random.PCG64(0).state
        self.generators[1].seed(0)
        self.cycle, self.steps = itertools.cycle([1, 2, 3, 4]), iter(range(99))
        self.mean = torchmetrics.MeanMetric()
        total = 0

        def add():
            nonlocal total
            total += 1
            return total

        self.add = add

    def factor(self):
        type(self).calls += 1
        TALLY["batches"] += 1
        self.recent.append(Record(np.float64(len(self.word))))
        self.counts[self.phase].append(torch.rand(()))
        self.seen.add((self.global_step, self.word))
        self.table[self.global_step % 3] += 1
        self.frame.loc[0, "x"] += 1
        self.drift += 0.1
        self.mean.update(self.global_step)
        terms = [
            *(self.calls, TALLY["batches"], self.add(), next(self.cycle), next(self.steps)),
            *(self.recent[0].value, sum(self.counts[self.phase]), len(self.seen), self.table[0]),
            *(self.frame.x[0], self.drift, self.mean.compute(), self.hparams.decay),
            *(self.generators[0].random(), self.generators[1].random(), np.random.rand()),
            *(torch.rand((), generator=self.generators[2]), random.random()),
        ]
        return 1 + sum(map(float, terms)) / 100

    def on_train_epoch_end(self):
        self.phase, self.word = Phase.LATE, self.word + "a"
        self.hparams.decay *= 0.5
        self.points.dataset.jitter *= 2


class Meddler(Net):
    """Its checkpoint hook would change the training."""

    def __init__(self):
        super().__init__()
        self.saves, self.bank = itertools.count(), torch.zeros(2**15)

    def factor(self):
        return 1 + next(self.saves) / 50 + self.bank[7]

    def on_save_checkpoint(self, checkpoint):
        checkpoint["note"] = (next(self.saves), torch.rand(1), lambda: None)
        self.head.weight.data.mul_(2)
        self.head.bias.data = self.head.bias.data + 1
        self.bank[7] += 1


class Grower(Net):
    """Gains a layer, a hook, a parameter group, and at last another optimiser and scheduler."""

    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            self.body.append(nn.Linear(4, 4))
            self.body.register_forward_hook(lambda _, __, output: output * 0.9)
            self.optimizers().add_param_group({"params": self.body[-1].parameters()})
        if self.current_epoch == 2:
            self.trainer.optimizers = [torch.optim.SGD(self.head.parameters(), 0.1, momentum=0.9)]
            self.schedule = torch.optim.lr_scheduler.LambdaLR(
                self.trainer.optimizers[0], lambda step: 1 / (1 + step)
            )

    def on_train_batch_end(self, *_):
        if hasattr(self, "schedule"):
            self.schedule.step()


class Manual(Net):
    """Its gradients add up across the end of an epoch."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def on_validation_model_zero_grad(self):
        pass

    def training_step(self, batch, index):
        self.manual_backward(super().training_step(batch, index))
        if index == 1:
            self.optimizers().step()
            self.optimizers().zero_grad()


class Scheduled(Net):
    def configure_optimizers(self):
        optimizer, kinds = super().configure_optimizers(), torch.optim.lr_scheduler
        plateau = kinds.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)
        each_step = kinds.ExponentialLR(optimizer, 0.9)
        return [optimizer], [
            {"scheduler": plateau, "monitor": "train_loss_epoch"},
            {"scheduler": each_step, "interval": "step"},
        ]


class Averaging(pl.Callback):
    """It has no `state_dict`, and starts from the weights as training starts."""

    def on_train_start(self, trainer, model):
        self.average = copy.deepcopy(model.head.state_dict())

    def on_train_batch_end(self, trainer, model, *_):
        for name, value in model.head.state_dict().items():
            self.average[name].lerp_(value, 0.3)

    def swap(self, trainer, model):
        if not trainer.sanity_checking:
            own = copy.deepcopy(model.head.state_dict())
            model.head.load_state_dict(self.average)
            self.average = own

    on_validation_start = on_validation_end = swap


class Stream(IterableDataset):
    """It has no length, shuffles through a buffer, and goes on where the last epoch ended."""

    def __init__(self):
        self.points, self.place, self.order = Points(64), 0, random.Random(0)

    def __iter__(self):
        buffer = [self.points[index] for index in range(3)]
        for _ in range(12):
            self.place += 1
            buffer.append(self.points[self.place])
            yield buffer.pop(self.order.randrange(4))


class Streaming(Net):
    def train_dataloader(self):
        return DataLoader(Stream(), 4)


class Bookmarked:
    """A loader that restores its own position."""

    def __init__(self):
        self.points, self.done, self.start = Points(), 0, 0

    def __iter__(self):
        self.done, self.start = self.start, 0
        while self.done < 3:
            self.done += 1
            with Path("reads").open("a") as file:
                file.write("x")
            inputs = self.points.inputs[self.done :: 4]
            yield inputs, inputs.sum(1, keepdim=True)

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


class Bookmarking(Net):
    def train_dataloader(self):
        return Bookmarked()


class Resampling(Net):
    def train_dataloader(self):
        chosen = Subset(self.points, torch.randperm(12)[: 12 - 2 * self.current_epoch].tolist())
        return DataLoader(chosen, 4, shuffle=True)


class TwoSources(Net):
    def train_dataloader(self):
        return [DataLoader(self.points, 4, shuffle=True), DataLoader(Points(8), 4, shuffle=True)]

    def training_step(self, batch, index):
        return super().training_step(batch[0], index) + self.loss(batch[1])


class WithWorker(Net):
    loader = Net.loader | {"num_workers": 1}


class OwnGenerator(Net):
    def train_dataloader(self):
        return DataLoader(self.points, generator=torch.Generator().manual_seed(3), **self.loader)


def case(model=Net, *callbacks, **trainer):
    return model, callbacks, trainer


CASES = {
    "state of many types": case(Hoarder),
    "a hook with side effects": case(Meddler),
    "a model that grows": case(Grower),
    "manual optimisation": case(Manual),
    "schedulers": case(Scheduled, num_sanity_val_steps=0, check_val_every_n_epoch=2),
    "an average in a callback": case(Net, Averaging),
    "stochastic weight averaging": case(
        Net, functools.partial(pl.callbacks.StochasticWeightAveraging, 0.1, 2, device="cpu")
    ),
    "accumulation": case(
        Net, functools.partial(pl.callbacks.GradientAccumulationScheduler, {0: 2, 2: 3})
    ),
    "steps": case(max_epochs=-1, max_steps=11, val_check_interval=2, check_val_every_n_epoch=None),
    "a stream": case(Streaming, val_check_interval=2),
    "a loader with a state_dict": case(Bookmarking),
    "reloaded loaders": case(Resampling, reload_dataloaders_every_n_epochs=2),
    "two loaders": case(TwoSources),
    "loader workers": case(WithWorker, max_epochs=2),
    "the loader's generator": case(OwnGenerator, precision="bf16-mixed"),
    "a learning-rate finder": case(
        Scheduled,
        functools.partial(pl.callbacks.LearningRateFinder, num_training_steps=2, update_attr=False),
    ),
    "Lightning's own extras": case(
        Net,
        pl.callbacks.LearningRateMonitor,
        functools.partial(pl.callbacks.EarlyStopping, "val_loss", min_delta=9, patience=3),
        functools.partial(pl.callbacks.ModelCheckpoint, monitor="val_loss", save_last=True),
        max_time={"hours": 1},
        logger=True,
        enable_checkpointing=True,
        enable_progress_bar=True,
        enable_model_summary=True,
    ),
}


class BrokenOff(BaseException):
    pass


class Recorder(pl.Callback):
    """Stands for the sweep's own callback, which is not fingerprinted."""

    __module__ = "lightning_hpo.recorder"

    def __init__(self, at_safe_point):
        self.values, self._at_safe_point = [], at_safe_point

    def setup(self, trainer, model, stage):
        at_safe_points(trainer, lambda: self in trainer.callbacks and self._at_safe_point())

    def on_validation_end(self, trainer, model):
        if not trainer.sanity_checking:
            self.values.append({k: v.item() for k, v in trainer.callback_metrics.items()})

    on_train_epoch_end = on_validation_end

    def state_dict(self):
        return {"values": self.values}

    def load_state_dict(self, state):
        self.values = state["values"]


@dataclasses.dataclass
class Training:
    """Each `run` stands for a process, which goes through the user's code from its first line."""

    case: tuple
    trust: bool = False
    accept_unreadable: bool = False
    path: Path = Path("resume.ckpt")
    unreadable: list | None = None

    def run(self, leave_after=(), resume=False):
        """All that was logged and the last weights, or None if it saved and left."""
        model_class, callbacks, options = self.case
        pl.seed_everything(0, verbose=False)
        TALLY["batches"] = Hoarder.calls = 0

        def at_safe_point():
            if trainer.fit_loop.total_batch_idx + 1 in leave_after:
                checkpointer.save(self.path)
                raise BrokenOff

        recorder, model = Recorder(at_safe_point), model_class()
        callbacks = [*(make() for make in callbacks), recorder]
        self.trainer = trainer = pl.Trainer(
            callbacks=callbacks, **QUIET | {"max_epochs": 4} | options
        )
        checkpointer = Checkpointer(trainer, self.trust)
        try:
            if resume:
                checkpointer.resume(
                    self.path,
                    lambda path: trainer.fit(model, ckpt_path=path),
                    self.accept_unreadable,
                    lambda names: setattr(self, "unreadable", names),
                )
            else:
                trainer.fit(model)
        except BrokenOff:
            return None
        return recorder.values, {name: each.tolist() for name, each in model.state_dict().items()}

    def run_in_pieces(self, leave_after):
        result, self.pieces = self.run(leave_after), 1
        while result is None:
            result, self.pieces = self.run(leave_after, resume=True), self.pieces + 1
        return result
