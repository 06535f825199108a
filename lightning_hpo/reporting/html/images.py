"""A chart outside the report: in a file of its own, or in a notebook."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from lightning_hpo.core.checks import keyword
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.html.page import page
from lightning_hpo.reporting.html.sections import ChartSection, Tab
from lightning_hpo.reporting.html.style import CONFIG, Spec, label
from lightning_hpo.storage.files import replacing

FORMATS = ("pdf", "png", "svg", "html")
_PER_ROW = 3
_LONGEST_TITLE = 80
_PIXELS_PER_POINT = 2


@dataclass(repr=False)
class Chart:
    """One or more panels under a title. It shows itself in a notebook."""

    report: ReportData
    title: str
    panels: list[Spec]
    subtitle: list[str] = field(default_factory=list)

    def to_dict(self) -> Spec:
        """The Vega-Lite spec."""
        shared = ("params", "datasets")
        return {
            "title": {
                "text": label(self.title, _LONGEST_TITLE),
                "subtitle": self.subtitle,
                "offset": 12,
            },
            "concat": [{k: v for k, v in each.items() if k not in shared} for each in self.panels],
            "columns": _PER_ROW,
            "spacing": 28,
            "padding": 12,
            "resolve": {"scale": {"color": "independent", "fill": "independent"}},
            "params": self.panels[0]["params"],
            "datasets": {k: v for p in self.panels for k, v in p.get("datasets", {}).items()},
            "config": CONFIG,
        }

    def save(self, path: str | os.PathLike[str]) -> Path:
        """As PDF, PNG, SVG or HTML, by the suffix."""
        path = Path(path).expanduser()
        content = self._render(keyword(path.suffix[1:], FORMATS, f"the suffix of {path.name}"))
        return write(path, content)

    def _render(self, form: str) -> bytes:
        if form == "html":
            section = ChartSection(
                "chart", self.title, " ".join(self.subtitle), [Tab("", self.panels)]
            )
            return page(self.report, "", [section])
        import vl_convert

        if form == "png":
            return vl_convert.vegalite_to_png(self.to_dict(), scale=_PIXELS_PER_POINT)
        if form == "pdf":
            return vl_convert.vegalite_to_pdf(self.to_dict())
        return vl_convert.vegalite_to_svg(self.to_dict()).encode()

    def _repr_svg_(self) -> str:
        return self._render("svg").decode()

    def __repr__(self) -> str:
        return f"Chart({self.title!r})"


def write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, sync=False) as file:
        file.write(content)
    return path
