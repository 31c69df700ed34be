"""The local record of runs. No load depends on it."""

from __future__ import annotations

import json
import logging
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from popetl.model.errors import ConfigError, StepError
from popetl.model.results import StepResult, StepStatus
from popetl.model.state import require_known_version
from popetl.spec.steps import ScriptStep, Step
from popetl.steps.context import Listener

log = logging.getLogger("popetl")
LEDGER_VERSION = 1
UNFINISHED = "it has not finished: it is still running, or it was killed"
# They look at a table, and leave its rows alone.
INSPECTIONS = ("map", "verify")
_FILE = "ledger.db"
_RESULTS_KEPT = 200
_LAYOUT = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS results (
  step TEXT NOT NULL, run TEXT NOT NULL, command TEXT NOT NULL, at TEXT NOT NULL, result TEXT NOT NULL,
  PRIMARY KEY (step, run)
);
PRAGMA user_version = {LEDGER_VERSION};
"""
# The first release passes these by, so it can share the file. It would refuse one more column or key in `results`.
_ADDITIONS = """
CREATE TABLE IF NOT EXISTS starts (step TEXT, run TEXT, at TEXT NOT NULL, PRIMARY KEY (step, run)) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS forget_start AFTER DELETE ON results
  BEGIN DELETE FROM starts WHERE step = old.step AND run = old.run; END;
CREATE TABLE IF NOT EXISTS notes (step TEXT NOT NULL, kind TEXT NOT NULL, note TEXT NOT NULL, PRIMARY KEY (step, kind));
"""
_COUNTS = ("read", "written", "inserted", "updated", "deleted", "rejected", "missing", "extra", "changed")
_RECORDED = (
    *("name", "status", "seconds", "error", "locked", "position", "warnings", "checks"),
    *(f"rows_{count}" for count in _COUNTS),
)
# What they do to the rejects is noted, but their result is not the step's.
_ONLY_NOTING = ("retry", "discard")


@dataclass(frozen=True)
class Record:
    step: str
    run: str
    # None for a step that was skipped, or recorded by the first release.
    started: datetime | None
    result: StepStatus


def step_key(step: Step) -> str:
    if isinstance(step, ScriptStep):
        return json.dumps([step.connection.name, step.name])
    source, target = getattr(step, "source", None), getattr(step, "target", None)
    ends = (end.key if end else "None" for end in (source, target))
    return json.dumps([step.name, *ends, getattr(target, "where", "")])


def step_keys(steps: Iterable[Step]) -> dict[Step, str]:
    """Steps that look alike, such as two queries into one table, are told apart by their order."""
    keys: dict[Step, str] = {}
    seen: Counter[str] = Counter()
    for step in steps:
        key = step_key(step)
        keys[step] = key + f" {seen[key]}" * bool(seen[key])
        seen[key] += 1
    return keys


def _open(path: Path, script: str = "") -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)
    try:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        require_known_version(str(path), version, LEDGER_VERSION)
        database.executescript("PRAGMA synchronous = NORMAL;" + _LAYOUT * (version == 0) + script)
    except (StepError, sqlite3.Error) as error:
        database.close()
        raise ConfigError(str(error)) if isinstance(error, StepError) else error from None
    return database


class Ledger(Listener):
    def __init__(self, folder: Path, run: str, command: str, keys: Mapping[Step, str] | None = None) -> None:
        self._path = folder / _FILE
        self._run = run
        self._command = command
        self._keys = keys or {}
        # By the id of each running step's result.
        self._notes: dict[int, dict[str, str]] = {}
        self._guard = threading.Lock()
        self._database: sqlite3.Connection | None = None
        with self._tolerating():
            folder.mkdir(parents=True, exist_ok=True)
            self._database = _open(self._path, _ADDITIONS)

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cure = 'free some room, delete that file if it is damaged, or set "state_dir"'
            log.warning("this run is not recorded in %s (%s); %s", self._path, error, cure)
            self.close()

    def started(self, step: Step, result: StepResult) -> None:
        self._notes[id(result)] = {}
        self._record(step, StepResult(result.name, "error", error=UNFINISHED), {}, is_start=True)

    def noted(self, result: StepResult, kind: str, note: Mapping[str, Any]) -> None:
        self._notes.get(id(result), {})[kind] = json.dumps(note)

    def finished(self, step: Step, result: StepResult) -> None:
        self._record(step, result, self._notes.pop(id(result), {}), is_start=False)

    def _record(self, step: Step, result: StepResult, notes: Mapping[str, str], *, is_start: bool) -> None:
        # The step's seconds include any wait for the ledger, so its start is taken before that.
        now, key = datetime.now().astimezone(), self._keys.get(step) or step_key(step)
        with self._guard, self._tolerating():
            if database := self._database:
                with database:
                    database.execute("BEGIN IMMEDIATE")
                    database.executemany(
                        "INSERT INTO notes VALUES (?, ?, ?) "
                        "ON CONFLICT (step, kind) DO UPDATE SET note = excluded.note WHERE note <> excluded.note",
                        [(key, *note) for note in notes.items()],
                    )
                    if self._command not in _ONLY_NOTING:
                        self._add(database, key, result, now, is_start=is_start)

    def _add(
        self, database: sqlite3.Connection, key: str, result: StepResult, now: datetime, *, is_start: bool
    ) -> None:
        fields = {name: getattr(result, name) for name in _RECORDED}
        row = key, self._run, self._command, now.isoformat(timespec="seconds"), json.dumps(fields)
        database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)", row)
        if is_start:
            database.execute("INSERT OR REPLACE INTO starts VALUES (?, ?, ?)", (key, self._run, now.isoformat()))
        if is_start or result.status == "skipped":  # any other result takes the place of its start's
            database.execute(
                "DELETE FROM results WHERE rowid IN "
                "(SELECT rowid FROM results WHERE step = ? AND command = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                (key, self._command, _RESULTS_KEPT),
            )

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None


@contextmanager
def _reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """What the file lacks, or all if there is none, is made in memory."""
    path = folder / _FILE
    try:
        with closing(_open(path if path.exists() else Path(":memory:"))) as database:
            if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'notes'").fetchall():
                database.executescript(
                    "PRAGMA temp_store = MEMORY; "
                    "CREATE TEMP TABLE starts (step, run, at); CREATE TEMP TABLE notes (step, kind, note);"
                )
            yield database
    except (OSError, sqlite3.Error, ValueError, TypeError) as error:
        raise ConfigError(f"{path} cannot be read ({error}); deleting it loses no position") from None


def read_records(folder: Path) -> Iterator[Record]:
    """In the order in which they ended."""
    with _reading(folder) as database:
        for key, run, command, finished, stored, started in database.execute(
            "SELECT step, run, command, results.at, result, starts.at "
            "FROM results LEFT JOIN starts USING (step, run) ORDER BY results.rowid"
        ):
            result = StepStatus(**json.loads(stored), command=command, finished=finished)
            yield Record(key, run, started and datetime.fromisoformat(started), result)


def read_notes(folder: Path) -> dict[tuple[str, str], Any]:
    """By step and kind."""
    with _reading(folder) as database:
        rows = database.execute("SELECT step, kind, note FROM notes")
        return {(key, kind): json.loads(note) for key, kind, note in rows}


def last_results(folder: Path) -> dict[str, StepStatus]:
    """By `step_keys`. A failed load leaves the position of the one before it."""
    found: dict[str, StepStatus] = {}
    for record in read_records(folder):
        result, before = record.result, found.get(record.step)
        if result.command not in INSPECTIONS:
            has_failed = result.status != "success"
            found[record.step] = replace(result, position=before.position) if before and has_failed else result
    return found
