"""`inc`: which rows are new, and the position that they leave."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal, localcontext
from typing import Any

import pyarrow as pa

from popetl.connectors.base import Connector
from popetl.model import types
from popetl.model.errors import Misfit, StepError
from popetl.model.modes import Span
from popetl.model.schema import Column
from popetl.model.state import Position, TargetState
from popetl.model.types import MOMENTS, NUMBERS, Kind, Quirk
from popetl.spec.steps import MappingStep
from popetl.steps.endpoints import with_params
from popetl.steps.loader.edges import Edge
from popetl.steps.plan import Plan
from popetl.values.convert import convert

_UNORDERED = (Kind.BOOLEAN, Kind.JSON, Kind.OTHER, Kind.UUID, Kind.BINARY)


def source_identity(step: MappingStep, params: Mapping[str, Any]) -> str:
    """Another where or query gives other rows, which an old position would skip."""
    assert step.source is not None
    source = with_params(step.source, params)
    sql = source.query + source.where
    return str(source) + (f" {hashlib.sha256(sql.strip().encode()).hexdigest()[:16]}" if sql else "")


def stored_position(step: MappingStep, state: TargetState, source: str, others: Sequence[str]) -> Position | None:
    """A step that has a name of its own keeps its position when its source is written otherwise."""
    by_source = (position for position in state.positions if position.source == source)
    by_name = (p for p in state.positions if step.named and p.step == step.name and p.source not in others)
    return next(by_source, None) or next(by_name, None)


class Increment:
    def __init__(self, step: MappingStep, plan: Plan, source: str, old: Position | None, *, merges: bool) -> None:
        assert step.inc is not None
        self._inc = step.inc
        self._plan = plan
        self._merges = merges
        column = plan.cursor(step.inc.column)
        if column.type.kind in _UNORDERED:
            raise StepError(f'"inc" needs a column of dates, numbers or text, and {column.name!r} is {column.type}')
        self._all = Span(column.name, column.type)
        self._start = step.inc.start and _start(step.inc.start, column)
        self._old = old or Position(source, "", column.name, None)
        if self._old.column.casefold() != column.name.casefold():
            raise StepError(
                f"the stored position is in the column {self._old.column!r}, not {column.name!r}; "
                "load once with --full-refresh"
            )
        self.digested = self._digest_columns()
        self._new = replace(self._old, source=source, step=step.name * step.named, digest_columns=self.digested)
        self._ties: Edge | None = None
        self._nulls = self._edge(self._old.nulls)

    def _digest_columns(self) -> tuple[str, ...]:
        """A merge must see a changed row as new; anything else would then add it twice."""
        schema, old = self._plan.schema, self._old.digest_columns
        read = tuple(sorted(column.name for column in self._plan.source_columns(self._all.column)))
        if self._merges:
            return read
        if not set(old) <= set(schema.names):
            raise StepError(
                f"the source has lost the column {min(set(old) - set(schema.names))!r}, by which loaded rows "
                'were known; load once with --full-refresh, or add a "merge"'
            )
        return old or schema.primary_key or read

    def _edge(self, stored: str) -> Edge:
        known = stored if self._old.digest_columns == self.digested else ""
        return Edge([self._plan.schema[name] for name in self.digested], known, keeps_absent=not self._merges)

    def spans(self, reading: Connector) -> list[tuple[Span, Edge | None]]:
        """What to read, in order. The upper end is fixed first, so no row can slip in behind the position."""
        last = self._old.value
        beyond = replace(self._all, low=self._start if last is None else last, includes_low=last is None)
        greatest = self._plan.source.extreme(beyond, reading, greatest=True)
        self._new = replace(self._new, value=last if greatest is None else greatest)
        spans: list[tuple[Span, Edge | None]] = []
        if last is not None and self._inc.lookback is not None:
            self._ties = self._edge("")
            low = _earlier(last, self._inc.lookback, self._all)
            spans.append((replace(self._all, low=low, high=last), None))
        elif last is not None:
            self._ties = self._edge(self._old.ties)
        if last is not None:
            spans.append((self._at(last), self._ties))
        if greatest is not None:
            self._ties = self._edge("")
            spans += (replace(beyond, high=greatest), None), (self._at(greatest), self._ties)
        if self._plan.schema[self._all.column].nullable:
            spans.append((replace(self._all, nulls=True), self._nulls))
        return spans

    @property
    def floor(self) -> Span | None:
        """`lookback` does not reach behind `start`."""
        return replace(self._all, low=self._start) if self._start and self._inc.lookback is not None else None

    def _at(self, value: str) -> Span:
        return replace(self._all, low=value, high=value, includes_high=True)

    def position(self) -> Position:
        """Once the spans have been read."""
        return replace(self._new, ties=self._ties.stored() if self._ties else "", nulls=self._nulls.stored())


def _start(written: str, column: Column) -> str:
    data_type = column.type
    if data_type.kind in MOMENTS:
        written = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", written)
        if data_type.zoned and not re.search(r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$", written):
            written += " 00:00:00" * (len(written) == 10) + "+00:00"
    wide = types.decimal() if data_type.kind in NUMBERS else replace(data_type, precision=9, quirks=Quirk.EXTREMES)
    try:
        if data_type.kind is not Kind.TEXT:
            convert(pa.array([written]), types.TEXT, wide, True)
    except Misfit as misfit:
        raise StepError(f'the "start" of "inc", {written!r}, {misfit.reason}') from None
    return written


def _earlier(position: str, lookback: timedelta | Decimal, span: Span) -> str | None:
    """None: before any value."""
    try:
        if isinstance(lookback, Decimal):
            with localcontext(prec=100):
                return format(Decimal(position) - lookback, "f")
        moment = datetime.fromisoformat(position) - lookback
    except OverflowError:
        return None
    except (ArithmeticError, ValueError):
        cure = 'a time such as "10m" for dates, and a number for numbers'
        raise StepError(f'"lookback" cannot go back from {position!r} in {span.column!r}; give {cure}') from None
    if span.type.kind in NUMBERS or position.isdecimal():
        raise StepError(f'{span.column!r} holds numbers, so "lookback" must be a number too')
    # Where dates are text, the bound must be spelled as they are.
    return moment.isoformat(position[10]) if len(position) > 10 else date.isoformat(moment.date())
