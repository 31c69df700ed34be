"""What both kinds of load share: turning rows into documents, numbering them, and explaining a refusal."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import bson
import pyarrow as pa
from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError

from popetl.connectors.base import Write, Writer
from popetl.connectors.mongo.elements import document_bounds
from popetl.connectors.mongo.encoding import Encoder, with_fields
from popetl.connectors.mongo.extended import CODEC, to_json
from popetl.connectors.mongo.filters import dotted
from popetl.dialects.mongo import DIALECT
from popetl.model import types
from popetl.model.errors import Misfit, StepError
from popetl.model.schema import Column, Schema
from popetl.model.types import DataType, Kind
from popetl.values.convert import convert

if TYPE_CHECKING:
    from popetl.connectors.mongo.table import MongoTable

_SHOWN_COLUMNS = 4


class DocumentWriter(Writer):
    def __init__(self, encoder: Encoder, take: Callable[[list[bytes]], None]) -> None:
        self._encoder = encoder
        self._take = take

    def encode(self, data: pa.RecordBatch) -> list[bytes]:
        return self._encoder.documents(data)

    def write(self, data: list[bytes]) -> None:
        self._take(data)

    def write_raw(self, blocks: Iterator[bytes]) -> None:
        for block in blocks:
            documents = [block[start:end] for start, end in pairwise(document_bounds(block))]
            try:
                self._take(documents)
            except Misfit as misfit:
                row = spelled([column.name for column in self._encoder.columns][:_SHOWN_COLUMNS], documents[misfit.row])
                raise StepError(f"the row with {row} {misfit.reason}") from None


class Numbering:
    """Puts the `seq` column before the fields of new documents."""

    def __init__(self, write: Write) -> None:
        self._seq = write.seq
        self.last = write.last_seq
        self._structure = write.structure

    def pass_those_in(self, table: MongoTable, session: ClientSession | None) -> None:
        if seq := self._seq:
            field = dotted((seq.column,))
            finite, order = {field: {"$gt": -math.inf, "$lt": math.inf}}, [(field, -1 if seq.step > 0 else 1)]
            found = table.collection.find_one(finite, {field: 1}, sort=order, session=session)
            used = [*([int(Decimal(str(found[field])))] if found else ()), *([] if self.last is None else [self.last])]
            self.last = (max if seq.step > 0 else min)(used, default=None)

    def numbered(self, documents: list[bytes]) -> list[bytes]:
        if not (seq := self._seq):
            return documents
        before = seq.start - seq.step
        first = (max if seq.step > 0 else min)(before, before if self.last is None else self.last) + seq.step
        numbers = range(first, first + seq.step * len(documents), seq.step)
        self.last = numbers[-1]
        column = stored(self._structure, seq.column, DIALECT.declared(seq.type))
        try:
            fields = Encoder([column], ()).documents(_single(pa.array(numbers), types.BIGINT, column))
        except Misfit as misfit:
            raise StepError(f'the "seq" number {numbers[misfit.row]} {misfit.reason}') from None
        return list(map(with_fields, fields, documents))


def stored(structure: Schema, name: str, otherwise: DataType) -> Column:
    """The column as the collection has it."""
    column = structure.find(name)
    assert column is not None
    return Column(column.name, DIALECT.choose(otherwise) if column.type.kind is Kind.UNKNOWN else column.type)


def _single(values: pa.Array, held: DataType, column: Column) -> pa.RecordBatch:
    return pa.record_batch([convert(values, held, column.type)], [column.name])


def spelled(names: Sequence[str], document: Mapping[str, Any] | bytes) -> str:
    fields = bson.decode(document, CODEC) if isinstance(document, bytes) else document
    values = (fields.get(name) for name in names)
    shown = ("NULL" if value is None else repr(value) if isinstance(value, str) else to_json(value) for value in values)
    return ", ".join(f"{name}={value:.80}" for name, value in zip(names, shown, strict=True))


def refusal(error: BulkWriteError) -> Misfit:
    """Raises the error again unless it is about one document."""
    for first in error.details["writeErrors"]:
        reason = re.sub(r" collection: \S+", "", first["errmsg"])
        rules = first.get("errInfo", {}).get("details")
        return Misfit(first["index"], f"was refused: {reason}" + (f": {to_json(rules):.600}" if rules else ""))
    raise error
