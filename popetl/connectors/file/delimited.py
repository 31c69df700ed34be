"""Reads delimited text as text, a block of whole rows at a time."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from functools import cached_property, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from popetl.connectors.base import ROW_BYTES, TOO_LONG, Batch, batch_bytes
from popetl.connectors.file.blocks import Block, Flaw, sound_ranges
from popetl.connectors.file.flaws import NEVER_CLOSED, QUOTE_CURE, Sieve, line_end
from popetl.connectors.file.layout import find_layout
from popetl.connectors.file.reading import BOM, UNNAMED, File, Part, Reader, is_text
from popetl.connectors.file.spacing import Spaced
from popetl.model import types
from popetl.model.errors import Miscut
from popetl.model.schema import Column
from popetl.model.wording import counted

_FIRST_BYTES = 256 << 10


class DelimitedReader(Reader):
    def __init__(self, file: File) -> None:
        self.file = file
        layout = find_layout(file)
        if layout is None:
            raise EOFError
        self.layout = layout
        self.columns = tuple(Column(name, types.UNKNOWN) for name in layout.names)
        self.warnings = list(self._liberties())

    def _liberties(self) -> Iterator[str]:
        name, syntax = self.file.name, self.layout.syntax
        if self.layout.title_lines:
            yield f'took the first {counted(self.layout.title_lines, "line")} of {name} for a title ("skip_rows")'
        if isinstance(syntax, Spaced) and not self.file.options.is_spaced:
            mark = syntax.delimiter
            yield f'dropped the spaces after each {mark!r} of {name}; "delimiter": "{mark}" keeps them'

    def parts(self, count: int) -> Sequence[Part]:
        # A cut may fall inside a quoted value; the slice before it then finds a quote left open.
        return self.file.line_ranges(self.layout.start, count)

    def batches(self, columns: Sequence[Column], part: Part) -> Iterator[Batch]:
        numbers = {name: at for at, name in enumerate(self.layout.names)}
        places = [numbers[column.name] for column in columns]
        offset: int | None = part[0]
        while offset is not None:
            offset = yield from self._batches(places, offset, part[1])

    def _batches(self, places: list[int], offset: int, end: int | None) -> Generator[Batch, None, int | None]:
        """Returns where to go on, if an open quote made it read far ahead."""
        syntax, usual, rest = self.layout.syntax, batch_bytes(self.layout.width), b""
        with self.file.text(offset) as stream:
            while True:
                # A small first block is quick to glance at, and lets the target start early.
                wanted = max(
                    _FIRST_BYTES if offset == self.layout.start else usual, min(len(rest), ROW_BYTES + 1 - len(rest))
                )
                more = stream.read(wanted if end is None else min(wanted, end - offset - len(rest)))
                if not more and not rest:
                    return None
                text = rest + (more or b"\n" * (not rest.endswith(b"\n")))
                # The line feed of a split CRLF would count as a line of its own.
                text, held = (text[:-1], b"\r") if text.endswith(b"\r") else (text, b"")
                # Looking for the end of a long row would copy it several times.
                is_unfinished = len(rest) > 4 * usual and syntax.quote and syntax.may_become_a_row(text)
                size, flaws, rest = 0 if is_unfinished else syntax.whole_rows(text), None, b""
                if not size:
                    size, flaws = self._past_broken_quote(text, offset, bool(more), is_cut=end is not None)
                if size:
                    yield self._batch(places, offset, text[:size], flaws)
                offset, rest = offset + size, text[size:] + held
                if flaws and len(rest) > 2 * usual:
                    return offset

    def _past_broken_quote(self, text: bytes, offset: int, has_more: bool, *, is_cut: bool) -> tuple[int, list[Flaw]]:
        """The text starts with a row that is unfinished or broken. A size of 0 asks for more."""
        is_long = len(text) > ROW_BYTES
        if is_long and (not self.file.sets_aside or line_end(text, 0) > ROW_BYTES):
            is_quoted = self.layout.syntax.quote and self.layout.syntax.quote.encode() in text
            raise self.file.problem(offset, f"{NEVER_CLOSED} or {TOO_LONG}; {QUOTE_CURE}" if is_quoted else TOO_LONG)
        if has_more and not is_long and self.layout.syntax.may_become_a_row(text):
            return 0, []
        is_all = is_long or not (has_more or is_cut)
        limit = 1 if is_long else 2 * batch_bytes(self.layout.width)
        size, flaws = self._sieve.sift(text, is_all=is_all, limit=min(len(text), limit))
        if not size and not has_more:
            raise Miscut(self.file.name)
        return size, flaws

    @cached_property
    def _sieve(self) -> Sieve:
        return Sieve(self.layout.syntax, self.layout.width)

    def _batch(self, places: list[int], offset: int, text: bytes, flaws: list[Flaw] | None) -> Batch:
        """`flaws` is None for text that is well quoted and not yet sifted."""
        parsed = self._parse(text) if flaws is None and is_text(text) else None
        if parsed is None:
            flaws = self._sieve.sift(text, is_all=True)[1] if flaws is None else flaws
            flaws += self._undecodable(text, flaws)
            parsed = self._parse(b"".join(text[start:end] for start, end in sound_ranges(flaws, len(text))))
            assert parsed is not None
        (data, skipped), flaws = parsed, flaws or []
        block = Block(self.file, offset, text, self._rows, flaws, len(data))
        if unnamed := [pc.not_equal(column, "").fill_null(False) for column in data.columns[len(self.columns) :]]:
            is_astray = reduce(pc.or_, unnamed)
            if astray := [block.flaw(row, UNNAMED) for row in pc.indices_nonzero(is_astray).to_pylist()]:
                data = data.filter(pc.invert(is_astray))
                block = Block(self.file, offset, text, self._rows, flaws + astray, len(data))
        return Batch(data.select(places), block, skipped, block.unread())

    def _undecodable(self, text: bytes, flaws: list[Flaw]) -> list[Flaw]:
        ranges = (span for span in sound_ranges(flaws, len(text)) if not is_text(text[slice(*span)]))
        rows = (row for span in ranges for row in self._sieve.rows(text, *span))
        return [Flaw(start, end, self.file.wrong_encoding) for start, end in rows if not is_text(text[start:end])]

    def _parse(self, block: bytes) -> tuple[pa.RecordBatch, int] | None:
        """The rows, and how many empty ones it passed over. None if one is ragged."""
        layout, options = self.layout, self.file.options
        names = [str(at) for at in range(layout.width)]
        if not block:
            return pa.record_batch([pa.array([], pa.string())] * layout.width, names), 0
        if isinstance(layout.syntax, Spaced):
            block = layout.syntax.tightened(block)
        blanks = f"{layout.syntax.delimiter} \t"
        guard = block.startswith(BOM)  # which here is part of a value
        try:
            table = csv.read_csv(
                pa.BufferReader(b"\n" + block if guard else block),
                csv.ReadOptions(use_threads=False, block_size=len(block) + 2, column_names=names, skip_rows=guard),
                csv.ParseOptions(
                    delimiter=layout.syntax.delimiter,
                    quote_char=layout.syntax.quote or False,
                    ignore_empty_lines=layout.width > 1 or self._skips_blank_lines,
                    invalid_row_handler=lambda row: "error" if row.text.strip(blanks) else "skip",
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=self._nulls,
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        data = pa.record_batch([column.combine_chunks() for column in table.columns], names)
        if not self._skips_empty_rows or not all(column.null_count for column in data):
            return data, 0
        empty = reduce(pc.and_, (column.is_null() for column in data))
        if options.null and empty.true_count:  # a row of NULL markers was meant
            empty = pa.array(
                [self._is_empty(block[start:end]) for start, end in self._sieve.rows(block, 0, len(block))]
            )
        return data.filter(pc.invert(empty)), empty.true_count

    @property
    def _nulls(self) -> list[str]:
        return ["", *self.file.options.null]

    @property
    def _skips_empty_rows(self) -> bool:
        return self.layout.width > 1 and self.file.options.empty_rows == "skip"

    @property
    def _skips_blank_lines(self) -> bool:
        """In a file of one column a blank line is NULL, unless NULL has a marker."""
        return bool(self.file.options.null) and self.file.options.empty_rows == "skip"

    def _is_empty(self, row: bytes) -> bool:
        syntax = self.layout.syntax
        return not row.strip(f"{syntax.delimiter}\r\n{' ' * isinstance(syntax, Spaced)}".encode())

    def _rows(self, text: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Those that `_parse` keeps."""
        skips = self._skips_empty_rows if self.layout.width > 1 else self._skips_blank_lines
        longest_empty = (len(text) if isinstance(self.layout.syntax, Spaced) else self.layout.width + 1) * skips
        rows = self._sieve.rows(text, start, end)
        return (
            (start, end) for start, end in rows if end - start > longest_empty or not self._is_empty(text[start:end])
        )
