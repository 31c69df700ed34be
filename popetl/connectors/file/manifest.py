"""A file target's state, kept beside it.

Two files cannot change as one. So the manifest first announces the next state, with the signs by which to tell
that the draft that brings it has been published; from then on, the announcement counts.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from popetl.connectors.file.location import Location
from popetl.model.errors import StepError
from popetl.model.state import NEWEST_STATE_VERSION, STATE_VERSION, TargetState, require_known_version


class Manifest:
    def __init__(self, target: Location) -> None:
        self._target = target
        self._location = target.parent.child(f".{target.name}.popetl.json")

    def read(self) -> TargetState | None:
        return self._state_in(self._location.get())

    def _state_in(self, content: bytes | None) -> TargetState | None:
        if content is None:
            return None
        try:
            stored = json.loads(content)
            require_known_version(str(self._location), stored["version"], NEWEST_STATE_VERSION)
            pending = stored.get("pending")
            current = pending if pending and self._has_arrived(pending) else stored
            # A smaller file is an older one, put back, which lacks rows that the state counts on.
            state = current["state"] if self._size() >= current.get("size", 0) else None
        except (ValueError, KeyError, TypeError):
            state = {}  # which is reported as damaged
        return None if state is None else TargetState.from_json(json.dumps(state), str(self._location))

    def _size(self) -> int:
        return self._target.size() or 0

    def _has_arrived(self, pending: dict[str, Any]) -> bool:
        return self._target.has_changed(pending) and self._target.size() == pending["size"]

    def announce(self, draft: Path, state: TargetState) -> None:
        pending = {**self._target.signs(draft), "size": draft.stat().st_size, "state": json.loads(state.to_json())}
        self._write(self.read(), state.version, pending=pending)

    def has_announcement(self) -> bool:
        return b'"pending":' in (self._location.get() or b"")

    def settle(self, committed: TargetState | None = None) -> None:
        """Drops the announcement, as must be done before its draft is deleted.

        `committed` is a state that is known to have come. An object with the bytes of the last shows no sign of it.
        """
        if committed:
            self._write(committed)
        elif (content := self._location.get()) is not None:
            self._write(self._state_in(content))

    def _write(self, state: TargetState | None, version: int = STATE_VERSION, **more: object) -> None:
        stored = {
            "version": max(version, state.version) if state else version,
            "size": self._size(),
            "state": state and json.loads(state.to_json()),
            **more,
        }
        self._target.require_lock()
        try:
            self._location.put(json.dumps(stored).encode())
        except OSError as error:
            raise StepError(f"cannot write {self._location}: {error.strerror}") from None
