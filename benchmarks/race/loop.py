"""The task with no Trainer. As a script: `python -m benchmarks.race.loop --lr 0.1`.

It does not import Lightning, so that a peer does not wait for an import that it has no use for.
"""

import argparse
import dataclasses
from functools import partial

import torch
from torch import nn
from torch.nn import functional

from benchmarks.race import data, record
from benchmarks.race.spaces import linear_range, log_range

BATCH_SIZE = 16
STEPS_PER_VALIDATION = 400


@dataclasses.dataclass
class NoisyLoop:
    """Small batches at a high, constant rate keep the weights, and so the metric, jumping about."""

    lr: float = 0.03
    momentum: float = 0.9
    weight_decay: float = 1e-4
    width: int = 64
    depth: int = 2

    validations = 30
    first_step = 1  # the step that Optuna gets with the first validation
    load_data = data.diamonds_with_small_validation
    space = (
        ("lr", log_range(1e-2, 1.0)),
        ("momentum", linear_range(0.5, 0.99)),
        ("weight_decay", log_range(1e-6, 1e-2)),
        ("width", log_range(16, 256, "int")),
        ("depth", linear_range(1, 4, "int")),
    )

    @classmethod
    def train_once(cls, parameters, seed, report):
        """Calls `report` with each validation loss, which is a mean absolute error."""
        torch.manual_seed(seed)
        cls(**parameters).fit(report)

    def fit(self, report):
        (inputs, targets), validation, test = data.cached(type(self).__name__)
        model = nn.Sequential()
        for size in [inputs.shape[1], *[self.width] * (self.depth - 1)]:
            model.extend([nn.Linear(size, self.width), nn.ReLU()])
        model.append(nn.Linear(self.width, 1))
        sgd = torch.optim.SGD(
            model.parameters(), self.lr, self.momentum, weight_decay=self.weight_decay
        )

        def error(inputs, targets):
            return functional.l1_loss(model(inputs), targets)

        for index in range(self.validations):
            for rows in torch.randint(len(inputs), (STEPS_PER_VALIDATION, BATCH_SIZE)):
                sgd.zero_grad()
                error(inputs[rows], targets[rows]).backward()
                sgd.step()
            with torch.no_grad():
                loss = float(error(*validation))
                record.write(index, loss, partial(error, *test))
            report(loss)


def main():
    import lightning_hpo

    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    for field in dataclasses.fields(NoisyLoop):
        parser.add_argument(f"--{field.name}", type=field.type, default=field.default)
    options = vars(parser.parse_args())
    seed = options.pop("seed")
    report = partial(lightning_hpo.report, horizon=NoisyLoop.validations)
    NoisyLoop.train_once(options, seed, report)


if __name__ == "__main__":
    main()
