from __future__ import annotations

from collections.abc import Sequence

from popetl.connectors.base import Estimate
from popetl.connectors.sql.source import SqlSource
from popetl.model.schema import Column


class OdbcSource(SqlSource):
    def estimate(self, columns: Sequence[Column]) -> Estimate:
        """Drivers seldom fill ODBC's statistics, so a table that can be cut is counted."""
        return (
            self.sized(int(self.connector.value(self.select("COUNT(*)"))), columns) if self.ranged_key else Estimate()
        )
