"""What is written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, ClassVar

from popetl.connectors.base.loads import Load, Write
from popetl.model.schema import Column, ForeignKey, Schema
from popetl.model.state import TargetState

if TYPE_CHECKING:
    from popetl.dialects.base import Dialect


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

    # A foreign key is much quicker to declare once the rows are in, and a load can do that in its transaction.
    links_late: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str:
        """Without its schema."""

    @abstractmethod
    def creation(self, schema: Schema) -> list[str]: ...

    @abstractmethod
    def evolution(self, existing: Schema, evolved: Schema) -> list[str]:
        """`evolved` has more or wider columns, more indexes, a first primary key, or foreign keys to add."""

    def foreign_keys(self) -> list[ForeignKey]:
        return []

    def declarable(self, key: ForeignKey, parent: Schema) -> ForeignKey | None:
        """The key as this system can have it, if at all. `key.parent` is written as a mapping writes a table."""
        return None

    def unlinking(self, keys: Sequence[ForeignKey]) -> list[str]:
        """Drops some of its `foreign_keys`."""
        return []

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
