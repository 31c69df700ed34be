"""One sheet as a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

import pyarrow as pa

from popetl.connectors.base import BATCH_BYTES, Batch, Unread
from popetl.connectors.file.layout import numbered
from popetl.connectors.file.reading import UNNAMED, File, Part, Reader
from popetl.connectors.file.xlsx.workbook import Row, opened
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.schema import Column

_HEAD_ROWS = 100
# What Python spends on a cell, beside its text.
_CELL_BYTES = 32


class XlsxReader(Reader):
    def __init__(self, file: File) -> None:
        """Raises EOFError for an empty sheet."""
        self.file, options, self.warnings = file, file.options, []
        if not file.location.size():
            raise EOFError
        with opened(file) as book:
            sheet, below = book.sheet(), (row for row in book.rows() if row.number > (options.skip_rows or 0))
            head = list(islice((row for row in below if row.values or row.faults), _HEAD_ROWS))
        if len(book.sheets) > 1 and not options.sheet:
            if not head:
                others = ", ".join(repr(name) for name in book.sheets if name != sheet)
                raise StepError(f'the sheet {sheet!r} of {file.name} is empty; set "sheet" to another: {others}')
            self.warnings = [f'read only the sheet {sheet!r} of {file.name} ("sheet")']
        if not head:
            raise EOFError
        header = head[0] if options.skip_rows is not None or not options.header else _header(file, head)
        for fault in header.faults.values() if options.header else ():
            raise StepError(f"a name in row {header.number} of {file.name} {fault}")
        if header is not head[0]:
            self.warnings = [
                *self.warnings,
                f'took the rows of {file.name} above {header.number} for a title ("skip_rows")',
            ]
        self._first_row = header.number + options.header
        used = [column for row in head if row.number >= header.number for column in row.values | row.faults]
        self._places = range(min(used) if options.header else 0, max(used) + 1)
        names = [header.values.get(at, "").strip() if options.header else "" for at in self._places]
        self.columns = tuple(Column(name, types.UNKNOWN) for name in numbered(file, names))

    def parts(self, count: int) -> Sequence[Part]:
        return [(0, None)]

    def _rows(self) -> Iterator[Row]:
        with opened(self.file) as book:
            yield from (row for row in book.rows() if row.number >= self._first_row)

    @cached_property
    def _textual(self) -> set[int]:
        null = self.file.options.null
        return {at for row in self._rows() for at in row.values.keys() - row.plain if row.values[at] not in null}

    def openings(self, name: str) -> set[str]:
        return {'"'} if self._places_by_name[name] in self._textual else set()

    @cached_property
    def _places_by_name(self) -> dict[str, int]:
        return {column.name: at for column, at in zip(self.columns, self._places, strict=True)}

    def _filled_rows(self) -> Iterator[tuple[Row, int]]:
        """Each row that counts, and how many empty ones were passed over before it."""
        expected = self._first_row
        keeps_empty = self.file.options.empty_rows == "keep" or len(self.columns) == 1
        for row in self._rows():
            # Only empty rows that others follow count, as a sheet is often formatted far past its end.
            if row.values or row.faults:
                empty = range(expected, row.number)
                yield from ((Row(number), 0) for number in (empty if keeps_empty else ()))
                yield row, 0 if keeps_empty else len(empty)
                expected = row.number + 1

    def batches(self, columns: Sequence[Column], part: Part) -> Iterator[Batch]:
        places = {self._places_by_name[column.name]: column.name for column in columns}
        rows: list[Row] = []
        unread: list[Unread] = []
        size = skipped = 0
        for row, passed in self._filled_rows():
            skipped += passed
            if flaw := self._flaw(row, places):
                unread += self.file.set_aside([flaw])
            else:
                rows.append(row)
            size += sum(map(len, row.values.values())) + _CELL_BYTES * len(self._places)
            if size >= BATCH_BYTES:
                yield self._batch(rows, places, skipped, unread)
                rows, unread, size, skipped = [], [], 0, 0
        if rows or unread:
            yield self._batch(rows, places, skipped, unread)

    def _flaw(self, row: Row, places: dict[int, str]) -> Unread | None:
        column = None
        if faulty := row.faults.keys() & places:
            column, reason = places[min(faulty)], row.faults[min(faulty)]
        elif row.values and not (min(row.values) in self._places and max(row.values) in self._places):
            reason = UNNAMED
        else:
            return None
        cells = row.errors | row.values
        span = range(min([*cells, self._places[0]]), max([*cells, self._places[-1]]) + 1)
        return Unread(self._locate([row.number], 0), reason, "\t".join(cells.get(at, "") for at in span), column)

    def _batch(self, rows: list[Row], places: dict[int, str], skipped: int, unread: list[Unread]) -> Batch:
        null = self.file.options.null
        arrays = [
            pa.array([None if (v := row.values.get(at)) in null else v for row in rows], pa.string()) for at in places
        ]
        locate = partial(self._locate, [row.number for row in rows])
        return Batch(pa.record_batch(arrays, list(places.values())), locate, skipped, tuple(unread))

    def _locate(self, numbers: list[int], row: int) -> str:
        return f"row {numbers[row]} of {self.file.name}"


def _header(file: File, head: list[Row]) -> Row:
    """The first row, unless lone cells stand above a full row of names."""
    width = max(len(row.values) for row in head)
    at = next(at for at, row in enumerate(head) if len(row.values) > min(1, width - 1))
    header, below = head[at], head[at + 1 :]
    is_set_apart = at > 0 and head[at - 1].number < header.number - 1
    starts_left = at > 0 and min(head[0].values, default=0) <= min(header.values)
    stands_out = starts_left and (width > 2 or any(row.plain for row in below))
    is_titled = len(header.values) * 2 > width and _is_text(header) and (is_set_apart or stands_out)
    if not is_titled:
        header, below = head[0], head[1:]
    # A longer title, or merged cells that group the columns, would pass for names, and the names for values.
    is_sparse = width > 2 and len(header.values | header.faults) * 2 <= width
    fuller = next((row for row in below if len(row.values) > len(header.values | header.faults)), None)
    if fuller and (is_sparse or (fuller is below[0] and _is_text(fuller) and not all(map(_is_text, below)))):
        raise StepError(
            f'row {header.number} of {file.name} names only some columns. Set "skip_rows" to {fuller.number - 1} '
            f"if row {fuller.number} is the header, or to {header.number - 1} if this one is"
        )
    return header


def _is_text(row: Row) -> bool:
    return not row.plain and not row.dated
