"""Finds the few values, such as n/a or Total, that make text of a column of numbers or dates."""

from __future__ import annotations

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.file.inference import Finding, Moments, Numbers, Profile
from popetl.values.text import matches

_LIKE_A_VALUE = r"\s*[-+]?\d[\d.,:/' T+Z-]*"
_MOST_KINDS = 3
_TOTAL = re.compile(r"(?i)\s*(?:grand |sub)?(?:totals?|sum|summe|gesamt|totale|totaal)\s*:?\s*")


@dataclass(frozen=True)
class Stray:
    row: int
    value: str
    is_total: bool

    def complaint(self, place: str, file_format: str) -> str:
        found = f"has {self.value!r:.80} on {place}"
        if self.is_total:
            return f'{found}, which looks like a row of totals; remove that row, or declare the type with "t"'
        cure = 'declare a "t" and use null_if()' if file_format.startswith("json") else 'name it in the option "null"'
        return f'{found}, so it is text. If that means no value, {cure}; if text is right, declare "t": "text"'


def are_like_values(values: pa.Array) -> bool:
    return not matches(values, _LIKE_A_VALUE).false_count


def find_stray(values: pa.Array, date_format: str, *, follows_others: bool) -> Stray | None:
    """`follows_others`: earlier batches held numbers or dates."""
    is_like = matches(values, _LIKE_A_VALUE)
    if not is_like.false_count or is_like.true_count < (0 if follows_others else 2):
        return None
    if len(pc.unique(values.filter(pc.invert(is_like)))) > _MOST_KINDS:
        return None
    others = Profile(Moments(date_format), Numbers(None))
    others.see(values.filter(is_like))
    if is_like.true_count and others.finding() == Finding():
        return None
    row = pc.index(is_like, False).as_py()
    value = values[row].as_py()
    return Stray(row, value, is_total=bool(_TOTAL.fullmatch(value)) and is_like.false_count == 1)
