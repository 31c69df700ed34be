"""Staged files have no header, so a load first learns which columns their fields are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from popetl.connectors import dialect_of
from popetl.connectors.base import Table
from popetl.connectors.file.escaping import usual_width
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.results import StepResult
from popetl.model.schema import Column, Schema, match_name
from popetl.model.types import Kind
from popetl.model.wording import counted
from popetl.spec.staged import RowsExtract, StagedLoad
from popetl.steps.context import RunContext
from popetl.steps.endpoints import opened_source
from popetl.steps.feeds import Feeds
from popetl.steps.staging.folders import input_files
from popetl.steps.staging.tracing import Tracer
from popetl.steps.structure import definition_of, generated_columns
from popetl.transforms.registry import reads_text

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
    warn = partial(context.warn, result)
    if width and step.names_its_columns:
        names = _entry_names(step, columns)
        if 0 < len(names) < width:
            warn(f"only the first {len(names)} of the {width} staged fields are loaded, as it names no more columns")
    elif width and (names := _table_names(step, width, context)):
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
        _keep_types(step, context, warn)


def _keep_types(step: StagedLoad, context: RunContext, warn: Callable[[str], None]) -> None:
    """Where neither the mapping nor the table has a type for a field, extracted bytes and text stay what they were."""
    tracer = Tracer(step, context)
    if not (tracer.has_bytes or tracer.is_needed) or definition_of(step.final, step, context):
        return
    (fed, called), table = _copied_fields(step), _table(step, context) or Schema(())
    stored = {field: column.type.kind if (column := table.find(fed[field])) else Kind.UNKNOWN for field in fed}
    untyped = [field for field in fed if stored[field] is Kind.UNKNOWN]
    # A function such as round() asks for its field to be read, as it would be in a file.
    known = tracer.types([field for field in untyped if not (tracer.is_needed and field in called)])
    if tracer.is_needed and step.merge:
        # A column of no type would hold the keys 12 and '12' side by side.
        held = _held_kinds(step, [column.name for field in known if (column := table.find(fed[field]))], context)
        known = {f: found for f, found in known.items() if held.get(fed[f].casefold(), found.kind) is found.kind}
    # These options ask for text to be read as numbers or dates.
    is_read = bool(step.source and step.source.options.keys() & {"decimal", "thousands", "date_format"})
    kept = {field: found for field, found in known.items() if found.kind is Kind.BINARY or not is_read}
    if tracer.is_needed:
        step.format.columns = tuple(replace(c, type=kept.get(c.name, c.type)) for c in step.format.columns)
    as_text = [field for field in fed if stored[field] is Kind.TEXT or (field in untyped and field not in known)]
    for field in tracer.bytes_among(as_text):
        warn(
            f"the column {fed[field]!r} gets bytes as text, such as \\x00ff; "
            'in "columns", give it the type "blob" to store the bytes, or "text" to keep that'
        )


def _copied_fields(step: StagedLoad) -> tuple[dict[str, str], set[str]]:
    """Those that no type, calculation or function of text reads, with their columns; and those that a function does."""
    feeds = Feeds(step, Schema(step.format.columns, positional=True), sort_by_source=False)
    read = {*feeds.compared(""), *(e.source for e in feeds.entries if e.type or reads_text(e.calls))}
    fed = {e.source: e.name for e in feeds.entries if e.source and e.source not in read and not e.calculation}
    return fed, {e.source for e in feeds.entries if e.source and e.calls}


def _held_kinds(step: StagedLoad, names: list[str], context: RunContext) -> dict[str, Kind]:
    """Of the values that the table has in these columns, by casefolded name."""
    if not names:
        return {}
    with context.connected(step.target.connection) as connector:
        if not connector.target(step.final).has_rows():
            return {}
    with opened_source(step.final, context) as (_, source):
        held = source.settle(dict.fromkeys(names))
    return {column.name.casefold(): column.type.kind for column in held.columns if column.name in names}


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


def _table_names(step: StagedLoad, width: int, context: RunContext) -> list[str]:
    """None where there is no table yet."""
    table, dialect = _table(step, context), dialect_of(step.target.connection.type)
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
