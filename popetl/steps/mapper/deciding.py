"""What `map` does about one table: nothing, or create, archive or evolve it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

from popetl.connectors.base import Table
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.modes import OnChange
from popetl.model.schema import Index, Schema
from popetl.spec.keys import children_of
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.keys.children import guard_numbers, numbered_children
from popetl.steps.mapper.differences import Differences, compare


@dataclass(frozen=True)
class Decision:
    action: Literal["none", "create", "archive", "evolve"]
    # The table afterwards.
    outcome: Schema
    statements: Sequence[str] = ()
    # The reasons and the consequences.
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Decider:
    step: MappingStep
    endpoint: Endpoint
    table: Table
    context: RunContext
    warn: Callable[[str], None]
    # Another step defines the table.
    is_defined: bool
    # The same run will fill it.
    then_loads: bool

    @property
    def _is_final(self) -> bool:
        return self.endpoint.identity == self.step.final.identity

    def decide(self, existing: Schema | None, wanted: Schema) -> Decision:
        if existing is None:
            return Decision("create", wanted, self.table.creation(self._before_rows(wanted)))
        found = self._compare(existing, wanted)
        if not self.step.allows_other_columns:
            others = (n for n in existing.names if not wanted.find(n) and not (existing.is_open and n == "_id"))
            found.harmless += [f"the source has no column {name!r}" for name in others]
        if not found.structural and not found.indexes:
            return Decision("none", existing)
        policy = self._policy()
        if policy == "fail":
            differences = "; ".join([*found.structural, *found.indexes])
            raise StepError(f'{self.endpoint} differs from its mapping, and "on_change" is "fail": {differences}')
        if policy == "archive" and found.structural:
            return self._archive(found, wanted)
        return self._evolve(found, existing)

    def _archive(self, found: Differences, wanted: Schema) -> Decision:
        if self._is_final:
            guard_numbers(self.step, self.context, self.warn, None)
        archive = self._archive_name()
        notes = [*found.structural, f"the old table becomes {archive}", *self.table.dependents()]
        return Decision("archive", wanted, self.table.archiving(archive, self._before_rows(wanted)), notes)

    def _evolve(self, found: Differences, existing: Schema) -> Decision:
        if found.destructive:
            raise StepError(
                f"{self.endpoint} cannot evolve by adding and widening: {'; '.join(found.destructive)}. "
                'Alter it yourself, or set "on_change": "archive" to start a new table'
            )
        if not found.additive and not found.indexes:
            return Decision("none", existing)
        self.table.dialect.check_names(found.evolved.names)
        notes = found.additive + found.indexes
        if len(found.evolved.columns) > len(existing.columns):
            notes.append("old rows hold NULL in a new column" + " until a --full-refresh" * bool(self.step.inc))
        for key in found.evolved.foreign_keys:
            notes += [f"old rows keep what they hold in {key.columns[0]!r}"] * (key.columns[0] in existing.names)
        return Decision("evolve", found.evolved, self.table.evolution(existing, found.evolved), notes)

    def _policy(self) -> OnChange:
        step, endpoint = self.step, self.endpoint
        if step.on_change and not self.is_defined:
            return step.on_change
        writers = [step, *self.context.others_writing(endpoint, step)]
        if self.is_defined or any(w.accumulates and w.final.identity == endpoint.identity for w in writers):
            return "evolve"
        # Their foreign keys would follow it into the archive.
        children = children_of(step, self.context.project) if self._is_final else []
        if any(child.final.connection.address == endpoint.connection.address for child, _ in children):
            return "evolve"
        state = self.table.state()
        return "evolve" if state and state.appended else "archive"

    def _before_rows(self, wanted: Schema) -> Schema:
        if not (wanted.foreign_keys and self.table.links_late and self.then_loads):
            return wanted
        self.context.unlinked.add(self.endpoint.identity)
        return replace(wanted, foreign_keys=())

    def _compare(self, existing: Schema, wanted: Schema) -> Differences:
        step = self.step
        if self._is_final and step.seq and numbered_children(step, self.context):
            # A table cannot evolve a primary key, but children can refer to an index.
            number = wanted.find(step.seq.column)
            if number and wanted.primary_key == (number.name,):
                wanted = replace(wanted, indexes=(*wanted.indexes, Index((number.name,), unique=True)))
        declared = [*existing.foreign_keys, *self.table.foreign_keys()] if wanted.foreign_keys else []
        return compare(existing, declared, wanted, self.table.dialect, key_is_written=bool(step.primary_key))

    def _archive_name(self) -> str:
        pattern = self.context.settings.archive_name.replace("{date}", f"{self.context.started:%Y%m%d}")
        for number in count():
            shortened = (self.table.name[:length] for length in range(len(self.table.name), -1, -1))
            names = [pattern.replace("{table}", stem) + (f"_{number}" if number else "") for stem in shortened]
            name = next((name for name in names if not self.table.dialect.name_problem(name)), names[0])
            self.table.dialect.check_name("archive", name)
            if self.table.is_free(name):
                break
        return name
