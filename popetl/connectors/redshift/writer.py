"""Files in S3 and one COPY; or, with no staging folder, INSERTs of many rows. Redshift has no COPY FROM STDIN."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import reduce
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Writer
from popetl.connectors.sql.warehouse import escaped_lines
from popetl.dialects.redshift import DIALECT
from popetl.dialects.sql import TableName
from popetl.model import types
from popetl.model.errors import StepError, in_column
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.values.arrow import require
from popetl.values.text import joined_bytes, to_hex, to_text

if TYPE_CHECKING:
    from popetl.connectors.redshift.connector import RedshiftConnector
    from popetl.connectors.redshift.staging import Staging

_NULL = "@popetl:null@"
# A statement may have 16 MB, and a line of a file 4 MB.
_STATEMENT_BYTES, _LINE_BYTES = 1 << 20, 4_000_000


def files_of(staging: Staging, stage_prefix: str) -> str:
    """The folder for all loads of one target, whose staging tables' names start alike."""
    return f"{staging.root}/{stage_prefix.strip('_')}"


def _spelled(data: pa.RecordBatch, columns: Sequence[Column]) -> list[pa.Array]:
    fields = []
    for array, column in zip(data, columns, strict=True):
        with in_column(column.name):
            _require_storable(array, column.type)
        # A real's shortest digits could round twice on the way in; a double's of the same value cannot.
        array = array.cast(pa.float64()) if column.type.kind is Kind.FLOAT else array
        fields.append(to_hex(array) if pa.types.is_binary(array.type) else to_text(array))
    return fields


def _require_storable(array: pa.Array, target: DataType) -> None:
    if target.kind is Kind.TEXT and target.fixed:
        require(pc.string_is_ascii(array), f"is not ASCII, as {target} must be; use varchar")
    if target.kind is Kind.JSON:
        require(pc.not_equal(pc.ascii_trim_whitespace(array), "null"), f"would be SQL's NULL in {target}; use varchar")
    if target.kind is Kind.DECIMAL and target.precision == 19:
        low, high = (Decimal(end).scaleb(-(target.scale or 0)) for end in (types.BIGINT.low, types.BIGINT.high))
        is_within = pc.and_(pc.greater_equal(array, low), pc.less_equal(array, high))
        require(is_within, f"is too large for {target}, which has only 64 bits; use 20 digits")


def _literals(field: pa.Array, target: DataType) -> pa.Array:
    """The rows of one VALUES must agree on their types, so each value says its own."""
    forms = {Kind.BINARY: ("FROM_HEX('", "')"), Kind.JSON: ("JSON_PARSE('", "')"), Kind.TEXT: ("'", "'")}
    opening, closing = forms.get(target.kind, ("'", f"'::{target.native}"))
    escaped = pc.replace_substring(pc.replace_substring(field, "\\", "\\\\"), "'", "''")
    return pc.binary_join_element_wise(opening, escaped, closing, "").fill_null("NULL")


class InsertWriter(Writer):
    def __init__(self, connector: RedshiftConnector, table: TableName, columns: Sequence[Column]) -> None:
        self.connector = connector
        self.columns = columns
        self.into = f"{DIALECT.table(table)} ({DIALECT.names(column.name for column in columns)})"

    def statements(self, fields: Sequence[pa.Array]) -> Iterator[str]:
        values = pc.binary_join_element_wise(*map(_literals, fields, (c.type for c in self.columns)), ", ")
        rows = pc.binary_join_element_wise("(", values, "),", "")
        statement_of_row = pc.divide(pc.cumulative_sum(pc.binary_length(rows).cast(pa.int64())), _STATEMENT_BYTES)
        start = 0
        for end in pc.run_end_encode(statement_of_row).run_ends.to_pylist():
            yield f"INSERT INTO {self.into} VALUES {joined_bytes(rows[start:end]).to_pybytes().decode()[:-1]}"
            start = end

    def encode(self, data: pa.RecordBatch) -> tuple[list[str], int, bytes]:
        return list(self.statements(_spelled(data, self.columns))), 0, b""

    def write(self, data: tuple[list[str], int, bytes]) -> None:
        for statement in data[0]:
            self.connector.execute_privately(statement, shown=f"INSERT INTO {self.into} VALUES ...")


class CopyWriter(InsertWriter):
    """A batch is one file, so that the cluster's slices share the work."""

    def __init__(
        self, connector: RedshiftConnector, table: TableName, columns: Sequence[Column], staging: Staging
    ) -> None:
        super().__init__(connector, table, columns)
        self._staging = staging
        self._folder = f"{files_of(staging, table.name.rsplit('_', 2)[0])}/{uuid.uuid4().hex}"
        self._entries: list[dict[str, object]] = []
        self._rows = 0

    def encode(self, data: pa.RecordBatch) -> tuple[list[str], int, bytes]:
        """INSERTs for the few rows that COPY would change or refuse; the number of the others, and their file."""
        fields = _spelled(data, self.columns)
        lines = escaped_lines(fields, _NULL)
        doubts = [
            pc.equal(lines, "\n"),
            pc.starts_with(lines, "\ufeff"),
            pc.greater(pc.binary_length(lines), _LINE_BYTES),
        ]
        # COPY takes an empty field for NULL, except in text.
        for field, column in zip(fields, self.columns, strict=True):
            doubts.append(pc.equal(field, _NULL if column.type.kind is Kind.TEXT else "").fill_null(False))
        is_doubtful, inserts = reduce(pc.or_, doubts), []
        if is_doubtful.true_count:
            inserts = list(self.statements([field.filter(is_doubtful) for field in fields]))
            lines = lines.filter(pc.invert(is_doubtful))
        return inserts, len(lines), pa.Codec("gzip", 1).compress(joined_bytes(lines), asbytes=True)

    def write(self, data: tuple[list[str], int, bytes]) -> None:
        super().write(data)
        if data[1]:
            self._entries.append({"url": f"s3://{self._put(f'{len(self._entries)}.gz', data[2])}", "mandatory": True})
            self._rows += data[1]

    def _put(self, name: str, content: bytes) -> str:
        path = f"{self._folder}/{name}"
        with self._staging.reporting(), self._staging.client.open_output_stream(path, compression=None) as stream:
            stream.write(content)
        return path

    def finish(self) -> None:
        if not self._entries:
            return
        # Without a manifest, COPY would load whatever has the same prefix.
        manifest = self._put("manifest", json.dumps({"entries": self._entries}).encode())
        options = f"MANIFEST GZIP DELIMITER '|' ESCAPE NULL AS '{_NULL}' COMPUPDATE OFF"
        self._staging.run(f"COPY {self.into} FROM", manifest, options)
        if (taken := self.connector.value("SELECT pg_last_copy_count()")) != self._rows:
            raise StepError(f"COPY took {taken:,} of {self._rows:,} rows, so nothing was loaded")
