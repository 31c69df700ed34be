"""The table that a mapping asks for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from popetl.connectors.base import Slice, Source, Table, Target
from popetl.dialects.base import Dialect
from popetl.model import types
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.modes import VALID_FROM, VALID_TO
from popetl.model.schema import Column, Index, Schema, match_name, suggest
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.plan import Plan
from popetl.steps.planner import Planner


class NoRows(Source):
    """Stands in for a source that does not exist yet, or for the lack of one."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def schema(self) -> Schema:
        return self._schema

    def cut(self, columns: Sequence[Column], parts: int) -> Sequence[Slice]:
        return []


class Nameless(NoRows):
    """Stands in for a source that names no columns, with those that the mapping wants."""


def definition_of(target: Endpoint, step: MappingStep, context: RunContext) -> MappingStep | None:
    """Another step that does nothing but define this table."""
    return next((other for other in context.others_writing(target, step) if other.source is None), None)


def defined_schema(definition: MappingStep, target: Endpoint, dialect: Dialect, context: RunContext) -> Schema:
    plan = Planner(definition, NoRows(Schema(())), dialect, context).plan()
    return wanted_schema(definition, plan, target, dialect)


def wanted_schema(step: MappingStep, plan: Plan, target: Endpoint, dialect: Dialect) -> Schema:
    """In the source's types; `Dialect.design` chooses the target's."""
    if not plan.fields:
        raise StepError(f'the source {step.source} has no rows to take columns from; name them in "columns"')
    is_final = target.identity == step.final.identity
    columns = [field.column for field in plan.fields]
    generated = generated_columns(step, dialect) if is_final else []
    for column in generated:
        if clash := match_name(column.name, plan.names):
            raise StepError(f'the load fills the column {clash!r} itself; rename the source\'s with "sttappend"')
    numbered = int(is_final and step.seq is not None)
    columns = [*generated[:numbered], *columns, *generated[numbered:]]
    key = _primary_key(step, plan, [column.name for column in columns], is_final=is_final)
    if is_final and plan.found_by and not key and step.primary_key is None:
        key = (columns[0].name,)
    columns = [replace(column, nullable=False) if column.name in key else column for column in columns]
    schema = Schema(tuple(columns), key)
    for index in _indexes(step, plan, schema) if is_final else ():
        if not schema.has_index(index):
            schema = replace(schema, indexes=(*schema.indexes, index))
    return schema


def designed_for(step: MappingStep, wanted: Schema, dialect: Dialect) -> Schema:
    """Its columns also suit the indexes and foreign keys that it does not have yet."""
    if step.deferred_keys is None:
        return dialect.design(wanted)
    designed = dialect.design(replace(wanted, foreign_keys=step.deferred_keys))
    on_text = (i for i in designed.indexes if any(designed[name].type.kind is types.Kind.TEXT for name in i.columns))
    at_once = tuple(index for index in on_text if index.unique and dialect.collates_keys)
    return replace(designed, indexes=at_once, foreign_keys=())


def generated_columns(step: MappingStep, dialect: Dialect) -> list[Column]:
    columns = [Column(step.seq.column, dialect.declared(step.seq.type), nullable=False)] if step.seq else []
    if step.merge and step.merge.history:
        moment = dialect.version_time
        columns += Column(VALID_FROM, moment, nullable=False), Column(VALID_TO, moment)
    return columns


def named_columns(names: Sequence[str], known: Sequence[str], what: str, step: MappingStep) -> tuple[str, ...]:
    for name in names:
        if match_name(name, known) is None:
            raise StepError(
                f"{step.place}: {what} names {name!r}, which is no column of the target; {suggest(name, known)}"
            )
    return tuple(match_name(name, known) or "" for name in names)


def merge_keys(step: MappingStep, plan: Plan, existing: Schema | None = None) -> tuple[str, ...]:
    """As the plan spells them. Empty where there is no key."""
    if step.merge and step.merge.keys:
        return named_columns(step.merge.keys, plan.names, '"merge"', step)
    for key in (step.primary_key, existing and existing.primary_key):
        if key and all(match_name(name, plan.names) for name in key):
            return named_columns(key, plan.names, "the key", step)
    return plan.carried(plan.schema.primary_key)


def _primary_key(step: MappingStep, plan: Plan, names: Sequence[str], *, is_final: bool) -> tuple[str, ...]:
    carried = plan.carried(plan.schema.primary_key)
    if not is_final:  # a landing table takes the duplicates that its merge will settle
        return carried if step.primary_key != () else ()
    key = carried if step.primary_key is None else named_columns(step.primary_key, names, '"primary_key"', step)
    repeats = step.merge is not None and step.merge.history and set(key) <= set(plan.names)
    return () if repeats else key


def _indexes(step: MappingStep, plan: Plan, schema: Schema) -> Iterable[Index]:
    if step.indexes == "source":
        keeps_versions = step.merge is not None and step.merge.history
        for index in plan.schema.indexes:
            if columns := plan.carried(index.columns):
                yield Index(columns, index.unique and not keeps_versions)
    else:
        yield from (Index(named_columns(names, schema.names, '"indexes"', step)) for names in step.indexes)
    # Without these, each load would cost what the table holds.
    keys = merge_keys(step, plan) if step.merge else ()
    if keys and all(schema[key].type.kind not in (types.Kind.JSON, types.Kind.OTHER) for key in keys):
        yield Index(keys)
    if step.seq and (step.accumulates or plan.found_by):
        yield Index((schema.names[0],), unique=bool(plan.found_by))


class NothingYet(StepError):
    """The target is to be made once the source has rows."""


def require_known_columns(step: MappingStep, target: Target, structure: Schema | None) -> None:
    """For a source that names no columns. A table made from guesses would stay, as it is, when the rows come."""
    is_declared = not step.all_columns and all(entry.type or entry.ref for entry in step.entries)
    if structure is None and not is_declared and (isinstance(target, Table) or not target.has_rows()):
        raise NothingYet(
            f"the source {step.source} has no rows to take columns from, so {step.final} is not made yet; "
            'to make it now, name them in "columns"'
        )


def empty_source(step: MappingStep, existing: Schema | None, dialect: Dialect) -> Source:
    """A file with no rows and no header names no columns, so it is taken to have those that are wanted."""
    names = [entry.source or entry.name for entry in step.entries if not entry.is_derived]
    names += (name for entry in step.entries if entry.ref for _, name in entry.ref.pairs)
    own = {entry.name.casefold() for entry in step.entries}
    names += (name for entry in step.entries for name in entry.id_from if name.casefold() not in own)
    names += step.cursors
    if step.all_columns and existing:
        taken = {name.casefold() for name in (*names, *(entry.name for entry in step.entries))}
        taken |= {column.name.casefold() for column in generated_columns(step, dialect)}
        names += (column.name for column in existing.columns if column.name.casefold() not in taken)
    return Nameless(Schema(tuple(Column(name, types.TEXT) for name in dict.fromkeys(names))))
