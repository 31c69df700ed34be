"""The local record of runs. No load depends on it."""

from __future__ import annotations

import json
import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from popetl.model.errors import ConfigError, StepError
from popetl.model.results import StepResult, StepStatus
from popetl.model.state import require_known_version
from popetl.spec.steps import MappingStep, ScriptStep, Step
from popetl.steps.context import Listener

log = logging.getLogger("popetl")
LEDGER_VERSION = 1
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
_NOT_RECORDED = ("sql", "tables", "differences", "rejects")
_UNFINISHED = "it has not finished: it is still running, or it was killed"


def step_key(step: Step) -> str:
    if isinstance(step, ScriptStep):
        return json.dumps([step.connection.name, step.name])
    source, target = getattr(step, "source", None), getattr(step, "target", None)
    where = step.target.where if isinstance(step, MappingStep) else ""
    return json.dumps([step.name, str(source), str(target), where])


def _open(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)
    try:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        require_known_version(str(path), version, LEDGER_VERSION)
        database.executescript("PRAGMA synchronous = NORMAL;" + _LAYOUT * (version == 0))
    except (StepError, sqlite3.Error) as error:
        database.close()
        raise ConfigError(str(error)) if isinstance(error, StepError) else error from None
    return database


class Ledger(Listener):
    def __init__(self, folder: Path, run: str, command: str) -> None:
        self._path = folder / _FILE
        self._run = run
        self._command = command
        self._guard = threading.Lock()
        self._database: sqlite3.Connection | None = None
        with self._tolerating():
            folder.mkdir(parents=True, exist_ok=True)
            self._database = _open(self._path)

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cure = 'free some room, delete that file if it is damaged, or set "state_dir"'
            log.warning("this run is not recorded in %s (%s); %s", self._path, error, cure)
            self.close()

    def started(self, step: Step, result: StepResult) -> None:
        self.finished(step, StepResult(result.name, "error", error=_UNFINISHED))

    def finished(self, step: Step, result: StepResult) -> None:
        fields = {name: value for name, value in asdict(result).items() if name not in _NOT_RECORDED}
        key, now = step_key(step), datetime.now().astimezone().isoformat(timespec="seconds")
        with self._guard, self._tolerating():
            if self._database:
                row = key, self._run, self._command, now, json.dumps(fields)
                self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)", row)
                self._database.execute(
                    "DELETE FROM results WHERE rowid IN "
                    "(SELECT rowid FROM results WHERE step = ? AND command = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                    (key, self._command, _RESULTS_KEPT),
                )

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None


def last_results(folder: Path) -> dict[str, StepStatus]:
    """By `step_key`. A failed load leaves the position of the one before it."""
    found: dict[str, StepStatus] = {}
    if not (folder / _FILE).exists():
        return found
    try:
        with closing(_open(folder / _FILE)) as database:
            listed = (
                "SELECT step, command, at, result FROM results WHERE command NOT IN ('map', 'verify') ORDER BY rowid"
            )
            for key, command, at, stored in database.execute(listed):
                result = json.loads(stored)
                if result["status"] != "success" and key in found:
                    result["position"] = found[key].position
                found[key] = StepStatus(**result, command=command, finished=at)
    except (sqlite3.Error, ValueError, TypeError, KeyError) as error:
        raise ConfigError(f"{folder / _FILE} cannot be read ({error}); deleting it loses no position") from None
    return found
