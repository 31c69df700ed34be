from __future__ import annotations

import os
from collections.abc import Generator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, cast

from popetl.connectors.base import Batch, Connector, Estimate, Slice
from popetl.connectors.sql.source import SqlSlice, SqlSource
from popetl.connectors.vertica.catalog import about
from popetl.model.schema import Column
from popetl.model.types import Kind

if TYPE_CHECKING:
    from popetl.connectors.vertica.connector import VerticaConnector

_MOST_HASHED_COLUMNS = 8


class _Share(SqlSlice):
    """Shares give each row once only at one epoch. Once that is gone, the load starts again in one piece."""

    def batches(self, connector: Connector) -> Generator[Batch, None, None]:
        return cast("VerticaConnector", self._joined(connector)).read_at_epoch(self.query, self.columns)


class VerticaSource(SqlSource):
    bytes_per_value = 12

    @cached_property
    def _is_stored(self) -> bool:
        """Each count or share of a view or an external table would do all of its work again."""
        query = "SELECT 1 FROM v_catalog.tables WHERE {} AND table_definition = ''"
        return self.table is not None and bool(self.connector.rows(query.format(about(self.table))))

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        if not self._is_stored:
            return Estimate()
        rows = self.connector.value(self.select("COUNT(*)")) or 0
        return self.sized(rows, columns)

    def shares(self, parts: int) -> list[str]:
        schema = self.schema()
        short = [c.name for c in schema.columns if c.type.kind is not Kind.OTHER and "long" not in c.type.native]
        hashed = self.dialect.names((schema.primary_key or short)[:_MOST_HASHED_COLUMNS])
        # Each scans the table, and all should start before the server lets their epoch go.
        parts = min(parts, max(os.cpu_count() or 0, 2))
        return [f"COALESCE(HASH({hashed}), 0) % {parts} = {part}" for part in range(parts)] if hashed else [""]

    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        slices = cast("Sequence[SqlSlice]", super().cut(columns, parts))
        return [_Share(part.query, part.columns, part.snapshot) for part in slices] if len(slices) > 1 else slices
