"""Reading SQLite, where a column's declared type binds no value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from popetl.connectors.base import Estimate, Version
from popetl.connectors.sql.source import SqlSource
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.schema import Column, Schema
from popetl.model.types import DataType, Kind

_BYTES_PER_VALUE = 10
_EXACT_IN_A_FLOAT = 1 << 53


class SqliteSource(SqlSource):
    def settle(self, hints: Mapping[str, DataType | None]) -> Schema:
        unknown = [c.name for c in self._schema.columns if c.type.kind is Kind.UNKNOWN and c.name in hints]
        if not unknown:
            return self._schema
        self.connector.open_snapshot()
        classes = ", ".join(
            f"group_concat(DISTINCT CASE WHEN typeof({name}) = 'integer' AND {name} NOT BETWEEN "
            f"-{_EXACT_IN_A_FLOAT} AND {_EXACT_IN_A_FLOAT} THEN 'large' ELSE typeof({name}) END)"
            for name in map(self.dialect.quote, unknown)
        )
        found = dict(zip(unknown, self.connector.rows(self.select(classes))[0], strict=True))
        # Spelled as SQLite's own, with no name, a table's column stays without a type in another SQLite file. Any
        # type there would change some values, and keep the rows from passing undecoded.
        own = self.dialect.name if self.table else ""
        held = {name: replace(_holding(classes or ""), dialect=own) for name, classes in found.items()}
        columns = (replace(column, type=held.get(column.name, column.type)) for column in self._schema.columns)
        return replace(self._schema, columns=tuple(columns))

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        size = Path(self.connector.connection.database or "").stat().st_size
        if self.table is None:
            return Estimate()
        rows = self.connector.value(self.select("COUNT(*)"))
        return Estimate(min(size, rows * len(columns) * _BYTES_PER_VALUE), rows)

    def version(self) -> Version | None:
        self.connector.open_snapshot()
        # Reading takes the lock that keeps writers out.
        is_table = self.table and self.connector.value(
            f"SELECT type = 'table' FROM sqlite_master WHERE name = {self.dialect.literal(self.table.name)}"
        )
        if not is_table or self.connector.value("PRAGMA journal_mode") == "wal":
            return None
        file = Path(self.connector.connection.database or "").stat()
        return Version(repr((file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns)), file.st_size)

    def shares(self, parts: int) -> list[str]:
        # This session's read lock keeps writers out, so workers see what it sees; not so with a log.
        if self.connector.value("PRAGMA journal_mode") == "wal" or self._schema.find("_rowid_"):
            return [""]
        try:
            return self.key_ranges("_rowid_", parts)
        except StepError:  # it has no rowid
            return [""]


def _holding(storage_classes: str) -> DataType:
    found = set(storage_classes.split(",")) - {"null", ""}
    if "blob" in found:
        return types.BINARY
    if "text" in found or not found:
        return types.TEXT
    if "real" not in found:
        return types.BIGINT
    return types.decimal() if "large" in found else types.DOUBLE


def to_arrow(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        # Numbers beside text, or floats beside integers that no float holds.
        return pa.array([repr(value) if isinstance(value, int | float) else value for value in values])
