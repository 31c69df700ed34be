"""The column of `inc`: whether its order can be trusted, and bounds spelled as its values are."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal, localcontext
from functools import cached_property

import pyarrow as pa

from popetl.connectors.base import Connector
from popetl.model import types
from popetl.model.errors import Misfit, StepError
from popetl.model.modes import Incremental, Span
from popetl.model.types import MOMENTS, NUMBERS, Kind, Quirk
from popetl.steps.filtering import lies_within
from popetl.steps.plan import Plan
from popetl.values.convert import convert

_UNORDERED = (Kind.BOOLEAN, Kind.JSON, Kind.OTHER, Kind.UUID, Kind.BINARY)
_ISO = re.compile(r"\d{4}-\d\d-\d\d.*")
_COMPACT = re.compile(r"\d{8}|\d{14}")
# The spellings of a day that sort as days do.
DATED = re.compile(f"{_ISO.pattern}|{_COMPACT.pattern}")
_NUMBER = re.compile(r"-?[\d.]+(?:e[+-]?\d+)?")


class Cursor:
    def __init__(self, inc: Incremental, plan: Plan, reading: Connector) -> None:
        column = plan.cursors[inc.column]
        if column.type.kind in _UNORDERED:
            raise StepError(f'"inc" needs a column of dates, numbers or text, and {column.name!r} is {column.type}')
        self.all = Span(column.name, column.type)
        self._inc = inc
        self._source = plan.source
        self._reading = reading
        # Text or numbers may stand for something that is ordered otherwise.
        meanings = {field.type.kind for field in plan.fields if field.source and field.source.name == column.name}
        self._means_dates = column.type.kind in MOMENTS or bool(meanings.intersection(MOMENTS))
        if column.type.kind is Kind.TEXT and meanings and meanings <= set(NUMBERS) and not self._source.scans_for_spans:
            raise self._unordered("numbers, of which '10' comes before '9'")

    def _unordered(self, what: str) -> StepError:
        return StepError(
            f'"inc" follows the source\'s own order, and there {self.all.column!r} is text that holds {what}; '
            'convert it in a "query", or name another column'
        )

    def greatest(self, span: Span) -> str | None:
        """No row may lie above the span, so one scan answers for all of them."""
        if not self._source.shares_scans:
            return self._source.extreme(span, self._reading, greatest=True)
        top = pa.record_batch([pa.array([self._top], pa.string())], [span.column])
        return self._top if lies_within(span, top).true_count else None

    @cached_property
    def _top(self) -> str | None:
        return self._source.extreme(self.all, self._reading, greatest=True)

    def check(self, position: str, now: datetime, warn: Callable[[str], None]) -> None:
        """A position that no row can pass would end the loading for good."""
        name, kind = self.all.column, self.all.type.kind
        is_dated = DATED.fullmatch(position)
        if kind is Kind.TEXT and self._means_dates and not is_dated:
            raise self._unordered(f"{position!r:.80}, not dates that start with their year")
        if (kind in NUMBERS and not _NUMBER.fullmatch(position)) or (kind in MOMENTS and not is_dated):
            raise StepError(
                f"{name!r} holds {position!r:.80}, which no later row could pass; correct it, or leave that row out "
                "with a where"
            )
        if self._means_dates and position.replace("-", "")[:8] > f"{now + timedelta(days=2):%Y%m%d}":
            warn(f"the position {position} lies in the future; a row that comes with an earlier {name!r} is not loaded")
        if self._inc.lookback is not None:
            self.looking_back(position)

    def start(self) -> str | None:
        written, data_type = self._inc.start, self.all.type
        if not written:
            return None
        if data_type.kind in MOMENTS:
            written = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", written)
            if data_type.zoned and not re.search(r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$", written):
                written += " 00:00:00" * (len(written) == 10) + "+00:00"
        elif self._means_dates or _ISO.fullmatch(written):
            sample = self.greatest(self.all)
            if sample is None:
                return None
            with suppress(ValueError):
                written = _spelled_like(datetime.fromisoformat(written), sample) or written
        wide = types.decimal() if data_type.kind in NUMBERS else replace(data_type, precision=9, quirks=Quirk.EXTREMES)
        try:
            if data_type.kind is not Kind.TEXT:
                convert(pa.array([written]), types.TEXT, wide, True)
        except Misfit as misfit:
            raise StepError(
                f'the "start" of "inc", {written!r}, {misfit.reason}; the column\'s values are read as {data_type}'
            ) from None
        return written

    def looking_back(self, position: str) -> str | None:
        """None: from before any value."""
        lookback, earlier = self._inc.lookback, None
        with suppress(ValueError), localcontext(prec=100):
            try:
                if isinstance(lookback, Decimal) and _NUMBER.fullmatch(position):
                    earlier = format(Decimal(position) - lookback, "f") if self.all.type.kind in NUMBERS else None
                elif isinstance(lookback, timedelta):
                    moment = datetime.fromisoformat(re.sub(r"^(\d{8})(\d{6})$", r"\1T\2", position))
                    earlier = _spelled_like(moment - lookback, position)
            except OverflowError:
                return None
        if earlier is None:
            cure = 'a time such as "10m" for dates, and a number for numbers'
            raise StepError(f'"lookback" cannot go back from {position!r} in {self.all.column!r}; give {cure}')
        return earlier


def _spelled_like(moment: datetime, sample: str) -> str | None:
    if _COMPACT.fullmatch(sample):
        return re.sub(r"\D", "", moment.isoformat())[: len(sample)]
    if not _ISO.fullmatch(sample):
        return None
    return moment.isoformat(sample[10]) if len(sample) > 10 else moment.date().isoformat()
