"""A merge's landing table, which gets each incoming row too."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from popetl.connectors.base import Write, Writer
from popetl.connectors.mongo.swapping import Twin, insert
from popetl.connectors.mongo.writing import DocumentWriter, stored
from popetl.values.convert import convert

if TYPE_CHECKING:
    from popetl.connectors.mongo.table import MongoTable


class Landing(Writer):
    """Stands before the merge's own writer."""

    def __init__(self, table: MongoTable, write: Write, merge: DocumentWriter) -> None:
        structure = table.describe()
        assert structure is not None
        self._columns = [(column, stored(structure, column.name, column.type)) for column in write.columns]
        self.twin = Twin(table, write.id)
        encoder = table.encoder([own for _, own in self._columns])
        self._writers = (DocumentWriter(encoder, partial(insert, table.connector, self.twin.name)), merge)

    def encode(self, data: pa.RecordBatch) -> list[list[bytes]]:
        arrays = [
            convert(values, theirs.type, own.type) for values, (theirs, own) in zip(data, self._columns, strict=True)
        ]
        batches = (pa.record_batch(arrays, data.schema.names), data)
        return [writer.encode(batch) for writer, batch in zip(self._writers, batches, strict=True)]

    def write(self, data: list[list[bytes]]) -> None:
        for writer, documents in zip(self._writers, data, strict=True):
            writer.write(documents)

    def write_raw(self, blocks: Iterator[bytes]) -> None:
        for block in blocks:
            for writer in self._writers:
                writer.write_raw(iter([block]))
