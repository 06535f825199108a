"""A config with tuned values means what the same files and options mean to LightningCLI."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pytorch_lightning.cli import LightningCLI

from lightning_hpo import ConfigError, substitute_parameters
from lightning_hpo.compat.parser_errors import root_exception
from lightning_hpo.config.files import find_file_in_word, with_included
from lightning_hpo.core.overrides import merged
from lightning_hpo.runtime.build import Builder
from lightning_hpo.runtime.check import check, parse

BUILDER = Builder()
FIRST, SECOND = "cli_models.First", "cli_models.Second"
BLOCK, GATED = "cli_models.Block", "cli_models.Gated"
ADAM, ADAMW, SGD = "torch.optim.Adam", "torch.optim.AdamW", "torch.optim.SGD"


def spec(path, **arguments):
    return {"class_path": path, "init_args": arguments} if arguments else {"class_path": path}


def config_of(**arguments):
    return {"model": spec(FIRST, **arguments), "trainer": {}}


def some(**values):
    return st.fixed_dictionaries({}, optional=values)


def classes(path, **values):
    return some(**values).map(lambda arguments: spec(path, **arguments))


COUNTS, RATES = st.integers(1, 9), st.sampled_from([1e-05, 0.25, 0.5])
WEIGHTS, SCHEDULES = some(a=RATES, b=RATES), some(warmup=COUNTS, decay=RATES).filter(bool)
BLOCKS = st.one_of(
    classes(BLOCK, width=COUNTS, depth=COUNTS),
    classes(GATED, width=COUNTS, depth=st.just("deep"), gate=RATES),
    st.sampled_from([BLOCK, GATED, None]),
)
OPTIMIZERS = st.one_of(
    classes(ADAM, lr=RATES, weight_decay=RATES, eps=RATES),
    classes("AdamW", lr=RATES, amsgrad=st.booleans()),
    classes(SGD, lr=RATES, momentum=RATES),
    st.sampled_from([ADAMW, "SGD"]),
)
SHARED = {"width": COUNTS, "weights": WEIGHTS, "schedule": SCHEDULES, "block": BLOCKS}
MODELS = st.one_of(
    classes(FIRST, **SHARED, only_first=st.just(True), optimizer=OPTIMIZERS),
    classes(SECOND, **SHARED),
)
CALLBACKS = st.lists(
    st.one_of(
        classes("ModelCheckpoint", monitor=st.just("a"), verbose=st.just(True)),
        classes("ModelSummary", max_depth=COUNTS),
    ),
    max_size=2,
)
TRAINERS = some(max_epochs=COUNTS, callbacks=CALLBACKS) | some(**{"callbacks+": CALLBACKS})
LATER_FILES = some(
    model=MODELS | some(**SHARED).filter(bool).map(lambda each: {"init_args": each}),
    optimizer=OPTIMIZERS,
    trainer=TRAINERS,
)
SAMPLES = some(
    model=MODELS | st.just(SECOND),
    optimizer=OPTIMIZERS,
    **{f"model.{name}": values for name, values in SHARED.items()},
    **{"model.schedule.warmup": COUNTS, "trainer.callbacks": CALLBACKS},
)


class Parsing(LightningCLI):
    def instantiate_classes(self):
        pass


@pytest.fixture(scope="module")
def real_parser():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["train.py"])
        options = {"exit_on_error": False}
        return Parsing(run=False, args=[f"--model={FIRST}"], parser_kwargs=options).parser


def meaning(parser, parsed):
    dumped = yaml.safe_load(parser.dump(parsed, skip_none=False))
    trainer = {key: dumped["trainer"][key] for key in ("max_epochs", "callbacks")}
    return dumped["model"], dumped.get("optimizer"), trainer


@settings(max_examples=10, derandomize=True, deadline=None, phases=[Phase.generate])
@given(MODELS, some(optimizer=OPTIMIZERS, trainer=TRAINERS), LATER_FILES, SAMPLES)
def test_files_and_values_are_merged_as_by_lightningcli(real_parser, model, first, later, sample):
    for name, content in {"a.yaml": {"model": model} | first, "b.yaml": later}.items():
        Path(name).write_text(yaml.safe_dump(content))
    words = ["--config=a.yaml", "--config=b.yaml"]
    for name in sorted(sample, key=lambda name: name.count(".")):
        value = sample[name]
        words.append(f"--{name}={value if isinstance(value, str) else json.dumps(value)}")
    expected = meaning(real_parser, real_parser.parse_args(words))

    config = merged(with_included({"config": ["a.yaml", "b.yaml"]}, Path()), sample)
    assert meaning(BUILDER.parser(config), BUILDER.parse(config)) == expected


def test_another_class_keeps_the_arguments_that_fit_and_the_configs_own_is_the_baseline():
    config = config_of() | {"optimizer": spec(ADAM, lr=0.05, eps=0.25)}
    config["trainer"] = {"callbacks": [spec("Timer")]}
    options = [spec(SGD), spec(ADAM), spec(ADAMW)]
    swapped = [substitute_parameters(config, {"optimizer": each})["optimizer"] for each in options]
    assert swapped == [spec(SGD, lr=0.05), config["optimizer"], spec(ADAMW, lr=0.05, eps=0.25)]
    checked = check(BUILDER, config, [{"optimizer": each} for each in options])
    assert checked.own_parameters == {"optimizer": spec(ADAM)}


@pytest.mark.parametrize(
    ("arguments", "sample", "expected"),
    [
        ({"head": "${model.init_args.width}"}, {}, {"head": 32}),
        ({"head": "${.width}"}, {}, {"head": 32}),
        ({"head": "${fit.model.init_args.width}"}, {}, {"head": 32}),
        ({"head": "${size}"}, {"size": 6}, {"head": 6}),
        ({"head": "${.width}"}, {"model.head": 5}, {"head": 5}),
        ({"label": "w${.head}", "head": "${.width}"}, {}, {"label": "w32", "head": 32}),
        ({"label": "${oc.env:NO_SUCH_NAME,none}"}, {}, {"label": "none"}),
        ({"label": "Dear ${name}", "head": "${.width}"}, {}, {"label": "Dear ${name}", "head": 32}),
        ({"head": "${.width}"}, {"model": SECOND}, {"head": 32}),
        (
            {"head": "${.block.init_args.width}", "block": spec(BLOCK, width="${...width}")},
            {"model.block": GATED},
            {"head": 32, "block": spec(GATED, width=32)},
        ),
    ],
)
def test_a_reference_follows_the_tuned_value(arguments, sample, expected):
    config = config_of(width=8, **arguments) | ({"size": 3} if "size" in sample else {})
    config = merged(config, {"model.width": 32} | sample)
    assert BUILDER.resolve(config)["model"]["init_args"] == {"width": 32} | expected
    assert parse(BUILDER, config).model.init_args.width == 32


@pytest.mark.parametrize(
    ("arguments", "sample", "message"),
    [
        ({"head": "${model.init_args.widht}"}, {}, r"head: \${model.*cannot be followed.*widht"),
        ({"head": "${twice:4}"}, {}, "cannot be followed.*twice"),
        ({"head": "${.width}", "width": "${.head}"}, {}, "cannot be followed"),
        ({"block": "${data.block}"}, {"model.block.width": 2}, "lies within the reference"),
        ({"width": 2}, {"model": spec(SECOND, only_first=True)}, "Second does not take"),
    ],
)
def test_what_cannot_be_merged_or_followed_is_named(arguments, sample, message):
    with pytest.raises(ConfigError, match=message):
        parse(BUILDER, merged(config_of(**arguments), sample))


def test_files_are_read_as_lightningcli_lays_them_out():
    files = {
        "base.yaml": {"fit": {"model": "model.yaml", "trainer.max_epochs": 3}, "test": {}},
        "model.yaml": spec(FIRST, width=2, head="${init_args.width}", block="block.yaml"),
        "block.yaml": spec(BLOCK, depth=7),
        "classless.yaml": {"model": {"width": 5}, "trainer": {"max_epochs": 1}},
    }
    Path("conf").mkdir()
    for name, content in files.items():
        Path("conf", name).write_text(yaml.safe_dump(content))
    config = with_included({"config": "conf/base.yaml"}, Path())
    parsed = parse(BUILDER, merged(config, {"model.width": 9, "model.block.width": 3}))
    assert (parsed.model.init_args.head, parsed.trainer.max_epochs) == (9, 3)
    assert parsed.model.init_args.block.init_args.as_dict() == {"width": 3, "depth": 7}
    config = with_included({"config": "classless.yaml", "model": FIRST}, Path("conf"))
    assert parse(BUILDER, config).model.init_args.width == 5
    words = ["--config=base.yaml", "base.yaml", "@base.yaml", "--name=none.yaml"]
    assert [find_file_in_word(word, Path("conf")) for word in words] == [
        *("--config=conf/base.yaml", "conf/base.yaml", "@conf/base.yaml", "--name=none.yaml")
    ]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"width": -1}, ValueError, "a model cannot be -1 wide"),
        ({"block": spec(GATED, width=-2)}, RuntimeError, "a block cannot be -2 wide"),
    ],
)
def test_a_constructors_own_exception_comes_through(arguments, kind, message):
    config = config_of(**arguments)
    with pytest.raises(kind, match=f"^{message}$"):
        BUILDER.build(config, BUILDER.parse(config))
    with pytest.raises(Exception) as in_a_script:
        LightningCLI(run=False, args=config)
    assert repr(root_exception(in_a_script.value)) == repr(kind(message))
