"""Runs the manual's samples, and follows its links."""

import re
import sys
import types
from pathlib import Path

import pytest
import pytorch_lightning as pl
import yaml
from models import Data, Regressor
from sweeps import EXAMPLES, categories, config_for, run_grid

import lightning_hpo
from lightning_hpo import HPO_DICT, LightningTrainer, SerialExecutor, hyperopt
from lightning_hpo.cli import _parser
from lightning_hpo.config.sweep_file import opened
from lightning_hpo.sweep.settings import SECTION_KEYS

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SPACE = {"model.lr": {"type": "float", "low": 0.001, "high": 0.1}}
APART = ("extending.md", "cluster.md")  # Ray starts only in a network namespace of its own
pytestmark = pytest.mark.usefixtures("own_import_path")


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def run(page, monkeypatch):
    """As one module, with what the samples leave to the reader, and with short trainings."""
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.syspath_prepend(EXAMPLES)
    module = types.ModuleType("my_search")
    vars(module).update(Model=Regressor, data=Data(), Trainer=pl.Trainer, model=Regressor())
    vars(module).update(lightning_hpo=lightning_hpo, accuracy=0.5, parameters=SPACE)
    for code in samples(page, "python"):
        exec(re.sub(r'(max_epochs(=|": )|budget=)\d+', r"\g<1>3", code), vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@pytest.mark.parametrize("page", [p for p in PAGES if samples(p, "python") and p not in APART])
def test_python_samples_run(page, monkeypatch):
    if page == "report.md":
        run_grid(config_for(epochs=1), categories(lr=[0.1, 0.2]), SerialExecutor)
    results = vars(run(page, monkeypatch)).get("results", [])
    assert [result["error"] for result in results if "error" in result] == []


def test_the_samples_of_ones_own_classes_work_in_sweeps(monkeypatch):
    monkeypatch.setattr("lightning_hpo.interop.autogl.HPO_DICT", dict(HPO_DICT))
    module = run("extending.md", monkeypatch)
    (named,) = map(yaml.safe_load, samples("extending.md", "yaml"))
    named["sampler"]["num_samples"] = 2
    config = {"model": "models.Regressor", "trainer": {"max_epochs": 6, "logger": False}}
    for keys in ({"assessor": None}, {"executor": "serial"}):
        results = hyperopt(config | {"hyperopt": named | keys | {"parameters": SPACE}}, gpus=-1)
        assert len(results) == 2
    rate = {"parameterName": "model.lr", "type": "DOUBLE", "minValue": 0.01, "maxValue": 0.1}
    best, parameters = module.ThreeTries().optimize(LightningTrainer(config, [rate], gpus=-1), None)
    assert best.model.lr == parameters["model.lr"]


@pytest.mark.parametrize("page", [p for p in PAGES if samples(p, "yaml") and p != "extending.md"])
def test_yaml_samples_are_sweep_files_or_parts_of_one(page):
    for text in samples(page, "yaml"):
        sample = yaml.safe_load(text)
        is_part_of_section = sample.keys() <= set(SECTION_KEYS)
        sample = {"hyperopt": sample} if is_part_of_section else sample
        sample["hyperopt"] = {"parameters": SPACE} | sample.get("hyperopt", {})
        with opened(sample) as sweep:
            assert sweep.config["hyperopt"]["goal"]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", PAGES[page].read_text("utf-8"), flags=re.M | re.S)
    for target in re.findall(r"\]\((?!http)([^)]+)\)", prose):
        name, _, anchor = target.partition("#")
        path = PAGES[page].parent / name if name else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_manual_has_every_key_flag_and_page():
    manual = "".join(path.read_text("utf-8") for path in PAGES.values())
    commands = next(action for action in _parser()._actions if action.choices).choices
    flags = {o for each in commands.values() for a in each._actions for o in a.option_strings}
    assert {
        name for name in {*SECTION_KEYS, *flags} - {"-h", "--help"} if name not in manual
    } == set()
    readme = PAGES["README.md"].read_text("utf-8")
    assert {page for page in PAGES if f"(docs/{page})" not in readme} == {"README.md"}
