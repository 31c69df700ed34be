"""Runs one script on a connection of its own."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

from popetl.connectors import connector_for
from popetl.connectors.base import ScriptSession
from popetl.model.errors import StatementFailed, StepError
from popetl.model.results import StepResult
from popetl.model.wording import counted
from popetl.spec.steps import ScriptStep
from popetl.sqltext.commands import Command
from popetl.sqltext.lexer import Lexicon, lexicon_of
from popetl.sqltext.splitter import Statement
from popetl.steps.context import RunContext
from popetl.steps.execsp.script import Script

# A dry run's result keeps this many statements; all are printed.
_STATEMENTS_KEPT = 1000


def _script(step: ScriptStep, context: RunContext, lexicon: Lexicon | None = None) -> Script:
    return Script(step.script, context.params_for(step.script), lexicon or lexicon_of(step.connection.type))


def check_script(step: ScriptStep, context: RunContext) -> Script:
    """Without connecting."""
    script = _script(step, context)
    script.survey(lambda _: False)
    return script


def show_script(step: ScriptStep, context: RunContext, result: StepResult) -> None:
    script = check_script(step, context)
    context.say(f"-- {step.script.name}")
    for part in script.parts():
        context.require_running()
        if isinstance(part, Statement):
            sql = context.redacted(script.filled(part).encode(errors="backslashreplace").decode())
            result.sql += [sql] * (len(result.sql) < _STATEMENTS_KEPT)
            rows = f"\n-- and {counted(sum(1 for _ in part.data), 'line')} of data" if part.data else ""
            ending = "" if sql.endswith(";") else "\n;" if "--" in sql.rpartition("\n")[2] else ";"
            context.say(sql + ending + rows)


def run_script(step: ScriptStep, context: RunContext, result: StepResult) -> None:
    def notify(notice: str) -> None:
        context.say(f"{step.script.name}: {notice}")

    with closing(connector_for(step.connection)) as connector, context.interruptible(connector.interrupt):
        session = connector.script(notify)
        script = _script(step, context, session.lexicon)
        runner = _Runner(script, session, context.say, notify, wraps=not script.survey(session.controls_transactions))
        line, changed = 1, 0
        for part in script.parts():
            context.require_running()
            line = part.line
            changed += runner.run(part)
        context.require_running()
        runner.finish(line)
        result.rows_written = changed


class _Runner:
    def __init__(
        self,
        script: Script,
        session: ScriptSession,
        say: Callable[[str], None],
        notify: Callable[[str], None],
        *,
        wraps: bool,
    ) -> None:
        self._script = script
        self._session = session
        self._say = say
        self._notify = notify
        # The whole script is one transaction.
        self._wraps = wraps
        self._is_open = False

    def run(self, part: Statement | Command) -> int:
        if isinstance(part, Statement) and (text := self._script.printed(part)) is not None:
            self._say(text)
            return 0
        sql = self._script.filled(part, lambda: self._session.lexicon) if isinstance(part, Statement) else ""
        try:
            return self._send(part, sql) if isinstance(part, Statement) else self._obey(part)
        except StepError as error:
            lines_before = error.lines_before if isinstance(error, StatementFailed) else 0
            hint = self._script.hint(part) if isinstance(part, Statement) else ""
            raise self._script.problem(part.line + lines_before, f"{error}{hint}") from None

    def _send(self, statement: Statement, sql: str) -> int:
        if not self._session.fits_a_transaction(sql):
            self._commit_before(statement.line)
        elif self._wraps and not self._is_open:
            self._session.begin()
            self._is_open = True
        return self._session.run(sql, statement.data)

    def _obey(self, command: Command) -> int:
        if command.action == "print":
            self._say(command.argument.strip("'"))
        elif command.action == "skip":
            self._notify(f"skipped {command.argument} on line {command.line}, which only concerns the client")
        elif command.action == "connect":
            self._commit_before(command.line)
            self._require_closed()
            name = command.argument
            self._session.switch(name[1:-1].replace('""', '"') if name.startswith('"') else name)
        return 0

    def _commit_before(self, line: int) -> None:
        if self._is_open:
            self._notify(f"line {line} cannot run inside a transaction, so all before it is committed")
            self._session.commit()
            self._is_open = False

    def _require_closed(self) -> None:
        if self._session.in_transaction:
            raise StepError("a transaction is still open, and is rolled back; end it with COMMIT")

    def finish(self, line: int) -> None:
        try:
            if self._is_open:
                self._session.commit()
            self._require_closed()
        except StepError as error:
            raise self._script.problem(line, f"at the end of the script: {error}") from None
