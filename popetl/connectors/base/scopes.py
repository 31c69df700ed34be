"""What confines a load to a part of its target, and how a row that lies outside it is told of."""

from __future__ import annotations

from enum import StrEnum

from popetl.connectors.base.loads import Write
from popetl.model.errors import Misfit

_SHOWN_COLUMNS = 4


class Scope(StrEnum):
    WHERE = "the target's where"
    WINDOW = "the window"

    def misfit(self) -> Misfit:
        return Misfit(0, f"lies outside {self}")

    def complaint(self, row: str) -> str:
        return f"the row with {row} lies outside {self}; filter the source to match it"


def naming_columns(write: Write) -> list[str]:
    """Those by which an error names a row."""
    names = [column.name for column in write.columns]
    key = [name for name in write.structure.primary_key if name in names]
    return list(write.merge.keys) if write.merge else key or names[:_SHOWN_COLUMNS]
