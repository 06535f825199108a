"""Sweeps on a real Ray cluster, whose nodes cannot see the folder in which a sweep starts."""

import csv
import importlib.util
import json
import shutil
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
import torch
from sweeps import (
    FOLDER,
    all_gone,
    categories,
    config_for,
    descendants,
    events,
    finish,
    run_grid,
    saved_results,
    wait_until,
    write_sweep,
)

from benchmarks.cluster_nodes import ADDRESS, Cluster, why_not
from lightning_hpo import SerialExecutor

LOGS = "logs"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

TESTS = Path(__file__).parent
ON_THE_CLUSTER = {"type": "ray", "address": ADDRESS}
RATES = categories(lr=[0.1, 0.03, 0.01])


@pytest.fixture(scope="module")
def shared_cluster():
    if reason := why_not() if importlib.util.find_spec("ray") else "Ray is not installed":
        pytest.skip(reason)
    with closing(Cluster()) as cluster:
        cluster.start_head()
        cluster.add_node("north", gpus=1)
        cluster.add_node("south")
        cluster.wait_for("north", "south")
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch, tmp_path):
    folder = shared_cluster.project / tmp_path.name
    folder.mkdir()
    monkeypatch.chdir(folder)
    for name in ("models.py", "ray_trials.py", "sweeps.py"):
        shutil.copy(TESTS / name, folder)
    yield shared_cluster
    shared_cluster.kill_drivers()


def sweep_on(cluster, *arguments, within=()):
    command = [sys.executable, "-m", "lightning_hpo", "sweep", "sweep.yaml", "--gpus=-1"]
    return cluster.start([*within, *command, *arguments])


def curves(results):
    return [result["curve"] for result in results]


def local_curves():
    options = {"output_directory": "expected"}
    return curves(run_grid(config_for(epochs=4), RATES, SerialExecutor, options))


def held_trials():
    """By their nodes: those that wait at their gate, with their checkpoints at home."""
    nodes = {start["trial"]: start.get("node") for start in events("start")}
    saved = (trial for trial in nodes if list(FOLDER.glob(f"trials/{trial}/hpo-resume-2.ckpt")))
    return {nodes[trial]: trial for trial in saved}


def wait_for(process, condition):
    wait_until(lambda: condition() or process.poll() is not None, seconds=300)
    assert process.poll() is None, process.stdout.read()


def command_of(process):
    with suppress(psutil.Error):
        return process.cmdline()


def scratch_folders(cluster):
    return [path for node in cluster.nodes for path in cluster.folder_of(node).glob("lightning-*")]


def test_a_lost_nodes_trial_goes_on_elsewhere_and_a_new_node_is_used(cluster):
    gate = cluster.root / "gate-for-config"
    logger = {"class_path": "pytorch_lightning.loggers.CSVLogger", "init_args": {"save_dir": LOGS}}
    callbacks = [{"class_path": "ray_trials.Gate", "init_args": {"path": str(gate)}}]
    config = config_for(epochs=4, trainer={"logger": logger, "callbacks": callbacks})
    write_sweep(config, parameters=RATES, sampler="grid", executor=ON_THE_CLUSTER)
    sweep = sweep_on(cluster)
    wait_for(sweep, lambda: len(held_trials()) == 2)
    moved = held_trials()["south"]
    cluster.kill_node("south")
    cluster.add_node("west")
    wait_for(sweep, lambda: any(start["node"] == "west" for start in events("start")))
    gate.touch()

    assert "up to 2 workers on 2 nodes, each with 1 CPU." in finish(sweep)
    results = saved_results()
    assert {result["status"] for result in results} == {"completed"}
    assert curves(results) == local_curves()
    stays = [(each["node"], each["step"]) for each in events("start") if each["trial"] == moved]
    assert stays == [("south", 0), ("west", 2)]
    assert [cut["trial"] for cut in events("cut")] == [moved]
    assert "state_dict" in torch.load(FOLDER / "best.ckpt")
    output = (FOLDER / f"trials/{moved}/output.log").read_text()
    assert output.index("epoch 0 on south") < output.index("epoch 3 on west")
    assert (FOLDER / f"trials/{moved}/own.txt").read_text().startswith("01")
    (metrics,) = FOLDER.glob(f"trials/{moved}/{LOGS}/**/metrics.csv")
    rows = csv.DictReader(metrics.read_text().splitlines())
    assert [float(row["val_loss"]) for row in rows if row["val_loss"]] == results[moved]["curve"]
    wait_until(lambda: not scratch_folders(cluster))


def test_a_script_moves_to_the_cluster_and_outlives_its_driver(cluster):
    gate = cluster.root / "gate-for-script"
    Path("settings.json").write_text(json.dumps({"gate": str(gate)}))
    for name in (".env", "data/rows.json"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("{}")
    script = {"command": f"python {Path('ray_trials.py').absolute()} settings.json"}
    write_sweep(script, parameters=RATES, sampler="grid")
    local = sweep_on(cluster, "--workers=1")
    wait_for(local, held_trials)
    local.kill()

    write_sweep(script, parameters=RATES, sampler="grid", executor=ON_THE_CLUSTER)
    first = sweep_on(cluster, "--resume")
    wait_for(first, lambda: len(held_trials().keys() - {None}) == 2)
    sent = {path.name for folder in scratch_folders(cluster) for path in folder.rglob("*")}
    assert {"models.py", "settings.json"} <= sent and not {".env", "rows.json"} & sent
    on_nodes = [process for node in cluster.nodes.values() for process in descendants(node)]
    ours = [each for each in on_nodes if "lightning_hpo.runtime" in str(command_of(each))]
    first.kill()
    wait_until(lambda: all_gone(ours) and not scratch_folders(cluster))

    gate.touch()
    finish(sweep_on(cluster, "--resume"))
    assert ours and curves(saved_results()) == local_curves()
    assert [start["step"] for start in events("start") if start["trial"] == 0] == [0, 2, 2]
    assert (FOLDER / "best.ckpt").exists()


def test_a_function_pauses_on_shares_of_a_gpu_and_mistakes_are_errors(cluster):
    code = f"import ray_trials; ray_trials.use_the_cluster({ADDRESS!r})"
    output = finish(cluster.start([sys.executable, "-c", code]))
    assert "up to 2 workers on 1 node, each with 0.5 CPU and 0.5 GPU." in output
    assert "Ray counts GPUs on north, but torch sees none" in output
    assert {start["node"] for start in events("start")} == {"north"}
    assert [start["step"] for start in events("start") if start.get("woken")].count(3) == 3
    *results, crashed = saved_results()
    assert curves(results) == local_curves()
    assert "exited with code 3" in crashed["error"]


def test_a_trial_that_is_let_go_goes_on_elsewhere_with_its_files(cluster):
    code = f"import ray_trials; ray_trials.move_at_each_pause({ADDRESS!r})"
    finish(cluster.start([sys.executable, "-c", code]))
    first, second, third = events("start")
    assert first["node"] == third["node"] != second["node"]
    assert (first["step"], second["step"], third["step"]) == (0, 1, 3)
    assert curves(saved_results()) == local_curves()[:1]
    assert (FOLDER / "trials/0/own.txt").read_text() == "0123"


def test_a_ray_of_our_own_is_private_and_ends_with_the_sweep(cluster):
    Path("data").mkdir()
    Path("data/gate").touch()  # the trial passes it only if relative paths lead here
    callbacks = [{"class_path": "ray_trials.Gate", "init_args": {"path": "data/gate"}}]
    config = config_for(epochs=100_000, trainer={"callbacks": callbacks}, epoch_seconds=0.1)
    write_sweep(config, parameters=RATES, executor={"type": "fiber", "num_workers": 1})
    # Left to itself, Ray would take the machine's name for its address, and listen everywhere.
    cluster.start(["ip", "address", "add", "10.77.0.1/32", "dev", "lo"]).wait()
    renamed = ["unshare", "--uts", "sh", "-c", 'hostname 10.77.0.1 && exec "$@"', "sh"]
    sweep = sweep_on(cluster, within=renamed)
    wait_for(sweep, lambda: len(events("report")) > 3)
    family = descendants(sweep)
    sockets = finish(cluster.start(["ss", "-Hltnp"])).splitlines()
    ours = [row for row in sockets if any(f"pid={p.pid}," in row for p in (sweep, *family))]
    assert ours and all("127.0.0.1" in row.split()[3] for row in ours), ours
    sweep.send_signal(signal.SIGINT)
    assert "runs on Ray" in finish(sweep, code=130)
    wait_until(lambda: all_gone(family))
    assert (FOLDER / "best.ckpt").exists()
