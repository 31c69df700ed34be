"""Finds the few rows of many that fail, by halving."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise

from popetl.model.errors import Misfit

# A target that refuses a row undoes the good ones that went with it, and each attempt costs a few statements.
_PIECE_ROWS = 2000
# Rows from a start up to an end.
Piece = tuple[int, int]
# A Misfit that it raises counts from the start.
Attempt = Callable[[int, int], object]


def misfits(attempt: Attempt, rows: int, first: Misfit) -> Iterator[Misfit]:
    """As `misfits_in`, where `first` is what `attempt` raised for all rows."""
    return misfits_in(attempt, _around(_detached(first).row, 0, rows))


def misfits_in(attempt: Attempt, pieces: Iterable[Piece]) -> Iterator[Misfit]:
    """Each row that `attempt` fails on alone, in order.

    Every other row has then been in one attempt that passed, and these came in the rows' order.
    """
    for start, end in pieces:
        try:
            attempt(start, end)
            continue
        except Misfit as error:
            misfit = _detached(error)
        if end - start > 1:
            yield from misfits_in(attempt, _around(start + misfit.row, start, end))
        else:
            misfit.row = start
            yield misfit


def few(found: Iterable[Misfit], most: int | None) -> list[Misfit]:
    """The search ends with one more than may be set aside."""
    return list(islice(found, (most or 0) + 1))


def small_pieces(rows: int) -> list[Piece]:
    return [(start, min(start + _PIECE_ROWS, rows)) for start in range(0, rows, _PIECE_ROWS)]


def _detached(misfit: Misfit) -> Misfit:
    """Its traceback would hold the batch in a cycle, until Python next looks for garbage."""
    misfit.__context__ = None
    return misfit.with_traceback(None)


def _around(suspect: int, start: int, end: int) -> Iterable[Piece]:
    """The cut in the middle bounds the work where the suspect is only a guess."""
    suspect = min(suspect, end - 1)
    return pairwise(sorted({start, suspect, suspect + 1, (start + end) // 2, end}))
