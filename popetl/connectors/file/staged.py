"""The format of the rows that a pipeline stages. No mapping can name it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from popetl.connectors.file.formats import Format
from popetl.model.schema import Column

if TYPE_CHECKING:
    from popetl.connectors.file.reading import File, Reader
    from popetl.connectors.file.writers import WriterClass


@dataclass(eq=False)
class StagedFormat(Format):
    """Of one step's files, in one run."""

    # A backslash starts an escape, and is not a character like any other. None: it may be either.
    is_escaped: bool | None = True
    # The files have no header. An extract leaves here what it wrote, and a load is told here what it reads.
    columns: tuple[Column, ...] = ()

    has_header = True

    @property
    def options(self) -> dict[str, Any]:
        return {"own_kind": self, "format": "tsv", "header": False, "quote": "", "null": "NULL", "empty_rows": "keep"}

    def reader(self, file: File) -> Reader:
        from popetl.connectors.file.escaping import StagedReader

        return StagedReader(file, self)

    def writer(self, file: File) -> WriterClass:
        from popetl.connectors.file.escaping import StagedWriter

        return StagedWriter
