"""Finds the extracted columns that a program has passed on, as their fields' spelling alone would mislead.

Bytes would be taken for text, and text such as 12 or 31/01/2026 for a number or a date. A program may drop, add and
reorder rows and fields, so a field is known by its values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model import types
from popetl.model.endpoints import Endpoint
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.spec.staged import RowsExtract, StagedLoad, with_feeders
from popetl.steps.context import RunContext
from popetl.steps.endpoints import opened_source
from popetl.values.arrow import all_true
from popetl.values.text import matches

_SAMPLE_VALUES, _SAMPLE_CHARACTERS = 100, 200
# Inference gives a value of any other kind a type that holds it unchanged.
_KEPT = {Kind.BINARY: types.BINARY, **dict.fromkeys((Kind.TEXT, Kind.JSON, Kind.OTHER, Kind.DURATION), types.TEXT)}


class Tracer:
    """Of a load whose fields have been named."""

    def __init__(self, step: StagedLoad, context: RunContext) -> None:
        assert step.source is not None
        self._files, self._fields, self._context = step.source, step.format.columns, context
        self._extracts = [earlier for earlier in with_feeders([step]) if isinstance(earlier, RowsExtract)]
        # Straight after an extract, the fields have its types.
        self.is_needed = bool(self._extracts) and step.feeders[0] not in self._extracts
        self.has_bytes = any(c.type.kind is Kind.BINARY for one in self._extracts for c in one.format.columns)

    def types(self, names: Sequence[str]) -> dict[str, DataType]:
        """For those of these fields that hold an extracted column of bytes or text."""
        if not self.is_needed:
            return {c.name: _KEPT[c.type.kind] for c in self._fields if c.name in names and c.type.kind in _KEPT}
        samples, traced = self._samples(names), {}
        for name, found in self._origins(samples).items():
            best = max(rank for rank, _ in found)
            kept, *rivals = {_KEPT.get(kind) for rank, kind in found if rank == best}
            if kept and not rivals:
                traced[name] = kept
        binary = [name for name in traced if traced[name] == types.BINARY and samples[name]]
        return traced | dict.fromkeys(set(binary) - set(self._spelled_as_bytes(binary)), types.TEXT)

    def bytes_among(self, names: Sequence[str]) -> list[str]:
        """Those that look like bytes, and were not extracted as text."""
        suspects = self._spelled_as_bytes(names if self.has_bytes else ())
        known = self.types(suspects)
        return [name for name in suspects if known.get(name) != types.TEXT]

    def _spelled_as_bytes(self, names: Sequence[str]) -> list[str]:
        left, filled = list(names), set()
        with closing(self._batches(self._files, names)) as batches:
            while left and (data := next(batches, None)) is not None:
                left = [name for name in left if all_true(matches(data[name], r"\\x(?:[0-9a-fA-F]{2})*"))]
                filled |= {name for name in left if data[name].null_count < len(data)}
        return [name for name in left if name in filled]

    def _samples(self, names: Sequence[str]) -> dict[str, set[str]]:
        samples: dict[str, set[str]] = {name: set() for name in names}
        with closing(self._batches(self._files, names)) as batches:
            while not all(samples.values()) and (data := next(batches, None)) is not None:
                for name in (name for name in names if not samples[name]):
                    samples[name] = set(_starts(data[name].drop_null()).unique()[:_SAMPLE_VALUES].to_pylist())
        return samples

    def _origins(self, samples: Mapping[str, set[str]]) -> dict[str, list[tuple[tuple[int, bool], Kind]]]:
        """The columns that hold most of each sample, ranked by how much, and then by having the field's place."""
        origins = defaultdict(list)
        for extract in self._extracts:
            columns, held = extract.format.columns, self._held(extract, set().union(*samples.values()))
            for (name, sample), (at, column) in product(samples.items(), enumerate(columns)):
                is_in_place = len(columns) == len(self._fields) and self._fields[at].name == name
                count = len(sample & held[column.name])
                if 2 * count > len(sample) or (is_in_place and not sample):
                    origins[name].append(((count, is_in_place), column.type.kind))
        return origins

    def _held(self, extract: RowsExtract, wanted: set[str]) -> dict[str, set[str]]:
        """Which of these values each of its columns has."""
        held: dict[str, set[str]] = {column.name: set() for column in extract.format.columns}
        listed = pa.array(list(wanted), pa.string())
        for data in self._batches(extract.target, list(held) if wanted else []):
            for name in held:
                starts = _starts(data[name])
                held[name].update(starts.filter(pc.is_in(starts, listed)).unique().to_pylist())
        return held

    def _batches(self, files: Endpoint, names: Sequence[str]) -> Generator[pa.RecordBatch, None, None]:
        """Without the rows that cannot be read, which are the load's to report."""
        if not names:
            return
        with opened_source(replace(files, sets_aside=True), self._context) as (connector, source):
            for part in source.cut([Column(name, types.TEXT) for name in names], 1):
                for batch in part.batches(connector):
                    self._context.require_running()
                    yield batch.data


def _starts(values: pa.Array) -> pa.Array:
    return pc.utf8_slice_codeunits(values, 0, _SAMPLE_CHARACTERS)
