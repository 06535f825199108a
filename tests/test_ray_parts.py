"""The parts of the cluster executor that need no Ray."""

import os
import subprocess
import sys
from collections import deque
from contextlib import nullcontext
from pathlib import Path

import pytest
from sweeps import categories, config_for, run_grid

from benchmarks.cluster_simulation import simulate
from lightning_hpo import ConfigError, GridSampler, SweepError
from lightning_hpo.executors import FiberExecutor, ParallelExecutor, RayExecutor
from lightning_hpo.executors.coordinated import CoordinatedExecutor
from lightning_hpo.runtime.messages import (
    Check,
    Checked,
    Ended,
    Outcome,
    Report,
    Task,
    Verdict,
    Waiting,
)
from lightning_hpo.runtime.placement import Gpu
from lightning_hpo.workers.base import Location
from lightning_hpo.workers.cluster import transfer
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.pool import SlotPool
from lightning_hpo.workers.cluster.protocol import Answer, Broken, FromSlot, Ready
from lightning_hpo.workers.cluster.slot import share_of
from lightning_hpo.workers.cluster.transfer import Receiver, Sender, files_in
from lightning_hpo.workers.cluster.workers import RayWorkers
from lightning_hpo.workers.hardware import DeviceRequest

ARGUMENTS = (None, "combined", "val_loss", "validation")
READY = Ready(Location(node="a"))
LOST = Broken("lost", True, Ended(Outcome.DISPLACED, "lost"))
UNFIT = Broken("no torch", False, Ended(Outcome.DISPLACED))


def write(*names, text="x"):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_importing_the_executors_does_not_import_ray():
    code = "import sys, lightning_hpo.executors; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match=r'pip install "\.\[ray\]"'):
        run_grid(config_for(), categories(lr=[0.1]), RayExecutor)


@pytest.mark.parametrize(
    "option", [{"gpus_per_trial": 1.5}, {"cpus_per_trial": 0}, {"address": 6379}], ids=str
)
def test_options_that_make_no_sense(option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        RayExecutor(*ARGUMENTS, **option)


def test_ludwigs_names_take_ludwigs_options():
    fiber = FiberExecutor(*ARGUMENTS, num_cpus_per_worker=4)
    assert (fiber.num_workers, fiber.cpus_per_trial, fiber.gpus_per_trial) == (2, 4, None)
    assert ParallelExecutor(*ARGUMENTS, epsilon=0.05).num_workers == 2


@pytest.mark.parametrize(
    ("gpus", "per_trial", "trainer", "expected", "fitting"),
    [
        (None, None, {}, "1 CPU and 1 GPU", 2),
        (None, 0.4, {"devices": 1}, "1 CPU and 0.4 GPU", 4),
        (None, None, {"devices": 2}, "2 CPUs and 2 GPUs", 1),
        (None, 0, {}, "1 CPU", 8),
        (-1, None, {"devices": 2}, "2 CPUs", 4),
    ],
)
def test_what_a_trial_asks_for(gpus, per_trial, trainer, expected, fitting):
    demand = Demand.read(DeviceRequest.read(gpus, per_trial, trainer), None, per_trial, True)
    assert (str(demand), demand.fitting({"CPU": 8, "GPU": 2})) == (expected, fitting)


@pytest.fixture
def ends(monkeypatch):
    monkeypatch.setattr(transfer, "BATCH_BYTES", 4)
    return Sender(lambda: files_in(Path("node"))), Receiver(Path("home"))


def test_only_changes_travel(ends):
    sender, receiver = ends

    def bytes_sent():
        batches = list(sender.batches())
        for batch in batches:
            receiver.take(batch)
        assert contents("home") == contents("node")
        return sum(len(piece.data or b"") for batch in batches for piece in batch)

    write("node/output.log", "node/logs/metrics.csv", "node/old.ckpt", text="0123456789")
    write("node/empty", text="")
    assert (bytes_sent(), bytes_sent()) == (30, 0)
    write("node/output.log", text="0123456789 and more")
    Path("node/old.ckpt").unlink()
    assert bytes_sent() == 9
    write("node/logs/metrics.csv", text="a new header")
    assert bytes_sent() == 12


def test_wherever_a_transfer_is_cut_a_checkpoint_has_its_weights(ends):
    sender, receiver = ends

    def save(step):
        for path in Path("node").glob("*"):
            path.unlink()
        write(f"node/hpo-resume-{step}.ckpt", f"node/hpo-best-{step}.ckpt", text=f"{step}" * 10)

    save(1)
    for batch in sender.batches():
        receiver.take(batch)
    save(2)
    for batch in sender.batches(is_in_use=True):
        save(3)  # the trial goes on meanwhile
        receiver.take(batch)
        home = contents("home")
        step = max(step for step in "123" if f"hpo-resume-{step}.ckpt" in home)
        assert home[f"hpo-resume-{step}.ckpt"] == home[f"hpo-best-{step}.ckpt"] == step * 10
    assert step == "2"


def test_a_closed_receiver_leaves_no_part_of_a_file(ends):
    sender, receiver = ends
    write("node/weights", text="0123456789")
    for batch in sender.batches():
        receiver.take(batch)
        receiver.close()
    assert not os.listdir("home")  # noqa: PTH208


def test_a_running_trials_own_files_travel_with_its_checkpoints(ends):
    sender, _ = ends

    def sent():
        return {piece.name for batch in sender.batches(is_in_use=True) for piece in batch}

    write("node/output.log", "node/last.pt")
    assert sent() == {"output.log"}
    write("node/hpo-resume-1.ckpt")
    assert sent() == {"last.pt", "hpo-resume-1.ckpt"}


class DescribedCluster:
    """Each slot starts with the next of `starts`, and is lost with a trial `losses` times."""

    address = "nowhere"

    def __init__(self, cpus, starts=(), losses=0, demand=None):
        self.nodes, self.starts, self.losses = [{"CPU": cpus}], deque(starts), losses
        self.events, self.alive, self.opened, self.now = deque(), set(), 0, 0.0
        self.workers = RayWorkers(SlotPool(self, demand or Demand(1), None, lambda: self.now), 1)
        self.notices = []

    def open(self):
        self.opened += 1
        self.alive.add(self.opened)
        if self.nodes[0]["CPU"]:
            self.post(self.opened, None, self.starts.popleft() if self.starts else READY)
        return self.opened

    def post(self, slot, trial_id, body):
        self.events.append((slot, FromSlot(trial_id, body)))

    def send(self, slot, command):
        trial_id, body = command
        if isinstance(body, Check):
            self.post(slot, None, Answer(Checked({}, {}, "")))
        elif isinstance(body, Task):
            self.post(slot, trial_id, LOST if self.losses else Report((1.0,), 1, 1))
            self.losses = max(self.losses - 1, 0)
        elif isinstance(body, Verdict):
            self.post(slot, trial_id, Ended(Outcome.FINISHED))

    def receive(self, timeout):
        self.now += 1
        return self.events.popleft() if self.events else None

    def kill(self, slot):
        self.alive.discard(slot)

    def close(self):
        pass

    def run(self, turns):
        for _ in range(turns):
            self.workers.tend(self.notices.append)
            self.workers.poll(lambda *_: None, 0)


def test_lost_nodes_use_up_no_retries():
    cluster = DescribedCluster(1, losses=10)

    class Executor(CoordinatedExecutor):
        kind = "described"

        def _open_workers(self, spec):
            return nullcontext(cluster.workers)

    sampler = GridSampler("minimize", {"lr": {"type": "category", "values": [1]}})
    (result,) = Executor(sampler, *ARGUMENTS[1:]).execute({"function": lambda _: None})
    assert (result["status"], cluster.opened) == ("completed", 11)


def test_slots_are_taken_while_all_are_busy_and_given_back_when_idle():
    cluster, trials = DescribedCluster(100), 0
    cluster.run(1)
    assert cluster.opened == 32
    for _ in range(300):
        while cluster.workers.reserve(trials):
            trials += 1
        cluster.run(1)
    assert trials == cluster.opened == 100
    cluster.post(11, 10, Waiting())
    for trial in range(11, 100):
        cluster.post(trial + 1, trial, Ended(Outcome.FINISHED))
    cluster.run(200)
    assert len(cluster.alive) == 12  # ten that train, a spare one, and one where a trial waits
    assert cluster.workers.to_let_go([10]) == [10]


def test_a_trial_whose_slot_stays_busy_moves_to_an_idle_one():
    cluster = DescribedCluster(2)
    workers = cluster.workers
    cluster.run(3)
    assert workers.reserve(0)
    cluster.post(2, 0, Waiting())
    cluster.run(1)
    assert workers.reserve(1) and not workers.reserve(0)
    assert workers.to_let_go([0]) == []
    cluster.run(11)
    assert workers.to_let_go([0]) == [0]


def test_it_says_what_it_waits_for():
    cluster = DescribedCluster(0, demand=Demand(2, 0.5))
    cluster.run(30)
    assert cluster.notices == ["Waiting for the cluster to add a node with 2 CPUs and 0.5 GPU."]
    assert cluster.opened == 1


def test_a_node_that_cannot_start_a_worker_is_fatal_only_if_none_can():
    with pytest.raises(SweepError, match="no torch"):
        DescribedCluster(1, [UNFIT]).run(1)
    cluster = DescribedCluster(2, [READY, UNFIT])
    cluster.run(3)
    assert cluster.notices == ["A worker could not be started, and is left out: no torch"]


@pytest.mark.parametrize(("share", "room"), [(1, 23_000), (0.25, 5400)])
def test_a_slot_sees_its_share_of_a_gpu(share, room):
    assert share_of(Gpu(0, "described", 24_000, 23_000), share).free_mb == room


def test_the_simulation_runs():
    *_, trials = simulate("default", 4, 100)
    assert trials >= 4
