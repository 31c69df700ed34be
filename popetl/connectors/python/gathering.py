"""Runs an extract to its end, and spools what it yields."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing, suppress
from copy import deepcopy
from datetime import date, datetime
from decimal import Decimal
from sys import getsizeof
from types import NoneType
from typing import Any

import pyarrow as pa

from popetl.connectors.base import BATCH_BYTES, ROW_BYTES, TOO_LONG, Unread, batch_bytes
from popetl.connectors.halves import misfits
from popetl.connectors.python import Rows
from popetl.connectors.python.columns import Typed, from_arrow, from_values
from popetl.connectors.python.spool import Spool
from popetl.connectors.python.survey import Survey
from popetl.model.endpoints import Endpoint, redact
from popetl.model.errors import BadValue, Misfit, StepError
from popetl.model.wording import counted
from popetl.usercode.annotations import shown
from popetl.usercode.decorators import Skip
from popetl.usercode.frames import is_frame, to_arrow
from popetl.usercode.tracebacks import user_traceback

_MOST_COLUMNS = 5000
_MOST_ROWS = 65_536
# Python's objects take several times the room of Arrow's values.
_HELD_BYTES = 4 * BATCH_BYTES
_FLAT = frozenset((NoneType, bool, int, float, str, bytes, Decimal, date, datetime))


class Gatherer:
    def __init__(self, endpoint: Endpoint, rows: Rows) -> None:
        self._endpoint = endpoint
        self._start = rows.start
        self._outputs = {column.name: column for column in rows.outputs}
        self._spool = Spool(surveys={name: Survey() for name in self._outputs})
        # How many rows it has yielded.
        self._count = 0
        # Those that are not spooled yet, by number.
        self._held: dict[int, dict[str, Any]] = {}
        self._unread: list[Unread] = []
        self._names: dict[str, Any] = {**self._outputs}
        self._size = 0

    def run(self, require_running: Callable[[], None]) -> Spool:
        with closing(self._yielded()) as items:
            for item in items:
                require_running()
                if type(item) is not dict and is_frame(item):
                    self._flush()
                    self._add_frame(item)
                    continue
                self._count += 1
                if (row := self._as_row(item)) is not None:
                    self._hold(row)
                if self._size > _HELD_BYTES:
                    self._flush()
        self._flush()
        if self._spool.chunks and not self._spool.surveys:  # it would pass for a source that has no rows
            for unread in self._spool.file.read(self._spool.chunks[0])[2]:
                raise BadValue(f"no row could be read; {unread.place} {unread.reason}")
        return self._spool

    def _yielded(self) -> Generator[Any, None, None]:
        name = self._endpoint.object
        try:
            made = self._start()
            made = [made] if is_frame(made) else made
            if is_rows := isinstance(made, Iterable) and not isinstance(made, Mapping | str | bytes):
                yield from made
        except (Exception, SystemExit) as error:
            remark = ""
            # A generator that has raised cannot go on, and to load the rows before would lose the others.
            if isinstance(error, Skip):
                remark = "\nThat ends an extract. To leave out a row, do not yield it"
            elif self._endpoint.sets_aside:
                remark = "\nThat ends an extract. To set one row aside, catch the exception and yield it"
            raise StepError(f"{name} failed at row {self._count + 1}:\n{user_traceback(error)}{remark}") from None
        if not is_rows:
            raise StepError(f"{name} returned {shown(made)}; it must yield its rows")

    def _as_row(self, item: Any) -> dict[str, Any] | None:
        """A copy, as a generator may fill the same dict again."""
        outputs = self._outputs
        if type(item) is dict or isinstance(item, Mapping):
            return dict(item)
        if item is Skip or isinstance(item, Skip):
            return None
        if isinstance(item, Exception):
            self._set_aside(self._count, item, f"failed:\n{user_traceback(item)}")
            return None
        if not outputs:
            if isinstance(item, tuple) and hasattr(item, "_fields"):
                return dict(zip(item._fields, item, strict=True))
            raise StepError(
                f"{self._place(self._count)} is {shown(item)}; yield dicts, DataFrames or Arrow batches, "
                "or tuples from a popetl.Extract"
            )
        values = item if isinstance(item, tuple | list) else (item,)
        if len(values) == len(outputs):
            return dict(zip(outputs, values, strict=True))
        reason = f"has {counted(len(values), 'value')}, for the outputs {', '.join(outputs)}"
        self._set_aside(self._count, item, reason)
        return None

    def _hold(self, row: dict[str, Any]) -> None:
        size = sum(map(getsizeof, row.values()))
        if not _FLAT.issuperset(map(type, row.values())):
            for name, value in row.items():
                if isinstance(value, dict | list):
                    with suppress(Exception):  # then it is no JSON either, which is reported later
                        row[name] = deepcopy(value)
                        size += len(repr(value))
        if size > ROW_BYTES:
            self._set_aside(self._count, shown(row), TOO_LONG)
            return
        if not row.keys() <= self._names.keys():
            self._admit(row)
            self._names |= dict.fromkeys(row)
        self._held[self._count] = row
        self._size += size + 200 + 32 * len(self._names)

    def _admit(self, names: Iterable[Any], number: int = 0) -> None:
        surveys, place = self._spool.surveys, self._place(number or self._count)
        for name in (name for name in names if name not in surveys):
            if not isinstance(name, str) or not name or name != name.encode(errors="replace").decode():
                raise StepError(f"{place} has the key {shown(name)}; a column's name must be text that is not empty")
            if self._outputs:
                raise StepError(f"{place} has the column {name!r}, which is not among its outputs")
            if len(surveys) == _MOST_COLUMNS:
                raise StepError(f"{place} brings more than the {_MOST_COLUMNS:,} columns that an extract may have")
            surveys[name] = Survey()

    def _flush(self) -> None:
        if not (self._held or self._unread):
            return
        rows = len(self._held)
        columns = {name: self._column(name) for name in self._names}
        if len(self._held) < rows:  # the first columns still have the rows that later ones took out
            columns = {name: self._column(name) for name in self._names}
        self._spool_columns(columns, pa.array(list(self._held), pa.int64()))
        self._held, self._unread, self._names, self._size = {}, [], {**self._outputs}, 0

    def _column(self, name: str) -> Typed:
        """It takes out the rows whose values no column holds."""
        values, declared = [row.get(name) for row in self._held.values()], self._outputs.get(name)
        try:
            return from_values(values, declared)
        except Misfit as misfit:
            first, numbers = misfit, list(self._held)
        for bad in misfits(lambda start, end: from_values(values[start:end], declared), len(values), first):
            reason = f"has the value {shown(values[bad.row])}, which {bad.reason}"
            self._set_aside(numbers[bad.row], self._held.pop(numbers[bad.row]), reason, name)
        if len(self._held) == len(values):
            raise BadValue(f"column {name!r} of {self._endpoint.object}: a value {first.reason}")
        return self._column(name)

    def _add_frame(self, frame: Any) -> None:
        try:
            table = to_arrow(frame)
        except ValueError as error:
            raise BadValue(f"the DataFrame that starts at {self._place(self._count + 1)}: {error}") from None
        if not table.num_columns:  # as an empty page gives; Arrow would slice rows out of it
            return
        self._admit(table.column_names, self._count + 1)
        rows = min(max(batch_bytes(table.num_columns) * len(table) // (table.nbytes + 1), 1), _MOST_ROWS)
        # One with no rows still tells its types.
        for start in range(0, len(table) or 1, rows):
            piece = table.slice(start, rows)
            columns = {name: self._arrow_column(name, piece[name].combine_chunks()) for name in piece.column_names}
            self._spool_columns(columns, pa.arange(self._count + 1, self._count + 1 + len(piece)))
            self._count += len(piece)

    def _arrow_column(self, name: str, values: pa.Array) -> Typed:
        try:
            return from_arrow(values, self._outputs.get(name))
        except Misfit as misfit:
            place, value = self._place(self._count + 1 + misfit.row), shown(values[misfit.row].as_py())
            raise BadValue(f"column {name!r}, {place}: the value {value} {misfit.reason}") from None
        except (pa.ArrowException, ValueError) as error:
            raise BadValue(f"column {name!r} of {self._endpoint.object}, of type {values.type}: {error}") from None

    def _spool_columns(self, columns: Mapping[str, Typed], numbers: pa.Array) -> None:
        for name, (_, parts) in columns.items():
            for values, found in parts:
                self._spool.surveys[name].see(values, found)
        self._spool.add({name: values for name, (values, _) in columns.items()}, numbers, tuple(self._unread))

    def _place(self, number: int) -> str:
        return f"row {number} of {self._endpoint.object}"

    def _set_aside(self, number: int, item: object, reason: str, column: str | None = None) -> None:
        if not self._endpoint.sets_aside:
            raise BadValue(f"{f'column {column!r}, ' if column else ''}{self._place(number)} {reason}")
        text = shown(item)
        with suppress(Exception):  # as for an int of thousands of digits
            text = repr(item)
        reason, text = (redact(part, [self._endpoint.connection]) for part in (reason, text))
        self._unread.append(Unread(self._place(number), reason, text, column))
        self._size += len(reason) + len(text) + 200
