"""Finds a delimited file's separator, its header, and where its rows start."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from popetl.connectors.file.flaws import broken_end
from popetl.connectors.file.reading import BOM, File
from popetl.connectors.file.spacing import Spaced, are_spaced
from popetl.connectors.file.syntax import Row, Syntax
from popetl.model.errors import StepError
from popetl.model.wording import counted

_DELIMITERS = ",;\t|"
_HEAD_BYTES, _MOST_HEAD_BYTES = 1 << 20, 32 << 20
_HEAD_ROWS = 100
_GLANCE_BYTES = 4096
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
    if options.delimiter:
        syntax = (Spaced if options.is_spaced else Syntax)(options.delimiter, options.quote)
    else:
        syntax = _syntax(file, delimiter, head, start) if delimiter else _sniff(file, head, start)
    rows = _filled_rows(file, syntax, head, start)
    if not rows and head[start:].strip(f"{syntax.delimiter} \r\n".encode()):
        raise file.problem(start, 'has a quote that is not closed, or text after one; fix it, or set "quote" to ""')
    if not options.header:
        width = _usual_width(rows if file.sets_aside else rows[:1])
        return Layout(syntax, numbered(file, [""] * width), width, start)
    if not rows:
        return None
    header = rows[0] if options.skip_rows is not None else _header(file, rows)
    if options.skip_rows is None:
        _require_one_header(file, rows[rows.index(header) :])
    file.require_text(head[header.offset : header.end], header.offset)
    names = [syntax.unquoted(field) for field in header.fields]
    while len(names) > 1 and not names[-1]:
        names.pop()
    title_lines = 0 if header is rows[0] else file.line_at(header.offset) - 1
    return Layout(syntax, numbered(file, names), len(header.fields), header.end, title_lines)


def _head(file: File) -> tuple[bytes, int]:
    """Enough whole lines to judge by, and where those after `skip_rows` start."""
    with file.text() as stream:
        head, size = stream.read(_HEAD_BYTES), _HEAD_BYTES
        while len(head) == size and size < _MOST_HEAD_BYTES and not _holds_rows(file, head, 2):
            head, size = head + stream.read(size), size * 2
        if stream.read(1):
            if not _holds_rows(file, head, 1):
                raise file.problem(
                    _start(file, head),
                    f"is the first row, and does not end within {_MOST_HEAD_BYTES >> 20} MiB of the file's start; "
                    'check "format", "skip_rows" and "quote"',
                )
            head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    file.require_text(b"" if file.sets_aside else head, 0)
    if b"\0" in head[:4]:
        raise StepError(f"{file.name} {file.wrong_encoding}")
    return head, _start(file, head)


def _start(file: File, head: bytes) -> int:
    start = len(BOM) * head.startswith(BOM)
    for line in islice(_LINE.finditer(head, start), min(file.options.skip_rows or 0, len(head))):
        start = line.end()
    return start


def _holds_rows(file: File, head: bytes, lines: int) -> bool:
    """So many whole lines, and a first row that is not still inside its quotes."""
    options, text = file.options, head[_start(file, head) :]
    syntaxes = (Syntax(mark, options.quote) for mark in options.delimiter or _DELIMITERS if options.quote)
    has_lines = max(text.count(b"\n"), text.count(b"\r")) >= lines
    return has_lines and not any(syntax.may_become_a_row(text) for syntax in syntaxes)


def _syntax(file: File, delimiter: str, head: bytes, start: int) -> Syntax:
    spaced = Spaced(delimiter, file.options.quote)
    is_likely = delimiter in ",;|" and head.find(f"{delimiter} ".encode(), start, start + _GLANCE_BYTES) >= 0
    rows = _filled_rows(file, spaced, head, start) if is_likely else []
    width = _usual_width(rows)
    is_spaced = are_spaced([row for row in rows if len(row.fields) == width], file.options.quote)
    return spaced if is_spaced else Syntax(delimiter, file.options.quote)


def _filled_rows(file: File, syntax: Syntax, head: bytes, start: int) -> list[Row]:
    return list(islice((row for row in _rows(file, syntax, head, start) if row.filled), _HEAD_ROWS))


def _rows(file: File, syntax: Syntax, head: bytes, start: int) -> Iterator[Row]:
    """Past the broken ones that will be set aside, which a header never is."""
    may_pass = not file.options.header
    for _ in range(_HEAD_ROWS):
        for row in _bounded_rows(syntax, head, start):
            may_pass, start = may_pass or bool(row.filled), row.end
            yield row
        if not (file.sets_aside and may_pass and start < len(head)):
            return
        start = broken_end(syntax, head, start)[0]


def _bounded_rows(syntax: Syntax, head: bytes, start: int) -> Iterator[Row]:
    """A row of millions of fields is not taken apart: one field too many stand for them, and end the rows."""
    d, _, field = (pattern.replace("*", "*+") for pattern in syntax.patterns())
    field = field if syntax.quote else rf"[^{d}\r\n]*+"
    too_wide = re.compile(rf"(?:{field}{d}){{{_MOST_COLUMNS}}}+".encode())
    rows = syntax.rows(head, start)
    while not too_wide.match(head, start):
        if (row := next(rows, None)) is None:
            return
        yield row
        start = row.end
    yield Row(start, len(head), [b"?"] * (_MOST_COLUMNS + 1))


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(row.fields) for row in rows).most_common(1)[0][0] if rows else 1


def _sniff(file: File, head: bytes, start: int) -> Syntax:
    candidates = [_syntax(file, mark, head, start) for mark in _DELIMITERS if mark.encode() in head]
    scores = {}
    for syntax in candidates:
        if rows := _filled_rows(file, syntax, head, start):
            width, first = _usual_width(rows), len(rows[0].fields)
            # In lines, or a wrong mark would gain from each line of a quoted value.
            agreeing = sum(1 + head.count(b"\n", row.offset, row.end - 1) for row in rows if len(row.fields) == width)
            if width > 1 or first > 1:
                scores[syntax] = (width > 1, agreeing + (first == width))
    best = [syntax for syntax, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        marks = " or ".join(repr(syntax.delimiter) for syntax in best)
        raise StepError(f'{file.name} could be separated by {marks}; set "delimiter"')
    return best[0] if best else Syntax(",", file.options.quote)


def _header(file: File, rows: list[Row]) -> Row:
    """The first row, unless it is plainly a title."""
    width = _usual_width(rows)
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
        f"has {counted(len(rows[0].fields), 'field')}, but line {lines} has {width}. If a title stands above the "
        f'header, set "skip_rows" to {lines - 1}; otherwise fix the header, or set "delimiter"',
    )


def _require_one_header(file: File, rows: list[Row]) -> None:
    """A row that groups the columns would pass for their names, and the names for values."""
    header, *below = rows
    gaps = (at for at, field in enumerate(header.fields) if at and field.strip() in (b"", b'""'))
    if not below or not any(b"".join(below[0].fields[at : at + 1]).strip(b' "') for at in gaps):
        return
    is_valued = [any(map(_A_VALUE.fullmatch, row.fields)) for row in below]
    if not is_valued[0] and any(is_valued):
        first, second = file.line_at(header.offset), file.line_at(below[0].offset)
        raise file.problem(
            header.offset,
            f'names only some columns. Set "skip_rows" to {second - 1} if line {second} is the header, '
            f"or to {first - 1} if this one is",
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
