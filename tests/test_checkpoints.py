"""A training goes on from a checkpoint exactly, or the checkpoint is refused with the reason."""

import copy
import os
import pickle
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stateful import CASES, Bookmarking, Meddler, Net, Points, Training, case
from torch.utils.data import DataLoader, Subset, TensorDataset

from lightning_hpo.runtime.recovery import UnfaithfulCheckpoint, pacing
from lightning_hpo.runtime.recovery.state import THOROUGH, capture, differences, restore

pytestmark = pytest.mark.private_names


@pytest.mark.parametrize("name", CASES)
def test_going_on_is_exact(name):
    """From within the first epoch, from an epoch's end, and twice from within a later one."""
    training = Training(CASES[name])
    unbroken = training.run()
    assert training.run_in_pieces(leave_after=(2, 3, 7, 8)) == unbroken
    assert training.pieces >= 3
    assert training.unreadable == []


def test_safe_points_end_with_the_training():
    class Noting(list):
        def __contains__(self, batches):
            self.append(batches)

    stopping = lambda: pl.callbacks.EarlyStopping("val_loss", min_delta=9, patience=1)  # noqa: E731
    for each, last in ((case(max_epochs=2), 5), (case(max_steps=5), 4), (case(Net, stopping), 5)):
        points = Noting()
        Training(each).run(leave_after=points)
        assert points == list(range(1, last + 1))


def test_a_loader_with_a_state_dict_is_not_wound_forward():
    Training(case(Bookmarking, max_epochs=1)).run_in_pieces(leave_after=[2])
    assert Path("reads").read_text() == "xxxx"  # Lightning reads one ahead as `fit` begins


def refusal(training, leave_after=4):
    assert training.run([leave_after]) is None
    with pytest.raises(UnfaithfulCheckpoint) as caught:
        training.run(resume=True)
    return caught.value.names


class Resplit(Net):
    def __init__(self):
        super().__init__()
        order = np.random.default_rng().permutation(16).tolist()
        self.points, self.held_out = Subset(Points(), order[:12]), Subset(Points(), order[12:])


class Yielding(Net):
    def __init__(self):
        super().__init__()
        self.factors = (1 + step / 10 for step in range(99))

    def factor(self):
        return next(self.factors)


class Viewing(Net):
    def on_train_epoch_end(self):
        self.view = self.head.weight.detach()


class Relabelling(Net):
    def __init__(self):
        super().__init__()
        self.points.dataset.labels = np.zeros(2**18)

    def on_train_epoch_end(self):
        self.points.dataset.labels[12345] += 1


class Unloadable(Net):
    def on_load_checkpoint(self, checkpoint):
        raise KeyError("gone")


class Unsavable(Net):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["generator"] = (each for each in ())


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Resplit, "train_loader.dataset.indices"),
        (Yielding, "model.factors"),
        (Viewing, "model.view"),
        (Relabelling, "train_loader.dataset.dataset.labels"),
        (Unloadable, "the state (KeyError: 'gone')"),
        (Unsavable, "the state (TypeError: cannot pickle 'generator' object)"),
    ],
)
def test_what_differs_is_named(model, name):
    assert refusal(Training(case(model), accept_unreadable=True))[0].startswith(name)


def test_a_trusted_checkpoint_is_not_compared():
    training = Training(case(Yielding, max_epochs=2), trust=True)
    assert len(training.run_in_pieces([4])[0]) == 4


class Persistent(Net):
    loader = Net.loader | {"num_workers": 1, "persistent_workers": True}


class Connected(Net):
    def setup(self, stage):
        self.database = sqlite3.connect(":memory:")


@pytest.mark.parametrize(
    ("model", "name"),
    [(Persistent, "train_loader.persistent_workers"), (Connected, "model.database")],
)
def test_state_that_cannot_be_read_must_be_accepted(model, name):
    training = Training(case(model, max_epochs=2))
    assert refusal(training) == [name]
    training.accept_unreadable = True
    assert training.run(resume=True) is not None
    assert training.unreadable == [name]


def test_a_spoilt_file_is_refused():
    training = Training(case(max_epochs=2))
    training.run([4])
    whole = training.path.read_bytes()
    weight = training.trainer.lightning_module.head.weight.detach().numpy().tobytes()
    for spoilt in (whole[:-99], whole.replace(weight, bytes(len(weight)))):
        training.path.write_bytes(spoilt)
        with pytest.raises(UnfaithfulCheckpoint):
            training.run(resume=True)


def test_a_model_checkpoint_keeps_its_best_when_the_folder_moves(tmp_path):
    keeping = lambda: pl.callbacks.ModelCheckpoint(monitor="val_loss", mode="max")  # noqa: E731
    training = Training(case(Net, keeping, enable_checkpointing=True))
    for name in ("unbroken", "before"):
        (tmp_path / name).mkdir()
        os.chdir(tmp_path / name)
        training.run([7] if name == "before" else [])
    os.chdir((tmp_path / "before").rename(tmp_path / "after"))
    training.run(resume=True)
    (expected,) = (tmp_path / "unbroken").glob("checkpoints/*")
    best = tmp_path / "after/checkpoints" / expected.name
    assert list(best.parent.iterdir()) == [best]
    assert training.trainer.checkpoint_callback.best_model_path == str(best)


def test_a_large_data_set_is_neither_saved_nor_read_whole():
    endless = torch.zeros(1, 3).expand(10**11, 3)

    class Large(Meddler):
        def val_dataloader(self):
            self.all = endless
            return DataLoader(Subset(TensorDataset(endless, endless[:, :1]), range(4)), 4)

    training = Training(case(Large, max_epochs=2))
    training.run_in_pieces([4])
    assert training.path.stat().st_size < 10**6


def test_saves_take_their_share_of_the_time(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(pacing.time, "monotonic", lambda: clock[0])
    pacer = pacing.Pacer(pl.Trainer(accelerator="cpu", logger=False))
    for seconds, interval in ((0.01, 5), (3, 150)):
        pacer.note_save(seconds)
        pacer.exclude(1000)
        clock[0] += 1000 + interval - 0.1
        assert not pacer.is_due()
        clock[0] += 0.2
        assert pacer.is_due()


class Box:
    def __init__(self, content):
        self.content = content


ATOMS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=2))
NUMBERS = st.lists(st.integers(0, 3), max_size=3)
VALUES = st.recursive(
    ATOMS | st.binary(max_size=2) | NUMBERS.map(np.array) | NUMBERS.map(torch.tensor),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(st.integers(0, 2) | st.tuples(st.booleans()), inner, max_size=3),
        st.sets(st.integers(0, 9)),
        inner.map(Box),
        inner.map(lambda each: [each, each]),
    ),
    max_leaves=8,
)


def spelt(value):
    if isinstance(value, Box):
        return f"Box({spelt(value.content)})"
    if isinstance(value, dict):
        return f"dict({spelt(list(value.items()))})"
    if isinstance(value, list | tuple):
        return f"{type(value).__name__}({', '.join(map(spelt, value))})"
    return repr(("set", sorted(value)) if isinstance(value, set) else value)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(VALUES, VALUES)
def test_any_state_can_be_put_over_any_other(saved, live):
    nodes = pickle.loads(pickle.dumps(capture({"box": Box(saved)}, THOROUGH).nodes))
    roots = {"box": Box(copy.deepcopy(live))}
    if spelt(saved) != spelt(live):
        assert differences(nodes, capture(roots, THOROUGH).nodes)
    restore(nodes, capture(roots, THOROUGH))
    assert spelt(roots["box"].content) == spelt(saved)
    assert differences(nodes, capture(roots, THOROUGH).nodes) == []
