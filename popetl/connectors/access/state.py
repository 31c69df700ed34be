"""The table `_popetl_state`, laid out as in any other database."""

from __future__ import annotations

from popetl.connectors.access import changes
from popetl.connectors.access.cells import encode
from popetl.connectors.access.database import Database
from popetl.connectors.access.rewrite import rewrite
from popetl.dialects.access import DIALECT
from popetl.model.schema import Column, Schema
from popetl.model.state import NEWEST_STATE_VERSION, TargetState, require_known_version

_TABLE = "_popetl_state"
_TYPES = {"target": "TEXT(255)", "part": "LONG", "version": "LONG", "state": "MEMO"}


def read_state(database: Database, target: str) -> TargetState | None:
    rows = database.table(_TABLE).values(list(_TYPES)) if database.entry(_TABLE) else ()
    parts = sorted(row[1:] for row in rows if row[0].lower() == target.lower())
    if not parts:
        return None
    place = f"the entry for {target!r} in {_TABLE}"
    require_known_version(place, parts[0][1], NEWEST_STATE_VERSION)
    return TargetState.from_json("".join(text for *_, text in parts), place)


def write_state(database: Database, target: str, state: TargetState | None) -> None:
    """None removes it."""
    if not database.entry(_TABLE):
        if state is None:
            return
        columns = tuple(Column(name, DIALECT.read(spelling), nullable=False) for name, spelling in _TYPES.items())
        changes.create(_TABLE, Schema(columns), database)
    table = database.table(_TABLE)
    rows = [row for row in table.rows() if str(row["target"]).lower() != target.lower()]
    if state is not None:
        rows.append(dict(zip(_TYPES, (target, 0, state.version, state.to_json()), strict=True)))
    rewrite(table, [[encode(column, row.get(column.name)) for column in table.columns] for row in rows])
