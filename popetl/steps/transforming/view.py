"""A source's columns as its transforms leave them, for the mapping to be planned on."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from popetl.connectors.base import Slice, Source
from popetl.connectors.columnar import column_of
from popetl.dialects.base import Dialect
from popetl.model import types
from popetl.model.errors import Misfit, StepError
from popetl.model.schema import Column, Schema, match_name, suggest
from popetl.model.types import DataType, Kind, Quirk
from popetl.spec.steps import MappingStep
from popetl.steps.plan import unambiguous
from popetl.steps.transforming.chain import Transforms
from popetl.steps.transforming.stages import BatchStage, Feed, RowStage, Stage, untouched
from popetl.usercode.signatures import BatchTransform, Input, RowTransform, Transform
from popetl.values.arrow import arrow_type

Hints = Mapping[str, DataType | None]
# By the source's columns: the types that they are bound for, and whether the mapping declares them.
Bounds = Mapping[str, tuple[DataType, bool]]


class _Trial(NamedTuple):
    """A batch transform's call with no rows."""

    feeds: tuple[Feed, ...]
    asked: Hints
    given: pa.RecordBatch
    result: pa.RecordBatch

    def keeps_type(self, name: str) -> bool:
        return name in self.result.schema.names and self.result[name].type == self.given[name].type


class View(Source):
    """It has no rows."""

    def __init__(self, step: MappingStep, source: Source, bounds: Bounds, spelled: Collection[str] = ()) -> None:
        """The `spelled` columns keep their bounds also on their way to a later batch transform."""
        self._spelled = spelled
        self._step = step
        self._source = source
        self._own = source.schema()
        self._columns = {column.name: column for column in self._own.columns}
        self._made: set[str] = set()
        # Of those, the ones whose types follow from today's values.
        self._open: set[str] = set()
        self._read: dict[str, None] = {}
        self._asked: Hints = {}
        # For the source's untyped columns: what the transforms and the mapping have agreed on.
        self.hints: Hints = {}
        self._stages: list[Stage] = []
        # The source's columns that are read as text.
        self._texts: set[str] = set()
        for at, transform in enumerate(step.transforms, 1):
            if isinstance(transform, BatchTransform):
                self._stages.append(self._batch_stage(transform, self._ahead(bounds, step.transforms[at:])))
            elif isinstance(transform, RowTransform):
                self._stages.append(self._row_stage(transform))
        self.warnings = source.warnings

    @property
    def transforms(self) -> Transforms:
        """Once it is settled. Only text has a spelling to keep, and the others would be converted twice."""
        stages = (replace(s, passing=s.passing & self._texts) if isinstance(s, BatchStage) else s for s in self._stages)
        return Transforms(tuple(stages), tuple(self._read), frozenset(self._made))

    def schema(self) -> Schema:
        columns = (replace(c, type=types.UNKNOWN) if c.name in self._open else c for c in self._columns.values())
        return Schema(tuple(columns), positional=self._own.positional)

    def expect(self, stored: Mapping[str, DataType], dialect: Dialect, *, keeps_rows: bool) -> None:
        copied = {name: held for name, held in stored.items() if name not in self._made and name not in self._read}
        self._source.expect(copied, dialect, keeps_rows=keeps_rows)

    def settle(self, hints: Hints) -> Schema:
        self.hints = _agreed(self._asked, {name: hint for name, hint in hints.items() if self._is_untyped(name)})
        own = self._source.settle(self.hints)
        self._texts = {column.name for column in own.columns if column.type.kind is Kind.TEXT}
        return replace(self.schema(), columns=tuple(self._column(name, own) for name in self._columns))

    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        return []

    def gives_text(self, name: str) -> bool:
        return name in self._columns and self._columns[name].type.kind in (Kind.TEXT, Kind.UNKNOWN)

    def _column(self, name: str, own: Schema) -> Column:
        return self._columns[name] if name in self._made else own[name]

    def _is_untyped(self, name: str) -> bool:
        return name not in self._made and self._columns[name].type.kind is Kind.UNKNOWN

    def _found(self, transform: Transform) -> list[Input]:
        """Each with its column as the source spells it."""
        found = []
        for given in transform.inputs if transform.inputs is not None else map(Input, self._columns):
            if (name := match_name(given.column, self._columns)) is not None:
                found.append(replace(given, column=name))
            elif not given.is_optional:
                cure = '; inputs=["its name"] gives a parameter another column' * (given.parameter == given.column)
                raise StepError(
                    f"{self._step.place}: {transform.code} reads the column {given.column!r}, which it does not get "
                    f"from {self._step.source}; {suggest(given.column, self._columns)}{cure}"
                )
        return found

    def _feeds(self, inputs: Sequence[Input], bounds: Bounds) -> tuple[tuple[Feed, ...], Hints]:
        asked = self._asked
        for given in inputs:
            if self._is_untyped(given.column):
                asked = _agreed(asked, {given.column: given.type or bounds.get(given.column, (None,))[0]})
        own, feeds = self._source.settle(asked), []
        for given in inputs:
            column, wanted, is_declared = unambiguous(self._column(given.column, own)), given.type, True
            # Other than text, the source has told the type after all.
            if given.column in bounds and column.type.kind is Kind.TEXT:
                wanted, is_declared = bounds[given.column]
            feeds.append(Feed(column, wanted, is_declared, given.parameter or column.name))
        return tuple(feeds), asked

    def _take(self, feeds: Sequence[Feed], asked: Hints) -> None:
        self._asked = asked
        self._read |= dict.fromkeys(feed.column.name for feed in feeds if feed.column.name not in self._made)

    def _ahead(self, bounds: Bounds, later: Sequence[Transform]) -> Bounds:
        """Of the columns that these transforms leave alone, or read only as text."""
        rows = [transform for transform in later if isinstance(transform, RowTransform)]
        read = [given for transform in rows for given in transform.inputs or ()]
        used = {given.column.casefold() for given in read}
        texts = used - {given.column.casefold() for given in read if given.type != types.TEXT}
        used |= {column.name.casefold() for transform in rows for column in transform.outputs}
        alone = {name: bound for name, bound in bounds.items() if name.casefold() not in used}
        if len(rows) < len(later):
            return {name: bound for name, bound in alone.items() if name in self._spelled}
        return alone | {name: (types.TEXT, False) for name in self._columns if name.casefold() in texts}

    def _row_stage(self, transform: RowTransform) -> Stage:
        feeds, asked = self._feeds(self._found(transform), {})
        self._take(feeds, asked)
        outputs = {match_name(column.name, self._columns) or column.name: column for column in transform.outputs}
        outputs = {name: replace(column, name=name) for name, column in outputs.items()}
        self._columns |= outputs
        self._made.update(outputs)
        self._open.difference_update(outputs)
        return RowStage(transform, feeds, tuple(outputs.values()))

    def _batch_stage(self, transform: BatchTransform, bounds: Bounds) -> Stage:
        """It is called with no rows, to learn its columns."""
        inputs = self._found(transform)
        typed = {column.name for column in transform.outputs if column.type.kind is not Kind.UNKNOWN}
        plain = {given.column for given in inputs if given.type is None}
        varies = any(name in self._open or self._is_untyped(name) for name in plain)
        plain -= typed
        bounds = {name: bound for name, bound in bounds.items() if name in plain and self._is_untyped(name)}
        feeds, asked, given, result = self._best_trial(transform, inputs, bounds)
        same = plain.intersection(untouched(given, result))
        self._take(feeds, asked)
        # All but those that are read for their target go on in their own types.
        passing = {f.name: f.column for f in feeds if f.name in same and f.type.kind is f.column.type.kind}
        outputs = self._outputs(transform, feeds, result, same) | passing
        changed = outputs.keys() - same
        self._made = (self._made & same) | changed
        self._open = (self._open & same) | (changed - typed if varies else set())
        self._columns = {name: self._columns[name] if name in same else outputs[name] for name in outputs}
        return BatchStage(transform, feeds, tuple(outputs.values()), frozenset(passing))

    def _best_trial(self, transform: BatchTransform, inputs: Sequence[Input], bounds: Bounds) -> _Trial:
        """An untyped column that it hands on untouched is read for its target, which saves a pass over the source."""
        used = dict(bounds)
        while True:
            best = self._trial(transform, inputs, used)
            if (same := set(untouched(best.given, best.result))).issuperset(used):
                break
            used = {name: bound for name, bound in used.items() if name in same}
        # One that it only filters or sorts comes back in whichever type it is given, so as text it keeps its spelling.
        for name, bound in bounds.items():
            if name not in used and bound[0].kind is Kind.TEXT and best.keeps_type(name):
                trial = self._trial(transform, inputs, {**used, name: bound})
                if trial.keeps_type(name):
                    best, used[name] = trial, bound
        return best

    def _trial(self, transform: BatchTransform, inputs: Sequence[Input], bounds: Bounds) -> _Trial:
        feeds, asked = self._feeds(inputs, bounds)
        feeds = tuple(map(_widened, feeds))
        given = pa.record_batch([_no_values(feed.type) for feed in feeds], [feed.name for feed in feeds])
        try:
            return _Trial(feeds, asked, given, BatchStage(transform, feeds, ()).call(given))
        except Misfit as failure:
            if bounds or (transform.outputs and all(c.type.kind is not Kind.UNKNOWN for c in transform.outputs)):
                return _Trial(feeds, asked, given, pa.record_batch([]))
            columns = ", ".join(f"{field.name}: {field.type}" for field in given.schema)
            raise StepError(
                f"{self._step.place}: a batch transform is first given no rows, to learn the columns that it returns, "
                f"unless outputs={{name: type}} gives them all. That batch ({columns:.500}) {failure.reason}"
            ) from None

    def _outputs(
        self, transform: BatchTransform, feeds: Sequence[Feed], result: pa.RecordBatch, same: Collection[str]
    ) -> dict[str, Column]:
        given, found = {feed.name: feed.type for feed in feeds}, {}
        for field in result.schema:
            data_type = given.get(field.name)
            if data_type is None or arrow_type(data_type) != field.type:
                data_type = types.UNKNOWN if pa.types.is_null(field.type) else column_of(field).type
            elif field.name not in same:
                data_type = _changed(data_type)
            found[field.name] = data_type
        for column in transform.outputs:
            if column.name not in found or column.type.kind is not Kind.UNKNOWN:
                found[column.name] = _changed(column.type)
        unknown = next((name for name, data_type in found.items() if data_type.kind is Kind.UNKNOWN), None)
        if unknown or not found:
            lacking = f"type for {unknown!r}" if unknown else "columns"
            raise StepError(
                f"{self._step.place}: what {transform.code} returns for a batch with no rows has no {lacking}; "
                f"declare its columns, as in outputs={{{unknown or 'name'!r}: str}}, or int, Decimal or the like"
            )
        return {name: Column(name, data_type) for name, data_type in found.items()}


def _widened(feed: Feed) -> Feed:
    """Arrow's sums wrap around in silence."""
    arrow = arrow_type(feed.type)
    is_narrow = feed.wanted is None and pa.types.is_integer(arrow) and arrow.bit_width < 64
    return replace(feed, wanted=types.BIGINT) if is_narrow else feed


def _changed(data_type: DataType) -> DataType:
    """It is still a UUID, say, but nothing vouches for its values any more."""
    if data_type.kind is Kind.OTHER:
        return data_type
    loose = {Kind.TEXT: types.TEXT, Kind.BINARY: types.BINARY, Kind.JSON: types.JSON.with_quirks(Quirk.UNCHECKED)}
    return loose.get(data_type.kind) or replace(data_type, native="", dialect="")


def _no_values(data_type: DataType) -> pa.Array:
    """Its offset tells it from any array that Arrow calculates."""
    return pa.nulls(2, arrow_type(data_type))[1:1]


def _agreed(earlier: Hints, later: Hints) -> Hints:
    """Text keeps the spelling, so it wins. Next comes None, which asks for the type that the values have."""

    def weight(hint: DataType | None) -> int:
        return 1 if hint is None else 2 * (hint.kind is Kind.TEXT)

    return {**earlier, **{name: max(hint, earlier.get(name, hint), key=weight) for name, hint in later.items()}}
