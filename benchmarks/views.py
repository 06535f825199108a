"""What a trial's view of the project costs, for a project of 300 files.

python -m benchmarks.views
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

import pytorch_lightning  # noqa: F401, as in a trial's process

from lightning_hpo.runtime.view import Project, View, prepare_process

TRIALS = 30


def make_project():
    kinds = {"src/part{}/module{}.py": 20, "conf/group{}/option{}.yaml": 5, "data/{}/{}.csv": 5}
    for pattern, count in kinds.items():
        for path in (Path(pattern.format(a, b)) for a in range(10) for b in range(count)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("x = 1\n" * 100)
    return Project.take(Path("results/sweep/code"), [], [], [], Path("results"))


def time_one(view):
    """Milliseconds to enter the view, in a fork, and to close it."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        prepare_process()
        began = time.perf_counter()
        with view.entered():
            os.write(writer, str(time.perf_counter() - began).encode())
            os._exit(0)
    os.wait()
    began = time.perf_counter()
    view.close()
    return 1000 * float(os.read(reader, 100)), 1000 * (time.perf_counter() - began)


def main():
    with tempfile.TemporaryDirectory() as top:
        Path(top, "project").mkdir()
        os.chdir(Path(top, "project"))
        project = make_project()
        for kind in ("overlay", "links"):
            os.environ["LIGHTNING_HPO_VIEW"] = kind
            views = (View(project, Path(f"results/sweep/trials/{n}")) for n in range(TRIALS))
            enter, close = map(statistics.median, zip(*map(time_one, views), strict=True))
            print(f"{kind}: {enter:.1f} ms to enter, {close:.1f} ms to close (medians)")


if __name__ == "__main__":
    main()
