"""The cores and the memory that this process may use, which may be less than the machine has."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from lightning_hpo.runtime.placement import MB, host_memory_mb


@dataclass(frozen=True)
class _MemoryGroup:
    """A cgroup that limits memory."""

    limit_mb: float
    usage_file: Path
    cache_keys: tuple[str, str]  # in memory.stat

    def available_mb(self) -> float:
        """The page cache counts as used, but would give way."""
        stats = _counters(self.usage_file.with_name("memory.stat"))
        cache = sum(int(stats.get(key, 0)) for key in self.cache_keys)
        return self.limit_mb - (int(self.usage_file.read_text()) - cache) / MB


@dataclass(frozen=True)
class Host:
    """A machine, or the part of it that a container or SLURM gives us.

    Attributes:
        most_threads: For each process, as OMP_NUM_THREADS has it.
    """

    cores: int
    total_mb: float
    most_threads: float = math.inf

    def available_mb(self) -> float:
        """What could be allocated now."""
        return self.total_mb

    def oom_kills(self) -> int:
        """How many processes the kernel has killed for memory, in any cgroup."""
        return 0

    @staticmethod
    def here(root: Path = Path("/")) -> Host:
        """This machine. `root` is where /proc and /sys are found."""
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
        cores = math.ceil(min(cores or 1, _variable("SLURM_CPUS_ON_NODE"), *_cpu_quotas(root)))
        machine_mb = psutil.virtual_memory().total / MB
        groups = tuple(group for group in _memory_groups(root) if group.limit_mb < machine_mb)
        enforced_mb = min((group.limit_mb for group in groups), default=machine_mb)
        granted_mb = min(
            _variable("SLURM_MEM_PER_NODE"),
            _variable("SLURM_MEM_PER_CPU") * _variable("SLURM_CPUS_ON_NODE"),
        )
        total_mb, threads = min(enforced_mb, granted_mb), _variable("OMP_NUM_THREADS")
        return _ThisHost(cores, total_mb, threads, groups, granted_mb < enforced_mb, root)


@dataclass(frozen=True)
class _ThisHost(Host):
    groups: tuple[_MemoryGroup, ...] = ()
    counts_own_memory: bool = False  # under a SLURM that has no cgroup to count it
    root: Path = Path("/")

    def oom_kills(self) -> int:
        with suppress(OSError, KeyError):
            return int(_counters(self.root / "proc/vmstat")["oom_kill"])
        return 0

    def available_mb(self) -> float:
        amounts = [psutil.virtual_memory().available / MB]
        amounts += [group.available_mb() for group in self.groups]
        if self.counts_own_memory:
            process = psutil.Process()
            used_mb = host_memory_mb([process, *process.children(recursive=True)])
            amounts.append(self.total_mb - used_mb)
        return max(min(amounts), 0.0)


def _counters(path: Path) -> dict[str, str]:
    return dict(line.split() for line in path.read_text().splitlines())


def _variable(name: str) -> float:
    """A limit from the environment, where 0 also means none."""
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and int(text) else math.inf


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of our cgroup and of those above it, in version 1 or 2. Some may not exist."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for folder in (own, *own.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _cpu_quotas(root: Path) -> Iterator[float]:
    for folder in _cgroups(root, "cpu"):
        with suppress(OSError, ValueError):  # "max" where there is none
            quota, period = (folder / "cpu.max").read_text().split()
            yield int(quota) / int(period)
        with suppress(OSError):
            microseconds = int((folder / "cpu.cfs_quota_us").read_text())
            if microseconds > 0:
                yield microseconds / int((folder / "cpu.cfs_period_us").read_text())


def _memory_groups(root: Path) -> Iterator[_MemoryGroup]:
    files = [
        ("memory.max", "memory.current", ""),
        ("memory.high", "memory.current", ""),
        ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ]
    for folder in _cgroups(root, "memory"):
        for limit, usage, prefix in files:
            with suppress(OSError, ValueError):
                cache_keys = (f"{prefix}active_file", f"{prefix}inactive_file")
                limit_mb = int((folder / limit).read_text()) / MB
                group = _MemoryGroup(limit_mb, folder / usage, cache_keys)
                group.available_mb()  # some sandboxes show a limit and nothing else
                yield group
