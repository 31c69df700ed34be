"""From the source's batches to the target's: through a step's transforms, and then its mapping."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from popetl.connectors.base import Batch, batch_bytes
from popetl.connectors.halves import few
from popetl.model.errors import BadValue, Misfit
from popetl.model.rejects import Reject
from popetl.steps.faults import fault
from popetl.steps.halving import Traced, sliced, traced
from popetl.steps.rejecting import rejects_in, require_few, sifted

if TYPE_CHECKING:
    from popetl.steps.converting import Converter, Nulled
    from popetl.steps.transforming.chain import Transforms

_FIRST_ROWS, _GROWTH = 8, 8
# Of a piece: progress shows, and Ctrl-C is heard, only between pieces.
_SECONDS = 0.5
_TRIED_ROWS = 512


@dataclass
class Mapped:
    batch: Batch
    rejects: list[Reject] = field(default_factory=list)
    nulled: Nulled = field(default_factory=Counter)
    # The source's rows that transforms have dropped, less those that they have added.
    dropped: int = 0


def mapped(
    batches: Iterable[Batch], transforms: Transforms, converter: Converter, most: int | None
) -> Iterator[Mapped]:
    """`most` rows of a batch may be set aside. With None, a bad row fails the step."""
    if not transforms:
        yield from (_converted(batch, converter, most) for batch in batches)
        return
    rows = _FIRST_ROWS
    for batch in batches:
        if batch.unread or batch.skipped or not len(batch.data):
            yield _converted(replace(batch, data=batch.data[:0]), converter, most)
        start = 0
        while start < len(batch.data):
            piece = sliced(batch, start, start + rows if transforms.calls_for_rows else len(batch.data))
            start += len(piece.data)
            work = _Piece(transforms, converter, most)
            parts = work.parts(piece)
            rows = min(rows * _GROWTH, work.fitting_rows(piece))
            yield from parts
            if work.rejects:
                yield Mapped(Batch(piece.data[:0]), work.rejects)


def _converted(batch: Batch, converter: Converter, most: int | None) -> Mapped:
    done = Mapped(batch)
    if most is not None:
        done.batch, done.rejects = sifted(converter, batch, done.nulled, most)
    elif len(batch.data):
        done.batch = converter.run(batch, done.nulled)
    return done


class _Piece:
    """The work on a few of the source's rows. Whatever fails, it is the source's row that is set aside."""

    def __init__(self, transforms: Transforms, converter: Converter, most: int | None) -> None:
        self._transforms = transforms
        self._converter = converter
        self._most = most
        self.rejects: list[Reject] = []
        self._seconds = 0.0
        self._fullness = 0.0

    def fitting_rows(self, piece: Batch) -> int:
        """For the next piece: a function may be slow, or make rows far wider than it reads."""
        slowness = 0 if self._transforms.calls_for_batches else self._seconds / _SECONDS
        return max(int(len(piece.data) / max(slowness, self._fullness, 1e-6)), 1)

    def parts(self, piece: Batch) -> list[Mapped]:
        """A failure that no row owns is sought by halving."""
        earlier, rows = len(self.rejects), len(piece.data)
        try:
            done = self._attempt(piece if self._most is None else traced(piece))
        except Misfit as misfit:
            del self.rejects[earlier:]
            failure = Misfit(0, misfit.reason, misfit.column)
        else:
            done.dropped = rows - len(done.batch.data) - (len(self.rejects) - earlier)
            return [done]
        if rows == 1:
            self._refuse(traced(piece), [failure])
            return []
        parts = [*self.parts(sliced(piece, 0, rows // 2)), *self.parts(sliced(piece, rows // 2, rows))]
        if len(self.rejects) == earlier:
            failure.reason = f"begins {rows:,} rows that together, and none alone, {failure.reason}"
            raise self._fault(piece, failure)
        return parts

    def _attempt(self, batch: Batch) -> Mapped:
        began = time.monotonic()
        batch = self._transforms.applied(batch, self._refuse)
        self._seconds += time.monotonic() - began
        if self._transforms.calls_for_rows:
            self._fullness += batch.data.nbytes / (4 * batch_bytes(batch.data.num_columns))
        if self._most is None or isinstance(batch, Traced):
            done = _converted(batch, self._converter, self._most)
            self._keep(done.rejects)
            return Mapped(Batch(done.batch.data, done.batch.locate), nulled=done.nulled)
        try:
            return _converted(batch, self._converter, None)
        except BadValue as error:
            raise Misfit(0, f"became a row that cannot be loaded: {error}") from None

    def _refuse(self, batch: Batch, failing: Iterable[Misfit]) -> list[int]:
        found = few(failing, self._most)
        if found and self._most is None:
            raise self._fault(batch, found[0])
        if found and not isinstance(batch, Traced):  # a batch transform has mixed the rows
            raise found[0]
        self._keep(rejects_in(batch, found, "convert") if found else [])
        return [misfit.row for misfit in found]

    def _keep(self, rejects: list[Reject]) -> None:
        self.rejects += rejects
        require_few(self._converter.table, self.rejects, self._most or 0)

    def _fault(self, batch: Batch, misfit: Misfit) -> Exception:
        shown = dict.fromkeys((*self._converter.key, *self._transforms.read[:4]))
        return fault(self._converter.table, batch, misfit, misfit.column, key=list(shown))


def survivors(batches: Iterable[Batch], transforms: Transforms) -> Iterator[Batch]:
    """The transformed rows, for a trial. Those that fail are the load's to report."""
    for batch in batches:
        rows = _TRIED_ROWS if transforms.calls_for_rows else len(batch.data) + 1
        for start in range(0, len(batch.data), rows):
            with suppress(Misfit):
                yield transforms.applied(sliced(batch, start, start + rows), lambda _, found: [m.row for m in found])
