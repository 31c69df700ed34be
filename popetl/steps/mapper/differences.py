"""How a table differs from what its mapping asks for, and what it can become in place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from popetl.dialects.base import Dialect
from popetl.dialects.capacity import holds, same, widest
from popetl.model.schema import Column, ForeignKey, Index, Schema
from popetl.model.types import DataType, Kind
from popetl.steps.keys.linking import lacking


@dataclass
class Differences:
    # The table with added and widened columns, added indexes, and the foreign keys to add.
    evolved: Schema
    # The table must change for these, and can.
    additive: list[str] = field(default_factory=list)
    # It must change, and cannot without losing something.
    destructive: list[str] = field(default_factory=list)
    # It holds every value as it is.
    harmless: list[str] = field(default_factory=list)
    # Missing indexes and foreign keys, which any table can take as it is.
    indexes: list[str] = field(default_factory=list)

    @property
    def structural(self) -> list[str]:
        return [*self.destructive, *self.additive, *self.harmless]


def compare(
    existing: Schema, declared: Sequence[ForeignKey], wanted: Schema, dialect: Dialect, *, key_is_written: bool
) -> Differences:
    found = Differences(existing)
    columns = {column.name: column for column in existing.columns}
    own_names = {}
    links = tuple(lacking(wanted.foreign_keys, existing, declared))
    for column in wanted.columns:
        old = existing.find(column.name)
        own_names[column.name] = (old or column).name
        if old is None:
            found.additive.append(f"the column {column.name!r} ({column.type}) is missing")
            columns[column.name] = replace(column, nullable=True)
        elif not (old.generated or existing.is_open):
            if (column.name,) in wanted.referring and not any(old.name in link.columns for link in links):
                # A declared key has its parent's character set, and so holds all that it can be given.
                column = replace(column, type=replace(column.type, unicode=old.type.unicode))
            columns[old.name] = _compare_column(old, column, old.name in existing.primary_key, dialect, found)
    key = [own_names[name] for name in wanted.primary_key]
    if key and set(key) != set(existing.primary_key) and not existing.is_open:
        now = f"({', '.join(existing.primary_key)})" if existing.primary_key else "missing"
        note = f"the primary key is {now}, not ({', '.join(key)})"
        (found.destructive if key_is_written else found.harmless).append(note)
    indexes = [Index(tuple(own_names[name] for name in index.columns), index.unique) for index in wanted.indexes]
    if existing.is_open and key:
        indexes.append(Index(tuple(key), unique=key_is_written))
    missing = [index for index in indexes if not existing.has_index(index)]
    found.indexes = [f"the index on ({', '.join(index.columns)}) is missing" for index in missing]
    found.indexes += (f"{link} is missing" for link in links)
    found.destructive += (
        f"the column {link.columns[0]!r} refers to {other.parent}, not {link.parent}"
        for link in links
        for other in declared
        if other.columns == link.columns and other.parent != link.parent
    )
    found.evolved = replace(
        existing, columns=tuple(columns.values()), indexes=(*existing.indexes, *missing), foreign_keys=links
    )
    return found


def _compare_column(old: Column, new: Column, is_key: bool, dialect: Dialect, found: Differences) -> Column:
    """The very same object, unless the column has to change."""
    evolved, note = old, f"the column {old.name!r} is {old.type}, not {new.type}"
    if old.type.kind is Kind.UNKNOWN:
        pass  # it takes any value
    elif holds(old.type, new.type):
        found.harmless += [note] * (not same(old.type, new.type))
    elif wider := widened(old.type, new.type, dialect):
        found.additive.append(note)
        evolved = replace(old, type=wider)
    else:
        found.destructive.append(note)
    if new.nullable and not old.nullable and not is_key:
        found.additive.append(f"the column {old.name!r} is NOT NULL, and its source is not")
        evolved = replace(evolved, nullable=True)
    elif old.nullable and not new.nullable and not is_key:
        found.harmless.append(f"the column {old.name!r} is not NOT NULL")
    return evolved


def widened(old: DataType, new: DataType, dialect: Dialect) -> DataType | None:
    both = widest(old, new)
    chosen = both and dialect.choose(both)
    # Text holds anything, but those who query the column would not call that widening.
    return None if chosen is None or (chosen.kind is Kind.TEXT and old.kind is not Kind.TEXT) else chosen
