"""`where` and spans for a source that has no SQL of its own."""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Batch, Connector, Estimate, FilteringSource, Slice, Source, Unread, Version
from popetl.connectors.halves import few, misfits
from popetl.model import types
from popetl.model.errors import Misfit, StepError
from popetl.model.modes import Span
from popetl.model.schema import Column, Schema
from popetl.model.types import MOMENTS, DataType, Kind, Quirk
from popetl.steps.faults import Unfit, fault
from popetl.steps.halving import kept, rows_of, without
from popetl.values.convert import convert
from popetl.values.text import to_text

if TYPE_CHECKING:
    from popetl.transforms.expressions import Expression

_Test = Callable[[pa.RecordBatch], pa.Array]


def _comparable(data_type: DataType) -> DataType:
    """It must also hold a bound that came from another day's file."""
    if data_type.kind in (Kind.INTEGER, Kind.DECIMAL):
        return types.decimal(70, 30)
    if data_type.kind in MOMENTS:
        return types.timestamp(max(data_type.precision or 0, 6), zoned=data_type.zoned)
    return {Kind.FLOAT: types.DOUBLE, Kind.TIME: types.time()}.get(data_type.kind, types.TEXT)


def _positions(data: pa.RecordBatch, span: Span) -> pa.Array:
    values = data[span.column]
    try:
        return convert(values, span.type, _comparable(span.type))
    except Misfit as misfit:
        raise Unfit(misfit.row, misfit.reason, span.column, values) from None


def _bound(text: str, span: Span) -> pa.Scalar:
    try:
        return convert(pa.array([text]), span.type, _comparable(span.type), True)[0]
    except Misfit as misfit:
        raise StepError(f"the position {text!r} in the column {span.column!r} {misfit.reason}") from None


def lies_within(span: Span, data: pa.RecordBatch) -> pa.Array:
    if span.nulls:
        return data[span.column].is_null()
    values = _positions(data, span)
    limits = (
        (pc.greater_equal if span.includes_low else pc.greater, span.low),
        (pc.less_equal if span.includes_high else pc.less, span.high),
    )
    tests = (compare(values, _bound(text, span)) for compare, text in limits if text is not None)
    is_inside = reduce(pc.and_, tests, values.is_valid()).fill_null(False)
    return pc.or_(is_inside, values.is_null()) if span.with_nulls else is_inside


@dataclass(frozen=True)
class _FilteredSlice(Slice):
    whole: Slice
    condition: Expression | None
    spans: tuple[Span, ...]
    names: tuple[str, ...]
    max_rejects: int | None

    def batches(self, connector: Connector) -> Generator[Batch, None, None]:
        tests: list[_Test] = [self.condition.evaluate] if self.condition else []
        tests += (partial(lies_within, span) for span in self.spans)
        with closing(self.whole.batches(connector)) as batches:
            for batch in batches:
                for test in tests:
                    batch = self._passing(batch, test)
                yield replace(batch, data=batch.data.select(self.names))

    def _passing(self, batch: Batch, test: _Test) -> Batch:
        data, most = batch.data, self.max_rejects or 0
        try:
            return kept(batch, test(data)) if len(data) else batch
        except Misfit as first:
            found = few(misfits(lambda start, end: test(data[start:end]), len(data), first), most)
            if 0 < len(found) <= most:
                return self._passing(_unread(batch, found), test)
            if isinstance(first, Unfit):
                raise fault("the source", batch, first, first.column, first.values) from None
            raise fault("the source's where", batch, first) from None


def _unread(batch: Batch, found: Sequence[Misfit]) -> Batch:
    """Nothing can tell whether these rows are meant, so they must not be loaded by a retry."""
    rows = [misfit.row for misfit in found]
    unread = (
        Unread(
            batch.locate(misfit.row) if batch.locate else "",
            f"cannot be placed, as its value {misfit.reason}" if misfit.column else f"in the where {misfit.reason}",
            json.dumps(row, ensure_ascii=False, default=bytes.hex),
            misfit.column,
        )
        for misfit, row in zip(found, rows_of(batch.data, rows), strict=True)
    )
    return replace(without(batch, rows), unread=(*batch.unread, *unread))


@dataclass(frozen=True)
class FilteredSource(FilteringSource):
    whole: Source
    settled: Schema
    condition: Expression | None
    spans: tuple[Span, ...] = ()
    max_rejects: int | None = None

    scans_for_spans = shares_scans = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "serves_workers", self.whole.serves_workers)

    def schema(self) -> Schema:
        return self.settled

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        whole = self.whole.estimate(columns)
        return Estimate(whole.size) if self.condition or self.spans else whole

    def version(self) -> Version | None:
        return self.whole.version()

    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        names = tuple(column.name for column in columns)
        needed = [span.column for span in self.spans]
        needed += (column.name for column in self.condition.columns) if self.condition else ()
        read = [*columns, *(self.settled[name] for name in dict.fromkeys(needed) if name not in names)]
        slices = self.whole.cut(read, parts)
        if not self.condition and not self.spans:
            return slices
        return [_FilteredSlice(whole, self.condition, self.spans, names, self.max_rejects) for whole in slices]

    def within(self, span: Span) -> FilteredSource:
        return replace(self, spans=(*self.spans, span))

    def extreme(self, span: Span, connector: Connector, *, greatest: bool) -> str | None:
        pick = pc.max if greatest else pc.min
        found = [
            pick(_positions(batch.data, span))
            for part in self.within(span).cut([self.settled[span.column]], 1)
            for batch in part.batches(connector)
            if len(batch.data)
        ]
        if not found:
            return None
        own = replace(span.type, quirks=Quirk.NONE)
        bound: str = to_text(convert(pa.array([pick(pa.array(found))]), own, own))[0].as_py()
        return bound

    def close(self) -> None:
        self.whole.close()
