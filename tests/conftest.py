import logging
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from sweeps import FOLDER, events, pause_at

from lightning_hpo.runtime.view import project


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _one_thread_and_little_noise():
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    logging.disable(logging.INFO)


@pytest.fixture(autouse=True)
def _tests_count_as_installed(monkeypatch):
    """Or each sweep would copy this folder, and each trial get a view of it."""
    is_the_users, tests = project._is_the_users, Path(__file__).resolve().parent
    monkeypatch.setattr(
        project, "_is_the_users", lambda at: not Path(at).is_relative_to(tests) and is_the_users(at)
    )


@pytest.fixture(scope="session")
def _helper_modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("helpers") / "modules"
    folder.mkdir()
    for path in Path(__file__).parent.glob("*.py"):
        if "test" not in path.name:
            shutil.copy(path, folder)
    return folder


@pytest.fixture
def importable_tests(monkeypatch, _helper_modules):
    """Lets other processes import the models, from a folder that is quick for a sweep to copy."""
    monkeypatch.setenv("PYTHONPATH", str(_helper_modules), prepend=os.pathsep)


@pytest.fixture
def own_import_path(monkeypatch):
    """The command line adds to it."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def pausing_at_steps_1_and_3(monkeypatch):
    """Whatever the search and the clock say, so that every trial waits and is woken."""
    pause_at((1, 3), monkeypatch)


@pytest.fixture
def letting_go_at_steps_1_and_3(monkeypatch):
    """As if there were no memory for waiting, so that every trial goes on in a new process."""
    pause_at((1, 3), monkeypatch, lets_go=True)


@pytest.fixture
def show_the_sweep(importable_tests):
    """For pytest to print if the test fails, on a machine where nobody can look afterwards."""
    yield
    for kind in ("start", "cut", "end", "notice") if FOLDER.exists() else ():
        for event in events(kind):
            print(str(event)[:1500])
