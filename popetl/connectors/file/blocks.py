"""Whole rows of a text file, and the lines on which they stand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from popetl.connectors.base import Unread
from popetl.connectors.file.reading import File, shown


@dataclass(frozen=True, order=True)
class Flaw:
    """A row that cannot be read, by its bytes in a block."""

    start: int
    end: int
    reason: str
    column: str | None = None


# Where each row starts and ends, within a range of a block that has no flaw.
RowFinder = Callable[[bytes, int, int], Iterable[tuple[int, int]]]


class Block:
    """Serves as `Batch.locate`, and costs nothing until it is asked."""

    def __init__(self, file: File, offset: int, text: bytes, find: RowFinder, flaws: Sequence[Flaw], rows: int) -> None:
        """`rows` counts those that were read."""
        self._file, self._offset, self._size, self._find = file, offset, len(text), find
        self._flaws, self._count = sorted(flaws), rows
        # A file that cannot be entered in the middle would have to be read again from its start.
        self._kept = None if file.is_plain else text
        if not file.is_plain:
            file.count_lines(offset, text)

    def __call__(self, row: int) -> str:
        return f"line {self._lines[row]} of {self._file.name}"

    @cached_property
    def _text(self) -> bytes:
        if self._kept is not None:
            return self._kept
        with self._file.text(self._offset) as stream:
            # The last line may lack the end that its reader gave it.
            return bytes(stream.read(self._size)).ljust(self._size, b"\n")

    @cached_property
    def _rows(self) -> list[tuple[int, int]]:
        return [row for span in sound_ranges(self._flaws, self._size) for row in self._find(self._text, *span)]

    @cached_property
    def _lines(self) -> list[int]:
        edges = self._lines_at(chain.from_iterable(sound_ranges(self._flaws, self._size)))
        # Most often each row is one line, and none need be parsed again.
        lines = list(chain.from_iterable(map(range, edges[::2], edges[1::2])))
        return lines if len(lines) == self._count else self._lines_at(start for start, _ in self._rows)

    def _lines_at(self, starts: Iterable[int]) -> list[int]:
        text, line, counted, lines = self._text, self._file.line_at(self._offset), 0, []
        ending = b"\r" if b"\r" in text and text.find(b"\n", 0, -1) < 0 else b"\n"
        for start in starts:
            line, counted = line + text.count(ending, counted, start), start
            lines.append(line)
        return lines

    def flaw(self, row: int, reason: str, column: str | None = None) -> Flaw:
        return Flaw(*self._rows[row], reason, column)

    def unread(self, flaws: Sequence[Flaw] | None = None) -> tuple[Unread, ...]:
        """Its own flaws, unless others are given."""
        flaws = self._flaws if flaws is None else sorted(flaws)
        lines = self._lines_at(flaw.start for flaw in flaws) if flaws else []
        return self._file.set_aside(
            Unread(
                f"line {line} of {self._file.name}", flaw.reason, shown(self._text[flaw.start : flaw.end]), flaw.column
            )
            for line, flaw in zip(lines, flaws, strict=True)
        )


def sound_ranges(flaws: Sequence[Flaw], size: int) -> list[tuple[int, int]]:
    """What lies between the flaws."""
    edges = [0, *(edge for flaw in sorted(flaws) for edge in (flaw.start, flaw.end)), size]
    return list(zip(edges[::2], edges[1::2], strict=True))
