"""From a staging table into the target, as set operations in one transaction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC
from typing import TYPE_CHECKING, cast

from popetl.connectors.base import Counts, Refusal, Write
from popetl.connectors.sql.catalog import Reference
from popetl.connectors.sql.stage import Stage, spelled
from popetl.dialects.sql import Update, users_condition, where
from popetl.model import types
from popetl.model.errors import Misfit, StepError
from popetl.model.modes import VALID_FROM, VALID_TO, Merge
from popetl.model.schema import Column, match_name
from popetl.model.types import Kind

if TYPE_CHECKING:
    from popetl.connectors.sql.table import SqlTable

_WHERE = "the target's where"


class Publisher:
    def __init__(self, table: SqlTable, write: Write, references: Sequence[Reference]) -> None:
        self._table = table
        self._target = table.quoted
        self._dialect = table.dialect
        self._connector = table.connector
        self._write = write
        self._references = references
        self._schema = write.structure
        self._columns = {column.name: column for column in write.columns}
        self._merge_on(write.merge or Merge(keys=self._referenced_key()))
        # Others refer to the `seq`, which a row keeps if it can be known again.
        self._keeps_numbers = bool(references and write.known_by and not self._keys and table.has_rows(anywhere=True))
        if self._keeps_numbers:
            self._merge_on(Merge(keys=write.known_by))
        self._scope = [
            users_condition(write.where),
            self._dialect.within(write.window) if write.window else "",
        ]
        self._last_seq = write.last_seq
        self._null_keys: set[str] = set()
        self._staged = ""
        # Of the staged rows, those that are to be brought in now.
        self._piece: list[str] = []

    def _merge_on(self, merge: Merge) -> None:
        self._merge = merge
        self._keys = [self._columns[name] for name in merge.keys]
        self._compared = [c for c in self._write.columns if c.name not in (*merge.keys, *self._write.volatile)]

    def _referenced_key(self) -> tuple[str, ...]:
        """Replacing rows that others refer to is a merge on the key that they use."""
        keys = (reference.parent_columns for reference in self._references)
        return next((key for key in keys if all(name in self._columns for name in key)), ())

    def publish(self, stage: Stage, rows: int) -> Counts:
        """Leaves its transaction open."""
        everything = stage.quoted
        outside = self._take_outside(stage)
        self._check(stage)
        counts = self._transact(stage, everything, rows - len(outside))
        return replace(counts, refused=(*outside, *counts.refused))

    def _transact(self, stage: Stage, everything: str, rows: int) -> Counts:
        self._begin(stage, everything)
        if inspection := self._table.inspection(self._write, stage):
            inspection.test_new_rows(self._naming)
        counts = self._change(rows)
        if inspection:
            inspection.test_target(self._current)
        return counts

    def _begin(self, stage: Stage, everything: str) -> None:
        self._staged, self._last_seq = stage.quoted, self._write.last_seq
        self._table.open_transaction(self._write)
        if self._write.landing:
            self._land(everything)
        if self._merge.keep_on_null:
            self._fill_blanks()

    def _change(self, rows: int) -> Counts:
        if self._keys:
            inserted, updated, deleted = self._upsert(rows)
        else:
            deleted = self._delete(self._scope) if self._write.replace else 0
            inserted, updated = self._bring(lambda: (self._insert([]), 0))
        return Counts(inserted, updated, deleted, self._last_seq)

    def _bring(self, change: Callable[[], tuple[int, int]]) -> tuple[int, int]:
        """`change` brings in the current piece, and counts the rows that it has inserted and updated."""
        return change()

    @property
    def _naming(self) -> Sequence[Column]:
        """The columns by which an error names a row."""
        key = [self._columns[name] for name in self._schema.primary_key if name in self._columns]
        return self._keys or key or self._write.columns[:4]

    def _take_outside(self, stage: Stage) -> list[Refusal]:
        most, refused = self._write.max_rejects, []
        for condition, what in zip(self._scope, (_WHERE, "the window"), strict=True):
            if not (row := condition and stage.first_outside(condition, what, self._naming)):
                continue
            problem = f"the row with {row} lies outside {what}"
            if most is not None and what == _WHERE:
                problem = f'more rows than "max_rejects" lie outside {what}, such as the one with {row}'
                if taken := stage.take_outside(condition, most):
                    refused = [Refusal(batch, Misfit(0, f"lies outside {what}")) for batch in taken]
                    continue
            raise StepError(f"{self._table.label}: {problem}; filter the source to match it")
        return refused

    def _check(self, stage: Stage) -> None:
        if not self._keys:
            return
        repeated = stage.repeated_key(self._keys)
        if repeated and self._keeps_numbers:
            self._merge_on(Merge(keys=tuple(name for name in self._columns if name not in self._write.volatile)))
            repeated = stage.repeated_key(self._keys)
        if repeated and self._write.merge:
            stage.collapse(self._keys, self._compared, self._columns.get(self._merge.order_by))
            repeated = stage.repeated_key(self._keys)
        if repeated:
            cure = 'add "order_by" to the merge, naming the column whose greatest value wins'
            if self._merge.order_by:
                cure = f"they tie on {self._merge.order_by!r}, so add to the keys or order by another column"
            if not self._write.merge:
                cure = "a key that other tables refer to must be unique"
            raise StepError(f"{self._table.label}: several rows with {repeated} conflict; {cure}")
        self._null_keys = stage.with_nulls(self._keys)
        self._prepare(stage)

    def _prepare(self, stage: Stage) -> None:
        # An earlier load may have come this far.
        run = self._connector.tidy if stage.is_inherited else self._connector.execute
        for statement in self._table.stage_preparation(stage.name, self._keys):
            run(statement)

    def _land(self, everything: str) -> None:
        landing = cast("SqlTable", self._write.landing)
        schema = landing.describe()
        assert schema is not None
        theirs = [match_name(name, schema.names) or name for name in self._columns]
        if references := self._connector.catalog.references(landing.table):
            raise StepError(
                f"each run empties the landing table {landing.name}, but a foreign key of {references[0].child.name} "
                f"refers to it; let it refer to {self._table.name}"
            )
        self._connector.execute(f"DELETE FROM {landing.quoted}")
        landing.insert_selected(theirs, f"SELECT {self._dialect.names(self._columns)} FROM {everything}")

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
                self._own(key.name, table), self._other(key.name), key.type, nulls=key.name in self._null_keys
            )
            for key in self._keys
        ]

    def _history_column(self, name: str) -> Column:
        column = self._schema.find(name)
        assert column is not None
        return column

    def _now(self, column: Column) -> str:
        moment = self._write.started.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
        return self._dialect.moment(moment, column.type)

    @property
    def _current(self) -> list[str]:
        if not self._merge.history:
            return []
        return [f"{self._dialect.quote(self._history_column(VALID_TO).name)} IS NULL"]

    @property
    def _candidates(self) -> list[str]:
        """The target's rows that an incoming one may match: any, if the key is unique in the whole table."""
        key = self._schema.primary_key
        is_referenced = not self._write.merge and not self._keeps_numbers
        unique = is_referenced or (key and set(key) <= set(self._merge.keys))
        return self._current + ([] if unique else self._scope)

    def _upsert(self, rows: int) -> tuple[int, int, int]:
        deletes = self._merge.delete_missing or not self._write.merge
        # Rows that refer to their own table can go only once the others have let go of them.
        delete_last = any(reference.child == self._table.table for reference in self._references)
        matched = f"SELECT 1 FROM {self._renamed(self._staged)}{where(self._same_key())}"
        missing = [*self._scope, *self._current, f"NOT EXISTS ({matched})"]
        known = f"SELECT 1 FROM {self._target}{where([*self._same_key(), *self._candidates])}"
        new = [f"NOT EXISTS ({known})"]
        if delete_last and not self._merge.history:
            inserted, updated = self._bring(lambda: (self._insert(new), self._update()))
            return inserted, updated, self._delete(missing) if deletes else 0
        deleted = self._delete(missing) if deletes else 0
        if not rows:
            return 0, 0, deleted
        with nullcontext("") if self._null_keys else self._table.probing(self._schema, self._keys, rows) as order:
            inserted, updated = self._bring(lambda: self._update_and_insert(new, order))
        return inserted, updated, deleted

    def _update_and_insert(self, new: Sequence[str], order: str) -> tuple[int, int]:
        updated = self._update(order)
        return self._insert(new, order) - updated * self._merge.history, updated

    def _fill_blanks(self) -> None:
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
        staged = self._renamed(self._staged, self._piece, order)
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
        staged = self._renamed(self._staged, self._piece, order, more=arriving)
        query = f"SELECT {', '.join(values.values())} FROM {staged}{where(conditions)}"
        inserted = self._table.insert_selected(list(values), query)
        if seq and inserted:
            self._last_seq = last + seq.step * inserted
        return inserted

    def _number_before_first(self) -> int:
        seq = self._write.seq
        assert seq is not None
        furthest = max if seq.step > 0 else min
        column = self._dialect.ordered(self._dialect.quote(seq.column), self._schema[seq.column].type)
        held = self._connector.value(f"SELECT {furthest.__name__}({column}) FROM {self._target}")
        used = [int(number) for number in (held, self._last_seq) if number is not None]
        return furthest([*used, seq.start - seq.step])

    def _delete(self, conditions: Sequence[str]) -> int:
        if self._merge.history:
            valid_to = self._history_column(VALID_TO)
            closing = f"{self._dialect.quote(valid_to.name)} = {self._now(valid_to)}"
            return self._connector.execute(f"UPDATE {self._target} SET {closing}{where(conditions)}")
        for reference in self._references:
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
            raise StepError(
                f"{self._table.label}: the row with {spelled(columns, held)} is no longer in the source, "
                f"but {reference.child.name} still refers to it; remove those rows first, or use a merge"
            )
