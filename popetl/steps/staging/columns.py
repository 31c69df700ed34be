"""Staged files have no header, so a load first learns which columns their fields are."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

from popetl.connectors import dialect_of
from popetl.connectors.base import Table
from popetl.connectors.file.escaping import usual_width
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.results import StepResult
from popetl.model.schema import Column, Schema, match_name
from popetl.model.wording import counted
from popetl.spec.staged import RowsExtract, StagedLoad
from popetl.steps.context import RunContext
from popetl.steps.feeds import Feeds
from popetl.steps.staging.folders import input_files
from popetl.steps.staging.retyping import keep_types
from popetl.steps.structure import definition_of, generated_columns

_TABS = "separate fields with tabs"


def name_fields(step: StagedLoad, context: RunContext, result: StepResult) -> None:
    assert step.source is not None
    (feeder,), files = step.feeders, input_files(step, step.source.options)
    if not files:
        raise StepError(f"{feeder.name} has staged no file for it to load; to empty {step.final}, stage an empty one")
    extracted = feeder.format.columns if isinstance(feeder, RowsExtract) else ()
    width = len(extracted) or next(filter(None, map(usual_width, files)), 0)
    columns = [Column(f"col_{at}", extracted[at].type if extracted else types.UNKNOWN) for at in range(width)]
    # The columns that take the fields by their order alone.
    names: list[str] = []
    warn, described = partial(context.warn, result), cache(partial(_table, step, context))
    if width and step.names_its_columns:
        names = _entry_names(step, columns)
        if 0 < len(names) < width:
            warn(f"only the first {len(names)} of the {width} staged fields are loaded, as it names no more columns")
    elif width and (names := _table_names(step, described(), width, context)):
        columns = [replace(column, name=name) for column, name in zip(columns, names, strict=True)]
    elif extracted:
        columns = [Column(column.name, column.type, column.nullable) for column in extracted]
    elif width:
        warn(f'{step.final} is new, and its columns are called col_0 and so on; "columns" names them')
    for own, name in zip(extracted, names, strict=False):
        if own.name.casefold() != name.casefold() and match_name(name, [column.name for column in extracted]):
            warn(f"fields fill columns in order, so the source's {own.name!r} goes to {name!r}")
    step.format.columns = tuple(columns)
    if width and not step.types_its_columns:
        keep_types(step, context, described, warn)


def _table(step: StagedLoad, context: RunContext) -> Schema | None:
    with context.connected(step.target.connection) as connector:
        target = connector.target(step.final)
        return target.describe() if isinstance(target, Table) else None


def _entry_names(step: StagedLoad, fields: list[Column]) -> list[str]:
    """None where the step picks its fields, or calculates from them."""
    try:
        fed = Feeds(step, Schema(tuple(fields), positional=True), sort_by_source=False).entries
    except StepError as error:
        raise StepError(f"{error}. {_staged(step, len(fields))}; {_TABS}") from None
    picks = step.all_columns or any(entry.source or entry.is_derived for entry in step.entries)
    return [] if picks else [entry.name for entry in fed if entry.source]


def _staged(step: StagedLoad, width: int) -> str:
    return f"{step.feeders[0].name} has staged rows of {counted(width, 'field')}"


def _table_names(step: StagedLoad, table: Schema | None, width: int, context: RunContext) -> list[str]:
    """None where there is no table yet."""
    dialect = dialect_of(step.target.connection.type)
    filled = {column.name.casefold() for column in generated_columns(step, dialect)}
    if table is None and (definition := definition_of(step.final, step, context)):
        table = Schema(tuple(Column(entry.name, types.UNKNOWN) for entry in definition.entries))
    if table is None or not table.columns:
        return []
    columns = [column for column in table.columns if not column.generated and column.name.casefold() not in filled]
    for fed in (columns, [column for column in columns if not column.has_default]):
        if len(fed) == width:
            return [column.name for column in fed]
    raise StepError(
        f"{_staged(step, width)}, and {step.final} has {counted(len(columns), 'column')}; "
        f'{_TABS}, or name the columns that they fill in "columns"'
    )


def expect_fields(step: StagedLoad, context: RunContext) -> None:
    """For `map`, which stages nothing."""
    assert step.source is not None
    names = [*(f"col_{at}" for at in range(len(step.entries))), *filter(None, (e.source for e in step.entries))]
    columns = tuple(Column(name, types.TEXT) for name in dict.fromkeys(names))
    context.unmade[step.source.identity] = Schema(columns, positional=True)
