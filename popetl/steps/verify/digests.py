"""Rows as MD5 digests, which are all that the comparison keeps of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from popetl.steps.querying import queried

# UTF-8 has none of these bytes.
_BETWEEN, _NULL, _ESCAPE = b"\xff", b"\xfe", b"\xfd"
_HIGH, _LOW = "({} >> 64)::UBIGINT", "({} & 18446744073709551615::UHUGEINT)::UBIGINT"


@dataclass(frozen=True)
class Digester:
    """Gives `key_high` and `key_low`, and `whole` for the row. For a merge it may add `rank` and `cell_0`, ..."""

    # With no key, all columns are the key.
    key: tuple[str, ...]
    others: tuple[str, ...]
    # The column whose greatest value wins.
    rank: str = ""
    # Each of the others also gets a digest of its own, unless it is NULL or empty.
    by_cell: bool = False

    @property
    def cells(self) -> list[str]:
        return [f"cell_{at}" for at in range(len(self.others) * self.by_cell)]

    def digests(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Table:
        given = {"key": _joined([columns[name] for name in self.key], rows)}
        selected = [f"{_HIGH.format('digest')} AS key_high", f"{_LOW.format('digest')} AS key_low", "key_low AS whole"]
        if self.others:
            given["others"] = _joined([columns[name] for name in self.others], rows)
            selected[-1] = f"xor(key_low, {_LOW.format('md5_number(others)')}) AS whole"
        for cell, name in zip(self.cells, self.others, strict=False):
            given[f"{cell}_bytes"] = columns[name].view(pa.binary())
            selected.append(_LOW.format(f"md5_number(nullif({cell}_bytes, ''::BLOB))") + f" AS {cell}")
        query = f"SELECT {', '.join(selected)} FROM (SELECT md5_number(key) AS digest, * FROM given)"
        digests = queried(pa.table(given), query, rows)
        return digests.append_column("rank", columns[self.rank].view(pa.binary())) if self.rank else digests


def _joined(columns: Sequence[pa.Array], rows: int) -> pa.Array:
    parts = [_escaped(column) if pa.types.is_binary(column.type) else column.view(pa.binary()) for column in columns]
    if len(parts) < 2:
        return parts[0].fill_null(_NULL) if parts else pa.repeat(b"", rows)
    return pc.binary_join_element_wise(*parts, _BETWEEN, null_handling="replace", null_replacement=_NULL)


def _escaped(column: pa.Array) -> pa.Array:
    for number, byte in enumerate((_ESCAPE, _NULL, _BETWEEN)):
        column = pc.replace_substring(column, byte, _ESCAPE + bytes([number]))
    return column
