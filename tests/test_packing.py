"""GPU packing, on described devices."""

from collections import deque
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sweeps import categories

from lightning_hpo import ConfigError, Study
from lightning_hpo.runtime.messages import (
    Ended,
    FoundGpus,
    Gpu,
    Job,
    Outcome,
    Report,
    Train,
    Usage,
)
from lightning_hpo.sweep.coordinator import Coordinator
from lightning_hpo.sweep.retention import Retention
from lightning_hpo.workers.devices import DeviceRequest, Host, parse_gpus, visible_devices_for
from lightning_hpo.workers.packing import CONTEXT_MB, Packer
from lightning_hpo.workers.pool import LocalPool

HOST = Host(cores=32, free_ram_mb=128_000)


def gpus(*free_mb, total_mb=24_000):
    return [Gpu(index, "described", total_mb, free) for index, free in enumerate(free_mb)]


def packer_for(*free_mb, host=HOST, **options):
    return Packer([(gpu,) for gpu in gpus(*free_mb)], host, **options)


def counts(packer):
    return list(packer.counts().values())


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
    ("inherited", "expected"),
    [(None, "1"), ("4,6", "6"), ("GPU-aa, GPU-bb", "GPU-bb"), ("MIG-1a,MIG-2b", "MIG-2b")],
)
def test_indices_count_within_the_inherited_devices(inherited, expected):
    assert visible_devices_for([1], inherited) == expected


def test_a_device_that_is_not_there():
    with pytest.raises(ConfigError, match="asks for GPU 2, but torch sees only GPUs 0 to 1"):
        DeviceRequest.read("0,2", None, {}).groups(FoundGpus(2, gpus(9000)))


@pytest.mark.parametrize(
    ("per_trial", "trainer", "sizes"),
    [
        (None, {}, [1] * 4),
        (2, {}, [2, 2]),
        (None, {"devices": 2}, [2, 2]),
        (None, {"devices": -1}, [4]),
    ],
)
def test_devices_for_each_trial(per_trial, trainer, sizes):
    groups = DeviceRequest.read(None, per_trial, trainer).groups(FoundGpus(4, gpus(*[9000] * 4)))
    assert [len(group) for group in groups] == sizes


def test_each_device_is_packed_by_its_own_free_memory():
    assert counts(packer_for(24_000, 11_000, 1_000, memory_limit_mb=4000)) == [4, 2]


@pytest.mark.parametrize(("workers", "expected"), [(1, [1, 0]), (3, [2, 1]), (6, [3, 3])])
def test_every_worker_gets_a_slot(workers, expected):
    packer = packer_for(24_000, 24_000, num_workers=workers)
    assert counts(packer) == expected
    assert len(list(iter(packer.take, None))) == workers


@pytest.mark.parametrize(
    ("cores", "workers", "expected"),
    [(2, None, (2, 1)), (32, None, (8, 4)), (8, 3, (3, 2)), (2, 4, (4, 1))],
)
def test_cores_are_shared_out(cores, workers, expected):
    packer = Packer([], Host(cores, 64_000), num_workers=workers)
    assert (*counts(packer), packer.threads) == expected


def test_too_little_memory_is_an_error():
    with pytest.raises(ConfigError, match="no GPU has room"):
        packer_for(1000)
    with pytest.raises(ConfigError, match="holds at most 4 workers"):
        packer_for(4000, num_workers=8)


@pytest.mark.parametrize(
    ("peak_mb", "utilization", "host", "expected"),
    [
        (200, 0.1, HOST, 9),
        (200, 0.95, HOST, 1),
        (5000, 0.1, HOST, 3),
        (200, None, Host(4, 128_000), 4),
        (200, 0.1, Host(32, 10_000), 5),
    ],
    ids=["utilisation", "already busy", "memory", "cores", "ram"],
)
def test_the_first_trial_shows_how_many_fit(peak_mb, utilization, host, expected):
    packer = packer_for(24_000, host=host)
    (slot,) = iter(packer.take, None)
    free_mb = 24_000 - peak_mb - CONTEXT_MB
    packer.observe(slot, Usage(peak_mb, peak_mb, free_mb, utilization, cores=1, ram_mb=2000))
    assert 1 + len(list(iter(packer.take, None))) == expected


class DescribedWorkers:
    """Trials that take as much memory as their parameter says, and fail as torch's cap would."""

    def __init__(self, devices):
        self.devices = devices
        self.places, self.held, self.turns = {}, {}, deque()
        self.opened = self.most_running = 0
        self.caps, self.warm = {}, set()

    def open(self, job, gpus, ranks):
        self.opened += 1
        (self.places[self.opened],) = gpus
        return self.opened

    def send(self, worker, request):
        if isinstance(request, Train):
            self.turns.append((worker, self._train(worker, request)))

    def wait(self, handle, timeout):
        assert self.turns, "the coordinator waits for nothing"
        self.handle, self.most_running = handle, max(self.most_running, len(self.turns))
        worker, trial = self.turns.popleft()
        if next(trial, False):
            self.turns.append((worker, trial))

    def kill(self, worker):
        del self.places[worker]

    def _free_mb(self, index):
        here = [worker for worker, place in self.places.items() if place == index]
        return self.devices[index].free_mb - sum(CONTEXT_MB + self.held.get(w, 0) for w in here)

    def _train(self, worker, task):
        need, index = task.parameters["model.need"], self.places[worker]
        self.caps.setdefault(need, []).append(task.memory_mb)
        if need > task.memory_mb:
            usage = Usage(0, 0, self._free_mb(index), 0.1, 1, 1000)
            self.handle(worker, Ended(Outcome.OUT_OF_MEMORY, f"no room for {need}", usage, True))
            return
        self.held[worker] = need
        for step in range(1, 4):
            assert self._free_mb(index) >= 0, "more was promised than the device has"
            self.warm.add(worker)
            running = 1 + sum(self.places[w] == index and w in self.warm for w, _ in self.turns)
            usage = Usage(need, need, self._free_mb(index), min(0.1 * running, 1), 1, 1000)
            verdict = self.handle(worker, Report(1 / step, step, 3, 1, 1, True, 1, 0, {}, usage))
            assert verdict.memory_mb >= need
            yield True
        del self.held[worker]
        self.handle(worker, Ended(Outcome.FINISHED))


def run_described(needs, *free_mb, **options):
    study = Study(categories(need=needs), sampler="grid")
    workers = DescribedWorkers(gpus(*free_mb))
    pool = LocalPool(workers, packer_for(*free_mb, **options), Job({}, (), None, (), b""), 1)
    retention = Retention(Path(), study, None)
    coordinator = Coordinator(
        study, pool, Path(), "id", retention, lambda *_, **__: 0, lambda: None, None
    )
    assert coordinator.run(lambda: None)
    return {trial.parameters["model.need"]: trial.state for trial in study.trials}, workers


def test_small_trials_fill_the_devices_and_keep_their_workers():
    states, workers = run_described(list(range(200, 300)), 24_000, 24_000)
    assert set(states.values()) == {"completed"}
    assert 16 <= workers.most_running <= workers.opened <= 20


def test_a_large_trial_is_retried_with_more_up_to_a_whole_device():
    states, workers = run_described([*range(200, 230), 15_000, 30_000, *range(300, 320)], 24_000)
    assert [need for need, state in states.items() if state != "completed"] == [30_000]
    assert workers.caps[15_000][0] < 15_000 <= workers.caps[15_000][-1]
    assert workers.caps[30_000] == sorted(workers.caps[30_000])
    assert workers.caps[30_000][-1] > 20_000


def test_a_retry_never_goes_above_the_users_limit():
    states, workers = run_described([100, 3000, 5000], 24_000, num_workers=8, memory_limit_mb=4000)
    assert list(states.values()) == ["completed", "completed", "failed"]
    assert max(cap for caps in workers.caps.values() for cap in caps) == 4000


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    needs=st.lists(
        st.integers(10, 500) | st.integers(10, 26_000), min_size=1, max_size=25, unique=True
    ),
    free_mb=st.lists(st.integers(6000, 24_000), min_size=1, max_size=3),
    num_workers=st.none() | st.integers(1, 6),
    limit=st.none() | st.integers(500, 30_000),
)
def test_whatever_fits_on_some_device_completes(needs, free_mb, num_workers, limit):
    states, _ = run_described([1, *needs], *free_mb, num_workers=num_workers, memory_limit_mb=limit)
    most = min(max(free_mb) - 1200 - CONTEXT_MB, limit or 30_000)
    for need, state in states.items():
        assert state == ("completed" if need <= most else "failed") or 0.9 * most < need <= most
