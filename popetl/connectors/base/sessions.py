"""A connection to a system, for loads or for a script."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from popetl.connectors.base.inventory import Extra, Relation
from popetl.connectors.base.sources import Source
from popetl.connectors.base.targets import Target
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import Interrupted

if TYPE_CHECKING:
    from popetl.sqltext.lexer import Lexicon


class ScriptSession(ABC):
    """Runs one script's statements. Closing its connector rolls back what was not committed."""

    @property
    @abstractmethod
    def lexicon(self) -> Lexicon:
        """How the server reads quotes just now."""

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def controls_transactions(self, statement: str) -> bool: ...

    @abstractmethod
    def fits_a_transaction(self, statement: str) -> bool: ...

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def run(self, statement: str, data: Iterator[str] | None) -> int:
        """Returns the number of rows that it changed."""

    def switch(self, database: str) -> None:
        """Goes on in another database of the same server."""
        raise NotImplementedError


class Connector(ABC):
    """One session with a system. It connects on first use, and serves one thread at a time."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @abstractmethod
    def check(self) -> None:
        """Connects, or raises a StepError that says why it cannot."""

    @abstractmethod
    def source(self, endpoint: Endpoint) -> Source: ...

    @abstractmethod
    def target(self, endpoint: Endpoint) -> Target: ...

    def relations(self) -> list[Relation] | None:
        """All that the account can see. None if the system cannot list them."""
        return None

    def extras(self) -> list[Extra] | None:
        """None if the system cannot list them."""
        return None

    def object_for(self, relation: Relation) -> str:
        """How a mapping names the copy of another system's table here. It does not connect."""
        return f"{relation.schema}_{relation.name}" if relation.is_elsewhere else relation.name

    def shares_tables(self, other: Connector) -> bool:
        """A name means the same table to both, however their addresses are spelled."""
        own, theirs = (Endpoint(_plain(side.connection), "table").identity for side in (self, other))
        return own == theirs

    def lexicon(self) -> Lexicon:
        """How a `where` or a query is read."""
        from popetl.sqltext.lexer import lexicon_of

        return lexicon_of(self.connection.type)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        """The connector must be new, and serves nothing else afterwards. `notify` hears the server's notices."""
        raise NotImplementedError

    def interrupt(self) -> None:  # noqa: B027
        """Cancels the running statement. Called from another thread."""

    def interrupt_work(self) -> None:
        """For a run that stops, which calls it again and again until the step has cleaned up."""
        self.interrupt()

    def close(self) -> None:  # noqa: B027
        """Disconnects. A later use connects again."""


def _plain(connection: Connection) -> Connection:
    host = (connection.host or "").lower()
    return replace(connection, host="" if host in ("localhost", "127.0.0.1", "::1") else host)


class PollingConnector(Connector):
    """Works in popetl's own loops, which ask as they go whether to stop."""

    _is_interrupted = False

    def interrupt(self) -> None:
        self._is_interrupted = True

    def require_running(self) -> None:
        if self._is_interrupted:
            raise Interrupted
