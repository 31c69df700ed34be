"""Reads Parquet by row group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from popetl.connectors.base import Batch, batch_bytes
from popetl.connectors.columnar import column_of, plain_array
from popetl.connectors.file.reading import File, Part, Reader
from popetl.model.errors import StepError
from popetl.model.schema import Column

_MOST_ROWS = 65_536


@contextmanager
def opened_parquet(file: File, old_timestamps: str = "us") -> Iterator[parquet.ParquetFile]:
    # Read as nanoseconds, Spark's timestamps would wrap around after 2262.
    with file.location.open() as stored:
        yield parquet.ParquetFile(
            stored,
            buffer_size=file.location.least_read or 1 << 16,
            pre_buffer=False,
            coerce_int96_timestamp_unit=old_timestamps,
            arrow_extensions_enabled=True,
        )


class ParquetReader(Reader):
    def __init__(self, file: File) -> None:
        self.file = file
        with file.reporting(), opened_parquet(self.file) as opened:
            self.columns = tuple(map(column_of, opened.schema_arrow))
            self.warnings = [
                f"the column {field.name!r} of {file.name} holds pandas' periods, which arrive as counts from 1970; "
                "write it with .dt.to_timestamp() for dates"
                for field in opened.schema_arrow
                if _extension(field) == "pandas.period"
            ]
            self._group_rows = [opened.metadata.row_group(at).num_rows for at in range(opened.num_row_groups)]
            self._int96 = {column.path for column in opened.schema if column.physical_type == "INT96"}

    def rows(self) -> int:
        return sum(self._group_rows)

    def parts(self, count: int) -> Sequence[Part]:
        groups = len(self._group_rows)
        return list(pairwise(sorted({groups * part // count for part in range(count + 1)})))

    def batches(self, columns: Sequence[Column], part: Part) -> Iterator[Batch]:
        names = [column.name for column in columns]
        first = sum(self._group_rows[: part[0]])
        with self.file.reporting(), opened_parquet(self.file) as opened:
            for group in range(len(self._group_rows))[slice(*part)]:
                for name in self._int96.intersection(names):
                    self._require_microseconds(opened, group, name)
                for data in opened.iter_batches(_batch_rows(opened, group, names), [group], names, use_threads=False):
                    arrays = [plain_array(data.column(name)) for name in names]
                    yield Batch(pa.record_batch(arrays, names), partial(_locate, self.file.name, first))
                    first += len(data)

    def _require_microseconds(self, opened: parquet.ParquetFile, group: int, name: str) -> None:
        with opened_parquet(self.file, "ns") as finer:
            us, ns = (file.read_row_group(group, [name])[0].cast(pa.int64()) for file in (opened, finer))
        if not pc.multiply(us, 1000).equals(ns):
            raise StepError(
                f"the column {name!r} of {self.file.name} has nanoseconds in the old INT96 form, which would "
                "be lost; write it as a TIMESTAMP"
            )


def _extension(field: pa.Field) -> str:
    """Its type bears the name only once the library that made it has registered it."""
    unregistered = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    return str(getattr(field.type, "extension_name", unregistered))


def _batch_rows(opened: parquet.ParquetFile, group: int, names: list[str]) -> int:
    """A dictionary hides how large the values are, so the first few are measured too."""
    metadata = opened.metadata.row_group(group)
    head = next(opened.iter_batches(8, [group], names, use_threads=False), None)
    if head is None:
        return 1
    row_bytes = max(metadata.total_byte_size // metadata.num_rows, head.nbytes // len(head), 1)
    return int(min(max(batch_bytes(len(names)) // row_bytes, 1), _MOST_ROWS))


def _locate(name: str, first: int, row: int) -> str:
    return f"row {first + row + 1} of {name}"
