"""Gives staged fields the types that they were extracted with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from popetl.model.schema import Schema
from popetl.model.types import Kind
from popetl.spec.staged import StagedLoad
from popetl.steps.context import RunContext
from popetl.steps.endpoints import opened_source
from popetl.steps.feeds import Feeds
from popetl.steps.staging.tracing import Tracer
from popetl.steps.structure import definition_of
from popetl.transforms.registry import reads_text


def keep_types(
    step: StagedLoad, context: RunContext, described: Callable[[], Schema | None], warn: Callable[[str], None]
) -> None:
    """Where neither the mapping nor the table has a type for a field, extracted bytes and text stay what they were."""
    tracer = Tracer(step, context)
    if not (tracer.has_bytes or tracer.is_needed) or definition_of(step.final, step, context):
        return
    (fed, called), table = _copied_fields(step), described() or Schema(())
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
