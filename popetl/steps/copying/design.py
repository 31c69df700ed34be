"""How a copy's table is made, and when one that exists is another's."""

from __future__ import annotations

from dataclasses import dataclass, replace

from popetl.dialects.base import Dialect
from popetl.model.schema import ForeignKey, Schema
from popetl.model.types import Kind
from popetl.spec.steps import MappingStep


@dataclass(frozen=True, eq=False, kw_only=True)
class CopyStep(MappingStep):
    # The source's, which are to be added after the rows.
    foreign_keys: tuple[ForeignKey, ...] = ()
    replaces_rows: bool = True

    @property
    def may_be_empty(self) -> bool:
        """Most databases have empty tables, and the copy of one needs a warning only if it takes the place of rows."""
        return not self.replaces_rows


def designed_for(step: MappingStep, wanted: Schema, dialect: Dialect) -> Schema:
    """A copy's columns suit the indexes and foreign keys, which it does not have yet."""
    if not isinstance(step, CopyStep):
        return dialect.design(wanted)
    designed = dialect.design(replace(wanted, foreign_keys=step.foreign_keys))
    at_once = (
        index
        for index in designed.indexes
        if index.unique and dialect.collates_keys and any(designed[c].type.kind is Kind.TEXT for c in index.columns)
    )
    return replace(designed, indexes=tuple(at_once), foreign_keys=())


def surplus(step: MappingStep, existing: Schema, wanted: Schema) -> list[str]:
    """A copy would lose these columns' values with the old rows, and no mapping has said that it may."""
    if not isinstance(step, CopyStep) or step.append:
        return []
    others = (name for name in existing.names if not wanted.find(name) and not (existing.is_open and name == "_id"))
    return [f"the source has no column {name!r}" for name in others]
