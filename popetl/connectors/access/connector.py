from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from pyopenvba.access.database import OBJECT_QUERY, OBJECT_TABLE

from popetl.connectors.access.file import AccessFile
from popetl.connectors.access.script import AccessScript
from popetl.connectors.access.source import AccessSource
from popetl.connectors.access.table import AccessTable
from popetl.connectors.base import PollingConnector, ScriptSession, Source, Target
from popetl.connectors.base.inventory import Relation
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import StepError

_KINDS = {OBJECT_TABLE: "table", OBJECT_QUERY: "view"}


class AccessConnector(PollingConnector):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._file = AccessFile(Path(connection.database or ""), self.require_running)
        self._script: AccessScript | None = None

    def check(self) -> None:
        if self._file.current() is None and not self._file.path.parent.is_dir():
            raise StepError(f"cannot connect to {self.connection.name!r}: there is no folder {self._file.path.parent}")

    def relations(self) -> list[Relation]:
        database = self._file.current()
        with self._file.translating():
            entries = [entry for entry in database.relations() if not entry.is_system] if database else []
        return [Relation(entry.name, entry.name, _KINDS.get(entry.type, "linked table")) for entry in entries]

    def source(self, endpoint: Endpoint) -> Source:
        return AccessSource(self._file, endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        return AccessTable(self._file, endpoint)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        self._script = AccessScript(self._file)
        return self._script

    def close(self) -> None:
        if self._script:
            self._script.rollback()
        self._file.forget()
        self._is_interrupted = False
