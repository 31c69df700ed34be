"""What a script is told about mappings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from popetl.model.results import Status


@dataclass(frozen=True)
class Test:
    """A check."""

    name: str
    column: str | None
    status: str


@dataclass(frozen=True)
class Model:
    """A mapping. One that has never run is "skipped"."""

    name: str
    status: Status
    tests: list[Test]
    meta: dict[str, Any]


@dataclass(frozen=True)
class Source:
    # The connection's.
    name: str
    table_name: str
    status: Status
    tests: list[Test]


@dataclass(frozen=True)
class ColumnInfo:
    name: str
    data_type: str | None


@dataclass(frozen=True)
class AdapterResponse:
    message: str
    code: str
    rows_affected: int


@dataclass(frozen=True)
class CurrentModel(Model):
    columns: dict[str, ColumnInfo]
    adapter_response: AdapterResponse | None
