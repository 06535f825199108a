"""A script's own values: those of the command as written, and of what `start_with` leaves out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.text import describe_value, root_cause
from lightning_hpo.core.trial import Trial
from lightning_hpo.runtime.messages import OptionValues
from lightning_hpo.storage.events import OptionsRead, TrialCut, TrialRevised
from lightning_hpo.sweep.preparation import PreparedSweep
from lightning_hpo.sweep.recorder import Recorder
from lightning_hpo.sweep.space_changes import option_named

_LONGEST_KEPT = 24  # characters; longer text is rarely tuned, and may be a key or a token
_FEWEST_OVERWRITTEN = 3  # trials; two may well be rounded or clipped to one value


def take_options(
    sweep: PreparedSweep, recorder: Recorder, trial: Trial, options: OptionValues
) -> None:
    _take_parsed(sweep, recorder, trial, options.parsed)
    for name in options.tuned.keys() & trial.parameters.keys():
        sweep.trained_values.setdefault(name, {})[trial.id] = options.tuned[name]
    for name, trained in sweep.trained_values.items():
        given = {repr(sweep.study.trials[each].parameters[name]) for each in trained}
        value, *others = set(trained.values())
        if len(trained) >= _FEWEST_OVERWRITTEN and len(given) > 1 and not others:
            recorder.notify_once(
                f"Tuning {name} has had no effect so far: trials were given different values, but "
                f"after parsing them the script set each to {describe_value(value)}."
            )


def _take_parsed(
    sweep: PreparedSweep, recorder: Recorder, trial: Trial, options: Mapping[str, Any]
) -> None:
    tuned = {name: option_named(name, options) for name in sweep.spec.space.shapes}
    if not sweep.state.script_options:  # for a parameter that a later resume may add
        others = {
            name: value
            for name, value in options.items()
            if name not in tuned.values() and len(repr(value)) <= _LONGEST_KEPT
        }
        if others:
            recorder.record(OptionsRead(options=others))
    values = {name: options[key] for name, key in tuned.items() if key is not None}
    if trial.origin.given is None or values.keys() <= trial.parameters.keys():
        return
    sweep.study.revise(trial.id, values | trial.parameters)
    if not (trial.lacks_values(tuned) or sweep.spec.constraints(trial.parameters)):
        sweep.study.exclude(trial.id)
    event = TrialRevised(trial=trial.id, parameters=trial.parameters, excluded=trial.is_excluded)
    recorder.record(event)


def replace_failed_baseline(
    sweep: PreparedSweep, recorder: Recorder, trial: Trial, error: str
) -> bool:
    """A command may need the tuned options in order to run at all, which is no fault of it."""
    is_as_written = trial.origin.given == {} and not trial.is_repeat
    if not is_as_written or trial.values or not sweep.study.replace(trial.id):
        return False
    recorder.record(TrialCut(trial=trial.id, cause=None))
    recorder.notify(
        f"The command does not run as written, so it is no baseline: {root_cause(error)}"
    )
    return True
