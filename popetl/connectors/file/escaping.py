"""Reads and writes staged rows. They are escaped, not quoted, so that programs find one row on each line."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import BATCH_BYTES, ROW_BYTES
from popetl.connectors.file.blocks import Flaw, sound_ranges
from popetl.connectors.file.delimited import DelimitedReader
from popetl.connectors.file.flaws import Sieve
from popetl.connectors.file.layout import Layout
from popetl.connectors.file.options import FileOptions
from popetl.connectors.file.reading import BOM, File
from popetl.connectors.file.staged import StagedFormat
from popetl.connectors.file.syntax import Syntax
from popetl.connectors.file.writers import DelimitedWriter
from popetl.model.schema import Column
from popetl.values.text import joined_bytes

_NULL = "NULL"
# What follows a backslash, and what the two stand for. Without one, U+FEFF could be taken for a byte order mark.
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "\ufeff": "\ufeff", _NULL: _NULL}
_STRAY_BACKSLASH = re.compile(rf"\\(?!{'|'.join(_ESCAPES)})".encode())
_STRAY = r'has a backslash that starts none of \\, \t, \n, \r and \NULL; double it, or set "escaped": false'
_DOUBTFUL = 'has a backslash, which may be an escape of extracted rows or another file\'s text; set "escaped"'
_JUDGED_LINES = 100


class StagedWriter(DelimitedWriter):
    def __init__(self, path: Path, options: FileOptions, columns: Sequence[Column], kept: File | None) -> None:
        super().__init__(path, options, columns, kept)
        assert isinstance(options.kind, StagedFormat)
        options.kind.columns = tuple(columns)

    def _quoted(self, text: pa.Array) -> pa.Array:
        held = joined_bytes(text).to_pybytes()
        for letter, meaning in {"\\": "\\", **_ESCAPES}.items():
            if meaning.encode() in held:
                escaped = pc.replace_substring(text, meaning, f"\\{letter}")
                text = pc.if_else(pc.equal(text, _NULL), escaped, text) if meaning == _NULL else escaped
        return text


def usual_width(file: File) -> int:
    """How many fields its first lines have; 0 if it has none."""
    with file.text() as stream:
        head = stream.read(BATCH_BYTES)
        while b"\n" not in head and len(head) < ROW_BYTES and (more := stream.read(len(head))):
            head += more
        whole = head[: head.rfind(b"\n") + 1] if stream.read(1) else head
    lines = whole.removeprefix(BOM).splitlines()
    # UTF-16 leaves a lone NUL within each CRLF, and the reader is the one to say what is wrong with such a file.
    widths = Counter([line.count(b"\t") + 1 for line in lines if line.strip(b"\0")][:_JUDGED_LINES])
    return widths.most_common(1)[0][0] if widths else int(bool(head.removeprefix(BOM)))


class _Sieve(Sieve):
    def _ragged(self, match: re.Match[bytes]) -> list[Flaw]:
        cure = "a tab or a line break inside a value must be escaped"
        return [replace(flaw, reason=f"{flaw.reason.partition(';')[0]}; {cure}") for flaw in super()._ragged(match)]


class StagedReader(DelimitedReader):
    """Nothing is judged from a file's head, and an empty field is empty text."""

    def __init__(self, file: File, staged: StagedFormat) -> None:
        if not staged.columns:
            raise EOFError
        with file.text() as stream:
            start = len(BOM) * (stream.read(len(BOM)) == BOM)
        self.file, self.columns, self._is_escaped = file, staged.columns, staged.is_escaped
        self.layout = Layout(Syntax("\t", ""), tuple(c.name for c in self.columns), len(self.columns), start)

    @property
    def _nulls(self) -> list[str]:
        return [_NULL]

    @cached_property
    def _sieve(self) -> Sieve:
        return _Sieve(self.layout.syntax, self.layout.width)

    def _has_stray(self, text: bytes) -> bool:
        if self._is_escaped is None:
            return b"\\" in text
        return self._is_escaped and bool(_STRAY_BACKSLASH.search(text.replace(b"\\\\", b"")))

    def _undecodable(self, text: bytes, flaws: list[Flaw]) -> list[Flaw]:
        found = super()._undecodable(text, flaws)
        rows = (row for span in sound_ranges(flaws + found, len(text)) for row in self._sieve.rows(text, *span))
        reason = _STRAY if self._is_escaped else _DOUBTFUL
        return found + [Flaw(start, end, reason) for start, end in rows if self._has_stray(text[start:end])]

    def _parse(self, block: bytes) -> tuple[pa.RecordBatch, int] | None:
        if self._is_escaped is False or b"\\" not in block:
            return super()._parse(block)
        if self._has_stray(block) or (parsed := super()._parse(block)) is None:
            return None
        data, skipped = parsed
        return pa.record_batch(list(map(_unescaped, data.columns)), data.schema.names), skipped


def _unescaped(text: pa.Array) -> pa.Array:
    if b"\\" not in joined_bytes(text).to_pybytes():
        return text
    # Between the doubled backslashes, each one left starts another escape.
    pieces = pc.split_pattern(text, "\\\\")
    values = pieces.values
    for letter, meaning in _ESCAPES.items():
        values = pc.replace_substring(values, f"\\{letter}", meaning)
    return pc.binary_join(pa.ListArray.from_arrays(pieces.offsets, values, mask=text.is_null()), "\\")
