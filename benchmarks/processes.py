"""Starting and ending the programs that a benchmark times."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent


def environment(**variables):
    """One thread for each process, as any careful user of a peer would set."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    fixed = {"OMP_NUM_THREADS": 1, "PYTHONPATH": path, "RAY_USAGE_STATS_ENABLED": 0}
    return os.environ | {name: str(value) for name, value in (fixed | variables).items()}


def on_loopback_only(command):
    """Ray asks cloud metadata addresses about the machine, so it gets a network of its own."""
    unshare = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-rn"]
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


def kill_family(process):
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()
