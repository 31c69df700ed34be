"""Maps one step's tables."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from popetl.connectors.base import Connector, Source, Table, Target
from popetl.dialects.capacity import fidelity, holds, loses_empty, same
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.modes import OnChange
from popetl.model.results import StepResult
from popetl.model.schema import Index, Schema
from popetl.model.types import Kind
from popetl.spec.keys import children_of, parent_of
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.copying.design import designed_for, surplus
from popetl.steps.endpoints import endpoints_read, opened_source
from popetl.steps.keys.children import guard_numbers, numbered_children
from popetl.steps.keys.linking import Links
from popetl.steps.loader.memory import Memory
from popetl.steps.mapper.differences import Differences, compare
from popetl.steps.mapper.trying import fitted
from popetl.steps.plan import Plan
from popetl.steps.structure import (
    NoRows,
    NothingYet,
    defined_schema,
    definition_of,
    empty_source,
    require_known_columns,
    wanted_schema,
)
from popetl.steps.transforming.planning import planner_for

_PAST = {"create": "created", "archive": "archived", "evolve": "evolved", "none": "unchanged"}


def map_step(step: MappingStep, context: RunContext, result: StepResult, *, then_loads: bool = False) -> None:
    with ExitStack() as stack:
        writing = stack.enter_context(context.connected(step.target.connection))
        if context.dry_run and (awaited := _awaited(step, context)):
            context.say(f"{step.final}: its columns are known only once {awaited} has been mapped")
            context.unmade[step.final.identity] = Schema(())
            return
        reading, source = _source(step, context, stack)
        can_skip = step.inc and (source.takes_notes or step.inc.by_inputs)
        if can_skip and reading and (state := (final := writing.target(step.final)).state()):
            exists = final.describe() is not None if isinstance(final, Table) else final.has_rows()
            Memory(step, final, state, context, exists=exists).remind(source, reading)
        for endpoint in step.written:
            _TableMapper(step, endpoint, writing.target(endpoint), context, result, then_loads).map(source, reading)


def _awaited(step: MappingStep, context: RunContext) -> Endpoint | None:
    """What the step reads, and a dry run has neither made nor can describe."""
    for parent in (parent_of(entry.ref, context.project) for entry in step.entries if entry.ref):
        if isinstance(parent, MappingStep) and context.unmade.get(parent.final.identity) == Schema(()):
            return parent.final
    if step.source is None:
        return None
    for endpoint in endpoints_read(step.source):
        planned = context.unmade.get(endpoint.identity)
        if planned is not None and (step.source.query or not planned.columns):
            return endpoint
    return None


def _source(step: MappingStep, context: RunContext, stack: ExitStack) -> tuple[Connector | None, Source]:
    if step.source is None:
        return None, NoRows(Schema(()))
    if step.source.object and (unmade := context.unmade.get(step.source.identity)):
        return None, NoRows(unmade)
    return stack.enter_context(opened_source(step.source, context))


class _TableMapper:
    def __init__(
        self,
        step: MappingStep,
        endpoint: Endpoint,
        target: Target,
        context: RunContext,
        result: StepResult,
        then_loads: bool,
    ) -> None:
        self._step = step
        self._endpoint = endpoint
        self._target = target
        self._context = context
        self._result = result
        self._is_final = endpoint.identity == step.final.identity
        self._then_loads = then_loads and step.source is not None and not context.dry_run
        self._definition = definition_of(endpoint, step, context) if step.source else None

    def map(self, source: Source, reading: Connector | None) -> None:
        target, context = self._target, self._context
        existing = self._existing()
        if self._step.source and not source.schema().columns:
            if existing:
                self._report("none", existing, existing, [], [])
                return
            try:
                require_known_columns(self._step, target, None)
            except NothingYet as reason:
                context.warn(self._result, str(reason))
                return
            source = empty_source(self._step, None, target.dialect)
        planner = planner_for(self._step, source, target.dialect, context)
        most = self._step.max_rejects or 0
        plan, fitting = fitted(planner, existing, reading, target.dialect, most) if existing else (planner.plan(), None)
        plan.source.close()
        for check in self._step.checks:
            check.columns_among(plan.names)
        for warning in plan.warnings:
            context.warn(self._result, warning)
        wanted = wanted_schema(self._step, plan, self._endpoint, target.dialect)
        wanted = self._as_far_as_known(wanted, plan, existing, fitting)
        links = Links(plan.parents if self._is_final else {}, self._endpoint, target)
        designed = designed_for(self._step, replace(wanted, foreign_keys=links.wanted), target.dialect)
        if not isinstance(target, Table):
            self._report("none", wanted, designed, [], [])
            if not target.has_rows():
                context.unmade[self._endpoint.identity] = target.read_back(designed)
            return
        action, statements, notes, outcome = self._changes(target, existing, designed)
        if statements and not context.dry_run:
            with target.lock():
                target.sweep()
                # Another run may have made it meanwhile.
                action, statements, notes, outcome = self._changes(target, target.describe(), designed)
                self._alter(target, action, statements)
        elif statements:
            context.unmade[self._endpoint.identity] = outcome
        self._report(action, wanted, designed, statements, notes)
        for remark in links.remarks if statements or context.dry_run else ():
            context.warn(self._result, remark)
        if (statements or context.dry_run) and (strict := _refusing_empty(wanted, designed)):
            context.warn(
                self._result,
                f"{self._endpoint} stores empty text as NULL, so an empty value of {', '.join(strict)} fails the load; "
                '"f": "fClob()" makes it NULL',
            )

    def _alter(self, table: Table, action: str, statements: list[str]) -> None:
        try:
            table.alter(statements, afresh=action in ("create", "archive"))
        except StepError as error:
            if action == "evolve" and self._step.refs and "foreign key" in str(error).lower():
                cure = f"If old rows of {self._endpoint} have no parent, correct them, or popetl load them anew first"
                error.args = (f"{str(error).rstrip('.')}. {cure}",)
            raise

    def _existing(self) -> Schema | None:
        if not isinstance(self._target, Table):
            return None
        planned = self._context.unmade.get(self._endpoint.identity)
        return planned if planned and planned.columns else self._target.describe()

    def _as_far_as_known(self, wanted: Schema, plan: Plan, existing: Schema | None, fitting: Schema | None) -> Schema:
        """Where the mapping cannot know better, the table is right as it is."""
        if existing is None and self._definition:
            existing = defined_schema(self._definition, self._endpoint, self._target.dialect, self._context)
            added = (column for column in wanted.columns if not existing.find(column.name))
            return replace(existing, columns=(*existing.columns, *added))
        if existing is None or fitting is None or existing.is_open:
            return wanted
        fields = {field.name: field for field in plan.fields}
        is_table = self._step.source is not None and not self._step.source.query
        columns = []
        for column in wanted.columns:
            old, field = existing.find(column.name), fields.get(column.name)
            if old and field and (self._definition or (field.inferred and fitting.find(column.name))):
                column = replace(column, type=old.type, nullable=old.nullable)
            elif old and field and column.nullable and not (is_table and field.copied and field.copied.type.dialect):
                column = replace(column, nullable=old.nullable)
            columns.append(column)
        return replace(wanted, columns=tuple(columns), primary_key=() if self._definition else wanted.primary_key)

    def _policy(self, table: Table) -> OnChange:
        step, endpoint = self._step, self._endpoint
        if step.on_change and not self._definition:
            return step.on_change
        writers = [step, *self._context.others_writing(endpoint, step)]
        if self._definition or any(w.accumulates and w.final.identity == endpoint.identity for w in writers):
            return "evolve"
        # Their foreign keys would follow it into the archive.
        children = children_of(step, self._context.project) if self._is_final else []
        if any(child.final.connection.address == endpoint.connection.address for child, _ in children):
            return "evolve"
        state = table.state()
        return "evolve" if state and state.appended else "archive"

    def _changes(
        self, table: Table, existing: Schema | None, wanted: Schema
    ) -> tuple[str, list[str], list[str], Schema]:
        """The action, its statements, the reasons and consequences, and the table afterwards."""
        if existing is None:
            return "create", table.creation(self._before_rows(table, wanted)), [], wanted
        found = self._compare(table, existing, wanted)
        found.harmless += surplus(self._step, existing, wanted)
        if not found.structural and not found.indexes:
            return "none", [], [], existing
        policy = self._policy(table)
        if policy == "fail":
            differences = "; ".join([*found.structural, *found.indexes])
            raise StepError(f'{self._endpoint} differs from its mapping, and "on_change" is "fail": {differences}')
        if policy == "archive" and found.structural:
            if self._is_final:
                guard_numbers(self._step, self._context, partial(self._context.warn, self._result), None)
            archive = self._archive_name(table)
            notes = [*found.structural, f"the old table becomes {archive}", *table.dependents()]
            return "archive", table.archiving(archive, self._before_rows(table, wanted)), notes, wanted
        if found.destructive:
            raise StepError(
                f"{self._endpoint} cannot evolve by adding and widening: {'; '.join(found.destructive)}. "
                'Alter it yourself, or set "on_change": "archive" to start a new table'
            )
        if not found.additive and not found.indexes:
            return "none", [], [], existing
        table.dialect.check_names(found.evolved.names)
        notes = found.additive + found.indexes
        if len(found.evolved.columns) > len(existing.columns):
            notes.append("old rows hold NULL in a new column" + " until a --full-refresh" * bool(self._step.inc))
        for key in found.evolved.foreign_keys:
            notes += [f"old rows keep what they hold in {key.columns[0]!r}"] * (key.columns[0] in existing.names)
        return "evolve", table.evolution(existing, found.evolved), notes, found.evolved

    def _before_rows(self, table: Table, wanted: Schema) -> Schema:
        if not (wanted.foreign_keys and table.links_late and self._then_loads):
            return wanted
        self._context.unlinked.add(self._endpoint.identity)
        return replace(wanted, foreign_keys=())

    def _compare(self, table: Table, existing: Schema, wanted: Schema) -> Differences:
        step = self._step
        if self._is_final and step.seq and numbered_children(step, self._context):
            # A table cannot evolve a primary key, but children can refer to an index.
            number = wanted.find(step.seq.column)
            if number and wanted.primary_key == (number.name,):
                wanted = replace(wanted, indexes=(*wanted.indexes, Index((number.name,), unique=True)))
        declared = [*existing.foreign_keys, *table.foreign_keys()] if wanted.foreign_keys else []
        return compare(existing, declared, wanted, table.dialect, key_is_written=bool(step.primary_key))

    def _archive_name(self, table: Table) -> str:
        pattern = self._context.settings.archive_name.replace("{date}", f"{self._context.started:%Y%m%d}")
        for number in count():
            shortened = (table.name[:length] for length in range(len(table.name), -1, -1))
            names = [pattern.replace("{table}", stem) + (f"_{number}" if number else "") for stem in shortened]
            name = next((name for name in names if not table.dialect.name_problem(name)), names[0])
            table.dialect.check_name("archive", name)
            if table.is_free(name):
                break
        return name

    def _report(self, action: str, wanted: Schema, designed: Schema, statements: list[str], notes: list[str]) -> None:
        context = self._context
        columns: list[dict[str, Any]] = []
        for column in designed.columns:
            source = (wanted.find(column.name) or column).type
            columns.append(
                {"name": column.name, "source_type": str(source), "target_type": str(column.type)}
                | {"fidelity": fidelity(source, column.type)}
            )
            is_text = column.type.kind is Kind.TEXT and source.kind is not Kind.TEXT
            is_narrow = not (same(column.type, source) or holds(column.type, source))
            if (is_text or is_narrow) and (statements or context.dry_run):
                kept = "as text" if not is_narrow else "as far as they fit; one that does not fails the load"
                notes.append(f"{column.name} is {source}, which becomes {column.type}: it keeps the values {kept}")
        self._result.tables.append({"table": str(self._endpoint), "action": action, "notes": notes, "columns": columns})
        self._result.sql += statements
        outcome = "is written by load" if not isinstance(self._target, Table) else _PAST[action]
        lines = [f"{self._endpoint}: {'would be ' * (context.dry_run and bool(statements))}{outcome}"]
        if context.dry_run:
            widths = [max(len(column[key]) for column in columns) for key in columns[0]]
            lines += ("  " + "  ".join(map(str.ljust, column.values(), widths)).rstrip() for column in columns)
        lines += (f"  {note}" for note in notes)
        context.say("\n".join([*lines, *(f"{statement};" for statement in statements if context.dry_run)]))


def _refusing_empty(wanted: Schema, designed: Schema) -> list[str]:
    return [
        column.name
        for column, source in zip(designed.columns, wanted.columns, strict=True)
        if loses_empty(source.type, column.type)
    ]
