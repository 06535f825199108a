"""`best.yaml` and `best.ckpt` are never lost, and never belong to different trials."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from simulated import header, trial_events, write_journal

from lightning_hpo.cli import main
from lightning_hpo.storage.encoding import encode
from lightning_hpo.storage.results import write_results

FOLDER = Path("sweep")
CONFIG, WEIGHTS = FOLDER / "best.yaml", FOLDER / "best.ckpt"
RELEASED = Path(__file__).parent / "fixtures/version_1/results/sweep"
HEADER = header({}) | {"config": {"command": ["python", "train.py"]}}


def save(trial, step):
    directory = FOLDER / f"trials/{trial}"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "cli-config.yaml").write_text(f"trial: {trial}\n")
    with zipfile.ZipFile(directory / f"hpo-best-{step}.ckpt", "w") as file:
        file.writestr("whose", f"trial {trial} at {step}")


def whose(path=WEIGHTS):
    with zipfile.ZipFile(path) as file:
        return file.read("whose").decode()


def resume(trial, values, state="completed"):
    events = [HEADER, *trial_events(trial, {"lr": trial}, values, state)]
    lines = (encode({"time": 9} | event) + "\n" for event in events)
    (FOLDER / f"journal/{trial + 1:04}.jsonl").write_text("".join(lines))


@pytest.fixture(params=["with a receipt", "as released"])
def has_receipt(request):
    write_journal(FOLDER, [HEADER, *trial_events(0, {"lr": 0}, [3.0, 2.0])])
    save(0, 2)
    write_results(FOLDER)
    if request.param == "as released":
        (FOLDER / "journal/best.json").unlink()
    return request.param == "with a receipt"


HARMS = {
    "nothing": lambda: None,
    "no trials": lambda: shutil.rmtree(FOLDER / "trials"),
    "edited config": lambda: CONFIG.write_text("mine: 1"),
    "edited weights": lambda: WEIGHTS.write_text("mine"),
    "cut short": lambda: [path.write_bytes(b"PK") for path in FOLDER.glob("trials/*/*.ckpt")],
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("source", ["script", "released"])
def test_report_touches_neither_file(source, harm):
    if source == "released":
        shutil.copytree(RELEASED, FOLDER)
    else:
        write_journal(FOLDER, [HEADER, *trial_events(0, {"lr": 0}, [3.0, 2.0], None)])
        save(0, 2)
        write_results(FOLDER)
    HARMS[harm]()

    def look():
        return [(path.stat().st_ino, path.read_bytes()) for path in (CONFIG, WEIGHTS)]

    before = look()
    for _ in range(2):
        write_results(FOLDER)
        assert look() == before


def test_a_new_winner_replaces_only_what_is_known_to_be_ours(has_receipt, capsys):
    CONFIG.write_text("mine: 1")
    resume(1, [1.0])
    save(1, 1)
    assert main(["report", "sweep"]) == 0
    assert (CONFIG.read_text(), whose()) == ("trial: 1\n", "trial 1 at 1")
    assert (FOLDER / "earlier-best-trial-0.yaml").read_text() == "mine: 1"
    assert (FOLDER / "earlier-best-trial-0.ckpt").exists() != has_receipt
    assert "kept as sweep/earlier-best-trial-0.yaml" in capsys.readouterr().out


def test_a_new_winner_without_weights_does_not_get_the_old_ones(has_receipt, capsys):
    resume(1, [1.0])
    save(1, 1)
    (FOLDER / "trials/1/hpo-best-1.ckpt").write_bytes(b"PK")
    write_results(FOLDER)
    assert CONFIG.read_text() == "trial: 1\n"
    assert not WEIGHTS.exists()
    assert whose(FOLDER / "earlier-best-trial-0.ckpt") == "trial 0 at 2"
    assert "has no whole best.ckpt" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("saved", "score", "weights"),
    [(4, 0.5, "trial 1 at 4"), (2, 1.5, "trial 1 at 2"), (None, 2.0, "trial 0 at 2")],
)
def test_a_killed_trial_wins_only_with_weights_that_it_saved(has_receipt, saved, score, weights):
    resume(1, [9.0, 1.5, 1.0, 0.5, 0.7], state=None)
    if saved:
        save(1, saved)
    assert (write_results(FOLDER)[0]["metric_score"], whose()) == (score, weights)
    statistics = json.loads((FOLDER / "hyperopt_statistics.json").read_text())
    assert statistics["hyperopt_results"][0]["metric_score"] == score
