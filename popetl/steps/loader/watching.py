"""Notes which keys of earlier loads' rejects a load brings again."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model.schema import Column
from popetl.model.types import NUMBERS
from popetl.steps.loader.edges import canonical, row_texts

# A row's key, and its value of the merge's `order_by`.
Version = tuple[str, str | None]
Rank = tuple[()] | tuple[Decimal | str]


@dataclass(frozen=True)
class Watch:
    columns: tuple[Column, ...]
    keys: tuple[str, ...]
    order: Column | None

    def among(self, data: pa.RecordBatch) -> set[Version]:
        """The greatest version of each watched key."""
        keys = row_texts(data, self.columns)
        is_watched = pc.is_in(keys, pa.array(self.keys))
        if self.order is None:
            return {(key, None) for key in keys.filter(is_watched).unique().to_pylist()}
        orders = canonical(data[self.order.name].filter(is_watched), self.order).to_pylist()
        return {*self.greatest({*zip(keys.filter(is_watched).to_pylist(), orders, strict=True)}).items()}

    def greatest(self, versions: set[Version]) -> dict[str, str | None]:
        return dict(sorted(versions, key=lambda version: self.rank(version[1])))

    def rank(self, order: str | None) -> Rank:
        """As in a merge, NULL is the least."""
        if order is None or self.order is None:
            return ()
        if self.order.type.kind not in NUMBERS:
            return (order,)
        number = Decimal(order)
        return (Decimal("Infinity") if number.is_nan() else number,)
