"""These need a GPU, and skip without one."""

import subprocess
import sys

import pytest
import torch
from sweeps import categories, config_for, events, run_grid
from test_executors import default_search

from lightning_hpo import ConfigError, LightningExecutor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = {"gpus": 0}


def statuses(results):
    return [result["status"] for result in results]


def test_trials_run_on_the_gpu_and_the_coordinator_does_not(importable_tests):
    code = """if True:
        import sys
        from sweeps import *
        (result,) = run_grid(config_for("Hog"), categories(mb=[10]), execute={"gpus": 0})
        assert result["eval_stats"]["combined"]["on_gpu"] == 1
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_device_that_is_not_there_is_an_error():
    with pytest.raises(ConfigError, match="torch sees only"):
        run_grid(config_for(), categories(lr=[0.1]), execute={"gpus": torch.cuda.device_count()})


def test_indices_count_within_inherited_uuids(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    (result,) = run_grid(config_for("Hog"), categories(mb=[10]), execute=ON_GPU)
    assert result["eval_stats"]["combined"]["on_gpu"] == 1


def test_the_memory_limit_holds():
    execute = ON_GPU | {"gpu_memory_limit": 500}
    results = run_grid(
        config_for("Hog"), categories(mb=[100, 900, 200]), execute=execute, num_workers=2
    )
    assert statuses(results) == ["completed", "failed", "completed"]
    assert "out of memory" in results[1]["error"]


def test_a_trial_that_outgrows_its_share_gets_a_larger_one():
    free_mb, total_mb = (size // 2**20 for size in torch.cuda.mem_get_info(0))
    sizes = categories(mb=[10, free_mb // 2, 2 * total_mb, 20])
    results = run_grid(config_for("Hog"), sizes, execute=ON_GPU, num_workers=4)
    assert statuses(results) == ["completed", "completed", "failed", "completed"]
    assert 1 in {event["trial"] for event in events("cut")}


def test_small_trials_come_to_share_a_gpu():
    rates = categories(lr=[n / 100 for n in range(1, 25)])
    assert set(statuses(run_grid(config_for(epoch_seconds=0.5), rates, execute=ON_GPU))) == {
        "completed"
    }
    assert len({event["worker"] for event in events("start")}) >= 2


@pytest.mark.parametrize("devices", [1, 2])
def test_paused_trials_resume_in_warm_workers(devices):
    if devices > torch.cuda.device_count():
        pytest.skip("needs two GPUs")
    config = config_for(epochs=12, epoch_seconds=0.2, trainer={"devices": devices})
    execute = {"gpus": list(range(devices))}
    results = default_search(config, LightningExecutor, {"num_workers": 1}, budget=5, **execute)
    assert len({event["worker"] for event in events("start")}) == 1
    resumed_id = next(event["trial"] for event in events("start") if event["step"])
    (resumed,) = [result for result in results if result["trial_id"] == resumed_id]
    parameters = {k: {"type": "category", "values": [v]} for k, v in resumed["parameters"].items()}
    (unbroken,) = run_grid(config, parameters, execute=execute)
    assert resumed["curve"] == pytest.approx(unbroken["curve"][: len(resumed["curve"])], rel=1e-3)
