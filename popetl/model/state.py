"""What popetl remembers about a target. It is stored with the target, and commits with its rows."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace

from popetl.model.errors import StepError
from popetl.model.rejects import REJECTS_VERSION, Group

STATE_VERSION = 1
# Of a state that holds rejects, which a release that knows none would take for damage, and advise deleting.
NEWEST_STATE_VERSION = 2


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

    @property
    def version(self) -> int:
        return NEWEST_STATE_VERSION if self.rejects else STATE_VERSION

    def to_json(self) -> str:
        # Without notes and rejects it is just what the first release wrote.
        fields = asdict(
            replace(self, rejects=()),
            dict_factory=lambda pairs: {k: v for k, v in pairs if k not in ("notes", "rejects") or v},
        )
        if self.rejects:
            fields["rejects"] = {"version": REJECTS_VERSION, "groups": [group.to_dict() for group in self.rejects]}
        return json.dumps(fields)

    @classmethod
    def from_json(cls, stored: str, place: str) -> TargetState:
        try:
            fields = json.loads(stored)
            positions = tuple(
                Position(**{**position, "digest_columns": tuple(position["digest_columns"])})
                for position in fields["positions"]
            )
            if rejects := fields.get("rejects"):
                require_known_version(f"the list of rejects in {place}", rejects["version"], REJECTS_VERSION)
                fields["rejects"] = tuple(map(Group.from_dict, rejects["groups"]))
            return cls(**{**fields, "positions": positions, "loads": tuple(fields["loads"])})
        except (ValueError, TypeError, KeyError, AttributeError):
            raise StepError(f"{place} is damaged; restore it, or delete it and load with --full-refresh") from None


def require_known_version(place: str, found: int, known: int) -> None:
    if found > known:
        raise StepError(
            f"{place} has format version {found}, from a newer popetl; this one reads up to "
            f"version {known}. Upgrade popetl"
        )
