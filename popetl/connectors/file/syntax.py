"""The grammar of delimited text, which Arrow's parser does not enforce."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Row:
    offset: int
    end: int
    # With their quotes still on.
    fields: list[bytes]

    @property
    def filled(self) -> int:
        return sum(bool(field.strip()) for field in self.fields)


@dataclass(frozen=True)
class Syntax:
    delimiter: str
    quote: str

    def patterns(self) -> tuple[str, str, str]:
        """A delimiter, a quoted field without its closing quote, and any whole field."""
        d, q = (rf"\x{ord(mark or self.delimiter):02x}" for mark in (self.delimiter, self.quote))
        opened = f"{q}[^{q}]*(?:{q}{q}[^{q}]*)*"
        return d, opened, rf"(?:{opened}{q}|[^{q}{d}\r\n][^{d}\r\n]*|)"

    def whole_rows(self, text: bytes) -> int:
        """The length of the complete and well-quoted rows that it starts with."""
        end = (text.rfind(b"\n") if b"\n" in text else text.rfind(b"\r")) + 1
        if not self.quote or self.quote.encode() not in text or self._quotes_only_enclose(text, end):
            return end
        d, _, field = self.patterns()
        rows = rf"^(?:{field}(?:{d}{field})*[\r\n])*"
        if pc.match_substring_regex(pa.scalar(text[:end]), rows + "$").as_py():
            return end
        return len(text) - len(pc.replace_substring_regex(pa.scalar(text), rows, "", max_replacements=1).as_py())

    def _quotes_only_enclose(self, text: bytes, end: int) -> bool:
        """Quotes open and close fields in turn, or are doubled. This is far quicker to see than a pattern."""
        octets = pa.Array.from_buffers(pa.uint8(), end + 1, [None, pa.py_buffer(b"\n" + text)])
        is_quote = pc.equal(octets, pa.scalar(ord(self.quote), pa.uint8()))[1:-1]
        before, after = (_octets(side.filter(is_quote)) for side in (octets[:-2], octets[2:]))
        borders = f"{self.delimiter}{self.quote}\r\n".encode()
        return len(before) % 2 == 0 and not (before[::2] + after[1::2]).translate(None, borders)

    def may_become_a_row(self, text: bytes) -> bool:
        d, opened, field = self.patterns()
        start = f"^(?:{field}{d})*(?:{opened}|{field})$"
        return not self.quote or bool(pc.match_substring_regex(pa.scalar(text), start).as_py())

    def rows(self, text: bytes, offset: int = 0) -> Iterator[Row]:
        """Slow, for a file's head and for messages. It ends before a row with a broken quote."""
        d, _, field = self.patterns()
        field = field.replace("*", "*+") if self.quote else rf"[^{d}\r\n]*+"
        next_field = re.compile(rf"({field})(?:({d})|\r\n|[\r\n]|\Z)".encode()).match
        position = offset
        fields: list[bytes] = []
        while offset < len(text) and (match := next_field(text, position)):
            fields.append(match[1])
            position = match.end()
            if not match[2]:
                yield Row(offset, position, fields)
                offset, fields = position, []

    def unquoted(self, field: bytes) -> str:
        text = field.decode().strip()
        if self.quote and len(text) > 1 and text[0] == text[-1] == self.quote:
            return text[1:-1].replace(self.quote * 2, self.quote).strip()
        return text


def _octets(array: pa.Array) -> bytes:
    return bytes(array.buffers()[1][: len(array)]) if len(array) else b""
