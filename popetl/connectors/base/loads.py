"""One load: what it is to do, and its stages."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from popetl.connectors.base.batches import Batch
from popetl.connectors.base.writers import Journal, Sink, Writer
from popetl.model.checks import Check, Checklist
from popetl.model.errors import Misfit
from popetl.model.modes import Merge, Seq, Span
from popetl.model.schema import Column, ForeignKey, Schema
from popetl.model.state import TargetState

if TYPE_CHECKING:
    from popetl.connectors.base.targets import Target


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
    # To be declared once the rows are in. See `Table.links_late`.
    late_keys: tuple[ForeignKey, ...] = ()
    # Where a foreign key refers to the `seq`, a replaced row keeps its number if these columns are still the same.
    known_by: tuple[str, ...] = ()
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
