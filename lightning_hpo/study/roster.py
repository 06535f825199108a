"""The trials of a study, with the ladder and the accounts kept in step with them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lightning_hpo.assessors.ladder import Ladder
from lightning_hpo.assessors.rungs import Plan
from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.pareto import dominates
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.study.limits import Limits


class Roster:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.ladder = Ladder()
        self.trials: list[Trial] = []
        self.leader: Trial | None = None
        self.queued: set[int] = set()
        self.due: dict[int, int] = {}  # the step at which a running trial is next judged
        self.pausable = False  # whether any report has allowed a pause
        self.on_all_data = 0  # how many trials are
        self.fractions = 0.0  # of the data, summed over the trials
        self._learned_horizon: int | None = None
        self._workers = 1  # the most trials that have run at once

    def __getitem__(self, trial_id: int) -> Trial:
        if not 0 <= trial_id < len(self.trials):
            raise ValueError(f"There is no trial {trial_id!r}; ids come from `ask`.")
        return self.trials[trial_id]

    @property
    def paused_leader(self) -> Trial | None:
        return self.leader if self.leader and self.leader.state is State.PAUSED else None

    def add(self, trial: Trial) -> Trial:
        self.trials.append(trial)
        self.ladder.add()
        self.on_all_data += trial.fraction == 1
        self.fractions = round(self.fractions + trial.fraction, 9)
        return trial

    def restore(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self.add(trial)
            self.ladder.runs[trial.id].plan = self.plan(trial)
            self.limits.costs.add_training(trial.seconds, trial.steps + trial.lost_steps)
            if trial.overhead > 0:
                self.limits.costs.add_start(trial.overhead / trial.starts, workers=1)
            self.pausable |= trial.state is State.PAUSED
        self._review()
        for trial in self.trials:
            losses = [loss_sign(trial.goal) * value for value in trial.values]
            self.ladder.extend(self.ladder.runs[trial.id], losses)
            self.move(trial, trial.state)
        self._elect_leader(self.trials)

    def measure(self, trial: Trial, seconds: float, overhead: float) -> None:
        """Take in what a report says about costs and the trial's plan."""
        trial.seconds += seconds
        trial.overhead += overhead
        self.limits.costs.add_training(seconds)
        if overhead > 0:
            self._workers = max(self._workers, len(self.ladder.running))
            self.limits.costs.add_start(overhead, self._workers)
        run, plan = self.ladder.runs[trial.id], self.plan(trial)
        if plan != run.plan or overhead > 0:
            run.plan = plan
            self._review()

    def record(self, trial: Trial, value: float, others: Sequence[float]) -> None:
        trial.record(value, others)
        self.limits.charge(trial)
        self.ladder.extend(self.ladder.runs[trial.id], [loss_sign(trial.goal) * value])
        if trial.best_step == trial.steps:
            self._elect_leader([trial, self.leader or trial])

    def holds_its_own(self, trial: Trial) -> bool:
        """Whether no other trial was ahead on every metric after as much training."""
        for rival, run in zip(self.trials, self.ladder.runs, strict=True):
            if rival.can_win:
                by_then = run.bests[min(trial.steps, run.steps) - 1]
                if dominates((by_then, *rival.losses[1:]), trial.losses):
                    return False
        return True

    def move(self, trial: Trial, state: State) -> None:
        trial.state = state
        self.due.pop(trial.id, None)
        self.queued.discard(trial.id)
        if state is State.QUEUED:
            self.queued.add(trial.id)
        self.ladder.move(self.ladder.runs[trial.id], state, trial.steps)
        self.limits.charge(trial)
        if state is State.FAILED and trial is self.leader:
            self._elect_leader(self.trials)
        if state is State.COMPLETED:
            if trial.is_scored_at_end:
                self._elect_leader([trial, self.leader or trial])
            self._learn_horizon(trial)

    def rewind(self, trial: Trial, steps: int, state: State) -> None:
        trial.rewind(steps)
        self.move(trial, state)
        self._elect_leader(self.trials)

    def schedule(self, trial: Trial) -> None:
        """Fix where a running trial is next judged, so that moving rungs cannot lengthen it."""
        run = self.ladder.runs[trial.id]
        if run.plan.horizon and trial.id not in self.due:
            self.due[trial.id] = self.ladder.next_step(run)

    def postpone(self, trial: Trial) -> bool:
        """Put off a judgement that has come too early, and say whether this one has."""
        run = self.ladder.runs[trial.id]
        if not run.marks:  # the first rung has moved
            self.due[trial.id] = self.ladder.next_step(run)
        elif self.limits.costs.knows_only_cold_starts and self.ladder.has_paused:
            # One pause shows what a start costs. More before that is known could prove dear.
            self.due[trial.id] = trial.steps + 1
        return self.due[trial.id] > trial.steps

    def plan(self, trial: Trial) -> Plan:
        return Plan(trial.horizon or self._learned_horizon, trial.earliest, trial.reports_per_epoch)

    def _review(self) -> None:
        self.ladder.review(self.limits.costs.start_in_steps)
        self.limits.horizon = self.ladder.plan.horizon

    def _learn_horizon(self, completed: Trial) -> None:
        if completed.horizon or self._learned_horizon or not completed.steps:
            return
        self._learned_horizon = completed.steps
        for trial, run in zip(self.trials, self.ladder.runs, strict=True):
            run.plan = self.plan(trial)
        self._review()
        for trial, run in zip(self.trials, self.ladder.runs, strict=True):
            self.ladder.move(run, trial.state)
            self.limits.charge(trial)

    def _elect_leader(self, among: Iterable[Trial]) -> None:
        scored = (trial for trial in among if trial.can_win)
        self.leader = min(scored, key=lambda trial: (trial.loss, trial.id), default=None)
