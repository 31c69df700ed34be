"""Delimited text. A file with an unknown extension is taken for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from popetl.connectors.file.formats import Format

if TYPE_CHECKING:
    from popetl.connectors.file.reading import File, Reader
    from popetl.connectors.file.writers import WriterClass


class Delimited(Format):
    has_header = True
    ignores = ("sheet",)
    # A load that adds to the file, as any may with --append, finds its header by "skip_rows".
    only_reads = ("thousands", "empty_rows")

    def reader(self, file: File) -> Reader:
        from popetl.connectors.file.delimited import DelimitedReader

        return DelimitedReader(file)

    def writer(self, file: File) -> WriterClass:
        from popetl.connectors.file.writers import DelimitedWriter

        return DelimitedWriter


FORMAT = Delimited()
