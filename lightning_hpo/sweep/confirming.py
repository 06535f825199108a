"""Trains a sweep's best few on fresh seeds, as a small sweep of its own within its folder."""

from __future__ import annotations

import dataclasses
import itertools
import math
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.core.ranking import ranked_by_score
from lightning_hpo.core.repeats import MOST_RUNS, Repeat
from lightning_hpo.core.text import counted, root_cause, say
from lightning_hpo.core.trial import State, Trial, runs_are_identical
from lightning_hpo.runtime.view import Project
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.space.dimensions import same_value
from lightning_hpo.storage.best import saved_weights
from lightning_hpo.storage.confirmation import CONFIRM
from lightning_hpo.storage.events import Confirmed, SweepStarted
from lightning_hpo.storage.folder import create, held, newest
from lightning_hpo.storage.journal import JournalWriter
from lightning_hpo.storage.results import forget_unsaved_best
from lightning_hpo.storage.state import SweepState
from lightning_hpo.study import Study
from lightning_hpo.sweep.preparation import CODE, PreparedSweep, take_up
from lightning_hpo.sweep.run import SweepRun, write_files
from lightning_hpo.sweep.spec import SweepSpec
from lightning_hpo.workers.base import Workers


class ConfirmationRun(SweepRun):
    """The caller holds the sweep's folder. Runs of the same candidates and code are kept.

    Args:
        spec: The sweep's recipe.
        home: The sweep's folder.
        state: Its journal.
        top: How many of the best to train, besides the baseline.
        seeds: For each of them.
        seed_option: A parameter that gets each run's seed too.
    """

    def __init__(
        self,
        spec: SweepSpec,
        home: Path,
        state: SweepState,
        top: int,
        seeds: int,
        seed_option: str | None,
    ) -> None:
        self._home, self._state = home, state
        forget_unsaved_best(home, state.trials)
        self._candidates = _candidates(state, top)
        if seed_option in self._candidates[0].parameters:
            raise ConfigError(f"{seed_option} is tuned, so it cannot also take the seeds.")
        self._repeat = _fresh_runs(state, spec.job.program.seed, seeds, seed_option)
        settings = dataclasses.replace(
            state.settings,
            parameters={},
            sampler={},
            assessor=None,
            budget=None,
            time_limit=None,
            num_samples=None,
            constraints=(),
            start_with=(),
            repeat=self._repeat.as_stated(),
        )
        spec = dataclasses.replace(
            spec, settings=settings, sampler=_NoSamples(settings.goal, settings.other_goals)
        )
        super().__init__(spec, time.monotonic())

    @contextmanager
    def _prepared(self, workers: Workers) -> Iterator[PreparedSweep]:
        project = Project.open(self._home / CODE, self.spec.shared_paths)
        if project is None or self._state.header is None:
            raise SweepError(f"{self._home / CODE} is gone, and with it the code that was tuned.")
        # A sweep that has taken edited code has a newer copy.
        header = dataclasses.replace(
            self._state.header,
            name=CONFIRM,
            clock=time.time(),
            config=(self._state.header.config or {}) | {"seed_everything": self._repeat.seed_at(0)},
            hyperopt=self.spec.settings,
            source=str(project.taken_ns),
            confirms=[trial.id for trial in self._candidates],
        )
        folder = newest(self._home, CONFIRM)
        state = SweepState.read(folder, keeps_metrics=False) if folder else SweepState()
        if folder is None or not self._goes_on_from(state, header):
            folder, state = create(self._home, CONFIRM), SweepState(keeps_metrics=False)
        sweep_id = state.header.id if state.header else f"{header.id}-{secrets.token_hex(3)}"
        header = dataclasses.replace(header, id=sweep_id)
        with held(folder):
            sweep = PreparedSweep(self.spec, folder, header, state, self._study(), project)
            ids = ", ".join(str(trial.id) for trial in self._candidates)
            say(
                f"{workers.describe()}\nTraining trials {ids} on "
                f"{counted(self._repeat.count, 'fresh seed')}, in {folder}"
            )
            if state.trials:
                state.apply(dataclasses.replace(header, time=state.seconds))  # perhaps more seeds
                take_up(sweep, has_scores=True, code_has_changed=False)
            for trial in self._candidates:
                sweep.study.plan([trial.configuration], as_baseline=trial.is_baseline)
            yield sweep

    def _goes_on_from(self, state: SweepState, header: SweepStarted) -> bool:
        before, repeat = state.header, state.repeat
        if before is None or repeat is None or repeat.count > self._repeat.count:
            return False
        return (
            before.confirms == header.confirms
            and repeat.values.keys() == self._repeat.values.keys()
            and (before.source, before.function_digest) == (header.source, header.function_digest)
            and not any(trial.state is State.FAILED for trial in state.trials)
        )

    def _study(self) -> Study:
        settings = self.spec.settings
        return Study(
            {},
            sampler=self.spec.sampler,
            scored_at_end=settings.split != "validation",
            score=settings.score,
            require=settings.require,
            repeat=self._repeat,
        )

    def _write_files(self, folder: Path) -> list[dict[str, Any]]:
        """Only a confirmation that has finished says anything of the sweep."""
        runs = SweepState.read(folder, keeps_metrics=False)
        if runs.outcome != "finished":
            return []
        order = [trial for trial in ranked_by_score(runs.trials) if not trial.is_repeat]
        identical = runs_are_identical([trial for trial in order if trial.can_be_repeated])
        if not identical and (order[0].missing_runs or not order[0].can_win):
            raise SweepError(f"No candidate had a whole run on each seed: {_problem(order[0])}")
        weights = saved_weights(folder, order[0])
        event = Confirmed(
            time=self._state.seconds,
            folder=folder.name,
            seeds=[self._repeat.seed_at(index) or 0 for index in range(self._repeat.count)],
            candidates=[
                {
                    "trial": runs.original_id(trial),
                    "scores": list(map(_whole_score, trial.runs)),
                    "problem": _problem(trial),
                }
                for trial in order
            ],
            identical=identical,
            weights=weights.relative_to(self._home).as_posix() if weights else None,
        )
        with closing(JournalWriter(self._home)) as journal:
            journal.append(event)
        return write_files(self._home)


def _candidates(state: SweepState, top: int) -> list[Trial]:
    chosen: list[Trial] = []
    best = (trial for trial in ranked_by_score(state.trials) if trial.can_win)
    for trial in best:
        if len(chosen) == top:
            break
        if not any(same_value(trial.parameters, each.parameters) for each in chosen):
            chosen.append(trial)
    if not chosen:
        raise SweepError("No trial has a score, so there is nothing to confirm.")
    # An earlier confirmation's winner must be beaten on fresh seeds, not by lucky newcomers.
    others = [trial for trial in state.trials if trial.confirmed_place == 0 and trial.can_win]
    if state.baseline is not None and state.trials[state.baseline].state is not State.FAILED:
        others.append(state.trials[state.baseline])
    return list({trial.id: trial for trial in (*chosen, *others)}.values())


def _fresh_runs(state: SweepState, seed: int, count: int, seed_option: str | None) -> Repeat:
    """A sweep over folds has them take turns, each as often as the others."""
    folds = dict(state.repeat.values) if state.repeat else {}
    # The sweep's own seeds would only give its runs over again.
    seeded = [name for name in folds if "seed" in name.lower()]
    seeded += [] if seed_option is None else [seed_option]
    folds = {name: values for name, values in folds.items() if name not in seeded}
    if state.repeat and folds:
        count = math.ceil(count / state.repeat.count) * state.repeat.count
    values = {n: list(itertools.islice(itertools.cycle(v), count)) for n, v in folds.items()}
    repeat = Repeat(count, values, first_seed=seed + MOST_RUNS, is_confirmation=True)
    for name in seeded:
        values[name] = [repeat.seed_at(index) for index in range(count)]
    return repeat


def _whole_score(run: Trial) -> float | None:
    return run.run_score if run.state is State.COMPLETED else None


def _problem(trial: Trial) -> str | None:
    for run in trial.runs:
        if run.state is not State.COMPLETED:
            return f"a run gave no score: {root_cause(run.error or run.reason or 'it was cut off')}"
    return trial.handicap or ("it was clearly behind" if trial.missing_runs else None)


class _NoSamples(HyperoptSampler):
    takes_several_metrics = True

    def __init__(self, goal: str, other_goals: Any) -> None:
        super().__init__([goal, *other_goals], {})

    def sample(self) -> dict[str, Any]:
        raise IndexError("Only the candidates are trained.")

    def update(self, sampled_parameters: dict[str, Any], metric_score: Any) -> None:
        pass

    def finished(self) -> bool:
        return True
