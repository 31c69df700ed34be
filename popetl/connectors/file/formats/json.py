"""An array of JSON objects."""

from __future__ import annotations

from typing import TYPE_CHECKING

from popetl.connectors.file.formats import Format

if TYPE_CHECKING:
    from popetl.connectors.file.reading import File, Reader
    from popetl.connectors.file.writers import WriterClass


class Json(Format):
    ignores = (
        *("delimiter", "quote", "header", "skip_rows", "null", "decimal", "thousands"),
        *("empty_rows", "escape_formulas", "sheet"),
    )
    only_reads = ("date_format",)

    def reader(self, file: File) -> Reader:
        from popetl.connectors.file.jsonrows import JsonReader

        return JsonReader(file)

    def writer(self, file: File) -> WriterClass:
        from popetl.connectors.file.writers import JsonWriter

        return JsonWriter


FORMAT = Json()
