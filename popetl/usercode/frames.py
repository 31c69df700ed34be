"""DataFrames as Arrow tables and back, without changing a value."""

from __future__ import annotations

import sys
from collections import Counter
from decimal import Decimal
from importlib.util import find_spec
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model.errors import ConfigError, Misfit
from popetl.model.types import Kind
from popetl.usercode.annotations import exact_array, inferred_type, shown
from popetl.values.arrow import all_true
from popetl.values.text import from_hex, matches

# Marks a field of decimals that are text, as no Arrow type holds them.
SPELLED_DECIMALS = {b"popetl": b"decimal"}


def is_frame(given: object) -> bool:
    # Another thread may be halfway through importing pandas.
    return isinstance(given, (pa.Table, pa.RecordBatch, getattr(sys.modules.get("pandas"), "DataFrame", ())))


def require_pandas() -> None:
    if not find_spec("pandas"):
        cure = 'in popetl\'s source folder, run: pip install ".[pandas]"'
        raise ConfigError(f"a DataFrame needs pandas; pass arrow=True for an Arrow table or, {cure}")


def to_pandas(table: pa.Table) -> Any:
    """A column has NumPy's type wherever that holds its values, as most libraries want."""
    import pandas as pd

    def series(field: pa.Field, values: pa.ChunkedArray) -> Any:
        arrow = values.type
        if field.metadata == SPELLED_DECIMALS:
            return pd.Series([text and Decimal(text) for text in values.to_pylist()], dtype=object)
        if arrow == pa.time64("ns") or (pa.types.is_floating(arrow) and pc.any(pc.is_nan(values)).as_py()):
            return pd.Series(pd.arrays.ArrowExtensionArray(values))
        if pa.types.is_integer(arrow) and arrow != pa.uint64():
            values = values.cast(pa.int64())  # NumPy's arithmetic wraps around without a word
        nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}
        return values.to_pandas(types_mapper=nullable.get if values.null_count else None)

    # The copy can be written to, unlike Arrow's memory.
    return pd.DataFrame({field.name: series(field, table[field.name]) for field in table.schema}, copy=True)


def to_arrow(frame: Any) -> pa.Table:
    """Of a DataFrame, or of Arrow's table or batch. Raises ValueError."""
    if not is_frame(frame):
        raise ValueError(f"it takes a pandas DataFrame or an Arrow table, not {type(frame).__name__}")
    if isinstance(frame, pa.Table | pa.RecordBatch):
        table = frame if isinstance(frame, pa.Table) else pa.Table.from_batches([frame])
        for at, field in enumerate(table.schema):
            if getattr(field.type, "extension_name", "").startswith("pandas."):  # periods and intervals
                table = table.set_column(at, field.name, _array(table[at].to_pandas()))
    else:
        columns = [*_index_columns(frame), *frame.items()]
        names = [_name(label) for label, _ in columns]
        table = pa.table([_named_array(name, values) for name, (_, values) in zip(names, columns, strict=True)], names)
    for name, count in Counter(table.column_names).items():
        if count > 1:
            raise ValueError(f"two columns, or a column and the index, have the name {name!r}; rename one")
    return table


def most_digits(spelled: Any) -> tuple[int, int]:
    """Before and after the point."""
    whole, scale = (
        pc.max(pc.binary_length(pc.replace_substring_regex(spelled, others, ""))).as_py() or 0
        for others in (r"^-|\..*", r"^[^.]*\.?")
    )
    return whole, scale


def as_decimals(spelled: Any) -> Any:
    """Plain digits in a decimal type that holds them all. Where there is none, they stay text."""
    whole, scale = most_digits(spelled)
    # With room for tomorrow's values; 15 digits are what SQLite keeps as a number.
    precision = next((size for size in (15, 38) if size >= whole + scale), whole + scale)
    if precision > 76 or not all_true(matches(spelled, r"[-\d.]+")):
        return spelled
    return spelled.cast((pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale))


def _index_columns(frame: Any) -> list[tuple[Any, Any]]:
    """Row numbers are left out, as is an index that only repeats a column."""
    index, columns = frame.index, []
    for at, name in enumerate(index.names):
        values = index.get_level_values(at).to_series().reset_index(drop=True)
        if name is None and (values.dtype.kind in "iu" or (values.empty and values.dtype == object)):
            continue
        if not any(label == name and values.equals(other.reset_index(drop=True)) for label, other in frame.items()):
            columns.append((name if name is not None else f"level_{at}" if index.nlevels > 1 else "index", values))
    return columns


def _name(label: object) -> str:
    return "_".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label)


def _named_array(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    try:
        return _array(values)
    except Misfit as misfit:
        value = shown(values.iloc[misfit.row])
        raise ValueError(f"the column {name!r}, row {misfit.row + 1}: the value {value} {misfit.reason}") from None
    except pa.ArrowException as error:
        raise ValueError(f"the column {name!r} has the dtype {values.dtype}, which no table holds ({error})") from None


def _array(values: Any) -> pa.Array | pa.ChunkedArray:
    import pandas as pd

    dtype = values.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _array(values.sparse.to_dense())
    if isinstance(dtype, pd.CategoricalDtype):
        codes = values.cat.codes.to_numpy()
        try:
            return _array(dtype.categories.to_series()).take(pa.array(codes, mask=codes < 0))
        except Misfit:  # its row is one of the categories
            return _array(values.astype(object))
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):  # Arrow would give their inner numbers
        return _array(values.astype(object).map(str, na_action="ignore"))
    return _objects(values.tolist()) if pd.api.types.is_object_dtype(dtype) else _clocked(pa.array(values))


def _objects(values: list[Any]) -> pa.Array:
    """Arrow's own guesses would cut a datetime to a date, or make a decimal NaN NULL."""
    import numpy as np

    classes = set(map(type, values))
    if any(issubclass(cls, float) for cls in classes):
        values = [None if isinstance(value, float) and value != value else value for value in values]
    if np.ndarray in classes:  # pandas' own form of a list; one of times would give their inner numbers
        values = [v.tolist() if type(v) is np.ndarray and v.dtype.kind not in "mM" else v for v in values]
    found = inferred_type(values)
    if found.kind is Kind.UNKNOWN:
        return pa.nulls(len(values))
    array = exact_array(values, found)
    if found.kind is Kind.UUID:
        digits = pc.replace_substring(array, "-", "")
        return pa.ExtensionArray.from_storage(pa.uuid(), from_hex(digits).cast(pa.binary(16)))
    if found.kind is Kind.JSON:
        return pa.ExtensionArray.from_storage(pa.json_(), array)
    return as_decimals(array) if found.kind is Kind.DECIMAL else array


def _clocked(array: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """pandas' unit says nothing of the values, and few databases have a type for nanoseconds."""
    if not pa.types.is_timestamp(array.type):
        return array
    zone = array.type.tz and "UTC"
    try:
        return array.cast(pa.timestamp("us", zone))
    except pa.ArrowInvalid:
        return array.cast(pa.timestamp(array.type.unit, zone))
