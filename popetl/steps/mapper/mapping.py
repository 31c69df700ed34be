"""Maps one step's tables."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from popetl.connectors.base import Connector, Source, Table, Target
from popetl.dialects.capacity import loses_empty
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.results import StepResult
from popetl.model.schema import Schema
from popetl.spec.keys import parent_of
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.endpoints import endpoints_read, opened_source
from popetl.steps.keys.linking import Links
from popetl.steps.loader.memory import Memory
from popetl.steps.mapper.deciding import Decider, Decision
from popetl.steps.mapper.telling import tell
from popetl.steps.mapper.trying import fitted
from popetl.steps.plan import Plan
from popetl.steps.structure import (
    NoRows,
    NothingYet,
    defined_schema,
    definition_of,
    designed_for,
    empty_source,
    require_known_columns,
    wanted_schema,
)
from popetl.steps.transforming.planning import planner_for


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
        self._warn = partial(context.warn, result)
        self._then_loads = then_loads and step.source is not None and not context.dry_run
        self._definition = definition_of(endpoint, step, context) if step.source else None

    def map(self, source: Source, reading: Connector | None) -> None:
        step, target, context = self._step, self._target, self._context
        told = partial(tell, self._endpoint, context=context, result=self._result, is_table=isinstance(target, Table))
        existing = self._existing()
        if step.source and not source.schema().columns:
            if existing:
                told(Decision("none", existing), existing, existing)
                return
            try:
                require_known_columns(step, target, None)
            except NothingYet as reason:
                self._warn(str(reason))
                return
            source = empty_source(step, None, target.dialect)
        wanted, links = self._wanted(source, reading, existing)
        designed = designed_for(step, replace(wanted, foreign_keys=links.wanted), target.dialect)
        if not isinstance(target, Table):
            told(Decision("none", designed), wanted, designed)
            if not target.has_rows():
                context.unmade[self._endpoint.identity] = target.read_back(designed)
            return
        decision = self._change(target, existing, designed)
        told(decision, wanted, designed)
        if decision.statements or context.dry_run:
            for remark in links.remarks:
                self._warn(remark)
            if strict := ", ".join(_refusing_empty(wanted, designed)):
                harm = f"stores empty text as NULL, so an empty value of {strict} fails the load"
                self._warn(f'{self._endpoint} {harm}; "f": "fClob()" makes it NULL')

    def _wanted(self, source: Source, reading: Connector | None, existing: Schema | None) -> tuple[Schema, Links]:
        step, dialect = self._step, self._target.dialect
        planner, most = planner_for(step, source, dialect, self._context), step.max_rejects or 0
        plan, fitting = fitted(planner.plan, existing, reading, dialect, most) if existing else (planner.plan(), None)
        plan.source.close()
        for check in step.checks:
            check.columns_among(plan.names)
        for warning in plan.warnings:
            self._warn(warning)
        wanted = self._as_far_as_known(wanted_schema(step, plan, self._endpoint, dialect), plan, existing, fitting)
        is_final = self._endpoint.identity == step.final.identity
        return wanted, Links(plan.parents if is_final else {}, self._endpoint, self._target)

    def _change(self, table: Table, existing: Schema | None, designed: Schema) -> Decision:
        context, is_defined = self._context, self._definition is not None
        decider = Decider(self._step, self._endpoint, table, context, self._warn, is_defined, self._then_loads)
        decision = decider.decide(existing, designed)
        if decision.statements and context.dry_run:
            context.unmade[self._endpoint.identity] = decision.outcome
        elif decision.statements:
            with table.lock():
                table.sweep()
                # Another run may have made it meanwhile.
                decision = decider.decide(table.describe(), designed)
                self._alter(table, decision)
        return decision

    def _alter(self, table: Table, decision: Decision) -> None:
        try:
            table.alter(decision.statements, afresh=decision.action in ("create", "archive"))
        except StepError as error:
            if decision.action == "evolve" and self._step.refs and "foreign key" in str(error).lower():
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


def _refusing_empty(wanted: Schema, designed: Schema) -> list[str]:
    return [
        column.name
        for column, source in zip(designed.columns, wanted.columns, strict=True)
        if loses_empty(source.type, column.type)
    ]
