"""From a batch of the source to a batch of the target."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from popetl.connectors.base import Batch
from popetl.dialects.capacity import holds, same
from popetl.model.errors import Misfit
from popetl.model.schema import Column
from popetl.model.types import DataType, Quirk
from popetl.model.wording import Advice, advising
from popetl.steps.faults import Unfit, fault
from popetl.steps.keys.ids import StableId
from popetl.steps.plan import Field
from popetl.values.arrow import require
from popetl.values.convert import convert

# How many values each function made NULL, by column.
Nulled = Counter[tuple[str, str]]
_NOT_NULL = advising(
    "cannot go in a column that is NOT NULL", '"f": "fNull(default)" fills it', ".fillna(default) fills it"
)


@dataclass(frozen=True)
class Outlet:
    """A field, and the columns that its values must fit: a landing table's, and last the target's."""

    field: Field
    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Converter:
    """Picklable."""

    table: str
    outlets: Sequence[Outlet]
    # The source's primary key, by which an error names a row.
    key: tuple[str, ...] = ()
    # How to widen a table that is older than this load, and so may be too narrow.
    widening: str = ""
    is_for_frame: bool = False

    @property
    def in_order(self) -> list[Outlet]:
        """Templates come after the columns that they use. So does an id, which a bad value should not be blamed on."""
        return sorted(self.outlets, key=lambda o: (bool(o.field.template), isinstance(o.field.expression, StableId)))

    def run(self, batch: Batch, nulled: Nulled) -> Batch:
        done: dict[str, pa.Array] = {}
        try:
            for outlet in self.in_order:
                done[outlet.field.name] = self.values(outlet, batch.data, done, nulled)
        except Unfit as unfit:
            raise fault(self.table, batch, unfit, unfit.column, unfit.values, self.key) from None
        return replace(batch, data=self.gathered(done))

    def gathered(self, done: dict[str, pa.Array]) -> pa.RecordBatch:
        stored = [outlet for outlet in self.outlets if outlet.columns]
        return pa.record_batch([done[o.field.name] for o in stored], [o.columns[-1].name for o in stored])

    def values(self, outlet: Outlet, data: pa.RecordBatch, done: dict[str, pa.Array], nulled: Nulled) -> pa.Array:
        field, values, cure = outlet.field, None, ""
        try:
            values = field.start(data, done)
            counted: Counter[str] = Counter()
            values = field.chain.apply(values, counted)
            nulled.update({(field.name, function): count for function, count in counted.items()})
            result, held, is_declared = values, field.chain.type, field.declared is not None
            if field.declared and not (outlet.columns and same(field.declared, outlet.columns[0].type)):
                result = convert(result, held, field.declared.with_quirks(Quirk.EXTREMES), True)
                held, is_declared = field.declared, False
            for column in outlet.columns:
                cure = self._cure(field, column.type)
                result = convert(result, held, column.type, is_declared)
                held, is_declared, cure = column.type, False, ""
                if result.null_count and not column.nullable:
                    require(result.is_valid(), _NOT_NULL)
        except Misfit as misfit:
            reason = misfit.reason
            if self.is_for_frame and isinstance(reason, Advice):
                reason = reason.for_frames
            raise Unfit(misfit.row, reason + cure, field.name, values) from None
        return result

    def _cure(self, field: Field, column: DataType) -> str:
        is_narrower = self.widening and not holds(column, field.type) and not same(column, field.type)
        return f". If the column is too narrow, {self.widening}" if is_narrower else ""
