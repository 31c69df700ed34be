"""A target's entry in the collection `_popetl_state`.

One small document names the current state, the lock's holder, and any load that is half done. Changing it is what
commits a load. The state's text is in other documents, as it may outgrow one.
"""

from __future__ import annotations

import uuid
from typing import Any

from pymongo.client_session import ClientSession

from popetl.connectors.mongo.catalog import look_up
from popetl.connectors.mongo.connector import MongoConnector
from popetl.connectors.mongo.extended import Document
from popetl.connectors.mongo.lease import STATE
from popetl.model.errors import ConnectionLost
from popetl.model.state import NEWEST_STATE_VERSION, STATE_VERSION, TargetState, require_known_version

_PART_CHARACTERS = 1 << 20


class StateStore:
    def __init__(self, connector: MongoConnector, target: str) -> None:
        self._database = connector.writing
        self._entries = self._database[STATE]
        self._target = target
        self._place = f"the entry for {target!r} in {STATE}"
        self._mine = {"_id": target, "owner": uuid.uuid4().hex}
        self._version = STATE_VERSION

    def entry(self) -> Document:
        entry = self._entries.find_one({"_id": self._target}) or {}
        require_known_version(self._place, entry.get("version", 0), NEWEST_STATE_VERSION)
        return entry

    def claim(self) -> None:
        """From here on, an earlier holder that wakes up can commit nothing."""
        self._version = self.entry().get("version", STATE_VERSION)
        mine = {"owner": self._mine["owner"], "version": self._version}
        self._entries.update_one({"_id": self._target}, {"$set": mine}, upsert=True)

    def fence(self) -> None:
        """From here on, no change that this holder sent earlier can take effect."""
        owner = {"owner": uuid.uuid4().hex}
        self.change(owner)
        self._mine |= owner

    def release(self) -> None:
        self._entries.delete_one({**self._mine, "state": None, "pending": None})

    def require_held(self) -> None:
        self.change({})

    def change(self, changes: Document, session: ClientSession | None = None) -> None:
        update = {"$set": {"version": self._version, **changes}}
        if not self._entries.update_one(self._mine, update, session=session).matched_count:
            raise ConnectionLost("this run was silent for so long that another took its lock")

    def current(self, entry: Document) -> Any:
        """The id of the state. One that came with a new collection counts once that has the target's name."""
        pending = entry.get("pending") or {}
        is_swapped = "state" in pending and self.is_target(pending["collection"])
        return (pending if is_swapped else entry).get("state")

    def is_target(self, collection: Any) -> bool:
        found = look_up(self._database, self._target)
        return found is not None and found.uuid == collection

    def read(self) -> TargetState | None:
        if (current := self.current(self.entry())) is None:
            return None
        parts = self._entries.find({"_id.state": current}).sort("_id")
        return TargetState.from_json("".join(part["text"] for part in parts), self._place)

    def stage(self, state: TargetState | None) -> Document:
        """Stores it unseen, and gives the change that makes it current."""
        if state is None:
            return {"state": self.entry().get("state")}
        name, text, self._version = uuid.uuid4().hex, state.to_json(), state.version
        self._entries.insert_many(
            {"_id": {"state": name, "part": part}, "target": self._target, "text": text[at : at + _PART_CHARACTERS]}
            for part, at in enumerate(range(0, len(text), _PART_CHARACTERS))
        )
        return {"state": name}

    def settle(self) -> None:
        """Ends the pending load, as done or as never begun, and drops the states that are not current."""
        current = self.current(self.entry())
        texts = self._entries.find({"target": self._target, "_id.state": {"$ne": current}}, {"_id": 1})
        # Listed first, they cannot include those of a later holder.
        stale = [text["_id"] for text in texts]
        self.change({"state": current, "pending": None})
        if stale:
            self._entries.delete_many({"_id": {"$in": stale}})
