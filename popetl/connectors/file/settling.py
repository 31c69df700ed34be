"""The types and spellings of the columns that files do not declare, found by reading as little as will do."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow.compute as pc

from popetl.connectors.base import Batch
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
from popetl.connectors.file.options import FileOptions
from popetl.connectors.file.reading import Reader
from popetl.connectors.file.slices import FileSlice
from popetl.connectors.file.strays import are_like_values, find_stray
from popetl.model import types
from popetl.model.schema import Column, Schema
from popetl.model.types import MOMENTS, NUMBERS, DataType, Kind
from popetl.values.arrow import all_true
from popetl.values.formats import ISO_MOMENT
from popetl.values.text import matches

_GLANCE_ROWS = 1000


def _could_stand_for_booleans(column: DataType) -> bool:
    """A system that has none stores them in its smallest integer."""
    return column.kind is Kind.INTEGER and column.high < 1 << 15


class Settler:
    def __init__(self, readers: Sequence[Reader], schema: Schema, options: FileOptions, warnings: list[str]) -> None:
        """It adds to `warnings`."""
        self.spellings: dict[str, Spelling] = {}
        self._readers = readers
        self._schema = schema
        self._options = options
        self._warnings = warnings
        self._findings: dict[str, Finding] = {}
        self._is_csv = options.format == "csv"
        self._delimiters = {reader.layout.syntax.delimiter for reader in readers if isinstance(reader, DelimitedReader)}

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
                self.spellings[column.name] = found.spelling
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
        if hint.kind in NUMBERS and self._is_csv and (marks := given_marks(self._options)):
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
        odd_numbers = ";" in self._delimiters or not all(all_true(matches(head[name], "[^,']*")) for name in numbers)
        odd_dates = (
            name
            for name in dates
            if not all_true(matches(head[name], ISO_MOMENT)) or head[name].null_count == len(head)
        )
        return {*(numbers if odd_numbers and self._is_csv else ()), *odd_dates}

    def _openings(self, name: str) -> set[str]:
        return {mark for reader in self._readers for mark in reader.openings(name)}

    def _candidates(self, name: str) -> list[Evidence]:
        moments = [Moments(self._options.date_format), Times()]
        if self._is_csv:
            return [
                *moments,
                Booleans(),
                Numbers(given_marks(self._options), semicolons=";" in self._delimiters),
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
                    if profile.candidates or name not in watched or (not self._is_csv and are_like_values(values)):
                        continue
                    watched.remove(name)
                    if stray := find_stray(values, self._options.date_format, follows_others=follows_others):
                        complaint = stray.complaint(batch.locate(stray.row), self._options.format)
                        if stray.is_total:
                            totals[name] = Finding(ambiguity=complaint)
                        else:
                            self._warnings.append(f"the column {name!r} {complaint}")
                if not any(profile.candidates for profile in profiles.values()):
                    break
        if watched and self._readers and not rows and not self._findings:
            self._warnings.append(
                f'{self._readers[0].file.name} has no rows, so a new column is text unless it has a "t"'
            )
        return totals

    def _whole(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        pieces = tuple((reader, part) for reader in self._readers for part in reader.parts(1))
        return FileSlice(pieces, tuple(Column(name, types.TEXT) for name in names), {}).batches()
