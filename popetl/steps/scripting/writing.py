"""A table in memory, written by an ordinary load."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from popetl.connectors import dialect_of
from popetl.connectors.filelock import explaining_a_full_disk
from popetl.connectors.python import endpoint_of
from popetl.model.endpoints import Endpoint
from popetl.model.errors import Locked, PopetlError, RunFailed
from popetl.model.results import RunResult, StepResult
from popetl.model.schema import match_name, suggest
from popetl.model.wording import counted
from popetl.spec.steps import Entry, MappingStep
from popetl.steps.context import RunContext
from popetl.steps.loader.retrying import load_step


def write_all(
    rows: pa.Table, name: str, target: Endpoint, context: RunContext, *, append: bool, types: Mapping[str, str]
) -> StepResult:
    """Raises RunFailed, or ValueError for a wrong type."""
    entries = tuple(_typed_entry(column, spelling, rows, target) for column, spelling in types.items())
    source = endpoint_of(rows, "the DataFrame")
    step = MappingStep(name=name, source=source, target=target, entries=entries, append=append, writes_frame=True)
    result, started = StepResult(name, "success"), time.monotonic()
    try:
        with explaining_a_full_disk():
            load_step(step, replace(context, id=uuid.uuid4().hex), result)
    except PopetlError as error:
        result.status, result.error, result.locked = "error", context.redacted(str(error)), isinstance(error, Locked)
        raise RunFailed(RunResult([result])) from None
    result.seconds = round(time.monotonic() - started, 3)
    context.say(f"{target}: {counted(result.rows_written, 'row')} written")
    return result


def _typed_entry(name: str, spelling: str, rows: pa.Table, target: Endpoint) -> Entry:
    if (column := match_name(name, rows.column_names)) is None:
        raise ValueError(f"dtype names {name!r}, which is no column; {suggest(name, rows.column_names)}")
    try:
        dialect_of(target.connection.type).declared(spelling)
    except ValueError as error:
        raise ValueError(f"the dtype of {name!r}: {error}") from None
    return Entry(column, column, spelling, place="dtype")
