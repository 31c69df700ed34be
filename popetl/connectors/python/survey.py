"""The type that holds all the values of one of an extract's columns."""

from __future__ import annotations

from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from popetl.dialects.capacity import widest
from popetl.model import types
from popetl.model.types import MOMENTS, NUMBERS, DataType, Kind
from popetl.usercode.frames import most_digits
from popetl.values.arrow import all_true
from popetl.values.text import matches

# A double holds each whole number of this many digits.
_DOUBLE_DIGITS = 15
_MOST_DIGITS = 1000


class Survey:
    def __init__(self) -> None:
        self.found: dict[DataType, None] = {}
        # The most digits before and after the point, of the numbers that are no floats.
        self._whole = self._scale = 0

    def see(self, values: pa.Array, data_type: DataType) -> None:
        if data_type.kind is not Kind.UNKNOWN:
            self.found[data_type] = None
        if data_type.kind in (Kind.INTEGER, Kind.DECIMAL) and values.null_count < len(values):
            whole, scale = _digits(values)
            self._whole, self._scale = max(self._whole, whole), max(self._scale, scale)

    @property
    def type(self) -> DataType | None:
        """None where only text holds them all."""
        kinds = {data_type.kind for data_type in self.found}
        if len(self.found) <= 1 and types.decimal() not in self.found:
            return next(iter(self.found), types.TEXT)
        if kinds <= set(NUMBERS) and kinds != {Kind.INTEGER}:
            return self._number(kinds)
        if len(kinds) > 1 and kinds != set(MOMENTS):
            return None
        found: list[DataType | None] = [*self.found]
        return reduce(lambda one, other: one and other and widest(one, other), found)

    def _number(self, kinds: set[Kind]) -> DataType:
        if Kind.FLOAT in kinds:
            return types.decimal() if Kind.DECIMAL in kinds or self._whole > _DOUBLE_DIGITS else types.DOUBLE
        digits = self._whole + self._scale
        # With room for tomorrow's values, as for a file's.
        precision = next(size for size in (15, 38, digits) if size >= digits)
        return types.decimal(precision if precision <= _MOST_DIGITS else None, self._scale)


def _digits(values: pa.Array) -> tuple[int, int]:
    if not pa.types.is_string(values.type):
        whole = max(abs(int(end)) for end in pc.min_max(values).as_py().values())
        return len(str(whole)), max(getattr(values.type, "scale", 0), 0)
    if not all_true(matches(values, r"[-\d.]+")):  # NaN, or infinity
        return _MOST_DIGITS + 1, 0
    return most_digits(values)
