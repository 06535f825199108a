"""Values reach a script's options, under each real library."""

import os
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lightning_hpo.core.arguments import DEFAULT_TEMPLATE, Command, split_templates
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.options import environment_for, passing_values

SIGNATURE = """lr: float = 0.1, depth: int = 1, use_ema: bool = False, mixup: bool = True,
    clip: Optional[float] = None, note: str = "plain", sizes: List[int] = [9]"""
ARGPARSE = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--use-ema", action="store_true")
inner = parser.add_subparsers().add_parser("fit")
inner.add_argument("--depth", type=int)
inner.add_argument("--mixup", action="store_true", default=True)
inner.add_argument("--no-mixup", dest="mixup", action="store_false")
inner.add_argument("--clip", type=float)
inner.add_argument("--note")
inner.add_argument("--sizes", type=int, nargs="+")
got.update(vars(parser.parse_args()))
"""
JSONARGPARSE = f"""
import jsonargparse
def fit({SIGNATURE}):
    got.update(locals())
def test(): ...
jsonargparse.auto_cli([fit, test])
"""
HYDRA = """
import hydra, omegaconf
@hydra.main(version_base=None, config_path=".", config_name="base")
def main(config):
    got.update(omegaconf.OmegaConf.to_container(config, resolve=True))
main()
"""
CLICK = """
import click
@click.group()
@click.option("--lr", type=float)
@click.option("--use-ema", is_flag=True)
def main(**values):
    got.update(values)
@main.command()
@click.option("--depth", type=int)
@click.option("--mixup/--no-mixup", default=True)
@click.option("--clip", type=float)
@click.option("--note")
@click.option("--sizes", type=int, multiple=True)
def fit(sizes, **values):
    got.update(values, sizes=list(sizes))
main()
"""
TYPER = f"""
import typer
def fit({SIGNATURE}):
    got.update(locals())
typer.run(fit)
"""
FIRE = f"""
import fire
def fit({SIGNATURE}):
    got.update(locals())
fire.Fire({{"fit": fit}})
"""
ABSL = """
from absl import flags
own = dict(flag_values=flags.FlagValues())
flags.DEFINE_float("lr", 0.1, "", **own)
flags.DEFINE_integer("depth", 1, "", **own)
flags.DEFINE_bool("use_ema", False, "", **own)
flags.DEFINE_bool("mixup", True, "", **own)
flags.DEFINE_float("clip", None, "", **own)
flags.DEFINE_string("note", "", "", **own)
flags.DEFINE_multi_integer("sizes", [9], "", **own)
own["flag_values"](sys.argv)
got.update(own["flag_values"].flag_values_dict())
"""
TYRO = f"""
import tyro
def fit({SIGNATURE}):
    got.update(locals())
def test(): ...
tyro.extras.subcommand_cli_from_dict({{"fit": fit, "test": test}})
"""
# Each command already sets some of the options that are tuned.
LIBRARIES = {
    "argparse": (ARGPARSE, "--use-ema --lr 3 fit --clip 2 --sizes 7 8 --no-mixup"),
    "jsonargparse": (JSONARGPARSE, "fit --use_ema true --clip 2 --sizes [7]"),
    "hydra": (HYDRA, "use_ema=true clip=2 hydra/job_logging=none --config-name base"),
    "click": (CLICK, "--use-ema fit --clip 2 --sizes 7 --no-mixup"),
    "typer": (TYPER, "--use-ema --clip 2 --sizes 7 --no-mixup"),
    "fire": (FIRE, "fit --use_ema --clip 2"),
    "absl": (ABSL, "--use_ema --clip 2 --sizes 7 --nomixup"),
    "tyro": (TYRO, "fit --use-ema --clip 2 --sizes 7 8"),
}
NUMBERS = st.floats(-1e30, 1e30) | st.sampled_from([1e-05, -1e-07, 3.0])
TEXT = st.text(" \\\"'${}[],:=a1e.é-", max_size=6).filter(lambda text: text != "--")
VALUES = st.fixed_dictionaries(
    {
        "lr": NUMBERS,
        "depth": st.integers(-1000, 1000),
        "use_ema": st.booleans(),
        "mixup": st.booleans(),
        "clip": st.none() | NUMBERS,
        "note": TEXT | st.sampled_from(["True", "1e-3", "-x", "fit", "a b"]),
        "sizes": st.lists(st.integers(-9, 9), min_size=1, max_size=3),
    }
)


@pytest.fixture(autouse=True)
def _own_folder_and_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.syspath_prepend(tmp_path)


def run_alone(words):
    got = {}
    sys.argv = words[1:]
    try:
        runpy.run_path(str(Path("train.py").absolute()), {"got": got}, "__main__")
    except SystemExit as error:
        if error.code:
            raise
    return got


def run_trial(script, own_words, parameters, argument=DEFAULT_TEMPLATE, arguments=None):
    """What the script got. The command that the trial leaves must give the same."""
    Path("train.py").write_text("import sys\nfrom typing import *\n" + textwrap.dedent(script))
    command = Command(("python", "train.py", *own_words.split()), argument, arguments or {})
    commands = [command.for_trial(parameters, Path("trial"))]
    sys.argv = commands[0][1:]
    with passing_values(command, parameters, Path("trial"), commands.append) as line:
        got = run_alone(commands[0])
        line.verify()
    assert run_alone(commands[-1]) == got
    return got


@pytest.mark.parametrize("library", LIBRARIES)
def test_any_values_reach_the_script(library):
    if library == "hydra" and sys.version_info >= (3, 14):
        pytest.skip("Hydra 1.3 does not start on Python 3.14.")
    names = ["lr", "depth", "use_ema", "mixup", "clip", "note", "sizes"]
    Path("base.yaml").write_text(yaml.safe_dump(dict.fromkeys(names)))

    @settings(
        max_examples=5 if library == "hydra" else 30,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(VALUES)
    def check(values):
        got = run_trial(*LIBRARIES[library], values)
        assert got == values
        assert {name: type(got[name]) for name in names} == {n: type(values[n]) for n in names}

    check()
    with pytest.raises(ConfigError, match="dept"):
        run_trial(*LIBRARIES[library], {"dept": 3})


def argparse_script(*declarations, parse="parser.parse_args()"):
    lines = [f"parser.add_argument({each})" for each in declarations]
    start = ["import argparse, json", "parser = argparse.ArgumentParser()"]
    return "\n".join([*start, *lines, f"got.update(vars({parse}))"])


@pytest.mark.parametrize(
    ("declaration", "own_words", "value", "parsed"),
    [
        ("'--x', type=bool, default=True", "", False, False),
        ("'--x', type=bool", "", "no", False),
        ("'--x', action='store_true'", "", "Yes", True),
        ("'--x', action='store_true'", "--x", 0, False),
        ("'--x', action='store_false'", "", False, False),
        ("'--x', action=argparse.BooleanOptionalAction", "--x", False, False),
        ("'--x', type=lambda text: text == 'True'", "", True, True),
        ("'--x', type=int", "", True, 1),
        ("'--x', default='True'", "", False, "False"),
        ("'--x', choices=['yes', 'no']", "", False, "no"),
        ("'--x'", "", "no", "no"),
        ("'--x', type=int", "", 64.0, 64),
        ("'--x', type=lambda text: {type(json.loads(text))}", "", 1.0, {float}),
        ("'--x', type=float, nargs=2", "", [-1e-05, 2], [-1e-05, 2]),
        ("'--x', type=int, nargs='*', default=[1]", "", [], []),
        ("'--x', type=int, action='append'", "--x 5", [1, 2], [1, 2]),
        ("'--x', type=lambda text: [int(n) for n in text.split(',')]", "", [1, 2], [1, 2]),
        ("'--x', type=json.loads, default=3", "", None, None),
        ("'--x', type=json.loads", "", {"a": [1]}, {"a": [1]}),
        ("'-v', dest='x', action='count', default=0", "-v", 3, 3),
        ("'--learning-rate', dest='x', type=float", "", 0.5, 0.5),
    ],
)
def test_kinds_of_argparse_options(declaration, own_words, value, parsed):
    assert run_trial(argparse_script(declaration), own_words, {"x": value}) == {"x": parsed}


@pytest.mark.parametrize(
    ("declaration", "value", "cause"),
    [
        ("'--x', action='store_true', default=True", False, "x: the script has only --x"),
        ("'--x', default=False", False, "x: the value False reached the script as 'false'"),
        ("'--x', type=lambda text: int(float(text))", 2.5, "x: the value 2.5 reached .* as 2"),
        ("'--x', type=int, action='append', default=[0]", [1], r"as \[0, 1\]"),
        ("'--x', type=float, default=1", None, "x: null needs"),
        ("'--x', type=int", 2.5, "x=2.5.*invalid int value"),
        ("'--x', choices=['a']", "b", "x=b.*invalid choice"),
        ("'--x_decay', type=float", 0.5, "x: the script has no such option"),
    ],
)
def test_a_value_that_does_not_arrive_is_named(declaration, value, cause):
    with pytest.raises(ConfigError, match=cause):
        run_trial(argparse_script(declaration), "", {"x": value})


def test_a_name_that_parse_known_args_drops():
    script = argparse_script("'--weight-decay'", parse="parser.parse_known_args()[0]")
    with pytest.raises(ConfigError, match=r"weight_dekay: .* Did you mean 'weight_decay'"):
        run_trial(script, "", {"weight_dekay": 0.1})


def test_two_parsers_share_the_values():
    script = """
    import argparse
    first, second = argparse.ArgumentParser(), argparse.ArgumentParser()
    first.add_argument("--lr", type=float)
    second.add_argument("--no-cuda", dest="cuda", action="store_false")
    second.add_argument("rest", nargs=argparse.REMAINDER)
    second.parse_args([])
    known, rest = first.parse_known_args()
    got.update(vars(known), **vars(second.parse_args(rest)))
    """
    got = run_trial(script, "A 1", {"no_cuda": True, "lr": 0.5})
    assert got == {"lr": 0.5, "cuda": False, "rest": ["A", "1"]}


def test_a_default_that_changes_between_two_parses_is_noticed():
    parse = "(parser.parse_args(), parser.set_defaults(x=True), parser.parse_args())[2]"
    with pytest.raises(ConfigError, match="x: the value False reached the script as True"):
        run_trial(argparse_script("'--x', action='store_true'", parse=parse), "", {"x": False})


def test_a_list_does_not_swallow_the_subcommand():
    script = argparse_script(
        "'--x', type=int, nargs='+'",
        "'--y'",
        parse="(parser.add_subparsers().add_parser('fit'), parser.parse_args())[1]",
    )
    assert run_trial(script, "fit", {"x": [1, 2], "y": "a"}) == {"x": [1, 2], "y": "a"}


def test_a_script_that_reads_its_words_by_hand_is_not_judged():
    assert run_trial("got['words'] = sys.argv[1:]", "", {"x": True}) == {"words": ["--x=true"]}


def test_a_parameter_with_its_own_template():
    parameters = {"x": {"type": "int", "argument": "--set=size:{value}"}, "y": [1]}
    rest, templates = split_templates(parameters)
    assert rest == {"x": {"type": "int"}, "y": [1]}
    script = argparse_script("'--set'", "'--y', action='store_true'")
    got = run_trial(script, "", {"x": 3, "y": True}, "--{name} {value}", templates)
    assert got == {"set": "size:3", "y": True}
    with pytest.raises(ConfigError, match=r"x\.argument: expected a template"):
        split_templates({"x": {"argument": "--x"}})


NESTED_TYRO = """
import dataclasses, tyro
@dataclasses.dataclass
class Model:
    base_width: int = 1
    use_norm: bool = True
def main(model: Model):
    got.update(model=vars(model))
tyro.cli(main)
"""


@pytest.mark.parametrize(
    ("script", "argument"),
    [(NESTED_TYRO, DEFAULT_TEMPLATE), (HYDRA, DEFAULT_TEMPLATE), (HYDRA, "{name}={value}")],
    ids=["tyro", "hydra", "hydra's own template"],
)
def test_nested_names(script, argument):
    Path("base.yaml").write_text("model: {base_width: 1, use_norm: true}")
    got = run_trial(script, "", {"model.base_width": 4, "model.use_norm": False}, argument)
    assert got == {"model": {"base_width": 4, "use_norm": False}}


def test_hydras_groups_and_references():
    Path("net").mkdir()
    for name in "ab":
        Path(f"net/{name}.yaml").write_text(f"kind: {name}\nhead: ${{width}}")
    Path("base.yaml").write_text("defaults: [_self_, {net: a}]\nwidth: 1")
    got = run_trial(HYDRA, "+extra=1", {"net": "b", "width": 5, "extra": 2})
    assert got == {"width": 5, "extra": 2, "net": {"kind": "b", "head": 5}}


CLASSES = """
class Net:
    def __init__(self, width: int = 1, head: int = 1, tail: int = 1, marks: list[int] = []): ...
class Wide(Net): ...
"""
CLI = """
import jsonargparse, option_nets
parser = jsonargparse.ArgumentParser(parser_mode="omegaconf")
inner = jsonargparse.ArgumentParser(parser_mode="omegaconf")
for each in (parser, inner):
    each.add_argument("--config", action="config")
inner.add_subclass_arguments(option_nets.Net, "model")
parser.add_subcommands().add_subcommand("fit", inner)
got.update(parser.parse_args().fit.model.init_args.as_dict())
"""


@pytest.mark.parametrize(
    ("own_words", "tail"),
    [
        ("fit --config inner.yaml", 32),
        ("--config outer.yaml fit", 32),
        ("fit --model model.yaml", 32),
        ("fit --config inner.yaml --model.tail 8", 8),
        ("fit --config inner.yaml --config later.yaml", 8),
    ],
)
def test_references_in_a_lightning_cli_config_follow_tuned_values(own_words, tail):
    def model(prefix):
        width, head = f"${{{prefix}init_args.width}}", f"${{{prefix}init_args.head}}"
        arguments = {"width": 8, "head": width, "tail": head, "marks": [1, width]}
        return {"class_path": "option_nets.Net", "init_args": arguments}

    Path("option_nets.py").write_text(CLASSES)
    Path("model.yaml").write_text(yaml.safe_dump(model("")))
    Path("inner.yaml").write_text(yaml.safe_dump({"model": model("model.")}))
    Path("outer.yaml").write_text(yaml.safe_dump({"fit": {"model": model("fit.model.")}}))
    Path("later.yaml").write_text("model: {init_args: {tail: 8}}")
    got = run_trial(CLI, own_words, {"model.width": 32})
    assert got == {"width": 32, "head": 32, "tail": tail, "marks": [1, 32]}
    with pytest.raises(ConfigError, match=r"model\.width: .* cannot follow"):
        run_trial(CLI, f"{own_words} --model.marks+=3", {"model.width": 32})
    with pytest.raises(ConfigError, match=r"model\.widht"):
        run_trial(CLI, own_words, {"model.widht": 32})


def test_a_parser_that_is_given_other_words():
    script = argparse_script("'--x', default=1", parse="parser.parse_args([])")
    with pytest.raises(ConfigError, match=r"x: .* not given the words of the command"):
        run_trial(script, "", {"x": 2})


def test_omegaconfs_own_command_line():
    script = "from omegaconf import OmegaConf as O\ngot.update(O.to_container(O.from_cli()))"
    values = {"net.lr": 1e-05, "ema": False, "note": "1", "clip": None, "sizes": [1, 2]}
    expected = {"net": {"lr": 1e-05}, "ema": False, "note": "1", "clip": None, "sizes": [1, 2]}
    assert run_trial(script, "ema=true", values) == expected


def test_a_launcher_passes_the_words_on():
    script = argparse_script("'--x'", "'script'", "'rest', nargs=argparse.REMAINDER")
    got = run_trial(script, "inner.py", {"x": 1, "y": 2})
    assert got == {"x": None, "script": "inner.py", "rest": ["--x=1", "--y=2"]}


LATE_JOINER = """
import argparse, builtins
parser = argparse.ArgumentParser()
parser.add_argument("--mixup", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--epochs")
mixup = parser.parse_args().mixup
from lightning_hpo.runtime.options import passing_values
with passing_values(None, None, None, print) as line:
    line.verify()
print(mixup, builtins.customised)
"""


FAILING_CLASS = """
import jsonargparse
class Net:
    def __init__(self):
        raise KeyError("the cause")
def fit(net: Net | None = None): ...
jsonargparse.auto_cli(fit, args=["--net=Net"])
"""


def test_a_python_under_a_shell_script(monkeypatch):
    def run(script):
        Path("train.sh").write_text(script)
        command = Command(("sh", "train.sh"))
        trial = {"mixup": False}, Path("trial")
        environment = os.environ | environment_for(command, *trial)
        options = {"env": environment, "capture_output": True, "text": True}
        return subprocess.run(command.for_trial(*trial), **options)

    Path("train.py").write_text(LATE_JOINER)
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import builtins; builtins.customised = 'too'")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["site", str(Path(__file__).parents[1])]))
    python = f"{sys.executable} train.py --epochs 3"
    assert run(f'{python} "$@"').stdout == "['sh', 'train.sh', '--no-mixup']\nFalse too\n"
    assert 'must pass them on with "$@"' in run(python).stderr
    Path("train.py").write_text(FAILING_CLASS)
    assert run(python).stderr.endswith("\nKeyError: 'the cause'\n")


def test_a_class_is_chosen_before_its_arguments_and_keeps_the_users():
    Path("option_nets.py").write_text(CLASSES)
    values = {"model.head": 2, "model": "option_nets.Wide"}
    got = run_trial(CLI, "fit --model option_nets.Net --model.tail 3", values)
    assert got == {"width": 1, "head": 2, "tail": 3, "marks": []}


def test_no_library_is_imported_for_our_sake():
    code = """
    import sys
    from lightning_hpo.core.arguments import Command
    from lightning_hpo.runtime.options import passing_values
    with passing_values(Command(("train.py",)), {}, ".", print):
        print(*sys.modules)
    """
    modules = subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True)
    assert not {*LIBRARIES, "omegaconf", "torch"} & set(modules.split()) - {"argparse"}


TWO_PARSERS = """
import argparse
first = argparse.ArgumentParser()
first.add_argument("--config")
second = argparse.ArgumentParser()
second.add_argument("--depth", type=int, default=1)
second.parse_args(first.parse_known_args()[1])
second.parse_args([])
"""


@pytest.mark.parametrize(
    ("script", "own_words", "depth"),
    [
        (ARGPARSE, "fit", None),
        (JSONARGPARSE, "fit", 1),
        (HYDRA, "--config-name base", 1),
        (CLICK, "fit", None),
        (CLICK, "fit --depth 3", 3),
        (TYPER, "", 1),
        (FIRE, "fit", 1),
        (TYRO, "fit", 1),
        (TWO_PARSERS, "--config a", 1),
        (TWO_PARSERS, "--config a --depth 3", 3),
    ],
    ids=lambda each: str(each)[:20].strip(),
)
def test_the_present_values_are_seen(script, own_words, depth):
    if script == HYDRA and sys.version_info >= (3, 14):
        pytest.skip("Hydra 1.3 does not start on Python 3.14.")
    Path("base.yaml").write_text("depth: 1")
    Path("train.py").write_text("import sys\nfrom typing import *\n" + script)
    words = ["python", "train.py", *own_words.split()]
    sys.argv = words[1:]
    with passing_values(Command(tuple(words)), {}, Path("trial"), print) as line:
        run_alone(words)
    assert line.present["depth"] == depth
