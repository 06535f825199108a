"""The space and the metric that are chosen for a script."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_hpo.config.auto.metric import choose_metric
from lightning_hpo.config.auto.space import choose_space, filled
from lightning_hpo.config.auto.well_known import TABLE, known_option
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.findings import Findings

TUNED = """lr learning-rate model.learningRate optimizer.init_args.lr encoder_lr max_lr wd
weight_decay dropout attn_dropout hidden_dropout_prob drop_path_rate momentum warmup_steps
warmup_ratio warm_up warmup_epochs label_smoothing label_smoothing_factor
trainer.gradient_clip_val mixup_alpha l2_reg"""
LEFT_ALONE = """seed data_seed epochs max_epochs max_steps val_split train_fraction fold
num_workers min_lr warmup_lr final_lr lr_decay lr_patience kl_weight beta temperature margin
loss_weight batch_size per_device_train_batch_size bn_momentum max_length
num_classes image_size drop_last test.dropout use_dropout auto_lr cosine_min_lr"""


def chosen(options, metric="val_acc", **seen):
    return list(choose_space(Findings({"lr": 0.1, **options}, **seen), [metric]))


@pytest.mark.parametrize("name", TUNED.split())
def test_usual_spellings(name):
    assert name in chosen({name: 32 if name[-1] == "s" else 0.1})


def test_what_defines_the_task_is_left_alone():
    for value in (0.1, 32):
        assert chosen(dict.fromkeys(LEFT_ALONE.split(), value)) == ["lr"]
    assert chosen({"dropout": True, "wd": None, "momentum": "0.9", "warmup_steps": 0}) == ["lr"]


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({"label_smoothing": 0.1}, {}),
        ({"l1_penalty": 0.1}, {}),
        ({"model.kl.warmup_steps": 100}, {}),
        ({"weight_decay": 0.1}, {"optimizer": {"lr": [0.1], "weight_decay": [0.0]}}),
    ],
)
def test_a_term_of_the_loss_is_tuned_only_if_losses_are_not_compared(options, seen):
    for metric in ("val_loss", "val_elbo", "val_lower_bound"):
        assert chosen(options, metric, **seen) == ["lr"]
    assert chosen(options, "val_acc", **seen) == chosen(options, "val_mae", **seen) != ["lr"]


def test_the_optimiser_shows_which_options_are_in_use():
    options = {"sgd.lr": 0.5, "backbone_lr": 0.01, "momentum": 0.9, "wd": 0.01}
    seen = {"optimizer": {"lr": [0.1], "weight_decay": [0.01, 0]}}
    assert chosen(options, "val_loss", **seen) == ["lr", "backbone_lr", "wd"]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(TABLE), st.floats(1e-12, 1e6) | st.integers(0, 5000), st.integers(1, 10**6))
def test_a_range_holds_the_present_value_and_lies_within_its_limits(kind, value, steps):
    spec = kind.around(value, Findings(steps=steps, epochs=steps))
    if spec is not None:
        least, most = spec["limits"]
        assert least <= spec["low"] < spec["high"] <= most
        if value and spec["type"] == "float":
            assert spec["low"] <= value <= spec["high"]
    assert kind.around(kind.usual, Findings()) is not None


def test_auto_for_single_parameters():
    findings = Findings({"model.lr": 0.01, "model.width": 64, "ema": False, "name": "a"})
    wanted = {"model.init_args.lr": "auto", "model.width": "auto", "ema": "auto", "x": [1]}
    space = filled(wanted, findings, ["val_loss"])
    assert np.allclose([space["model.init_args.lr"][end] for end in ("low", "high")], [0.002, 0.3])
    assert space["model.width"] == {"type": "int", "low": 32, "high": 128, "scale": "log"}
    assert (space["ema"]["values"], space["x"]) == ([False, True], [1])
    assert filled({"lr": "auto"}, Findings(), [])["lr"] == known_option("lr").around(
        1e-3, Findings()
    )
    with pytest.raises(ConfigError, match="name: this is no well-known name"):
        filled({"name": "auto"}, findings, [])
    with pytest.raises(ConfigError, match=r"Did you mean 'model\.lr'"):
        filled({"modl.lr": "auto"}, findings, [])
    with pytest.raises(ConfigError, match="Its numeric options are depth"):
        filled("auto", Findings({"depth": 2}), ["val_loss"])


@pytest.mark.parametrize(
    ("monitors", "metrics", "expected"),
    [
        ({"val_f": "maximize", "step": "maximize"}, ["val_loss"], ("val_f", "maximize")),
        ({"train_loss": "minimize", "val/acc": "maximize"}, [], ("val/acc", "maximize")),
        ({}, ["val_acc", "val_loss", "test_loss"], ("val_loss", "minimize")),
        ({}, ["eval_loss", "eval_f1"], ("eval_loss", "minimize")),
        ({}, ["train_loss", "accuracy"], ("accuracy", "maximize")),
        ({"val_acc": "maximize", "val_loss": "minimize"}, ["val_f1"], "val_acc, val_loss, val_f1"),
        ({}, ["val_mae", "val_r2"], "--metric with one of: val_mae, val_r2"),
        ({}, ["val_gap"], "Add --goal"),
        ({"val_acc": "minimize"}, [], "Check their `mode`"),
        ({}, ["val_neg_mse"], "Add --goal"),
        ({}, ["loss/train", "loss/val", "loss/test"], ("loss/val", "minimize")),
        ({}, ["Train_Loss", "Val_Loss", "Val_Acc"], ("Val_Loss", "minimize")),
        ({}, ["acc_test", "loss_train"], ("loss_train", "minimize")),
        ({}, ["test_acc"], "no validation metric"),
    ],
)
def test_the_metric(monitors, metrics, expected):
    findings = Findings(monitors=monitors, metrics=tuple(metrics))
    if isinstance(expected, str):
        with pytest.raises(ConfigError, match=expected):
            choose_metric(findings, None, None)
    else:
        assert choose_metric(findings, None, None) == expected
