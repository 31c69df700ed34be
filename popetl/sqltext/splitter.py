"""Splits a script as its dialect's own client would, holding one statement at a time."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from popetl.sqltext.commands import Command, command_in
from popetl.sqltext.lexer import CODE, COMMENT, DELIMITER, Lexicon, Scanner, mysql_lexicon

MOST_CHARACTERS = 256 << 20
PRINT = re.compile(r"(?i)print\s*+\(?\s*+(?:n?'((?:[^']++|'')*+)'|(\$\{?\w+\}?|[-\d.]+))\s*+\)?\s*+")
_ROUTINE = re.compile(
    r"(?i)\s*create\s+(?:or\s+replace\s+)?(?:definer\s*=\s*\S+\s+)?(?:aggregate\s+)?"
    r"(?:function|procedure|trigger|event)\b|\s*begin\s+not\s+atomic"
)
_SQLITE_TRIGGER = re.compile(r"(?i)\s*create\s+(?:temp\w*\s+)?trigger\b")
_PLSQL = re.compile(
    r"(?i)\s*(?:<<|(?:declare|begin|with\s+(?:function|procedure)|create\s+(?:or\s+replace\s+)?"
    r"(?:(?:non)?editionable\s+)?(?:procedure|function|package|trigger|type|library))\b)"
)
_BLOCK_WORDS = re.compile(
    r"(?i)[()]|(?<![.@\w])(?:begin(?:\s+atomic)?|case|end(?:\s+(?:if|loop|while|repeat|for|case))?)\b"
)
_MAY_HOLD_BLOCKS = re.compile(r"(?i)\s*(?:create|begin|declare|with|copy|<<)")
_FROM_STDIN = re.compile(r"(?is)\s*copy\b.*\bfrom\s+stdin\b")
_SQL_MODE = re.compile(r"(?is)(?:/\*M?!\d*\s*)?set\b.*?(?<![\w@])(?:@@)?sql_mode\s*:?=\s*('[^']*'|concat\(.*?\)|\S+)")
_CONFORMING = re.compile(r"(?i)set\s+(?:session\s+)?standard_conforming_strings\s*(?:=|to)\s*'?(\w+)")


@dataclass(frozen=True)
class Statement:
    line: int
    text: str
    # The lines that follow COPY ... FROM stdin. They can be read until the next statement is.
    data: Iterator[str] | None = None


class ScriptError(ValueError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class _Pending:
    """A statement as far as it has been read."""

    def __init__(self, line: int, dialect: str) -> None:
        self.line = line
        self.parts: list[str] = []
        self.size = 0
        self._dialect = dialect
        # Its code without comments and strings: up to the first semicolon, and since the last.
        self.head = ""
        self._clause: list[str] = []
        self._is_plain: bool | None = None
        self._blocks = self._brackets = 0

    def add(self, text: str, kind: object) -> None:
        self.parts.append(text)
        self.size += len(text)
        if self._is_plain is None and kind is not COMMENT and text.strip():
            self._is_plain = not _MAY_HOLD_BLOCKS.match(text)
        if not self._is_plain and kind is not DELIMITER:
            self._clause.append(re.sub("'[^']*'", "''", text) if kind is CODE else " " if kind is COMMENT else "''")

    def ends_at_semicolon(self) -> bool:
        clause, self._clause = "".join(self._clause), []
        self.head = self.head or clause
        if self._dialect == "sql":
            return False
        if self._dialect == "oracle":
            return not _PLSQL.match(self.head)
        if self._dialect == "sqlite":
            return not _SQLITE_TRIGGER.match(self.head) or clause.strip().lower() == "end"
        is_routine = _ROUTINE.match(self.head)
        for word in (" ".join(word.lower().split()) for word in _BLOCK_WORDS.findall(clause)):
            self._brackets += (word == "(") - (word == ")")
            if is_routine and self._brackets == 0:
                opens = word == ("begin" if self._dialect == "mysql" else "begin atomic")
                self._blocks += opens or (self._blocks > 0 and (word == "case") - (word in ("end", "end case")))
        return self._blocks == 0 and (self._brackets <= 0 or self._dialect == "mysql")


class Splitter:
    def __init__(self, lines: Iterable[str], lexicon: Lexicon) -> None:
        self._lines = enumerate(lines, 1)
        self._first_lexicon = lexicon
        self._dialect = lexicon.dialect
        self._scanner = Scanner(lexicon, coarse=True)
        self._pending: _Pending | None = None
        self._opened = 0
        self.asks_for_autocommit = False

    @property
    def lexicon(self) -> Lexicon:
        """As the statements so far have left it."""
        return self._scanner.lexicon

    def __iter__(self) -> Iterator[Statement | Command]:
        for number, line in self._lines:
            if self._pending is None and not self._scanner.opening:
                # Joined files keep each one's byte order mark, and DOS's mark of the end.
                line = line.lstrip("\ufeff\x1a")
            if self._scanner.opening or not (
                command := command_in(line, number, self._dialect, mid_statement=self._pending is not None)
            ):
                yield from self._scan(number, line)
                continue
            yield from self._flush()
            if command.action == "delimiter":
                self._scanner.delimiter = command.argument
            else:
                yield Statement(number, command.argument) if command.action == "sql" else command
            if command.action == "exit":
                return
        if opening := self._scanner.opening:
            what = "comment" if opening.startswith("/*") else f"quote {opening.strip()}"
            raise ScriptError(self._opened, f"the {what} that opens here is never closed")
        yield from self._flush()

    def _scan(self, number: int, line: str) -> Iterator[Statement | Command]:
        was_open = bool(self._scanner.opening)
        try:
            tokens = list(self._scanner.tokens(line))
        except ValueError as error:
            raise ScriptError(number, str(error)) from None
        if line.endswith("\r") and not self._scanner.opening:  # some servers end a comment only at a line feed
            tokens[-1] = tokens[-1][0], tokens[-1][1][:-1] + "\n"
        if not was_open or len(tokens) > 1:
            self._opened = number
        for at, (kind, text) in enumerate(tokens):
            pending = self._pending
            if kind is COMMENT and re.match(r"(?i)--\s*popetl:\s*autocommit\b", text):
                self.asks_for_autocommit = True
            if kind is DELIMITER and (pending is None or text != ";" or pending.ends_at_semicolon()):
                yield from self._flush()
            elif text == "\\" and kind is CODE and self._scanner.lexicon.like_postgres:
                name = "".join(text for _, text in tokens[at:]).split()[0]
                raise ScriptError(
                    number,
                    f"{name} is a command of psql, which popetl does not carry out; end the statement with ;",
                )
            elif pending or (text.startswith("/*+") if kind is COMMENT else text.strip()):
                self._pending = pending = pending or _Pending(number, self._dialect)
                pending.add(text, kind)
        if pending := self._pending:
            if pending.size > MOST_CHARACTERS:
                raise ScriptError(
                    pending.line,
                    f"this statement is longer than {MOST_CHARACTERS >> 20} MiB; is a quote left open?",
                )
            if pending.line == number and self._dialect != "sql" and PRINT.fullmatch("".join(pending.parts).strip()):
                yield from self._flush()

    def _flush(self) -> Iterator[Statement]:
        pending, self._pending = self._pending, None
        if pending is None:
            return
        text = "".join(pending.parts).strip()
        self._follow_quoting(text)
        if not (self._scanner.lexicon.like_postgres and _FROM_STDIN.match(pending.head)):
            yield Statement(pending.line, text)
            return
        data = self._copied(pending.line)
        yield Statement(pending.line, text, data)
        deque(data, 0)

    def _copied(self, start: int) -> Iterator[str]:
        for _, line in self._lines:
            if line.startswith("\\.") and line.rstrip("\r\n") == "\\.":
                return
            yield line
        raise ScriptError(start, "the rows of this COPY do not end with the line \\. ; the file may be cut short")

    def _follow_quoting(self, statement: str) -> None:
        """A script can change what a backslash means."""
        if self._dialect == "mysql" and (mode := _SQL_MODE.match(statement[:2000])):
            self._scanner.lexicon = self._first_lexicon if mode[1].startswith("@") else mysql_lexicon(mode[1])
        elif self._dialect == "postgres" and (setting := _CONFORMING.match(statement)):
            self._scanner.lexicon = replace(self._first_lexicon, backslashes=setting[1].lower() in ("off", "false"))
