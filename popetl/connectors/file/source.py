"""One file, or all that match a glob, as a source."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import BATCH_BYTES, Batch, Connector, Estimate, InputFile, Slice, Source, Version
from popetl.connectors.file.blocks import Block
from popetl.connectors.file.delimited import DelimitedReader
from popetl.connectors.file.inference import (
    Booleans,
    Evidence,
    Finding,
    Moments,
    Numbers,
    Profile,
    Spelling,
    Times,
    given_marks,
)
from popetl.connectors.file.location import folder_of
from popetl.connectors.file.options import file_options
from popetl.connectors.file.reading import File, Part, Reader
from popetl.connectors.file.strays import are_like_values, find_stray
from popetl.dialects.capacity import widest
from popetl.model import types
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.schema import Column, Schema, match_name, suggest
from popetl.model.types import MOMENTS, NUMBERS, DataType, Kind
from popetl.values.arrow import all_true, rows_where
from popetl.values.formats import ISO_MOMENT
from popetl.values.text import matches

_USUAL_COMPRESSION = 4
_GLANCE_ROWS = 1000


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


def _could_stand_for_booleans(column: DataType) -> bool:
    """A system that has none stores them in its smallest integer."""
    return column.kind is Kind.INTEGER and column.high < 1 << 15


class FileSource(Source):
    def __init__(self, endpoint: Endpoint) -> None:
        self.warnings: list[str] = []
        self._readers: list[Reader] = []
        self._spellings: dict[str, Spelling] = {}
        self._findings: dict[str, Finding] = {}
        files = _matching(endpoint)
        for file in files:
            try:
                self._readers.append(file.options.kind.reader(file))
                self.warnings += self._readers[-1].warnings
            except EOFError:
                self.warnings.append(f"{file.name} is empty")
        self._options = files[0].options
        # Those whose rows are loaded.
        self._picked = self._readers
        if not self._readers and self._options.header:
            cure = 'lower "skip_rows"' if self._options.skip_rows else "export it again"
            raise StepError(f"{files[0].name} is empty, without even a header; {cure}")
        self._schema = Schema(_united(self._readers), positional=self._options.is_positional)

    def schema(self) -> Schema:
        return self._schema

    def settle(self, hints: Mapping[str, DataType | None]) -> Schema:
        unknown = {
            c.name: hints[c.name] for c in self._schema.columns if c.type.kind is Kind.UNKNOWN and c.name in hints
        }
        truths = self._truths([name for name, hint in unknown.items() if hint and _could_stand_for_booleans(hint)])
        spelled = {
            n: hint for n, hint in unknown.items() if hint and hint.kind in NUMBERS + MOMENTS and n not in truths
        }
        doubtful = self._unusually_spelled(spelled)
        self._infer({name: hint for name, hint in unknown.items() if hint is None or name in doubtful})
        columns = []
        for column in self._schema.columns:
            if column.name in truths:
                column = replace(column, type=types.BOOLEAN)
            elif column.name in unknown:
                found = self._finding(column.name, unknown[column.name], column.name in doubtful)
                self._spellings[column.name] = found.spelling
                column = replace(column, type=found.type, ambiguity=found.ambiguity)
            columns.append(column)
        return replace(self._schema, columns=tuple(columns))

    def _truths(self, names: Sequence[str]) -> set[str]:
        """Those whose first values are true and false. The load checks the others."""
        verdicts: dict[str, bool] = {}
        with closing(self._whole(names)) as batches:
            while len(verdicts) < len(names) and (batch := next(batches, None)):
                for name in set(names) - verdicts.keys():
                    if len(values := batch.data[name].drop_null()[:_GLANCE_ROWS]):
                        verdicts[name] = Booleans().see(pc.ascii_trim_whitespace(values))
        return {name for name, is_so in verdicts.items() if is_so}

    def _finding(self, name: str, hint: DataType | None, is_doubtful: bool) -> Finding:
        if hint is None:
            return Finding() if self._findings[name].is_guess else self._findings[name]
        if is_doubtful:
            return replace(self._findings[name], type=types.TEXT)
        if hint.kind is Kind.JSON and self._openings(name) - {'"'}:
            return Finding(types.JSON)
        if hint.kind in NUMBERS and self._options.format == "csv" and (marks := given_marks(self._options)):
            return Finding(spelling=Spelling(marks))
        is_date = hint.kind in MOMENTS
        return Finding(spelling=Spelling(date_format=self._options.date_format if is_date else ""))

    def _unusually_spelled(self, hints: Mapping[str, DataType]) -> set[str]:
        """Only where the first rows call for it is a whole pass spent on finding the spelling."""
        numbers = [name for name, hint in hints.items() if hint.kind in NUMBERS and not given_marks(self._options)]
        dates = [name for name, hint in hints.items() if hint.kind in MOMENTS and not self._options.date_format]
        if not numbers + dates:
            return set()
        with closing(self._whole(numbers + dates)) as batches:
            head = next((batch.data[:_GLANCE_ROWS] for batch in batches if len(batch.data)), None)
        if head is None:
            return set()
        odd_numbers = self._has_semicolons or not all(all_true(matches(head[name], "[^,']*")) for name in numbers)
        odd_dates = (
            name
            for name in dates
            if not all_true(matches(head[name], ISO_MOMENT)) or head[name].null_count == len(head)
        )
        return {*(numbers if odd_numbers and self._options.format == "csv" else ()), *odd_dates}

    @property
    def _delimiters(self) -> set[str]:
        return {reader.layout.syntax.delimiter for reader in self._readers if isinstance(reader, DelimitedReader)}

    @property
    def _has_semicolons(self) -> bool:
        return ";" in self._delimiters

    def _openings(self, name: str) -> set[str]:
        return {mark for reader in self._readers for mark in reader.openings(name)}

    def _candidates(self, name: str) -> list[Evidence]:
        moments = [Moments(self._options.date_format), Times()]
        if self._options.format == "csv":
            return [
                *moments,
                Booleans(),
                Numbers(given_marks(self._options), semicolons=self._has_semicolons),
            ]
        if '"' in self._openings(name):
            return moments
        return [Booleans(), Numbers(None, json=True)]

    def _profile(self, name: str, hint: DataType | None) -> Profile:
        candidates = self._candidates(name)
        if hint is None:
            return Profile(*candidates)
        # The load refuses a value of another kind; it must not hide how the others are spelled.
        wanted = Numbers if hint.kind in NUMBERS else Moments
        return Profile(*(kind for kind in candidates if isinstance(kind, wanted)), passes_strays=True)

    def _infer(self, hints: Mapping[str, DataType | None]) -> None:
        for name in hints:
            if self._openings(name) & {"{", "["}:
                self._findings[name] = Finding(types.JSON)
        profiles = {name: self._profile(name, hint) for name, hint in hints.items() if name not in self._findings}
        if not profiles:
            return
        totals = self._survey(profiles, {name for name in profiles if hints[name] is None})
        self._findings |= {name: profile.finding() for name, profile in profiles.items()} | totals
        commas = {
            name for name, found in self._findings.items() if found.spelling.marks[0] == "," and not found.is_guess
        }
        # Files that differ in their separators may differ in their marks.
        doubted = commas if len(self._delimiters) > 1 and not given_marks(self._options) else set()
        for name, profile in profiles.items() if commas else ():
            for kind in profile.candidates:
                if isinstance(kind, Numbers) and (kind.could_be_grouped or name in doubted):
                    self._findings[name] = kind.ambiguous()

    def _survey(self, profiles: Mapping[str, Profile], watched: set[str]) -> dict[str, Finding]:
        """Warns where a stray value makes text of a `watched` column. Gives those that end in a total."""
        totals, rows = {}, 0
        with closing(self._whole(list(profiles))) as batches:
            for batch in batches:
                assert batch.locate
                rows += len(batch.data)
                for (name, profile), values in zip(profiles.items(), batch.data.columns, strict=True):
                    follows_others = profile.has_values
                    if profile.candidates:
                        profile.see(values)
                    # In JSON and in sheets, the stray that made it text may be yet to come.
                    if profile.candidates or name not in watched or (self._is_typed and are_like_values(values)):
                        continue
                    watched.remove(name)
                    if stray := find_stray(values, self._options.date_format, follows_others=follows_others):
                        complaint = stray.complaint(batch.locate(stray.row), self._options.format)
                        if stray.is_total:
                            totals[name] = Finding(ambiguity=complaint)
                        else:
                            self.warnings.append(f"the column {name!r} {complaint}")
                if not any(profile.candidates for profile in profiles.values()):
                    break
        if watched and self._readers and not rows and not self._findings:
            self.warnings.append(
                f'{self._readers[0].file.name} has no rows, so a new column is text unless it has a "t"'
            )
        return totals

    @property
    def _is_typed(self) -> bool:
        return self._options.format != "csv"

    def _whole(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        pieces = tuple((reader, part) for reader in self._readers for part in reader.parts(1))
        return FileSlice(pieces, tuple(Column(name, types.TEXT) for name in names), {}).batches()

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
        return [FileSlice(tuple(group), tuple(columns), self._spellings) for group in groups]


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
    names = [pattern] if named.size() is not None else folder.matching(pattern)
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
        raise StepError(f"the source {endpoint} is a folder; name its files, as in {pattern}/*.csv")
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
