"""Names the table, the column, the value and the row that a step fails on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from popetl.connectors.base import Batch
from popetl.model.errors import BadValue, Misfit, StepError
from popetl.model.rejects import Reject
from popetl.values.text import to_text

_SHOWN_CHARACTERS = 100
_SHOWN_COLUMNS = 4
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


class Unfit(Misfit):
    """With the column's values as they were before the attempt, if it came that far."""

    def __init__(self, row: int, reason: str, column: str, values: pa.Array | None) -> None:
        super().__init__(row, reason, column)
        self.values = values


def reason_for(misfit: Misfit) -> str:
    """For one that an attempt on a single row raised."""
    values = misfit.values if isinstance(misfit, Unfit) else None
    return f"the {'row' if values is None else f'value {shown_value(values, 0)}'} {misfit.reason}"


def described(reject: Reject) -> str:
    held = list((reject.row or {}).items())[:_SHOWN_COLUMNS]
    row = reject.place or "the row with " + ", ".join(f"{n}={shown_value(pa.array([value]), 0)}" for n, value in held)
    return row + f", column {reject.column!r}" * bool(reject.column) + f": {reject.reason}"


def fault(
    table: str,
    batch: Batch,
    misfit: Misfit,
    column: str | None = None,
    values: pa.Array | None = None,
    key: Sequence[str] = (),
) -> StepError:
    """`values` are the column's as they were before the attempt, and `key` names columns of the batch."""
    known = batch.data.schema.names
    # A transform may have dropped the key.
    names = [name for name in key if name in known] or known[:_SHOWN_COLUMNS]
    held = ", ".join(f"{name}={shown_value(batch.data[name], misfit.row)}" for name in names)
    row = f"the row with {held}"
    if batch.locate:
        row = batch.locate(misfit.row) + (f" ({held})" if values is None else "")
    place = table if column is None else f"{table}, column {column!r}"
    if values is None:
        return BadValue(f"{place}: {row} {misfit.reason}")
    return BadValue(f"{place}, {row}: the value {shown_value(values, misfit.row)} {misfit.reason}")


@contextmanager
def naming(table: str) -> Iterator[None]:
    """A server's own message may not say which table it is about."""
    try:
        yield
    except StepError as error:
        if table in str(error):
            raise
        raise type(error)(f"{table}: {error}") from None


def shown_value(values: pa.Array, row: int) -> str:
    text = to_text(values.slice(row, 1))[0].as_py()
    return literal(text and text[:_SHOWN_CHARACTERS]) + "..." * (len(text or "") > _SHOWN_CHARACTERS)


def literal(text: str | None) -> str:
    return "NULL" if text is None else text if _NUMBER.fullmatch(text) else repr(text)
