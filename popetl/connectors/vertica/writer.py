"""One COPY FROM STDIN for all of a load's batches: each would take one of a table's 1,024 storage containers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from vertica_python import errors
from vertica_python.vertica import messages

from popetl.connectors.base import Writer
from popetl.connectors.sql.warehouse import escaped_lines
from popetl.dialects.sql import TableName
from popetl.dialects.vertica import DIALECT
from popetl.model.errors import StepError, in_column
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.values.arrow import require
from popetl.values.text import joined_bytes, to_hex, to_text

if TYPE_CHECKING:
    from popetl.connectors.vertica.connector import VerticaConnector

# It has no letter, as the server ignores case in matching it, and no escape.
_NULL, _NULL_LITERAL = "\x01\x02\x01", r"E'\001\002\001'"
_MESSAGE_BYTES = 128 << 10


class Copy:
    """A COPY that is handed its rows, where the driver's own would pull them. Its errors are the driver's."""

    def __init__(self, connector: VerticaConnector, statement: str) -> None:
        self._connector = connector
        self._session = connector.session
        self._statement = statement
        self._session.cursor().flush_to_query_ready()
        self._session.write(messages.Query(statement))
        if not self._await(messages.CopyInResponse):
            raise StepError("the server did not ask for the rows of this COPY")
        connector.copy = self

    def _await(self, kind: type) -> bool:
        """Reads up to a message of this kind, or else to the end of the answer."""
        failure = None
        while not isinstance(message := self._session.read_message(), (kind, messages.ReadyForQuery)):
            if isinstance(message, messages.ErrorResponse):
                failure = errors.QueryError.from_error_response(message, self._statement)
        if failure:
            raise failure
        return isinstance(message, kind)

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), _MESSAGE_BYTES):
            self._write(messages.CopyData(data[start : start + _MESSAGE_BYTES]))

    def _write(self, message: object) -> None:
        try:
            if self._session.closed():  # the driver would connect again, and write into nothing
                raise errors.ConnectionError("Connection is closed")
            self._session.write(message)
        except BaseException:
            # Half a message may have gone, after which nothing else can.
            self._connector.close()
            raise

    def end(self) -> int:
        """Gives the number of rows that the server took."""
        self._connector.copy = None
        self._write(messages.CopyDone())
        self._await(messages.ReadyForQuery)
        return int(self._connector.value("SELECT GET_NUM_ACCEPTED_ROWS()"))

    def abandon(self) -> None:
        self._connector.copy = None
        self._write(messages.CopyFail("the load has failed"))
        with suppress(errors.QueryError):
            self._await(messages.ReadyForQuery)


def _require_storable(field: pa.Array, target: DataType) -> None:
    if target.kind is Kind.TEXT:
        require(pc.not_equal(field, _NULL), "is what stands for NULL on the way into Vertica")
    elif DIALECT.is_complex(target):
        require(field.is_null(), f"cannot be written exactly to {target}; use a text column")
    elif target.native == "interval":
        has_months = pc.match_substring_regex(field, r"(?i)\d\s*(?:y|mon|q|dec|cen|mill?enn)|^-?\d+-\d|^-?P[^T]*M")
        require(pc.invert(has_months), "has months, which interval would turn into days; use a text column")


class VerticaWriter(Writer):
    def __init__(self, connector: VerticaConnector, table: TableName, columns: Sequence[Column]) -> None:
        self._connector = connector
        self._columns = columns
        self._copy: Copy | None = None
        self._rows = 0
        names = (DIALECT.quote(c.name) + " FORMAT 'hex'" * (c.type.kind is Kind.BINARY) for c in columns)
        # With a filler in front, no line is empty, which COPY would skip, or starts with a byte order mark.
        self._statement = (
            f"COPY {DIALECT.table(table)} (popetl_filler FILLER varchar(1), {', '.join(names)}) FROM STDIN "
            f"DELIMITER '|' NULL {_NULL_LITERAL} ENFORCELENGTH ABORT ON ERROR NO COMMIT"
        )

    def encode(self, data: pa.RecordBatch) -> tuple[int, bytes]:
        fields = [to_hex(array) if pa.types.is_binary(array.type) else to_text(array) for array in data]
        for field, column in zip(fields, self._columns, strict=True):
            with in_column(column.name):
                _require_storable(field, column.type)
        return len(data), joined_bytes(escaped_lines([pa.repeat("1", len(data)), *fields], _NULL)).to_pybytes()

    def write(self, data: tuple[int, bytes]) -> None:
        with self._connector.translating():
            self._copy = self._copy or Copy(self._connector, self._statement)
            self._copy.send(data[1])
        self._rows += data[0]

    def finish(self) -> None:
        with self._connector.translating():
            taken = self._copy.end() if self._copy else 0
        if taken != self._rows:
            raise StepError(f"COPY took {taken:,} of {self._rows:,} rows, so nothing was loaded")
