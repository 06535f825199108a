"""What is read from a Trainer's learning-rate schedule, and what the callback does with it."""

import pytest
import torch
from models import Scripted
from test_callback import GOOD, Spy, fit
from torch.optim import lr_scheduler

from lightning_hpo import AssessorCallback, CurvefittingAssessor, CurveModel, ForecastAssessor
from lightning_hpo.core.trial import Schedule


class Scheduled(Scripted):
    def __init__(self, make, interval="epoch"):
        super().__init__(GOOD)
        self.make, self.interval = make, interval

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        self.scheduler = self.make(optimizer, self.trainer.estimated_stepping_batches)
        config = {"scheduler": self.scheduler, "interval": self.interval, "monitor": "val_acc"}
        return {"optimizer": optimizer, "lr_scheduler": config}


class Listener(Spy):
    schedule = None

    def trial_schedule(self, trial_job_id, schedule):
        self.schedule = schedule


def warm_up(optimizer, _):
    return lr_scheduler.LambdaLR(optimizer, lambda epoch: min((epoch + 1) / 5, 1))


@pytest.mark.parametrize(
    ("make", "interval", "expected"),
    [
        (lambda o, n: lr_scheduler.MultiStepLR(o, [7]), "epoch", (0, 0.7)),
        (lambda o, n: lr_scheduler.CosineAnnealingLR(o, n), "step", (0, 0.61)),
        (lambda o, n: lr_scheduler.OneCycleLR(o, 0.1, n), "step", (0.3, 0.73)),
        (warm_up, "epoch", (0.4, None)),
        (lambda o, n: lr_scheduler.ReduceLROnPlateau(o), "epoch", None),
    ],
)
def test_the_warm_up_and_the_drop_are_found(make, interval, expected):
    listener = Listener()
    fit(Scheduled(make, interval), AssessorCallback(listener), max_epochs=10)
    found = listener.schedule and (listener.schedule.warm_up, listener.schedule.drop)
    assert found == (expected and pytest.approx(expected, abs=0.06))


def test_reading_a_schedule_leaves_no_trace():
    def calls_with(*callbacks):
        calls = []

        def factor(epoch):
            calls.append((epoch, torch.rand(1).item()))
            return 1

        torch.manual_seed(0)
        fit(Scheduled(lambda o, n: lr_scheduler.LambdaLR(o, factor)), *callbacks, max_epochs=4)
        return calls

    assert calls_with(AssessorCallback(Listener())) == calls_with()


def test_no_run_is_stopped_in_its_warm_up():
    callback = AssessorCallback(Spy(bad_from=1))
    fit(Scheduled(warm_up), callback, max_epochs=10)
    assert len(callback.curve) == 5


@pytest.mark.parametrize(("schedule", "goes_on"), [(None, False), (Schedule(drop=0.6), True)])
def test_a_run_that_trails_by_less_than_the_drop_gives_waits_for_it(schedule, goes_on):
    assessor = ForecastAssessor()
    for index in range(10):
        assessor.trial_plan(index, 20)
        assessor.recall(index, [0.6, *[0.7] * 11, *[0.9] * 8], success=True)
    assessor.trial_plan("new", 20)
    if schedule:
        assessor.trial_schedule("new", schedule)
    assert bool(assessor.assess_trial("new", [0.5, *[0.56] * 7])) is goes_on
    assert not assessor.assess_trial("new", [0.5, *[0.56] * 15])


def test_forecasts_stay_within_evident_bounds():
    accuracy = CurveModel(200).forecast([0.2, 0.45, 0.7, 0.9])
    loss = CurveModel(200, "minimize").forecast([8, 5.5, 3, 1])
    assert 0.9 < accuracy.mean <= 1
    assert 0 <= loss.mean < 1
    assert accuracy.spread < 1


@pytest.mark.parametrize("kind", [CurvefittingAssessor, ForecastAssessor])
def test_no_reason_gives_a_spread_that_reaches_the_score_to_beat(kind):
    generator, reasons = torch.Generator().manual_seed(0), []
    assessor = kind()
    for index in range(40):
        noise = 0.1 * torch.randn(20, generator=generator)
        curve = (torch.tensor(GOOD) * (1 - index % 7 / 10) + noise).tolist()
        assessor.trial_plan(index, 20)
        step = next((n for n in range(1, 20) if not assessor.assess_trial(index, curve[:n])), 20)
        reasons.append(assessor.explain(index) or "")
        assessor.trial_end(index, step == 20)
    assert any(reasons)
    for words in (reason.split() for reason in reasons if "±" in reason):
        assert float(words[1]) + float(words[3]) <= float(words[words.index("beat") + 1]) + 0.01
