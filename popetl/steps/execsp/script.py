"""Reads one script: first through, to find its faults, and then a statement at a time."""

from __future__ import annotations

import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from popetl.model.errors import StepError
from popetl.spec.steps import ScriptItem
from popetl.sqltext.commands import Command
from popetl.sqltext.lexer import CODE, Lexicon, tokenize
from popetl.sqltext.params import BadParameter, substitute
from popetl.sqltext.splitter import MOST_CHARACTERS, PRINT, ScriptError, Splitter, Statement

_NOT_UTF8 = re.compile("[\udc80-\udcff]")

_TYPESET = re.compile("[\xa0\u200b\u2018\u2019\u201c\u201d\u202f\ufeff]")


class Script:
    def __init__(self, item: ScriptItem, params: Mapping[str, Any], lexicon: Lexicon) -> None:
        self._item = item
        self._params = params
        self._lexicon = lexicon
        # How often each batch runs, by its number, where that is not once.
        self._repeats: dict[int, int] = {}
        self._splitter = Splitter((), lexicon)

    def problem(self, line: int, what: object) -> StepError:
        return StepError(f"{self._item.name}:{line}: {what}")

    @contextmanager
    def _split(self) -> Iterator[Splitter]:
        path = self._item.path
        try:
            # A carriage return inside a string is part of its value.
            with (
                path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")
                if path
                else io.StringIO(self._item.text, newline="") as text
            ):
                self._splitter = Splitter(
                    self._checked(iter(partial(text.readline, MOST_CHARACTERS + 1), "")), self._lexicon
                )
                yield self._splitter
        except OSError as error:
            raise StepError(f"cannot read {self._item.name}: {error.strerror}") from None
        except ScriptError as error:
            raise self.problem(error.line, error) from None

    def _checked(self, lines: Iterator[str]) -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if len(line) > MOST_CHARACTERS:
                raise ScriptError(number, f"this line is longer than the {MOST_CHARACTERS >> 20} MiB that it may be")
            # Where strings may hold any bytes, only the file's start can show another encoding.
            judged = line[: 4 * (number == 1)] if self._lexicon.takes_bytes else line
            if "\0" in judged or (not judged.isascii() and _NOT_UTF8.search(judged)):
                raise ScriptError(number, "is not UTF-8 text; save it as UTF-8")
            yield line

    def survey(self, controls_transactions: Callable[[str], bool]) -> bool:
        """Raises for whatever can be known to fail. True: the script minds its own transactions."""
        batch, is_own = 0, False
        with self._split() as parts:
            for part in parts:
                if isinstance(part, Statement):
                    is_own |= controls_transactions(part.text)
                    self.filled(part)
                elif part.action == "go":
                    self._repeats |= {batch: int(part.argument)} if part.argument != "1" else {}
                    batch += 1
                elif part.action == "refuse":
                    raise self.problem(
                        part.line,
                        f"{part.argument} is a command of the database's own client, which popetl does not carry "
                        "out; remove it, or run this script with that client",
                    )
            return is_own or parts.asks_for_autocommit

    def parts(self) -> Iterator[Statement | Command]:
        """After `survey`. Only a batch that `GO n` repeats is held in memory."""
        batch = 0
        held: list[Statement | Command] = []
        with self._split() as parts:
            for part in parts:
                if isinstance(part, Command) and part.action == "go":
                    for _ in range(self._repeats.get(batch, 0)):
                        yield from held
                    batch, held = batch + 1, []
                elif batch not in self._repeats:
                    yield part
                else:
                    held.append(part)
                    if isinstance(part, Statement) and part.data:
                        raise self.problem(part.line, "GO with a count cannot repeat the rows of a COPY")

    def filled(self, statement: Statement, ask_server: Callable[[], Lexicon] | None = None) -> str:
        if "$" not in statement.text and not (self._params and "@" in statement.text):
            return statement.text
        try:
            return substitute(statement.text, self._params, ask_server() if ask_server else self._splitter.lexicon)
        except BadParameter as error:
            raise self.problem(statement.line + error.lines_before, error) from None

    def printed(self, statement: Statement) -> str | None:
        """What a PRINT says. Its parameters are filled in by the standard's rules, whatever the server's."""
        if not PRINT.fullmatch(statement.text):
            return None
        filled = self.filled(statement, lambda: Lexicon("odbc"))
        said = PRINT.fullmatch(filled)
        return filled[len("print") :].strip() if said is None else said[2] or said[1].replace("''", "'")

    def hint(self, statement: Statement) -> str:
        """For one that failed: what a word processor or a web page may have left in it."""
        tokens = tokenize(statement.text, self._splitter.lexicon) if _TYPESET.search(statement.text) else []
        found = _TYPESET.search("".join(text for kind, text in tokens if kind is CODE))
        return f"; it has a {unicodedata.name(found[0]).lower()} outside quotes, so type it again" if found else ""
