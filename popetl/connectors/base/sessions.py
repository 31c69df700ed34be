"""A connection to a system, for loads or for a script."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from popetl.connectors.base.sources import Source
from popetl.connectors.base.targets import Target
from popetl.model.endpoints import Connection, Endpoint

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

    def lexicon(self) -> Lexicon:
        """How a `where` or a query is read."""
        from popetl.sqltext.lexer import lexicon_of

        return lexicon_of(self.connection.type)

    def script(self, notify: Callable[[str], None]) -> ScriptSession:
        """The connector must be new, and serves nothing else afterwards. `notify` hears the server's notices."""
        raise NotImplementedError

    def interrupt(self) -> None:  # noqa: B027
        """Cancels the running statement. Called from another thread."""

    def close(self) -> None:  # noqa: B027
        """Disconnects. A later use connects again."""
