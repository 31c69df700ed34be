"""Columns and tables, and how names find them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

from popetl.model.errors import StepError
from popetl.model.types import UNKNOWN, DataType


@dataclass(frozen=True)
class Column:
    name: str
    type: DataType
    nullable: bool = True
    # The table fills it when a load does not: a default, an identity or a generated value.
    has_default: bool = False
    generated: bool = False
    # Why the values cannot be typed without an option, such as 01/02/2026. The type is then text.
    ambiguity: str = ""


@dataclass(frozen=True)
class Index:
    columns: tuple[str, ...]
    unique: bool = False


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    # Empty: the child's own.
    parent_schema: str = ""
    # Clauses such as ON DELETE CASCADE.
    actions: tuple[str, ...] = field(default=(), compare=False)
    # Of one that exists.
    name: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"the foreign key from ({', '.join(self.columns)}) to {self.parent}"


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()
    # A file with no header: its columns are col_0, col_1, ...
    positional: bool = False
    # A collection with no declared structure: it takes any other column too.
    is_open: bool = False
    # Those to declare. Describing a table does not ask for them: see `Table.foreign_keys`.
    foreign_keys: tuple[ForeignKey, ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def referring(self) -> list[tuple[str, ...]]:
        """The columns of each foreign key."""
        return [key.columns for key in self.foreign_keys]

    def __getitem__(self, name: str) -> Column:
        return self._by_name[name]

    def find(self, name: str) -> Column | None:
        match = name if name in self._by_name else match_name(name, self._by_name)
        if match is None:
            return Column(name, UNKNOWN) if self.is_open else None
        return self[match]

    def has_index(self, wanted: Index) -> bool:
        """One that serves as well counts, as does the primary key."""
        return any(
            set(index.columns[: None if wanted.unique else len(wanted.columns)]) == set(wanted.columns)
            for index in (Index(self.primary_key, unique=True), *self.indexes)
            if index.unique or not wanted.unique
        )


def match_name(name: str, names: Iterable[str]) -> str | None:
    """The exact name, else the only one that differs in letter case alone."""
    if isinstance(names, Collection) and name in names:
        return name
    folded = name.casefold()
    alike = [candidate for candidate in names if candidate.casefold() == folded]
    if name in alike:
        return name
    if len(alike) > 1:
        raise StepError(f"{name!r} could mean {' or '.join(map(repr, alike))}; spell it exactly")
    return alike[0] if alike else None


def suggest(name: str, names: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest one, else what there is."""
    known = {candidate.casefold(): candidate for candidate in names}
    if nearest := get_close_matches(name.casefold(), known, n=1):
        return f"did you mean {known[nearest[0]]!r}?"
    shown = ", ".join(list(known.values())[:20]) + (", ..." if len(known) > 20 else "")
    return f"choose from: {shown}" if known else "there are none"
