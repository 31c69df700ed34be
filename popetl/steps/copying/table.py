"""One table's indexes and foreign keys, before and after its rows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from popetl.connectors.base import Connector, Table
from popetl.model.errors import ConnectionLost, Locked, StepError
from popetl.model.results import StepResult
from popetl.model.schema import ForeignKey, Index, Schema
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.copying.pairs import Pair, Pairs
from popetl.steps.endpoints import opened_source


class TableCopy:
    def __init__(self, pair: Pair, context: RunContext, views: set[str] | StepError) -> None:
        """`views` are the target's, casefolded, or the failure to list them."""
        self.pair = pair
        self._views = views
        self._context = context
        self.step = MappingStep(
            name=pair.name,
            place=pair.name,
            source=pair.source,
            target=pair.target,
            append=context.append,
            indexes="source",
            on_change="evolve" if context.append else "archive",
            # Their values would go with the old rows, and no mapping has said that they may.
            allows_other_columns=context.append,
            deferred_keys=(),
        )
        # Of the source.
        self.schema = Schema(())
        self.parents: dict[ForeignKey, Pair | None] = {}
        # Of the target, as last seen. A file has none.
        self.structure: Schema | None = None
        # The target's foreign keys, by the source's.
        self.links: dict[ForeignKey, ForeignKey] = {}
        self.dropped: dict[ForeignKey, ForeignKey] = {}
        self.is_loaded = False

    def describe(self, pairs: Pairs) -> None:
        if isinstance(self._views, set) and self.pair.target.object.casefold() in self._views and not self.step.append:
            raise StepError(
                f"{self.pair.target} is a view, and replacing its rows would delete those of another table; "
                "drop or rename the view, or name another target"
            )
        with opened_source(self.pair.source, self._context) as (reading, source):
            self.schema, self.parents = source.schema(), pairs.parents(self.pair, reading)
        with self._context.connected(self.pair.target.connection) as writing:
            target = writing.target(self.pair.target)
            is_table = isinstance(target, Table)
            self.structure = target.describe() if is_table else None
            if isinstance(self._views, StepError) and self.structure and not self.step.append:
                raise StepError(
                    f"{self.pair.target} may be a view, so its rows are not replaced; "
                    f"name another target, or mend what keeps its database's views from being listed: {self._views}"
                )
            replaces_rows = not self.step.append and bool(self.structure or not is_table) and target.has_rows()
            if replaces_rows and not is_table:
                self._require_same_columns(writing)
        keys = tuple(key for key, parent in self.parents.items() if parent)
        # Most databases have empty tables, and the copy of one needs a warning only if it takes the place of rows.
        self.step = replace(self.step, deferred_keys=keys, may_be_empty=not replaces_rows)

    def _require_same_columns(self, writing: Connector) -> None:
        with closing(writing.source(self.pair.target)) as file:
            held = file.schema()
        others = [name for name in held.names if not self.schema.find(name)]
        if others and not (held.positional and len(held.names) == len(self.schema.names)):
            raise StepError(
                f"{self.pair.target} has columns that the source lacks, such as {others[0]!r}, so it is not replaced; "
                "delete it, or name another target"
            )

    def unlink(self, result: StepResult) -> None:
        """No order of the tables would suit both the rows that go and those that come.

        Only a key that equals the source's is dropped, as the next copy can make it again if this one is killed.
        """
        with self._context.connected(self.pair.target.connection) as writing:
            table, possible = self._table(writing), self._possible_keys(writing)
            own = {
                key: held
                for key, held in self.links.items()
                if self.parents[key] and set(held.actions) == set(possible[key].actions)
            }
            if own and not self._refusal(table, lambda _: table.unlinking(list(own.values())), result):
                self._possible_keys(writing)
                self.dropped = {key: held for key, held in own.items() if key not in self.links}

    def add_indexes(self, result: StepResult) -> None:
        with self._context.connected(self.pair.target.connection) as writing:
            table = writing.target(self.pair.target)
            if not isinstance(table, Table) or (structure := table.describe()) is None:
                return
            self.structure = structure
            wanted = (Index(_spelled(i.columns, structure), i.unique) for i in self.missing_indexes())
            for index in table.dialect.design(replace(structure, indexes=tuple(wanted))).indexes:
                if refusal := self._refusal(table, _adding(table, indexes=[index]), result):
                    self._context.warn(result, f"the index on ({', '.join(index.columns)}) was refused: {refusal}")
            self.structure = table.describe()

    def missing_indexes(self) -> Iterator[Index]:
        held = self.structure or Schema(())
        for index in dict.fromkeys(self.schema.indexes):
            columns = _spelled(index.columns, held)
            serving = {Index(columns, True), Index(columns, index.unique)}
            if columns != held.primary_key and serving.isdisjoint(held.indexes):
                yield index

    def link(self, is_loaded: Callable[[Pair], bool], result: StepResult) -> None:
        with self._context.connected(self.pair.target.connection) as writing:
            table = self._table(writing)
            wanted = {
                key: self.dropped.get(key, possible)
                for key, possible in self._possible_keys(writing).items()
                if key not in self.links
                if key in self.dropped or (self.is_loaded and (parent := self.parents[key]) and is_loaded(parent))
            }
            # Together they cost one pass over the rows. Singly, those that can be are made.
            if len(wanted) == 1 or (wanted and self._refusal(table, _adding(table, keys=[*wanted.values()]), result)):
                self._possible_keys(writing)
                for key in (made for key, made in wanted.items() if key not in self.links):
                    if refusal := self._refusal(table, _adding(table, keys=[key]), result):
                        self._context.warn(result, f"{key} was refused: {refusal}")
            self._possible_keys(writing)
        self.dropped = {key: held for key, held in self.dropped.items() if key not in self.links}
        if self.dropped:
            lost = " and ".join(map(str, self.dropped.values()))
            raise StepError(f"{self.pair.target} is left without {lost}; mend what is reported, and copy again")

    def _table(self, writing: Connector) -> Table:
        table = writing.target(self.pair.target)
        assert isinstance(table, Table)
        return table

    def _possible_keys(self, writing: Connector) -> dict[ForeignKey, ForeignKey]:
        """What the target can have, by the source's keys. It brings `links` up to date."""
        table, possible = self._table(writing), {}
        if (structure := table.describe()) is not None:
            for key, parent in self.parents.items():
                object_ = parent.target.object if parent else key.parent
                theirs = writing.target(replace(self.pair.target, object=object_)).describe()
                asked = replace(key, columns=_spelled(key.columns, structure), parent=object_)
                if theirs and (made := table.declarable(asked, theirs)):
                    possible[key] = made
        held = {key: key for key in table.foreign_keys()} if possible else {}
        self.links = {key: held[made] for key, made in possible.items() if made in held}
        return possible

    def _refusal(self, table: Table, change: Callable[[Schema], list[str]], result: StepResult) -> str:
        """Makes a change, or gives the server's reason."""
        patience = time.monotonic() + self._context.wait
        while True:
            self._context.require_running()
            try:
                with table.lock():
                    statements = change(table.describe() or Schema(()))
                    table.alter(statements, afresh=False)
            except Locked:
                if not self._context.waits_for_lock(patience):
                    raise
            except ConnectionLost:
                raise
            except StepError as error:
                self._context.require_running()
                return str(error)
            else:
                result.sql += statements
                return ""


def _adding(
    table: Table, *, indexes: Sequence[Index] = (), keys: Sequence[ForeignKey] = ()
) -> Callable[[Schema], list[str]]:
    return lambda old: table.evolution(old, replace(old, indexes=(*old.indexes, *indexes), foreign_keys=tuple(keys)))


def _spelled(names: Sequence[str], structure: Schema) -> tuple[str, ...]:
    return tuple(column.name if (column := structure.find(name)) else name for name in names)
