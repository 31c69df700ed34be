"""Values as text that is equal only where they are."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model.types import DataType, Kind, Quirk
from popetl.values.convert import convert
from popetl.values.text import to_text


def canonical(array: pa.Array, held: DataType, column: DataType) -> pa.Array:
    """As a column of that type would hold them. Raises Misfit for one that it cannot."""
    text = to_text(convert(array, held, column, True))
    if column.kind in (Kind.DECIMAL, Kind.FLOAT):
        text = pc.replace_substring_regex(text, r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0*)$", r"\1\2")
        return pc.replace_substring_regex(text, "^-0$", "0")
    return pc.ascii_rtrim(text, " ") if column.has(Quirk.PADS) else text
