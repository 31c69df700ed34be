"""One folder a system: connect, describe, slice, read, write and lock."""

from __future__ import annotations

from importlib import import_module

from popetl.connectors.base import Connector
from popetl.model.endpoints import Connection
from popetl.model.errors import ConfigError

_CLASSES = {
    "file": "FileConnector",
    "sqlite": "SqliteConnector",
    "postgres": "PostgresConnector",
    "mysql": "MysqlConnector",
}
_DRIVERS = {"postgres": ("psycopg", "pgpq"), "mysql": ("mysql",)}


def require_driver(connection: Connection) -> None:
    from importlib.util import find_spec

    if not all(find_spec(module) for module in _DRIVERS.get(connection.type, ())):
        raise ConfigError(
            f"connection {connection.name!r} needs the {connection.type} driver; "
            f'in popetl\'s source folder, run: pip install ".[{connection.type}]"'
        )


def connector_for(connection: Connection) -> Connector:
    """Imports the driver, and does not connect yet."""
    module = import_module(f"{__name__}.{connection.type}.connector")
    connector: Connector = getattr(module, _CLASSES[connection.type])(connection)
    return connector
