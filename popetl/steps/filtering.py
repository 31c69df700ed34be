"""`where` and spans for a source that has no SQL of its own."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Batch, Connector, Estimate, FilteringSource, Slice, Source, Version
from popetl.model import types
from popetl.model.errors import Misfit, StepError
from popetl.model.modes import Span
from popetl.model.schema import Column, Schema
from popetl.model.types import MOMENTS, DataType, Kind, Quirk
from popetl.steps.faults import fault
from popetl.values.convert import convert
from popetl.values.text import to_text

if TYPE_CHECKING:
    from popetl.transform.expressions import Expression


def kept(batch: Batch, mask: pa.Array) -> Batch:
    """Its rows still know where they stood."""
    rows = pc.indices_nonzero(mask.fill_null(False))
    if len(rows) == len(batch.data):
        return batch
    return replace(batch, data=batch.data.take(rows), locate=batch.locate and partial(_locate, batch.locate, rows))


def _locate(locate: Callable[[int], str], rows: pa.Array, row: int) -> str:
    return locate(rows[row].as_py())


def _comparable(data_type: DataType) -> DataType:
    """It must also hold a bound that came from another day's file."""
    if data_type.kind in (Kind.INTEGER, Kind.DECIMAL):
        return types.decimal(70, 30)
    if data_type.kind in MOMENTS:
        return types.timestamp(max(data_type.precision or 0, 6), zoned=data_type.zoned)
    return {Kind.FLOAT: types.DOUBLE, Kind.TIME: types.time()}.get(data_type.kind, types.TEXT)


def _positions(batch: Batch, span: Span) -> pa.Array:
    values = batch.data[span.column]
    try:
        return convert(values, span.type, _comparable(span.type))
    except Misfit as misfit:
        raise fault("the source", batch, misfit, span.column, values) from None


def _bound(text: str, span: Span) -> pa.Scalar:
    try:
        return convert(pa.array([text]), span.type, _comparable(span.type), True)[0]
    except Misfit as misfit:
        raise StepError(f"the position {text!r} in the column {span.column!r} {misfit.reason}") from None


def _within(batch: Batch, span: Span) -> pa.Array:
    if span.nulls:
        return batch.data[span.column].is_null()
    values = _positions(batch, span)
    limits = (
        (pc.greater_equal if span.includes_low else pc.greater, span.low),
        (pc.less_equal if span.includes_high else pc.less, span.high),
    )
    tests = (compare(values, _bound(text, span)) for compare, text in limits if text is not None)
    return reduce(pc.and_, tests, values.is_valid())


@dataclass(frozen=True)
class _FilteredSlice(Slice):
    whole: Slice
    condition: Expression | None
    spans: tuple[Span, ...]
    names: tuple[str, ...]

    def batches(self, connector: Connector) -> Generator[Batch, None, None]:
        with closing(self.whole.batches(connector)) as batches:
            for batch in batches:
                if self.condition and len(batch.data):
                    try:
                        batch = kept(batch, self.condition.evaluate(batch.data))
                    except Misfit as misfit:
                        raise fault("the source's where", batch, misfit) from None
                for span in self.spans:
                    batch = kept(batch, _within(batch, span))
                yield replace(batch, data=batch.data.select(self.names))


@dataclass(frozen=True)
class FilteredSource(FilteringSource):
    whole: Source
    settled: Schema
    condition: Expression | None
    spans: tuple[Span, ...] = ()

    scans_for_spans = True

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
        return [_FilteredSlice(whole, self.condition, self.spans, names) for whole in slices]

    def within(self, span: Span) -> FilteredSource:
        return replace(self, spans=(*self.spans, span))

    def extreme(self, span: Span, connector: Connector, *, greatest: bool) -> str | None:
        pick = pc.max if greatest else pc.min
        found = [
            pick(_positions(batch, span))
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
