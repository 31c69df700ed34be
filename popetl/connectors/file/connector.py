from __future__ import annotations

from popetl.connectors.base import PollingConnector, Source, Target
from popetl.connectors.base.inventory import Extra, Relation
from popetl.connectors.file.inventory import file_for, files_in
from popetl.connectors.file.location import folder_of
from popetl.connectors.file.source import FileSource
from popetl.connectors.file.target import FileTarget
from popetl.model.endpoints import Endpoint


class FileConnector(PollingConnector):
    def check(self) -> None:
        folder_of(self.connection, self.connection.options).check()

    def relations(self) -> list[Relation]:
        return files_in(folder_of(self.connection, self.connection.options))

    def extras(self) -> list[Extra]:
        return []

    def object_for(self, relation: Relation) -> str:
        return file_for(super().object_for(relation), self.connection.options)

    def source(self, endpoint: Endpoint) -> Source:
        return FileSource(endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        return FileTarget(endpoint, self.require_running)
