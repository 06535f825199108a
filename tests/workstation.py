"""A simulated machine that asks a `Packer` what to do, as a sweep does."""

import random
from collections import Counter
from dataclasses import dataclass, field

from lightning_hpo.runtime.placement import USAGE_SECONDS, DeviceFault, Gpu, Usage
from lightning_hpo.workers.hardware import Host, Packer

HOST = Host(cores=16, total_mb=128_000)
CONTEXT_MB = 450
TICK = 0.05


def described(*free_mb, **options):
    """GPUs with this much free for one process, besides its context."""
    return [
        Gpu(index, "described", free + CONTEXT_MB, free, f"GPU-{index}", index, **options)
        for index, free in enumerate(free_mb)
    ]


@dataclass
class Trial:
    mb: float = 50  # while it trains; a third of that while it waits
    seconds: float = 3.0  # of training, if alone
    busy: float = 0.05  # the share of a GPU that it keeps busy, if alone
    rate: float = 500  # batches a second, if alone
    pauses: int = 0
    id: int = 0
    done: float = 0.0
    gpu: int | None = None
    cap_mb: float | None = None
    held_mb: float = 0.0
    peak_mb: float = 0.0
    trains_from: float = 0.0
    next_usage: float = 0.0


@dataclass
class Workstation:
    gpus: list[Gpu]
    host: Host = HOST
    options: dict = field(default_factory=dict)
    noise: float = 0.05
    seed: int = 0

    def __post_init__(self):
        self.packer = Packer([(gpu,) for gpu in self.gpus], self.host, **self.options)
        self.random = random.Random(self.seed)
        self.now = 0.0
        self.others_mb, self.others_busy, self.broken = Counter(), Counter(), set()
        self.running, self.waiting, self.leaving, self.queue = [], [], [], []
        self.completed, self.failed, self.restarts, self.let_go = [], [], 0, 0
        self.spares, self.history = Counter(), []

    def run(self, trials, each_tick=lambda: None):
        for index, trial in enumerate(trials):
            trial.id = index
        new = list(trials)
        while len(self.completed) + len(self.failed) < len(trials):
            assert self.now < 5000, "stuck"
            self.now += TICK
            each_tick()
            self.packer.tick(self.now)
            self._schedule(new)
            for trial in list(self.running):
                self._train(trial)
            self.history.append(Counter(trial.gpu for trial in self.running))
        return self

    def typical_count(self, gpu=0):
        return Counter(counts[gpu] for counts in self.history).most_common(1)[0][0]

    def _schedule(self, new):
        for trial in self.leaving:
            self._leave(trial)
        self.queue += self.leaving  # they go on from a checkpoint
        self.leaving = []
        self.queue = [trial for trial in self.queue if not self._start(trial)]
        while (new or self.waiting) and self.packer.has_room():
            resumes = self.waiting and (not new or self.random.random() < 0.3)
            trial = (self.waiting if resumes else new).pop(0)
            if not self._start(trial):
                self.queue.append(trial)
        gone = self.packer.to_let_go([trial.id for trial in self.waiting])
        self.leaving = [trial for trial in self.waiting if trial.id in gone]
        self.waiting = [trial for trial in self.waiting if trial.id not in gone]
        self.let_go += len(gone)
        self.spares = Counter(gpus[0].index for gpus in self.packer.spares())

    def _start(self, trial):
        placement = self.packer.place(trial.id)
        if placement is None:
            return False
        gpu = placement.gpus[0].index
        if placement.is_alone:
            self.spares[gpu] = 0
        assert trial.gpu in (None, gpu)
        trial.trains_from = self.now + (trial.gpu is None) * (0.3 if self.spares[gpu] else 0.7)
        trial.gpu, trial.cap_mb = gpu, placement.memory_mb
        self.running.append(trial)
        return True

    def _on(self, gpu):
        everyone = self.running + self.waiting + self.leaving + self.queue
        return [trial for trial in everyone if trial.gpu == gpu]

    def _free_mb(self, gpu):
        ours = sum(CONTEXT_MB + trial.held_mb for trial in self._on(gpu))
        taken = ours + CONTEXT_MB * self.spares[gpu] + self.others_mb[gpu]
        return max(self.gpus[gpu].total_mb - taken, 0)

    def _usage(self, trial):
        work, free_mb = trial.done * trial.rate, self._free_mb(trial.gpu)
        return Usage(work, self.now, trial.peak_mb, trial.held_mb, free_mb, ram_mb=1000)

    def _train(self, trial):
        if self.now < trial.trains_from:
            return
        gpu = trial.gpu
        is_busy = self.gpus[gpu].is_exclusive and len(self._on(gpu)) + self.spares[gpu] > 1
        if gpu in self.broken or is_busy:
            return self._fail(trial, DeviceFault.UNUSABLE)
        reach_mb = min(trial.held_mb + self._free_mb(gpu), trial.cap_mb or 1e9)
        if trial.mb > reach_mb:
            trial.held_mb = trial.peak_mb = reach_mb
            return self._fail(trial, DeviceFault.OUT_OF_MEMORY)
        trial.held_mb = trial.peak_mb = trial.mb
        training = [each for each in self.running if each.gpu == gpu and each.held_mb]
        demand = sum(each.busy for each in training) + self.others_busy[gpu]
        trial.done += TICK / max(demand, 1) * self.random.lognormvariate(0, 2 * self.noise)
        if trial.done >= trial.seconds:
            self.running.remove(trial)
            self._leave(trial)
            self.completed.append(trial)
        elif trial.pauses and trial.done >= trial.seconds / (trial.pauses + 1):
            trial.pauses, trial.held_mb = trial.pauses - 1, trial.mb / 3
            self.packer.pause(trial.id, self._usage(trial))
            self.running.remove(trial)
            self.waiting.append(trial)
        elif self.now >= trial.next_usage:
            trial.next_usage = self.now + USAGE_SECONDS - TICK / 2
            self.packer.observe(trial.id, self._usage(trial), self.now)
            trial.cap_mb = self.packer.cap_mb(trial.id)

    def _fail(self, trial, fault):
        again = self.packer.retry(trial.id, fault, self._usage(trial))
        self.running.remove(trial)
        self._leave(trial)
        self.restarts += again
        (self.queue if again else self.failed).append(trial)

    def _leave(self, trial):
        self.packer.remove(trial.id)
        trial.gpu, trial.held_mb, trial.peak_mb = None, 0.0, 0.0
