"""One sheet of an Excel workbook. One with macros is only read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from popetl.connectors.file.formats import Format
from popetl.model.errors import StepError

if TYPE_CHECKING:
    from popetl.connectors.file.reading import File, Reader
    from popetl.connectors.file.writers import WriterClass


class Xlsx(Format):
    compresses_itself = True
    has_header = True
    ignores = ("delimiter", "quote", "encoding", "decimal", "thousands")
    only_reads = ("null", "date_format", "empty_rows", "skip_rows")

    def reader(self, file: File) -> Reader:
        from popetl.connectors.file.xlsx.reader import XlsxReader

        return XlsxReader(file)

    def writer(self, file: File) -> WriterClass:
        from popetl.connectors.file.xlsx.writer import XlsxWriter, require_own

        if file.location.name.lower().endswith(".xlsm"):
            raise StepError(f"popetl writes no macros, so name {file.name} .xlsx")
        if file.location.size():
            require_own(file)
        return XlsxWriter


FORMAT = Xlsx()
