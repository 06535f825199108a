"""These need a GPU, and skip without one. Those that need no real kernels also run on the fake."""

import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from gpu_models import (
    IS_FAKE,
    allocate,
    ballast_config,
    most_at_once,
    note,
    notes,
    statuses,
    tune_grid,
)
from sweeps import FOLDER, categories, config_for, events, pause_at, run_grid

from lightning_hpo import report

pytestmark = [
    pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU"),
    pytest.mark.usefixtures("show_the_sweep"),
]
needs_kernels = pytest.mark.skipif(IS_FAKE, reason="needs a real GPU")
ON_GPU = {"gpus": 0}


def test_the_driver_behaves_as_we_assume():
    code = """
        import os, time, torch, pytorch_lightning
        from lightning_hpo.runtime.accelerators import Accelerator, find_gpus, is_fork_unsafe
        assert not is_fork_unsafe()
        read, write = os.pipe()
        if not os.fork():
            os.write(write, repr(find_gpus((0,)).gpus[0]).encode())
            os._exit(0)
        os.close(write)
        from lightning_hpo.runtime.placement import Gpu
        gpu = eval(os.read(read, 9999))
        print(repr(gpu))
        assert gpu.problem is None and gpu.uuid.startswith("GPU-") and 0 < gpu.free_mb
        accelerator, began = Accelerator([gpu]), time.monotonic()
        with accelerator.claim():
            accelerator.warm_up()
            print(f"The context took {time.monotonic() - began:.2f} s.")
            assert is_fork_unsafe() and not torch.cuda.is_initialized()
            layer = torch.nn.Linear(8, 8)
            for name, step in {
                "Starting torch": lambda: layer.cuda(),
                "The first pass": lambda: layer(torch.ones(2, 8).cuda()).sum().backward(),
                "The first step": lambda: torch.optim.Adam(layer.parameters()).step(),
                "The first usage": lambda: accelerator.usage(1),
                "The second usage": lambda: accelerator.usage(1),
            }.items():
                began = time.monotonic()
                step()
                print(f"{name} took {time.monotonic() - began:.3f} s.")
            print(usage := accelerator.usage(1))
            assert 0 < usage.held_mb < 500 and usage.free_mb < gpu.free_mb
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)


@needs_kernels
@pytest.mark.parametrize("lets_go", [False, True], ids=["waiting", "let go"])
def test_a_paused_trial_computes_what_it_would_alone(lets_go, monkeypatch):
    from models import Regressor

    options = {"precision": "16-mixed", "num_sanity_val_steps": 0}
    config = config_for(epochs=5, trainer=options) | {"seed_everything": 1}
    pause_at((1, 3), monkeypatch, lets_go)
    results = run_grid(config, categories(lr=[0.05, 0.01]), execute=ON_GPU, num_workers=2)
    later_starts = [event for event in events("start") if event["step"]]
    assert [event.get("woken", False) for event in later_starts] == [not lets_go] * 4
    assert not events("cut")

    class Curve(pl.Callback):
        def on_validation_end(self, trainer, _):
            curve.append(trainer.callback_metrics["val_loss"].item())

    for result in results:
        curve = []
        pl.seed_everything(1)
        model = Regressor(lr=result["parameters"]["model.lr"])
        pl.Trainer(**config["trainer"], devices=1, callbacks=Curve()).fit(model)
        assert result["curve"] == curve


def test_only_a_trial_that_does_not_fit_alone_fails():
    free_mb, total_mb = (size // 2**20 for size in torch.cuda.mem_get_info(0))
    sizes = categories(mb=[10, free_mb // 2, free_mb - 1500, 2 * total_mb, 20])
    results = run_grid(ballast_config(idle=0.1), sizes, execute=ON_GPU, num_workers=4)
    assert statuses(results) == ["completed"] * 3 + ["failed", "completed"]
    assert "out of memory" in results[3]["error"]
    cut = [event["trial"] for event in events("cut")]
    assert 2 in cut
    assert 3 not in cut  # the error says how much it wanted


def test_small_trials_come_to_share_a_gpu():
    rates = categories(lr=[n / 100 for n in range(1, 9)])
    results = run_grid(ballast_config(batches=50, idle=0.02), rates, execute=ON_GPU)
    assert statuses(results) == ["completed"] * 8
    assert results[0]["eval_stats"]["combined"]["on_gpu"] == 1
    assert most_at_once() >= 2


@pytest.mark.parametrize("command", ["python train.py", "sh train.sh"])
def test_a_script_keeps_its_settings_but_not_its_devices(command):
    script = """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "7"
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64"
        import argparse, torch, pytorch_lightning as pl, gpu_models
        parser = argparse.ArgumentParser()
        parser.add_argument("--mb", type=int)
        model = gpu_models.Ballast(mb=parser.parse_args().mb)
        pl.Trainer(accelerator="gpu", devices=[1], max_epochs=2, logger=False).fit(model)
        assert torch.cuda.memory_stats()["max_split_size"] == 64 * 2**20
    """
    Path("train.py").write_text(textwrap.dedent(script))
    Path("train.sh").write_text(f'CUDA_VISIBLE_DEVICES=5 {sys.executable} train.py "$@"')
    sizes = {"mb": {"type": "category", "values": [100, 900]}}
    execute = ON_GPU | {"gpu_memory_limit": 500}
    results = run_grid({"command": command}, sizes, execute=execute, num_workers=2)
    assert statuses(results) == ["completed", "failed"]
    assert results[0]["eval_stats"]["combined"]["on_gpu"] == 1
    assert "out of memory" in results[1]["error"]
    notices = " ".join(event["text"] for event in events("notice"))
    assert "asks for devices=[1]" in notices
    assert "sets CUDA_VISIBLE_DEVICES" in notices


def test_functions_that_fork_or_catch_out_of_memory_errors():
    half_mb = torch.cuda.mem_get_info(0)[0] // 2**21  # which also starts CUDA in the caller

    def train(parameters):
        if parameters["x"] == "forks":
            with ProcessPoolExecutor(1, get_context("fork")) as pool:
                return pool.submit(torch.cuda.synchronize).result() or 0.0
        try:
            allocate(half_mb)
        except torch.OutOfMemoryError:
            return report(1.0)
        return report(0.0)

    results = tune_grid(train, ["catches", "forks", "catches too"], num_workers=3)
    assert [result["metric_score"] for result in results] == [0, 0, 0]


def test_each_trial_is_compiled_and_later_ones_find_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path.with_suffix(".cache")))
    # Both save time where the kernels are built for the CPU.
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "0")
    monkeypatch.setenv("TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS", "0")
    device, gpus = ("cpu", -1) if IS_FAKE else ("cuda", 0)

    def train(parameters):
        layer = torch.nn.Linear(8, 8, device=device)
        optimizer = torch.optim.SGD(layer.parameters(), parameters["x"])
        loss_of = torch.compile(lambda inputs: layer(inputs).relu().mean(), fullgraph=True)
        loss = loss_of(torch.ones(4, 8, device=device))
        loss.backward()
        optimizer.step()
        counters = torch._dynamo.utils.counters
        note(**counters["stats"], **counters["inductor"])
        return loss.item()

    results = tune_grid(train, [0.1, 0.2, 0.3], gpus=gpus, num_workers=1)
    assert statuses(results) == ["completed"] * 3
    facts = [notes(FOLDER, trial_id)[0] for trial_id in range(3)]
    assert [each["unique_graphs"] for each in facts] == [1, 1, 1]
    assert [bool(each.get("fxgraph_cache_hit")) for each in facts] == [False, True, True]


@pytest.mark.skipif(IS_FAKE or torch.cuda.device_count() < 2, reason="needs two real GPUs")
def test_ranks_wait_together(monkeypatch):
    config, rate = config_for(epochs=5, trainer={"devices": 2}), categories(lr=[0.05])
    (unbroken,) = run_grid(config, rate, execute={"gpus": [0, 1], "experiment_name": "unbroken"})
    pause_at((1, 3), monkeypatch)
    (paused,) = run_grid(config, rate, execute={"gpus": [0, 1]})
    assert paused["curve"] == unbroken["curve"]
