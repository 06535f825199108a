"""The models. Each writes down its own scores, so all contestants are measured alike."""

import functools
import math

import lightning.pytorch as pl
import torch
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from benchmarks.race import data, record, resnet
from benchmarks.race.loop import NoisyLoop
from benchmarks.race.spaces import DROPOUT, linear_range, log_range, options

EPOCHS = 25
QUIET = {
    "accelerator": "cpu",
    "num_sanity_val_steps": 0,
    **dict.fromkeys(["logger", "enable_checkpointing"], False),
    **dict.fromkeys(["enable_progress_bar", "enable_model_summary"], False),
}
TRAINER = {"max_epochs": EPOCHS, **QUIET}


class Reporter(pl.Callback):
    def __init__(self, report):
        self.report = report

    def on_validation_end(self, trainer, pl_module):
        self.report(float(trainer.callback_metrics["val_loss"]))


class Task(pl.LightningModule):
    validations = EPOCHS  # in a full training
    trainer_options = TRAINER
    # The step that Optuna gets with the first validation. Its Lightning callback gives the epoch,
    # from 0, so that ASHA first prunes after the second. A task with few validations counts from 1.
    first_step = 0

    @classmethod
    def train_once(cls, parameters, seed, report):
        """For the peers. Calls `report` with each validation loss."""
        pl.seed_everything(seed)
        pl.Trainer(callbacks=[Reporter(report)], **cls.trainer_options).fit(cls(**parameters))

    def setup(self, stage):
        self.splits = data.cached(type(self).__name__)

    def validation_index(self):
        return self.current_epoch

    def train_dataloader(self):
        rows = TensorDataset(*self.splits[0])
        batches = BatchSampler(RandomSampler(rows), self.hparams.batch_size, drop_last=True)
        return DataLoader(rows, batch_size=None, sampler=batches)

    def val_dataloader(self):
        return DataLoader(self.splits[1:2], batch_size=None)

    def loss(self, inputs, targets):
        return functional.cross_entropy(self.layers(inputs).flatten(0, -2), targets.flatten())

    def training_step(self, batch):
        return self.loss(*batch)

    def validation_step(self, batch):
        """The test loss goes to the race's record only; no search sees it."""
        loss = self.loss(*batch)
        self.log("val_loss", loss, batch_size=1)
        record.write(self.validation_index(), float(loss), lambda: self.loss(*self.splits[2]))


class Mlp(Task):
    """Regression on a table, with a constant learning rate."""

    load_data = data.diamonds
    space = (
        ("lr", log_range(1e-4, 1e-1)),
        ("weight_decay", log_range(1e-5, 1.0)),
        ("width", log_range(16, 256, "int")),
        ("depth", linear_range(1, 4, "int")),
        ("dropout", DROPOUT),
        ("batch_size", log_range(128, 1024, "int")),
        ("activation", options("ReLU", "GELU", "Tanh")),
    )

    def __init__(
        self,
        lr: float = 1e-3,
        weight_decay: float = 1e-2,
        width: int = 64,
        depth: int = 2,
        dropout: float = 0.1,
        batch_size: int = 256,
        activation: str = "ReLU",
    ):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential()
        for inputs in [26, *[width] * (depth - 1)]:
            self.layers.extend(
                [nn.Linear(inputs, width), getattr(nn, activation)(), nn.Dropout(dropout)]
            )
        self.layers.append(nn.Linear(width, 1))

    def loss(self, inputs, targets):
        return functional.mse_loss(self.layers(inputs), targets)

    def configure_optimizers(self):
        return torch.optim.AdamW(
            self.parameters(), self.hparams.lr, weight_decay=self.hparams.weight_decay
        )


class Cnn(Task):
    """Image classification, with SGD on a cosine schedule."""

    load_data = data.digits
    space = (
        ("lr", log_range(1e-3, 1.0)),
        ("momentum", linear_range(0.0, 0.99)),
        ("weight_decay", log_range(1e-6, 1e-1)),
        ("channels", log_range(4, 24, "int")),
        ("dropout", DROPOUT),
        ("batch_size", log_range(64, 512, "int")),
    )

    def __init__(
        self,
        lr: float = 1e-2,
        momentum: float = 0.9,
        weight_decay: float = 1e-4,
        channels: int = 8,
        dropout: float = 0.1,
        batch_size: int = 128,
    ):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential()
        for inputs, outputs, stride in [
            (1, channels, 1),
            (channels, 2 * channels, 2),
            (2 * channels, 2 * channels, 2),
        ]:
            convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=int(inputs > 1))
            self.layers.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
        self.layers.extend([nn.Flatten(), nn.Dropout(dropout), nn.Linear(50 * channels, 10)])

    def configure_optimizers(self):
        given = self.hparams
        sgd = torch.optim.SGD(
            self.parameters(), given.lr, given.momentum, weight_decay=given.weight_decay
        )
        return [sgd], [lr_scheduler.CosineAnnealingLR(sgd, EPOCHS)]


class CausalBlock(nn.TransformerEncoderLayer):
    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], device=tokens.device)
        return super().forward(tokens, mask, is_causal=True)


class Positions(nn.Module):
    def __init__(self, width, context=data.CONTEXT):
        super().__init__()
        self.offsets = nn.Parameter(torch.randn(context, width))

    def forward(self, tokens):
        return tokens + self.offsets


class Transformer(Task):
    """A character model, with a warm-up and then a decay of the learning rate."""

    load_data = data.text
    space = (
        ("lr", log_range(1e-4, 1e-1)),
        ("warm_up", linear_range(0.02, 0.5)),
        ("weight_decay", log_range(1e-4, 1.0)),
        ("head_width", linear_range(8, 24, "int")),
        ("dropout", DROPOUT),
        ("batch_size", log_range(16, 128, "int")),
    )

    def __init__(
        self,
        lr: float = 1e-3,
        warm_up: float = 0.1,
        weight_decay: float = 1e-2,
        head_width: int = 16,
        dropout: float = 0.1,
        batch_size: int = 32,
    ):
        super().__init__()
        self.save_hyperparameters()
        width = 2 * head_width
        self.layers = nn.Sequential(
            nn.Embedding(128, width),
            Positions(width),
            CausalBlock(width, 2, 2 * width, 0.0, batch_first=True, norm_first=True),
            nn.LayerNorm(width),
            nn.Dropout(dropout),
            nn.Linear(width, 128),
        )

    def configure_optimizers(self):
        given, steps = self.hparams, self.trainer.estimated_stepping_batches
        adam = torch.optim.AdamW(self.parameters(), given.lr, weight_decay=given.weight_decay)
        cycle = lr_scheduler.OneCycleLR(adam, given.lr, steps, pct_start=given.warm_up)
        return [adam], [{"scheduler": cycle, "interval": "step"}]


def warm_up_and_decay(optimizer, steps, warm_up, decay):
    """The rate rises for the share `warm_up` of the steps, then follows `decay` from 0 to 1."""
    rising = max(1, round(warm_up * steps))

    def factor(step):
        if step < rising:
            return (step + 1) / rising
        return decay((step - rising) / (steps - rising))

    schedule = lr_scheduler.LambdaLR(optimizer, factor)
    return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class FineTune(Task):
    """Three epochs on the third stage of a pretrained ResNet-18, under a new head."""

    validations = 3
    first_step = 1
    trainer_options = QUIET | {"max_epochs": validations}
    load_data = data.digit_features
    space = (
        ("lr", log_range(1e-5, 1e-2)),
        ("head_lr", log_range(1e-4, 1e-1)),
        ("warm_up", linear_range(0.0, 0.3)),
        ("weight_decay", log_range(1e-4, 0.3)),
        ("dropout", DROPOUT),
        ("batch_size", options(16, 32, 64)),
    )

    def __init__(
        self,
        lr: float = 1e-4,
        head_lr: float = 1e-3,
        warm_up: float = 0.1,
        weight_decay: float = 1e-2,
        dropout: float = 0.1,
        batch_size: int = 32,
    ):
        super().__init__()
        self.save_hyperparameters()
        head = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout), nn.Linear(256, 10)
        )
        self.layers = nn.Sequential(resnet.stage(128, 256), head)

    def setup(self, stage):
        cached = data.cached(type(self).__name__)
        self.splits = cached["splits"]
        self.layers[0].load_state_dict(cached["weights"])

    def configure_optimizers(self):
        given, (body, head) = self.hparams, self.layers
        groups = [{"params": body.parameters()}, {"params": head.parameters(), "lr": given.head_lr}]
        adam = torch.optim.AdamW(groups, given.lr, weight_decay=given.weight_decay)
        steps = self.trainer.estimated_stepping_batches
        return warm_up_and_decay(adam, steps, given.warm_up, lambda done: 1 - done)


class LanguageModel(Task):
    """A character model of source code, which ends at `max_steps`, within its first epoch."""

    validations = 5
    first_step = 1
    interval = 80  # steps between validations
    trainer_options = QUIET | {
        "max_steps": validations * interval,
        "val_check_interval": interval,
        "gradient_clip_val": 1.0,
    }
    load_data = data.source_code
    space = (
        ("lr", log_range(1e-4, 1e-1)),
        ("warm_up", linear_range(0.0, 0.3)),
        ("weight_decay", log_range(1e-3, 1.0)),
        ("beta2", linear_range(0.9, 0.999)),
        ("width", options(32, 48, 64)),
        ("depth", linear_range(1, 3, "int")),
    )

    def __init__(
        self,
        lr: float = 1e-3,
        warm_up: float = 0.05,
        weight_decay: float = 0.1,
        beta2: float = 0.95,
        width: int = 48,
        depth: int = 2,
    ):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Embedding(128, width), Positions(width, data.CODE_CONTEXT))
        for embedding in self.layers.parameters():
            nn.init.normal_(embedding, std=0.02)  # as in GPT-2
        for _ in range(depth):
            self.layers.append(
                CausalBlock(width, width // 16, 4 * width, 0.0, batch_first=True, norm_first=True)
            )
        self.layers.extend([nn.LayerNorm(width), nn.Linear(width, 128)])

    def train_dataloader(self):
        return DataLoader(TensorDataset(*self.splits[0]), batch_size=12, shuffle=True)

    def validation_index(self):
        return self.global_step // self.interval - 1

    def configure_optimizers(self):
        given = self.hparams
        adam = torch.optim.AdamW(
            self.parameters(), given.lr, (0.9, given.beta2), weight_decay=given.weight_decay
        )

        def cosine_to_a_tenth(done):
            return 0.55 + 0.45 * math.cos(math.pi * done)

        return warm_up_and_decay(adam, self.trainer.max_steps, given.warm_up, cosine_to_a_tenth)


class SlowCnn(Cnn):
    """With a default learning rate that is 100 times too low."""

    __init__ = functools.partialmethod(Cnn.__init__, lr=1e-4)


TASKS = {
    task.__name__: task for task in (Mlp, Cnn, Transformer, FineTune, LanguageModel, NoisyLoop)
}
SCRIPT_TASKS = {task.__name__: task for task in (Mlp, Cnn, Transformer, SlowCnn)}
