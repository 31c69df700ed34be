from __future__ import annotations

from collections.abc import Sequence

from popetl.connectors.base import Estimate
from popetl.connectors.mssql.catalog import id_of
from popetl.connectors.mssql.queries import Query
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.source import SqlSource
from popetl.model.endpoints import Endpoint
from popetl.model.schema import Column


class MssqlSource(SqlSource):
    def __init__(self, connector: SqlConnector, endpoint: Endpoint) -> None:
        super().__init__(connector, endpoint)
        self._query = Query.split(endpoint.query) if endpoint.query else Query(relation=self.relation)
        self.relation = self._query.relation

    def completed(self, query: str) -> str:
        return self._query.around(query)

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        if self.table is None:
            return Estimate()
        rows = self.connector.value(
            f"SELECT SUM([rows]) FROM sys.partitions WHERE object_id = {id_of(self.table)} AND index_id < 2"
        )
        if rows is None:  # a view
            return Estimate()
        if any(self.conditions):
            rows = self.connector.value(self.select("COUNT_BIG(*)"))
        return self.sized(rows, columns)
