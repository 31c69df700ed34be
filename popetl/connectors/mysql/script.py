from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator

import mysql.connector

from popetl.connectors.sql.script import SqlScript
from popetl.model.errors import StatementFailed
from popetl.sqltext.lexer import Lexicon, mysql_lexicon

_LOCAL_FILE = re.compile(r"(?i)load\s+(?:data|xml)\s+(?:\w+\s+)?local\s+infile\s+['\"]([^'\"]+)")


class MysqlScript(SqlScript):
    _lexicon: Lexicon | None = None

    @property
    def lexicon(self) -> Lexicon:
        self._lexicon = self._lexicon or mysql_lexicon(self.connector.value("SELECT @@sql_mode"))
        return self._lexicon

    @property
    def in_transaction(self) -> bool:
        return bool(self.connector.session.in_transaction)

    def begin(self) -> None:
        # Unlike BEGIN, it also covers what follows a statement that commits by itself.
        self.connector.execute("SET autocommit = 0")

    def send(self, statement: str, data: Iterator[str] | None) -> int:
        if re.search(r"(?i)sql_mode|^execute\b", statement[:4000]):
            self._lexicon = None
        if named := _LOCAL_FILE.match(statement):
            self.connector.session.set_allow_local_infile_in_path(os.path.dirname(os.path.abspath(named[1])))
        cursor = self.connector.session.cursor(raw=True)
        changed = 0
        try:
            cursor.execute(statement.encode(errors="surrogateescape"))
            while True:  # a procedure gives several results, and may fail in any
                if cursor.description:
                    deque(cursor, 0)
                else:
                    changed += cursor.rowcount
                warnings = cursor.warning_count
                if not cursor.nextset():
                    break
        except mysql.connector.Error as error:
            message = str(self.connector.failure(error))
            line = re.search(r"at line (\d+)$", message)
            raise StatementFailed(message, int(line[1]) - 1 if line else 0) from None
        for level, _, message in self.connector.rows("SHOW WARNINGS") if warnings else ():
            self.notify(f"{level}: {message}")
        return changed
