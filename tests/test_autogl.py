import copy
import math
import random

import numpy as np
import pytest
import torch
from models import Data
from sweeps import config_for
from test_dialects import HIDDEN, LAYERS, entry

from lightning_hpo import (
    HPO_DICT,
    AutoNE,
    BaseHPOptimizer,
    ConfigError,
    LightningTrainer,
    TimeTooLimitedError,
    build_hpo_from_name,
    register_hpo,
)

RATE = entry("lr", "DOUBLE", minValue=1e-4, maxValue=1, scalingType="LOG", steps=3)


class Formula:
    """The older protocol, without `get_feval`. Its best score is 0."""

    def __init__(self, higher=False, parameters=None, seen=None):
        self.hyper_parameter_space, self.higher, self.parameters = [RATE], higher, parameters
        self.seen = [] if seen is None else seen

    def get_model(self):
        return type("Model", (), {"hyper_parameter_space": [LAYERS]})

    def duplicate_from_hyper_parameter(self, parameters):
        return type(self)(self.higher, parameters, self.seen)

    def train(self, dataset):
        loss = round(abs(math.log10(self.parameters["lr"]) + 2)) + abs(
            self.parameters["layers"] - 3
        )
        self.score, self.dataset = -loss if self.higher else loss, dataset
        self.seen.append(self)

    def get_valid_score(self, dataset):
        return self.score, self.higher


@pytest.mark.parametrize("name", sorted(HPO_DICT))
@pytest.mark.parametrize("higher", [False, True])
def test_every_built_in_returns_the_best_trained_copy(name, higher):
    trainer, dataset = Formula(higher), list(range(100))
    best, parameters = HPO_DICT[name](max_evals=12, unused=1).optimize(trainer, dataset)
    on_all = [each for each in trainer.seen if each.dataset is dataset]
    assert len(on_all) == (9 if name == "grid" else 12)
    assert best is min(on_all, key=lambda each: abs(each.score))
    assert parameters == best.parameters


def test_encoding_follows_autogl():
    space = {"model": [LAYERS, HIDDEN, entry("act", "FIXED", value="relu")], "trainer": [RATE]}
    before, optimizer = copy.deepcopy(space), BaseHPOptimizer()
    encoded = optimizer._encode_para(space)
    assert space == before
    assert encoded[0] == entry("model:layers_", "DISCRETE", feasiblePoints="0,1,2")
    assert encoded[1] == entry(
        "model:hidden_0", "DOUBLE", minValue=math.log(8), maxValue=math.log(64), scalingType="LOG"
    )
    values = dict(
        zip([each["parameterName"] for each in encoded], ["1", 3, 4, 2.5, 9], strict=True)
    )
    for_trainer, for_hpo = optimizer._decode_para(values)
    assert for_trainer == {
        "model": {"layers": 3, "hidden": [20, 55], "act": "relu"},
        "trainer": {"lr": 1},
    }
    assert for_hpo == dict(zip(values, ["1", *map(math.log, (20, 55, 12)), 0], strict=True))


def test_a_users_optimizer_tunes_a_lightning_model(monkeypatch):
    monkeypatch.setattr("lightning_hpo.interop.autogl.HPO_DICT", {})

    @register_hpo("mine")
    class Mine(BaseHPOptimizer):
        def optimize(self, trainer, dataset, time_limit=None, memory_limit=None):
            space, tried = self._encode_para(trainer.combined_hyper_parameter_space()), []
            for draw in map(random.Random, range(3)):
                point = {
                    e["parameterName"]: draw.uniform(e["minValue"], e["maxValue"]) for e in space
                }
                parameters, _ = self._decode_para(point)
                (each := trainer.duplicate_from_hyper_parameter(parameters)).train(dataset)
                tried.append((each.get_valid_score(dataset), each, parameters))
            return min(tried, key=lambda each: each[0])[1:]

    config = config_for(trainer={"callbacks": [{"class_path": "models.Spoiler"}]})
    trainer = LightningTrainer(config, {"model": [RATE]}, "val_loss", gpus=-1)
    best, parameters = build_hpo_from_name("mine").optimize(trainer, Data())
    assert best.model.lr == parameters["model"]["lr"]
    assert trainer.model is None
    inputs, targets = next(iter(Data().val_dataloader()))
    loss = torch.nn.functional.mse_loss(best.model.eval().layers(inputs), targets)
    assert best.get_valid_score(None) == (pytest.approx(loss.item()), False)
    assert best.get_feval().get_eval_name() == "val_loss"
    for name, kind in (("mine", Mine), ("other", dict)):
        with pytest.raises(ValueError, match=r"registered already|not a subclass"):
            register_hpo(name)(kind)


@pytest.mark.private_names
def test_autone_shortens_a_lightning_models_epochs():
    space = [RATE | {"parameterName": "model.lr"}]
    optimizer = AutoNE(max_evals=1, fractions=[0.5], sub_evals=1)
    best, _ = optimizer.optimize(LightningTrainer(config_for(epochs=2), space, gpus=-1), None)
    assert [trial.fraction for trial in optimizer.trials] == [0.5, 1]
    assert best.model.batches_seen == 8


def test_autone_takes_the_users_sampler_and_descriptor():
    described, trainer = [], Formula()

    def describe(graph):
        described.append(graph)
        return [graph["nodes"], 1.0]

    AutoNE(
        max_evals=3,
        subgraphs=2,
        sub_evals=2,
        subsample=lambda graph, fraction, seed: {"nodes": round(graph["nodes"] * fraction)},
        describe=describe,
    ).optimize(trainer, {"nodes": 1000})
    assert (
        sorted(each.dataset["nodes"] for each in trainer.seen) == [100] * 2 + [300] * 2 + [1000] * 3
    )
    assert {graph["nodes"] for graph in described} == {100, 300, 1000}


def test_autone_says_when_it_cannot_sample():
    with pytest.warns(UserWarning, match="cannot sample a tuple"):
        AutoNE(max_evals=2).optimize(trainer := Formula(), (np.ones(50), np.ones(50)))
    assert len(trainer.seen) == 2


def test_limits_failures_and_mistakes():
    class Fragile(Formula):
        def train(self, dataset):
            super().train(dataset)
            assert dataset is None and self.parameters["layers"] != 2, "too thin"

    with pytest.warns(UserWarning, match="too thin"):
        assert build_hpo_from_name("grid").optimize(Fragile(), None)[0].score == 0
    with pytest.raises(AssertionError, match="too thin"), pytest.warns(UserWarning):
        build_hpo_from_name("random").optimize(Fragile(), "spoiled")
    with pytest.raises(TimeTooLimitedError):
        build_hpo_from_name("tpe").optimize(Formula(), None, time_limit=0)
    with pytest.raises(ConfigError, match="Did you mean 'anneal'"):
        build_hpo_from_name("annealing")
    (wide := Formula()).hyper_parameter_space = [RATE | {"maxValue": 9, "steps": None}]
    with pytest.raises(ConfigError, match="Add `steps`"):
        build_hpo_from_name("grid").optimize(wide, None)
