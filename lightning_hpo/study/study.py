"""Every decision of a sweep, with no I/O and no clock."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any

from lightning_hpo.assessors import Assessor, HalvingAssessor, assessor_registry
from lightning_hpo.assessors.base import stated_mode
from lightning_hpo.assessors.ladder import Ladder
from lightning_hpo.assessors.rungs import Plan
from lightning_hpo.checks import accepted_options, integer, keyword, number
from lightning_hpo.goal import agreed_goal, loss_sign
from lightning_hpo.samplers import BayesSampler, HyperoptSampler, sampler_registry
from lightning_hpo.space import read_space
from lightning_hpo.study.limits import Limits, Stretch
from lightning_hpo.study.proposals import GuidedProposals, Proposals
from lightning_hpo.trial import Decision, State, Trial


class Study:
    """Says which trial to train next, and when to pause or stop one.

    `budget` counts full trainings and `num_samples` configurations; with neither, the study goes
    on for as long as it is asked. `first` is the configuration that the user already has. Unless
    a sampler is named, it runs first, if it lies in the space, and trains to its end.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any],
        goal: str | None = None,
        seed: int = 0,
        sampler: str | HyperoptSampler | None = None,
        assessor: str | Assessor | None = None,
        budget: float | None = None,
        *,
        num_samples: int | None = None,
        first: Mapping[str, Any] | None = None,
    ) -> None:
        self._first = None
        if sampler is None:
            sampler, assessor = "bayes", "halving" if assessor is None else assessor
            if first is not None and first in read_space(parameters):
                self._first = {name: copy.deepcopy(first[name]) for name in parameters}
        if isinstance(assessor, str):
            assessor = assessor_registry[keyword(assessor, assessor_registry, "assessor")]()
        stated = {
            "goal": goal,
            "the sampler": getattr(sampler, "goal", None),
            "the assessor": stated_mode(assessor),
        }
        self.goal = agreed_goal(stated) or "minimize"
        if isinstance(sampler, str):
            kind = sampler_registry[keyword(sampler, sampler_registry, "sampler")]
            endless: Any = {"num_samples": None} if "num_samples" in accepted_options(kind) else {}
            sampler = kind(self.goal, parameters, **endless)
        if sampler.seed is None:
            sampler.seed = integer(seed, "seed", least=0)
        if assessor is not None:
            assessor.optimize_mode = self.goal
        self.sampler, self.assessor = sampler, assessor
        self.budget = None if budget is None else number(budget, "budget", least=1)
        self.num_samples = None if num_samples is None else integer(num_samples, "num_samples", 1)
        self.trials: list[Trial] = []  # a trial's id is its index
        self.leader: Trial | None = None  # the best score, among trials that have not failed

        self._ladder = Ladder()
        self._halving = assessor if isinstance(assessor, HalvingAssessor) else None
        if self._halving:
            self._halving.ladder = self._ladder
        self._judge = None if self._halving else assessor  # an assessor that can only stop
        if type(sampler) is BayesSampler and not sampler.drawn:
            self._proposals: Proposals = GuidedProposals(sampler, self._ladder)
        else:
            self._proposals = Proposals(sampler)
        # With nothing to cut trials short the budget is a count, which no crash can change.
        self._limits = Limits(None if assessor is None else self.budget)
        self._queued: set[int] = set()
        self._due: dict[int, int] = {}  # the step at which a running trial is next judged
        self._learned_horizon: int | None = None
        self._pausable = False  # whether any report has allowed a pause
        self._workers = 1  # the most trials that have run at once

    @property
    def pauses(self) -> bool:
        """Whether `report` may answer "pause"."""
        return self._halving is not None

    @property
    def baseline(self) -> Trial | None:
        """The trial of the user's own configuration."""
        return self.trials[0] if self._first is not None and self.trials else None

    @property
    def spent(self) -> float:
        """The training done so far, in full trainings."""
        return self._limits.spent

    def ask(self, time_left: float | None = None) -> Trial | None:
        """A trial to start or to resume; None if nothing can start now.

        None while no trial is running means that the study is over.
        """
        if time_left is not None and time_left <= 0:
            return None
        if self._queued:
            return self._resume(self.trials[min(self._queued)])
        while (stretch := self._choose(time_left)) is not None:
            if stretch.trial is not None:
                return self._resume(stretch.trial)
            is_baseline = self._first is not None and not self.trials
            parameters = self._first if is_baseline else self._proposals.draw()
            if parameters is not None:
                trial = self._add(Trial(len(self.trials), parameters, self.goal))
                if is_baseline:
                    self._proposals.place(trial)
                return trial
        return None

    def revise(self, trial_id: int, parameters: Mapping[str, Any]) -> None:
        """Record the values that were really used."""
        trial = self.trials[trial_id]
        trial.parameters = {**trial.parameters, **parameters}
        self._proposals.place(trial)

    def report(
        self,
        trial_id: int,
        value: float,
        horizon: int | None = None,
        *,
        can_pause: bool = True,
        earliest: int = 1,
        reports_per_epoch: float = 1.0,
        seconds: float = 0.0,
        overhead: float = 0.0,
        time_left: float | None = None,
    ) -> Decision:
        """Record a trial's next value, and decide what it does now.

        Args:
            horizon: How many reports a full run makes. None: as many as the first full run made.
            can_pause: False in mid-epoch, where a trial can only go on or stop.
            earliest: The first report at which the Trainer's `min_epochs` lets the trial end.
            reports_per_epoch: Below 1 if validation skips epochs.
            seconds: Spent on training and validating since the last report.
            overhead: Seconds spent on starting, saving and resuming since the last report.
            time_left: Seconds until the sweep's time limit.
        """
        trial, run = self.trials[trial_id], self._ladder.runs[trial_id]
        trial.horizon, trial.earliest = horizon, earliest
        trial.reports_per_epoch = reports_per_epoch
        self._pausable |= can_pause
        self._measure(trial, seconds, overhead)
        if self._halving and run.plan.horizon and trial.id not in self._due:
            self._due[trial.id] = self._ladder.next_step(run)
        self._record(trial, float(value))
        if trial.state.ended:
            return Decision.STOP
        if trial.state is not State.RUNNING:
            self._move(trial, State.RUNNING)
        if not math.isfinite(value):
            return self._stop(trial, f"the metric became {value}")

        good = True
        if self._judge:
            self._judge.trial_plan(trial.id, run.plan.horizon, reports_per_epoch)
            good = bool(self._judge.assess_trial(trial.id, list(trial.values)))
        if trial is self.baseline or not earliest <= trial.steps < (run.plan.horizon or math.inf):
            return Decision.CONTINUE
        if self._judge and not good:
            return self._stop(trial, self._judge.explain(trial.id) or "the assessor judged it bad")
        if self._halving and trial.steps >= self._due.get(trial.id, math.inf):
            if can_pause:
                return self._pause_or_continue(trial, time_left)
            return self._stop_or_continue(trial, self._halving, time_left)
        return Decision.CONTINUE

    def finish(self, trial_id: int, error: str | None = None) -> None:
        """The trial ended by itself or, with `error`, failed. It may have been told to pause."""
        trial = self.trials[trial_id]
        if error is not None:
            trial.error = error
            self._end(trial, State.FAILED)
            if trial is self.leader:
                self._elect_leader()
        elif not trial.state.ended:
            self._end(trial, State.COMPLETED)
            self._learn_horizon(trial)

    def requeue(self, trial_id: int, steps: int) -> None:
        """The trial was cut off, in any state. It is handed out again first, from `steps` on."""
        trial = self.trials[trial_id]
        trial.reason = trial.error = None
        self._rewind(trial, steps, State.QUEUED)

    def restart(self, trial_id: int, steps: int) -> None:
        """A trial that `ask` just resumed has no checkpoint after `steps`, so goes on from there.

        It is next judged where it would have been, if the budget covers the repeated steps.
        """
        trial = self.trials[trial_id]
        due = self._due.get(trial.id)
        self._rewind(trial, steps, State.RUNNING)
        if due is not None:
            self._due[trial.id] = due
            if not self._fits(self._stretch(trial), None):
                self._due[trial.id] = steps + 1

    def restore(self, trials: Iterable[Trial]) -> None:
        """Take over the trials of an earlier run of this study. None of them is running."""
        for trial in trials:
            self._add(trial)
            self._ladder.runs[trial.id].plan = self._plan(trial)
            self._limits.costs.add_training(trial.seconds, trial.steps + trial.lost_steps)
            if trial.overhead > 0:
                self._limits.costs.add_start(trial.overhead / trial.starts, workers=1)
            self._pausable |= trial.state is State.PAUSED
            self._move(trial, trial.state)
        self._review()
        for trial in self.trials:
            losses = [loss_sign(self.goal) * value for value in trial.values]
            self._ladder.extend(self._ladder.runs[trial.id], losses)
        self._elect_leader()
        self._proposals.restore(self.trials)
        for trial in self.trials:
            if trial.state is State.COMPLETED:
                self._learn_horizon(trial)
            if self._judge and trial.state.ended:
                horizon = self._plan(trial).horizon
                self._judge.trial_plan(trial.id, horizon, trial.reports_per_epoch)
                self._judge.recall(trial.id, list(trial.values), trial.state is State.COMPLETED)

    def resumable(self) -> list[Trial]:
        """The paused trials that may yet be resumed, likeliest first."""
        prospects = (
            [self.trials[run.id] for run in self._halving.prospects()] if self._halving else []
        )
        leading = [self.leader] if self.leader and self.leader.state is State.PAUSED else []
        return leading + [trial for trial in prospects if trial is not self.leader]

    def _can_add(self) -> bool:
        if len(self.trials) >= (self.num_samples or math.inf) or self._proposals.finished():
            return False
        return self.assessor is not None or len(self.trials) + 1 <= (self.budget or math.inf)

    def _choose(self, time_left: float | None) -> Stretch | None:
        """The most wanted training that the limits allow."""
        can_add = self._can_add()
        wanted: list[Trial | None] = [None] if can_add else []
        if self._halving:
            wanted = [
                self.trials[run.id] if run else None for run in self._halving.choices(can_add)
            ]
        if self.leader and self.leader.state is State.PAUSED:
            wanted.append(self.leader)
        stretches = map(self._stretch, wanted)
        return next((stretch for stretch in stretches if self._fits(stretch, time_left)), None)

    def _stretch(self, trial: Trial | None) -> Stretch:
        if not (self._halving and self._pausable) or (trial and trial is self.baseline):
            return Stretch(trial, None)
        run = self._ladder.runs[trial.id] if trial else None
        due = (trial and self._due.get(trial.id)) or self._ladder.next_step(run)
        # A leader is never stopped, so it cannot be set aside before its first epoch ends.
        return Stretch(trial, max(due, round(self._ladder.plan.reports_per_epoch)))

    def _fits(self, stretch: Stretch, time_left: float | None) -> bool:
        others = [self.trials[index] for index in self._ladder.running]
        others = [trial for trial in others if trial is not stretch.trial]
        is_leader = stretch.trial is not None and stretch.trial is self.leader
        if is_leader and not others:
            return True
        if not (is_leader or self._limits.fits_time(stretch, self.leader, time_left)):
            return False
        return self._limits.budget is None or self._limits.fits_budget(
            [stretch, *map(self._stretch, others)], self.leader
        )

    def _pause_or_continue(self, trial: Trial, time_left: float | None) -> Decision:
        self._move(trial, State.PAUSED)
        choice = self._choose(time_left)
        if choice is not None and choice.trial is trial:
            self._move(trial, State.RUNNING)
            return Decision.CONTINUE
        self._proposals.tell(trial)
        return Decision.PAUSE

    def _stop_or_continue(
        self, trial: Trial, halving: HalvingAssessor, time_left: float | None
    ) -> Decision:
        run = self._ladder.runs[trial.id]
        del self._due[trial.id]
        if trial is self.leader:
            return Decision.CONTINUE
        if not halving.deserves_more(run):
            return self._stop(trial, halving.verdict(run))
        if not self._fits(self._stretch(trial), time_left):
            return self._stop(trial, "the sweep's limits leave no room to finish it")
        return Decision.CONTINUE

    def _add(self, trial: Trial) -> Trial:
        self.trials.append(trial)
        self._ladder.add()
        return trial

    def _resume(self, trial: Trial) -> Trial:
        trial.starts += 1
        self._move(trial, State.RUNNING)
        run = self._ladder.runs[trial.id]
        if self._halving and run.plan.horizon:
            self._due[trial.id] = self._ladder.next_step(run)
        return trial

    def _measure(self, trial: Trial, seconds: float, overhead: float) -> None:
        """Take in what a report says about costs and the trial's plan."""
        trial.seconds += seconds
        trial.overhead += overhead
        self._limits.costs.add_training(seconds)
        if overhead > 0:
            self._workers = max(self._workers, len(self._ladder.running))
            self._limits.costs.add_start(overhead, self._workers)
        run, plan = self._ladder.runs[trial.id], self._plan(trial)
        if plan != run.plan or overhead > 0:
            run.plan = plan
            self._review()

    def _plan(self, trial: Trial) -> Plan:
        return Plan(trial.horizon or self._learned_horizon, trial.earliest, trial.reports_per_epoch)

    def _review(self) -> None:
        self._ladder.review(self._limits.costs.start_in_steps)
        self._limits.horizon = self._ladder.plan.horizon

    def _learn_horizon(self, completed: Trial) -> None:
        if completed.horizon or self._learned_horizon or not completed.steps:
            return
        self._learned_horizon = completed.steps
        for trial, run in zip(self.trials, self._ladder.runs, strict=True):
            run.plan = self._plan(trial)
        self._review()
        for trial, run in zip(self.trials, self._ladder.runs, strict=True):
            self._ladder.move(run, trial.state)
            self._limits.charge(trial)

    def _record(self, trial: Trial, value: float) -> None:
        trial.record(value)
        self._limits.charge(trial)
        self._ladder.extend(self._ladder.runs[trial.id], [loss_sign(self.goal) * value])
        if trial.best_step == trial.steps:
            self._elect_leader([trial, self.leader or trial])

    def _rewind(self, trial: Trial, steps: int, state: State) -> None:
        trial.rewind(steps)
        self._move(trial, state)
        self._elect_leader()

    def _elect_leader(self, among: Iterable[Trial] | None = None) -> None:
        scored = (t for t in among or self.trials if t.best_step and t.state is not State.FAILED)
        self.leader = min(scored, key=lambda trial: (trial.loss, trial.id), default=None)

    def _stop(self, trial: Trial, reason: str) -> Decision:
        trial.reason = reason
        self._end(trial, State.STOPPED)
        return Decision.STOP

    def _end(self, trial: Trial, state: State) -> None:
        had_ended = trial.state.ended
        self._move(trial, state)
        self._proposals.tell(trial)
        if self._judge and not had_ended:
            self._judge.trial_end(trial.id, state is State.COMPLETED)

    def _move(self, trial: Trial, state: State) -> None:
        trial.state = state
        self._due.pop(trial.id, None)
        self._queued.discard(trial.id)
        if state is State.QUEUED:
            self._queued.add(trial.id)
        self._ladder.move(self._ladder.runs[trial.id], state, trial.steps)
        self._limits.charge(trial)
