"""Which checkpoints are worth their disk space."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from lightning_hpo.core.pareto import pareto_front
from lightning_hpo.core.ranking import ranked
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.storage.checkpoints import CheckpointKind
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.study import Study

BEST_FEW = 3
_MOST_CONTENDERS = 10  # with `repeat`, whose weights are kept while the race is open
_SHARE_OF_FREE_DISK = 0.25
_KINDS: tuple[CheckpointKind, ...] = ("resume", "best")
_WEIGHTS: tuple[CheckpointKind, ...] = ("best",)


class Retention:
    """Keeps the weights that may win, and up to a limit those of the runners-up, and pauses."""

    def __init__(self, folder: Path, study: Study, limit_mb: float | None) -> None:
        self._folder, self._study = folder, study
        self._sizes: dict[tuple[int, CheckpointKind], int] = {}
        self._ended: dict[int, Trial] = {}
        for trial in study.trials:
            self.count(trial)
        space = shutil.disk_usage(folder).free + sum(self._sizes.values())
        self._limit = _SHARE_OF_FREE_DISK * space if limit_mb is None else limit_mb * 2**20

    def wants_weights(self, trial: Trial) -> bool:
        """Whether the value just reported may turn out to be the sweep's best."""
        if trial.scored_step != trial.steps or trial.is_repeat:
            return False
        if trial.repeat is not None:  # one run says little of the mean
            return trial.fraction == 1
        if trial.is_scored_at_end or trial.other_goals or trial.fraction < 1:
            return trial.is_scored_at_end or trial.fraction == 1
        loss, trials = trial.loss, self._study.trials
        if trial.score_rule == "last":  # the others' values may yet get worse
            trials = [each for each in self._ended.values() if each.state is State.COMPLETED]

        def has_better(rivals: Iterable[Trial], count: int) -> bool:
            better = (t for t in rivals if t.loss < loss and t.can_win)
            return len(list(itertools.islice(better, count))) == count

        # A trial that has not ended may still fail, and then its score does not count.
        return not (has_better(trials, BEST_FEW) and has_better(self._ended.values(), 1))

    @property
    def limit_mb(self) -> float:
        return self._limit / 2**20

    def count(self, trial: Trial) -> None:
        """Take note of the files of a trial that has paused or left its process."""
        files = trial_files(self._folder, trial.id)
        if trial.state.ended:
            self._ended[trial.id] = trial
            files.remove("best", keep=[trial.scored_step])
        for kind in _KINDS:
            self._sizes.pop((trial.id, kind), None)
            size = files.size(kind)
            if size:
                self._sizes[trial.id, kind] = size

    def prune(self, busy: Collection[int], is_over: bool = False) -> None:
        trials = [self._study.trials[trial_id] for trial_id, _ in self._sizes]
        order = [
            t
            for t in ranked(list({t.id: t for t in trials}.values()))
            if t.state is not State.FAILED
        ]
        best = order[:1] + [t for t in order if t.state.ended][: 0 if is_over else 1]
        if not is_over:
            best += self._study.contenders()[:_MOST_CONTENDERS]
        if self._study.other_goals:
            # A trial that is still running may fail, and so leave the front to one that it beat.
            best += self._study.front + pareto_front(t for t in trials if t.state.ended)
        keep: set[tuple[int, CheckpointKind]] = {(trial.id, "best") for trial in best}
        unfinished = [t for t in trials if t.state in (State.RUNNING, State.QUEUED) or t.id in busy]
        keep.update((trial.id, kind) for trial in unfinished for kind in _KINDS)
        # Room for the weights that come next, which are written beside those that they replace.
        weights = [size for (_, kind), size in self._sizes.items() if kind == "best"]
        used = sum(self._sizes.get(key, 0) for key in keep) + 2 * max(weights, default=0)
        # Once it is over, a larger budget would most likely go on with the best few.
        best += order[:BEST_FEW]
        paused = (
            [t for t in best if t.state is State.PAUSED] if is_over else self._study.resumable()
        )
        wanted = [(t, _WEIGHTS) for t in best] + [(t, _KINDS) for t in paused]
        for trial, kinds in wanted:
            keys = {(trial.id, kind) for kind in kinds} - keep
            used += sum(self._sizes.get(key, 0) for key in keys)
            if used > self._limit:
                break
            keep |= keys
        for trial_id, kind in self._sizes.keys() - keep:
            trial_files(self._folder, trial_id).remove(kind)
            del self._sizes[trial_id, kind]
