"""Finding GPUs and holding a trial to them, with torch's real allocator and fork check."""

import os

import psutil
import pytest
import pytorch_lightning as pl
import torch
from fake_gpu import driver, in_fork
from lightning_fabric import Fabric

from lightning_hpo import ConfigError
from lightning_hpo.runtime.accelerators import Accelerator, find_gpus, is_fork_unsafe
from lightning_hpo.runtime.placement import MB, DeviceFault


def found(indices=None):
    return in_fork(lambda: find_gpus(indices))


def allocate(mb, device="cuda"):
    return torch.empty(mb * MB, dtype=torch.uint8, device=device)


def in_trial(gpus, function, is_spare=False):
    """What the function returns when it is given the accelerator, and the notices."""

    def run():
        notices = []
        accelerator = Accelerator(gpus, notify=notices.append)
        if is_spare:
            accelerator.warm_up()
        with accelerator.claim():
            return function(accelerator), notices

    return in_fork(run)


def test_indices_are_those_of_nvidia_smi(machine):
    machine(4000, 24_000, used=(500, 0), fastest_last=True)
    gpus = found().gpus
    assert [(g.index, g.ordinal, g.free_mb) for g in gpus] == [(0, 1, 3100), (1, 0, 23_600)]
    assert found((1,)).gpus == gpus[1:]
    total, _ = in_trial(gpus[:1], lambda _: torch.cuda.mem_get_info()[1])
    assert total == 4000 * MB


@pytest.mark.parametrize("inherited", ["2,0", "GPU-00000002,GPU-00000000", "MIG-2,MIG-0"])
def test_indices_count_within_the_inherited_devices(inherited, machine, monkeypatch):
    machine(1000, 2000, 3000, mig=inherited.startswith("MIG"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", inherited)
    gpus = found().gpus
    assert [(gpu.index, gpu.total_mb) for gpu in gpus] == [(0, 3000), (1, 1000)]
    assert in_trial(gpus[1:], lambda _: torch.cuda.mem_get_info()[1])[0] == 1000 * MB


def test_cards_that_cannot_be_used_say_why(machine):
    machine(8000, 8000, 8000, too_old=(0, 1, 0), used=(0, 0, 7900), exclusive=True)
    good, old, full = found().gpus
    assert (good.problem, good.is_exclusive) == (None, True)
    assert "no kernel image" in old.problem
    assert "out of memory" in full.problem


def test_an_integrated_gpu_has_the_memory_that_the_host_has_available(machine):
    machine(10**6, integrated=True)
    (gpu,) = found().gpus
    assert gpu.free_mb == pytest.approx(psutil.virtual_memory().available / MB, rel=0.2)


def test_a_fork_is_unsafe_after_any_start_of_the_driver(machine, monkeypatch):
    machine(8000)

    def is_unsafe_after(action):
        return in_fork(lambda: (action(), is_fork_unsafe(), torch.cuda.is_initialized())[1:])

    assert is_unsafe_after(torch.cuda.device_count) == (False, False)
    assert is_unsafe_after(lambda: driver.cuInit(0)) == (True, False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-0")  # which NVML cannot count
    assert is_unsafe_after(torch.cuda.device_count) == (True, False)


@pytest.mark.parametrize("is_spare", [False, True])
def test_the_placement_holds_whatever_the_code_sets(is_spare, machine):
    machine(8000, 8000, 8000)

    def script(_):
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        os.environ.update(HIP_VISIBLE_DEVICES="0,1")
        os.environ.pop("CUDA_VISIBLE_DEVICES")
        devices = [
            pl.Trainer(devices=[1]).strategy.root_device,
            pl.Trainer(accelerator="gpu", devices="1,").strategy.root_device,
            pl.Trainer().strategy.root_device,
            Fabric(devices=[1]).device,
            pl.Trainer(accelerator="cpu").strategy.root_device,
        ]
        with pytest.raises(ConfigError, match="Set `gpus_per_trial` to 2"):
            pl.Trainer(devices=[0, 1])
        allocate(1)
        return list(map(str, devices)), driver.fake_current_gpu()

    (devices, gpu), notices = in_trial(found((2,)).gpus, script, is_spare)
    assert (devices, gpu) == (["cuda:0"] * 4 + ["cpu"], 2)
    assert "sets CUDA_VISIBLE_DEVICES, which is ignored" in notices[0]
    assert "asks for devices=[1]" in notices[2]


def test_code_that_hides_the_gpus_runs_on_the_cpu(machine):
    machine(8000)

    def script(_):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return pl.Trainer(devices=1).strategy.root_device.type

    assert in_trial(found().gpus, script, is_spare=True) == ("cpu", [])


def test_a_spare_with_a_cap_still_takes_the_allocators_settings(machine):
    machine(8000)

    def script(accelerator):
        accelerator.cap(1000)
        accelerator.usage(0)
        accelerator.free_caches()
        assert (driver.fake_processes(0), torch.cuda.is_initialized()) == (1, False)
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64"
        kept = allocate(600)
        with pytest.raises(torch.OutOfMemoryError) as caught:
            allocate(700)
        assert accelerator.diagnose(caught.value) is DeviceFault.OUT_OF_MEMORY
        usage = accelerator.usage(1)
        assert (usage.peak_mb, usage.held_mb, usage.free_mb) == (1300, 600, 7000)
        accelerator.cap(None)
        allocate(7000)
        del kept, caught
        accelerator.free_caches()
        assert accelerator.usage(2).held_mb == 0
        return torch.cuda.memory_stats()["max_split_size"]

    assert in_trial(found().gpus, script, is_spare=True)[0] == 64 * MB


def test_nothing_is_left_behind_in_the_callers_process(machine):
    machine(8000, 8000)
    gpus = found((1,)).gpus

    def caller():
        before = dict(os.environ)
        accelerator = Accelerator(gpus, in_caller=True)
        with accelerator.claim():
            accelerator.cap(500)
            assert str(pl.Trainer().strategy.root_device) == "cuda:1"
            assert os.environ == before
            with pytest.raises(torch.OutOfMemoryError):
                allocate(600, "cuda:1")
        allocate(7000, "cuda:1")
        return pl.Trainer().num_devices

    assert in_fork(caller) == 2
