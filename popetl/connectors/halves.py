"""Finds the few rows of many that fail, by halving."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from popetl.model.errors import Misfit


def misfits(attempt: Callable[[int, int], object], rows: int, first: Misfit) -> Iterator[Misfit]:
    """Each row that `attempt(start, end)` fails on alone, in order. `first` is what it raised for all rows.

    Every other row has then been in one attempt that passed, and these came in the rows' order.
    """
    pieces = _around(_detached(first).row, 0, rows)
    while pieces:
        start, end = pieces.pop()
        try:
            attempt(start, end)
        except Misfit as misfit:
            if end - start > 1:
                pieces += _around(start + misfit.row, start, end)
            else:
                misfit.row = start
                yield _detached(misfit)


def _detached(misfit: Misfit) -> Misfit:
    """Its traceback would hold the batch in a cycle, until Python next looks for garbage."""
    misfit.__context__ = None
    return misfit.with_traceback(None)


def shifted(misfit: Misfit, rows: int) -> Misfit:
    misfit.row += rows
    return misfit


def _around(suspect: int, start: int, end: int) -> list[tuple[int, int]]:
    """The last piece comes first. The cut in the middle bounds the work where the suspect is only a guess."""
    suspect = min(suspect, end - 1)
    cuts = sorted({start, suspect, suspect + 1, (start + end) // 2, end}, reverse=True)
    return list(zip(cuts[1:], cuts, strict=False))
