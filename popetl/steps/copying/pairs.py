"""A table and its copy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from popetl.connectors import system_of
from popetl.connectors.base import Connector, Table
from popetl.connectors.base.inventory import Relation
from popetl.model.endpoints import Endpoint
from popetl.model.schema import ForeignKey


@dataclass(frozen=True, eq=False)
class Pair:
    relation: Relation
    source: Endpoint
    target: Endpoint

    @property
    def name(self) -> str:
        return str(self.relation)


class Pairs:
    def __init__(self, pairs: Iterable[Pair]) -> None:
        self._by_name = {(pair.relation.schema, pair.relation.name.casefold()): pair for pair in pairs}

    def parents(self, child: Pair, reading: Connector) -> dict[ForeignKey, Pair | None]:
        """Its foreign keys in the source, each with its parent if that is among these."""
        table = reading.target(child.source) if system_of(reading.connection.type).runs_sql else None
        return {
            key: self._by_name.get((key.parent_schema or child.relation.schema, key.parent.casefold()))
            for key in (table.foreign_keys() if isinstance(table, Table) else ())
        }
