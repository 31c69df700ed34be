from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from popetl.connectors.base import Write
from popetl.connectors.filelock import require_lock
from popetl.connectors.sql.table import SqlTable
from popetl.dialects.mysql import is_collated
from popetl.model.errors import Interrupted
from popetl.model.schema import Column, Schema
from popetl.model.types import Kind, Quirk

if TYPE_CHECKING:
    from popetl.connectors.mysql.connector import MysqlConnector

log = logging.getLogger("popetl")
_GRACE_SECONDS = 0.3
_A_WEEK = 604_800
_TYPE = re.compile(
    r"\w+(?:\((?:'(?:[^']|'')*'|[^)'])*\))?(?: unsigned)?(?: zerofill)?((?: CHARACTER SET \w+)?(?: COLLATE \w+)?)"
)


class MysqlTable(SqlTable):
    connector: MysqlConnector
    arrival = "popetl_arrival"

    @property
    def arriving(self) -> str:
        # An AUTO_INCREMENT column would make workers wait for each other.
        return f"(@popetl_rows := @popetl_rows + 1) AS {self.arrival}"

    @contextmanager
    def lock(self) -> Iterator[None]:
        # A dead run's session keeps its lock until its statement ends. An idle session's lock goes at
        # once, and so tells a dead run, which is waited for, from a live one.
        alive, working = (f"'popetl {role} {self.digest[:40]}'" for role in ("alive", "working"))
        with closing(type(self.connector)(self.connector.connection)) as idle:
            require_lock(lambda: bool(idle.value(f"SELECT GET_LOCK({alive}, 0)")), self.label, _GRACE_SECONDS)
            if not self.connector.value(f"SELECT GET_LOCK({working}, 1)"):
                holder = self.connector.value(f"SELECT IS_USED_LOCK({working})")
                log.warning("%s: waiting for the server to finish session %s, of a run that died", self.label, holder)
                if not self.connector.value(f"SELECT GET_LOCK({working}, {_A_WEEK})"):
                    raise Interrupted
            try:
                yield
            finally:
                self.connector.tidy(f"DO RELEASE_LOCK({working})")

    def describe(self, *, keeping_rows: bool = True) -> Schema | None:
        schema = super().describe()
        if schema is None or not self.connector.zone_is_utc:
            return schema
        # On such a server a TIMESTAMP reads back as it was written, with or without a zone.
        columns = (
            replace(column, type=column.type.with_quirks(Quirk.UTC_CLOCK)) if column.type.zoned else column
            for column in schema.columns
        )
        return replace(schema, columns=tuple(columns))

    def _about(self, selection: str, view: str, schema: str = "table_schema", name: str = "table_name") -> list[str]:
        rows = self.connector.rows(
            f"SELECT DISTINCT {selection} FROM information_schema.{view} WHERE {schema} = "
            f"{self.dialect.literal(self.table.schema)} AND {name} = {self.dialect.literal(self.name)}"
        )
        return [row[0] for row in rows]

    def open_transaction(self, write: Write) -> None:
        # MariaDB would give 'A' the answer that it has cached for 'a', and so take a new key for a known one.
        # To MySQL, which has no such cache, that part is a comment.
        self.connector.execute("SET @popetl_rows = 0 /*M! , optimizer_switch = 'subquery_cache=off' */")
        super().open_transaction(write)

    def must_stage(self, write: Write) -> bool:
        # An engine without transactions cannot undo a load, so at least every row is read first.
        return self._engine != "InnoDB"

    @cached_property
    def _engine(self) -> str | None:
        return next(iter(self._about("engine", "tables")), None)

    @property
    def has_transactions(self) -> bool:
        return self._engine in ("InnoDB", None)

    def warnings(self) -> list[str]:
        if self.has_transactions:
            return []
        return [f"{self.label} is {self._engine}, which cannot undo a load that fails at its end; InnoDB can"]

    def _collated(self, schema: Schema, key: Sequence[str] = ()) -> Schema:
        """The text of a foreign key must compare as its parent's does, and that of a new `key` exactly."""
        collations = dict.fromkeys(key, "")
        for link in schema.foreign_keys:
            theirs = self.connector.catalog.collations(self.table.parent_of(link))
            collations |= zip(link.columns, (theirs.get(name, "") for name in link.parent_columns), strict=True)
        collated = self.connector.dialect.collated
        columns = (collated(c, collations[c.name]) if c.name in collations else c for c in schema.columns)
        return replace(schema, columns=tuple(columns))

    def creation(self, schema: Schema) -> list[str]:
        return super().creation(self._collated(schema))

    def evolution(self, existing: Schema, evolved: Schema) -> list[str]:
        return super().evolution(existing, self._collated(evolved, () if existing.primary_key else evolved.primary_key))

    def column_changes(self, changed: Sequence[Column], added: Sequence[Column], schema: Schema) -> list[str]:
        lines = [line.strip().rstrip(",") for line in self.connector.catalog.definition(self.quoted).split("\n")]
        existing = self.describe()
        assert existing is not None
        actions = []
        for column in changed:
            # MODIFY forgets whatever it does not repeat, such as the default and the comment.
            name = self.dialect.quote(column.name)
            old = next(line[len(name) + 1 :] for line in lines if line.startswith(f"{name} "))
            old_type = _TYPE.match(old)
            assert old_type is not None
            rest = old[old_type.end() :]
            if column.nullable and rest.startswith(" NOT NULL"):
                rest = " NULL" + rest.removeprefix(" NOT NULL")
            was = existing[column.name].type
            keeps_charset = was.kind is column.type.kind and was.unicode == column.type.unicode
            charset = old_type[1] if keeps_charset and not is_collated(column) else _charset(column)
            actions.append(f"MODIFY {name} {column.type.native}{charset}{rest}")
        for column in added:
            actions.append(f"ADD COLUMN {self.dialect.quote(column.name)} {column.type.native}{_charset(column)} NULL")
        return [f"ALTER TABLE {self.quoted}\n  " + ",\n  ".join(actions)]

    def archiving(self, archive: str, schema: Schema) -> list[str]:
        """DDL commits, but one RENAME moves both tables or neither."""
        dialect, new = self.dialect, self.table.sibling(f"{self.stage_prefix}new")
        return [
            dialect.create_table(new, self._collated(schema)),
            *(dialect.create_index(new, index, schema) for index in schema.indexes),
            f"RENAME TABLE {self.quoted} TO {dialect.table(self.table.sibling(archive))}, "
            f"{dialect.table(new)} TO {self.quoted}",
        ]

    def dependents(self) -> list[str]:
        views = self.connector.rows(
            "SELECT table_name FROM information_schema.views "
            f"WHERE INSTR(view_definition, {self.dialect.literal(self.quoted)})"
        )
        triggers = self._about("trigger_name", "triggers", "event_object_schema", "event_object_table")
        return [
            *(f"the view {name} will read the new table" for (name,) in views),
            *(f"the grants to {name} pass to the new table" for name in self._about("grantee", "table_privileges")),
            *(f"the trigger {name} stays with the archive" for name in triggers),
            *(
                f"the foreign key of {reference.child.name} will refer to the archive"
                for reference in self.connector.catalog.references(self.table)
            ),
        ]


def _charset(column: Column) -> str:
    return " CHARACTER SET utf8mb4" * (column.type.kind is Kind.TEXT and not is_collated(column))
