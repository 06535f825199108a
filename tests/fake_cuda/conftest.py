"""These tests run only through `tests/fake_cuda/run`. Their own process never starts CUDA."""

import os
from pathlib import Path

import pytest

if "libfake" not in os.environ.get("LD_PRELOAD", ""):
    collect_ignore_glob = ["*"]


@pytest.fixture
def machine(monkeypatch, tmp_path, importable_tests):
    """Describes the machine, by the variables at the top of fake.c."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("FAKE_LEDGER", str(tmp_path.with_suffix(".ledger")))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)

    def describe(*total_mb, **settings):
        for name, value in {"gpus": total_mb, **settings}.items():
            values = value if isinstance(value, tuple) else (value,)
            monkeypatch.setenv(f"FAKE_{name.upper()}", ",".join(str(int(v)) for v in values))

    return describe
