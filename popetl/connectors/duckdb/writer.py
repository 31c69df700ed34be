"""Inserts Arrow batches. What travels as text is tried first, as a failed statement would end the transaction."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Writer
from popetl.connectors.duckdb.catalog import DuckdbCatalog
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.duckdb import BEFORE_CHRIST
from popetl.dialects.sql import TableName
from popetl.model.errors import Misfit, in_column
from popetl.model.schema import Column
from popetl.model.types import MOMENTS, Kind
from popetl.values.arrow import require

_INFINITY = (1 << 63) - 1
# Not one that holds JSON, whose null would become NULL.
_NESTED = re.compile(r"(?s)(?!.*\bJSON\b)(STRUCT|MAP|.*\]$)")


def _from_json(spelling: str) -> str:
    """Respells JSON that this nested type holds unchanged, and leaves other text."""
    value = f"TRY(CAST(CAST(v AS JSON) AS {spelling}))"
    # json() may round numbers, so what stands between the strings is compared as it was written.
    bare = r"""regexp_replace({}, '"(?:[^"\\]|\\.)*"|\s', '', 'g')""".format
    is_kept = f"TRY(json(v)) = to_json({value}) AND {bare('v')} = {bare(f'to_json({value})')}"
    return f"CASE WHEN {is_kept} THEN CAST({value} AS VARCHAR) ELSE v END"


def computed(connector: SqlConnector, text: pa.Array, expression: str) -> pa.Array:
    """The expression calls each value `v`."""
    with connector.translating():
        rows = connector.session.from_arrow(pa.table({"v": text}))
        return rows.project(expression).to_arrow_table()[0].combine_chunks()


class DuckdbWriter(Writer):
    def __init__(self, connector: SqlConnector, table: TableName, columns: Sequence[Column]) -> None:
        dialect = connector.dialect
        self._connector = connector
        self._table = table
        self._columns = columns
        self._insert = (
            f"INSERT INTO {dialect.table(table)} ({dialect.names(c.name for c in columns)}) FROM popetl_batch"
        )

    def write(self, data: pa.RecordBatch) -> None:
        arrays = []
        for array, column in zip(data, self._columns, strict=True):
            with in_column(column.name):
                arrays.append(self._sent(array, column))
        batch = pa.table(arrays, [f"c{at}" for at in range(len(arrays))])
        session = self._connector.session
        with self._connector.translating():
            # Given a table, the driver would import pyarrow.dataset to scan it.
            session.register("popetl_batch", batch.__arrow_c_stream__())
            try:
                session.execute(self._insert)
            except duckdb.ConstraintException as error:
                for row in self._refused_rows(batch, str(error)):
                    raise Misfit(row, f"was refused: {self._connector.failure(error)}") from None
                raise
            session.unregister("popetl_batch")

    def _sent(self, array: pa.Array, column: Column) -> pa.Array:
        target = column.type
        outside = f"is outside the range of {target}"
        if pa.types.is_decimal256(array.type):
            return array.cast(pa.string())
        if array.type == pa.timestamp("ns"):
            # DuckDB would take the last nanosecond at either end for infinity.
            ticks = array.view(pa.int64())
            require(pc.and_(pc.greater(ticks, -_INFINITY), pc.less(ticks, _INFINITY)), outside)
        elif pa.types.is_string(array.type) and target.kind in (*MOMENTS, Kind.TIME):
            array = pc.replace_substring_regex(array, *BEFORE_CHRIST)
            self._require(array, f"TRY(CAST(v AS {target.native})) IS NOT NULL", outside)
        elif target.kind is Kind.JSON:
            self._require(array, "json_valid(v)", "is not JSON that DuckDB takes")
        elif target.kind is Kind.OTHER:
            if _NESTED.match(target.native):
                array = computed(self._connector, array, _from_json(target.native))
            # Its casts round, as that of [1.5] to INTEGER[].
            kept = f"CAST(TRY_CAST(v AS {target.native}) AS VARCHAR) IS NOT DISTINCT FROM v"
            self._require(array, kept, f"is not a value of {target} as DuckDB spells it, so it could change")
        return array

    def _require(self, text: pa.Array, condition: str, reason: str) -> None:
        require(computed(self._connector, text, f"v IS NULL OR {condition}"), reason)

    def _refused_rows(self, batch: pa.Table, message: str) -> Iterator[int]:
        """DuckDB's message gives a key or a check, but no row. One on a column that the batch lacks finds none."""
        self._connector.rollback()
        dialect = self._connector.dialect
        typed = ", ".join(
            f"CAST(c{at} AS {c.type.native}) AS {dialect.quote(c.name)}" for at, c in enumerate(self._columns)
        )
        for kind, names, parents, check in DuckdbCatalog(self._connector).constraints(self._table):
            if kind == "CHECK" and check in message:
                condition = f"NOT ({check})"
            elif kind != "CHECK" and kind.lower() in message.lower():
                condition = self._is_quoted(names, parents or names, message)
            else:
                continue
            with suppress(duckdb.Error):
                found = self._connector.session.from_arrow(batch).project(typed).project(condition).to_arrow_table()
                rows = pc.indices_nonzero(found[0].combine_chunks())[:2].to_pylist()
                # Of two rows with one key, the second is the one too many.
                yield from rows[-1:] if kind in ("PRIMARY KEY", "UNIQUE") else rows

    def _is_quoted(self, names: Sequence[str], labels: Sequence[str], message: str) -> str:
        """The message has the row's key, as "1, a" or as "id: 1, code: a"."""
        dialect = self._connector.dialect
        bare = [f"CAST({dialect.quote(name)} AS VARCHAR)" for name in names]
        labelled = [f"{dialect.literal(label)} || ': ' || {value}" for label, value in zip(labels, bare, strict=True)]
        keys = (" || ', ' || ".join(parts) for parts in (bare, labelled))
        return " OR ".join(f"contains({dialect.literal(message)}, '\"' || {key} || '\"')" for key in keys)
