"""The columns and rows that stand in for a target's in a rehearsal."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import pyarrow as pa

from popetl.connectors.base import Connector, FilteringSource, Write, Writer
from popetl.dialects.duckdb import DIALECT
from popetl.model import types
from popetl.model.endpoints import Endpoint
from popetl.model.errors import Misfit, StepError, in_column
from popetl.model.modes import VALID_TO, Merge
from popetl.model.schema import Column, Schema
from popetl.model.types import DataType, Kind
from popetl.steps.faults import shown_value
from popetl.values.arrow import arrow_type
from popetl.values.canonical import canonical
from popetl.values.convert import convert

# The row lies within the target's `where` and the window.
IN_SCOPE = Column("popetl_in_scope", DIALECT.choose(types.BOOLEAN))
_NAMING_COLUMNS = 4


class StandIns:
    """Only the columns that can change a verdict. They are text, which holds any value, unless their type matters."""

    def __init__(self, write: Write, abridged: Callable[[pa.Array], pa.Array]) -> None:
        assert write.checklist is not None
        self._abridged = abridged
        checks, merge = write.checklist.checks, write.merge or Merge()
        names = [column.name for column in write.columns]
        key = write.structure.primary_key if set(write.structure.primary_key) <= set(names) else ()
        sql = " ".join(check.over(" ") for check in checks).casefold()
        tested = {*merge.keys, merge.order_by, *(name for check in checks for name in check.columns)}
        naming = merge.keys or key or names[:_NAMING_COLUMNS]
        self._real = [column for column in write.columns if sql.strip() or column.name in (*tested, *naming)]
        self.needs_old_rows = merge.keep_on_null or any(map(write.could_repeat, checks))
        self.is_scoped = self.needs_old_rows and bool(write.where or write.window)
        # Of the old rows.
        self.read = [column for column in self._real if merge.keep_on_null or column.name in tested]
        # Of the others, it matters only which values are equal.
        self._whole = {check.columns[0] for check in write.checklist.named("accepted_values")}
        columns = []
        for column in self._real:
            is_typed = column.type.kind is Kind.INTEGER or column.name == merge.order_by
            is_typed |= column.name.replace('"', '""').casefold() in sql
            self._whole |= {column.name} if is_typed else set()
            columns.append(Column(column.name, DIALECT.choose(column.type if is_typed else types.TEXT)))
        self.structure = Schema((*columns, *[IN_SCOPE] * self.is_scoped), key)

    def write(self, writer: Writer, data: pa.RecordBatch, held: Mapping[str, DataType]) -> None:
        """A column that is not among `held` is NULL."""
        with _naming(data):
            arrays = [self._values(real, data, held) for real in self._real]
            arrays += [pa.repeat(True, len(data))] * self.is_scoped
            writer.write(pa.record_batch(arrays, list(self.structure.names)))

    def _values(self, real: Column, data: pa.RecordBatch, held: Mapping[str, DataType]) -> pa.Array:
        name, own = real.name, self.structure[real.name].type
        with in_column(name):
            if name not in held:
                return pa.nulls(len(data), arrow_type(own))
            if own.kind is Kind.TEXT:
                text = canonical(data[name], held[name], real.type)
                return text if name in self._whole else self._abridged(text)
            return convert(convert(data[name], held[name], real.type, True), real.type, own)


@contextmanager
def _naming(data: pa.RecordBatch) -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        value = shown_value(data[misfit.column], misfit.row)
        raise StepError(
            f"the checks cannot test the column {misfit.column!r}, as its value {value} {misfit.reason}"
        ) from None


def stored_rows(
    connector: Connector, endpoint: Endpoint, write: Write, columns: Sequence[Column], *, scoped: bool
) -> Generator[tuple[pa.RecordBatch, dict[str, DataType]], None, None]:
    """The target's current rows, with those of the columns that it has, and the types in which they come."""
    with closing(connector.source(endpoint)) as source:
        # A file with no header has the target's columns by their places.
        theirs = dict(zip(write.structure.names, source.schema().names, strict=False))
        theirs = theirs if source.schema().positional else {}
        closed = write.structure.find(VALID_TO) if write.merge and write.merge.history else None
        wanted = [*columns, *filter(None, [closed])]
        found = {c.name: (own, c.type) for c in wanted if (own := source.schema().find(theirs.get(c.name, c.name)))}
        source.expect({own.name: hint for own, hint in found.values()}, DIALECT, keeps_rows=False)
        schema = source.settle({own.name: hint for own, hint in found.values()})
        read = [schema[own.name] for own, _ in found.values()]
        if scoped and write.window:
            assert isinstance(source, FilteringSource)
            source = source.within(write.window)
        for part in source.cut(read, 1) if read else ():
            with closing(part.batches(connector)) as batches:
                for batch in batches:
                    data = batch.data.rename_columns(list(found))
                    if closed and closed.name in found:
                        data = data.filter(data[closed.name].is_null())
                    yield data, {name: column.type for name, column in zip(found, read, strict=True)}
