"""A race's task as a plain training script: `python -m benchmarks.race.script Cnn --lr 0.1`."""

import argparse
import inspect

import lightning.pytorch as pl

from benchmarks.race.tasks import SCRIPT_TASKS, TRAINER

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
commands = parser.add_subparsers(dest="task", required=True)
for name, task in SCRIPT_TASKS.items():
    command = commands.add_parser(name)
    for option in inspect.signature(task).parameters.values():
        command.add_argument(f"--{option.name}", type=option.annotation, default=option.default)
options = vars(parser.parse_args())

pl.seed_everything(options.pop("seed"))
pl.Trainer(**TRAINER).fit(SCRIPT_TASKS[options.pop("task")](**options))
