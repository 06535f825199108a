"""Whatever happens to a sweep, nothing is lost."""

import os
import random
import resource
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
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
    start,
    wait_until,
    write_sweep,
)

from benchmarks import kills
from lightning_hpo import RandomSampler, SerialExecutor, SweepError
from lightning_hpo.storage.folder import held
from lightning_hpo.workers import launchers

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("importable_tests")]
RATES = categories(lr=[0.1, 0.01])
SPACE = {"model.lr": {"type": "float", "low": 1e-4, "high": 1, "scale": "log"}}


def curves(results):
    return [result["curve"] for result in results]


def test_kills_at_random_moments_change_nothing(tmp_path):
    sweep_file = tmp_path / "sweep.yaml"
    kills.write_sweep(sweep_file, epochs=10, epoch_seconds=[0.0, 0.1])
    kills.run_with_kills(sweep_file, tmp_path / "unbroken", 0, random.Random(0), 0)
    done = kills.run_with_kills(sweep_file, tmp_path / "killed", 5, random.Random(1), 0.8)
    assert done.total() >= 3
    assert kills.outcome(tmp_path / "killed") == kills.outcome(tmp_path / "unbroken")


def test_a_killed_trial_goes_on_from_its_last_checkpoint():
    config = config_for(epochs=30, epoch_seconds=0.2, loader_workers=1, persistent=True)
    write_sweep(config, sampler="grid", parameters=categories(lr=[0.1]))
    sweep = start("--resume", "--workers=1")
    wait_until(lambda: list(FOLDER.glob("trials/0/hpo-resume-*.ckpt")))
    family = descendants(sweep)
    assert len(family) >= 3  # the fork server, a worker and its loader's
    sweep.kill()
    finish(sweep, -signal.SIGKILL)
    wait_until(lambda: all_gone(family), seconds=10)
    (FOLDER / "trials/0/hpo-resume-29.ckpt.partial").write_bytes(b"half")
    with next(FOLDER.glob("journal/*.jsonl")).open("a") as journal:
        journal.write('{"event":"rep')
    finish(start("--resume", "--workers=1"))
    assert events("start")[-1]["step"] > 0
    config["model"]["init_args"]["epoch_seconds"] = 0
    assert curves(saved_results()) == curves(run_grid(config, categories(lr=[0.1]), SerialExecutor))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_what_is_running_and_prints_the_command_to_resume(number):
    config = config_for(epochs=12, epoch_seconds=0.15)
    write_sweep(config, "my sweep.yaml", sampler="grid", parameters=RATES)
    folder = Path("results/my sweep")
    sweep = start("--workers=1", file="my sweep.yaml", start_new_session=True)
    wait_until(lambda: events("report", folder))
    family = descendants(sweep)
    os.killpg(sweep.pid, number)
    output = finish(sweep, 128 + number)
    assert all_gone(family)
    (so_far,) = curves(saved_results(folder))
    assert 0 < len(so_far) < 12
    command = shlex.split(output.rpartition("To resume: ")[2])
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    assert events("start", folder)[1]["step"] == len(so_far)
    config["model"]["init_args"]["epoch_seconds"] = 0
    assert curves(saved_results(folder)) == curves(run_grid(config, RATES, SerialExecutor))


def test_a_second_ctrl_c_ends_it_at_once_and_a_second_sweep_is_kept_out():
    write_sweep(config_for("Troublemaker", trouble="hang"), sampler="grid", parameters=RATES)
    sweep = start()
    wait_until(lambda: events("report"))
    with pytest.raises(SweepError, match="Another sweep is running"), held(FOLDER):
        pass
    family = descendants(sweep)
    sweep.send_signal(signal.SIGINT)
    wait_until(lambda: "Ctrl-C again" in sweep.stdout.readline())
    sweep.send_signal(signal.SIGINT)
    assert "To resume" in finish(sweep, 130)
    assert all_gone(family)
    assert events("close") == []  # it did not wait for the trials


def test_a_hung_worker_does_not_outlive_its_coordinator():
    write_sweep(config_for("Troublemaker", trouble="hang"), sampler="grid", parameters=RATES)
    sweep = start()
    wait_until(lambda: list(FOLDER.glob("trials/*/hanging")))
    family = descendants(sweep)
    assert not any(each.net_connections("inet") for each in family)
    sweep.kill()
    finish(sweep, -signal.SIGKILL)
    wait_until(lambda: all_gone(family), seconds=10)


@pytest.mark.parametrize(("width", "most_bytes"), [(8, 20_000), (5000, 50_000)])
def test_a_full_disk_ends_the_sweep_with_a_folder_that_resumes(width, most_bytes, monkeypatch):
    """The narrow model's journal outgrows the limit, and the wide one's checkpoint."""
    config = config_for(epochs=50 if width == 8 else 2, width=width)
    write_sweep(config, sampler="grid", parameters=RATES)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would leave it cut short
    limit = (resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    output = finish(start("--workers=1", preexec_fn=lambda: resource.setrlimit(*limit)), 1)
    assert "The disk is full" in output
    assert "Traceback" not in output
    resumed = run_grid(config, RATES, SerialExecutor, {"resume": True})
    assert len(events("sweep")) == 2
    assert curves(resumed) == curves(run_grid(config, RATES, SerialExecutor))


def sweep_here(config=None, space=SPACE, sampler=None, **arguments):
    config = (config or config_for(epochs=6)) | {"hyperopt": {"parameters": space}}
    executor = SerialExecutor(sampler, "combined", "val_loss", "validation")
    results = executor.execute(config, gpus=-1, experiment_name="sweep", resume=True, **arguments)
    return sorted(results, key=lambda result: result["trial_id"])


def test_a_larger_budget_extends_a_finished_sweep():
    first = sweep_here(budget=3)
    assert sweep_here(budget=3) == first
    second = sweep_here(budget=5)
    assert 4 * 6 <= len(events("report")) <= 5 * 6
    for before, after in zip(first, second, strict=False):
        assert after["parameters"] == before["parameters"]
        assert after["curve"][: len(before["curve"])] == before["curve"]


def test_more_samples_extend_a_random_sweep_as_if_asked_for_at_first():
    sweep_here(sampler=RandomSampler("minimize", SPACE, num_samples=2))
    extended = sweep_here(sampler=RandomSampler("minimize", SPACE, num_samples=4))
    whole = sweep_here(
        sampler=RandomSampler("minimize", SPACE, num_samples=4), output_directory="b"
    )
    assert extended == whole
    assert len(events("start")) == 4


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (
            {"config": config_for(epochs=6, width=9)},
            r"model.init_args.width: was \(not set\), is now 9",
        ),
        ({"config": config_for(epochs=7)}, "trainer.max_epochs: was 6, is now 7"),
        ({"random_seed": 1}, "seed_everything: was 42, is now 1"),
    ],
)
def test_resuming_another_sweep_is_refused_with_the_difference(change, difference):
    before = sweep_here(budget=1)
    with pytest.raises(SweepError, match=difference):
        sweep_here(budget=2, **change)
    assert saved_results() == before


def test_a_spoilt_checkpoint_only_makes_its_trial_start_again():
    config, rate = config_for("Troublemaker", trouble="interrupted_once"), categories(lr=[0.1])
    with pytest.raises(KeyboardInterrupt, match="resume=True"):
        run_grid(config, rate, SerialExecutor)
    (checkpoint,) = FOLDER.glob("trials/0/hpo-resume-*.ckpt")
    checkpoint.write_bytes(checkpoint.read_bytes()[:500])
    resumed = run_grid(config, rate, SerialExecutor, {"resume": True})
    assert curves(resumed) == curves(run_grid(config_for(), rate, SerialExecutor))


def test_files_that_others_put_in_the_folder_stay():
    sweep_here(budget=3)
    notes = [folder / "best-1.ckpt" for folder in FOLDER.glob("trials/*")]
    for path in notes:
        path.write_text("mine")
    sweep_here(budget=6)
    assert {path.read_text() for path in notes} == {"mine"}


@pytest.mark.parametrize("times", [3, 11])
def test_a_fork_server_that_is_killed_while_it_imports_is_replaced(times, monkeypatch):
    python, started = launchers._python, []

    def killing_the_first(*arguments, **streams):
        started.append(python(*arguments, **streams))
        if len(started) <= times:
            started[-1].kill()
        return started[-1]

    monkeypatch.setattr(launchers, "_python", killing_the_first)
    if times > 10:
        with pytest.raises(SweepError, match="killed 10 times in a row"):
            run_grid(config_for(epochs=2), RATES)
    else:
        assert [len(curve) for curve in curves(run_grid(config_for(epochs=2), RATES))] == [2, 2]
