"""Where batches are put: by this process, by a worker, or slice by slice."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

    from popetl.connectors.base.sessions import Connector


class Writer(ABC):
    """Takes batches whose columns are a Write's, in order, each already converted to its type."""

    # A `write` that raises Misfit has stored none of its rows, and others may follow.
    recovers: bool = False

    def encode(self, data: pa.RecordBatch) -> Any:
        """What `write` takes. It uses no connection, and runs while the batch before is being written."""
        return data

    @abstractmethod
    def write(self, data: Any) -> None:
        """Like `encode`, it raises Misfit for a row that the system refuses, where it can tell which."""

    def finish(self) -> None:  # noqa: B027
        """Sends what `write` has held back. A SQL load calls it after the last batch."""

    def write_raw(self, blocks: Iterator[bytes]) -> None:
        """Writes rows in the format that `Target.raw_format` named."""
        raise NotImplementedError


class StreamingWriter(Writer):
    """Takes several batches in one statement, so that the server does not wait between them."""

    def write(self, data: Any) -> None:
        self.write_together(iter([data]))

    @abstractmethod
    def write_together(self, batches: Iterator[Any]) -> None:
        """A Misfit counts from the first batch."""


class Sink(ABC):
    """A picklable, private place where a worker puts one slice."""

    @abstractmethod
    def open(self, connector: Connector) -> AbstractContextManager[Writer]: ...


@dataclass(frozen=True)
class Receipt:
    rows: int
    remarks: str


class Journal(ABC):
    """A picklable, private place that takes each slice whole, and only once."""

    @abstractmethod
    def receipts(self, connector: Connector) -> dict[int, Receipt]:
        """By the numbers of the slices that it holds."""

    @abstractmethod
    def take(self, connector: Connector, number: int, fill: Callable[[Writer], Receipt]) -> Receipt: ...
