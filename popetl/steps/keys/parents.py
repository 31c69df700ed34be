"""The table that a `ref` names, and the lookup of its keys."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.sql import stage
from popetl.model import types
from popetl.model.errors import Misfit, StepError
from popetl.model.modes import VALID_TO, Span
from popetl.model.schema import Column, suggest
from popetl.model.types import DataType, Kind
from popetl.spec.keys import parent_of
from popetl.spec.steps import BlockedStep, Entry, MappingStep
from popetl.steps.context import RunContext
from popetl.steps.keys.finding import SortedKeys
from popetl.steps.keys.reading import structure_of, values_of
from popetl.steps.keys.spelling import joined, spelled
from popetl.values.arrow import each_once
from popetl.values.convert import convert
from popetl.values.text import to_text


class Parent:
    """Of one entry. A pickled copy has only what a lookup needs."""

    def __init__(self, child: MappingStep, entry: Entry, context: RunContext) -> None:
        assert entry.ref is not None
        step = parent_of(entry.ref, context.project)
        if isinstance(step, BlockedStep):
            raise StepError(f"{entry.place}: the parent {step.name!r} cannot be read: {step.problem}")
        self._step, self._place, self._context, self._stem = step, entry.place, context, _spill_stem(child, context)
        self.endpoint, self.label = step.final, str(step.final)
        structure = context.unmade.get(step.final.identity) or structure_of(step.final, context)
        if structure is None:
            raise StepError(f"{entry.place}: the parent {self.label} does not exist yet; run {step.name!r} first")
        self.structure = structure
        self.matched = [self._column(name, types.TEXT) for name, _ in entry.ref.pairs]
        self.key = self._key()

    def __getstate__(self) -> dict[str, Any]:
        return {"label": self.label, "matched": self.matched, "keys": self.keys}

    def _column(self, name: str, otherwise: DataType) -> Column:
        column = self.structure.find(name)
        if column is None:
            known = suggest(name, self.structure.names)
            raise StepError(f"{self._place}: the parent {self.label} has no column {name!r}; {known}")
        return replace(column, type=otherwise) if column.type.kind is Kind.UNKNOWN else column

    def _key(self) -> Column:
        step = self._step
        if made := next((entry for entry in step.entries if entry.id_from), None):
            return self._column(made.name, types.UUID)
        if step.seq:
            return self._column(step.seq.column, types.BIGINT)
        key = step.primary_key or self.structure.primary_key or (step.merge.keys if step.merge else ())
        if len(key) != 1:
            has = f"a key of {len(key)} columns" if key else "no key"
            cure = f'give {step.name!r} an "id", a "seq", or a "primary_key" of one column'
            raise StepError(f"{self._place}: the parent {self.label} has {has}; {cure}")
        return self._column(key[0], types.TEXT)

    def matching(self, columns: Sequence[tuple[pa.Array, DataType]]) -> pa.Array:
        """For each row one value, equal only where the parent's types would hold the same; NULL if all are."""
        forms = []
        for (values, held), column in zip(columns, self.matched, strict=True):
            if column.type.kind is not Kind.TEXT:
                values, held = convert(values, held, column.type, True), column.type
                if len(columns) == 1 and pa.types.is_integer(values.type):
                    return values
            forms.append(spelled(values, held, column.type))
        if len(forms) == 1:
            return forms[0]
        return pc.if_else(reduce(pc.or_, map(pc.is_valid, forms)), joined(forms), None)

    @cached_property
    def keys(self) -> SortedKeys:
        with closing(self._rows()) as rows:
            return SortedKeys(rows, self._stem)

    def _rows(self) -> Generator[pa.RecordBatch, None, None]:
        merge = self._step.merge
        closed = self.structure.find(VALID_TO) if merge and merge.history else None
        current = [Span(closed.name, closed.type, nulls=True)] if closed else []
        with closing(values_of(self.endpoint, [self.key, *self.matched], self._context, current)) as batches:
            for key, *matched in batches:
                try:
                    match, keys = self.matching(matched), convert(*key, self.key.type, True)
                except Misfit as misfit:
                    row = _listed([self.key, *self.matched], [key, *matched], misfit.row)
                    raise StepError(f"the parent {self.label}, at {row}, has a value that {misfit.reason}") from None
                keys = keys if pa.types.is_integer(keys.type) else to_text(keys)
                yield pa.record_batch({"match": match, "key": keys}).drop_null()


@dataclass(frozen=True)
class Lookup:
    parent: Parent
    # The source's, in the order of the parent's `matched`.
    columns: Sequence[Column]

    def evaluate(self, data: pa.RecordBatch) -> pa.Array:
        parent, given = self.parent, [(data[column.name], column.type) for column in self.columns]
        sought = None
        try:
            sought = parent.matching(given)
            return each_once(parent.keys.find, sought)
        except Misfit as misfit:
            # No row can have a value that its column cannot hold.
            rows, values = "no row" if sought is None else misfit.reason, _listed(parent.matched, given, misfit.row)
            raise Misfit(misfit.row, f"refers to {values}, which {rows} of {parent.label} has") from None


def _listed(columns: Sequence[Column], values: Sequence[tuple[pa.Array, DataType]], row: int) -> str:
    return stage.spelled(columns, [to_text(array[row : row + 1])[0].as_py() for array, _ in values])


def _spill_stem(child: MappingStep, context: RunContext) -> Path:
    digest = hashlib.sha256(repr(child.final.identity).encode()).hexdigest()[:16]
    return context.settings.state_dir / f"parents-{digest}-"


def sweep_parents(child: MappingStep, context: RunContext) -> None:
    """Removes the keys that a dead run left on disk. Called under the child's lock."""
    stem = _spill_stem(child, context)
    for folder in stem.parent.glob(f"{stem.name}*"):
        shutil.rmtree(folder, ignore_errors=True)
