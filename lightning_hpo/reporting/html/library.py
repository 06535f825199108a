"""Vega and Vega-Lite as one script, so that a page needs no network."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from lightning_hpo.core.errors import SweepError

_BUNDLE = "import sys, vl_convert; sys.stdout.buffer.write(vl_convert.javascript_bundle().encode())"
_SECONDS_TO_BUNDLE = 120


@functools.cache
def vega_script() -> str:
    """vl-convert takes a second to put it together, so it is kept in the user's cache."""
    import vl_convert

    name = f"vl-convert-{vl_convert.__version__}.js"  # type: ignore[attr-defined]
    try:
        path = Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lightning_hpo", name
        )
    except RuntimeError:  # there is no home
        return _bundle().decode()
    with suppress(OSError, ValueError):
        cached = path.read_bytes().decode()
        if cached:
            return cached
    script = _bundle()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not `replacing`: sweeps that end together must each write a file of their own.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, name).write_bytes(script)
            Path(scratch, name).replace(path)
    return script.decode()


def _bundle() -> bytes:
    """In a process of its own: V8 would leave threads here, and aborts if `ulimit -v` is low."""
    path = os.pathsep.join(filter(None, sys.path))
    made = subprocess.run(
        [sys.executable, "-c", _BUNDLE],
        capture_output=True,
        timeout=_SECONDS_TO_BUNDLE,
        env=os.environ | {"PYTHONPATH": path},
    )
    if made.returncode:
        problem = made.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise SweepError(f"vl-convert could not supply the charts' script: {problem}")
    return made.stdout
