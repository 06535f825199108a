"""Whole sweeps on machines that are mixed, crowded or partly broken."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import fake_gpu
import pytest
import torch
from gpu_models import (
    allocate,
    ballast_config,
    is_first_time,
    most_at_once,
    note,
    notes,
    statuses,
    tune_grid,
)
from sweeps import FOLDER, categories, events, finish, pause_at, run_grid, start, write_sweep

from lightning_hpo import report
from lightning_hpo.workers.hardware import Host
from lightning_hpo.workers.local import LocalWorkers

pytestmark = pytest.mark.usefixtures("show_the_sweep")
ALL_GPUS = {"gpus": None}
SPAWN = {"start_method": "spawn", "num_workers": 1}


def gpus_of(trial_id):
    return [event["gpus"][0] for event in events("start") if event["trial"] == trial_id]


def notices():
    return "\n".join(event["text"] for event in events("notice"))


def test_exclusive_and_old_cards_under_a_module_that_picks_its_own(machine, monkeypatch, capsys):
    machine(2000, 8000, 9000, too_old=(1, 0, 0), exclusive=True, fastest_last=True)
    Path("picky.py").write_text(
        "import os\n"
        "os.environ['CUDA_VISIBLE_DEVICES'] = os.environ['HIP_VISIBLE_DEVICES'] = '0'\n"
        "import torch, fake_gpu, gpu_models\n"
        "WEIGHTS = torch.ones(2, device='cuda')\n"
        "class Model(gpu_models.Ballast):\n"
        "    def on_train_end(self):\n"
        "        gpu = fake_gpu.driver.fake_current_gpu()\n"
        "        gpu_models.note(gpu=gpu, hip=os.environ['HIP_VISIBLE_DEVICES'][:12])\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    config = ballast_config(epochs=3)
    config["model"]["class_path"] = "picky.Model"
    pause_at((1,), monkeypatch)
    rates = categories(lr=[0.1, 0.2, 0.3, 0.4, 0.5])
    results = run_grid(config, rates, execute=ALL_GPUS, num_workers=4)
    assert statuses(results) == ["completed"] * 5
    assert not events("cut")
    gpus = [gpus_of(trial_id)[-1] for trial_id in range(5)]
    assert set(gpus) == {1, 2}
    for trial_id, gpu in enumerate(gpus):
        assert notes(FOLDER, trial_id)[-1] == {"gpu": gpu, "hip": f"GPU-0000000{gpu}"}
    assert "sets CUDA_VISIBLE_DEVICES, which is ignored" in notices()
    assert "GPU 0 (Fake GPU) is left out: CUDA error: no kernel image" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("total_mb", "used_mb", "model_mb", "most_restarts"),
    [((8192,), 1000, 6700, 0), ((24_564, 4096), 0, 10_000, 1)],
    ids=["8 GB with a desktop", "24 GB and 4 GB"],
)
def test_what_fits_alone_fits_in_a_sweep(total_mb, used_mb, model_mb, most_restarts, machine):
    machine(*total_mb, used=used_mb)
    rates = categories(lr=[n / 10 for n in range(1, 7)])
    results = run_grid(ballast_config(mb=model_mb), rates, execute=ALL_GPUS)
    assert statuses(results) == ["completed"] * 6
    assert len(events("cut")) <= most_restarts


def test_four_gpus_with_waiting_trials_retries_a_kill_and_a_card_that_breaks(machine, monkeypatch):
    machine(8000, 8000, 8000, 8000)

    def train(parameters):
        x = parameters["x"]
        weights = allocate(7000 if x == 9 else 1500)
        if x == 10 and is_first_time("killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        if x == 11 and is_first_time("short"):
            raise RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED")
        if x == 12 and is_first_time("broken"):
            fake_gpu.driver.fake_break(fake_gpu.driver.fake_current_gpu())
        for epoch in range(1, 4):
            weights[:1].add_(1)
            report(x + 1 / epoch, horizon=3)

    pause_at((1, 2), monkeypatch)
    results = tune_grid(train, list(range(20)), gpus=None, num_workers=8)
    assert [result["curve"] for result in results] == [
        [x + 1 / epoch for epoch in (1, 2, 3)] for x in range(20)
    ]
    assert {event["gpus"][0] for event in events("start")} == {0, 1, 2, 3}
    assert {10, 11, 12} <= {event["trial"] for event in events("cut")}
    assert any(event.get("woken") for event in events("start"))
    assert fake_gpu.in_fork(lambda: sum(map(fake_gpu.driver.fake_processes, range(4)))) == 0


def test_waiting_trials_make_way_under_the_default_search(machine):
    machine(8000)  # which holds two trials
    space = {"model.lr": {"type": "float", "low": 0.0, "high": 1.0}}
    config = ballast_config(epochs=9, kept_mb=2400, idle=0.03)
    write_sweep(config, parameters=space, budget=6, executor={"num_workers": 2})
    finish(start("--gpus=0"))
    assert events("pause")
    assert not events("cut")
    assert not any(event["error"] for event in events("end"))
    assert len({event["trial"] for event in events("start")}) >= 6


def test_each_gpu_is_packed_while_its_own_rate_rises(machine, monkeypatch):
    idle, saturated, shared = range(3)
    machine(24_000, 24_000, 24_000, neighbours=(0, 0, 1))
    monkeypatch.setattr(Host, "here", lambda: Host(cores=12, total_mb=10**6))

    def train(parameters):
        optimizer = torch.optim.SGD([torch.ones(1, device="cuda", requires_grad=True)])
        is_saturated = fake_gpu.driver.fake_current_gpu() == saturated
        cost = 1 + parameters["x"] % 2  # which must not pass for contention
        for _ in range(24 // cost):
            fake_gpu.driver.fake_compute(cost * (0.25 if is_saturated else 0.01))
            time.sleep(cost * (0 if is_saturated else 0.25))
            optimizer.step()
        return 0.0

    tune_grid(train, list(range(16)), gpus=None)
    # A second trial is always tried. On a busy host it pays, and so a third is.
    assert most_at_once(saturated) in (2, 3)
    assert most_at_once(idle) == most_at_once(shared) == 4
    trials = Counter(event["gpus"][0] for event in events("start"))
    assert trials[saturated] < min(trials[idle], trials[shared])


def test_a_library_that_starts_cuda_as_it_loads_under_mig(machine, monkeypatch):
    machine(8000, 8000, mig=True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-1")
    monkeypatch.setenv("PYTHONUSERBASE", str(Path.cwd().with_suffix(".user")))
    folder = subprocess.getoutput(f"{sys.executable} -m site --user-site")  # counts as installed
    Path(folder).mkdir(parents=True)
    Path(folder, "like_deepspeed.py").write_text("import torch\nGPUS = torch.cuda.device_count()")
    monkeypatch.syspath_prepend(folder)

    def train(parameters):
        import like_deepspeed

        allocate(1)
        return 10 * like_deepspeed.GPUS + fake_gpu.driver.fake_current_gpu()

    results = tune_grid(train, list(range(5)), num_workers=1)
    assert [result["metric_score"] for result in results] == [11] * 5
    assert not events("cut")


def test_a_library_that_starts_cuda_as_lightning_loads(machine, monkeypatch):
    """As torchmetrics imports transformers, which imports whatever else is installed."""
    machine(8000, 8000)
    library = Path.cwd().with_suffix(".site") / "lightning"
    library.mkdir(parents=True)
    (library / "__init__.py").write_text("import torch\ntorch.cuda.is_available()")
    monkeypatch.syspath_prepend(library.parent)

    def train(parameters):
        allocate(1)
        return fake_gpu.driver.fake_current_gpu()

    (result,) = tune_grid(train, [0], gpus=1, num_workers=1)
    assert result["metric_score"] == 1


def test_the_serial_executor_leaves_no_cap(machine):
    machine(8000, 8000)

    def train(parameters):
        return allocate(parameters["x"], "cuda:1").device.index

    def caller():
        options = {"gpus": 1, "gpu_memory_limit": 500, "executor": {"type": "serial"}}
        results = tune_grid(train, [100, 900], **options)
        allocate(7000, "cuda:1")
        return statuses(results), os.environ.get("CUDA_VISIBLE_DEVICES")

    assert fake_gpu.in_fork(caller) == (["completed", "failed"], None)


def test_an_old_driver_is_named(machine):
    machine(8000, old_driver=True)
    write_sweep(ballast_config(), parameters=categories(lr=[0.1]), sampler="grid")
    output = finish(start("--gpus=0"), code=2)
    assert "driver on your system is too old" in output
    assert "--gpus -1" in output
    assert "Traceback" not in output


def test_a_shell_script_that_runs_short_before_it_trains_is_retried(machine):
    machine(8000)
    Path("train.py").write_text(
        "import sys, torch\n"
        "mb = int(sys.argv[1].partition('=')[2])\n"
        "weights = torch.empty(mb * 2**20, dtype=torch.uint8, device='cuda')\n"
        "import lightning_hpo\n"
        "lightning_hpo.report(mb)\n"
    )
    Path("train.sh").write_text(f'{sys.executable} train.py "$@"')
    sizes = {"mb": {"type": "category", "values": [7500, 9000]}}
    results = run_grid({"command": "sh train.sh"}, sizes, execute=ALL_GPUS, num_workers=2)
    assert statuses(results) == ["completed", "failed"]
    assert "out of memory" in results[1]["error"]
    assert 1 in {event["trial"] for event in events("cut")}


def test_an_integrated_gpu_without_fork(machine, monkeypatch):
    machine(10**6, integrated=True)
    pause_at((1,), monkeypatch)
    (result,) = run_grid(ballast_config(mb=100), categories(lr=[0.3]), execute=ALL_GPUS, **SPAWN)
    assert result["curve"] == pytest.approx([1 / 2, 1 / 3])
    assert result["eval_stats"]["combined"]["on_gpu"] == 1


def test_apples_gpu_is_a_device_like_the_others(machine, monkeypatch):
    """Only torch's answers about MPS are faked, so nothing can train there."""
    machine()
    monkeypatch.syspath_prepend(Path(__file__).with_name("mac"))

    def train(parameters):
        import pytorch_lightning as pl

        trainers = [pl.Trainer(), pl.Trainer(accelerator="gpu", devices=1)]
        note(devices=[each.strategy.root_device.type for each in trainers])
        return torch.mps.fraction

    (result,) = tune_grid(train, [1], gpus=None, gpu_memory_limit=2048, executor=SPAWN)
    assert notes(FOLDER, 0) == [{"devices": ["mps", "mps"]}]
    assert (result["metric_score"], gpus_of(0)) == (0.25, [0])


def test_a_containers_limits_hold_and_a_kernel_kill_sheds_a_worker(machine, monkeypatch, tmp_path):
    machine(24_000)
    root = tmp_path.with_suffix(".root")
    group = root / "sys/fs/cgroup"
    files = {
        root / "proc/self/cgroup": "0::/",
        root / "proc/vmstat": "oom_kill 0",
        group / "memory.max": 2**33,
        group / "memory.current": 2**30,
        group / "memory.stat": "anon 1",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(text))
    host = Host.here(root)
    monkeypatch.setattr(Host, "here", lambda: host)

    def train(parameters):
        if is_first_time("killed"):
            (root / "proc/vmstat").write_text("oom_kill 1")
            os.kill(os.getpid(), signal.SIGKILL)
        if parameters["x"] == 5 and is_first_time("full"):
            ballast = b"x" * 3 * 2**29
            (root / "full").write_text(str(2**33))
            (root / "full").replace(group / "memory.current")
            while ballast:
                time.sleep(0.1)
        return parameters["x"]

    def give_back(host_, trial_id, ended, kill=LocalWorkers.kill):
        (group / "memory.current").write_text(str(2**30))
        kill(host_, trial_id, ended)

    monkeypatch.setattr(LocalWorkers, "kill", give_back)
    results = tune_grid(train, list(range(7)), num_workers=3)
    assert statuses(results) == ["completed"] * 5 + ["failed", "completed"]
    assert "The machine ran out of memory" in results[5]["error"]
    assert "at most 2 trials will run at once" in notices()
