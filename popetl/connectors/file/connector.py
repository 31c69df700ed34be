from __future__ import annotations

from pathlib import Path

from popetl.connectors.base import Connector, Source, Target
from popetl.connectors.file.source import FileSource
from popetl.connectors.file.target import FileTarget
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError


class FileConnector(Connector):
    def check(self) -> None:
        # A load makes the folder that it writes to.
        folder = Path(self.connection.database or "")
        if not folder.is_dir() and (folder.exists() or not folder.parent.is_dir()):
            raise StepError(f"cannot connect to {self.connection.name!r}: there is no folder {folder}")

    def source(self, endpoint: Endpoint) -> Source:
        return FileSource(endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        return FileTarget(endpoint)
