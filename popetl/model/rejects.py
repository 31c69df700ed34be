"""Rows that a load has set aside, and the form in which they are stored."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any, Literal

from popetl.model.errors import BadValue
from popetl.model.schema import Column, Schema
from popetl.model.types import UNKNOWN, DataType, Kind, Quirk, Unit

REJECTS_VERSION = 1
# Of one target. They are held in memory, and each load writes them anew.
_MOST_BYTES = 32 << 20
# What the row did not get through. Its values are the source's for "convert", and the target's for "store".
Stage = Literal["read", "convert", "store"]
# As `values.text` spells it, but for bytes, which must not be taken for text.
Value = str | bytes | None


@dataclass(frozen=True)
class Reject:
    stage: Stage
    # "line 7 of orders.csv"; empty where the source has no such order.
    place: str
    column: str | None
    # "the value 'x' is not a number"
    reason: str
    # By column. None for a row that could not be read, which has only its `text`.
    row: Mapping[str, Value] | None = None
    text: str = ""

    @property
    def content(self) -> object:
        """Equal for two that hold the same row."""
        return self.stage, self.text, self.row and tuple(sorted(self.row.items()))

    @property
    def size(self) -> int:
        return len(json.dumps(self.to_dict()))

    def to_dict(self) -> dict[str, Any]:
        row = {n: {"hex": v.hex()} if isinstance(v, bytes) else v for n, v in (self.row or {}).items()}
        held = {"text": self.text} if self.row is None else {"row": row}
        return {"stage": self.stage, "place": self.place, "column": self.column, "reason": self.reason, **held}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Reject:
        row = stored.get("row")
        row = row and {n: bytes.fromhex(v["hex"]) if isinstance(v, dict) else v for n, v in row.items()}
        return cls(stored["stage"], stored["place"], stored["column"], stored["reason"], row, stored.get("text", ""))


@dataclass(frozen=True)
class Group:
    """What one load of one step set aside at one stage."""

    id: str
    step: str
    # A digest of the step's source and its target's `where`, as they are written.
    owner: str
    # The target's `where`: as it is written, and with the parameters of that load.
    where: str
    scope: str
    # The load that first met the rows, and when it began.
    load: str
    at: str
    # Of the rows' values.
    schema: Schema
    rejects: tuple[Reject, ...]
    # The columns whose types the source did not declare, so that an expression takes the mapping's.
    untyped: tuple[str, ...] = ()

    @property
    def stage(self) -> Stage:
        return self.rejects[0].stage

    def is_rescoped(self, step: str, where: str) -> bool:
        """Its step's `where` has been rewritten since."""
        return self.step == step and self.where != where

    def to_dict(self) -> dict[str, Any]:
        schema = self.schema
        return {
            **{name: getattr(self, name) for name in _LABELS},
            "columns": [{"name": column.name, **_type_to_dict(column.type)} for column in schema.columns],
            "key": schema.primary_key,
            "untyped": self.untyped,
            "positional": schema.positional,
            "rejects": [reject.to_dict() for reject in self.rejects],
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Group:
        columns = tuple(Column(column["name"], _type_from_dict(column)) for column in stored["columns"])
        return cls(
            **{name: stored[name] for name in _LABELS},
            schema=Schema(columns, tuple(stored["key"]), positional=stored["positional"]),
            rejects=tuple(map(Reject.from_dict, stored["rejects"])),
            untyped=tuple(stored["untyped"]),
        )


def require_room(size: int) -> None:
    if size > _MOST_BYTES:
        raise BadValue(
            f"its rejected rows would take more than {_MOST_BYTES >> 20} MiB; correct them in the source, "
            "and clear those of earlier loads with popetl rejects --retry or --discard"
        )


_LABELS = ("id", "step", "owner", "where", "scope", "load", "at")


def _type_to_dict(data_type: DataType) -> dict[str, Any]:
    stored: dict[str, Any] = {"kind": data_type.kind.name}
    for field in fields(data_type):
        if (value := getattr(data_type, field.name)) != getattr(UNKNOWN, field.name):
            plain = value.name if isinstance(value, Enum) else value
            stored[field.name] = [quirk.name for quirk in value] if isinstance(value, Quirk) else plain
    return stored


def _type_from_dict(stored: Mapping[str, Any]) -> DataType:
    facts = {name: value for name, value in stored.items() if name != "name"}
    facts |= {
        "kind": Kind[stored["kind"]],
        "unit": Unit[stored.get("unit", UNKNOWN.unit.name)],
        "choices": tuple(stored.get("choices", ())),
        "quirks": Quirk(sum(Quirk[name].value for name in stored.get("quirks", ()))),
    }
    return DataType(**facts)
