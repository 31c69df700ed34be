"""One folder a system: connect, describe, slice, read, write and lock."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from popetl.connectors import python
from popetl.connectors.system import System
from popetl.model.endpoints import Connection
from popetl.model.schema import suggest
from popetl.usercode.hiding import show_pandas

if TYPE_CHECKING:
    from popetl.connectors.base import Connector
    from popetl.dialects.base import Dialect

_FOLDERS = "file sqlite duckdb postgres redshift mysql mssql oracle vertica mongo access odbc"


@cache
def built_in() -> tuple[System, ...]:
    return tuple(resolve_name(f"{__name__}.{folder}:SYSTEM") for folder in _FOLDERS.split())


@cache
def system_of(written: str) -> System:
    """By its name or an alias. Raises ValueError."""
    name = written.lower()
    for system in (*built_in(), python.SYSTEM):
        if name in (system.name, *system.aliases):
            return system
    # Scanning the installed packages would slow every start, so it waits until here.
    from importlib.metadata import entry_points

    installed = entry_points(group="popetl.connectors")
    if name not in installed.names:
        raise ValueError(f"its type is unknown; {suggest(name, [*(s.name for s in built_in()), *installed.names])}")
    show_pandas()
    try:
        system = installed[name].load()
    except Exception as error:
        raise ValueError(f"cannot load {installed[name].value}: {type(error).__name__}: {error}") from None
    if not isinstance(system, System) or system.name not in installed.names:
        raise ValueError(f"{installed[name].value} must be a System that has the name of its entry point")
    return system


def dialect_of(connection_type: str) -> Dialect:
    """It needs no driver."""
    dialect: Dialect = resolve_name(system_of(connection_type).dialect)
    return dialect


def missing_driver(connection: Connection) -> str | None:
    system = system_of(connection.type)
    if all(map(find_spec, system.drivers)):
        return None
    cure = f'in popetl\'s source folder, run: pip install ".[{system.name}]"'
    if system.requirement:
        cure = f'run: pip install "{system.requirement}"'
    return f"connection {connection.name!r} needs the {system.name} driver; {cure}"


def connector_for(connection: Connection) -> Connector:
    """Imports the driver, and does not connect yet."""
    connector: Connector = resolve_name(system_of(connection.type).connector)(connection)
    return connector
