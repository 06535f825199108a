"""What is written: the spreadsheet, Ludwig's plots, and one run's curve."""

import csv
import html
import json
import math
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated import HOSTILE, bowl, hostile, simulate, written

from lightning_hpo import ConfigError, SweepError
from lightning_hpo.core.trial import State
from lightning_hpo.reporting.files import REPORT, TABLE, write_reports
from lightning_hpo.reporting.html import library, page
from lightning_hpo.reporting.html.comparisons import comparisons
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.html.labels import short_labels
from lightning_hpo.reporting.html.secrets import public_command
from lightning_hpo.reporting.html.sources import read_folder
from lightning_hpo.reporting.plots import hyperopt_hiplot, hyperopt_report, plot_curve
from lightning_hpo.storage.events import SweepSettings
from lightning_hpo.storage.history import RunJournal, new_run_name
from lightning_hpo.storage.results import STATISTICS, write_results

ROOT = Path(__file__).parent.parent
MAGIC = {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<svg", "html": b"<!doctype html>"}


def rows_of(folder):
    write_reports(folder, strict=True)
    with (folder / TABLE).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def text_of(svg):
    return " ".join(ElementTree.fromstring(svg).itertext())


@pytest.fixture
def ludwigs(tmp_path):
    results = [
        {
            "parameters": {"training.lr": 10.0**-index, "cell": ["rnn", "gru"][index % 2]},
            "metric_score": math.nan if index == 11 else index - 3.0,
            "training_stats": {},
            "eval_stats": {},
        }
        for index in range(12)
    ]
    config = {"goal": "minimize", "metric": "loss", "parameters": {"cell": {"type": "own"}}}
    path = tmp_path / STATISTICS
    path.write_text(json.dumps({"hyperopt_config": config, "hyperopt_results": results}))
    return path


def test_the_spreadsheet(tmp_path):
    trials = [
        {
            "parameters": {"x": -1e-7, "status": "été"},
            "values": [-1.5, math.nan],
            "state": "stopped",
        },
        {"parameters": {"x": -2, "status": [1, "a"]}, "values": [0.1, -2.25]},
        {"parameters": {"x": -math.inf}, "values": [-9], "state": "failed", "error": "a,\n b"},
    ]
    rows = rows_of(written(tmp_path, trials))
    assert (tmp_path / TABLE).read_bytes().startswith(b"\xef\xbb\xbftrial,status,val_loss,")
    wanted = ("trial", "status", "val_loss", "best_epoch", "x", "status (parameter)", "error")
    assert [[row[key] for key in wanted] for row in rows] == [
        ["1", "completed", "-2.25", "2", "-2", '[1, "a"]', ""],
        ["0", "stopped", "-1.5", "1", "-1e-07", "été", ""],
        ["2", "failed", "", "1", "'-inf", "", "a,"],
    ]


def test_no_text_in_the_spreadsheet_is_a_formula(tmp_path):
    rows = rows_of(hostile(tmp_path))
    cells = {cell for row in rows for pair in row.items() for cell in pair}
    assert "'=1+1" in cells
    for cell in cells:
        assert "\x1b" not in cell
        if cell.lstrip().startswith(tuple("=+-@")):
            float(cell)


def test_reasons_have_figures_in_the_runs_own_unit(tmp_path):
    curves = ([4, 1, 0.5], [3, 2], [9], [5.0001], [5.0002])
    trials = [
        {"parameters": {}, "values": values, "every": 500, "horizon": 3}
        | ({} if len(values) == 3 else {"state": "stopped", "reason": "slow"})
        for values in curves
    ]
    rows = rows_of(written(tmp_path, trials))
    assert [row["steps"] for row in rows] == ["1500", "1000", "500", "500", "500"]
    assert rows[1]["reason"] == "slow: 2nd of 2 after step 1000, with 2 against trial 0's 1"
    assert rows[4]["reason"] == "slow: 5th of 5 after step 500, with 9 against trial 1's 3"
    assert "epoch" not in text_on_page(tmp_path)


def text_on_page(folder):
    """Without the scripts, but with their data."""
    content = (folder / REPORT).read_text("utf-8")
    return html.unescape(content[content.index("<title>") : content.index("<!-- Vega")])


SECRETS = {
    "--hf-token={}": "hf_abcdefghijklmnopqrstu1",
    "--wandb_key {}": "123456789012",
    "-p {}": "hunter-two",
    "{}": "correcthorse",
    "logger.api_key={}": "opensesame",
    "--store=postgres://me:{}@host/db": "swordfish",
    "--url 'https://host/data?sig={}'": "s1gnature",
}


def test_no_token_reaches_the_page_and_the_command_still_runs(tmp_path):
    given = " ".join(form.format(secret) for form, secret in SECRETS.items())
    (tmp_path / "train.py").write_text("import sys; print(*sys.argv[1:])")
    command = f"{sys.executable} {tmp_path}/train.py fit {given}"
    config = {"command": shlex.split(command), "logger": {"password": "inconfig"}}
    secrets = [*SECRETS.values(), "inconfig", "asparameter", "inargv"]
    parameters = {"lr": 0.5, "auth": "asparameter"}
    error = f"ValueError: {command} inconfig refused asparameter"
    trials = [
        {"parameters": parameters, "values": [1.0]},
        {"parameters": parameters, "values": [], "state": "failed", "error": error},
    ]
    space = {name: {"type": "category", "values": [value]} for name, value in parameters.items()}
    about = {"config": config, "argv": ["lightning-hpo", "tune", "--key", "inargv"], "clock": 1e9}
    folder = written(tmp_path / "sweep", trials, space, about)
    (folder / "trials/0").mkdir(parents=True)
    (folder / "trials/0/command.txt").write_text(f"PL_GLOBAL_SEED=42 {command} --lr=0.5\n")
    write_reports(folder, strict=True)
    text = text_on_page(folder)
    assert [s for s in secrets if s in text + (folder / TABLE).read_text("utf-8")] == []
    assert "<title>train.py · sweep · 2001-09-0" in text
    assert "fit --hf-token=[hidden] --wandb_key [hidden] -p [hidden]" in re.sub(
        "</?span.*?>", "", text
    )
    again = read_folder(folder).provenance.train_again
    assert again in text
    output = subprocess.check_output(again, shell=True, text=True)
    assert output.split() == [*shlex.split(command)[2:], "--lr=0.5"]


def test_a_command_without_secrets_is_shown_as_it_is():
    line = "PL_GLOBAL_SEED=42 python -m pkg.train fit --config base.yaml --max_tokens 5 act=relu"
    assert public_command(line.split(), {"relu"}) == line


@given(st.lists(st.text("ab.", max_size=60), unique=True, max_size=8), st.sampled_from([16, 40]))
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
def test_short_labels_can_be_told_apart(middles, longest):
    texts = [
        f"model.init_args.{middle}.init_args.learning_rate.initial_value" for middle in middles
    ]
    labels = short_labels(texts, longest)
    assert len(set(labels)) == len(texts)
    assert all(len(label) <= longest + len(" (1)") for label in labels)


def test_a_history_folder(tmp_path):
    (tmp_path / "journal").mkdir()
    for lr, state in ((0.1, State.COMPLETED), (0.2, State.STOPPED)):
        run = RunJournal(tmp_path, new_run_name(), "acc", "maximize", {"lr": lr})
        run.report(1 - lr, None, 1.0)
        run.end(state, None, None)
    assert [(row["lr"], row["status"]) for row in rows_of(tmp_path)] == [
        ("0.1", "completed"),
        ("0.2", "stopped"),
    ]


def test_an_old_journal_gives_a_report_without_torch(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/version_1/results/sweep", tmp_path / "old")
    code = (
        "import sys, pathlib, lightning_hpo.reporting.plots, lightning_hpo.reporting.files as f\n"
        f"f.write_reports(pathlib.Path({str(tmp_path / 'old')!r}), strict=True)\n"
        "assert not {'torch', 'scipy', 'altair', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
    assert "Best configuration" in (tmp_path / "old" / REPORT).read_text("utf-8")


def test_a_fault_costs_only_the_page(tmp_path, monkeypatch, capsys):
    simulate(tmp_path, bowl, budget=2)
    (tmp_path / REPORT).write_text("the last one")
    monkeypatch.setattr(page, "top_cards", lambda _: 1 / 0)
    write_reports(tmp_path)
    assert "results are safe" in capsys.readouterr().out
    assert (tmp_path / REPORT).read_text() == "the last one"
    assert (tmp_path / TABLE).exists()
    with pytest.raises(ZeroDivisionError):
        write_reports(tmp_path, strict=True)


def test_a_folder_without_a_journal(tmp_path):
    with pytest.raises(SweepError, match="holds no journal"):
        write_reports(tmp_path, strict=True)


@pytest.mark.parametrize("is_writable", [True, False])
def test_the_script_is_made_once_for_each_user(tmp_path, monkeypatch, is_writable):
    made = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(library, "_bundle", lambda: made.append(1) or b"script")
    if not is_writable:
        (tmp_path / "cache").touch()
    assert [library.vega_script.__wrapped__() for _ in range(2)] == ["script"] * 2
    assert len(made) == (1 if is_writable else 2)


@pytest.mark.parametrize("form", MAGIC)
def test_ludwigs_own_results(ludwigs, tmp_path, form):
    paths = hyperopt_report(str(ludwigs), tmp_path / "new" / "plots", form)
    names = {f"hyperopt_{name}.{form}" for name in ("training.lr", "cell", "pair_plot")}
    assert {path.name for path in (tmp_path / "new" / "plots").iterdir()} == names
    assert all(path.read_bytes().startswith(MAGIC[form]) for path in paths)


def test_plots_of_our_results_say_what_they_compare(tmp_path):
    write_results(simulate(tmp_path, bowl, budget=5))
    a, *_, pairs = (
        text_of(path.read_text("utf-8")) for path in hyperopt_report(tmp_path, None, "svg")
    )
    assert "val_loss after report 1" in a
    assert "val_loss at the end" in a
    assert "After report " in pairs
    assert hyperopt_hiplot(tmp_path / STATISTICS) == tmp_path / "hyperopt_hiplot.html"


def test_any_name_gives_a_file_of_its_own_in_the_folder(tmp_path):
    names = ["../../up", "a/b", "A\\b", "pair_plot", "é" * 300, HOSTILE[0], "\x00\x1b"]
    write_results(written(tmp_path, [{"parameters": dict.fromkeys(names, 1), "values": [1.0]}]))
    paths = hyperopt_report(tmp_path, tmp_path / "plots", "svg")
    assert sorted(paths) == sorted((tmp_path / "plots").iterdir())
    assert len({path.name.lower() for path in paths}) == len(names)
    assert HOSTILE[0] in text_of(paths[5].read_text("utf-8"))


def test_bad_input_to_the_plots(ludwigs, tmp_path):
    with pytest.raises(ConfigError, match="file_format: 'jpg' is not known"):
        hyperopt_report(ludwigs, file_format="jpg")
    with pytest.raises(ConfigError, match="Cannot read"):
        hyperopt_hiplot(tmp_path / "missing.json")
    for text in ("", "[]", '{"hyperopt_config": {}, "hyperopt_results": [{}]}'):
        ludwigs.write_text(text)
        with pytest.raises(ConfigError, match=f"is not a {STATISTICS}"):
            hyperopt_report(ludwigs)
    ludwigs.write_text('{"hyperopt_config": {}, "hyperopt_results": []}')
    with pytest.raises(SweepError, match="nothing to plot"):
        hyperopt_report(ludwigs)


@pytest.mark.parametrize("form", MAGIC)
def test_one_curve_is_saved_by_its_suffix(tmp_path, form):
    plot_curve([0.5, math.nan, 0.7], "acc", "max", None, path=tmp_path / f"run.{form.upper()}")
    assert (tmp_path / f"run.{form.upper()}").read_bytes().startswith(MAGIC[form])


def test_one_curve_shows_in_a_notebook_with_its_forecast():
    curve = [0.9 - 0.5 / epoch for epoch in range(1, 9)]
    text = text_of(plot_curve(curve, "val/acc", "maximize", 30, "it is <b>slow")._repr_svg_())
    assert "Forecast for report 30: 0.8" in text
    assert "Stopped: it is <b>slow." in text
    assert "Forecast" not in text_of(plot_curve(curve, "acc", "max", 8)._repr_svg_())


def test_bad_input_for_one_curve():
    with pytest.raises(ConfigError, match="no finite value of acc"):
        plot_curve([], "acc", "max", 10)
    with pytest.raises(ConfigError, match=r"suffix of run\.gif"):
        plot_curve([1], "acc", "max", 10, path="run.gif")


def test_runs_by_hand_are_compared_only_as_far_as_each_was_allowed_to_go(tmp_path):
    (tmp_path / "journal").mkdir()
    for epochs in (2, 2, 10, 10):
        journal = RunJournal(tmp_path, new_run_name(), "val_loss", "minimize", {"n": epochs})
        for epoch in range(1, epochs + 1):
            journal.report(1 / epoch, epochs, 1.0)
        journal.end(State.COMPLETED, None, None)
    views = {each.when: list(each.scores.values()) for each in comparisons(read_folder(tmp_path))}
    assert views == {"after epoch 2": [0.5] * 4, "at the end": [0.1] * 2}


def test_validation_curves_are_not_called_by_the_tests_name():
    report = ReportData(
        "sweep", SweepSettings(metric="test_loss", goal="minimize", split="test"), [], []
    )
    assert (report.metric, report.curve_metric) == ("test loss", "validation loss")
