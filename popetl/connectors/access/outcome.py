"""A table's rows once a load is done: old ones byte for byte, and written ones held to the table's rules."""

from __future__ import annotations

import struct
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import count

import pyarrow as pa
from pyopenvba.access import _tdef as codes
from pyopenvba.access._tdef import ColumnDef
from pyopenvba.access._validate import check, default_value
from pyopenvba.access_read import AccessError

from popetl.connectors.access.catalog import is_bigint, is_counter
from popetl.connectors.access.cells import encode, row_with, shown
from popetl.connectors.access.columns import encoded
from popetl.connectors.access.database import StoredTable
from popetl.connectors.access.engine import jet
from popetl.connectors.access.pages import Cell
from popetl.connectors.access.rewrite import rewrite
from popetl.connectors.access.working import WorkingCopy
from popetl.model.errors import Misfit, StepError
from popetl.values.convert import convert


class Outcome:
    def __init__(self, copy: WorkingCopy, table: StoredTable, written: Sequence[str]) -> None:
        """`table` is the copy's own, in the draft of the new file."""
        self._copy = copy
        self._table = table
        self._columns = [column for name in written if (column := copy.schema.find(name))]
        self._places = [table.column_names.index(column.name) for column in self._columns]
        self._decoders = table.decoders(table.columns)
        rules = table.rules()
        checked = {
            c.name: rules.columns[c.name] for c in table.columns if c.name in rules.columns and not is_bigint(table, c)
        }
        self._rules = replace(rules, required=set(), columns=checked)
        self._required = [
            at
            for at, column in enumerate(table.columns)
            if not copy.schema[column.name].nullable and column.type_code != codes.TYPE_BOOLEAN
        ]
        self._never_empty = [at for at in self._places if self._fields(at).get("AllowZeroLength") is False]
        self._counter = next((at for at, column in enumerate(table.columns) if column.auto_number), None)
        (self._last_number,) = struct.unpack("<i", struct.pack("<I", table.definition.next_autonumber))

    def _fields(self, at: int) -> dict[str, object]:
        return self._table.fields[self._table.definition.columns[at].name]

    def write(self, *, keeps_all: bool) -> None:
        """`keeps_all` says what becomes of old rows that the working copy never had."""
        table = self._table
        rewrite(table, self._rows(keeps_all))
        table.definition.next_autonumber = self._last_number & 0xFFFFFFFF
        table.database.patch_definition(
            table.definition, codes.OFFSET_NEXT_AUTONUMBER, struct.pack("<i", self._last_number)
        )

    def _rows(self, keeps_all: bool) -> Iterator[list[Cell]]:
        old = self._copy.table.cells(self._copy.table.columns)
        if self._copy.has_old_rows:
            numbered, updates = zip(count(1), old), self._written(updated=True)
            for place in self._copy.kept():
                cells = next(cells for at, cells in numbered if at == abs(place))
                yield self._checked(cells, next(updates)) if place < 0 else cells
        elif keeps_all:
            yield from old
        fillers = [(at, self._filler(c)) for at, c in enumerate(self._table.columns) if at not in self._places]
        blank: list[Cell] = [None] * len(self._table.columns)
        for values in self._written(updated=False):
            cells = blank.copy()
            for at, fill in fillers:
                cells[at] = fill()
            yield self._checked(cells, values)

    def _written(self, *, updated: bool) -> Iterator[tuple[Cell, ...]]:
        for batch in self._copy.written(self._columns, updated=updated):
            yield from zip(*(self._encoded(batch.data, at) for at in range(len(self._columns))), strict=True)

    def _encoded(self, data: pa.RecordBatch, at: int) -> list[Cell]:
        column = self._columns[at]
        try:
            return encoded(convert(data[at], column.type, column.type), self._table.definition.column(column.name))
        except Misfit as misfit:
            (row,) = data.slice(misfit.row, 1).to_pylist()
            names = [name for name in self._table.shown if name in row] or list(row)[:4]
            raise StepError(
                f"{self._table.name}, column {column.name!r}, {row_with(names, [row[name] for name in names])}: "
                f"the value {shown(row[column.name])} {misfit.reason}"
            ) from None

    def _filler(self, column: ColumnDef) -> Callable[[], Cell]:
        """What a new row holds in a column that the load does not write."""
        default = self._rules.defaults.get(column.name, "")
        if column.type_code == codes.TYPE_GUID and (is_counter(column) or "genguid" in default.lower()):
            return lambda: uuid.uuid4().bytes_le
        if column.auto_number:
            return lambda: encode(column, self._last_number + 1)
        try:
            value = jet._coerce(column, default_value(default))
            cell = encode(column, value.replace(microsecond=0) if isinstance(value, datetime) else value)
        except (AccessError, ValueError, TypeError) as error:
            raise AccessError(
                f"popetl cannot work out {column.name!r}'s default, {default} ({error}); map it"
            ) from None
        return lambda: cell

    def _checked(self, cells: list[Cell], values: Sequence[Cell]) -> list[Cell]:
        table, columns = self._table, self._table.definition.columns
        for at, value in zip(self._places, values, strict=True):
            cells[at] = value
        for at in self._required:
            if cells[at] is None:
                raise table.fault(
                    cells, f"the value NULL cannot go in the column {columns[at].name!r}, which is NOT NULL"
                )
        for at in self._never_empty:
            if cells[at] == b"":
                problem = f"the value '' cannot go in the column {columns[at].name!r}, whose Allow Zero Length is No"
                raise table.fault(cells, f'{problem}; make it NULL (in a mapping, with "f": "fClob()")')
        if self._rules.columns or self._rules.table:
            row = {c.name: decode(cell) for c, decode, cell in zip(columns, self._decoders, cells, strict=True)}
            try:
                check(table.name, self._rules, row)
            except AccessError as error:
                raise table.fault(cells, f"it was refused: {error}") from None
        if self._counter is not None:
            self._last_number = max(self._last_number, self._decoders[self._counter](cells[self._counter]))
        return cells
