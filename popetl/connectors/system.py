"""What is known of a kind of system before its driver is imported."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from popetl.model.endpoints import Endpoint


@dataclass(frozen=True, kw_only=True)
class System:
    # A connection's "type". It and each alias are also URL schemes.
    name: str
    aliases: tuple[str, ...] = ()
    # Both as "module:name".
    connector: str
    dialect: str
    # The modules that the connector imports, and what pip must install for them: by default popetl's extra.
    drivers: tuple[str, ...] = ()
    requirement: str = ""
    # A connection names a path, not a server.
    is_local: bool = False
    # A writer shuts every other session out of the whole database.
    is_exclusive: bool = False
    # It runs queries and scripts.
    runs_sql: bool = True
    filters: Literal["sql", "document"] = "sql"
    # Takes an object's name and its options, and raises ValueError. By default they are the driver's to judge.
    check_options: Callable[[str, Mapping[str, Any]], object] = lambda name, options: None
    # Frees what has been kept of a source for its step, whose load is over.
    release: Callable[[Endpoint], None] = lambda source: None
