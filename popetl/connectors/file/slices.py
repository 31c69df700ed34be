"""Parts of a source's files, read as if they were one."""

from __future__ import annotations

from collections.abc import Collection, Generator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Batch, Connector, Slice
from popetl.connectors.file.blocks import Block
from popetl.connectors.file.inference import (
    Spelling,
)
from popetl.connectors.file.reading import Part, Reader
from popetl.model.errors import StepError
from popetl.model.schema import Column, match_name
from popetl.values.arrow import rows_where


@dataclass(frozen=True)
class FileSlice(Slice):
    pieces: tuple[tuple[Reader, Part], ...]
    columns: tuple[Column, ...]
    spellings: Mapping[str, Spelling]

    def batches(self, connector: Connector | None = None) -> Generator[Batch, None, None]:
        for reader, part in self.pieces:
            own = dict.fromkeys(column.name for column in reader.columns)
            for batch in reader.batches([self._in(reader, own, column) for column in self.columns], part):
                yield self._standard(batch)

    def _in(self, reader: Reader, own: Collection[str], column: Column) -> Column:
        name = column.name if reader.sparse else match_name(column.name, own)
        if name is None:
            raise StepError(
                f"{reader.file.name} has no column {column.name!r}, which other files of this source have; "
                'load them in separate steps, or pick the shared columns with "stt"'
            )
        return replace(column, name=name)

    def _standard(self, batch: Batch) -> Batch:
        """With its numbers and dates as popetl spells them."""
        names, arrays, flaws = [column.name for column in self.columns], batch.data.columns, {}
        for at, name in enumerate(names):
            values, spelling = arrays[at], self.spellings.get(name, Spelling())
            arrays[at] = spelling.standard(values)
            if arrays[at].null_count > values.null_count:
                assert isinstance(batch.locate, Block)  # only delimited text has marks
                for row, value in rows_where(pc.and_(arrays[at].is_null(), values.is_valid()), values):
                    flaws[row] = batch.locate.flaw(row, spelling.complaint(value), name)
        batch = replace(batch, data=pa.record_batch(arrays, names))
        if not flaws:
            return batch
        assert isinstance(batch.locate, Block)
        unread = batch.unread + batch.locate.unread(list(flaws.values()))
        rows = [row for row in range(len(batch.data)) if row not in flaws]
        data = batch.data.take(pa.array(rows, pa.int64()))
        return replace(batch, data=data, locate=partial(_locate, batch.locate, rows), unread=unread)


def _locate(block: Block, rows: list[int], row: int) -> str:
    return block(rows[row])
