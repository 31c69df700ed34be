"""Works out what a merge changes, by setting the incoming rows against the stored ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import bson
import pyarrow as pa
from bson import Decimal128, Int64
from bson.datetime_ms import DatetimeMS

from popetl.connectors.base import Counts, Write
from popetl.connectors.mongo.encoding import Encoder
from popetl.connectors.mongo.extended import CODEC, STRICT, Document
from popetl.connectors.mongo.filters import all_of
from popetl.connectors.mongo.spool import Spool, chunked
from popetl.connectors.mongo.survey import aliases_of
from popetl.connectors.mongo.writing import spelled, stored
from popetl.dialects.mongo import DIALECT, is_addressable
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.modes import VALID_FROM, VALID_TO, Merge
from popetl.model.schema import Column
from popetl.model.types import Kind
from popetl.values.convert import convert

if TYPE_CHECKING:
    from popetl.connectors.mongo.table import MongoTable

_ABSENT = ("absent",)
_PLAIN = (str, int, float, datetime)


def comparable(value: Any) -> Any:
    """Equal, and spelled alike, for values that the server takes for equal: 1 and 1.0, but not "1" or true."""
    kind = type(value)
    if value is None or kind is str or kind is int or value is _ABSENT:
        return value
    if kind is Int64:
        return int(value)
    if kind is float or kind is Decimal128:
        number = value if kind is float else value.to_decimal()
        try:
            ratio = number.as_integer_ratio()
        except (ValueError, OverflowError):
            return ("not finite", "NaN" if str(number).lower().endswith("nan") else number > 0)
        return ratio[0] if ratio[1] == 1 else ("ratio", *map(hex, ratio))
    if isinstance(value, dict):
        return ("object", *((name, comparable(member)) for name, member in value.items()))
    return ("array", *map(comparable, value)) if kind is list else bson.encode({"": value})


def _same(one: Any, other: Any) -> bool:
    if type(one) is type(other) and type(one) in _PLAIN and one == other:
        return True
    return bool(comparable(one) == comparable(other))


@dataclass
class Row:
    key: bytes
    # Its place among the incoming rows.
    rank: int
    fields: Document
    encoded: bytes


class Merger:
    def __init__(self, table: MongoTable, write: Write, merge: Merge, encoder: Encoder, spool: Spool) -> None:
        self._table = table
        self._write = write
        self._merge = merge
        self._spool = spool
        others = [column.name for column in write.columns if column.name not in (*merge.keys, *write.volatile)]
        # Only in a JSON column does null differ from no value.
        nested = {column.name for column in write.columns if column.type.kind is Kind.JSON}
        self._compared = {name: _ABSENT if name in nested else None for name in others}
        self._opening: Document = {}
        self._closing: Document = {}
        if merge.history:
            self._opening, self._closing = self._moment(VALID_FROM), self._moment(VALID_TO)
            self._opening |= dict.fromkeys(self._closing.keys() - set(encoder.omitted))
        self._current: Document = dict.fromkeys(self._closing)
        self._inserted = self._updated = 0
        for column in write.columns if write.structure.is_open else ():
            if column.name in merge.keys and is_addressable(column.name):
                self._require_comparable(column)

    def _require_comparable(self, key: Column) -> None:
        """The code "10001" is not the number 10001, so each row would be added beside its old one."""
        aliases = aliases_of(types.decimal() if key.type.kind in types.NUMBERS else key.type)
        find = partial(self._table.collection.find_one, projection=[key.name])
        if not find({key.name: {"$type": aliases}}) and (other := find({key.name: {"$ne": None}})):
            raise StepError(
                f"the key {key.name!r} comes as {key.type}, but all stored ones have other types, as in "
                f'{spelled([key.name], other)}; declare its type with "t", which is "bson" to mix them'
            )

    def _moment(self, name: str) -> Document:
        column = stored(self._write.structure, name, DIALECT.version_time)
        started, digits = self._write.started, column.type.precision if column.type.kind is Kind.TIMESTAMP else 6
        started = started.replace(microsecond=started.microsecond - started.microsecond % 10 ** (6 - (digits or 0)))
        moment = convert(pa.array([started]), types.timestamp(zoned=True), column.type)
        return bson.decode(Encoder([column], ()).documents(pa.record_batch([moment], [name]))[0], CODEC)

    def _key(self, fields: Document) -> bytes:
        return repr([comparable(fields.get(name)) for name in self._merge.keys]).encode()

    def _differing(self, one: Document, other: Document) -> list[str]:
        """Most are equal to the byte, which is the quicker to see."""
        first, second = ({name: row[name] for name in self._compared if name in row} for row in (one, other))
        if bson.encode(first) == bson.encode(second):
            return []
        return [n for n, lacking in self._compared.items() if not _same(one.get(n, lacking), other.get(n, lacking))]

    def receive(self, documents: Iterable[bytes]) -> None:
        self._spool.receive((self._key(bson.decode(document, STRICT)), document) for document in documents)

    def plan(self) -> Counts:
        for rows in chunked((row, len(row.encoded)) for row in self._winners()):
            self._table.connector.require_running()
            self._plan_rows(rows)
        deleted = self._plan_missing() if self._merge.delete_missing else 0
        return Counts(self._inserted, self._updated, deleted)

    def _winners(self) -> Iterator[Row]:
        """One for each key."""
        for key, group in groupby(self._spool.by_key(), itemgetter(0)):
            rows = (Row(key, rank, bson.decode(document, CODEC), document) for _, rank, document in group)
            best, is_contested = next(rows), False
            for row in rows:
                if self._is_older(best.fields, row.fields):
                    best, is_contested = row, False
                elif not self._is_older(row.fields, best.fields):
                    is_contested |= bool(self._differing(row.fields, best.fields))
            if is_contested:
                cure = 'add "order_by" to the merge, naming the column whose greatest value wins'
                if self._merge.order_by:
                    cure = f"they tie on {self._merge.order_by!r}, so add to the keys or order by another column"
                raise StepError(f"several rows with {spelled(self._merge.keys, best.fields)} conflict; {cure}")
            yield best

    def _is_older(self, one: Document, other: Document) -> bool:
        if not (name := self._merge.order_by) or other.get(name) is None:
            return False
        try:
            return one.get(name) is None or bool(_ordered(one[name]) < _ordered(other[name]))
        except (TypeError, ArithmeticError):
            values = " and ".join(spelled([name], fields) for fields in (one, other))
            raise StepError(f'"order_by" cannot compare {values}, for {spelled(self._merge.keys, one)}') from None

    def _stored(self, rows: Sequence[Row]) -> Iterable[Document]:
        """At least those with the keys of these rows: any, if the key is unique in the whole collection."""
        key = self._write.structure.primary_key
        is_unique = key and set(key) <= set(self._merge.keys)
        among = {
            name: {"$in": list({comparable(row.fields.get(name)): row.fields.get(name) for row in rows}.values())}
            for name in self._merge.keys
            if is_addressable(name)
        }
        condition = all_of([among, self._current, {} if is_unique else self._table.scope])
        return self._find(condition, [column.name for column in self._write.columns])

    def _find(self, condition: Document, names: Sequence[str]) -> Iterable[Document]:
        projection = [*names, *self._closing] if all(map(is_addressable, names)) else None
        return self._table.collection.find(condition, projection, comment=self._table.connector.tag)

    def _plan_rows(self, rows: Sequence[Row]) -> None:
        by_key = {row.key: row for row in rows}
        # For each key that is stored: whether a row of it stays current, and what a new version would hold.
        stays: dict[bytes, bool] = defaultdict(bool)
        versions: dict[bytes, Document] = {}
        for old in self._stored(rows):
            if (row := by_key.get(self._key(old))) is None:
                continue
            new = self._filled(row.fields, old)
            changed = self._differing(new, old)
            differs = bool(changed) and not (self._write.keep_newer and self._is_older(new, old))
            stays[row.key] |= not (differs and self._merge.history)
            if differs and self._merge.history:
                versions[row.key] = new
                self._plan_update(old, self._closing, list(self._closing))
            elif differs:
                self._plan_update(old, new, [*changed, *self._write.volatile])
            self._updated += differs
        for row in rows:
            if not stays[row.key]:
                fields = versions.get(row.key, row.fields)
                encoded = bson.encode(fields | self._opening) if self._merge.history else row.encoded
                self._spool.plan_at("insert", row.rank, encoded)
                self._inserted += row.key not in versions

    def _filled(self, new: Document, old: Document) -> Document:
        if not self._merge.keep_on_null:
            return new
        # In a JSON column, null and "" are values.
        blank = {
            name
            for name, lacking in self._compared.items()
            if name not in new or (lacking is None and new[name] in (None, ""))
        }
        filled = {name: value for name, value in new.items() if name not in blank or name in old}
        return filled | {name: old[name] for name in blank if name in old}

    def _plan_update(self, old: Document, new: Document, names: Sequence[str]) -> None:
        before, after = ({name: fields[name] for name in names if name in fields} for fields in (old, new))
        key = {name: old.get(name) for name in self._merge.keys}
        self._spool.plan("update", [bson.encode({"_id": old["_id"], "key": key, "before": before, "after": after})])

    def _plan_missing(self) -> int:
        count = 0
        for old in self._find(all_of([self._table.scope, self._current]), self._merge.keys):
            if self._spool.has_key(self._key(old)):
                continue
            count += 1
            if self._merge.history:
                self._plan_update(old, self._closing, list(self._closing))
            else:
                self._spool.plan("delete", [bson.encode({"_id": old["_id"]})])
        return count


def _ordered(value: Any) -> Any:
    if isinstance(value, DatetimeMS):  # which would also compare with a number
        return (int(value),)
    return value.to_decimal() if isinstance(value, Decimal128) else value
