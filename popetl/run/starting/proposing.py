"""A load mode for a table, from its key and its columns."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from popetl.connectors.base import Connector, FilteringSource, Source
from popetl.model.modes import Span
from popetl.model.schema import Column, Schema
from popetl.model.types import MOMENTS, Kind

# Only a whole name counts: created_at never moves, and price_updated_at moves with one column.
_STAMP = re.compile(
    r"(row|record|sys|date|time)?(last)?(updated?|modified|modify|modification|changed?|edited|mod|write)"
    r"(at|on|date|time|datetime|timestamp|stamp|ts|dt|dttm)?(utc|gmt)?|mtime"
)
_ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.]*(Z|[+-]00(:?00)?)?")
_STAY = "rows deleted from the source stay in the target"


@dataclass(frozen=True)
class Proposal:
    # Of a step.
    keys: dict[str, Any]
    reason: str


def propose(source: Source, reading: Connector, *, merges: bool) -> Proposal:
    """`merges`: the target can."""
    schema = source.schema()
    unique = (i.columns for i in schema.indexes if i.unique and not any(schema[c].nullable for c in i.columns))
    key = list(schema.primary_key or next(unique, ()))
    if not merges or not key:
        why = "it has no key to merge on" if merges else "a file cannot be merged"
        return Proposal({}, f"each run replaces all rows, as {why}")
    keys: dict[str, Any] = {"merge": {"keys": key}} | ({} if schema.primary_key else {"primary_key": key})
    keys["indexes"] = _plain_indexes(schema, key)
    stamps = [column for column in schema.columns if _is_stamp(column, source, reading)]
    if len(stamps) != 1:
        which = f"either of {' and '.join(c.name for c in stamps)} might" if stamps else "no column seems to"
        return Proposal(keys, f"each run reads all rows and writes the changes, as {which} stamp each update; {_STAY}")
    (stamp,) = stamps
    # A clock with no zone may go back an hour in autumn.
    lookback = "1d" if stamp.type.kind is Kind.DATE else "10m" if stamp.type.zoned else "2h"
    return Proposal(
        {"inc": {"column": stamp.name, "lookback": lookback}, **keys},
        f"assumed, from its name, that each insert and update sets {stamp.name} to the present time, and commits "
        f'within {lookback}. If not, remove "inc", or changes will be missed; {_STAY}',
    )


def _plain_indexes(schema: Schema, key: list[str]) -> list[list[str]]:
    """None is unique, as a row that stays may hold a value which the source has given to another since."""
    return [list(index.columns) for index in schema.indexes if list(index.columns) != key]


def _is_stamp(column: Column, source: Source, reading: Connector) -> bool:
    if not _STAMP.fullmatch(re.sub(r"[\W_]", "", column.name.lower())):
        return False
    if column.type.kind is not Kind.TEXT or not isinstance(source, FilteringSource):
        return column.type.kind in MOMENTS
    ends = (source.extreme(Span(column.name, column.type), reading, greatest=is_so) for is_so in (False, True))
    return all(_ISO_MOMENT.fullmatch(value or "") for value in ends)
