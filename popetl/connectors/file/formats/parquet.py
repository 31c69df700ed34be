"""Apache Parquet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from popetl.connectors.file.formats import Format
from popetl.connectors.file.options import OPTIONS
from popetl.dialects.file import PARQUET

if TYPE_CHECKING:
    from popetl.connectors.file.reading import File, Reader
    from popetl.connectors.file.writers import WriterClass
    from popetl.model.schema import Column


class Parquet(Format):
    dialect = PARQUET
    compresses_itself = True
    ignores = tuple(option for option in OPTIONS if option != "format")

    def reader(self, file: File) -> Reader:
        from popetl.connectors.file.parquet import ParquetReader

        return ParquetReader(file)

    def writer(self, file: File) -> WriterClass:
        from popetl.connectors.file.writers import ParquetWriter

        return ParquetWriter

    def read_back(self, column: Column) -> Column:
        from popetl.connectors.columnar import column_of
        from popetl.connectors.file.writers import parquet_field

        return column_of(parquet_field(column))


FORMAT = Parquet()
