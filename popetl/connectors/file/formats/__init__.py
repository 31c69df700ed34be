"""The formats of files. Each module here is one: it is named like its extension, and has a `FORMAT`.

A module is imported once a project names such a file, also by commands that read no rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, ClassVar

from popetl.dialects.file import TEXT_FILE

if TYPE_CHECKING:
    from popetl.connectors.file.reading import File, Reader
    from popetl.connectors.file.writers import WriterClass
    from popetl.dialects.base import Dialect
    from popetl.model.schema import Column


class Format(ABC):
    # The types that it can hold.
    dialect: ClassVar[Dialect] = TEXT_FILE
    # It takes no .gz or the like.
    compresses_itself: ClassVar[bool] = False
    # Its first row names the columns, unless the option "header" is false.
    has_header: ClassVar[bool] = False
    # The options that mean nothing to it, and those that only its reader heeds.
    ignores: ClassVar[tuple[str, ...]] = ()
    only_reads: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def reader(self, file: File) -> Reader:
        """Raises EOFError for a file that has not even a header."""

    @abstractmethod
    def writer(self, file: File) -> WriterClass: ...

    def read_back(self, column: Column) -> Column:
        """What its reader makes of a column that its writer was given."""
        return replace(column, nullable=True)


@cache
def format_names() -> list[str]:
    return [module.name for module in iter_modules(__path__)]


@cache
def format_named(name: str) -> Format:
    found: Format = import_module(f"{__name__}.{name}").FORMAT
    return found
