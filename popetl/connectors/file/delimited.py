"""Reads delimited text as text, a block of whole rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from popetl.connectors.base import BATCH_BYTES, ROW_BYTES, Batch
from popetl.connectors.file.layout import find_layout
from popetl.connectors.file.reading import BOM, TOO_LONG, File, Part, Reader
from popetl.connectors.file.syntax import Row
from popetl.model import types
from popetl.model.errors import Miscut, StepError
from popetl.model.schema import Column

_FIRST_BYTES = 256 << 10
_QUOTE_CURE = 'double each quote inside a quoted value, or set "quote" to "" if quotes mean nothing here'


class DelimitedReader(Reader):
    def __init__(self, file: File) -> None:
        self.file = file
        layout = find_layout(file)
        if layout is None:
            raise EOFError
        self.layout = layout
        self.columns = tuple(Column(name, types.UNKNOWN) for name in layout.names)
        if layout.title_lines:
            self.warnings = [f'took the first {layout.title_lines} line(s) of {file.name} for a title ("skip_rows")']

    def parts(self, count: int) -> Sequence[Part]:
        # A cut may fall inside a quoted value; the slice before it then finds a quote left open.
        return self.file.line_ranges(self.layout.start, count)

    def batches(self, columns: Sequence[Column], part: Part) -> Iterator[Batch]:
        places = [self.layout.names.index(column.name) for column in columns]
        for offset, block in self._blocks(part):
            data, skipped = self._parse(block, offset)
            locate = partial(self._locate, offset, len(block))
            for unnamed in data.columns[len(self.columns) :]:
                if (row := pc.index(pc.not_equal(unnamed, ""), True).as_py()) >= 0:
                    raise StepError(f"{locate(row)} has a value in a column with no name; name it in the header")
            yield Batch(data.select(places), locate, skipped)

    def _blocks(self, part: Part) -> Iterator[tuple[int, bytes]]:
        (offset, end), syntax, rest = part, self.layout.syntax, b""
        with self.file.text(offset) as stream:
            while True:
                # A small first block is quick to glance at, and lets the target start early.
                wanted = max(_FIRST_BYTES if offset == self.layout.start else BATCH_BYTES, len(rest))
                more = stream.read(wanted if end is None else min(wanted, end - offset - len(rest)))
                if not more and not rest:
                    return
                text = rest + (more or b"\n")
                # The line feed of a split CRLF would count as a line of its own.
                size = syntax.whole_rows(text[:-1] if text.endswith(b"\r") else text)
                if size:
                    yield offset, text[:size]
                elif not syntax.may_become_a_row(text.removesuffix(b"\r")):
                    raise self.file.problem(offset, f"has text after a closing quote; {_QUOTE_CURE}")
                elif not more and end is not None:
                    raise Miscut(self.file.name)
                elif not more or len(text) > ROW_BYTES:
                    long = f" or {TOO_LONG}" if more else ""
                    raise self.file.problem(offset, f"opens a quote that is never closed{long}; {_QUOTE_CURE}")
                offset, rest = offset + size, text[size:]

    def _parse(self, block: bytes, offset: int) -> tuple[pa.RecordBatch, int]:
        layout, options = self.layout, self.file.options
        names = [str(at) for at in range(layout.width)]
        blanks = f"{layout.syntax.delimiter} \t"
        self.file.require_text(block, offset)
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
                    null_values=["", *options.null],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            self._require_even(block, offset)
            raise
        data = pa.record_batch([column.combine_chunks() for column in table.columns], names)
        if not self._skips_empty_rows or not all(column.null_count for column in data):
            return data, 0
        empty = reduce(pc.and_, (column.is_null() for column in data))
        if options.null and empty.true_count:  # a row of NULL markers was meant
            empty = pa.array([not any(row.fields) for row in self._parsed_rows(block)])
        return data.filter(pc.invert(empty)), empty.true_count

    @property
    def _skips_empty_rows(self) -> bool:
        return self.layout.width > 1 and self.file.options.empty_rows == "skip"

    @property
    def _skips_blank_lines(self) -> bool:
        """In a file of one column a blank line is NULL, unless NULL has a marker."""
        return bool(self.file.options.null) and self.file.options.empty_rows == "skip"

    def _parsed_rows(self, block: bytes) -> Iterator[Row]:
        width = self.layout.width
        rows = (row for row in self.layout.syntax.rows(block) if len(row.fields) == width)
        return (row for row in rows if width > 1 or row.fields[0] or not self._skips_blank_lines)

    def _require_even(self, block: bytes, offset: int) -> None:
        width, delimiter = self.layout.width, self.layout.syntax.delimiter
        for row in self.layout.syntax.rows(block):
            if row.filled and len(row.fields) != width:
                cure = f"quote values that hold {delimiter!r}" if len(row.fields) > width else "complete or remove it"
                raise self.file.problem(offset + row.offset, f"has {len(row.fields)} field(s), not {width}; {cure}")

    def _locate(self, offset: int, size: int, row: int) -> str:
        with self.file.text(offset) as stream:
            rows = self._parsed_rows(stream.read(size))
        kept = (row for row in rows if any(row.fields) or not self._skips_empty_rows)
        found = next(islice(kept, row, None), None)
        return f"line {self.file.line_at(offset + (found.offset if found else 0))} of {self.file.name}"
