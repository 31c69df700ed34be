"""One file, or all that match a glob, as a source."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress

import pyarrow as pa

from popetl.connectors.base import BATCH_BYTES, Estimate, InputFile, Slice, Source, Version
from popetl.connectors.file.location import folder_of
from popetl.connectors.file.options import file_options
from popetl.connectors.file.reading import File, Part, Reader
from popetl.connectors.file.settling import Settler
from popetl.connectors.file.slices import FileSlice
from popetl.dialects.capacity import widest
from popetl.model import types
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.schema import Column, Schema, match_name, suggest
from popetl.model.types import DataType

_USUAL_COMPRESSION = 4


class FileSource(Source):
    def __init__(self, endpoint: Endpoint) -> None:
        self.warnings: list[str] = []
        self._readers: list[Reader] = []
        files = _matching(endpoint)
        for file in files:
            try:
                self._readers.append(file.options.kind.reader(file))
                self.warnings += self._readers[-1].warnings
            except EOFError:
                self.warnings.append(f"{file.name} is empty")
        options = files[0].options
        # Those whose rows are loaded.
        self._picked = self._readers
        if not self._readers and options.header:
            cure = 'lower "skip_rows"' if options.skip_rows else "export it again"
            raise StepError(f"{files[0].name} is empty, without even a header; {cure}")
        self._schema = Schema(_united(self._readers), positional=options.is_positional)
        self._settler = Settler(self._readers, self._schema, options, self.warnings)

    def schema(self) -> Schema:
        return self._schema

    def settle(self, hints: Mapping[str, DataType | None]) -> Schema:
        return self._settler.settle(hints)

    @cached_property
    def _filled(self) -> list[Reader]:
        """A file that is yet to be written is no input."""
        return [reader for reader in self._readers if reader.file.location.size()]

    def files(self) -> Sequence[InputFile]:
        files = (reader.file for reader in self._filled)
        return [InputFile(os.path.normpath(f.name), f.location.stamp(), partial(_content, f)) for f in files]

    def pick(self, wanted: pa.Array) -> None:
        self._picked = list(compress(self._filled, wanted.to_pylist()))

    @cached_property
    def _sizes(self) -> list[int]:
        return [_unpacked_size(reader.file) for reader in self._picked]

    def version(self) -> Version:
        files = (reader.file for reader in self._picked)
        return Version(repr([(str(f.location), f.location.mark(), f.options) for f in files]), sum(self._sizes))

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        rows = [reader.rows() for reader in self._picked]
        return Estimate(sum(self._sizes), None if None in rows else sum(filter(None, rows)))

    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        share = max(sum(self._sizes) / parts, 1)
        groups: list[list[tuple[Reader, Part]]] = [[]]
        filled = 0.0
        for reader, size in zip(self._picked, self._sizes, strict=True):
            pieces = reader.parts(max(round(size / share), 1))
            for part in pieces:
                if filled > share / 2 and parts > 1:
                    groups.append([])
                    filled = 0
                groups[-1].append((reader, part))
                filled += size / len(pieces)
        return [FileSlice(tuple(group), tuple(columns), self._settler.spellings) for group in groups]


def _content(file: File) -> bytes:
    digest = hashlib.sha256()
    with file.reporting(), file.location.open() as stored:
        while block := stored.read(8 * BATCH_BYTES):
            digest.update(block)
    return digest.digest()


def _unpacked_size(file: File) -> int:
    is_packed = file.options.compression or file.options.kind.compresses_itself
    return (file.location.size() or 0) * (_USUAL_COMPRESSION if is_packed else 1)


def _matching(endpoint: Endpoint) -> list[File]:
    folder, pattern = folder_of(endpoint.connection, endpoint.options), endpoint.object
    named = folder.child(pattern)
    names = [pattern] if named.size() is not None else folder.distinct(folder.matching(pattern))
    # Excel keeps ~$NAME beside a workbook that is open.
    names = [name for name in names if not folder.child(name).name.startswith("~$")]
    try:
        files = [
            File(folder.child(name), name, file_options(name, endpoint.options), endpoint.sets_aside) for name in names
        ]
    except ValueError as error:
        raise StepError(f"the source {endpoint}: {error}") from None
    if len({file.options.format for file in files}) > 1:
        raise StepError(f"the source {endpoint} matches files of several formats; narrow the pattern")
    if files:
        return files
    if named.is_folder():
        raise StepError(f"the source {endpoint} is a folder; name its files, as in {pattern.rstrip('/')}/*.csv")
    folder.check()
    beside = named.parent.matching("*")
    raise StepError(f"the source {endpoint} does not exist in {folder}; {suggest(named.name, beside)}")


def _united(readers: Sequence[Reader]) -> tuple[Column, ...]:
    """Files of one source may order their columns, and spell their names' case, as they like."""
    columns: dict[str, Column] = {}
    for reader in readers:
        earlier = list(columns)
        for column in reader.columns:
            is_plain = reader.sparse or column.name in columns
            name = column.name if is_plain else match_name(column.name, earlier) or column.name
            known = columns.get(name, column)
            data_type = known.type if known.type == column.type else widest(known.type, column.type) or types.TEXT
            columns[name] = replace(known, type=data_type, nullable=known.nullable or column.nullable)
    return tuple(columns.values())
