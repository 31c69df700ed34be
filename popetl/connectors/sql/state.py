"""The table `_popetl_state`: one JSON document a target, beside it in its schema."""

from __future__ import annotations

from popetl.connectors.sql.connector import SqlConnector
from popetl.dialects.sql import TableName
from popetl.model import types
from popetl.model.errors import ConnectionLost, Denied, StepError
from popetl.model.schema import Column, Schema
from popetl.model.state import NEWEST_STATE_VERSION, TargetState, require_known_version

_LAYOUT = Schema(
    (
        Column("target", types.text(255), nullable=False),
        Column("part", types.integer(32), nullable=False),
        Column("version", types.integer(32), nullable=False),
        Column("state", types.TEXT, nullable=False),
    ),
    primary_key=("target", "part"),
)


class StateStore:
    def __init__(self, connector: SqlConnector, target: TableName) -> None:
        self._connector = connector
        self._name = target.sibling("_popetl_state")
        self._table = connector.dialect.table(self._name)
        self._target = connector.dialect.literal(target.name)
        self._own_rows = f"FROM {self._table} WHERE {connector.dialect.quote('target')} = {self._target}"

    def exists(self) -> bool:
        return self._connector.catalog.exists(self._name)

    def create(self) -> None:
        if self.exists():
            return
        dialect = self._connector.dialect
        try:
            self._connector.execute(dialect.create_table(self._name, dialect.design(_LAYOUT)))
        except StepError as error:
            # Another step may have made it meanwhile.
            if isinstance(error, ConnectionLost) or not self.exists():
                raise type(error)(f"cannot create the table _popetl_state: {error}") from None

    def read(self) -> TargetState | None:
        if not self.exists():
            return None
        try:
            names = self._connector.dialect.names
            parts = self._connector.rows(
                f"SELECT {names(('version', 'state'))} {self._own_rows} ORDER BY {names(['part'])}"
            )
        except Denied as error:
            raise Denied(
                f"{error}. Each load must keep the positions there true, so grant this account SELECT, INSERT and "
                f"DELETE on {self._table}"
            ) from None
        if not parts:
            return None
        place = f"the entry for {self._target} in _popetl_state"
        require_known_version(place, parts[0][0], NEWEST_STATE_VERSION)
        return TargetState.from_json("".join(text for _, text in parts), place)

    def forget(self) -> None:
        self._connector.execute(f"DELETE {self._own_rows}")

    def write(self, state: TargetState) -> None:
        self.forget()
        dialect, document = self._connector.dialect, state.to_json()
        # Servers limit the size of a literal, so a long document is stored in parts.
        for part, start in enumerate(range(0, len(document), dialect.longest_literal)):
            text = dialect.literal(document[start : start + dialect.longest_literal])
            self._connector.execute(
                f"INSERT INTO {self._table} ({dialect.names(_LAYOUT.names)}) "
                f"VALUES ({self._target}, {part}, {state.version}, {text})"
            )
