"""One start of a trial, as its process sees it: a single `fit`, or a plain loop's reports."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from lightning_hpo.compat import shards
from lightning_hpo.core.checks import integer
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.findings import Findings
from lightning_hpo.core.trial import Decision
from lightning_hpo.runtime import logged, scout, survey
from lightning_hpo.runtime.accelerators import Accelerator
from lightning_hpo.runtime.channel import Channel
from lightning_hpo.runtime.failures import diagnose
from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.logger_runs import LoggerRuns
from lightning_hpo.runtime.messages import TRAINS_TWICE, Ended, Outcome, Report, Start
from lightning_hpo.runtime.recovery import SavedFiles
from lightning_hpo.runtime.reporter import Reporter
from lightning_hpo.runtime.returned import ReturnedScore
from lightning_hpo.runtime.trial_callback import TrialCallback
from lightning_hpo.runtime.view import View
from lightning_hpo.runtime.weights import BestWeights
from lightning_hpo.storage.checkpoints import TrialFiles


class Session:
    def __init__(
        self,
        job: Job,
        start: Start,
        channel: Channel,
        accelerator: Accelerator,
        view: View,
        rank: int = 0,
        ranks: int = 1,
        in_caller: bool = False,
    ) -> None:
        if start.task.seed is not None:
            program = dataclasses.replace(job.program, seed=start.task.seed)
            job = dataclasses.replace(job, program=program)
        if start.task.drops_returned_score:
            scoring = dataclasses.replace(job.scoring, may_be_returned=False)
            job = dataclasses.replace(job, scoring=scoring)
        self.job, self.task, self.placement = job, start.task, start.placement
        self.channel, self.accelerator, self.view = channel, accelerator, view
        self.rank, self.ranks, self.in_caller = rank, ranks, in_caller
        self.is_scout = view.is_sealed = self.task.scout_share is not None
        self.files = TrialFiles(self.task.directory)
        self.reporter = Reporter(channel, accelerator, can_pause=not in_caller)
        self.weights = BestWeights(self.files)
        # It may be killed before its code gets to a place where it can leave.
        channel.on_let_go = lambda: threading.Thread(target=self.weights.flush, daemon=True).start()
        self.runs = LoggerRuns(self.task)
        self.before_training: Callable[[], None] = lambda: None
        # The values of the script's options, or of the config, by the names that would tune them.
        self.present_options: Callable[[], dict[str, Any]] = dict
        self.ended: Ended | None = None  # once that is known
        self._callback: TrialCallback | None = None
        is_resumed = self.task.resume_step is not None
        self._saved_files = SavedFiles(view.files, is_resumed and rank == 0)
        self._loop_curve: list[float] = []
        self._loop_steps = 0
        self._tests_kept_weights = False
        self._returned = ReturnedScore(job, self.reporter, self.weights, self.files)

    @property
    def is_silent(self) -> bool:
        return self._callback is None and not self._loop_curve

    @property
    def has_yet_to_train(self) -> bool:
        return self.ended is None and not self._returned.has_observed

    @property
    def is_cut_short(self) -> bool:
        """Whether the code that follows the training should be left out."""
        if self.ended is not None and self.ended.outcome is not Outcome.FINISHED:
            return True
        return self.reporter.is_stopped and self.job.scoring.split != "test"

    def fit(self, trainer: Trainer, fit_from: Callable[[Path | None], None]) -> None:
        """`fit_from` calls `trainer.fit`, from our checkpoint if it is given one."""
        if self.job.is_survey:
            surveyor = survey.Surveyor(self.job.scoring.is_metric_named)
            self.end_survey(surveyor.survey(trainer, fit_from))
            return
        if self.is_scout:
            self.before_training()
            self.ended = scout.Scout(self.job, self.task, self.reporter).run(trainer, fit_from)
            return
        if self.job.scoring.may_be_returned and self.task.guide is None and not self._loop_curve:
            self._returned.observe(trainer, fit_from)
            return
        if not self.is_silent:
            raise ConfigError(TRAINS_TWICE)
        self._begin_training()
        self._returned.trainer = trainer
        callback = TrialCallback(self.job, self.task, self.reporter, self.weights, self.runs)
        self._callback = callback
        self.ended = callback.follow(trainer, fit_from, self._saved_files)

    def end_survey(self, findings: Findings) -> None:
        options = survey.plain_options(self.present_options())
        findings = dataclasses.replace(findings, options=options)
        self.ended = Ended(Outcome.SURVEYED, findings=findings)

    def _begin_training(self) -> None:
        self.before_training()
        self._note_seed()
        if self.job.program.has_own_values:
            self.reporter.options = survey.plain_options(self.present_options())

    def _note_seed(self) -> None:
        """As early as we can tell that training begins, since validation may set another."""
        if self.reporter.torch_seed is None and self.task.seed is not None:
            self.reporter.torch_seed = torch.initial_seed()

    @property
    def awaits_test(self) -> bool:
        has_trained = self.ended is not None and self.ended.outcome is Outcome.FINISHED
        has_weights = self._callback is not None and self._callback.scored_step > 0
        return self.job.scoring.split == "test" and has_trained and has_weights

    def load_scored_weights(self, trainer: Trainer) -> None:
        assert self._callback is not None
        path = self.files.checkpoint("best", self._callback.scored_step)
        trainer.strategy.barrier()
        # The trial has written this file itself, perhaps with objects among its hyper-parameters.
        weights = torch.load(path, map_location="cpu", weights_only=False)["state_dict"]
        shards.load_weights(trainer, weights)
        self._tests_kept_weights = True

    def around_test(self, trainer: Trainer) -> AbstractContextManager[None]:
        """The user's code tests whichever weights it likes, and the score is theirs."""
        if self._callback is None or not self.awaits_test or self._tests_kept_weights:
            return nullcontext()
        return self.weights.keeping_tested(trainer, self._callback.scored_step)

    def take_test_score(self, trainer: Trainer) -> None:
        if self.ended is None or not self.awaits_test:
            return
        values = logged.numbers(trainer)
        score = logged.require(values, self.job.scoring.test_names, "in the test")
        self.runs.log_score(trainer, score)
        stats = self.ended.stats | {"test": values}
        self.ended = dataclasses.replace(self.ended, score=score, stats=stats)
        if self.job.options.skip_save_model and trainer.is_global_zero:
            self.weights.flush()
            self.files.remove("best")

    def count_step(self) -> None:
        """An optimizer has taken a step. A Trainer that we follow counts its own batches."""
        if self._callback is None:
            self._note_seed()
            self._loop_steps += 1
            self.reporter.show_progress(self._loop_steps)

    def report(
        self,
        value: Any,
        horizon: int | None,
        weights: torch.nn.Module | None,
        can_scout: bool = False,
    ) -> None:
        """A value from the user's own loop."""
        scoring = self.job.scoring
        if self.job.is_survey:
            self.end_survey(survey.of_a_report(value))
            return
        if self.is_scout:
            raise ConfigError("A scout cannot follow code that calls `report`.")
        if self._callback is not None or self._returned.has_observed:
            raise ConfigError(TRAINS_TWICE)
        if self.task.fraction < 1 or scoring.split != "validation":
            raise ConfigError(
                "Without a Trainer, a trial can neither score another split nor shorten its "
                "epochs. For autone, name the `fraction_parameter` that your code takes."
            )
        if self.is_silent:
            self._begin_training()
        values = logged.one_for_each_metric(value, (scoring.curve_names, *scoring.other_metrics))
        length = horizon or scoring.horizon_epochs
        horizon = integer(length, "horizon", least=1) if length else None
        self._loop_curve.append(values[0])
        step = len(self._loop_curve)
        report = Report(values, step, horizon, can_scout=can_scout)
        if isinstance(value, Mapping):
            report = dataclasses.replace(report, metrics=logged.numbers_in(value))
        self._returned.module = weights
        verdict = self.reporter.send(report, work_done=self._loop_steps or step)
        wants_weights = verdict.save_weights and not self.job.options.skip_save_model
        if wants_weights and weights is not None and self.rank == 0:
            self.weights.keep_module(weights, step)
            self.weights.prune([step])
        if verdict.decision is Decision.PAUSE and step != horizon:
            self.weights.exclude(self.reporter.wait(stats={}))
        # A plain loop has no checkpoint, so one that is let go will train again.
        is_let_go = self.reporter.let_go and (verdict.decision is Decision.PAUSE or self.in_caller)
        self.ended = Ended(Outcome.LET_GO if is_let_go and step != horizon else Outcome.FINISHED)

    def take_result(self, result: Any) -> None:
        """What the code has returned. A score stands in for any reports."""
        if result is None and self.ended is not None:
            return
        if self.is_silent and self._returned.has_observed:
            self.ended = self._returned.settle_observed(result)
        elif self.is_silent:
            if hasattr(result, "__float__") or isinstance(result, (tuple, list, Mapping)):
                self.report(result, 1, None)
        elif self.job.scoring.may_be_returned and self.ended is not None:
            curve = self._loop_curve if self._callback is None else self._callback.curve
            self.ended = self._returned.settle_followed(result, curve, self.ended)

    @contextmanager
    def closing(self) -> Iterator[None]:
        """Takes whatever ends the user's code as the trial's outcome."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        """The first cause stands. A trial that is cut short leaves its code by an error too."""
        is_clean_exit = isinstance(error, SystemExit) and not error.code and self.ended is not None
        if not (self.is_cut_short or is_clean_exit):
            self.ended = diagnose(error, self.task, self.accelerator)

    def outcome(self) -> Ended:
        """Once the user's code is over."""
        if self.ended is None:
            problem = "The code ended without a whole Trainer.fit or a lightning_hpo.report."
            if self.job.program.owns_its_process:
                problem += " Any other Python that it starts must have lightning_hpo installed."
            return Ended(Outcome.MISCONFIGURED, problem)
        if self.awaits_test and self.ended.score is None:
            problem = "The split is `test`, but the code ended without calling Trainer.test."
            return Ended(Outcome.MISCONFIGURED, problem)
        return self.ended
