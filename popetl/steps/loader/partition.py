"""`partition`: a slice for each period, and the window that a load replaces."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta
from itertools import pairwise

from popetl.connectors.base import Connector, FilteringSource
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.modes import Partition, Span
from popetl.model.schema import Column
from popetl.model.types import MOMENTS, DataType
from popetl.steps.loader.cursor import DATED
from popetl.steps.plan import Plan

# Past this, a slice takes several periods.
_MOST_SLICES = 400


class Periods:
    def __init__(self, partition: Partition, plan: Plan, reading: Connector, today: date) -> None:
        self._period = partition.period
        self._plan = plan
        self._reading = reading
        column = plan.cursors[partition.column]
        self._all = Span(column.name, column.type)
        # Text and numbers show by a value how they spell a day.
        self._sample = "" if column.type.kind in MOMENTS else self._extreme(plan.source, greatest=True)
        self._first: date | None = None
        if isinstance(partition.start, str):
            self._first = date.fromisoformat(partition.start)
        elif partition.start is not None:
            self._first = self._beginning(max(self._number(today) + partition.start, self._number(date.min)))
        if self._sample and not DATED.fullmatch(self._sample):
            raise StepError(
                f'"partition" needs dates, as 2026-01-31 or 20260131, and {column.name!r} holds {self._sample!r:.80}'
            )

    def _extreme(self, source: FilteringSource, *, greatest: bool) -> str:
        return source.extreme(self._all, self._reading, greatest=greatest) or ""

    def _number(self, day: date) -> int:
        return {"d": day.toordinal(), "m": day.year * 12 + day.month - 1, "y": day.year}[self._period]

    def _beginning(self, number: int) -> date:
        if self._period == "d":
            return date.min + timedelta(number - 1)
        return date(number // 12, number % 12 + 1, 1) if self._period == "m" else date(number, 1, 1)

    def _spelled(self, day: date, data_type: DataType) -> str:
        if data_type.kind not in MOMENTS and self._sample.isdecimal():
            return day.isoformat().replace("-", "").ljust(len(self._sample), "0")
        return day.isoformat() + " 00:00:00+00:00" * data_type.zoned

    @property
    def _is_unknown(self) -> bool:
        return self._all.type.kind not in MOMENTS and not self._sample

    def window(self) -> Span | None:
        """In the source."""
        if self._first is None or self._is_unknown:
            return None if self._first is None else self._all
        return replace(self._all, low=self._spelled(self._first, self._all.type))

    def window_in(self, stored: dict[str, Column], writing: Connector, target: Endpoint) -> Span | None:
        """In the target, whose columns `stored` gives by the fields' names."""
        if self._first is None:
            return None
        for field in self._plan.fields:
            column = stored.get(field.name) if field.source and field.source.name == self._all.column else None
            if column and (column.type.kind in MOMENTS or field.copied):
                span = Span(column.name, column.type)
                if column.type.kind not in MOMENTS and self._is_unknown:
                    with closing(writing.source(target)) as held:
                        assert isinstance(held, FilteringSource)
                        self._sample = held.extreme(span, writing, greatest=True) or "00010101"
                return replace(span, low=self._spelled(self._first, column.type))
        raise StepError(
            f"a window replaces the target's rows by their date, so a date column of the target must come from "
            f'{self._all.column!r}; map one, with "t": "date"'
        )

    def slices(self, source: FilteringSource) -> list[Span]:
        """The first and the last are open, so that they also take what is no real date."""
        least, greatest = (_day(self._extreme(source, greatest=end)) for end in (False, True))
        numbers = range(self._number(least) + 1, self._number(greatest) + 1) if least and greatest else range(0)
        days = map(self._beginning, numbers[:: len(numbers) // _MOST_SLICES + 1])
        bounds = [None, *(self._spelled(day, self._all.type) for day in days), None]
        return [
            *(replace(self._all, low=low, high=high) for low, high in pairwise(bounds)),
            replace(self._all, nulls=True),
        ]


def _day(value: str) -> date | None:
    try:
        return date.fromisoformat(value[: 8 if value.isdecimal() else 10])
    except ValueError:
        return None
