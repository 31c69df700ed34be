"""HTML in which any plain string stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

# Controls, halves of characters, and the marks that would reorder the text around them.
_UNSHOWN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_VOID = ("link", "meta")


class Html(str):
    """Markup, as opposed to text."""


Content: TypeAlias = "str | Iterable[Content] | None"


def _text(text: str) -> str:
    return escape(_UNSHOWN.sub(lambda found: ascii(found[0])[1:-1], text))


def joined(content: Content) -> Html:
    if isinstance(content, str):
        return content if isinstance(content, Html) else Html(_text(content))
    return Html("".join(map(joined, content or ())))


def tag(selector: str, /, *content: Content, **attributes: object) -> Html:
    """`selector` is a name and its classes, as in "td.number". An attribute's _ stands for -."""
    name, *classes = selector.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    written = (f' {key.replace("_", "-")}="{_text(str(value))}"' for key, value in given.items() if value is not None)
    opening = f"<{name}{''.join(written)}>"
    return Html(opening if name in _VOID else f"{opening}{joined(content)}</{name}>")


def scrolling(label: str, *content: Content) -> Html:
    """What may be too long or too wide, in a frame that the keyboard can scroll."""
    return tag("div.frame", content, role="group", aria_label=label, tabindex=0)


def table(label: str, headings: Sequence[tuple[Content, str]], rows: Iterable[Sequence[Content]]) -> Html:
    """Each heading comes with its column's class. A row's first cell names it."""

    def row(cells: Sequence[Content]) -> Html:
        others = (tag(f"td.{kind}", cell) for cell, (_, kind) in zip(cells[1:], headings[1:], strict=True))
        return tag("tr", tag(f"th.{headings[0][1]}", cells[0], scope="row"), others)

    head = tag("tr", (tag(f"th.{kind}", heading, scope="col") for heading, kind in headings))
    return scrolling(label, tag("table", tag("thead", head), tag("tbody", map(row, rows))))
