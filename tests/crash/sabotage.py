"""Ways to break the load protocol on purpose, inside a forked run. The suite must notice each."""

import shutil
from dataclasses import replace

from popetl.connectors.file.location import LocalLocation
from popetl.connectors.file.manifest import Manifest
from popetl.connectors.file.target import FileTarget
from popetl.connectors.sql.connector import SqlConnector
from popetl.connectors.sql.state import StateStore
from popetl.connectors.sql.table import SqlTable


def _commit_after(is_chosen):
    execute = SqlConnector.execute

    def committing(self, statement):
        count = execute(self, statement)
        if self.in_transaction and is_chosen(statement):
            execute(self, "COMMIT")
            execute(self, self.begin_statement)
        return count

    SqlConnector.execute = committing


def commit_the_delete():
    _commit_after(lambda statement: statement.startswith("DELETE") and "_popetl" not in statement)


def commit_the_rows_before_the_position():
    write = StateStore.write

    def late(self, state):
        self._connector.commit()
        self._connector.begin()
        write(self, state)

    StateStore.write = late


def forget_the_loads_id():
    write = StateStore.write
    StateStore.write = lambda self, state: write(self, replace(state, loads=()))


def never_sweep():
    SqlTable.sweep = FileTarget.sweep = lambda self: None


def write_the_file_in_place():
    def publish(self, draft, require_running):
        self._path.write_bytes(b"")
        shutil.copyfile(draft, self._path)

    LocalLocation.publish = publish


def trust_an_announced_position():
    Manifest._has_arrived = lambda self, pending: True
    Manifest._size = lambda self: 1 << 30
