"""Choosing devices and packing them, on described machines."""

import dataclasses
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from workstation import HOST, Trial, Workstation, described

from lightning_hpo import ConfigError
from lightning_hpo.core.errors import SweepError
from lightning_hpo.runtime.placement import FoundGpus, Usage
from lightning_hpo.workers.hardware import DeviceRequest, Host, Packer, parse_gpus
from lightning_hpo.workers.hardware.concurrency import Concurrency


def found(*free_mb):
    return FoundGpus(tuple(described(*free_mb)), tuple(range(len(free_mb))))


def fill(packer):
    """The placements of as many trials as can start."""
    placements = []
    while packer.has_room():
        placements.append(packer.place(len(placements)))
    return placements


@pytest.mark.parametrize(
    ("given", "indices"),
    [
        (None, None),
        (1, (1,)),
        ("0", (0,)),
        ("0, 2", (0, 2)),
        ([2, "0", 2], (2, 0)),
        (-1, ()),
        ("-1", ()),
    ],
)
def test_gpus_are_indices(given, indices):
    assert parse_gpus(given) == indices


@pytest.mark.parametrize("given", ["all", -2, [0, -1], 0.5, True])
def test_gpus_that_make_no_sense(given):
    with pytest.raises(ConfigError, match="gpus"):
        parse_gpus(given)


@pytest.mark.parametrize(
    ("gpus", "answer", "message"),
    [
        ("0,2", found(9000, 9000), "asks for GPU 2, but torch sees only GPU 0, 1"),
        (0, found(), "torch sees no GPU"),
        (None, FoundGpus(problem="The driver is too old"), "too old\n.*--gpus -1"),
        (None, found(50), "GPU 0 .* only 50 MB is free\n.*--gpus -1"),
    ],
)
def test_devices_that_cannot_be_had(gpus, answer, message):
    with pytest.raises(ConfigError, match=message):
        Packer(DeviceRequest.read(gpus, None, {}).groups(answer), HOST)


@pytest.mark.parametrize(
    ("per_trial", "trainer", "sizes"),
    [
        (None, {}, [1] * 4),
        (None, {"accelerator": "mps"}, [1] * 4),
        (None, {"accelerator": "cpu"}, []),
        (2, {}, [2, 2]),
        (None, {"devices": 2}, [2, 2]),
        (None, {"devices": -1}, [4]),
    ],
)
def test_devices_for_each_trial(per_trial, trainer, sizes):
    groups = DeviceRequest.read(None, per_trial, trainer).groups(found(*[9000] * 4))
    assert [len(group) for group in groups] == sizes


def test_a_card_that_fails_its_test_is_named_and_left_out():
    good, old = described(9000, 9000)
    answer = FoundGpus((good, dataclasses.replace(old, problem="no kernel image")), (0, 1))
    packer = Packer(DeviceRequest.read(None, None, {}).groups(answer), HOST)
    assert "GPU 1 (described) is left out: no kernel image" in packer.describe()
    assert [placement.gpus for placement in fill(packer)] == [(good,)]


@pytest.mark.parametrize(("workers", "on_each"), [(1, [1, 0]), (3, [2, 1]), (6, [3, 3])])
def test_every_worker_gets_a_slot(workers, on_each):
    packer = Packer([(gpu,) for gpu in described(24_000, 24_000)], HOST, num_workers=workers)
    indices = [placement.gpus[0].index for placement in fill(packer)]
    assert [indices.count(0), indices.count(1)] == on_each


@pytest.mark.parametrize(
    ("cores", "workers", "trials", "threads"),
    [(2, None, 2, 1), (32, None, 8, 4), (8, 3, 3, 2), (2, 4, 4, 1)],
)
def test_cores_are_shared_out(cores, workers, trials, threads):
    packer = Packer([], Host(cores, 64_000), num_workers=workers)
    assert [placement.threads for placement in fill(packer)] == [threads] * trials
    packer.pause(0, Usage())
    assert packer.place(trials).threads == threads
    assert packer.place(0) is None
    packer.remove(trials)
    assert packer.tick(1.0)
    assert not packer.has_room()
    assert packer.place(0).threads == threads


def test_shedding_a_worker_leaves_the_threads_as_they_were():
    packer = Packer([], Host(32, 64_000))
    packer.shed_worker()
    assert [placement.threads for placement in fill(packer)] == [4] * 7
    assert packer.take_notices() == ["Memory is short, so at most 7 trials will run at once."]


GB = 2**30
CGROUPS = {
    "version 2, nested": {
        "proc/self/cgroup": "0::/job/step",
        "sys/fs/cgroup/job/cpu.max": "50000 100000",
        "sys/fs/cgroup/job/memory.max": GB,
        "sys/fs/cgroup/job/memory.current": GB,
        "sys/fs/cgroup/job/memory.stat": f"anon 1\ninactive_file {GB // 4}",
        "sys/fs/cgroup/job/step/cpu.max": "max 100000",
        "sys/fs/cgroup/job/step/memory.max": "max",
    },
    "version 1, in a container": {
        "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 100000,
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
        "sys/fs/cgroup/memory/memory.limit_in_bytes": GB,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": GB,
        "sys/fs/cgroup/memory/memory.stat": f"total_active_file {GB // 4}",
    },
}


@pytest.mark.parametrize("files", CGROUPS.values(), ids=CGROUPS)
def test_the_limits_of_a_container(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    host = Host.here(tmp_path)
    assert (host.cores, host.total_mb, host.available_mb()) == (1, 1024, 256)


@pytest.mark.parametrize("variable", ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"])
def test_the_limits_of_slurm_without_cgroups(variable, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv(variable, "2000")
    host = Host.here(tmp_path)
    assert (host.cores, host.total_mb) == (1, 2000)
    assert host.available_mb() < 2000


def varied(count, **options):
    """Trials whose batches differ 30-fold in cost, which must not pass for contention."""
    rates = random.Random(0)
    return [Trial(rate=10 * 30 ** rates.random(), **options) for _ in range(count)]


@pytest.mark.parametrize(
    ("trial", "host", "others_busy", "least", "most"),
    [
        ({"busy": 0.05}, HOST, 0, 16, 16),
        ({"busy": 0.25}, HOST, 0, 4, 6),
        ({"busy": 1.0}, HOST, 0, 1, 1),
        ({"busy": 0.05}, HOST, 0.8, 4, 16),
        ({"mb": 5000}, HOST, 0, 3, 3),
        ({}, Host(4, 128_000), 0, 4, 4),
        ({}, Host(16, 5_500), 0, 5, 5),
    ],
    ids=["idle", "a quarter", "saturated", "shared", "memory", "cores", "host memory"],
)
def test_a_device_takes_trials_while_its_rate_rises(trial, host, others_busy, least, most):
    machine = Workstation(described(24_000), host)
    machine.others_busy[0] = others_busy
    machine.run(varied(80, **trial))
    assert least <= machine.typical_count() <= most
    assert machine.restarts == 0


@pytest.mark.parametrize("seconds", [0.3, 3.0, 30.0])
def test_an_idle_device_is_filled_within_seconds(seconds):
    machine = Workstation(described(80_000)).run(varied(80, seconds=seconds))
    assert max(counts[0] for counts in machine.history[:160]) == 16


def test_each_device_is_packed_by_its_own_rate():
    machine = Workstation(described(24_000, 24_000))
    trials = varied(120)

    def one_is_slow():
        for trial in machine.running:
            trial.busy = 1.0 if trial.gpu else 0.05

    machine.run(trials, one_is_slow)
    assert machine.typical_count(0) >= 8
    assert machine.typical_count(1) == 1


def test_packing_is_undone_when_trials_become_heavy():
    machine = Workstation(described(24_000), Host(4, 128_000))
    machine.run(varied(8) + varied(60, busy=1.0, seconds=5.0))
    assert max(counts[0] for counts in machine.history) == 4
    assert machine.history[-200][0] <= 2


@pytest.mark.parametrize(
    ("gpus", "mb", "most_restarts"),
    [
        (described(6800), 6700, 0),
        (described(24_000), 23_900, 1),
        (described(24_000, 4000), 10_000, 2),
        (described(24_000, is_exclusive=True), 100, 0),
    ],
    ids=["a small card", "a large card", "mixed cards", "exclusive mode"],
)
def test_what_fits_alone_fits_in_a_sweep(gpus, mb, most_restarts):
    machine = Workstation(gpus).run(varied(15, mb=mb, pauses=1))
    assert len(machine.completed) == 15
    assert machine.restarts <= most_restarts


def test_waiting_trials_go_only_when_their_memory_is_needed():
    assert Workstation(described(80_000)).run(varied(20, pauses=2)).let_go == 0
    machine = Workstation(described(12_000)).run(varied(20, mb=4000, pauses=2))
    assert machine.let_go > 0
    assert machine.restarts == 0


def test_a_trial_that_was_refused_memory_starts_again_alone():
    packer = Packer([(gpu,) for gpu in described(9000)], HOST, num_workers=2)
    fill(packer)
    refused = Usage(work_done=1, peak_mb=2000, refusals=1)
    assert packer.must_start_again(0, refused)
    packer.remove(0)
    assert packer.place(0) is None
    packer.remove(1)
    assert packer.spares() == []
    assert packer.place(0).is_alone
    assert not packer.must_start_again(0, refused)


def test_a_broken_device_fails_no_trial():
    machine = Workstation(described(9000, 9000))
    machine.broken.add(1)
    assert len(machine.run(varied(60)).completed) == 60
    (notice,) = machine.packer.take_notices()
    assert notice.startswith("GPU 1 (described) has failed 3 times")
    machine = Workstation(described(9000))
    machine.broken.add(0)
    with pytest.raises(SweepError, match="has failed 3 times in a row, and there is no other"):
        machine.run(varied(5))
    assert not machine.failed


def test_a_neighbour_that_comes_and_goes_fails_no_trial():
    machine = Workstation(described(24_000))

    def neighbour():
        machine.others_mb[0] = 20_000 * (5 < machine.now < 50)

    assert len(machine.run(varied(10, mb=8000), neighbour).completed) == 10


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    free_mb=st.lists(st.sampled_from([1500, 4000, 11_000, 24_000]), min_size=1, max_size=4),
    trials=st.lists(
        st.tuples(st.sampled_from([10, 900, 3900, 10_000, 23_000, 30_000]), st.integers(0, 2)),
        max_size=25,
    ),
    num_workers=st.sampled_from([None, 1, 5]),
    limit_mb=st.sampled_from([None, None, 1000, 12_000]),
    is_exclusive=st.booleans(),
)
def test_only_a_trial_that_fits_nowhere_fails(free_mb, trials, num_workers, limit_mb, is_exclusive):
    options = {"num_workers": num_workers, "memory_limit_mb": limit_mb}
    machine = Workstation(described(*free_mb, is_exclusive=is_exclusive), options=options)
    trials = [Trial(mb, seconds=2.0, pauses=pauses) for mb, pauses in trials]
    machine.run(trials)
    most_mb = min(max(free_mb), limit_mb or 1e9)
    assert {t.id for t in machine.failed} == {t.id for t in trials if t.mb > most_mb}
    assert max((counts.total() for counts in machine.history), default=0) <= (num_workers or 16)


def test_a_last_step_up_that_gains_too_little_does_not_empty_the_device():
    concurrency, work, targets = Concurrency(), [], []
    for now in range(60):
        while len(work) != concurrency.target:
            if len(work) < concurrency.target:
                concurrency.start(len(work), now)
                work.append(0)
            else:
                work.pop()
                concurrency.stop(len(work), now, most=17)
        for key in range(len(work)):
            work[key] += len(work) ** -0.3
            concurrency.observe(key, Usage(work[key], seconds=now), now, most=17)
        targets.append(concurrency.target)
    assert min(targets[targets.index(17) :]) >= 12
