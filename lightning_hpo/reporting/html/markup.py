"""HTML in which users' text stays text."""

from __future__ import annotations

import html

from lightning_hpo.core.text import printable


class Html(str):
    """Markup. All other text is escaped."""


def tag(name: str, *content: str, **attributes: str) -> Html:
    """`class_` stands for "class", and `data_trial` for "data-trial"."""
    inner = "".join(each if isinstance(each, Html) else escaped(each) for each in content)
    pairs = (
        f' {key.rstrip("_").replace("_", "-")}="{escaped(value)}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{''.join(pairs)}>{inner}</{name}>")


def escaped(text: str) -> str:
    return html.escape(printable(text))


def card(id: str, title: str, note: str, *content: str) -> Html:
    heading = tag("div", tag("h2", title), class_="heading")
    return tag("section", heading, tag("p", note, class_="note") if note else "", *content, id=id)


def command(text: str) -> Html:
    """Lines break between its words, and not after an option's dashes."""
    words = " ".join(tag("span", word, class_="word") for word in text.split(" "))
    return tag("code", Html(words))


def copyable(text: str) -> Html:
    return tag("div", tag("pre", text), tag("button", "Copy", class_="link"), class_="copyable")
