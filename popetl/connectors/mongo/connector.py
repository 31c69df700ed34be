from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from bson.errors import BSONError
from pymongo import MongoClient, ReadPreference, WriteConcern, errors, periodic_executor
from pymongo.database import Database

from popetl.connectors.base import PollingConnector, Source, Target
from popetl.connectors.base.inventory import Relation
from popetl.connectors.mongo.extended import CODEC, Document
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import ConnectionLost, Denied, StepError, Unreachable

_DEFAULTS = {"appname": "popetl", "serverselectiontimeoutms": 3000}
_UNAUTHORIZED, _AUTHENTICATION_FAILED = 13, 18
# A cursor was lost with its server or its collection; a write conflict; a lock's timeout.
_PASSING_CODES = (43, 175, 237, 112, 24)


class MongoConnector(PollingConnector):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._client: MongoClient[Document] | None = None
        # The comment by which `interrupt` finds this connector's long reads.
        self.tag = f"popetl {uuid.uuid4().hex}"
        self.hello: Mapping[str, Any] = {}

    @property
    def client(self) -> MongoClient[Document]:
        if self._client is None:
            try:
                self._connect()
            except (errors.PyMongoError, ValueError, TypeError, OSError) as error:
                self.close()
                said = f"cannot connect to {self.connection.name!r}: {_message(error)}"
                if isinstance(error, errors.ConnectionFailure):
                    raise Unreachable(f"{said}; check its host and port, and that the server runs") from None
                is_login = getattr(error, "code", None) == _AUTHENTICATION_FAILED
                raise StepError(said + "; check its user, password and authSource" * is_login) from None
        assert self._client is not None
        return self._client

    def _connect(self) -> None:
        given = self.connection
        if not given.database:
            raise ValueError("it names no database; write its URL as mongodb://host/database")
        host = given.host or "localhost"
        if host.count(":") > 1 and "," not in host:
            host = f"[{host}]"
        scheme = "mongodb+srv" if given.scheme == "mongodb+srv" else "mongodb"
        settings: dict[str, Any] = {**_DEFAULTS, **given.options, "username": given.user, "password": given.password}
        settings = {key: value for key, value in settings.items() if key != "flatten" and value is not None}
        # The database is in the URL, since a login is looked up there unless authSource says otherwise.
        address = f"{host}:{given.port}" if given.port else host
        self._client = MongoClient(f"{scheme}://{address}/{quote(given.database, safe='')}", **settings)
        self.hello = self._client.admin.command("hello", read_preference=self._client.read_preference)

    @property
    def reading(self) -> Database[Document]:
        return self.client.get_database(codec_options=CODEC)

    @property
    def writing(self) -> Database[Document]:
        """Whatever the URL asks for, a load must hear of a failed write, and read what it wrote."""
        return self.reading.with_options(read_preference=ReadPreference.PRIMARY, write_concern=WriteConcern("majority"))

    @property
    def is_sharded(self) -> bool:
        return self.hello.get("msg") == "isdbgrid"

    @property
    def reads_one_server(self) -> bool:
        return self.client.read_preference == ReadPreference.PRIMARY and not self.is_sharded

    @property
    def has_transactions(self) -> bool:
        return self.is_sharded or "setName" in self.hello

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (errors.PyMongoError, BSONError) as error:
            self.require_running()
            code = getattr(error, "code", None)
            is_passing = isinstance(error, errors.PyMongoError) and any(
                map(error.has_error_label, ("TransientTransactionError", "UnknownTransactionCommitResult"))
            )
            if is_passing or isinstance(error, errors.ConnectionFailure) or code in _PASSING_CODES:
                raise ConnectionLost(_message(error)) from None
            raise (Denied if code == _UNAUTHORIZED else StepError)(_message(error)) from None

    def check(self) -> None:
        with self.translating():
            self.reading.list_collection_names(authorizedCollections=True)

    def relations(self) -> list[Relation]:
        with self.translating():
            listed = list(self.reading.list_collections(nameOnly=True, authorizedCollections=True))
        return [
            Relation(entry["name"], entry["name"], "view" if entry["type"] == "view" else "table")
            for entry in listed
            if not entry["name"].startswith("system.")
        ]

    def source(self, endpoint: Endpoint) -> Source:
        from popetl.connectors.mongo.source import MongoSource

        with self.translating():
            return MongoSource(self, endpoint)

    def target(self, endpoint: Endpoint) -> Target:
        from popetl.connectors.mongo.table import MongoTable

        return MongoTable(self, endpoint)

    def interrupt(self) -> None:
        super().interrupt()
        if self._client is not None:
            tagged = [{place: self.tag} for place in ("command.comment", "cursor.originatingCommand.comment")]
            for operation in self._client.admin.aggregate([{"$currentOp": {}}, {"$match": {"$or": tagged}}]):
                self._client.admin.command("killOp", op=operation["opid"])

    def close(self) -> None:
        client, self._client, self._is_interrupted = self._client, None, False
        if client is not None:
            client.close()
            # At exit the driver would wait up to half a second for threads that it has stopped, and that only sleep.
            threads: set[Any] = getattr(periodic_executor, "_EXECUTORS", set())
            threads -= {thread for thread in list(threads) if getattr(thread(), "_stopped", False)}


def _message(error: Exception) -> str:
    details = getattr(error, "details", None)
    if isinstance(details, Mapping):
        first = [*details.get("writeErrors", ()), *details.get("writeConcernErrors", ()), details][0]
        if "errmsg" in first:
            # A refusal quotes the whole command, rows and all.
            return re.sub(r"(?s)(to execute command )\{ ([^,]*),.*", r"\1\2", first["errmsg"])
    return re.sub(r"(?s)( \(configured timeouts|, Topology Description).*", "", str(error))
