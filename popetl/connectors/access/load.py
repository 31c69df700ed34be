"""One load: into a working copy by the shared protocol, and from there into a new copy of the file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from popetl.connectors.access.columns import parsed
from popetl.connectors.access.database import Database
from popetl.connectors.access.file import MOST_BYTES, TOO_LARGE, AccessFile
from popetl.connectors.access.outcome import Outcome
from popetl.connectors.access.queries import Condition
from popetl.connectors.access.state import write_state
from popetl.connectors.access.working import Scratch, WorkingCopy, in_sqlite
from popetl.connectors.base import Counts, Load, Write, Writer
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.modes import VALID_FROM, VALID_TO
from popetl.model.schema import Column
from popetl.model.state import TargetState


class _BoundedWriter(Writer):
    """Refuses too many rows as they come, not after all have been read."""

    def __init__(self, inner: Writer, label: str) -> None:
        self._inner = inner
        self._label = label
        self._size = 0

    def write(self, data: pa.RecordBatch) -> None:
        self._size += data.nbytes
        if self._size > MOST_BYTES:
            raise StepError(f"{self._label} is given too many rows: {TOO_LARGE}")
        self._inner.write(self._inner.encode(data))


class AccessLoad(Load):
    def __init__(self, file: AccessFile, endpoint: Endpoint, name: str, landing: str, write: Write) -> None:
        self._file = file
        self._label = str(endpoint)
        self._name = name
        self._landing = landing
        self._write = write
        self._mapped = [column.name for column in write.columns]
        self._generated = [write.seq.column] if write.seq else []
        self._generated += (VALID_FROM, VALID_TO) if write.merge and write.merge.history else ()
        # SQLite hides what a function of ours raises.
        self._failure: StepError | None = None
        self._draft = file.draft()
        self._has_changed = False
        with ExitStack() as cleanup, self._translating():
            self._scratch = cleanup.enter_context(closing(Scratch(endpoint.connection.name)))
            database = file.current()
            assert database is not None
            self._load = cleanup.enter_context(closing(self._begin(database)))
            self._cleanup = cleanup.pop_all()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            with self._file.translating():
                yield
        except StepError as error:
            self._draft.pulse()
            raise self._failure or error from None

    def _begin(self, database: Database) -> Load:
        write, name = self._write, self._name
        for written in filter(None, (name, self._landing)):
            self._draft.table(written).require_writable()
        condition = Condition(database, name, write.structure, write.where) if write.where else None
        tested = condition.names if condition else []
        needed = defaultdict(list, {name: [*self._mapped, *self._generated, *tested]})
        if self._landing:
            needed[self._landing] += self._mapped
        emptied = [self._landing, name * bool(write.replace or (write.merge and write.merge.delete_missing))]
        links = [link for link in database.enforced() if link.referenced_table.lower() in map(str.lower, emptied)]
        for link in links:
            needed[database.table(link.table).name] += link.columns
            needed[database.table(link.referenced_table).name] += link.referenced_columns
        self._copies = {
            table: WorkingCopy(self._scratch, database.table(table), names, self._label if table == name else table)
            for table, names in needed.items()
        }
        sees_old_rows = write.merge or write.where or write.window or links or (write.seq and not write.replace)
        for table, copy in self._copies.items():
            copy.create(links)
            if table == name and sees_old_rows:
                copy.fill(write.merge.keys if write.merge else links[0].referenced_columns if links else ())
            elif table not in (name, self._landing):
                copy.fill()
        self._scratch.session.set_progress_handler(self._is_stopped, 100_000)
        window = write.window
        return (
            self._copies[name]
            .target()
            .begin(
                replace(
                    write,
                    columns=tuple(map(in_sqlite, write.columns)),
                    structure=self._copies[name].structure,
                    where=self._as_function(condition) if condition else "",
                    window=window and replace(window, type=in_sqlite(Column("", window.type)).type),
                    landing=self._copies[self._landing].target() if self._landing else None,
                    reads_own_database=False,
                )
            )
        )

    def _is_stopped(self) -> bool:
        try:
            self._draft.pulse()
        except StepError:
            return True
        return False

    def _as_function(self, condition: Condition) -> str:
        """The target's `where` is Access's SQL, so SQLite calls back for it."""
        types = [self._write.structure[name].type for name in condition.names]

        def holds(*values: Any) -> bool:
            try:
                return condition.holds(list(map(parsed, values, types)))
            except StepError as error:
                self._failure = error
                raise

        self._scratch.session.create_function("popetl_where", -1, holds, deterministic=True)
        # In double quotes, a column that is not there would pass for text.
        return f"popetl_where({', '.join(f'[{name}]' for name in condition.names)})"

    @contextmanager
    def writer(self) -> Iterator[Writer]:
        with self._load.writer() as writer:
            yield _BoundedWriter(writer, self._label)

    def apply(self, rows: int) -> Counts:
        copy = self._copies[self._name]
        with self._translating():
            counts = self._load.apply(rows)
            if self._write.replace and not copy.has_old_rows:
                counts = replace(counts, deleted=copy.table.row_count)
            has_changed = bool(counts.inserted or counts.updated or counts.deleted)
            self._has_changed = has_changed or bool(self._landing)
            if has_changed:
                outcome = Outcome(copy, self._draft.table(self._name), [*self._mapped, *self._generated])
                outcome.write(keeps_all=not self._write.replace)
            if self._landing:
                outcome = Outcome(self._copies[self._landing], self._draft.table(self._landing), self._mapped)
                outcome.write(keeps_all=False)
        return counts

    def commit(self, state: TargetState | None) -> None:
        if state is not None:
            with self._translating():
                write_state(self._draft, self._name, state)
        if state is not None or self._has_changed:
            self._file.save(self._draft)

    def close(self) -> None:
        self._cleanup.close()
