"""The page in a real browser. Any console message or request fails a test."""

import math
import shutil

import pytest
from simulated import (
    HOSTILE,
    SPACE,
    TRUTHS,
    bowl,
    header,
    hostile,
    huge,
    simulate,
    write_journal,
    written,
)

from lightning_hpo.reporting.files import REPORT, write_reports
from lightning_hpo.reporting.plots import hyperopt_hiplot, plot_curve
from lightning_hpo.storage.results import write_results

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)
QUIET = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET.split())]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def show(browser):
    """Opens a file or a folder's report, and waits until all of its charts are drawn."""
    page = browser.new_page(viewport={"width": 1200, "height": 900})
    page.set_default_timeout(PATIENCE_MS)
    trouble = []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda each: each.is_navigation_request() or trouble.append(each.url))

    def show(path):
        if path.is_dir():
            write_reports(path, strict=True)
        page.goto((path / REPORT if path.is_dir() else path).as_uri())
        while (waiting := page.locator(".chart:not(.drawn)")).count():
            assert not trouble
            waiting.evaluate_all("charts => charts[0]?.scrollIntoView()")
            page.wait_for_timeout(50)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield show
    page.close()
    assert not trouble


def sections(page):
    return page.locator("section").evaluate_all("all => all.map(each => each.id)")


def cells(page, role):
    return page.locator(f"#trials td.{role}").all_inner_texts()


def hover(page, marks):
    marks.scroll_into_view_if_needed()
    box = marks.bounding_box()

    def point():  # scrolling hides the tooltip, and may be reported late
        page.mouse.move(0, 0)
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        return page.locator("#tooltip").all_inner_texts()[0] * page.is_visible("#tooltip")

    return next(filter(None, (point() for _ in range(100))))


def test_a_default_search(tmp_path, show):
    curve, _ = TRUTHS["large values fail"]
    page = show(simulate(tmp_path, curve, budget=10, workers=3, first=dict.fromkeys("abc", 1.1)))
    assert " ".join(sections(page)) == (
        "best advice curves progress parameters pairs parallel importance workers trials"
    )
    expect(page.locator("#advice")).to_contain_text("all with a ≥ 1.7")
    expect(page.locator("#parameters")).to_contain_text("not comparable")
    expect(page.locator("#workers")).to_contain_text("worker 3")

    ranking = cells(page, "trial")
    dots = page.locator("#parameters .chart").first.locator(".mark-symbol path")
    assert f"Trial {ranking[0]}: completed after epoch 20" in hover(page, dots.last)
    ends = page.locator("#curves .role-mark.mark-symbol path[fill='#8d99ab']")
    tips = (hover(page, ends.nth(index)) for index in range(ends.count()))
    assert any("more promising" in tip and "Forecast for its end" in tip for tip in tips)

    page.click("#trials th.trial")
    assert cells(page, "trial") == sorted(ranking, key=int)
    page.click("#trials th.score")
    page.click("#trials th.score")
    scores = cells(page, "score")
    assert scores == sorted(scores, key=lambda score: -float(score or "-inf"))
    page.fill("#trials input", "Out of memory")
    assert set(cells(page, "status")) == {"failed"}
    page.locator("#trials summary").first.click()
    expect(page.locator("#trials pre").first).to_be_visible()

    page.locator("#parameters button", has_text="At the end").click()
    expect(page.locator("#parameters .chart").first).to_contain_text("val_loss at the end")
    expect(page.locator("#pairs [aria-pressed=true]")).to_contain_text("At the end")

    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator("#parameters").scroll_into_view_if_needed()
    page.wait_for_function("document.querySelector('#parameters svg')?.clientWidth < 330")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_dragging_along_an_axis_chooses_trials(tmp_path, show):
    trials = [{"parameters": {"x": x}, "values": [float(-x)]} for x in range(10)]
    write_results(written(tmp_path, trials))
    page = show(hyperopt_hiplot(tmp_path))
    box = page.locator("#parallel .mark-rule line").first.bounding_box()
    page.mouse.move(box["x"], box["y"] + 1)
    page.mouse.down()
    page.mouse.move(box["x"], box["y"] + box["height"] / 2)
    page.mouse.up()
    assert cells(page, "trial") == list("98765")
    page.mouse.click(box["x"], box["y"] + 20)
    assert len(cells(page, "trial")) == 10


def test_users_text_stays_text(tmp_path, show):
    page = show(hostile(tmp_path))
    assert not page.locator("img, b, a").count()
    assert page.evaluate("window.ran") is None
    for text in HOSTILE[:4]:
        for place in ("#parameters", "#parallel", "#trials"):
            assert text[:8] in page.locator(place).text_content()
    dots = page.locator("#parameters .chart").first.locator(".mark-symbol path")
    assert dots.count() == len(HOSTILE)
    assert HOSTILE[0] in hover(page, dots.last)
    assert not page.locator("img, b, a").count()


def test_several_metrics(tmp_path, show):
    settings = {"other_metrics": ["size"]}
    curve = lambda p, epoch: (bowl(p, epoch), p["a"])  # noqa: E731
    page = show(simulate(tmp_path, curve, goal=["min", "min"], budget=4, settings=settings))
    expect(page.locator("#pareto svg")).to_contain_text("size (minimize)")
    assert "True" in cells(page, "pareto")


def lives(*trials):
    return [{"parameters": {"a": 1 + index / 10}} | trial for index, trial in enumerate(trials)]


AWKWARD = {
    "one trial": (lives({"values": [0.0]}), "best advice curves progress workers trials"),
    "only failures": (
        lives(*[{"values": [], "state": "failed", "error": "No."}] * 3),
        "advice workers trials",
    ),
    "just started": (lives({"values": [], "state": None}), "workers trials"),
    "odd scores": (
        lives(
            {"values": [-1.0, -1.0]},
            {"values": [-1.0, -1.0]},
            {"values": [0.0, math.inf, 1e308, 1e30, 3.0]},
            {"values": [math.nan], "state": "stopped"},
            {"values": [-5.0], "fraction": 0.1},
            {
                "values": [math.sin(s) / s for s in range(1, 10_001)],
                "state": None,
                "horizon": 20_000,
            },
        ),
        "best advice curves progress parameters parallel workers trials",
    ),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_sweeps(tmp_path, show, case):
    trials, wanted = AWKWARD[case]
    page = show(written(tmp_path, trials, SPACE))
    assert " ".join(sections(page)) == wanted
    assert len(cells(page, "trial")) == len(trials)
    assert not page.locator("svg [d*=NaN], svg [transform*=NaN]").count()


def test_no_trials_yet(tmp_path, show):
    expect(show(write_journal(tmp_path, [header(SPACE)])).locator("header")).to_contain_text(
        "no trials"
    )


def test_5000_trials(tmp_path, show):
    page = show(huge(tmp_path, dimensions=2, epochs=8))
    page.click("#trials th.trial")
    page.click("#trials th.trial")
    assert cells(page, "trial")[0] == "4999"
    page.click("#trials footer button")
    expect(page.locator("#trials footer")).to_contain_text("600 of 5000")


def test_50_dimensions(tmp_path, show):
    page = show(huge(tmp_path, trials=30, dimensions=50))
    assert page.locator("#parameters svg").count() == 50


def test_one_curve(tmp_path, show):
    plot_curve([1 / epoch for epoch in range(1, 9)], "loss", "min", 30, path=tmp_path / "run.html")
    expect(show(tmp_path / "run.html").locator("#chart")).to_contain_text("Forecast for report 30")
