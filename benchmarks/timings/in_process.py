"""Times the callback and the samplers, within this process."""

import contextlib
import io
import time

import numpy as np
import optuna
from optuna_integration import PyTorchLightningPruningCallback

from benchmarks.timings.tiny import train
from lightning_hpo import AssessorCallback, Study

EPOCHS = 50
SPACE = {name: {"type": "float", "low": 0, "high": 1, "steps": 100} for name in "abcdef"}
OPTUNA_SAMPLERS = {
    "random": "RandomSampler",
    "quasi": "QMCSampler",
    "tpe": "TPESampler",
    "cmaes": "CmaEsSampler",
    "bayes": "GPSampler",
    "mocmaes": "NSGAIISampler",
}
_TIMED_SAMPLES = 20


def _earlier_curves(count):
    """All worse than the tiny model's, which therefore runs to its end."""
    return (2 + level + 1 / np.arange(1, EPOCHS + 1) for level in np.linspace(0, 1, count))


def _seconds_in_hooks(callback):
    """For each epoch of a real fit."""
    spent = 0.0

    def timing(hook):
        def wrapper(*arguments, **options):
            nonlocal spent
            began = time.perf_counter()
            hook(*arguments, **options)
            spent += time.perf_counter() - began

        return wrapper

    for name in dir(callback):
        if name.startswith("on_"):
            setattr(callback, name, timing(getattr(callback, name)))
    with contextlib.redirect_stdout(io.StringIO()):
        train({"lr": 0.01}, [callback], EPOCHS)
    return spent / EPOCHS


def our_callback(earlier_runs):
    callback = AssessorCallback(monitor="val_loss", mode="min")
    # One run is better, or there would be nothing to forecast.
    for run, curve in enumerate([*_earlier_curves(earlier_runs - 1), np.linspace(3, 0, EPOCHS)]):
        callback.assessor.trial_plan(run, EPOCHS)
        callback.assessor.recall(run, curve.tolist(), True)
    seconds = _seconds_in_hooks(callback)
    return seconds * EPOCHS / len(callback.curve)


def optunas_callback(earlier_runs):
    import lightning.pytorch  # noqa: F401
    import pytorch_lightning as pl

    class Pruning(PyTorchLightningPruningCallback, pl.Callback):
        pass

    study = optuna.create_study()
    for curve in _earlier_curves(earlier_runs):
        values = dict(enumerate(curve))
        study.add_trial(optuna.trial.create_trial(value=curve[-1], intermediate_values=values))
    return _seconds_in_hooks(Pruning(study.ask(), "val_loss"))


def _losses(values, several):
    loss = sum((value - 0.3) ** 2 for value in values)
    return [loss, values[0]] if several else loss


def _history(trials):
    return np.random.default_rng(0).random((trials, len(SPACE))).tolist()


def _seconds_each(step):
    step()  # imports, and takes in the history
    began = time.perf_counter()
    for _ in range(_TIMED_SAMPLES):
        step()
    return (time.perf_counter() - began) / _TIMED_SAMPLES


def our_sampler(name, trials):
    """Seconds for one sample and its result, after this many random trials."""
    several = name == "mocmaes"
    sampler = Study(SPACE, ["minimize"] * (1 + several), sampler=name).sampler
    sampler.skip(trials)
    for values in _history(trials):
        sampler.update(dict(zip(SPACE, values, strict=True)), _losses(values, several))

    def step():
        sampler.update(sample := sampler.sample(), _losses(list(sample.values()), several))

    return _seconds_each(step)


def optunas_sampler(name, trials):
    several = name == "mocmaes"
    sampler = getattr(optuna.samplers, OPTUNA_SAMPLERS[name])(seed=0)
    study = optuna.create_study(directions=["minimize"] * (1 + several), sampler=sampler)
    scales = dict.fromkeys(SPACE, optuna.distributions.FloatDistribution(0, 1))
    for values in _history(trials):
        parameters, losses = (
            dict(zip(SPACE, values, strict=True)),
            np.atleast_1d(_losses(values, several)),
        )
        study.add_trial(
            optuna.trial.create_trial(params=parameters, distributions=scales, values=list(losses))
        )

    def step():
        trial = study.ask(scales)
        study.tell(trial, _losses(list(trial.params.values()), several))

    return _seconds_each(step)
