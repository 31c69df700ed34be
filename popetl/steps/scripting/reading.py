"""All the rows of a source, as one table."""

from __future__ import annotations

from contextlib import closing

import pyarrow as pa

from popetl.connectors.base import Batch, Connector, Source
from popetl.dialects.file import TEXT_FILE
from popetl.model.errors import Misfit, StepError
from popetl.model.schema import Column
from popetl.model.types import Kind
from popetl.model.wording import counted
from popetl.steps.context import RunContext
from popetl.steps.faults import fault
from popetl.usercode.frames import SPELLED_DECIMALS, as_decimals
from popetl.values.arrow import arrow_type
from popetl.values.convert import convert
from popetl.values.text import to_text


def read_all(name: str, connector: Connector, source: Source, context: RunContext) -> tuple[pa.Table, list[str]]:
    """With what the user should hear about how they were read."""
    columns = source.settle(dict.fromkeys(source.schema().names)).columns
    for column in columns:
        if column.ambiguity:
            raise StepError(f"{name}: the column {column.name!r} {column.ambiguity}")
    chunks: dict[Column, list[pa.Array]] = {column: [] for column in columns}
    skipped = 0
    for part in source.cut(columns, 1) if columns else ():
        with closing(part.batches(connector)) as batches:
            for batch in batches:
                context.require_running()
                skipped += batch.skipped
                for column, held in chunks.items():
                    held.append(_typed(name, batch, column))
    joined = [_joined(column, held) for column, held in chunks.items()]
    schema = pa.schema(map(_field, columns, joined))
    passed = [f'passed over {counted(skipped, "row")} of {name} with no values; "empty_rows": "keep" reads them']
    return pa.table(joined, schema=schema), [*source.warnings, *passed * bool(skipped)]


def _typed(name: str, batch: Batch, column: Column) -> pa.Array:
    values = batch.data[column.name]
    try:
        return convert(values, column.type, TEXT_FILE.choose(column.type))
    except Misfit as misfit:
        raise fault(name, batch, misfit, column.name, values) from None


def _joined(column: Column, chunks: list[pa.Array]) -> pa.ChunkedArray:
    """A value that Arrow cannot hold, such as infinity, makes its whole column text."""
    arrow = arrow_type(column.type)
    if arrow != pa.string() and all(chunk.type == arrow for chunk in chunks):
        return pa.chunked_array(chunks, arrow)
    spelled = pa.chunked_array(list(map(to_text, chunks)), pa.string())
    return as_decimals(spelled) if column.type.kind is Kind.DECIMAL else spelled


def _field(column: Column, values: pa.ChunkedArray) -> pa.Field:
    is_spelled = column.type.kind is Kind.DECIMAL and values.type == pa.string()
    return pa.field(column.name, values.type, metadata=SPELLED_DECIMALS if is_spelled else None)
