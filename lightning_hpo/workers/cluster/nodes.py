"""What a cluster has, and what it could get."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import ray
import ray.cloudpickle
import yaml

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.workers.cluster.demand import Demand, Resources, describe

_SECONDS_TO_ANSWER = 20


def alive() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def require_room(demand: Demand, is_fixed: bool) -> None:
    """Some node must be able to hold a trial, now or once the cluster has scaled itself."""
    nodes = alive()
    if any(map(demand.fitting, nodes)):
        return
    kinds = [] if is_fixed else _kinds_to_come()
    if any(kind is None or demand.fitting(kind) for kind in kinds):
        return
    sizes = "; ".join(dict.fromkeys(describe(node) for node in (*nodes, *filter(None, kinds))))
    raise ConfigError(
        f"each trial needs {demand} on one node, but the nodes that Ray has"
        f"{' or can start' if kinds else ''} hold: {sizes}. "
        "Lower cpus_per_trial or gpus_per_trial, or add a node.",
        ("hyperopt", "executor"),
    )


def _kinds_to_come() -> list[Resources | None]:
    """The resources of each kind of node that an autoscaler may add; None where it is unknown."""
    on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001}, max_retries=0)
    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    # By value, so that the head answers without importing this package, or having it.
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        answer = on_head(_read_autoscaler).remote(port)
        return list(ray.get(answer, timeout=_SECONDS_TO_ANSWER))
    except ray.exceptions.RayError:
        return []


def _read_autoscaler(port: str) -> list[Resources | None]:
    """Ray has no call that tells a cluster that scales from one that was started by hand."""
    if "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", ""):
        return [None]  # KubeRay's autoscaler has a container of its own
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        is_of_this_cluster = options.get("--gcs-address", "").endswith(f":{port}")
        if is_of_this_cluster and (path := options.get("--autoscaling-config")):
            with suppress(OSError, KeyError, yaml.YAMLError):
                config = yaml.safe_load(Path(path).expanduser().read_bytes())
                kinds = config["available_node_types"].values()
                resources = [k.get("resources") or {} for k in kinds if k.get("max_workers") != 0]
                return [each if "CPU" in each else None for each in resources]
            return [None]
    return []
