from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from popetl.connectors.base import Estimate
from popetl.connectors.sql.source import SqlSource
from popetl.dialects.oracle_types import LOBS
from popetl.model.endpoints import Endpoint
from popetl.model.schema import Column
from popetl.model.types import Kind, Quirk

if TYPE_CHECKING:
    from popetl.connectors.oracle.connector import OracleConnector

_STATISTICS = "SELECT num_rows, avg_row_len FROM all_tables WHERE owner = {0} AND table_name = {1} AND num_rows > 0"


class OracleSource(SqlSource):
    connector: OracleConnector
    # Most keys are a plain NUMBER, which the open ranges divide as well as an integer.
    ranged_kinds = (Kind.INTEGER, Kind.DECIMAL)

    def __init__(self, connector: OracleConnector, endpoint: Endpoint) -> None:
        super().__init__(connector, endpoint)
        # Sessions with snapshots of their own could each miss a row that moves. A link's far end shares none.
        is_local = "@" not in endpoint.query + endpoint.where
        self.serves_workers = connector.flashes_back = is_local and connector.may_flash_back
        self._schema = replace(self._schema, columns=tuple(map(_possibly_empty, self._schema.columns)))

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        """Statistics tell only of whole tables."""
        if self.table and not any(self.conditions):
            for rows, width in self.connector.catalog.about(_STATISTICS, self.table):
                return Estimate(int(rows * (width or 0)), int(rows))
        return Estimate()


def _possibly_empty(column: Column) -> Column:
    """Unlike a string, a stored LOB can be empty."""
    if column.type.native not in LOBS:
        return column
    return replace(column, type=replace(column.type, quirks=column.type.quirks & ~Quirk.NO_EMPTY))
