"""The page in a real browser. Any console message or request fails a test."""

import math
import re
import shutil
import time

import pytest
from simulated import (
    HOSTILE,
    SPACE,
    TRUTHS,
    bowl,
    confirmed,
    header,
    hostile,
    huge,
    simulate,
    write_journal,
    written,
)

from lightning_hpo import tune
from lightning_hpo.reporting.files import REPORT, write_reports
from lightning_hpo.reporting.html.style import PINK
from lightning_hpo.reporting.plots import hyperopt_hiplot, plot_curve
from lightning_hpo.storage.results import write_results

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)
DESKTOP = {"width": 1280, "height": 900}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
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
def show(browser, request):
    """Opens a file or a folder's report, and waits until all of its charts are drawn."""
    page = browser.new_page(**getattr(request, "param", {"viewport": DESKTOP}))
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


def column(page, role):
    return page.locator(f"#trials td.{role}")


def cells(page, role):
    """As they are now. After an action, `expect` something of the `column` first."""
    return column(page, role).all_inner_texts()


def turn(page, size):
    """Resizes the window, and waits until the charts have been drawn again."""
    page.locator(".chart svg").evaluate_all("all => all.forEach(each => each.id = 'old')")
    page.set_viewport_size(size)
    page.wait_for_function(
        "!window.old && [...document.querySelectorAll('.chart')].every(chart => chart.view)"
    )


def dots_of(page, section):
    """Each dot's trial and centre."""
    return (
        page.locator(f"{section} .chart")
        .first.locator(".role-mark.mark-symbol path")
        .evaluate_all(
            """dots => dots.map(dot => [dot.__data__.datum.trial, dot.getBoundingClientRect()])
            .map(([trial, box]) => [trial, box.x + box.width / 2, box.y + box.height / 2])"""
        )
    )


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
        "best advice failures curves progress parameters pairs parallel importance workers trials"
    )
    expect(page.locator("#advice")).to_contain_text(re.compile(r"all with a ≥ 1\.(7[5-9]|8)"))
    expect(page.locator("#advice pre")).to_contain_text("warm_start")
    expect(page.locator("#parameters")).to_contain_text("not comparable")
    expect(page.locator("#workers")).to_contain_text("worker 3")

    ranking, pinned = cells(page, "trial"), page.locator("#trials .pinned .trial")
    dots = page.locator("#parameters .chart").first.locator(".mark-symbol path")
    assert f"Trial {ranking[0]}: completed after epoch 20" in hover(page, dots.last)
    page.locator("#curves").scroll_into_view_if_needed()
    for trial, x, y in dots_of(page, "#curves"):  # many end at the same epoch, almost level
        page.mouse.click(x, y)
        expect(page.locator("#pinned strong")).to_have_text(re.compile(f"^Trial {trial}:"))
        expect(pinned).to_have_text(str(trial))
        page.keyboard.press("Escape")
        expect(pinned).to_have_count(0)
    stopped = page.locator("#trials tr:has(.reason)").first
    stopped.locator("button").press("Enter")
    expect(page.locator("#pinned")).to_contain_text(f"best ({ranking[0]})")
    expect(page.locator("#pinned .why")).to_contain_text(re.compile(r"\d\w\w of \d+ after epoch"))
    before = pinned.inner_text()
    page.keyboard.press("ArrowDown")
    expect(pinned).to_have_text(ranking[ranking.index(before) + 1])
    for section in ("curves", "parameters", "pairs", "parallel", "workers"):
        expect(page.locator(f"#{section} path[stroke='{PINK}']").first).to_be_attached()
    page.click("#pinned [aria-label=Unpin]")
    expect(page.locator(f"path[stroke='{PINK}']")).to_have_count(0)

    page.click("#trials th.trial")
    expect(column(page, "trial")).to_have_text(sorted(ranking, key=int))
    page.click("#trials th.score")
    page.click("#trials th.score")
    expect(page.locator("#trials th.score")).to_have_attribute("aria-sort", "descending")
    scores = cells(page, "score")
    assert scores == sorted(scores, key=lambda score: -float(score or "-inf"))
    page.fill("#trials input", "Out of memory")
    expect(column(page, "trial")).not_to_have_count(len(ranking))
    assert set(cells(page, "status")) == {"failed"}
    page.locator("#trials summary").first.click()
    expect(page.locator("#trials pre").first).to_be_visible()

    page.locator("#parameters button", has_text="At the end").click()
    expect(page.locator("#parameters .chart").first).to_contain_text("val_loss at the end")
    expect(page.locator("#pairs [aria-pressed=true]")).to_contain_text("At the end")

    page.emulate_media(color_scheme="dark")
    turn(page, {"width": 360, "height": 700})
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
    expect(column(page, "trial")).to_have_text(list("98765"))
    page.mouse.click(box["x"], box["y"] + 20)
    expect(column(page, "trial")).to_have_count(10)


def varied(folder):
    """Accuracies, under long names that differ only in their middles."""
    kinds = ["relu", "leaky_relu", "gelu"]
    trials = [
        {
            "parameters": {
                "model.activation": kinds[index % 3],
                LONG.format("encoder"): 1e-5 * (index + 1),
                LONG.format("decoder"): f"checkpoints/{index % 2}/pretrained/weights/last.ckpt",
            },
            "values": [0.5 + index / 77],
        }
        for index in range(18)
    ]
    return written(folder, trials, goal="maximize")


LONG = "model.init_args.{}.init_args.optimizer.init_args.schedule.first_value"
FILTERS = {
    "relu": range(0, 18, 3),
    "activation=relu": range(0, 18, 3),
    "7": [7],
    "model.activation = RELU|gelu trial<5": [0, 2, 3],
    "activation!=relu val_loss>=0.7 completed": [16, 17],
    "leaky_relu 4": [4],
    "nothing=1": [],
}


def test_filtering_sorting_and_long_labels(tmp_path, show):
    page = show(varied(tmp_path))
    page.click("#trials th.score")
    expect(page.locator("#trials th.score")).to_have_attribute("aria-sort", "descending")
    assert cells(page, "trial")[0] == "17"
    for text, wanted in FILTERS.items():
        page.fill("#trials input", text)
        expect(column(page, "trial"), text).to_have_text([str(each) for each in reversed(wanted)])
    expect(page.locator("#trials footer")).to_contain_text("No column is named nothing")
    for section in ("#parameters", "#parallel", "#importance"):
        text = page.locator(section).text_content()
        assert "encoder" in text and "decoder" in text, section
    for section in ("#parameters", "#parallel"):
        text = page.locator(section).text_content()
        assert "0…ckpt" in text and "1…ckpt" in text, section


@pytest.mark.parametrize("show", [PHONE], indirect=True)
def test_on_a_phone(tmp_path, show):
    page = show(varied(tmp_path))
    touch = page.context.new_cdp_session(page)

    def swipe_down_the_first_axis():
        """Fast enough to fling, however busy the machine is. Returns where the page was before."""
        top = page.locator("#parallel .chart").evaluate(
            "chart => (chart.scrollIntoView({block: 'center'}), scrollY)"
        )
        box, start = page.locator("#parallel .mark-rule line").first.bounding_box(), time.time()
        for step, kind in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
            point = {"x": box["x"], "y": box["y"] + 2 + step * box["height"] / 10}
            event = {"type": kind, "touchPoints": [] if kind == "touchEnd" else [point]}
            touch.send("Input.dispatchTouchEvent", event | {"timestamp": start + step * 0.004})
        return top

    page.locator("#curves").scroll_into_view_if_needed()
    trial, x, y = dots_of(page, "#curves")[3]
    page.touchscreen.tap(x, y)
    expect(page.locator("#pinned strong")).to_contain_text(f"Trial {trial}:")
    lines = "all => all.map(each => each.getClientRects().length)"
    assert set(page.locator(".whole").evaluate_all(lines)) == {1}
    page.tap("#pinned [aria-label=Unpin]")
    expect(page.locator("#pinned")).to_be_hidden()

    toggle = page.locator("#parallel .for-touch")
    toggle.tap()
    expect(toggle).to_have_attribute("aria-pressed", "true")
    swipe_down_the_first_axis()
    expect(page.locator("#trials footer")).to_contain_text("as chosen")
    chosen = cells(page, "trial")
    assert 0 < len(chosen) < 18
    turn(page, {"width": 800, "height": 390})
    assert cells(page, "trial") == chosen
    page.locator("#trials footer button", has_text="Clear").tap()  # which a fling would swallow
    expect(column(page, "trial")).to_have_count(18)

    turn(page, PHONE["viewport"])
    assert page.evaluate("document.querySelector('#parameters svg').clientWidth") < 360
    toggle.tap()
    expect(toggle).to_have_attribute("aria-pressed", "false")
    top = swipe_down_the_first_axis()
    page.wait_for_function(f"scrollY < {top}")  # now it only scrolls
    assert len(cells(page, "trial")) == 18


@pytest.mark.parametrize("show", [PHONE], indirect=True)
def test_after_confirm(tmp_path, show):
    page = show(confirmed(tmp_path))
    assert page.locator("#figures strong").all_inner_texts()[:2] == ["1.2", "2 lower"]
    expect(page.locator("#advice")).to_contain_text("lie within 0.2 ")
    expect(page.locator("#confirmation")).to_contain_text("Trial 9 has since scored better")
    assert cells(page, "trial")[:4] == ["3", "1", "2", "0"]
    assert cells(page, "confirmed")[1:5] == ["1.2456", "1.3456", "3.029", ""]
    lines = """cells => cells.map(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return new Set([...range.getClientRects()].map(box => box.top)).size;
    })"""
    assert set(page.locator("#confirmation td").evaluate_all(lines)) == {1}


def test_a_real_sweep_with_failures(show):
    def train(parameters):
        if parameters["width"] == 8:
            try:
                {}[f"layer {parameters['depth']}"]
            except KeyError as error:
                raise RuntimeError("The model could not be built.") from error
        return 1 / (parameters["width"] * parameters["depth"] - 1)

    space = {"width": [1, 2, 8], "depth": [1, 2, 3]}
    space = {name: {"type": "category", "values": values} for name, values in space.items()}
    results = tune(train, space, goal="minimize", sampler="grid", executor="serial", gpus=-1)
    page = show(results.folder.absolute())
    often, once = page.locator("#failures li").all()
    assert often.locator("strong").inner_text().startswith("KeyError")
    assert often.locator("dd").all_inner_texts() == ["8", "1 to 3"]
    assert once.locator("strong").inner_text().startswith("ZeroDivisionError")
    assert once.locator("dd").all_inner_texts() == ["1", "1"]
    assert "train({'depth': 3, 'width': 2})" in page.inner_text("#best")
    assert "warm_start" not in page.inner_text("#advice pre")  # which a grid would refuse
    page.locator("#trials summary").first.click()
    expect(page.locator("#trials pre").first).to_be_visible()
    box = page.locator("#trials pre").first.bounding_box()
    assert box["width"] > 900
    assert box["x"] + box["width"] <= DESKTOP["width"]


def test_users_text_stays_text(tmp_path, show):
    page = show(hostile(tmp_path))
    assert not page.locator("img, b, a").count()
    assert page.evaluate("window.ran") is None
    for text in HOSTILE[:4]:
        for place in ("#parameters", "#parallel", "#trials"):
            assert text[-6:] in page.locator(place).text_content()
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
        "advice failures workers trials",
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
        "best advice failures curves progress parameters parallel workers trials",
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
    expect(column(page, "trial").first).to_have_text("4999")
    page.click("#trials footer button")
    expect(page.locator("#trials footer")).to_contain_text("600 of 5000")


def test_50_dimensions(tmp_path, show):
    page = show(huge(tmp_path, trials=30, dimensions=50))
    assert page.locator("#parameters svg").count() == 50


def test_one_curve(tmp_path, show):
    plot_curve([1 / epoch for epoch in range(1, 9)], "loss", "min", 30, path=tmp_path / "run.html")
    expect(show(tmp_path / "run.html").locator("#chart")).to_contain_text("Forecast for report 30")
