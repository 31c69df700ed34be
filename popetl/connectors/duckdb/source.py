"""Reading DuckDB as Arrow, and as text where Arrow would change a value."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import BATCH_BYTES, Estimate
from popetl.connectors.duckdb.catalog import NAME, DuckdbCatalog, bracketed
from popetl.connectors.sql.source import SqlSource
from popetl.model import types
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind

_DAY = 86_400_000_000
# The years 1 to 9999, in days from 1970.
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
_INFINITY = (1 << 63) - 1
_ORDINARY_TICKS = {
    pa.date32(): (_FIRST_DAY, _LAST_DAY),
    pa.time64("us"): (0, _DAY - 1),
    pa.time64("ns"): (0, _DAY * 1000 - 1),
    pa.timestamp("ns"): (1 - _INFINITY, _INFINITY - 1),
    **{pa.timestamp("us", zone): (_FIRST_DAY * _DAY, (_LAST_DAY + 1) * _DAY - 1) for zone in (None, "UTC")},
}


class DuckdbSource(SqlSource):
    # No other process can open the file meanwhile.
    serves_workers = False

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        is_stored = self.table and DuckdbCatalog(self.connector).definition(self.table)
        if not is_stored:
            return Estimate()
        # As a read, since a `where` may scan the table.
        (counted,) = self.connector.read(self.select("COUNT(*)"), [Column("rows", types.BIGINT)])
        return Estimate(rows=counted.data[0][0].as_py())


def read_type(data_type: DataType) -> str:
    """What a column is cast to on its way out, if anything."""
    is_huge = data_type.kind is Kind.INTEGER and data_type.high >= 1 << 64
    if is_huge or data_type.choices or data_type.kind in (Kind.UUID, Kind.JSON, Kind.OTHER):
        return "VARCHAR"
    return "TIMESTAMP" if data_type.native in ("TIMESTAMP_S", "TIMESTAMP_MS") else ""


def as_text(value: str, spelling: str) -> str:
    """A union whose member is NULL would be cast to the text NULL, so each member is read by itself."""
    if not (spelling.startswith("UNION(") and spelling.endswith(")")):
        return f"CAST({value} AS VARCHAR)"
    members = (re.findall(rf"(?s)^({NAME}) (.*)", member)[0] for member in bracketed(spelling))
    return f"COALESCE({', '.join(as_text(f'({value}).{tag}', own) for tag, own in members)})"


def sized(pieces: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins and cuts them into batches of about BATCH_BYTES."""
    held, size = [], 0
    for piece in pieces:
        piece_size = piece.get_total_buffer_size()
        rows = max(len(piece) * BATCH_BYTES // max(piece_size, 1), 1)
        for start in range(0, len(piece), rows):
            held.append(piece.slice(start, rows))
            size += piece_size * len(held[-1]) // len(piece)
            if size >= BATCH_BYTES * 0.9:
                yield pa.concat_batches(held)
                held, size = [], 0
    if held:
        yield pa.concat_batches(held)


def within_reach(values: pa.Array) -> pa.Array:
    """Text, if one of them is infinity, a far date or 24:00:00, which DuckDB hands to Arrow as plain numbers."""
    if values.type not in _ORDINARY_TICKS or values.null_count == len(values):
        return values
    low, high = _ORDINARY_TICKS[values.type]
    least, greatest = pc.min_max(values.view(pa.int32() if values.type == pa.date32() else pa.int64())).as_py().values()
    if low <= least and greatest <= high:
        return values
    is_zoned = getattr(values.type, "tz", None) is not None
    with closing(duckdb.connect(config={"threads": 1})) as engine:
        bare = pa.table({"v": values.view(pa.timestamp("us")) if is_zoned else values})
        text = engine.from_arrow(bare).project("CAST(v AS VARCHAR)").to_arrow_table()[0].combine_chunks()
    if is_zoned:
        text = pc.replace_substring_regex(text, r"(\d)$", r"\1+00:00")
    return pc.replace_substring_regex(text, r" \(BC\)(.*)", r"\1 BC")
