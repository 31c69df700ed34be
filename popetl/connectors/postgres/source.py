from __future__ import annotations

from collections.abc import Sequence

from popetl.connectors.base import Estimate, Version
from popetl.connectors.postgres.catalog import oid_of
from popetl.connectors.sql.source import SqlSource, ranges
from popetl.model.schema import Column

_SCANS_PAGE_RANGES = 140000
_HAS_SHA256 = 110000


class PostgresSource(SqlSource):
    # The table's size in bytes, once a version has been given: it must then be cut as that says.
    _size: int | None = None

    def _pages(self) -> int:
        if self.table is None:
            return 0
        size = self._size or f"pg_relation_size({oid_of(self.table)})"
        return int(self.connector.value(f"SELECT {size} / current_setting('block_size')::int"))

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        query = self.select(self.dialect.names(column.name for column in columns))
        plan = self.connector.value(f"EXPLAIN (FORMAT json) {query}")[0]["Plan"]
        return Estimate(int(plan["Plan Rows"] * plan["Plan Width"]), int(plan["Plan Rows"]))

    def version(self) -> Version | None:
        """Each version of a row has its own place and writer. A view, or a policy, has neither."""
        self.connector.open_snapshot()
        if self.table is None or self.connector.session.info.server_version < _SCANS_PAGE_RANGES:
            return None
        plain = self.connector.first(
            "SELECT oid, relfilenode, pg_relation_size(oid), "
            "ARRAY(SELECT xmin::text FROM pg_attribute WHERE attrelid = pg_class.oid ORDER BY attnum) FROM pg_class "
            f"WHERE oid = {oid_of(self.table)} AND relkind IN ('r', 'm') AND NOT (relhassubclass OR relrowsecurity) "
            "AND has_table_privilege(oid, 'SELECT')"
        )
        # A change to a type of the database's own, such as an enum, touches no row.
        if not plain or any(column.type.dialect != self.dialect.name for column in self._schema.columns):
            return None
        rows = self.connector.rows(
            f"SELECT count(*), sum(hashtidextended(ctid, xmin::text::bigint)) FROM {self.relation}"
        )
        self._size = plain[2]
        return Version(repr((plain, rows, self._schema)), plain[2])

    def fingerprint(self, columns: Sequence[Column]) -> tuple[int, int] | None:
        """Of the rows' binary form, which no setting or collation touches."""
        self.connector.open_snapshot()
        if self.connector.session.info.server_version < _HAS_SHA256:
            return None
        row = f"record_send(ROW({self.dialect.names(column.name for column in columns)}))"
        digest = f"('x' || encode(substr(sha256({row}), 1, 8), 'hex'))::bit(64)::bigint"
        ((rows, total),) = self.connector.rows(self.select(f"count(*), coalesce(sum({digest}), 0)"))
        return rows, int(total)

    def shares(self, parts: int) -> list[str]:
        """Ranges of pages need no key, and each reads only its own part of the table."""
        if self.connector.session.info.server_version < _SCANS_PAGE_RANGES:
            return [""]
        pages = self._pages()
        starts = sorted({pages * part // parts for part in range(1, parts)} - {0})
        return ranges("ctid", [f"'({page},0)'" for page in starts])
