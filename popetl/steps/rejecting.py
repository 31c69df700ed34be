"""Converts a batch, less the rows that cannot be converted. The others stay on the bulk path."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from popetl.connectors.base import Batch
from popetl.connectors.halves import few, misfits
from popetl.model.errors import BadValue, Misfit
from popetl.model.rejects import Reject, Stage
from popetl.model.wording import counted
from popetl.steps.converting import Converter, Nulled, Outlet
from popetl.steps.faults import Unfit, described, reason_for
from popetl.steps.halving import Traced, all_but, kept, rows_of


def require_few(table: str, rejects: Sequence[Reject], most: int) -> None:
    if len(rejects) > most:
        limit = f'more than {counted(most, "row is", "rows are")} rejected; correct them, or raise "max_rejects"'
        raise BadValue(f"{table}: {limit}. One of them: {described(rejects[0])}")


def sifted(converter: Converter, batch: Batch, nulled: Nulled, most: int) -> tuple[Batch, list[Reject]]:
    """What `converter.run` gives for the rows that it can convert; and the others, if there are `most` at most."""
    rejects = [Reject("read", u.place, u.column, f"the row {u.reason}", text=u.text) for u in batch.unread]
    done: dict[str, pa.Array] = {}
    for outlet in converter.in_order:
        while len(batch.data) and len(rejects) <= most:
            if_it_fits: Nulled = Counter()
            try:
                done[outlet.field.name] = converter.values(outlet, batch.data, done, if_it_fits)
                nulled.update(if_it_fits)
                break
            except Unfit as first:
                attempt = partial(_attempt, converter, outlet, batch.data, done)
                found = few(misfits(attempt, len(batch.data), first), most - len(rejects))
            if not found:  # as when a user's function fails on the whole batch, and on none of its parts
                return converter.run(batch, nulled), rejects
            rejects += rejects_in(batch, found, "convert")
            mask = all_but([misfit.row for misfit in found], len(batch.data))
            batch, done = kept(batch, mask), {name: values.filter(mask) for name, values in done.items()}
    require_few(converter.table, rejects, most)
    data = converter.gathered(done) if len(batch.data) else pa.record_batch([])
    return replace(batch, data=data, unread=()), rejects


def _attempt(
    converter: Converter, outlet: Outlet, data: pa.RecordBatch, done: dict[str, pa.Array], start: int, end: int
) -> None:
    converter.values(outlet, data[start:end], {name: values[start:end] for name, values in done.items()}, Counter())


def rejects_in(batch: Batch, found: Sequence[Misfit], stage: Stage) -> list[Reject]:
    rows = rows_of(batch.source if isinstance(batch, Traced) else batch.data, [misfit.row for misfit in found])
    return [
        Reject(stage, batch.locate(misfit.row) if batch.locate else "", misfit.column, reason_for(misfit), row)
        for misfit, row in zip(found, rows, strict=True)
    ]
