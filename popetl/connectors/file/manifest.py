"""A file target's state, kept beside it.

Two files cannot change as one. So the manifest first announces the next state together with the
temporary file that brings it; once that file has been renamed into place, the announcement counts.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from popetl.model.errors import StepError
from popetl.model.state import TargetState, require_known_version

MANIFEST_VERSION = 1


def publish(temporary: Path, path: Path) -> None:
    with temporary.open("rb+") as written:
        os.fsync(written.fileno())
    temporary.replace(path)


class Manifest:
    def __init__(self, target: Path) -> None:
        self._target = target
        self._path = target.with_name(f".{target.name}.popetl.json")

    def read(self) -> TargetState | None:
        if not self._path.exists():
            return None
        try:
            stored = json.loads(self._path.read_bytes())
            require_known_version(str(self._path), stored["version"], MANIFEST_VERSION)
            pending = stored.get("pending")
            current = pending if pending and self._has_arrived(pending) else stored
            # A smaller file is an older one, put back, which lacks rows that the state counts on.
            state = current["state"] if self._size() >= current.get("size", 0) else None
        except (ValueError, KeyError, TypeError):
            state = {}  # which is reported as damaged
        return None if state is None else TargetState.from_json(json.dumps(state), str(self._path))

    def _size(self) -> int:
        return self._target.stat().st_size if self._target.exists() else 0

    def _has_arrived(self, pending: dict[str, Any]) -> bool:
        moved = not self._target.with_name(pending["file"]).exists() and self._target.exists()
        return moved and self._target.stat().st_size == pending["size"]

    def announce(self, temporary: Path, state: TargetState) -> None:
        pending = {
            "file": temporary.name,
            "size": temporary.stat().st_size,
            "state": json.loads(state.to_json()),
        }
        self._write(self.read(), pending=pending)

    def settle(self) -> None:
        """Drops the announcement, as must be done before its temporary file is deleted."""
        if self._path.exists():
            self._write(self.read())

    def _write(self, state: TargetState | None, **more: object) -> None:
        temporary = self._path.with_suffix(".new")
        stored = {
            "version": MANIFEST_VERSION,
            "size": self._size(),
            "state": state and json.loads(state.to_json()),
            **more,
        }
        try:
            temporary.write_text(json.dumps(stored), "utf-8")
            publish(temporary, self._path)
        except OSError as error:
            raise StepError(f"cannot write {self._path}: {error.strerror}") from None
