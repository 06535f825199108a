"""Joins a Ray cluster, or starts a private one."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants, services

from lightning_hpo.core.errors import ConfigError, SweepError

_SECONDS_TO_ANSWER = 5.0
_KEY = ("hyperopt", "executor", "address")
# What a gRPC client opens with: HTTP/2's preface and an empty SETTINGS frame.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connected(address: str | None, gpus: tuple[int, ...] | None) -> Iterator[bool]:
    """Gives whether the Ray is our own. A connection that the caller had made is left as it is."""
    address = address or os.environ.get("RAY_ADDRESS")
    is_ours = not ray.is_initialized() and address in (None, "", "local")
    if gpus and not is_ours:
        problem = "indices mean nothing on a cluster, where Ray picks the GPUs. Use gpus_per_trial."
        raise ConfigError(problem, ("gpus",))
    with ExitStack() as undo:
        if ray.is_initialized():
            _require_same_cluster(address)
        else:
            if threading.current_thread() is threading.main_thread():  # Ray installs its own
                handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
                undo.callback(signal.signal, signal.SIGTERM, handler)
            undo.callback(ray.shutdown)
            if is_ours:
                _start(gpus)
            else:
                _join(str(address))
        yield is_ours


def _start(gpus: tuple[int, ...] | None) -> None:
    # Without clusters, as is the default on macOS, all of Ray's servers listen on loopback.
    variables = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    if gpus is not None:
        inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
        if inherited is not None and max(gpus, default=-1) >= len(inherited.split(",")):
            problem = f"asks for GPU {max(gpus)}, but CUDA_VISIBLE_DEVICES is {inherited!r}."
            raise ConfigError(problem, ("gpus",))
        # Ray's value replaces the inherited one, so it needs that one's own tokens.
        tokens = [inherited.split(",")[gpu].strip() if inherited else str(gpu) for gpu in gpus]
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(tokens)
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        ray.init("local", include_dashboard=False, **_QUIET)


def _join(address: str) -> None:
    address = _resolved(address)
    _require_answer(address)
    try:
        ray.init(address, **_QUIET)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise SweepError(
            f"Joining Ray at {address} failed: {error}\n"
            "The sweep must start on one of the cluster's nodes, with the same Ray and Python."
        ) from None


def _resolved(address: str) -> str:
    if "://" in address:
        problem = f"{address} is for Ray's client or dashboard. Give the head's HOST:PORT, or auto."
        raise ConfigError(problem, _KEY)
    try:
        return str(services.canonicalize_bootstrap_address(address))
    except ConnectionError:
        raise ConfigError("is auto, but no Ray is running on this machine.", _KEY) from None
    except ValueError:
        raise ConfigError(f"expected HOST:PORT or auto, got {address!r}.", _KEY) from None


def _require_answer(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    try:
        url = urlsplit(f"//{address}")
        with socket.create_connection((url.hostname, url.port or 0), _SECONDS_TO_ANSWER) as server:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            server.sendall(_GREETING)
            if server.recv(4, socket.MSG_WAITALL)[3:] == b"\x04":
                return
            cause = "something else is listening there"
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    problem = f"no Ray answers at {address} ({cause}). `ray start --head` prints the address."
    raise ConfigError(problem, _KEY)


def _require_same_cluster(address: str | None) -> None:
    present = ray.get_runtime_context().gcs_address
    if address not in (None, "", "auto", "local", present) and _resolved(str(address)) != present:
        raise ConfigError(f"is {address}, but this process is connected to Ray at {present}.", _KEY)
