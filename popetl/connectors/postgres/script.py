from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import psycopg

from popetl.connectors.sql.script import SqlScript
from popetl.model.errors import StatementFailed
from popetl.sqltext.lexer import LEXICONS, Lexicon

_LINES_AT_ONCE = 64
_TO_STDOUT = re.compile(r"(?is)copy\b.*\bto\s+stdout\b")
# Not inside a transaction; cannot commit here; an enum's new value is not yet committed.
_NEEDS_AUTOCOMMIT = ("25001", "2D000", "55P04")


class PostgresScript(SqlScript):
    outside_transactions = re.compile(
        r"(?i)(?:vacuum|(?:create|drop)\s+(?:database|tablespace|subscription)|alter\s+system|discard\s+all|"
        r"cluster(?:\s+verbose)?\s*$|alter\s+table\b.*\bdetach\s+partition\b.*\bconcurrently|"
        r"(?:create|drop)\s+(?:unique\s+)?index\s+concurrently|reindex\b.*\b(?:concurrently|database|schema|system))\b"
    )

    def prepare(self) -> None:
        self.connector.session.add_notice_handler(lambda said: self.notify(f"{said.severity}: {said.message_primary}"))
        self.connector.tidy("SET client_connection_check_interval = 500")

    @property
    def lexicon(self) -> Lexicon:
        conforming = self.connector.session.info.parameter_status("standard_conforming_strings")
        return replace(LEXICONS["postgres"], backslashes=conforming == "off")

    @property
    def in_transaction(self) -> bool:
        return bool(self.connector.session.info.transaction_status != psycopg.pq.TransactionStatus.IDLE)

    def switch(self, database: str) -> None:
        self.connector.close()
        self.connector.connection = replace(self.connector.connection, database=database)
        self.prepare()

    def send(self, statement: str, data: Iterator[str] | None) -> int:
        cursor = self.connector.session.cursor()
        try:
            if data is None and _TO_STDOUT.match(statement):
                with cursor.copy(statement) as copy:
                    deque(copy, 0)
                return 0
            if data is None:
                cursor.execute(statement)
            else:
                with cursor.copy(statement) as copy:
                    while lines := "".join(islice(data, _LINES_AT_ONCE)):
                        copy.write(lines)
        except psycopg.Error as error:
            lines_before = statement.count("\n", 0, int(error.diag.statement_position or 0))
            if data and (row := re.search(r"(?m)^COPY .*?, line (\d+)", error.diag.context or "")):
                lines_before = statement.count("\n") + int(row[1])
            cure = '. The comment "-- popetl: autocommit" runs a script with no transaction around it'
            message = str(self.connector.failure(error)) + cure * (error.sqlstate in _NEEDS_AUTOCOMMIT)
            raise StatementFailed(message, lines_before) from None
        return 0 if (cursor.statusmessage or "").startswith("SELECT") and cursor.description else int(cursor.rowcount)
