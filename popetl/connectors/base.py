"""What the load protocol asks of a system. A connector implements these classes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar

from popetl.model.checks import Check, Checklist
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import Misfit
from popetl.model.modes import Incremental, Merge, Seq, Span
from popetl.model.schema import Column, Schema
from popetl.model.state import Position, TargetState
from popetl.model.types import DataType

if TYPE_CHECKING:
    import pyarrow as pa

    from popetl.dialects.base import Dialect
    from popetl.sqltext.lexer import Lexicon

# A batch holds about this much, or one row if that is larger.
BATCH_BYTES = 1 << 20
# A longer row is refused.
ROW_BYTES = 256 << 20


def batch_bytes(width: int) -> int:
    """Each column of each batch costs a fixed time, so a wide table's batches are larger."""
    return min(max(width << 15, BATCH_BYTES), 4 * BATCH_BYTES)


@dataclass(frozen=True)
class Unread:
    """A row that a reader could not make sense of."""

    # "line 7 of orders.csv"
    place: str
    # It continues the sentence "the row ...", as in "has 3 field(s), not 2".
    reason: str
    # The whole row, as the source has it.
    text: str
    column: str | None = None


@dataclass(frozen=True)
class Batch:
    """Rows in flight.

    A column has whichever Arrow type holds its values exactly, batch by batch. Where none does
    (infinity, a zero date) or parsing is left for later, it is text as `values.text` spells it.
    """

    data: pa.RecordBatch
    # Says where a row stands, as "line 7 of orders.csv". Picklable, and called only for errors.
    locate: Callable[[int], str] | None = None
    # Rows that the reader passed over as empty.
    skipped: int = 0
    # See `Endpoint.sets_aside`. They are not among `data`.
    unread: tuple[Unread, ...] = ()


class Slice(ABC):
    """A picklable share of a source's rows, which any process can read."""

    @abstractmethod
    def batches(self, connector: Connector) -> Generator[Batch, None, None]: ...

    def raw_blocks(self, connector: Connector) -> Generator[bytes, None, None]:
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

    @abstractmethod
    def within(self, span: Span) -> FilteringSource:
        """The part of this source that lies in the span. It shares this one's snapshot."""

    @abstractmethod
    def extreme(self, span: Span, connector: Connector, *, greatest: bool) -> str | None:
        """The least or greatest value in the span, as a bound; None if it has no rows."""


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

    def write_raw(self, blocks: Iterator[bytes]) -> int:
        """Writes rows in the format that `Target.raw_format` named, and counts them."""
        raise NotImplementedError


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


@dataclass(frozen=True)
class Write:
    """What one load is to do to its target."""

    # Unique to this load, and safe in any name.
    id: str
    started: datetime
    # The columns that batches bring, with the target's own names and types.
    columns: tuple[Column, ...]
    # The whole target, as it is or as it is to be made.
    structure: Schema
    # Old rows go: all of them, or those within `where` and `window`.
    replace: bool = True
    where: str = ""
    window: Span | None = None
    # With its keys resolved. `table` is not used here: see `landing`.
    merge: Merge | None = None
    # A table on the same connection that is replaced by the batches' rows in the same transaction.
    landing: Target | None = None
    # A merge leaves a row alone whose `order_by` is greater than the incoming one's.
    keep_newer: bool = False
    # Columns that differ in every run, which a merge does not compare.
    volatile: tuple[str, ...] = ()
    # The load numbers new rows in this column, from `seq.start` or after `last_seq`.
    seq: Seq | None = None
    last_seq: int | None = None
    # Worker processes will read, and write too if the load offers a sink.
    parallel: bool = False
    # The source lives in the target's own database.
    reads_own_database: bool = False
    # This load has just made the table, and its primary key is the source's own, which no row will repeat.
    has_new_key: bool = False
    # Rows come through the journal of this name, which an earlier load may have begun.
    journal: str = ""
    # If this load fails, its journal stays for the next.
    is_resumable: bool = False
    # Only for a target that `runs_checks`. Its `apply` notes each verdict, and raises if one fails.
    checklist: Checklist | None = None
    # The load goes on after a row that the target refuses, where the system can, and may give up after this many.
    max_rejects: int | None = None

    def could_repeat(self, check: Check) -> bool:
        """It is `unique`, and a row that stays could have a new row's value."""
        key = set(self.structure.primary_key)
        is_merged_key = self.merge and key and set(self.merge.keys) == key <= set(check.columns)
        return check.name == "unique" and bool(not self.replace or self.where or self.window) and not is_merged_key


@dataclass(frozen=True)
class Refusal:
    """A row that was written, and that the target did not take in the end."""

    # Just that row, with the Write's columns.
    batch: Batch
    misfit: Misfit


@dataclass(frozen=True)
class Counts:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    last_seq: int | None = None
    refused: tuple[Refusal, ...] = ()


class Load(ABC):
    """One load under way. Nothing shows in the target until `commit`."""

    def sink(self) -> Sink | None:
        """Where workers can write at once; None if this load takes rows through `writer` alone."""
        return None

    def journal(self) -> Journal | None:
        """The one that the Write names. Rows then come through nothing else."""
        return None

    @abstractmethod
    def writer(self) -> AbstractContextManager[Writer]:
        """The writer in this process. Called once at most."""

    @abstractmethod
    def apply(self, rows: int) -> Counts:
        """Brings the `rows` rows that were written into the target, still unseen."""

    @abstractmethod
    def commit(self, state: TargetState | None) -> None:
        """Publishes the rows and the state as one. None leaves the stored state alone."""

    @abstractmethod
    def close(self) -> None:
        """Undoes whatever was not committed, and drops what was staged."""


class Target(ABC):
    """A table or file to write. All but `describe` and `state` are called under `lock`."""

    # Otherwise a load with checks is rehearsed on a scratch database.
    runs_checks: ClassVar[bool] = False

    @property
    def keeps_journals(self) -> bool:
        return False

    @property
    def takes_workers(self) -> bool:
        """Other processes can fill its journal at once."""
        return False

    def unfinished(self) -> list[str]:
        """The names of the journals that failed loads left, and that `sweep` would remove."""
        return []

    def discard(self, journal: str) -> None:  # noqa: B027
        """Removes one of them, with its rows."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[None]:
        """Makes this run the only writer, or raises Locked. A dead run's lock frees itself."""

    @abstractmethod
    def sweep(self) -> None:
        """Removes what a dead run staged."""

    @abstractmethod
    def describe(self, *, keeping_rows: bool = True) -> Schema | None:
        """The structure that a load must fit; None if there is none yet, or it goes with the old rows."""

    @property
    @abstractmethod
    def dialect(self) -> Dialect:
        """Its types, and its rules for names."""

    @abstractmethod
    def has_rows(self, *, anywhere: bool = False) -> bool:
        """Within the endpoint's `where`, unless `anywhere`."""

    def warnings(self) -> list[str]:
        """Which promises it cannot keep, if it exists."""
        return []

    @abstractmethod
    def state(self) -> TargetState | None: ...

    def read_back(self, schema: Schema) -> Schema:
        """What a source would say of a target written with this structure."""
        return schema

    def prepare_state(self) -> None:  # noqa: B027
        """Makes the place where state is kept, before a load that will store some."""

    @abstractmethod
    def begin(self, write: Write) -> Load: ...

    def raw_format(self, columns: Sequence[Column]) -> str | None:
        """See `Source.raw_format`."""
        return None


class Table(Target):
    """A target whose structure outlives its rows. Changes are planned as statements, then run by `alter`."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Without its schema."""

    @abstractmethod
    def creation(self, schema: Schema) -> list[str]: ...

    @abstractmethod
    def evolution(self, existing: Schema, evolved: Schema) -> list[str]:
        """`evolved` has more or wider columns, or more indexes."""

    @abstractmethod
    def archiving(self, archive: str, schema: Schema) -> list[str]:
        """Renames the table to `archive`, and creates it anew."""

    @abstractmethod
    def is_free(self, name: str) -> bool:
        """Nothing beside this table has that name."""

    @abstractmethod
    def dependents(self) -> list[str]:
        """What archiving does to views, grants and the like, one sentence each."""

    @abstractmethod
    def alter(self, statements: Sequence[str], *, afresh: bool) -> None:
        """Runs them as one, as far as the system can. With `afresh`, the stored state goes."""

    @abstractmethod
    def drop(self) -> None: ...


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
