"""From a staging table into the target: the staged rows are vetted, then brought in by one transaction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from popetl.connectors.base import Counts, Refusal, Write
from popetl.connectors.base.scopes import Scope, naming_columns
from popetl.connectors.sql.catalog import Reference
from popetl.connectors.sql.changes import Changes, Matching
from popetl.connectors.sql.stage import Stage
from popetl.dialects.sql import users_condition
from popetl.model.errors import StepError
from popetl.model.modes import Merge
from popetl.model.schema import Column, match_name

if TYPE_CHECKING:
    from popetl.connectors.sql.table import SqlTable


class Publisher:
    def __init__(self, table: SqlTable, write: Write, references: Sequence[Reference]) -> None:
        self._table = table
        self._dialect = table.dialect
        self._connector = table.connector
        self._write = write
        self._columns = {column.name: column for column in write.columns}
        # Replacing rows that others refer to is a merge on the key that they use.
        referred = (r.parent_columns for r in references if all(name in self._columns for name in r.parent_columns))
        merge = write.merge or Merge(keys=next(referred, ()))
        scope = users_condition(write.where), self._dialect.within(write.window) if write.window else ""
        self._matching = Matching(write, merge, scope, references)
        if references and write.known_by and not merge.keys and table.has_rows(anywhere=True):
            self._matching = replace(self._matching, merge=Merge(keys=write.known_by), keeps_numbers=True)

    def publish(self, stage: Stage, rows: int) -> Counts:
        """Leaves its transaction open."""
        everything = stage.quoted
        outside = self._take_outside(stage)
        if self._matching.keys:
            self._settle_keys(stage)
        counts = self._transact(stage, everything, rows - len(outside))
        return replace(counts, refused=(*outside, *counts.refused))

    def _transact(self, stage: Stage, everything: str, rows: int) -> Counts:
        changes = self._begin(stage, everything)
        if inspection := self._table.inspection(self._write, stage):
            inspection.test_new_rows(self._naming)
        counts = changes.make(rows)
        if inspection:
            inspection.test_target(changes.current)
        return counts

    def _begin(self, stage: Stage, everything: str) -> Changes:
        changes = Changes(self._table, stage.quoted, self._matching)
        self._table.open_transaction(self._write)
        if self._write.landing:
            self._land(everything)
        if self._matching.merge.keep_on_null:
            changes.fill_blanks()
        return changes

    @property
    def _naming(self) -> Sequence[Column]:
        return self._matching.keys or [self._columns[name] for name in naming_columns(self._write)]

    def _take_outside(self, stage: Stage) -> list[Refusal]:
        most, refused = self._write.max_rejects, []
        for condition, scope in zip(self._matching.scope, Scope, strict=True):
            if not (row := condition and stage.first_outside(condition, scope, self._naming)):
                continue
            if most is None or scope is Scope.WINDOW:
                raise StepError(f"{self._table.label}: {scope.complaint(row)}")
            refused = [Refusal(batch, scope.misfit()) for batch in stage.take_outside(condition, most)]
            if not refused:
                raise StepError(
                    f'{self._table.label}: more rows than "max_rejects" lie outside {scope}, '
                    f"such as the one with {row}; filter the source to match it"
                )
        return refused

    def _settle_keys(self, stage: Stage) -> None:
        """Leaves one staged row for each key."""
        matching, merge = self._matching, self._write.merge
        repeated = stage.repeated_key(matching.keys)
        if repeated and matching.keeps_numbers:
            everything = tuple(name for name in self._columns if name not in self._write.volatile)
            matching = replace(matching, merge=Merge(keys=everything))
            repeated = stage.repeated_key(matching.keys)
        if repeated and merge:
            stage.collapse(matching.keys, matching.compared, self._columns.get(merge.order_by))
            repeated = stage.repeated_key(matching.keys)
        if repeated:
            cure = 'add "order_by" to the merge, naming the column whose greatest value wins'
            if not merge:
                cure = "a key that other tables refer to must be unique"
            elif merge.order_by:
                cure = f"they tie on {merge.order_by!r}, so add to the keys or order by another column"
            raise StepError(f"{self._table.label}: several rows with {repeated} conflict; {cure}")
        self._matching = replace(matching, nullable=frozenset(stage.with_nulls(matching.keys)))
        self._prepare(stage)

    def _prepare(self, stage: Stage) -> None:
        # An earlier load may have come this far.
        run = self._connector.tidy if stage.is_inherited else self._connector.execute
        for statement in self._table.stage_preparation(stage.name, self._matching.keys):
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
