"""The ways in which a load changes its target."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Literal

from popetl.model.types import DataType

OnChange = Literal["archive", "evolve", "fail"]
VALID_FROM = "valid_from"
VALID_TO = "valid_to"


@dataclass(frozen=True)
class Merge:
    # The table to upsert into, when the step's target is only a landing table.
    table: str = ""
    # Empty: the primary key, else all columns.
    keys: tuple[str, ...] = ()
    order_by: str = ""
    keep_on_null: bool = False
    delete_missing: bool = False
    history: bool = False


@dataclass(frozen=True)
class Incremental:
    column: str
    start: str | None = None
    lookback: timedelta | Decimal | None = None

    @property
    def by_inputs(self) -> bool:
        """It has no column: it knows the files, or the extracted rows, that were loaded."""
        return not self.column


@dataclass(frozen=True)
class Partition:
    column: str
    period: Literal["d", "m", "y"]
    # Zero or less: that many periods back. Text: an ISO date.
    start: int | str | None = None


@dataclass(frozen=True)
class Seq:
    column: str
    start: int = 1
    step: int = 1
    type: str = "int"


@dataclass(frozen=True)
class Span:
    """The rows whose value in one column lies in a range. Bounds are text at the source's precision."""

    column: str
    type: DataType
    low: str | None = None
    high: str | None = None
    includes_low: bool = True
    includes_high: bool = False
    # Instead of a range: the rows where the column is NULL.
    nulls: bool = False
    # Besides the range: those rows too. Only for a source that shares scans.
    with_nulls: bool = False
