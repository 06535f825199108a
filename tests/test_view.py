"""A trial's view of the project, as an overlay (for root and for a user) and as links."""

import glob
import os
import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.demos.boring_classes import BoringModel

from lightning_hpo.core.arguments import Command
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.options import environment_for
from lightning_hpo.runtime.view import Project, View, links, own_files, prepare_process, sources
from lightning_hpo.runtime.view.outside import guarding_saves, keep_outside_folders_apart

A_USER = 4321
FILES = {
    "project/train.py": "first",
    "project/viewed/__init__.py": "",
    "project/viewed/model.py": "SCALE = 1",
    "project/conf/base.yaml": "lr: 1",
    "project/model.pt": "the user's",
    "project/ckpts/old.ckpt": "the user's",
    "project/.env": "KEY=1",
    "project/.hidden/deep/a.txt": "the user's",
    "project/data/rows.csv": "rows",
    "library/viewed_helper.py": "SCALE = 1",
    "library/table.csv": "table",
    "data/far.csv": "far",
}


def write(path, text="x"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def read(path):
    return Path(path).read_text()


def contents(folder, without=("results", "__pycache__")):
    paths = (path for path in Path(folder).rglob("*") if not set(path.parts) & set(without))
    return {str(p.relative_to(folder)): p.read_bytes() for p in paths if p.is_file()}


class Sweep:
    """Runs functions as trials, each in a fork."""

    def __init__(self, kind, top):
        self.kind, self.top, self.folder = kind, top, top / "project/results/sweep"
        self.folder.mkdir(parents=True)
        self.take()

    def take(self, shared=(), command=()):
        paths = [str(self.top / "library")]
        self.project = Project.take(self.folder / "code", paths, command, shared, Path("results"))

    def view(self, trial):
        return View(self.project, self.folder / "trials" / str(trial))

    def own(self, trial):
        found = contents(self.folder / "trials" / str(trial), without=())
        return {name: text for name, text in found.items() if not name.startswith(".view.")}

    def run(self, trial, code, closes=True):
        def in_view():
            prepare_process()
            view = self.view(trial)
            with view.entered():
                is_overlay = Path.cwd() == self.top / "project"
                if is_overlay != (self.kind != "links"):
                    pytest.skip("this system has no overlay mounts")
                result = code(view)
                view.verify()
            return result

        try:
            return self.in_a_fork(in_view)
        finally:
            if closes:
                self.repeated = self.in_a_fork(self.view(trial).close)

    def in_a_fork(self, action):
        if self.kind == "overlay of a user":
            subprocess.run(["chown", "-hR", f"{A_USER}:{A_USER}", self.top], check=True)

        def as_the_user():
            if self.kind == "overlay of a user":
                become_a_user()
            return action()

        return start(as_the_user)()


def become_a_user():
    import ctypes

    os.setgid(A_USER)
    os.setuid(A_USER)
    ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # dumpable, as after a login


def start(action):
    """Returns a function that waits for the fork's result."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            outcome = action(), None
        except BaseException as error:
            traceback.print_exc()
            outcome = None, (error if isinstance(error, Exception) else str(error))
        os.write(writer, pickle.dumps(outcome))
        os._exit(0)
    os.close(writer)

    def wait():
        with os.fdopen(reader, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(pid, 0)
        result, error = pickle.loads(answer) if answer else (None, None)
        if isinstance(error, str):
            pytest.skip(error)
        if error is not None:
            raise error
        return result

    return wait


def make_sweep(kind, monkeypatch):
    if kind == "overlay of a user" and os.geteuid() != 0:
        pytest.skip("the plain overlay is a user's already")
    monkeypatch.setenv("LIGHTNING_HPO_VIEW", "links" if kind == "links" else "")
    # The folders that other tests have added would count as the user's.
    monkeypatch.setattr(sys, "path", [p for p in sys.path if p.startswith(sources.LIBRARIES)])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    with tempfile.TemporaryDirectory(suffix=" a,b") as top:  # pytest's own are for one user only
        for name, text in FILES.items():
            write(Path(top, name), text)
        monkeypatch.chdir(Path(top, "project"))
        sys.path.insert(0, str(Path.cwd()))
        yield Sweep(kind, Path(top).resolve())
        monkeypatch.undo()


@pytest.fixture(params=["links", "overlay", "overlay of a user"])
def sweep(request, monkeypatch):
    yield from make_sweep(request.param, monkeypatch)


@pytest.fixture
def linked(monkeypatch):
    yield from make_sweep("links", monkeypatch)


def test_a_trial_sees_its_own_writes_and_nobody_else_does(sweep):
    before = contents(sweep.top)

    def code(view):
        assert not Path("last.pt").exists() and read("model.pt") == "the user's"
        torch.save(torch.zeros(3), "last.pt")
        torch.save(torch.zeros(1000), "model.pt")
        assert Path("model.pt").stat().st_size > 4000
        write(os.path.realpath(".hidden/deep/a.txt"), "mine")
        with Path("data/rows.csv").open("a") as file:
            file.write(" and more")
        write("viewed/model.py", "mine")
        write("output.log", "mine")
        Path("ckpts").rename("older")
        write("ckpts/new.ckpt")
        write(sweep.folder / "trials/0/hpo-best-1.ckpt")
        assert glob.glob("*.ckpt") + glob.glob("ckpts/*") == ["ckpts/new.ckpt"]  # noqa: PTH207
        assert read("../data/far.csv") == "far" and read(".env") == "KEY=1"

    sweep.run(0, code, closes=False)
    foreseen = set(sweep.view(0).files())
    sweep.view(0).close()
    assert foreseen == set(sweep.view(0).files())
    assert contents(sweep.top) == before
    assert set(sweep.own(0)) == {
        *("last.pt", "model.pt", ".hidden/deep/a.txt", "data/rows.csv", "viewed/model.py"),
        *("own-output.log", "older/old.ckpt", "ckpts/new.ckpt", "hpo-best-1.ckpt"),
    }
    assert sweep.own(0)["data/rows.csv"] == b"rows and more"
    assert not any(path.is_symlink() for path in sweep.folder.rglob("*"))
    found = sweep.run(1, lambda _: (read("viewed/model.py"), sorted(Path().rglob("*.ckpt"))))
    assert found == ("SCALE = 1", [Path("ckpts/old.ckpt")])
    assert sweep.own(1) == {}


def test_a_trial_finds_its_files_again_unless_it_is_emptied(sweep):
    def killed(view):
        write("ckpts/last.ckpt", "mine")
        write("output.log", "mine")
        write(sweep.folder / "trials/0/output.log", "ours")
        write(sweep.folder / "trials/0/direct.txt")
        os.kill(os.getpid(), signal.SIGKILL)

    def look(view):
        return sorted(p.name for p in Path("ckpts").iterdir()), Path("output.log").exists()

    sweep.run(0, killed, closes=False)
    assert sweep.run(0, look) == (["last.ckpt", "old.ckpt"], True)
    assert set(sweep.own(0)) == {"ckpts/last.ckpt", "own-output.log", "output.log", "direct.txt"}
    sweep.view(0).empty()
    assert sweep.own(0) == {"output.log": b"ours"}
    assert sweep.run(0, look) == (["old.ckpt"], False)


def test_the_code_stays_as_it_was(sweep):
    Path("common").symlink_to("../library")
    sweep.take()
    for name in ("viewed/model.py", "../library/viewed_helper.py", "conf/base.yaml"):
        write(name, "SCALE = 22")
    write("viewed/added.py")
    Path("train.py").unlink()

    def code(view):
        import viewed.model
        import viewed_helper

        beside = Path(viewed_helper.__file__).resolve().parent
        assert read(beside / "table.csv") == "table" and not Path("viewed/added.py").exists()
        assert read(view.path("../library/viewed_helper.py")) == read("common/viewed_helper.py")
        assert read(view.path(str(sweep.top / "project/train.py"))) == "first"
        if sweep.kind != "overlay of a user":  # who may not be allowed to run this Python
            child = "import viewed_helper; assert viewed_helper.SCALE == 1"
            subprocess.run([sys.executable, "-S", "-c", child], check=True)
        compiled = Path(viewed.model.__cached__).stat().st_mtime_ns
        return viewed.model.SCALE, viewed_helper.SCALE, read("conf/base.yaml"), compiled

    first = sweep.run(0, code)
    assert first[:3] == (1, 1, "lr: 1")
    assert sweep.run(1, code) == first  # with the first one's bytecode
    assert sweep.own(1) == {}
    edited = ["../library/viewed_helper.py", "conf/base.yaml", "train.py", "viewed/model.py"]
    assert sweep.project.edited_files() == edited


def test_what_is_shared(sweep):
    sweep.take(shared=["data", "cache", "seen.txt", "made/by_a_shell"])

    def code(view):
        if not Path("cache").exists():
            Path("cache").mkdir()
            write("cache/first", "first")
        for name in ("data/rows.csv", "seen.txt"):
            with Path(name).open("a") as file:
                file.write("+")
        subprocess.run("mkdir -p made/by_a_shell; echo >made/by_a_shell/a", shell=True, check=True)
        view.share("store.db")
        with closing(sqlite3.connect("store.db")) as database, database:
            database.execute("create table if not exists runs (id)")
            database.execute("insert into runs values (1)")
            return database.execute("select count(*) from runs").fetchone()[0]

    assert [sweep.run(trial, code) for trial in range(2)] == [1, 2]
    names = ("data/rows.csv", "seen.txt", "cache/first", "made/by_a_shell/a")
    assert list(map(read, names)) == ["rows++", "++", "first", "\n"]
    assert sweep.own(0) == sweep.own(1) == {}


def test_a_folder_is_shared_with_what_it_holds_by_then(sweep):
    def code(view):
        Path("store/empty").mkdir(parents=True)
        write("store/kept")
        write("store/deleted")
        view.share("store")
        Path("store/deleted").unlink()

    sweep.run(0, code)
    assert {path.name for path in Path("store").iterdir()} == {"empty", "kept"}


def test_prepared_data_reaches_a_trial_that_has_already_looked_for_it(sweep):
    (looked, has_looked), (prepared, has_prepared) = os.pipe(), os.pipe()

    def prepare(view):
        with view.sharing():
            is_needed = not Path("data/set/train.bin").exists()
            if is_needed:
                write("data/set/train.bin", "downloaded")
                Path("data/set/empty").mkdir()
            assert Path("data/set/empty").is_dir()
            write("model.pt", "replaced")
        return is_needed, read("data/set/train.bin"), read("model.pt")

    def late(view):
        assert not Path("data/set").exists()
        os.write(has_looked, b".")
        os.read(prepared, 1)
        return prepare(view)

    def beside():
        try:
            return sweep.run(1, late)
        finally:
            os.write(has_looked, b".")

    wait = start(beside)
    os.read(looked, 1)
    try:
        assert sweep.run(0, prepare) == (True, "downloaded", "replaced")
    finally:
        os.write(has_prepared, b".")
    assert wait() == (False, "downloaded", "replaced")
    assert (read("data/set/train.bin"), read("model.pt")) == ("downloaded", "the user's")
    assert set(sweep.own(0)) == {"model.pt"}


def test_ranks_share_one_view(sweep):
    def server():
        prepare_process()
        reader, writer = os.pipe()

        def second():
            prepare_process()
            try:
                sweep.view(0).join()
                write("model.pt", "rank 1")
            finally:
                os.write(writer, b".")

        def first():
            prepare_process()
            with sweep.view(0).entered():
                os.read(reader, 1)
                return read("model.pt")

        return [wait() for wait in [start(second), start(first)]]

    assert sweep.in_a_fork(server) == [None, "rank 1"]
    sweep.view(0).close()
    assert read("model.pt") == "the user's"


@pytest.mark.parametrize("name", ["model.pt", ".hidden/deep/a.txt", ".hidden/deep/new.txt"])
def test_another_program_never_changes_a_file_silently(sweep, name):
    def code(view):
        subprocess.run(f"sleep 0.02; echo mine >{name}", shell=True, check=True)

    if sweep.kind == "links":
        with pytest.raises(ConfigError, match=f"^{name} changed"):
            sweep.run(0, code)
    else:
        before = contents(sweep.top)
        sweep.run(0, code)
        assert contents(sweep.top) == before and sweep.own(0) == {name: b"mine\n"}


def test_a_python_under_a_shell_is_guarded_from_its_start(linked):
    def code(view):
        variables = os.environ | environment_for(Command(("bash",), None, {}), {}, linked.folder)
        save = "open('data/rows.csv', 'w'); import torch; torch.save(0, 'model.pt')"
        subprocess.run([sys.executable, "-c", save], env=variables, check=True)

    linked.run(0, code)
    assert set(linked.own(0)) == {"model.pt", "data/rows.csv"}


def test_an_absolute_path_does_not_reach_the_users_file(sweep):
    def code(view):
        try:
            write(sweep.top / "project/model.pt", "mine")
        except ValueError:
            return

    if sweep.kind == "links":
        with pytest.raises(ConfigError, match=r"model\.pt, which is a file of yours"):
            sweep.run(0, code)
    else:
        sweep.run(0, code)
    assert read("model.pt") == "the user's"


def test_a_repeated_download_is_named_and_stored_once(linked, monkeypatch):
    monkeypatch.setattr(own_files, "LARGE_BYTES", 10)
    for trial in range(2):
        linked.run(trial, lambda _: (write("set.bin", "x" * 10), write("w", f"{os.getpid():10}")))
    assert linked.repeated == ["set.bin"]
    assert (linked.folder / "trials/1/set.bin").stat().st_nlink == 2
    linked.run(1, lambda _: write("set.bin", "changed"))
    assert linked.own(0)["set.bin"] == b"x" * 10


NAMES = st.sampled_from(
    ["model.pt", "train.py", "ckpts", "ckpts/old.ckpt", ".hidden/deep", ".hidden/deep/a.txt", "new"]
)
ACTIONS = {
    "write": lambda a, _: Path(a).write_text("written"),
    "append": lambda a, _: Path(a).open("a").close() or os.truncate(a, 3),
    "remove": lambda a, _: shutil.rmtree(a) if Path(a).is_dir() else Path(a).unlink(),
    "move": lambda a, b: shutil.move(a, b),
    "copy": lambda a, b: shutil.copy(a, b),
    "make": lambda a, _: Path(a, "inner").mkdir(parents=True),
}


@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.sampled_from(sorted(ACTIONS)), NAMES, NAMES), min_size=2, max_size=8))
def test_links_behave_like_a_copy_of_the_project(linked, steps):
    def act():
        failures = []
        for action, first, second in steps:
            try:
                ACTIONS[action](first, second)
            except OSError:
                failures.append(action)
        return failures, contents(".")

    before, project = contents(linked.top), Path.cwd()
    with tempfile.TemporaryDirectory() as alone:
        shutil.copytree(".", alone, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results"))
        os.chdir(alone)
        expected = act()
        os.chdir(project)
    view, paths = View(linked.project, linked.folder / "trials/0", in_caller=True), list(sys.path)
    try:
        with view.entered():
            assert act() == expected
        view.verify()
    finally:
        view.empty()
    assert (contents(linked.top), Path.cwd(), sys.path) == (before, project, paths)


def test_only_code_and_configs_are_copied(linked):
    copied = ["run.sh", "src/data/sets.py", "configs/data/mnist.yaml", "lib/data/text/load.py"]
    left = [".git/hook.py", "env/pyvenv.cfg", "env/bin/x.py", "secrets.yaml", "api_key.json"]
    left += ["data/rows.json", "src/data/rows.json", "secrets/db.yaml", "lightning_logs/a.yaml"]
    left += ["out/old/journal/1.jsonl", "out/old/best.yaml", "kept/shared.yaml"]
    for name in (*copied, *left, "tokenizer.json", "../scripts/go.py"):
        write(name)
    write("large.json", "x" * 2**21)
    linked.take(shared=["kept"], command=["python", "../scripts/go.py", "--env=.env"])
    assert {os.path.relpath(path) for path, _ in linked.project.files()} == {
        *(*copied, "tokenizer.json", "../scripts/go.py", "../library/viewed_helper.py"),
        *("train.py", "viewed/__init__.py", "viewed/model.py", "conf/base.yaml"),
    }


def test_a_project_and_its_sweep_can_move(linked):
    linked.run(0, lambda _: write("last.pt", "mine"), closes=False)
    assert Project.open(Path("nowhere"), []) is None
    moved = linked.top / "elsewhere"
    Path.cwd().rename(moved)
    project = Project.open(Path("results/sweep/code"), ["data"])
    assert project.roots == (str(moved), str(linked.top / "library"))
    assert project.edited_files() == [] and project.shared_paths == (str(moved / "data"),)
    View(project, Path("results/sweep/trials/0")).close()
    assert {p.name for p in Path("results/sweep/trials/0").iterdir()} == {"last.pt", ".view.json"}


def test_limits(linked, monkeypatch):
    monkeypatch.setattr(links, "MOST_LINKS", 20)
    monkeypatch.setattr(sources, "MOST_FILES", 2)
    for number in range(21):
        write(f".hidden/{number}.jpg")
    linked.take()
    with pytest.raises(ConfigError, match=r"shared_paths: \[.hidden\]"):
        linked.run(0, lambda _: write(".hidden/cache"))
    write("viewed/model.py", "SCALE = 2")
    with pytest.raises(ConfigError, match=r"model\.py changed during the sweep"):
        linked.run(1, lambda _: __import__("viewed.model") and None)


@pytest.mark.private_names
def test_checkpoints_outside_are_kept_apart(linked):
    outside = linked.top / "outside"
    write(outside / "last.ckpt", "the user's")

    def fit(view):
        callbacks = [ModelCheckpoint(outside, save_last=True, save_top_k=0)]
        trainer = pl.Trainer(max_steps=1, logger=False, callbacks=callbacks, accelerator="cpu")
        with guarding_saves(view):
            for _ in range(2):
                keep_outside_folders_apart(trainer, view, "sweep/0")
            trainer.fit(BoringModel())
            trainer.save_checkpoint(outside / "sweep/0/last.ckpt")
            BoringModel.load_from_checkpoint(outside / "last.ckpt")
            trainer.test(BoringModel(), ckpt_path=outside / "last.ckpt")
            trainer.save_checkpoint(outside / "final.ckpt")
            trainer.save_checkpoint("ckpts/old.ckpt")

    def save(name):
        def code(view):
            with guarding_saves(view):
                torch.save(0, outside / name)

        return code

    linked.run(0, fit)
    assert set(contents(outside)) == {"last.ckpt", "sweep/0/last.ckpt", "final.ckpt"}
    assert read(outside / "last.ckpt") == read("ckpts/old.ckpt") == "the user's"
    with pytest.raises(ConfigError, match="the file of trial 0"):
        linked.run(1, save("final.ckpt"))
    with pytest.raises(ConfigError, match="a file of yours"):
        linked.run(2, save("last.ckpt"))
    linked.view(0).empty()
    assert not (outside / "sweep/0").exists()
