"""Reading a collection or a view, whole or in ranges of `_id`."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import bson

from popetl.connectors.ahead import ahead
from popetl.connectors.base import Batch, Connector, Estimate, FilteringSource, RawBatch, Slice
from popetl.connectors.mongo import separator
from popetl.connectors.mongo.catalog import look_up
from popetl.connectors.mongo.connector import MongoConnector
from popetl.connectors.mongo.cursor import Query
from popetl.connectors.mongo.decoding import Decoder
from popetl.connectors.mongo.elements import Block
from popetl.connectors.mongo.extended import RAW, Document
from popetl.connectors.mongo.filters import ahead_of, all_of, bound_text, dotted, users_filter, within
from popetl.connectors.mongo.layout import Layout
from popetl.connectors.mongo.survey import Path, Survey, type_for
from popetl.connectors.mongo.surveyed import Surveyed
from popetl.dialects.base import Dialect
from popetl.dialects.mongo import DIALECT, is_addressable
from popetl.model import types
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.modes import Incremental, Span
from popetl.model.schema import Column, Schema, suggest
from popetl.model.state import Position
from popetl.model.types import DataType, Kind

# The server ends a batch at 16 MiB. Fields that documents lack take room too, once they are columns.
_BATCH_ROWS, _BATCH_VALUES = 10_000, 500_000
_SAMPLES_PER_SLICE = 20


def raw_format(columns: Sequence[Column]) -> str:
    return repr(("mongo", [(column.name, column.type.native) for column in columns]))


@dataclass(frozen=True)
class MongoSlice(Slice):
    query: Query
    decoder: Decoder
    # Only a source's one slice has it, which no worker reads.
    surveyed: Surveyed | None = None

    def batches(self, connector: Connector) -> Generator[Batch, None, None]:
        assert isinstance(connector, MongoConnector)
        with closing(self.surveyed.blocks() if self.surveyed else self.query.blocks(connector)) as blocks:
            for block in blocks:
                yield Batch(self.decoder.batch(block))

    def raw_batches(self, connector: Connector) -> Generator[RawBatch, None, None]:
        assert isinstance(connector, MongoConnector)
        with closing(self.query.streams(connector)) as streams:
            for data in streams:
                self.decoder.checked(block := Block.of_stream(data))
                yield RawBatch(data, len(block))


class MongoSource(FilteringSource):
    takes_notes = True

    def __init__(self, connector: MongoConnector, endpoint: Endpoint) -> None:
        self._connector = connector
        self._label = str(endpoint)
        self._collection = connector.reading[endpoint.object]
        entry = look_up(connector.writing, endpoint.object)
        if entry is None:
            others = connector.writing.list_collection_names()
            raise StepError(f"the source {endpoint} does not exist; {suggest(endpoint.object, others)}")
        self._entry = entry
        self._is_plain = entry.kind == "collection"
        self._condition = users_filter(endpoint)
        self._joint = separator(endpoint.options)
        self._survey = Survey(is_deep=bool(self._joint))
        self._unsurveyed: Document = {}
        self._surveyed: Surveyed | None = None

    def notes(self) -> str:
        return self._survey.notes()

    def recall(self, position: Position, inc: Incremental) -> None:
        if not position.notes or not self._survey.recall(position.notes) or position.value is None:
            return
        for path in self._survey.leaves():
            if self._joint.join(path) == position.column:
                span = Span(position.column, type_for(self._survey.found[path]), position.value)
                self._unsurveyed = ahead_of(span, path, inc.lookback)

    @cached_property
    def _layout(self) -> Layout:
        query = Query(self._collection.name, bson.encode(all_of([self._condition, self._unsurveyed])), {}, _BATCH_ROWS)
        with closing(ahead(query.blocks(self._connector), 1)) as blocks:
            self._surveyed = None if self._unsurveyed else Surveyed()
            self._survey.add(self._surveyed.keeping(blocks) if self._surveyed else blocks)
        return Layout(self._label, self._entry, self._survey, self._joint)

    def schema(self) -> Schema:
        return self._layout.schema()

    def expect(self, stored: Mapping[str, DataType], dialect: Dialect, *, keeps_rows: bool) -> None:
        self._layout.keep_json(name for name, data_type in stored.items() if data_type.kind is Kind.JSON)
        if keeps_rows and dialect.choose(types.JSON).kind is Kind.JSON:
            self._layout.require_unquoted(name for name, data_type in stored.items() if data_type.kind is Kind.TEXT)

    def settle(self, hints: Mapping[str, DataType | None]) -> Schema:
        """Only a field that is null throughout has no type."""
        schema = self.schema()
        columns = (
            replace(column, type=hints[column.name] or DIALECT.read("string"))
            if column.type.kind is Kind.UNKNOWN and column.name in hints
            else column
            for column in schema.columns
        )
        return replace(schema, columns=tuple(columns))

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        if not self._is_plain:
            return Estimate()
        with self._connector.translating():
            stats = [
                part["storageStats"] for part in self._collection.aggregate([{"$collStats": {"storageStats": {}}}])
            ]
            size, rows = (int(sum(part[key] for part in stats)) for key in ("size", "count"))
            if not self._condition or not rows:
                return Estimate(size, rows)
            matching = self._collection.count_documents(self._condition, comment=self._connector.tag)
            return Estimate(size * matching // rows, matching)

    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        wanted = tuple(self._layout.paths[column.name] for column in columns)
        decoder = Decoder(self._label, self._layout.fields, self._layout.opened, wanted)
        # Leaving out, rather than picking, lets a field that is new since the survey show.
        projection = {".".join(path): 0 for path in self._unread(wanted) if all(map(is_addressable, path))}
        rows = max(min(_BATCH_ROWS, _BATCH_VALUES // len(wanted)), 2)
        shares = self._shares(parts) if parts > 1 and self._is_plain else [{}]
        conditions = (bson.encode(all_of([self._condition, share])) for share in shares)
        kept = self._surveyed
        serves = kept and kept.is_whole and kept.most_rows <= rows and len(shares) == 1
        queries = (Query(self._collection.name, condition, projection, rows) for condition in conditions)
        return [MongoSlice(query, decoder, kept if serves else None) for query in queries]

    def _unread(self, wanted: Sequence[Path]) -> list[Path]:
        return sorted(self._layout.fields.keys() - set(wanted))

    def _shares(self, parts: int) -> list[Document]:
        """The first and the last are open. Unlike a plain filter, $expr orders values of different types."""
        sampling: list[Document] = [
            {"$sample": {"size": parts * _SAMPLES_PER_SLICE}},
            {"$group": {"_id": "$_id"}},
            {"$sort": {"_id": 1}},
        ]
        with self._connector.translating():
            sample = list(self._collection.with_options(RAW).aggregate(sampling, comment=self._connector.tag))
        step = max(len(sample) // parts, 1)
        bounds = [{"$literal": one["_id"]} for one in sample[step::step]]
        return [
            all_of({"$expr": {sign: ["$_id", bound]}} for sign, bound in (("$gte", low), ("$lt", high)) if bound)
            for low, high in pairwise([None, *bounds, None])
        ]

    def raw_format(self, columns: Sequence[Column]) -> str | None:
        unread = self._unread([self._layout.paths[column.name] for column in columns])
        return (
            None if self._layout.opened or not all(is_addressable(name) for (name,) in unread) else raw_format(columns)
        )

    def within(self, span: Span) -> Self:
        part = copy(self)
        part._condition, part._surveyed = all_of([self._condition, self._within(span)]), None
        return part

    def _within(self, span: Span) -> Document:
        return within(self._as_stored(span), self._path(span))

    def _path(self, span: Span) -> Path:
        return self._layout.paths.get(span.column, (span.column,))

    def _as_stored(self, span: Span) -> Span:
        field = self._layout.fields.get(self._path(span))
        if field is None or field.column.type.kind is Kind.UNKNOWN:
            return span
        return replace(span, type=field.column.type)

    def extreme(self, span: Span, connector: Connector, *, greatest: bool) -> str | None:
        field = dotted(self._path(span))
        stages: list[Document] = [
            {"$match": all_of([self._condition, self._within(span)])},
            {"$sort": {field: -1 if greatest else 1}},
            {"$limit": 1},
            {"$project": {"value": f"${field}"}},
        ]
        with self._connector.translating():
            for found in self._collection.aggregate(stages, comment=self._connector.tag):
                return bound_text(found["value"], self._as_stored(span).type)
        return None
