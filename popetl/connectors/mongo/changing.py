"""A load that keeps some rows. Its changes are worked out first, then made in a transaction or under a journal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import bson
from bson import ObjectId
from bson.raw_bson import RawBSONDocument
from pymongo import ReadPreference, WriteConcern
from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError, OperationFailure

from popetl.connectors.base import Counts, Load, Write, Writer
from popetl.connectors.base.scopes import Scope, naming_columns
from popetl.connectors.mongo.encoding import with_fields
from popetl.connectors.mongo.extended import CODEC, RAW, Document
from popetl.connectors.mongo.filters import all_of, within
from popetl.connectors.mongo.journal import Journal, patch
from popetl.connectors.mongo.landing import Landing
from popetl.connectors.mongo.merging import Merger
from popetl.connectors.mongo.spool import ACTIONS, Action, Spool, chunked
from popetl.connectors.mongo.writing import DocumentWriter, Numbering, refusal, spelled
from popetl.model.errors import Misfit, StepError
from popetl.model.state import TargetState

if TYPE_CHECKING:
    from popetl.connectors.mongo.table import MongoTable

# It outlived its time, and so is gone; it is too large; the collection is capped.
_BEYOND_A_TRANSACTION = (290, 251, 257, 388, 263)


class ChangingLoad(Load):
    def __init__(self, table: MongoTable, write: Write) -> None:
        self._table = table
        self._write = write
        self._encoder = table.encoder(write.columns)
        self._collation = table.existing().collation
        window = within(write.window, (write.window.column,)) if write.window else {}
        self._scopes = {Scope.WHERE: table.scope, Scope.WINDOW: window}
        self._spool = Spool()
        self._merger = write.merge and Merger(table, write, write.merge, self._encoder, self._spool)
        self._writer = DocumentWriter(self._encoder, self._take)
        # Rows are tested against the scope before any of them is taken.
        self._writer.recovers = True
        self._landing = Landing(cast("MongoTable", write.landing), write, self._writer) if write.landing else None
        self._session: ClientSession | None = None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        with self._table.connector.translating(), self._spool.translating():
            yield

    def writer(self) -> AbstractContextManager[Writer]:
        return nullcontext(self._landing or self._writer)

    def _take(self, documents: list[bytes]) -> None:
        with self._translating():
            for what, scope in self._scopes.items():
                if scope:
                    self._require_within(documents, scope, what)
            if self._merger:
                self._merger.receive(documents)
            else:
                self._spool.plan("insert", documents)

    def _require_within(self, documents: list[bytes], scope: Document, what: Scope) -> None:
        for chunk in chunked((RawBSONDocument(document), len(document)) for document in documents):
            stages: list[Document] = [{"$documents": {"$literal": chunk}}, {"$match": {"$nor": [scope]}}, {"$limit": 1}]
            for outside in self._table.database.aggregate(stages, collation=self._collation):
                if self._write.max_rejects is not None and what is Scope.WHERE and not self._landing:
                    raise what.misfit()
                raise StepError(what.complaint(spelled(naming_columns(self._write), outside)))

    def apply(self, rows: int) -> Counts:
        with self._translating():
            counts = self._merger.plan() if self._merger else Counts(inserted=rows, deleted=self._plan_deletes())
            if self._landing:
                self._landing.twin.finish()
            if self._table.connector.has_transactions:
                with suppress(_BeyondATransaction):
                    return replace(counts, last_seq=self._change_in_a_transaction())
            return replace(counts, last_seq=self._change(Journal(self._table, self._write.id)))

    def _plan_deletes(self) -> int:
        if not self._write.replace:
            return 0
        going = self._table.collection.with_options(RAW).find(all_of(self._scopes.values()), {"_id": 1})
        return self._spool.plan("delete", (bytes(document.raw) for document in going))

    def _change_in_a_transaction(self) -> int | None:
        self._session = self._table.session
        self._session.start_transaction(write_concern=WriteConcern("majority"), read_preference=ReadPreference.PRIMARY)
        try:
            return self._change(None)
        except OperationFailure as error:
            if error.code not in _BEYOND_A_TRANSACTION:
                raise
            self._abort()
            raise _BeyondATransaction from None

    def _change(self, journal: Journal | None) -> int | None:
        """Gives the last `seq`."""
        numbering = Numbering(self._write)
        for action in ACTIONS:
            if action == "insert":
                numbering.pass_those_in(self._table, self._session)
            for documents in self._spool.planned(action):
                self._table.connector.require_running()
                if action == "insert":
                    documents = numbering.numbered(documents)
                self._send(action, documents, journal)
        return numbering.last

    def _send(self, action: Action, documents: list[bytes], journal: Journal | None) -> None:
        collection, session = self._table.collection, self._session
        changes = bson.decode_all(b"".join(documents), CODEC)
        for at, change in enumerate(changes):
            if "_id" not in change:
                change["_id"] = ObjectId()
                documents[at] = with_fields(bson.encode({"_id": change["_id"]}), documents[at])
        try:
            if journal:
                journal.note(action, changes)
            with _as_misfit():
                if action == "delete":
                    collection.delete_many({"_id": {"$in": [change["_id"] for change in changes]}}, session=session)
                elif action == "update":
                    collection.bulk_write([patch(c["_id"], c["before"], c["after"]) for c in changes], session=session)
                else:
                    collection.insert_many(map(RawBSONDocument, documents), session=session)
        except Misfit as misfit:
            change = changes[misfit.row]
            row = change | change["key"] if action == "update" else change
            raise StepError(f"the row with {spelled(naming_columns(self._write), row)} {misfit.reason}") from None

    def commit(self, state: TargetState | None) -> None:
        store = self._table.store
        with self._translating():
            store.change({**store.stage(state), "pending": None}, self._session)
            if self._session:
                self._session.commit_transaction()
            self._table.is_half_done = False
            if self._landing:
                self._landing.twin.swap(None)

    def _abort(self) -> None:
        session, self._session = self._session, None
        if session and session.in_transaction:
            session.abort_transaction()

    def close(self) -> None:
        """What a journal holds is undone as the lock is let go."""
        self._spool.close()
        self._abort()


class _BeyondATransaction(Exception):
    pass


@contextmanager
def _as_misfit() -> Iterator[None]:
    try:
        yield
    except BulkWriteError as error:
        for failure in error.details["writeErrors"]:
            if failure["code"] in _BEYOND_A_TRANSACTION:
                raise OperationFailure(failure["errmsg"], failure["code"]) from None
        raise refusal(error) from None
