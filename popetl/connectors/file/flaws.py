"""Finds the rows of delimited text that cannot be read. Only a block known to hold one comes here."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from popetl.connectors.file.blocks import Flaw
from popetl.connectors.file.spacing import Spaced
from popetl.connectors.file.syntax import Syntax
from popetl.model.wording import counted

QUOTE_CURE = 'double each quote inside a quoted value, or set "quote" to "" if quotes mean nothing here'
NEVER_CLOSED = "opens a quote that is never closed"
# How far past its first line a row with a broken quote may reach.
REACH = 64 << 10
_MOST_COUNTED = 100_000
_LINE_END = re.compile(rb"\r\n|[\r\n]|\Z")


def line_end(text: bytes, position: int) -> int:
    return _LINE_END.search(text, position).end()  # type: ignore[union-attr]


def broken_end(syntax: Syntax, text: bytes, start: int) -> tuple[int, bool]:
    """Where a row with a broken quote ends, and whether text beyond this might carry it further.

    It takes in the lines of a quoted value, lest they pass for rows, but stops before a quote that opens a field.
    """
    quote, end = syntax.quote.encode(), line_end(text, start)
    limit, count = end + REACH, text.count(quote, start, end)
    while count % 2:
        at = text.find(quote, end, limit)
        if at < 0:
            return end, len(text) < limit
        before = at - 2 if isinstance(syntax, Spaced) and text.endswith(b" ", 0, at) else at - 1
        if text[before] in f"{syntax.delimiter}\r\n".encode():
            break
        count += text.count(quote, at, end := line_end(text, at))
    return end, False


class Sieve:
    def __init__(self, syntax: Syntax, width: int) -> None:
        self._syntax, self._width = syntax, width
        d, opened, field = (pattern.replace("*", "*+") for pattern in syntax.patterns())
        field = f"(?>{field})" if syntax.quote else rf"[^{d}\r\n]*+"
        ending = r"(?:\r\n|[\r\n])"
        even = rf"{field}(?:{d}{field}){{{width - 1}}}{ending}"
        self._even_rows = re.compile(rf"(?:{even})*+".encode())
        self._row = re.compile(rf"({even})|{field}(?:{d}{field})*+{ending}".encode())
        self._field = re.compile(rf"{field}(?:{d}|{ending})".encode())
        self._unfinished = re.compile(rf"(?:{field}{d})*+(?:{opened}|{field})\Z".encode())

    def rows(self, text: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The even ones, in a range that is well quoted."""
        return (match.span() for match in self._row.finditer(text, start, end) if match[1])

    def sift(self, text: bytes, *, is_all: bool, limit: int | None = None) -> tuple[int, list[Flaw]]:
        """The length of the rows that can be judged without more text, and the ragged and broken among them."""
        position, flaws, limit = 0, [], limit or len(text)
        while (position := self._even_rows.match(text, position, max(limit, position)).end()) < limit:  # type: ignore[union-attr]
            if match := self._row.match(text, position):
                end = match.end()
                flaws += [] if match[1] else self._ragged(match)
            else:
                is_open = bool(self._unfinished.match(text, position))
                end, may_go_on = broken_end(self._syntax, text, position)
                if not is_all and (is_open or may_go_on or end == len(text)):
                    break
                is_open = bool(self._unfinished.match(text, position, end))
                what = NEVER_CLOSED if is_open else "has text after a closing quote"
                flaws.append(Flaw(position, end, f"{what}; {QUOTE_CURE}"))
            position = end
        return position, flaws

    def _ragged(self, match: re.Match[bytes]) -> list[Flaw]:
        delimiter = self._syntax.delimiter
        if not match[0].strip(f"{delimiter} \t\r\n".encode()):
            return []
        count = sum(1 for _ in islice(self._field.finditer(match[0]), _MOST_COUNTED))
        cure = f"quote values that hold {delimiter!r}" if count > self._width else "complete or remove it"
        fields = f"{count}+ fields" if count == _MOST_COUNTED else counted(count, "field")
        return [Flaw(*match.span(), f"has {fields}, not {self._width}; {cure}")]
