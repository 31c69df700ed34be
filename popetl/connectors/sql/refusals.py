"""Lets a transaction go on after the server has refused a row."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from popetl.connectors.base import Writer
from popetl.connectors.sql.connector import SqlConnector
from popetl.model.errors import ConnectionLost, Misfit, StepError
from popetl.model.schema import Column

if TYPE_CHECKING:
    import pyarrow as pa

# The part of a server's message that names the constraint or its columns, and none of the row's values.
_ABOUT = re.compile(
    r"""Key \((.+?)\)=|FOREIGN KEY (\(.+?\))|constraint failed: (?:\w+\.)?(.+)|for key '(.+)'$|"""
    r"""(?i:constraint) ["`'](.+?)["`'](?!.*(?:FOREIGN KEY|Key \())"""
)


@contextmanager
def undoing(connector: SqlConnector, columns: Sequence[Column]) -> Iterator[None]:
    """Undoes what was sent inside if a row is refused, and raises Misfit. Its `row` is 0 where that is unknown."""
    connector.execute("SAVEPOINT popetl_rows")
    try:
        yield
    except (Misfit, StepError) as error:
        if isinstance(error, StepError) and not error.is_about_a_row:
            raise
        row, reason, column = error.args if isinstance(error, Misfit) else (0, f"was refused: {error}", None)
        try:
            connector.execute("ROLLBACK TO SAVEPOINT popetl_rows")
        except ConnectionLost:
            raise
        except StepError:
            raise StepError(f"a row {reason}; that ended the transaction, so it cannot be set aside") from None
        connector.execute("RELEASE SAVEPOINT popetl_rows")
        raise Misfit(row, reason, column or _column_in(reason, columns)) from None
    connector.execute("RELEASE SAVEPOINT popetl_rows")


def _column_in(message: str, columns: Sequence[Column]) -> str | None:
    found = _ABOUT.search(message)
    about = "".join(found.groups("")) if found else ""
    named = [c.name for c in columns if re.search(rf"(?<![^\W_]){re.escape(c.name)}(?![^\W_])", about)]
    # "order_id" also holds "id".
    longest = max(named, key=len, default=None)
    return longest if longest and all(name in longest for name in named) else None


class _RecoveringWriter(Writer):
    recovers = True

    def __init__(self, writer: Writer, connector: SqlConnector, columns: Sequence[Column]) -> None:
        self._writer = writer
        self._connector = connector
        self._columns = columns

    def encode(self, data: pa.RecordBatch) -> Any:
        return self._writer.encode(data)

    def write(self, data: Any) -> None:
        with undoing(self._connector, self._columns):
            self._writer.write(data)
            self._writer.finish()


def recovering(writer: Writer, connector: SqlConnector, columns: Sequence[Column], *, wanted: bool) -> Writer:
    return _RecoveringWriter(writer, connector, columns) if wanted and connector.undoes_rows else writer
