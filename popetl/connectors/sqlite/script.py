from __future__ import annotations

import re
import sqlite3
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from popetl.connectors.sql.script import SqlScript
from popetl.model.errors import StatementFailed
from popetl.sqltext.lexer import LEXICONS, Lexicon

if TYPE_CHECKING:
    from popetl.connectors.sqlite.connector import SqliteConnector


class SqliteScript(SqlScript):
    connector: SqliteConnector
    outside_transactions = re.compile(
        r"(?i)(?:vacuum|detach|pragma\s+(?:\w+\.)?(?:foreign_keys|journal_mode|synchronous|wal_checkpoint))\b"
    )

    @property
    def lexicon(self) -> Lexicon:
        return LEXICONS["sqlite"]

    @property
    def in_transaction(self) -> bool:
        return bool(self.connector.session.in_transaction)

    def send(self, statement: str, data: Iterator[str] | None) -> int:
        try:
            cursor = self.connector.patiently(statement)
        except sqlite3.ProgrammingError as error:
            if "bindings" not in str(error):
                raise
            raise StatementFailed("it has a $, :, @ or ? that no parameter fills; pass --param NAME=VALUE") from None
        deque(cursor, 0)
        return cursor.rowcount
