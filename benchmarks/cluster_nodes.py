"""A real Ray cluster on this machine, in a network of its own that has loopback only.

Each node has its own host name, processes and temporary folder, and cannot see the project.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.processes import kill_family, on_loopback_only

ADDRESS = "127.0.0.1:6379"
_RAY = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
_OWN_MACHINE = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
_SET_UP_NODE = """hostname "$1" && mount -t tmpfs none "$2" && mount --bind "$3" "$TMPDIR" &&
shift 3 && exec "$@"
"""


def why_not():
    """What this machine lacks, or None."""
    probe = [*_OWN_MACHINE, "sh", "-c", "hostname x && mount -t tmpfs none /tmp && nsenter -V"]
    if not shutil.which("unshare"):
        return "there is no `unshare`, to keep Ray off the network"
    tried = subprocess.run(on_loopback_only(probe), capture_output=True, text=True)
    return f"namespaces are not allowed here: {tried.stderr}" if tried.returncode else None


class Cluster:
    """The head has no CPUs. Drivers run beside it, in folders under `project`."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="hpo"))  # short, for the sake of Ray's sockets
        self.project, self.scratch = self.root / "project", self.root / "tmp"
        for folder in (self.project, self.scratch):
            folder.mkdir()
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | {
            "OMP_NUM_THREADS": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # at Ray's 15, anything else on this machine starves them
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(self.root),
        }
        self.nodes, self._started, self._added = {}, [], 0
        holder = on_loopback_only(["sh", "-c", "echo up && exec cat"])
        self._network = psutil.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._network.stdout.readline() == b"up\n"

    def start(self, command, variables=None, **options):
        """Run a command inside the cluster's network."""
        as_user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        inside = ["nsenter", "--net", *as_user, "--target", str(self._network.pid)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        process = psutil.Popen(
            [*inside, *map(str, command)], env=self.variables | (variables or {}), **options
        )
        self._started.append(process)
        return process

    def start_head(self, *options):
        head = [*_RAY, "--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false"]
        self._start_ray("head", [*head, *self._own_ports(), *options])
        self.wait_for("head")

    def add_node(self, name, cpus=1, gpus=0):
        self.folder_of(name).mkdir()
        set_up = ["sh", "-c", _SET_UP_NODE, "sh", name, self.project, self.folder_of(name)]
        ray = [*_RAY, f"--address={ADDRESS}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
        ray += [f"--temp-dir={self.root / name}", f"--node-ip-address=127.0.0.{self._added + 1}"]
        command = [*_OWN_MACHINE, *set_up, *ray, *self._own_ports()]
        self._start_ray(name, command, {"TMPDIR": str(self.scratch)})

    def wait_for(self, *names):
        deadline = time.monotonic() + 180
        for name in names:
            while "Ray runtime started" not in (log := (self.root / f"{name}.log").read_text()):
                assert self.nodes[name].poll() is None and time.monotonic() < deadline, log
                time.sleep(0.1)

    def folder_of(self, name):
        """What the node sees as its temporary folder."""
        return self.root / f"tmp-{name}"

    def kill_node(self, name):
        kill_family(self.nodes.pop(name))

    def kill_drivers(self):
        for process in self._started:
            if process not in self.nodes.values() and process.poll() is None:
                kill_family(process)

    def close(self):
        self.kill_drivers()
        for name in reversed(list(self.nodes)):
            self.kill_node(name)
        kill_family(self._network)
        shutil.rmtree(self.root, ignore_errors=True)

    def _own_ports(self):
        first = 20_000 + 1000 * self._added
        self._added += 1
        ports = [f"--min-worker-port={first}", f"--max-worker-port={first + 999}"]
        return [*ports, "--dashboard-agent-listen-port=0", f"--object-store-memory={200 * 2**20}"]

    def _start_ray(self, name, command, variables=None):
        variables = {"PYTHONUNBUFFERED": "1", **(variables or {})}
        with (self.root / f"{name}.log").open("w") as log:
            self.nodes[name] = self.start(command, variables, stdout=log, cwd=self.root)
