"""What another step's target is like, and holds."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing

import pyarrow as pa

from popetl.connectors.base import Table
from popetl.model import types
from popetl.model.endpoints import Endpoint
from popetl.model.modes import Span
from popetl.model.schema import Column, Schema
from popetl.model.types import DataType
from popetl.steps.context import RunContext
from popetl.steps.endpoints import with_params


def structure_of(endpoint: Endpoint, context: RunContext) -> Schema | None:
    with context.connected(endpoint.connection) as connector:
        target = connector.target(with_params(endpoint, context.params, connector.lexicon))
        structure = target.describe()
        is_shapeless = structure is None and not isinstance(target, Table) and target.has_rows()
        return Schema((), is_open=True) if is_shapeless else structure


def values_of(
    endpoint: Endpoint, columns: Sequence[Column], context: RunContext, spans: Sequence[Span] = ()
) -> Generator[list[tuple[pa.Array, DataType]], None, None]:
    """Batch by batch, each column with the type that it comes as."""
    from popetl.steps.readback import ReadBack

    with context.connected(endpoint.connection) as connector:
        filled = with_params(endpoint, context.params, connector.lexicon)
        with closing(ReadBack(connector, filled, keeps_rows=True)) as held:
            found = held.columns(columns)
            read = [found.get(column.name) for column in columns]
            for part in held.rows(spans).cut(list(found.values()), 1) if found else ():
                with closing(part.batches(connector)) as batches:
                    for batch in batches:
                        context.require_running()
                        absent = pa.nulls(len(batch.data), pa.string()), types.TEXT
                        yield [(batch.data[column.name], column.type) if column else absent for column in read]
