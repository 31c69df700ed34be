"""Imports the driver in the order that keeps its C extension."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from typing import Any

# After other users of OpenSSL it can fail to load, and the driver then falls back to pure Python.
extension: Any = None
with suppress(ImportError):
    extension = import_module("_mysql_connector")
connector: Any = import_module("mysql.connector")

ERRORS: tuple[type[Exception], ...] = (
    connector.Error,
    *([extension.MySQLInterfaceError] if extension else ()),
)
