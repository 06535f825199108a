import dataclasses
import logging
import os
import sys
from pathlib import Path

import pytest
import torch

from lightning_hpo import Decision
from lightning_hpo.sweep.coordinator import Coordinator
from lightning_hpo.workers.packing import Packer


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _one_thread_and_little_noise():
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    logging.disable(logging.INFO)


@pytest.fixture
def importable_tests(monkeypatch):
    """Lets other processes import the models."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture
def own_import_path(monkeypatch):
    """The command line adds to it."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def one_thread(monkeypatch):
    """Sums depend on the number of threads, and the tests' own process has one."""
    monkeypatch.setattr(Packer, "threads", 1)


@pytest.fixture
def pausing_at_steps_1_and_3(monkeypatch, one_thread):
    """Whatever the search and the clock say, so that every trial is paused and resumed."""
    judge = Coordinator._judge

    def pausing(coordinator, run, report):
        verdict = judge(coordinator, run, report)
        if verdict.decision is Decision.CONTINUE and run.trial.steps in (1, 3):
            return dataclasses.replace(verdict, decision=Decision.PAUSE)
        return verdict

    monkeypatch.setattr(Coordinator, "_judge", pausing)
