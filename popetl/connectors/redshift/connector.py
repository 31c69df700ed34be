from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import psycopg

from popetl.connectors.base import Batch, ScriptSession, Source, Target, Writer
from popetl.connectors.postgres.connector import PostgresConnector
from popetl.connectors.redshift import STAGING_OPTIONS, reader
from popetl.connectors.redshift.catalog import RedshiftCatalog
from popetl.connectors.redshift.script import RedshiftScript
from popetl.connectors.redshift.source import RedshiftSource
from popetl.connectors.redshift.table import RedshiftTable
from popetl.connectors.redshift.writer import CopyWriter, InsertWriter
from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.redshift import DIALECT, Redshift
from popetl.dialects.sql import TableName
from popetl.model.endpoints import Endpoint
from popetl.model.errors import ConnectionLost, StepError
from popetl.model.schema import Column

if TYPE_CHECKING:
    from popetl.connectors.redshift.staging import Staging

log = logging.getLogger("popetl")


class RedshiftConnector(SqlConnector):
    driver_errors = (psycopg.Error,)
    # Every level is a snapshot here.
    snapshot_statements = ("BEGIN ISOLATION LEVEL REPEATABLE READ",)
    makes_schemas = True

    @property
    def dialect(self) -> Redshift:
        return DIALECT

    @property
    def catalog(self) -> RedshiftCatalog:
        return RedshiftCatalog(self)

    @cached_property
    def staging(self) -> Staging | None:
        if not self.connection.options.get("staging"):
            return None
        from popetl.connectors.redshift.staging import Staging

        return Staging(self)

    @property
    def _protocol(self) -> PostgresConnector:
        given = self.connection
        options = {key: value for key, value in given.options.items() if key not in STAGING_OPTIONS}
        return PostgresConnector(replace(given, port=given.port or 5439, options=options))

    def connect(self) -> psycopg.Connection[Any]:
        return self._protocol.connect()

    def tune(self) -> None:
        # A double then has all of its 17 digits.
        self.execute("SET datestyle = 'ISO'; SET extra_float_digits = 2")

    def failure(self, error: Exception) -> StepError:
        failure = self._protocol.failure(error)
        return ConnectionLost(str(failure)) if "Serializable isolation violation" in str(failure) else failure

    def execute_privately(self, statement: str, shown: str) -> None:
        log.debug("%s: %.2000s", self.connection.name, shown)
        with self.translating():
            self._send(statement)

    def source(self, endpoint: Endpoint) -> Source:
        return RedshiftSource(self, endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        return RedshiftTable(self, endpoint)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        return RedshiftScript(self, notify)

    def selected(self, column: Column) -> str:
        return reader.selected(column)

    def read(self, query: str, columns: Sequence[Column]) -> Generator[Batch, None, None]:
        return reader.fetched(self, query, columns)

    def writing(self, table: TableName, columns: Sequence[Column]) -> Writer:
        return CopyWriter(self, table, columns, self.staging) if self.staging else InsertWriter(self, table, columns)

    def interrupt(self) -> None:
        if self._session is not None:
            self._session.cancel_safe(timeout=5)
