"""Arrow's own files. Copied into popetl/connectors/file/formats, this one module adds them to popetl."""

from contextlib import contextmanager

import pyarrow as pa

from popetl.connectors.base import Batch
from popetl.connectors.file.formats import Format
from popetl.connectors.file.reading import Reader
from popetl.connectors.file.writers import FileWriter
from popetl.dialects.file import PARQUET
from popetl.model.schema import Column
from popetl.values.arrow import arrow_type, type_of


@contextmanager
def opened(file):
    with file.reporting(), file.location.open() as stored:
        yield pa.ipc.open_stream(stored)


class ArrowReader(Reader):
    def __init__(self, file):
        self.file = file
        with opened(file) as stream:
            self.columns = tuple(Column(field.name, type_of(field.type)) for field in stream.schema)

    def parts(self, count):
        return [(0, None)]

    def batches(self, columns, part):
        with opened(self.file) as stream:
            yield from (Batch(data.select([column.name for column in columns])) for data in stream)


class ArrowWriter(FileWriter):
    def __init__(self, path, options, columns, kept):
        self._schema = pa.schema((column.name, arrow_type(column.type)) for column in columns)
        self._stream = pa.ipc.new_stream(str(path), self._schema)
        for batch in ArrowReader(kept).batches(columns, (0, None)) if kept else ():
            self.write(batch.data)

    def write(self, data):
        self._stream.write_batch(data.cast(self._schema))

    def close(self):
        self._stream.close()


class Arrow(Format):
    dialect = PARQUET
    compresses_itself = True

    def reader(self, file):
        return ArrowReader(file)

    def writer(self, file):
        return ArrowWriter


FORMAT = Arrow()
