"""What a copy has carried over, and what it has not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from popetl.connectors.base.inventory import AUTO_INCREMENT, Extra, Relation
from popetl.model.results import RunResult
from popetl.model.schema import Column, Schema
from popetl.model.types import Kind
from popetl.model.wording import counted
from popetl.steps.copying.table import TableCopy

_UNLISTED = "triggers, checks, routines, grants and special indexes"


@dataclass
class CopyResult(RunResult):
    # Names, under headings such as "views".
    not_copied: dict[str, list[str]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "not_copied": self.not_copied}


def not_copied(
    copies: Sequence[TableCopy], others: Sequence[Relation] | None, extras: Sequence[Extra] | None
) -> dict[str, list[str]]:
    """`others` are the relations that were passed over; None if the user has picked tables."""
    loaded = {(c.pair.relation.schema, c.pair.relation.name): c for c in copies if c.is_loaded}
    found = [("tables that failed", copy.pair.name) for copy in copies if not copy.is_loaded]
    for other in others or ():
        found.append(("tables in other schemas" if other.kind == "table" else f"{other.kind}s", str(other)))
    for extra in extras or ():
        if copy := loaded.get((extra.schema, extra.table)):
            found.append((extra.kind, copy.pair.name + f".{extra.name}" * bool(extra.name)))
        elif not extra.table and others is not None:
            found.append((extra.kind, extra.name))
    counters = {name for kind, name in found if kind == AUTO_INCREMENT}
    for copy in loaded.values():
        found += (*_of_keys(copy), *_of_columns(copy, counters))
    found += [(_UNLISTED, "any that there are, as they could not be listed")] * (extras is None)
    headed: dict[str, list[str]] = {}
    for kind, name in sorted(set(found)):
        headed.setdefault(kind, []).append(name)
    return headed


def _of_keys(copy: TableCopy) -> Iterator[tuple[str, str]]:
    def named(columns: Sequence[str]) -> str:
        return f"{copy.pair.name} ({', '.join(columns)})"

    if copy.schema.primary_key and not _has_key(copy):
        yield "primary keys", named(copy.schema.primary_key)
    yield from (("indexes", named(index.columns)) for index in copy.missing_indexes())
    for key in copy.parents:
        if key not in copy.links:
            yield "foreign keys", f"{named(key.columns)} to {'.'.join(filter(None, (key.parent_schema, key.parent)))}"
        elif lost := [action for action in key.actions if action not in copy.links[key].actions]:
            yield "key options", f"{named(key.columns)} {' '.join(lost)}"


def _has_key(copy: TableCopy) -> bool:
    keys = ({name.casefold() for name in schema.primary_key} for schema in (copy.schema, copy.structure or Schema(())))
    return bool(copy.schema.primary_key) and next(keys) == next(keys)


def _of_columns(copy: TableCopy, counters: set[str]) -> Iterator[tuple[str, str]]:
    for column in copy.schema.columns:
        name, kept = f"{copy.pair.name}.{column.name}", copy.structure.find(column.name) if copy.structure else None
        if (column.has_default or column.generated) and not (kept and kept.has_default):
            is_counter = name in counters or (copy.schema.primary_key == (column.name,) and _is_whole(column))
            yield AUTO_INCREMENT if is_counter else "formulas of columns" if column.generated else "defaults", name
        is_text = column.type.kind in (Kind.TEXT, Kind.UNKNOWN)
        if kept and kept.type.kind is Kind.TEXT and (not is_text or column.type.choices != kept.type.choices):
            yield "types, which became text", f"{name} ({column.type})"
        if kept and column.type.kind is Kind.UNKNOWN and column.type.dialect and kept.type.kind is not Kind.UNKNOWN:
            yield "columns of any type, whose values now share one", f"{name} ({kept.type})"


def _is_whole(column: Column) -> bool:
    return column.type.kind is Kind.INTEGER or column.type.scale == 0


def summary(copies: Sequence[TableCopy], result: CopyResult, *, verified: bool) -> str:
    loaded = [copy for copy in copies if copy.is_loaded]
    counts = {
        ("primary key",): sum(map(_has_key, loaded)),
        ("index", "indexes"): sum(len({*copy.schema.indexes} - {*copy.missing_indexes()}) for copy in loaded),
        ("foreign key",): sum(len(copy.links) for copy in loaded),
    }
    keys = "".join(f", {counted(count, *what)}" for what, count in counts.items() if count)
    rows = sum(step.rows_read for step, copy in zip(result.steps, copies, strict=True) if copy.is_loaded)
    proof = "; each value is verified" * (verified and result.ok)
    lines = [f"Copied {len(loaded):,} of {counted(len(copies), 'table')}: {counted(rows, 'row')}{keys}{proof}"]
    for step in result.steps:
        notes = (note for table in step.tables if table["action"] == "archive" for note in table["notes"])
        lines += (f"{step.name} differed, so {note}" for note in notes if note.startswith("the old table"))
    lines += ["Not carried over:"] * bool(result.not_copied)
    lines += (f"  {kind}: {', '.join(names)}" for kind, names in result.not_copied.items())
    return "\n".join(lines)
