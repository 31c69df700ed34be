"""What is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from popetl.connectors.base.batches import Batch, RawBatch
from popetl.model.modes import Incremental, Span
from popetl.model.schema import Column, Schema
from popetl.model.state import Position
from popetl.model.types import DataType

if TYPE_CHECKING:
    import pyarrow as pa

    from popetl.connectors.base.sessions import Connector
    from popetl.dialects.base import Dialect


class Slice(ABC):
    """A picklable share of a source's rows, which any process can read."""

    @abstractmethod
    def batches(self, connector: Connector) -> Generator[Batch, None, None]: ...

    def raw_batches(self, connector: Connector) -> Generator[RawBatch, None, None]:
        """The rows in the format that `Source.raw_format` named."""
        raise NotImplementedError


@dataclass(frozen=True)
class Estimate:
    """For choosing workers and showing progress."""

    size: int = 0
    rows: int | None = None


@dataclass(frozen=True)
class Version:
    """Of a source. While it stays equal, the same cut gives the same rows in each slice."""

    mark: str
    # In bytes. Unlike an estimate, it changes only with the mark.
    size: int


@dataclass(frozen=True)
class InputFile:
    name: str
    # While it stays equal, so does the content. Empty if nothing vouches for that.
    stamp: str
    # Reads all of the file.
    digest: Callable[[], bytes]


class Source(ABC):
    """A table, query or set of files, as the planning process sees it."""

    # What the user should hear about how it was read.
    warnings: Sequence[str] = ()
    # Other processes can read its slices while this one has it open.
    serves_workers: bool = True
    # Its columns follow from all its rows, so `inc` keeps what it learnt of the old ones.
    takes_notes: ClassVar[bool] = False

    def notes(self) -> str:
        """What it knows of the rows so far, to be stored with the position."""
        return ""

    def recall(self, position: Position, inc: Incremental) -> None:  # noqa: B027
        """Before `schema`: only the rows that `inc` has yet to read need be looked at."""

    def files(self) -> Sequence[InputFile] | None:
        """For `"inc": "inputs"`. None if its inputs are its rows."""
        return None

    def pick(self, wanted: pa.Array) -> None:
        """Its slices are to give only the inputs for which this is true. Types still follow from all of them."""
        raise NotImplementedError

    def expect(self, stored: Mapping[str, DataType], dialect: Dialect, *, keeps_rows: bool) -> None:  # noqa: B027
        """Before `settle`: the target has these types for the columns that go to it untouched."""

    @abstractmethod
    def schema(self) -> Schema:
        """The columns, as cheaply as can be. A type that is not declared is UNKNOWN."""

    def settle(self, hints: Mapping[str, DataType | None]) -> Schema:
        """The schema, with a type for each UNKNOWN column that `hints` names.

        A hint is the type that the values are bound for; the load checks each value against it.
        Without one, the type follows from all of the column's values.
        """
        return self.schema()

    def estimate(self, columns: Sequence[Column]) -> Estimate:
        return Estimate()

    def version(self) -> Version | None:
        """Within the snapshot that the slices share. None if it cannot tell whether it has changed."""
        return None

    @abstractmethod
    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        """About `parts` slices that give each row once, in order, with these columns."""

    def raw_format(self, columns: Sequence[Column]) -> str | None:
        """Names a format in which the rows can pass undecoded to a target that names the same."""
        return None

    def close(self) -> None:  # noqa: B027
        """Ends the snapshot that the slices share."""


class FilteringSource(Source):
    """A source that applies its endpoint's `where`, and spans, itself."""

    # Each span costs a pass over all rows.
    scans_for_spans: ClassVar[bool] = False
    # popetl's own test of each batch decides a span, so several can share a scan.
    shares_scans: ClassVar[bool] = False

    @abstractmethod
    def within(self, span: Span) -> FilteringSource:
        """The part of this source that lies in the span. It shares this one's snapshot."""

    @abstractmethod
    def extreme(self, span: Span, connector: Connector, *, greatest: bool) -> str | None:
        """The least or greatest value in the span, as a bound; None if it has no rows."""
