"""What the readers of every format share."""

from __future__ import annotations

import codecs
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise

import pyarrow as pa

from popetl.connectors.base import BATCH_BYTES, Batch, Unread
from popetl.connectors.file.location import Location
from popetl.connectors.file.options import FileOptions
from popetl.model.errors import StepError
from popetl.model.schema import Column

# A range of bytes or of row groups; None runs to the end.
Part = tuple[int, int | None]
BOM = b"\xef\xbb\xbf"
UNNAMED = "has a value in a column with no name; name it in the header"
_KEEP_BYTES = "popetl.keep_bytes"
_KEPT_BYTE = re.compile(rb"(\xed[\xb0-\xb3][\x80-\xbf])")


def _keep_bytes(error: UnicodeError) -> tuple[str, int]:
    """As lone surrogates, which stay invalid in UTF-8 until the row that holds them is known."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_KEEP_BYTES, _keep_bytes)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def is_text(block: bytes) -> bool:
    try:
        return block.isascii() or bool(block.decode())
    except UnicodeDecodeError:
        return False


def shown(row: bytes) -> str:
    """Without its line end, and with \\xNN for each byte that is not text."""
    parts = _KEPT_BYTE.split(row.rstrip(b"\r\n"))
    parts[1::2] = [b"\\x%02x" % (ord(part.decode(errors="surrogatepass")) & 0xFF) for part in parts[1::2]]
    return b"".join(parts).decode(errors="backslashreplace")


@dataclass(frozen=True)
class File:
    location: Location
    # As the user would write it.
    name: str
    options: FileOptions
    # See `Endpoint.sets_aside`.
    sets_aside: bool = False
    # The line feeds and the returns before some offsets.
    _endings: dict[int, tuple[int, int]] = field(default_factory=lambda: {0: (0, 0)}, init=False, compare=False)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise StepError(f"{self.name} {self.wrong_encoding}") from None
        except (OSError, pa.ArrowException) as error:
            raise StepError(f"{self.name} cannot be read as {self.options.format}: {error}") from None

    @property
    def wrong_encoding(self) -> str:
        return f'is not {self.options.encoding} text; set "encoding" to the one it has, such as "cp1252" or "utf-16"'

    @property
    def is_plain(self) -> bool:
        return not self.options.compression and self.options.encoding == "utf-8"

    @contextmanager
    def text(self, offset: int = 0) -> Iterator[pa.NativeFile]:
        """Its text as UTF-8, in which all offsets count. Bytes that spell nothing come out as invalid UTF-8."""
        with self.reporting(), self.location.open() as stored:
            stored.seek(offset if self.is_plain else 0)
            stream = pa.input_stream(stored, self.options.compression, self.location.least_read)
            if self.is_plain:
                yield stream
                return
            decoded = stream
            if self.options.encoding != "utf-8":
                decode = codecs.getincrementaldecoder(self.options.encoding)(_KEEP_BYTES).decode
                decoded = pa.TransformInputStream(stream, lambda raw: _encoded(decode(raw, not len(raw))))
            while offset and (passed := decoded.read(min(offset, BATCH_BYTES))):
                offset -= len(passed)
            yield decoded

    def line_at(self, offset: int) -> int:
        known = offset if offset in self._endings else max(at for at in list(self._endings) if at < offset)
        if known < offset:
            with self.text(known) as stream:
                while known < offset and (passed := stream.read(min(offset - known, BATCH_BYTES))):
                    self.count_lines(known, passed)
                    known += len(passed)
        feeds, returns = self._endings[known]
        return 1 + (feeds or returns)

    def count_lines(self, offset: int, text: bytes) -> None:
        """Spares `line_at` from reading this text again."""
        if offset + len(text) not in self._endings:
            self.line_at(offset)
            feeds, returns = self._endings[offset]
            feeds += text.count(b"\n")
            self._endings[offset + len(text)] = feeds, 0 if feeds else returns + text.count(b"\r")

    def set_aside(self, rows: Iterable[Unread]) -> tuple[Unread, ...]:
        """Raises for the first of them, unless the step takes rejects."""
        for row in () if self.sets_aside else rows:
            raise StepError(f"{f'column {row.column!r}, ' if row.column else ''}{row.place} {row.reason}")
        return tuple(rows)

    def problem(self, offset: int, what: str) -> StepError:
        return StepError(f"line {self.line_at(offset)} of {self.name} {what}")

    def require_text(self, block: bytes, offset: int) -> None:
        try:
            block.decode()
        except UnicodeDecodeError as error:
            raise self.problem(offset + error.start, self.wrong_encoding) from None

    def line_ranges(self, start: int, parts: int) -> list[Part]:
        """Even ranges of whole lines, where the file can be entered anywhere."""
        cuts = set()
        if self.is_plain and parts > 1:
            size = self.location.size() or 0
            with self.reporting(), self.location.open() as stored:
                stream = io.BufferedReader(stored)
                for part in range(1, parts):
                    stream.seek(start + (size - start) * part // parts)
                    if stream.readline(BATCH_BYTES).endswith(b"\n") and stream.tell() < size:
                        cuts.add(stream.tell())
        starts = [start, *sorted(cuts)]
        return [*pairwise(starts), (starts[-1], None)]


class Reader(ABC):
    """One file, once its layout is known. Picklable."""

    file: File
    columns: tuple[Column, ...]
    warnings: Sequence[str] = ()
    # A row may leave out any column.
    sparse = False

    @abstractmethod
    def parts(self, count: int) -> Sequence[Part]: ...

    @abstractmethod
    def batches(self, columns: Sequence[Column], part: Part) -> Iterator[Batch]:
        """`columns` have this file's own names."""

    def rows(self) -> int | None:
        return None

    def openings(self, name: str) -> set[str]:
        """In JSON: the first characters of a field's values, which tell their types."""
        return set()
