"""The parts of the cluster executor that need no Ray."""

import os
import subprocess
import sys
from collections import deque
from pathlib import Path

import pytest
from lightning_hpo.workers.devices import DeviceRequest
from sweeps import categories, config_for, run_grid

from benchmarks.cluster_simulation import simulate
from lightning_hpo import ConfigError, Study, SweepError
from lightning_hpo.executors import FiberExecutor, ParallelExecutor, RayExecutor
from lightning_hpo.runtime.messages import Ended, Gpu, Job, Outcome
from lightning_hpo.sweep.coordinator import Coordinator
from lightning_hpo.sweep.retention import Retention
from lightning_hpo.workers.cluster import code as shipping
from lightning_hpo.workers.cluster import transfer
from lightning_hpo.workers.cluster.code import Code, moved
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.outpost import Place
from lightning_hpo.workers.cluster.pool import ClusterPool, Unfit
from lightning_hpo.workers.cluster.transfer import Receiver, Roots, Sender

ARGUMENTS = (None, "combined", "val_loss", "validation")
JOB = Job({}, (), None, (), b"")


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


def test_code_and_settings_are_sent_and_nothing_else():
    sent = ["train.py", "run.sh", "base.yaml", "src/data/sets.py", "configs/data/mnist.yaml"]
    sent.append("lib/data/text/load.py")
    write(*sent, "tokenizer.json")
    write(".env", ".git/hook.py", "env/pyvenv.cfg", "env/bin/x.py", "secrets.yaml", "api_key.json")
    write("data/rows.json", "src/data/rows.json", "rows.csv", "secrets/db.yaml", "w.ckpt")
    write("out/sweep/journal/0001.jsonl", "out/sweep/best.yaml", "lightning_logs/hparams.yaml")
    write("large.json", text="x" * 2**21)
    files = {str(path.relative_to(Path.cwd())) for path in Code.collect(JOB).files}
    assert files == {*sent, "tokenizer.json"}


def test_too_much_code_is_an_error(monkeypatch):
    monkeypatch.setattr(shipping, "LIMIT_MB", 1)
    write("generated/a.py", "generated/b.py", text="#" * 2**20)
    with pytest.raises(ConfigError, match=r"limit is 1 MB.*generated \(2.0 MB\)"):
        Code.collect(JOB)


def test_a_node_with_other_code_gets_a_copy_beside_its_own_data(tmp_path_factory):
    write("train.py", "data/rows.csv")
    code = Code.collect(JOB)
    assert code.is_here()
    write("train.py", text="stale")
    assert not code.is_here()
    code.unpack(root := tmp_path_factory.mktemp("node"))
    copy = moved(Path.cwd(), root)
    assert [(copy / name).read_text() for name in ("train.py", "data/rows.csv")] == ["x", "x"]


@pytest.fixture
def ends(monkeypatch):
    monkeypatch.setattr(transfer, "BATCH_BYTES", 4)
    return Sender(Roots(Path("node"))), Receiver(Roots(Path("home")))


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
    for batch in sender.batches():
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


class DescribedCluster:
    """Each worker starts with the next of `starts`, and each trial ends with the next of `ends`."""

    def __init__(self, cpus, starts=(), ends=()):
        self.nodes, self.starts, self.ends = [{"CPU": cpus}], deque(starts), deque(ends)
        self.messages, self.alive, self.opened, self.now = deque(), set(), 0, 0.0

    def open(self, job):
        self.opened += 1
        self.alive.add(self.opened)
        if self.nodes[0]["CPU"]:
            self.messages.append(
                (self.opened, self.starts.popleft() if self.starts else Place("a"))
            )
        return self.opened

    def send(self, worker, task):
        self.messages.append(
            (worker, self.ends.popleft() if self.ends else Ended(Outcome.FINISHED))
        )

    def wait(self, handle, timeout):
        self.now += 1
        if self.messages:
            handle(*self.messages.popleft())

    def kill(self, worker):
        self.alive.discard(worker)

    def halt(self, worker):
        pass

    def pool(self, demand=None, limit_mb=None):
        return ClusterPool(self, JOB, demand or Demand(1), None, limit_mb, lambda: self.now)


def test_lost_nodes_use_up_no_retries():
    cluster = DescribedCluster(1, ends=[Ended(Outcome.LOST, "lost", worn_out=True)] * 10)
    study = Study(categories(lr=[1]), sampler="grid")
    retention = Retention(Path(), study, None)
    arguments = (Path(), "id", retention, lambda *_, **__: 0, lambda: None, None)
    assert Coordinator(study, cluster.pool(), *arguments).run(lambda: None)
    assert (study.trials[0].state, cluster.opened) == ("completed", 11)


def test_workers_are_taken_while_all_are_busy_and_given_back_when_idle():
    cluster = DescribedCluster(100)
    pool, slots = cluster.pool(), []
    pool.warm_up()
    assert cluster.opened == 32
    for _ in range(300):
        pool.wait(None, 0)
        slots += iter(pool.packer.take, None)
        pool.tend(print)
    assert len(slots) == cluster.opened == 100
    for slot in slots[10:]:
        pool.release(slot)
    cluster.now += 100
    pool.tend(print)
    assert len(cluster.alive) == 11


def test_it_says_what_it_waits_for():
    cluster, notices = DescribedCluster(0), []
    pool = cluster.pool(Demand(2, 0.5))
    cluster.now += 30
    pool.tend(notices.append)
    assert notices == ["Waiting for the cluster to add a node with 2 CPUs and 0.5 GPU."]
    assert cluster.opened == 1


def test_a_node_that_cannot_start_a_worker_is_fatal_only_if_none_can():
    with pytest.raises(SweepError, match="no torch"):
        DescribedCluster(1, [Unfit("no torch", is_lost=False)]).pool().warm_up()
    pool, notices = DescribedCluster(2, [Place("a"), Unfit("no torch", False)]).pool(), []
    pool.warm_up()
    pool.wait(None, 0)
    pool.tend(notices.append)
    assert notices == ["A worker could not be started, and is left out: no torch"]


@pytest.mark.parametrize(
    ("share", "limit", "cap"), [(1, None, 23_400), (0.25, None, 5400), (0.5, 4000, 4000)]
)
def test_a_trial_is_capped_at_its_share_or_the_limit(share, limit, cap):
    place = Place("a", (Gpu(0, "described", 24_000, 24_000),))
    pool = DescribedCluster(1, [place]).pool(Demand(1, share), limit)
    pool.warm_up()
    assert pool.packer.cap_mb(pool.packer.take()) == cap


def test_the_simulation_runs():
    *_, trials = simulate("default", 4, 100)
    assert trials >= 4
