"""What popetl remembers about a target. It is stored with the target, and commits with its rows."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from popetl.model.errors import StepError
from popetl.model.rejects import REJECTS_VERSION, Group

STATE_VERSION = 1
# Of a state that holds rejects, or seen inputs or ids: a release that knows none would take them for damage, and advise
# deleting it.
_WITH_REJECTS, _WITH_INPUTS = 2, 3
NEWEST_STATE_VERSION = _WITH_INPUTS
# Left out where they are empty, so that the rest is just what the first release wrote.
_LATER_KEYS = ("notes", "rejects", "seen", "ids")


@dataclass(frozen=True)
class Seen:
    """The inputs that one step has loaded."""

    # "files" or "rows"
    kind: str
    # A digest of the transforms that they went through.
    logic: str
    # Base64 of 16-byte digests: one for a row, and three for a file.
    digests: str


@dataclass(frozen=True)
class Position:
    """How far one step has read its source."""

    source: str
    # The step's name, where the mapping gives one.
    step: str
    column: str
    value: str | None
    # Base64 of the 16-byte digests of the loaded rows whose position is `value`, or NULL.
    ties: str = ""
    nulls: str = ""
    digest_columns: tuple[str, ...] = ()
    # See `Source.notes`.
    notes: str = ""
    # For "inc": "inputs", which has no column and no value.
    seen: Seen | None = None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Position:
        seen = Seen(**stored["seen"]) if "seen" in stored else None
        if seen and len(b64decode(seen.digests, validate=True)) % {"rows": 16, "files": 48}[seen.kind]:
            raise ValueError("a digest is cut short")
        return cls(**{**stored, "digest_columns": tuple(stored["digest_columns"]), "seen": seen})


@dataclass(frozen=True)
class TargetState:
    appended: bool = False
    positions: tuple[Position, ...] = ()
    last_seq: int | None = None
    # The latest loads' ids, by which a retry learns that its commit went through.
    loads: tuple[str, ...] = ()
    # The run that last replaced all rows.
    replaced_by: str = ""
    # Oldest first.
    rejects: tuple[Group, ...] = ()
    # The "from" of each `id` that has made the rows' keys.
    ids: tuple[str, ...] = ()

    @property
    def version(self) -> int:
        if self.ids or any(position.seen for position in self.positions):
            return _WITH_INPUTS
        return _WITH_REJECTS if self.rejects else STATE_VERSION

    def to_json(self) -> str:
        fields = asdict(
            replace(self, rejects=()),
            dict_factory=lambda pairs: {k: v for k, v in pairs if k not in _LATER_KEYS or v},
        )
        if self.rejects:
            fields["rejects"] = {"version": REJECTS_VERSION, "groups": [group.to_dict() for group in self.rejects]}
        return json.dumps(fields)

    @classmethod
    def from_json(cls, stored: str, place: str) -> TargetState:
        try:
            fields = json.loads(stored)
            positions = tuple(map(Position.from_dict, fields["positions"]))
            if rejects := fields.get("rejects"):
                require_known_version(f"the list of rejects in {place}", rejects["version"], REJECTS_VERSION)
                fields["rejects"] = tuple(map(Group.from_dict, rejects["groups"]))
            lists = {"positions": positions, "loads": tuple(fields["loads"]), "ids": tuple(fields.get("ids", ()))}
            return cls(**{**fields, **lists})
        except (ValueError, TypeError, KeyError, AttributeError):
            raise StepError(f"{place} is damaged; restore it, or delete it and load with --full-refresh") from None


def require_known_version(place: str, found: int, known: int) -> None:
    if found > known:
        raise StepError(
            f"{place} has format version {found}, from a newer popetl; this one reads up to "
            f"version {known}. Upgrade popetl"
        )
