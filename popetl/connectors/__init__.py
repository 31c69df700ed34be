"""One folder a system: connect, describe, slice, read, write and lock."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from popetl.model.endpoints import Connection

if TYPE_CHECKING:
    from popetl.connectors.base import Connector

# Each type's class, and the modules that its extra installs.
_CONNECTORS = {
    "file": ("popetl.connectors.file.connector:FileConnector", ()),
    "sqlite": ("popetl.connectors.sqlite.connector:SqliteConnector", ()),
    "postgres": ("popetl.connectors.postgres.connector:PostgresConnector", ("psycopg", "pgpq")),
    "mysql": ("popetl.connectors.mysql.connector:MysqlConnector", ("mysql",)),
}


@cache
def known_types() -> tuple[str, ...]:
    return tuple(_CONNECTORS)


def missing_driver(connection: Connection) -> str | None:
    if all(find_spec(module) for module in _CONNECTORS[connection.type][1]):
        return None
    return (
        f"connection {connection.name!r} needs the {connection.type} driver; "
        f'in popetl\'s source folder, run: pip install ".[{connection.type}]"'
    )


def is_exclusive(connection_type: str) -> bool:
    """A writer shuts every other session out of the whole database."""
    return connection_type == "sqlite"


def connector_class(connection_type: str) -> type[Connector]:
    """Imports the driver."""
    found: type[Connector] = resolve_name(_CONNECTORS[connection_type][0])
    return found


def connector_for(connection: Connection) -> Connector:
    """It does not connect yet."""
    return connector_class(connection.type)(connection)
