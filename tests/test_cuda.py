"""These need a GPU, and skip without one."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sweeps import categories, config_for, events, run_grid

from lightning_hpo import ConfigError, tune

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
def test_paused_trials_resume_in_warm_workers(devices, request):
    if devices > torch.cuda.device_count():
        pytest.skip("needs two GPUs")
    config, rate = (
        config_for("SelfStarter", 5, {"devices": devices}),
        categories(**{"options.a": [1]}),
    )
    execute = {"gpus": list(range(devices))}
    (unbroken,) = run_grid(config, rate, execute=execute | {"experiment_name": "unbroken"})
    request.getfixturevalue("pausing_at_steps_1_and_3")
    (paused,) = run_grid(config, rate, execute=execute, num_workers=1)
    assert len({event["worker"] for event in events("start")}) == 1
    assert paused["curve"] == pytest.approx(unbroken["curve"], rel=1e-3)


def test_a_function_runs_on_the_gpu_after_its_caller_has_used_cuda():
    offset = torch.ones(1, device="cuda")
    space = {"x": {"type": "category", "values": [1, 2]}}
    assert tune(lambda parameters: offset + parameters["x"], space, gpus=0).best_score == 2


def test_a_script_runs_on_the_gpu_within_its_limit(importable_tests):
    Path("train.py").write_text(
        "import sys, models, pytorch_lightning as pl\n"
        "pl.Trainer(max_epochs=2).fit(models.Hog(int(sys.argv[1].split('=')[1])))"
    )
    execute = ON_GPU | {"gpu_memory_limit": 500}
    results = run_grid({"command": "python train.py"}, categories(mb=[100, 900]), execute=execute)
    assert statuses(results) == ["completed", "failed"]
    assert results[0]["eval_stats"]["combined"]["on_gpu"] == 1
