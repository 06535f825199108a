"""All that happens before any training: the folder, the code's copy, the checks and the study."""

from __future__ import annotations

import dataclasses
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning_hpo.assessors import assessor_registry
from lightning_hpo.core.errors import ConfigError, SweepError, under
from lightning_hpo.core.overrides import merged
from lightning_hpo.core.plain import plain
from lightning_hpo.core.repeats import read_repeat
from lightning_hpo.core.text import counted, say
from lightning_hpo.core.trial import State
from lightning_hpo.runtime.messages import Check, Checked, Ended
from lightning_hpo.runtime.view import Project, View
from lightning_hpo.samplers import sampler_registry
from lightning_hpo.space import Category
from lightning_hpo.storage.events import SpaceChanged, SweepStarted
from lightning_hpo.storage.folder import held, trial_files
from lightning_hpo.storage.state import SweepState
from lightning_hpo.study import Study
from lightning_hpo.sweep import resuming, space_changes
from lightning_hpo.sweep.recipe import save_module_settings, save_recipe
from lightning_hpo.sweep.settings import describe
from lightning_hpo.sweep.spec import SweepSpec
from lightning_hpo.workers.base import Workers

CODE = "code"
_MOST_PROBES = 12  # each takes a parse of the config, which delays the first trial
_MOST_FILES_NAMED = 10


@dataclass(frozen=True)
class PreparedSweep:
    spec: SweepSpec
    folder: Path
    header: SweepStarted
    state: SweepState  # as the journal has it
    study: Study
    project: Project
    space_change: SpaceChanged | None = None  # since it last ran
    # By parameter and trial, in this run: the value that the script held as training began.
    trained_values: dict[str, dict[int, Any]] = field(default_factory=dict)


@contextmanager
def prepared(spec: SweepSpec, workers: Workers) -> Iterator[PreparedSweep]:
    """The folder is held within. A mistake leaves no new folder, and changes no old one."""
    with ExitStack() as stack:
        folder = resuming.folder_to_resume(spec.resume, spec.output_directory, spec.name)
        state = SweepState(keeps_metrics=False)
        if folder is not None:
            stack.enter_context(held(folder))
            state = SweepState.read(folder, keeps_metrics=False)
            spec = space_changes.with_own_changes(spec, state)
        has_scores = any(trial.values for trial in state.trials if trial.state is not State.FAILED)
        takes_changes = spec.accept_changes or not has_scores
        old_code = None if folder is None else Project.open(folder / CODE, spec.shared_paths)
        edited = resuming.edited_files(old_code, spec.file) if old_code else []
        config = spec.job.program.describe()
        if old_code and not takes_changes and resuming.names_same_program(old_code, spec.file):
            assert state.header is not None
            # The files that it includes count as they were.
            config = (state.header.config or {}) | {"seed_everything": spec.job.program.seed}

        with tempfile.TemporaryDirectory(prefix="lightning-hpo-") as scratch:
            project = old_code
            if project is None or takes_changes:
                project = copy_project(spec, Path(scratch, CODE))
            checked = _check(spec, config, workers, project, Path(scratch, "check"))
            study = _study(spec, checked)
            header = _header(spec, config, study, checked, workers.ranks)
            changes, space_change = [], None
            if folder is not None and state.header is not None:
                resuming.require_same_search(folder, state.header, header)
                # A new parameter may make the config state a default that it had all along.
                stated = merged(state.header.config or {}, checked.missing)
                before = dataclasses.replace(state.header, config=stated)
                changes = resuming.program_changes(state.header, header)
                changes = changes and resuming.program_changes(before, header)
                if changes and not takes_changes:
                    raise resuming.changed_program(folder, changes)
                own = {} if changes else checked.own_parameters
                space_change = space_changes.change_to(spec.settings.parameters, spec, state, own)
            if folder is None:
                stack.enter_context(held(folder := resuming.new_folder(spec)))
            if project is not old_code:
                project = copy_project(spec, folder / CODE)
                save_module_settings(spec, project)

        save_recipe(spec, folder)
        say(f"{workers.describe()}\nWriting to {folder}")
        sweep_id = state.header and state.header.id
        header = dataclasses.replace(header, id=sweep_id or f"{folder.name}-{secrets.token_hex(3)}")
        sweep = PreparedSweep(spec, folder, header, state, study, project, space_change)
        if state.header is not None:
            _tell_of_edits(edited, takes_changes)
            if old_code is None and header.source not in ("", state.header.source):
                say("The source code has changed since the sweep last ran.")
            take_up(sweep, has_scores, code_has_changed=takes_changes and bool(edited or changes))
        yield sweep


def copy_project(spec: SweepSpec, copy: Path) -> Project:
    words = spec.job.program.command_words
    return Project.take(copy, (), words, spec.shared_paths, spec.output_directory)


def _check(
    spec: SweepSpec, config: dict[str, Any], workers: Workers, project: Project, directory: Path
) -> Checked:
    directory.mkdir()
    answer = workers.check(Check(_probes(spec), project, directory, config))
    View(project, directory).close()
    if isinstance(answer, ConfigError):
        raise answer
    if isinstance(answer, Ended):
        raise SweepError(f"Importing the model and the data failed. {answer.error}")
    return answer


def _probes(spec: SweepSpec) -> list[dict[str, Any]]:
    """Configurations that show whether the config takes each parameter's bounds and options."""
    space = spec.space
    values = {}
    for name, dimension in space.dimensions.items():
        if isinstance(dimension, Category):
            values[name] = list(dimension.values[:_MOST_PROBES])
        else:  # a float between whole bounds shows up an argument that takes only integers
            values[name] = [dimension.decode(0.0), dimension.decode(0.987)]
    samples = (
        space.build({name: each[index % len(each)] for name, each in values.items()})
        for index in range(max(map(len, values.values()), default=0))
    )
    probes = [plain(space.with_integers(sample), ("hyperopt", "parameters")) for sample in samples]
    fraction_name = getattr(spec.sampler, "fraction_parameter", None)
    if fraction_name:
        probes.append({**probes[0], fraction_name: 0.5})
    if probes and (repeat := read_repeat(spec.settings.repeat)) and repeat.values:
        probes.append(probes[0] | repeat.values_at(0))
    return probes


def _study(spec: SweepSpec, checked: Checked) -> Study:
    settings = spec.settings
    with under("hyperopt"):
        study = Study(
            spec.parameters,
            (settings.goal, *settings.other_goals),
            spec.job.program.seed,
            spec.sampler,
            spec.assessor,
            settings.budget,
            num_samples=settings.num_samples,
            first=checked.own_parameters,
            earlier=[trial.parameters for trial in spec.earlier if trial.can_win],
            scored_at_end=settings.split != "validation",
            adapt=spec.space.with_integers,
            score=settings.score,
            start_with=settings.start_with,
            constraints=spec.constraints,
            require=settings.require,
            repeat=settings.repeat,
            has_own_values=spec.job.program.has_own_values,
            scouts=spec.scouts,
        )
    if spec.earlier:
        study.learn_from(spec.earlier)
    return study


def _header(
    spec: SweepSpec, config: dict[str, Any], study: Study, checked: Checked, ranks: int
) -> SweepStarted:
    sampler = describe(study.sampler, sampler_registry)
    if isinstance(size := getattr(study.sampler, "samples_in_all", None), int):
        sampler["num_samples"] = size  # a grid has no such option
    assessor = None if study.assessor is None else describe(study.assessor, assessor_registry)
    defaults = dict(checked.defaults)
    path = spec.job.options.model_load_path
    if path:
        defaults["model_load_path"] = path
    return SweepStarted(
        clock=time.time(),
        name=spec.name,
        config=merged(config, checked.missing),
        hyperopt=dataclasses.replace(spec.settings, sampler=sampler, assessor=assessor),
        ranks=ranks,
        defaults=defaults,
        source=checked.source_digest,
        function_digest=spec.job.program.function_digest,
        argv=sys.argv,
    )


def _tell_of_edits(edited: list[str], takes_changes: bool) -> None:
    if not edited:
        return
    names = ", ".join(edited[:_MOST_FILES_NAMED])
    if len(edited) > _MOST_FILES_NAMED:
        names += f" and {len(edited) - _MOST_FILES_NAMED} more"
    say(f"Changed since the sweep began: {names}.")
    if takes_changes:
        say("Trials now run the changed code.")
    else:
        say("Trials go on with the code as it was. To take the new code, add --accept-changes.")


def take_up(sweep: PreparedSweep, has_scores: bool, code_has_changed: bool) -> None:
    if sweep.space_change is not None:
        say(space_changes.describe_change(sweep.space_change))
        sweep.state.apply(sweep.space_change)
    trials = sweep.state.copy_trials()
    for trial in trials:
        # If nothing has worked, the user may have fixed the cause.
        if not (has_scores or trial.is_excluded):
            trial.state, trial.error = State.QUEUED, None
        if not trial.state.ended:
            files = trial_files(sweep.folder, trial.id)
            View(sweep.project, files.directory).close()  # whatever a killed sweep left
            if code_has_changed:  # one run must not be of two programs
                files.remove("resume")
    sweep.study.restore(trials)
    sweep.study.plan(filter(sweep.spec.constraints, sweep.state.planned))
    ended = sum(trial.state.ended for trial in trials)
    say(f"Resuming after {counted(len(trials), 'trial')}, of which {ended} had ended.")
