"""The statements that bring a target in line with the staged rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from typing import TYPE_CHECKING

from popetl.connectors.base import Counts, Write
from popetl.connectors.sql.catalog import Reference
from popetl.connectors.sql.stage import spelled
from popetl.dialects.sql import Update, where
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.modes import VALID_FROM, VALID_TO, Merge
from popetl.model.schema import Column
from popetl.model.types import Kind

if TYPE_CHECKING:
    from popetl.connectors.sql.table import SqlTable

# Brings in the current piece, and counts the rows that it has inserted and updated.
Change = Callable[[], tuple[int, int]]


@dataclass(frozen=True)
class Matching:
    """How a staged row finds its row in the target. With no keys, none does."""

    write: Write
    merge: Merge
    # The write's `where` and window, as SQL.
    scope: Sequence[str]
    references: Sequence[Reference]
    # Others refer to the `seq`, which a row keeps if it can be known again.
    keeps_numbers: bool = False
    # The keys that are NULL in some staged row.
    nullable: frozenset[str] = frozenset()

    @property
    def keys(self) -> list[Column]:
        columns = {column.name: column for column in self.write.columns}
        return [columns[name] for name in self.merge.keys]

    @property
    def compared(self) -> list[Column]:
        return [c for c in self.write.columns if c.name not in (*self.merge.keys, *self.write.volatile)]

    @property
    def is_unique(self) -> bool:
        """In the whole table, and not only within the scope."""
        key = self.write.structure.primary_key
        is_referenced = not self.write.merge and not self.keeps_numbers
        return is_referenced or (bool(key) and set(key) <= set(self.merge.keys))


class Changes:
    """One try, in an open transaction."""

    def __init__(self, table: SqlTable, staged: str, matching: Matching) -> None:
        self._table = table
        self._target = table.quoted
        self._dialect = table.dialect
        self._connector = table.connector
        self._staged = staged
        self._matching = matching
        self._write, self._merge = matching.write, matching.merge
        self._keys, self._compared = matching.keys, matching.compared
        self._columns = {column.name: column for column in self._write.columns}
        self.last_seq = self._write.last_seq
        # Of the staged rows, those that are to be brought in now.
        self.piece: list[str] = []
        # With `history`, the target's rows that are not yet closed.
        self.current = []
        if self._merge.history:
            self.current = [f"{self._dialect.quote(self._history_column(VALID_TO).name)} IS NULL"]
        # The target's rows that an incoming one may match.
        self._candidates = [*self.current, *(() if matching.is_unique else matching.scope)]

    def make(self, rows: int, bring: Callable[[Change], tuple[int, int]] = lambda change: change()) -> Counts:
        if self._keys:
            inserted, updated, deleted = self._upsert(rows, bring)
        else:
            deleted = self._delete(self._matching.scope) if self._write.replace else 0
            inserted, updated = bring(lambda: (self._insert([]), 0))
        return Counts(inserted, updated, deleted, self.last_seq)

    def _upsert(self, rows: int, bring: Callable[[Change], tuple[int, int]]) -> tuple[int, int, int]:
        deletes = self._merge.delete_missing or not self._write.merge
        # Rows that refer to their own table can go only once the others have let go of them.
        delete_last = any(reference.child == self._table.table for reference in self._matching.references)
        matched = f"SELECT 1 FROM {self._renamed(self._staged)}{where(self._same_key())}"
        missing = [*self._matching.scope, *self.current, f"NOT EXISTS ({matched})"]
        known = f"SELECT 1 FROM {self._target}{where([*self._same_key(), *self._candidates])}"
        new = [f"NOT EXISTS ({known})"]
        if delete_last and not self._merge.history:
            inserted, updated = bring(lambda: (self._insert(new), self._update()))
            return inserted, updated, self._delete(missing) if deletes else 0
        deleted = self._delete(missing) if deletes else 0
        if not rows:
            return 0, 0, deleted
        probing = partial(self._table.probing, self._write.structure, self._keys, rows)
        with nullcontext("") if self._matching.nullable else probing() as order:
            inserted, updated = bring(lambda: self._update_and_insert(new, order))
        return inserted, updated, deleted

    # Beside the target, the staged columns go by other names, so that a user's `where` is never ambiguous.

    def _renamed(self, table: str, conditions: Sequence[str] = (), order: str = "", more: str = "") -> str:
        renamed = [f"{self._dialect.quote(name)} AS popetl_{at}" for at, name in enumerate(self._columns)]
        selection = ", ".join(filter(None, (*renamed, more)))
        return f"(SELECT {selection} FROM {table}{where(conditions)}{order}) popetl_other"

    def _other(self, name: str) -> str:
        return f"popetl_other.popetl_{list(self._columns).index(name)}"

    def _own(self, name: str, table: str = "") -> str:
        return f"{table or self._target}.{self._dialect.quote(name)}"

    def _same_key(self, table: str = "") -> list[str]:
        return [
            self._dialect.same_key(
                self._own(key.name, table), self._other(key.name), key.type, nulls=key.name in self._matching.nullable
            )
            for key in self._keys
        ]

    def _history_column(self, name: str) -> Column:
        column = self._write.structure.find(name)
        assert column is not None
        return column

    def _now(self, column: Column) -> str:
        moment = self._write.started.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
        return self._dialect.moment(moment, column.type)

    def _update_and_insert(self, new: Sequence[str], order: str) -> tuple[int, int]:
        updated = self._update(order)
        return self._insert(new, order) - updated * self._merge.history, updated

    def fill_blanks(self) -> None:
        changes = {}
        for column in self._compared:
            new, old = self._own(column.name, self._staged), self._other(column.name)
            is_text = column.type.kind is Kind.TEXT and not column.type.choices
            blank = f"{new} IS NULL" + (f" OR {self._dialect.is_empty(new)}" if is_text else "")
            changes[column.name] = f"CASE WHEN {blank} THEN {old} ELSE {new} END"
        if changes:
            target = self._renamed(self._target, self._candidates)
            filling = Update(self._staged, changes, target, self._same_key(self._staged))
            self._connector.execute(self._dialect.update_from(filling))

    def _update(self, order: str = "") -> int:
        # A replacement brings every column up to date; a merge does not compare those that always differ.
        others = [column for column in self._write.columns if column.name not in self._merge.keys]
        compared = self._compared if self._write.merge else others
        if not compared:
            return 0
        differs = (self._dialect.differs(self._own(c.name), self._other(c.name), c.type) for c in compared)
        conditions = [*self._candidates, " OR ".join(differs)]
        if self._write.keep_newer and (latest := self._columns.get(self._merge.order_by)):
            old, new = (self._dialect.ordered(side(latest.name), latest.type) for side in (self._own, self._other))
            conditions.append(f"{old} IS NULL OR {old} <= {new}")
        changes = {column.name: self._other(column.name) for column in others}
        if self._merge.history:
            valid_to = self._history_column(VALID_TO)
            changes = {valid_to.name: self._now(valid_to)}
        staged = self._renamed(self._staged, self.piece, order)
        change = Update(self._target, changes, staged, self._same_key(), conditions)
        return self._connector.execute(self._dialect.update_from(change))

    def _insert(self, conditions: Sequence[str], order: str = "") -> int:
        values = {name: self._other(name) for name in self._columns}
        if self._merge.history:
            valid_from = self._history_column(VALID_FROM)
            values[valid_from.name] = self._now(valid_from)
        arriving = ""
        if seq := self._write.seq:
            last = self._number_before_first()
            by_key = ", ".join(self._other(key.name) for key in self._keys if self._dialect.sorts(key.type))
            arriving = "" if by_key else self._table.arriving
            values[seq.column] = f"{last} + {seq.step} * {self._dialect.row_number(by_key or self._table.arrival)}"
        staged = self._renamed(self._staged, self.piece, order, more=arriving)
        query = f"SELECT {', '.join(values.values())} FROM {staged}{where(conditions)}"
        inserted = self._table.insert_selected(list(values), query)
        if seq and inserted:
            self.last_seq = last + seq.step * inserted
        return inserted

    def _number_before_first(self) -> int:
        seq = self._write.seq
        assert seq is not None
        furthest = max if seq.step > 0 else min
        column = self._dialect.ordered(self._dialect.quote(seq.column), self._write.structure[seq.column].type)
        held = self._connector.value(f"SELECT {furthest.__name__}({column}) FROM {self._target}")
        used = [int(number) for number in (held, self.last_seq) if number is not None]
        return furthest([*used, seq.start - seq.step])

    def _delete(self, conditions: Sequence[str]) -> int:
        if self._merge.history:
            valid_to = self._history_column(VALID_TO)
            closing = f"{self._dialect.quote(valid_to.name)} = {self._now(valid_to)}"
            return self._connector.execute(f"UPDATE {self._target} SET {closing}{where(conditions)}")
        for reference in self._matching.references:
            self._require_unreferenced(reference, conditions)
        return self._connector.execute(f"DELETE FROM {self._target}{where(conditions)}")

    def _require_unreferenced(self, reference: Reference, going: Sequence[str]) -> None:
        dialect = self._dialect
        staying = []
        if reference.child == self._table.table:
            if not self._keys:
                return
            staying = [f"EXISTS (SELECT 1 FROM {self._renamed(self._staged)}{where(self._same_key('child'))})"]
        key = [self._own(name) for name in reference.parent_columns]
        referring = [self._own(name, "child") for name in reference.child_columns]
        referred = dialect.is_among(key, referring, f"{dialect.table(reference.child)} child", staying)
        held = self._connector.first(f"SELECT {', '.join(key)} FROM {self._target}{where([*going, referred])}")
        if held:
            columns = [Column(name, types.UNKNOWN) for name in reference.parent_columns]
            gone, cure = "is no longer in the source", "remove those rows first, or use a merge"
            if self._write.max_rejects is not None:
                gone, cure = "is rejected or gone", f'{cure}. A load without "on_error" names a bad row'
            raise StepError(
                f"{self._table.label}: the row with {spelled(columns, held)} {gone}, "
                f"but {reference.child.name} still refers to it; {cure}"
            )
