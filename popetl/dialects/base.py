"""A system's types and its rules for names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import ClassVar

from popetl.dialects.capacity import holds
from popetl.dialects.spellings import COMMON, Reader, split_spelling
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.schema import Schema, suggest
from popetl.model.types import DataType, Kind, Quirk, timestamp

# Where several have a name that COMMON lacks, the first says what it means.
_SYSTEMS = ("postgres", "mssql", "mysql", "oracle", "duckdb", "vertica", "redshift", "access", "sqlite", "mongo")


class Dialect:
    name: ClassVar[str]
    # The system's own names of types. Those in COMMON are understood too, and converted.
    types: ClassVar[Mapping[str, Reader]] = {}
    # What a name means in the system's own DDL, where a mapping means the usual thing by it.
    synonyms: ClassVar[Mapping[str, str]] = {}
    quirks: ClassVar[Mapping[Kind, Quirk]] = {}
    # The last resorts, whether or not they hold every value.
    long_text: ClassVar[str] = "text"
    long_binary: ClassVar[str] = "blob"
    # Of the columns that `history` adds.
    version_time: ClassVar[DataType] = timestamp(zoned=True)
    columns_ignore_case: ClassVar[bool] = False
    declares_foreign_keys: ClassVar[bool] = False
    # Text compares exactly only if its table is made with its unique index.
    collates_keys: ClassVar[bool] = False

    def read(self, spelling: str) -> DataType:
        """The meaning of a type as the system's catalog spells it."""
        name, sizes = split_spelling(spelling) or ("", ())
        try:
            meaning = self.types[name](*sizes)
        except (KeyError, TypeError, ValueError):
            meaning = self.unlisted(spelling)
        quirks = meaning.quirks | self.quirks.get(meaning.kind, Quirk.NONE)
        return replace(meaning, quirks=quirks, native=spelling, dialect=self.name)

    def unlisted(self, spelling: str) -> DataType:
        return types.OTHER

    def declared(self, spelling: str) -> DataType:
        """The meaning of a type in a mapping, in any dialect's spelling. Raises ValueError."""
        name, sizes = split_spelling(spelling) or (spelling, ())
        reader = self.types.get(name) or COMMON.get(name) or _elsewhere(name)
        if reader is None:
            raise ValueError(f"unknown type {spelling!r}; {suggest(name, [*COMMON, *self.types])}")
        try:
            meaning = reader(*sizes)
        except TypeError:
            raise ValueError(f"the type {spelling!r} has too many numbers in its brackets") from None
        except ValueError as error:
            raise ValueError(f"the type {spelling!r} cannot be: {error}") from None
        is_foreign = re.search(r"(?i)^\[|max|\*|\d\s+(char|byte)", spelling)
        if name in self.types and not is_foreign and self.accepts(spelling, meaning):
            return self.read(" ".join(spelling.split()))
        return meaning

    def accepts(self, spelling: str, meaning: DataType) -> bool:
        """A column can be made with this very spelling of one of the system's own types."""
        return True

    def spellings(self, data_type: DataType) -> Iterable[str]:
        """The system's types that might hold this one, the closest first."""
        return ()

    def choose(self, data_type: DataType) -> DataType:
        """The system's closest type that holds every value: text, if it must."""
        if data_type.dialect == self.name and data_type.kind is not Kind.UNKNOWN:
            return data_type
        candidates = map(self.read, self.spellings(data_type))
        holding = next((type_ for type_ in candidates if holds(type_, data_type)), None)
        return holding or self.read(self.long_binary if data_type.kind is Kind.BINARY else self.long_text)

    def design(self, wanted: Schema) -> Schema:
        """The table that the system would make for these columns."""
        self.check_names(wanted.names)
        return replace(
            wanted, columns=tuple(replace(column, type=self.choose(column.type)) for column in wanted.columns)
        )

    def name_problem(self, name: str) -> str | None:
        return None

    def check_name(self, what: str, name: str) -> None:
        if problem := self.name_problem(name):
            raise StepError(f"the {what} name {name!r} {problem}; choose another")

    def check_names(self, columns: Iterable[str]) -> None:
        seen: dict[str, str] = {}
        for name in columns:
            self.check_name("column", name)
            key = name.lower() if self.columns_ignore_case else name
            if key in seen:
                raise StepError(
                    f"the columns {seen[key]!r} and {name!r} collide, being one name in {self.name}; "
                    'rename one (in a mapping, with "sttappend")'
                )
            seen[key] = name


def _elsewhere(name: str) -> Reader | None:
    """A type that only other systems have. One with no neutral meaning is text."""
    dialects: Iterable[Dialect] = (import_module(f"popetl.dialects.{system}").DIALECT for system in _SYSTEMS)
    reader = next((dialect.types[name] for dialect in dialects if name in dialect.types), None)
    return reader and (lambda *sizes: types.TEXT if reader(*sizes).kind is Kind.OTHER else reader(*sizes))
