"""Delimited text that has a space after each separator, as people type it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.file.syntax import Row, Syntax


@dataclass(frozen=True)
class Spaced(Syntax):
    """The spaces that start a field are no part of it, so a quote may follow them."""

    def patterns(self) -> tuple[str, str, str]:
        d, opened, _ = super().patterns()
        q = rf"\x{ord(self.quote or self.delimiter):02x}"
        return d, f" *{opened}", rf"(?: *{opened}{q}| *[^ {q}{d}\r\n][^{d}\r\n]*| *)"

    def tightened(self, rows: bytes) -> bytes:
        """Whole rows without those spaces, which Arrow's parser would keep."""
        d, _, field = super().patterns()
        field = field if self.quote else rf"[^{d}\r\n]*"
        tight: bytes = pc.replace_substring_regex(pa.scalar(rows), rf" *({field}[{d}\r\n])", r"\1").as_py()
        return tight


def are_spaced(rows: Sequence[Row], quote: str) -> bool:
    """The header and every row below it. One padded value, or a padded header, is no habit.

    Below the header a quote may come with no space, as most parsers ask.
    """
    header, below = ([field for row in part for field in row.fields[1:] if field] for part in (rows[:1], rows[1:]))
    bare = [field for field in below if not (quote and field.startswith(quote.encode()))]
    is_habit = bool(bare) and sum(row.filled > 1 for row in rows) > 1
    return is_habit and all(field.startswith(b" ") for field in header + bare)
