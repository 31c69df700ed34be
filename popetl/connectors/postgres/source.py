from __future__ import annotations

from collections.abc import Sequence

from popetl.connectors.base import Estimate
from popetl.connectors.postgres.catalog import oid_of
from popetl.connectors.sql.source import SqlSource, ranges
from popetl.model.schema import Column

_SCANS_PAGE_RANGES = 140000


class PostgresSource(SqlSource):
    def _pages(self) -> int:
        if self.table is None:
            return 0
        size = f"pg_relation_size({oid_of(self.table)}) / current_setting('block_size')::int"
        return int(self.connector.value(f"SELECT {size}"))

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        query = self.select(self.dialect.names(column.name for column in columns))
        plan = self.connector.value(f"EXPLAIN (FORMAT json) {query}")[0]["Plan"]
        return Estimate(int(plan["Plan Rows"] * plan["Plan Width"]), int(plan["Plan Rows"]))

    def shares(self, parts: int) -> list[str]:
        """Ranges of pages need no key, and each reads only its own part of the table."""
        if self.connector.session.info.server_version < _SCANS_PAGE_RANGES:
            return [""]
        pages = self._pages()
        starts = sorted({pages * part // parts for part in range(1, parts)} - {0})
        return ranges("ctid", [f"'({page},0)'" for page in starts])
