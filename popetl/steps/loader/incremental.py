"""`inc`: which rows are new, and the position that they leave."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from popetl.connectors.base import Connector
from popetl.model.errors import StepError
from popetl.model.modes import Span
from popetl.model.schema import match_name
from popetl.model.state import Position
from popetl.spec.steps import MappingStep
from popetl.steps.loader.cursor import Cursor
from popetl.steps.loader.edges import Edge
from popetl.steps.plan import Plan


class Increment:
    def __init__(
        self,
        step: MappingStep,
        plan: Plan,
        reading: Connector,
        old: Position | None,
        warn: Callable[[str], None],
        *,
        merges: bool,
    ) -> None:
        assert step.inc is not None
        self._step = step
        self._looks_back = step.inc.lookback is not None
        self._plan = plan
        self._warn = warn
        self._merges = merges
        self._cursor = Cursor(step.inc, plan, reading)
        self._all = self._cursor.all
        self._start = self._cursor.start()
        self._old = old or Position("", "", self._all.column, None)
        if self._old.column.casefold() != self._all.column.casefold():
            stored = "a list of inputs" if self._old.seen else f"in the column {self._old.column!r}"
            raise StepError(f"the stored position is {stored}, not {self._all.column!r}; load once with --full-refresh")
        self.digested = self._digest_columns()
        self._value = self._old.value
        self._old_ties = self._ties = self._edge("" if self._looks_back else self._old.ties)
        self._nulls = self._edge(self._old.nulls)

    @property
    def _key(self) -> tuple[str, ...]:
        """In the source."""
        made = self._plan.transforms.made
        feeds = {f.name: f.source.name for f in self._plan.fields if f.source and f.source.name not in made}
        written = [match_name(name, feeds) for name in self._step.primary_key or ()]
        return self._plan.schema.primary_key or tuple(feeds[name] for name in written if name and all(written))

    def _digest_columns(self) -> tuple[str, ...]:
        """A merge must see a changed row as new; anything else would then add it twice."""
        old = self._old.digest_columns
        read = tuple(sorted(column.name for column in self._plan.source_columns(self._all.column)))
        if self._merges:
            return read
        if lost := set(old) - set(self._plan.schema.names):
            raise StepError(
                f"the source has lost the column {min(lost)!r}, by which loaded rows were known; "
                'load once with --full-refresh, or add a "merge"'
            )
        return old or self._key or read

    def _edge(self, stored: str) -> Edge:
        known = stored if self._old.digest_columns == self.digested else ""
        return Edge([self._plan.schema[name] for name in self.digested], known, keeps_absent=not self._merges)

    def spans(self, now: datetime) -> list[tuple[Span, Edge | None]]:
        """What to read, in order. The upper end is fixed first, so no row can slip in behind the position."""
        last, cursor = self._old.value, self._cursor
        beyond = replace(self._all, low=self._start if last is None else last, includes_low=last is None)
        greatest = cursor.greatest(beyond)
        spans: list[tuple[Span, Edge | None]] = []
        if last is not None and self._looks_back:
            spans.append((replace(self._all, low=cursor.looking_back(last), high=last), None))
        if last is not None:
            spans.append((self._at(last), self._old_ties))
        if greatest is not None:
            cursor.check(greatest, now, self._warn)
            self._value, self._ties = greatest, self._edge("")
            spans += (replace(beyond, high=greatest), None), (self._at(greatest), self._ties)
        elif last is not None and cursor.greatest(self._at(last)) is None and (top := cursor.greatest(self._all)):
            self._warn(f"the source ends at {top}, behind the position {last}; if it was reset, pass --full-refresh")
        if self._plan.schema[self._all.column].nullable:
            spans.append((replace(self._all, nulls=True), self._nulls))
        return spans

    @property
    def floor(self) -> Span | None:
        """`lookback` does not reach behind `start`."""
        return replace(self._all, low=self._start) if self._start and self._looks_back else None

    def _at(self, value: str) -> Span:
        return replace(self._all, low=value, high=value, includes_high=True)

    def position(self, source: str) -> Position:
        """Once the spans have been read."""
        self._check_sameness()
        name = self._step.name * self._step.named
        ties, nulls = self._ties.stored(), self._nulls.stored()
        return Position(
            source, name, self._all.column, self._value, ties, nulls, self.digested, self._plan.source.notes()
        )

    def _check_sameness(self) -> None:
        """With no key, a row that has changed looks like one gone and another come."""
        is_keyless = not self._merges and self.digested != self._key and not self._plan.source.scans_for_spans
        if is_keyless and (self._old_ties.has_swapped or self._nulls.has_swapped):
            doubt = (
                f"rows whose {self._all.column!r} is {self._old.value} or NULL differ from those that were loaded, "
                'and with no key they may be the same ones again; add a "merge", or a "primary_key" and --full-refresh'
            )
            if self._step.source and self._step.source.query:  # it may well select now()
                raise StepError(doubt)
            self._warn(doubt)
