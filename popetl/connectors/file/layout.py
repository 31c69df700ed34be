"""Finds a delimited file's separator, its header, and where its rows start."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from popetl.connectors.file.flaws import broken_end
from popetl.connectors.file.reading import BOM, File
from popetl.connectors.file.syntax import Row, Syntax
from popetl.model.errors import StepError

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 100
_MOST_COLUMNS = 20_000
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|[\r\n]|\Z)")
_A_VALUE = re.compile(rb'\s*"?[-+]?\d[\d.,:/ T-]*"?\s*')


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    # A header's unnamed columns at the end, which spreadsheets leave, are counted but not named.
    names: tuple[str, ...]
    width: int
    start: int
    title_lines: int = 0


def find_layout(file: File) -> Layout | None:
    """None: the file is empty."""
    options = file.options
    head, start = _head(file)
    delimiter = options.delimiter
    if hint := re.compile(rb'"?sep=([\x01-\x7f])"?\r?\n').match(head, start):  # Excel's
        delimiter, start = delimiter or hint[1].decode(), hint.end()
    if not head[start:].strip() and (options.header or start == len(head)):
        return None
    syntax = Syntax(delimiter, options.quote) if delimiter else _sniff(file, head, start)
    rows = _filled_rows(file, syntax, head, start)
    if not rows and head[start:].strip(f"{syntax.delimiter} \r\n".encode()):
        raise file.problem(start, 'has a quote that is not closed, or text after one; fix it, or set "quote" to ""')
    if not options.header:
        width = _usual_width(rows if file.sets_aside else rows[:1])[0] if rows else 1
        return Layout(syntax, numbered(file, [""] * width), width, start)
    if not rows:
        return None
    header = rows[0] if options.skip_rows is not None else _header(file, rows)
    file.require_text(head[header.offset : header.end], header.offset)
    names = [syntax.unquoted(field) for field in header.fields]
    while len(names) > 1 and not names[-1]:
        names.pop()
    title_lines = 0 if header is rows[0] else file.line_at(header.offset) - 1
    return Layout(syntax, numbered(file, names), len(header.fields), header.end, title_lines)


def _head(file: File) -> tuple[bytes, int]:
    """Enough whole lines to judge by, and where those after `skip_rows` start."""
    with file.text() as stream:
        head = stream.read(_HEAD_BYTES)
        while head.count(b"\n") < 2 and len(head) < 32 * _HEAD_BYTES and (more := stream.read(len(head))):
            head += more
        if stream.read(1):
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 or None]
    file.require_text(b"" if file.sets_aside else head, 0)
    if b"\0" in head[:4]:
        raise StepError(f"{file.name} {file.wrong_encoding}")
    start = len(BOM) * head.startswith(BOM)
    for line in islice(_LINE.finditer(head, start), file.options.skip_rows or 0):
        start = line.end()
    return head, start


def _filled_rows(file: File, syntax: Syntax, head: bytes, start: int) -> list[Row]:
    return list(islice((row for row in _rows(file, syntax, head, start) if row.filled), _HEAD_ROWS))


def _rows(file: File, syntax: Syntax, head: bytes, start: int) -> Iterator[Row]:
    """Past the broken ones that will be set aside, which a header never is."""
    may_pass = not file.options.header
    for _ in range(_HEAD_ROWS):
        for row in syntax.rows(head, start):
            may_pass, start = may_pass or bool(row.filled), row.end
            yield row
        if not (file.sets_aside and may_pass and start < len(head)):
            return
        start = broken_end(syntax, head, start)[0]


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """And how many rows have it."""
    return Counter(len(row.fields) for row in rows).most_common(1)[0]


def _sniff(file: File, head: bytes, start: int) -> Syntax:
    candidates = [Syntax(mark, file.options.quote) for mark in _DELIMITERS if mark.encode() in head]
    scores = {}
    for syntax in candidates:
        if rows := _filled_rows(file, syntax, head, start):
            (width, agreeing), first = _usual_width(rows), len(rows[0].fields)
            if width > 1 or first > 1:
                scores[syntax] = (width > 1, agreeing + (first == width))
    best = [syntax for syntax, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        marks = " or ".join(repr(syntax.delimiter) for syntax in best)
        raise StepError(f'{file.name} could be separated by {marks}; set "delimiter"')
    return best[0] if best else Syntax(",", file.options.quote)


def _header(file: File, rows: list[Row]) -> Row:
    """The first row, unless it is plainly a title."""
    width, _ = _usual_width(rows)
    full = (at for at, row in enumerate(rows) if len(row.fields) == width and row.filled > min(1, width - 1))
    at = next(full, 0)
    if at == 0 or width == 1:
        return rows[0]
    titles, header = rows[:at], rows[at]
    set_apart = titles[-1].end < header.offset
    # A table saved with its index has a header that starts with an empty name.
    lone = all(title.filled == 1 and title.fields[0].strip() for title in titles)
    padded = all(len(title.fields) == width for title in titles)
    over_values = any(_A_VALUE.fullmatch(field) for row in rows[at + 1 :] for field in row.fields)
    is_names = header.filled * 2 > width and not any(map(_A_VALUE.fullmatch, header.fields))
    if is_names and (set_apart or (lone and ((padded and width > 2) or over_values))):
        return header
    # Where ragged rows are expected, they may outnumber the others at first.
    is_followed = not is_names or any(len(row.fields) == len(rows[0].fields) for row in rows[at:])
    if padded or (file.sets_aside and rows[0].filled > 1 and is_followed):
        return rows[0]
    lines = file.line_at(header.offset)
    raise file.problem(
        rows[0].offset,
        f"has {len(rows[0].fields)} field(s), but line {lines} has {width}. If a title stands above the header, "
        f'set "skip_rows" to {lines - 1}; otherwise fix the header, or set "delimiter"',
    )


def numbered(file: File, names: list[str]) -> tuple[str, ...]:
    if len(names) > _MOST_COLUMNS:
        raise StepError(f"{file.name} has more than the {_MOST_COLUMNS:,} columns that a file may have")
    filled = tuple(name or f"col_{at}" for at, name in enumerate(names))
    name, copies = Counter(filled).most_common(1)[0]
    if copies > 1:
        raise StepError(
            f'the header of {file.name} names {name!r} twice; rename one, or set "header": false if it has none'
        )
    return filled
