"""The trials of a study, with the ladder and the accounts kept in step with them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral

from lightning_hpo.assessors.ladder import Ladder
from lightning_hpo.assessors.rungs import Plan
from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.pareto import dominates
from lightning_hpo.core.trial import ScoreRule, State, Trial
from lightning_hpo.study.limits import Limits


class Roster:
    def __init__(self, limits: Limits, score_rule: ScoreRule) -> None:
        self.limits = limits
        self.ladder = Ladder(keeps_best=score_rule == "best")
        self.trials: list[Trial] = []
        self.leader: Trial | None = None
        self.frontrunner: Trial | None = None  # the best by its curve, which must reach its end
        self.on_front: set[int] = set()  # paused, though no other was ahead on every metric
        self.has_completed = False
        self.queued: set[int] = set()
        self.due: dict[int, int] = {}  # the step at which a running trial is next judged
        self.pausable = False  # whether any report has allowed a pause
        self.always_pausable = True
        self.on_all_data = 0  # how many trials are
        self.fractions = 0.0  # of the data, summed over the trials
        self._learned_horizon: int | None = None
        self._workers = 1  # the most trials that have run at once

    def __getitem__(self, trial_id: int) -> Trial:
        if not (isinstance(trial_id, Integral) and trial_id in range(len(self.trials))):
            raise ValueError(f"There is no trial {trial_id!r}; ids come from `ask`.")
        return self.trials[trial_id]

    @property
    def paused_leader(self) -> Trial | None:
        trial = self.frontrunner
        return trial if trial and trial.state is State.PAUSED else None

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
                self.limits.costs.add_start(trial.overhead, workers=1)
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
        self._reconsider(trial)

    def holds_its_own(self, trial: Trial) -> bool:
        """Whether no other trial was ahead on every metric after as much training."""
        own = (trial.curve_loss, *trial.losses[1:])
        for rival, run in zip(self.trials, self.ladder.runs, strict=True):
            if _has_curve(rival):
                by_then = run.bests[min(trial.steps, run.steps) - 1]
                if by_then <= own[0] and dominates((by_then, *rival.losses[1:]), own):
                    return False
        return True

    def front_waiting(self) -> Iterator[Trial]:
        """The paused trials that still hold their own, the furthest trained first."""
        for trial in sorted(
            (self.trials[i] for i in self.on_front), key=lambda t: (-t.steps, t.id)
        ):
            if self.holds_its_own(trial):
                yield trial
            else:
                self.on_front.discard(trial.id)

    def move(self, trial: Trial, state: State) -> None:
        trial.state = state
        self.due.pop(trial.id, None)
        self.queued.discard(trial.id)
        if state is State.QUEUED:
            self.queued.add(trial.id)
        self.on_front.discard(trial.id)
        if state is State.PAUSED and trial.other_goals:
            self.on_front.add(trial.id)
        run = self.ladder.runs[trial.id]
        self.ladder.move(run, state, trial.steps)
        if state is State.COMPLETED and not trial.values and trial.can_win:
            self.ladder.extend(run, [trial.loss])  # its only value came at its end
        self.limits.charge(trial)
        if state.ended:
            self._reconsider(trial)
        if state is State.COMPLETED:
            self.has_completed = True
            self._learn_horizon(trial)

    def rewind(self, trial: Trial, steps: int, state: State) -> None:
        self.limits.has_restarts |= state is State.RUNNING and steps < trial.steps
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
            # One new trial shows what a start costs. More before then could prove dear.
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

    def _reconsider(self, trial: Trial) -> None:
        """The trial has a new value, or has ended."""
        leaders = [each for each in (self.leader, self.frontrunner) if each]
        may_be_worse = trial.state.ended or trial.score_rule == "last"
        if may_be_worse and any(each is trial for each in leaders):
            self._elect_leader(self.trials)
        else:
            self._elect_leader([trial, *leaders])

    def _elect_leader(self, among: Sequence[Trial]) -> None:
        scored = (trial for trial in among if trial.can_win)
        self.leader = min(scored, key=lambda trial: trial.rank_key, default=None)
        curves = filter(_has_curve, among)
        self.frontrunner = min(curves, key=lambda t: (t.curve_loss, t.id), default=None)


def _has_curve(trial: Trial) -> bool:
    return trial.state is not State.FAILED and trial.fraction == 1 and trial.scored_step > 0
