"""One module a SQL dialect: types, quoting and SQL text. No I/O."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from popetl.dialects.base import Dialect


def get(connection_type: str) -> Dialect:
    dialect: Dialect = import_module(f"{__name__}.{connection_type}").DIALECT
    return dialect
