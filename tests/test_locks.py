"""A sweep's lock on a file system without `flock`, such as Lustre."""

import errno
import fcntl
import multiprocessing
import os
import signal
import socket

import pytest
from sweeps import wait_until

from lightning_hpo.core.errors import SweepError
from lightning_hpo.storage import locks
from lightning_hpo.storage.folder import create, held, is_held


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_sweep_that_was_killed_on_another_node_can_be_resumed(code, tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(code, os.strerror(code))

    def hold_on_another_node():
        socket.gethostname = lambda: "another-node"
        with held(folder):
            signal.pause()

    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    folder = create(tmp_path, "sweep")
    holder = multiprocessing.get_context("fork").Process(target=hold_on_another_node)
    holder.start()
    try:
        wait_until(lambda: is_held(folder))
        with pytest.raises(SweepError, match="Another sweep is running"), held(folder):
            pass
    finally:
        holder.kill()
        holder.join()
    with held(folder):
        assert is_held(folder)
    assert not is_held(folder)
