"""The parts of the page that are text: the winner, the advice and the failures."""

from __future__ import annotations

import json

from lightning_hpo.core.text import counted, describe_value
from lightning_hpo.reporting.doubts import confirm_command, doubts
from lightning_hpo.reporting.html.advice import Advice, advise
from lightning_hpo.reporting.html.advice.base import listed
from lightning_hpo.reporting.html.advice.next_sweep import as_yaml, next_parameters
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.html.failures import Cause, values_of
from lightning_hpo.reporting.html.headline import figures
from lightning_hpo.reporting.html.markup import Html, card, command, copyable, tag
from lightning_hpo.reporting.html.sections import view_label

_MOST_TRIALS_LISTED = 12
_LONGEST_TRACEBACK = 6000
_OR_RESUME = "Or give this sweep those parameters and a larger budget, and --resume it."
_NOTHING_TO_ADVISE = "Nothing in these trials clearly calls for a change."


def top_cards(analysis: Analysis) -> list[Html]:
    report = analysis.report
    tiles = (
        tag("div", tag("h2", title), tag("strong", value), tag("p", detail))
        for title, value, detail in figures(report)
    )
    verdict = tag("div", *_best(report), *_advice(analysis), class_="verdict")
    return [tag("div", *tiles, id="figures"), verdict, *_confirmation(report), *_failures(analysis)]


def _best(report: ReportData) -> list[Html]:
    best, provenance = report.best, report.provenance
    if best is None:
        return []
    shown = {f"trial {best.id}": best}
    if report.baseline is not None and report.baseline != best.id:
        shown["your own"] = report.trials[report.baseline]
    headings = (tag("th", _trial_button(trial.id, name)) for name, trial in shown.items())
    rows = [tag("tr", tag("td"), *headings)]
    for name in best.parameters:
        values = (describe_value(trial.parameters.get(name, "")) for trial in shown.values())
        rows.append(tag("tr", tag("th", str(name)), *(tag("td", value) for value in values)))
    content = [tag("div", tag("table", *rows), class_="values")]
    if best.recovered:
        doubt = (
            "It was recovered after a crash, from a checkpoint that could not be checked in full."
        )
        content.append(
            tag("p", f"{doubt} Trained alone, it may score otherwise.", class_="warning")
        )
    found = doubts(report.ranking)
    content += (tag("p", str(doubt), class_="warning") for doubt in found)
    if found and provenance.folder is not None and not report.is_history:
        title = "To test the best few on fresh seeds"
        content += [tag("h3", title), copyable(confirm_command(provenance.folder))]
    if provenance.train_again:
        content += [tag("h3", "To train it again"), copyable(provenance.train_again)]
    if provenance.stands_for:
        content.append(tag("p", "That runs ", command(provenance.stands_for), class_="note"))
    if provenance.files:
        items = (
            tag("li", tag("code", name), f" {holds}") for name, holds in provenance.files.items()
        )
        content += [tag("h3", "In the sweep's folder"), tag("ul", *items, class_="files")]
    return [card("best", "Best configuration", "", *content)]


def _confirmation(report: ReportData) -> list[Html]:
    if report.confirmation is None:
        return []
    title, verdict = report.confirmation.title, report.confirmation.verdict
    headings, *entries = report.confirmation.rows
    rows = [tag("tr", *(tag("th", text) for text in headings))]
    for trial, *cells in entries:
        first = tag("th", _trial_button(int(trial), trial))
        rows.append(tag("tr", first, *(tag("td", text) for text in cells)))
    table = tag("div", tag("table", *rows), class_="values")
    return [card("confirmation", title, "", table, *(tag("p", line) for line in verdict))]


def _advice(analysis: Analysis) -> list[Html]:
    report, given = analysis.report, advise(analysis)
    if not given and report.best is None:
        return []
    content = [tag("ul", *map(_advice_item, given))]
    parameters = next_parameters(report, given) if report.best else None
    if parameters is not None:
        text = as_yaml(parameters)
        takes_a_warm_start = report.settings.sampler.get("type", "bayes") == "bayes"
        if report.provenance.folder is not None and takes_a_warm_start:
            text += f"\nwarm_start: {json.dumps(str(report.provenance.folder))}"
        changed = [n for n, spec in parameters.items() if spec != report.settings.parameters[n]]
        title = "For the next sweep, "
        title += f"with other values of {listed(changed)}" if changed else "with the same ranges"
        content += [tag("h3", title), copyable(text)]
        if changed and report.provenance.folder is not None and not report.is_history:
            content.append(tag("p", _OR_RESUME, class_="note"))
    return [card("advice", "What to do next", "" if given else _NOTHING_TO_ADVISE, *content)]


def _advice_item(advice: Advice) -> Html:
    action: list[str] = [advice.action]
    if advice.evidence is not None:
        target = {"data_view": view_label(advice.evidence), "data_parameter": advice.parameters[0]}
        action += [" ", tag("button", "Show the chart", class_="link", **target)]
    return tag("li", tag("strong", advice.finding), tag("p", *action), class_=advice.kind)


def _failures(analysis: Analysis) -> list[Html]:
    if not analysis.causes:
        return []
    items = (_cause(cause, analysis.report) for cause in analysis.causes)
    note = "Each cause, with the values that its trials had."
    return [card("failures", "Failures", note, tag("ul", *items))]


def _cause(cause: Cause, report: ReportData) -> Html:
    trials: list[str] = [f"{counted(len(cause.trials), 'trial')}:"]
    for trial in cause.trials[:_MOST_TRIALS_LISTED]:
        trials += [" ", _trial_button(trial, str(trial))]
    if len(cause.trials) > _MOST_TRIALS_LISTED:
        trials.append(" and more")
    values = []
    for parameter in report.varied or report.parameters:
        text = values_of(cause, parameter)
        if text:
            is_blamed = cause.region is not None and cause.region.parameter == parameter.name
            pair = (tag("dt", parameter.name), tag("dd", text))
            values.append(tag("div", *pair, class_="blamed" if is_blamed else ""))
    content = [tag("strong", cause.text), tag("p", *trials), tag("dl", *values)]
    first = report.trials[cause.trials[0]]
    if first.error and first.error.strip() != cause.text:
        traceback = tag("pre", first.error[-_LONGEST_TRACEBACK:].expandtabs())
        content.append(tag("details", tag("summary", f"Trial {first.id}'s traceback"), traceback))
    return tag("li", *content)


def _trial_button(trial: int, text: str) -> Html:
    return tag("button", text, class_="link", data_trial=str(trial))
