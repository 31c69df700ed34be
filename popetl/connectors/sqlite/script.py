from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from popetl.connectors.sql.script import SqlScript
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
        cursor = self.connector.patiently(statement)
        deque(cursor, 0)
        return cursor.rowcount
