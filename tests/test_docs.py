"""Runs the manual's samples, follows its links, and holds its reference against the code."""

import inspect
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
from lightning_hpo.config.sweep_file import OWN_SECTIONS, opened
from lightning_hpo.core.checks import accepted_options
from lightning_hpo.current import CurrentTrial
from lightning_hpo.executors.ludwig_arguments import ARGUMENTS
from lightning_hpo.sweep.settings import SECTION_KEYS

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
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
        code = re.sub(r'(max_epochs(=|": )|budget=)\d+', r"\g<1>3", code)
        # Each sweep with processes would import Lightning again.
        code = re.sub(r"(= tune\(.*)\)", r"\1, executor='serial')", code)
        exec(code.replace("section = {", "section = {'executor': 'serial', "), vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@pytest.mark.parametrize("page", [p for p in PAGES if samples(p, "python") and p not in APART])
def test_python_samples_run(page, monkeypatch):
    if page == "report.md":
        run_grid(config_for(epochs=1), categories(lr=[0.1, 0.2]), SerialExecutor)
    if page == "tutorial.md":
        monkeypatch.syspath_prepend(EXAMPLES)
        digits = {"model": "digits.Classifier", "data": "digits.Digits"}
        section = {"parameters": SPACE, "num_samples": 1, "executor": "serial"}
        config = digits | {"trainer": {"max_epochs": 1, "logger": False}, "hyperopt": section}
        hyperopt(config, experiment_name="train", gpus=-1)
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


def test_the_readme_leads_to_every_page():
    readme = PAGES["README.md"].read_text("utf-8")
    assert {page for page in PAGES if f"{page})" not in readme} == {"README.md"}


def reference(heading):
    """The reference's text from this heading to the next."""
    text = PAGES["reference.md"].read_text("utf-8")
    (section,) = re.findall(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", text, re.M | re.S)
    return section


def rows(heading, column):
    """The rows of the section's tables that have this column, each by its columns' titles."""
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", reference(heading), re.M):
        titles, _, *lines = [list(map(str.strip, n.split("|"))) for n in table.splitlines()]
        found += [dict(zip(titles, line, strict=True)) for line in lines if column in titles]
    return found


def names(text):
    return re.findall(r"`([\w-]+)[^`]*`", text)


def listed(heading, column):
    return sorted(name for row in rows(heading, column) for name in names(row[column]))


def words(text):
    return re.split(r"[ `;,]", text.lower())


def attributes(kind):
    return {name for name in vars(kind) if not name.startswith("_")}


def check_defaults(function, table, column):
    """A default of None is worked out later, so the reference describes it in words."""
    arguments = inspect.signature(function).parameters
    for row in table:
        for name in set(names(row[column])) & arguments.keys():
            default = arguments[name].default
            if isinstance(default, (int, float, str)):
                assert str(default).lower().removesuffix(".0") in words(row["Default"]), name


def test_the_reference_has_each_command_and_option():
    commands = next(action for action in _parser()._actions if action.choices).choices
    assert listed("The command line", "Command") == sorted(commands)
    for name, parser in commands.items():
        flags = {flag for action in parser._actions for flag in action.option_strings}
        documented = ["-h", "--help"]
        if name not in ("report", "stop"):
            documented += listed(f"lightning-hpo {name}", "Option")
        if name == "tune":
            documented += listed("lightning-hpo sweep", "Option")
        assert sorted(documented) == sorted(flags), name


def test_the_reference_has_each_key():
    assert listed("The sweep file", "Key") == sorted(OWN_SECTIONS)
    assert listed("The `hyperopt` section", "Key") == sorted(SECTION_KEYS)


def test_the_reference_has_each_public_name():
    classes = [
        name for part in ("Samplers", "Assessors", "Executors") for name in listed(part, "Class")
    ]
    assert sorted(classes + listed("Python", "Name")) == lightning_hpo.__all__
    assert listed("current_trial", "Attribute") == sorted(CurrentTrial._fields)
    assert attributes(lightning_hpo.Results) <= set(listed("Results", "Attribute"))
    assert attributes(lightning_hpo.Study) == set(listed("Study", "Call"))


@pytest.mark.parametrize("part", ["Sampler", "Assessor", "Executor"])
def test_the_reference_has_each_registered_class_with_its_options(part):
    heading, registry = f"{part}s", getattr(lightning_hpo, f"{part.lower()}_registry")
    assert listed(heading, "Name") == sorted(registry)
    shared = set(names(reference(heading).split("|")[0]))
    options, name = {name: [] for name in registry}, None
    for row in rows(heading, "Option"):
        name = names(row.get("Name", "")) or name  # an empty cell continues the row above
        for each in name or names(row["Executors"]):
            options[each].append(row)
    for name, kind in registry.items():
        documented = {option for row in options[name] for option in names(row["Option"])}
        assert documented == set(accepted_options(kind)) - shared, name
        check_defaults(kind, options[name], "Option")


@pytest.mark.parametrize(
    "name", ["tune", "report", "AssessorCallback", "Study", "CurveModel", "execute", "hyperopt"]
)
def test_the_reference_has_each_argument(name):
    function = getattr(lightning_hpo, name, None) or SerialExecutor.execute
    taken = {*accepted_options(function), *(ARGUMENTS if name == "execute" else ())} - {"self"}
    elsewhere = set()
    if name in ("tune", "execute", "hyperopt"):
        elsewhere = set(listed("lightning-hpo sweep", "In Python"))
        elsewhere |= {*SECTION_KEYS} if name == "tune" else {*listed("execute", "Argument")}
    assert set(listed(name, "Argument")) <= taken <= {*names(reference(name)), *elsewhere}
    check_defaults(function, rows(name, "Default"), "Argument")


def test_the_reference_has_the_keywords_of_confirm():
    heading = "lightning-hpo confirm"
    assert listed(heading, "In Python") == sorted(accepted_options(lightning_hpo.confirm, skip=1))
    check_defaults(lightning_hpo.confirm, rows(heading, "Default"), "In Python")
