"""SQL expressions over a batch, run by DuckDB, so that they mean the same for every source."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from popetl.dialects.capacity import holds
from popetl.dialects.duckdb import DIALECT
from popetl.model import types
from popetl.model.errors import Misfit
from popetl.model.schema import Column
from popetl.model.types import NUMBERS, DataType, Kind
from popetl.values.arrow import arrow_type, or_misfit, require, type_of
from popetl.values.convert import convert
from popetl.values.json import json_values
from popetl.values.text import to_text

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    # So a zero divisor always gives NULL, and never an infinity that later operators would take for a number.
    "ieee_floating_point_ops": False,
}
_DIVIDES = re.compile(r"(?i)[/%]|mod|div")
# Stands in for an operator, and fails where it divides a value by zero. error() would be refused inside try().
_STRICT = """CREATE MACRO "{0}"(a, b) AS list_transform([a], lambda _popetl_dividend: CASE
    WHEN b = 0 AND _popetl_dividend IS NOT NULL THEN CASE WHEN concat('zero', _popetl_dividend)::BOOLEAN THEN NULL END
    ELSE system.main."{0}"(_popetl_dividend, b) END)[1]"""
# Places after the point, for a decimal that declares none.
_FREE_SCALE = 10


def _engine() -> duckdb.DuckDBPyConnection:
    engine = duckdb.connect(config=_SEALED)
    if not duckdb.__version__.startswith("1."):  # it would fail also in a row that the expression guards
        engine.execute("SET error_on_division_by_zero = false")
    return engine.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET lock_configuration = true")


def _strict_engine() -> duckdb.DuckDBPyConnection:
    return _engine().execute(";".join(map(_STRICT.format, ("/", "//", "%", "mod", "divide"))))


def _relation(engine: duckdb.DuckDBPyConnection, rows: pa.Table) -> duckdb.DuckDBPyRelation:
    """To be run once. Given the table itself, DuckDB would import pyarrow's data sets and scan with their threads."""
    return engine.from_arrow(rows.__arrow_c_stream__())


def _message(error: duckdb.Error) -> str:
    return str(error).split("\n")[0]


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(branch)


def names_in(sql: str) -> list[str]:
    """The columns that an expression reads. Raises ValueError unless it is one expression over one row."""
    with closing(_engine()) as engine:
        try:
            duckdb.SQLExpression(sql)
            # A bound parameter would make DuckDB import pandas.
            query = DIALECT.literal(f"SELECT ({sql}\n)")
            (serialized,) = engine.execute(f"SELECT json_serialize_sql({query})").fetchall()[0]
            nodes = list(_nodes(json.loads(serialized)))
        except RecursionError:
            raise ValueError(f"the expression {sql!r:.200} is nested too deeply; calculate it in a query") from None
        except duckdb.Error as error:
            raise ValueError(f"cannot read the expression {sql!r:.200}: {_message(error)}") from None
    if nodes[0]["error"] or any(node.get("class") in ("SUBQUERY", "STAR", "WINDOW") for node in nodes):
        raise ValueError(f"{sql!r:.200} must be one expression over one row's columns; a query can do more")
    return list(dict.fromkeys(n["column_names"][-1] for n in nodes if n.get("class") == "COLUMN_REF"))


def _roomy(data_type: DataType) -> DataType:
    """So that the result does not depend on how narrow the source's types are."""
    if data_type.kind is Kind.INTEGER:
        return types.BIGINT if holds(types.BIGINT, data_type) else types.decimal(38)
    if data_type.kind is Kind.DECIMAL:
        return types.decimal(38, _FREE_SCALE if data_type.scale is None else min(data_type.scale, 37))
    if data_type.kind is Kind.TIMESTAMP:
        return types.timestamp(max(data_type.precision or 0, 6), zoned=data_type.zoned)
    plain = {
        Kind.FLOAT: types.DOUBLE,
        Kind.BOOLEAN: types.BOOLEAN,
        Kind.BINARY: types.BINARY,
        Kind.DATE: types.DATE,
    }
    return types.time() if data_type.kind is Kind.TIME else plain.get(data_type.kind, types.TEXT)


def _require_few_digits(numbers: pa.Array) -> None:
    digits = pc.replace_substring_regex(to_text(numbers), r"^[-0.]+|\.|[0.]+$", "")
    require(pc.less_equal(pc.binary_length(digits), 15), "has more digits than the float that this expression gives")


class Expression:
    def __init__(self, sql: str, columns: Sequence[Column], *, is_condition: bool = False) -> None:
        """`columns` are those that it reads. Raises ValueError."""
        if len({column.name.lower() for column in columns}) < len(columns):
            raise ValueError(f"{sql!r:.200} reads columns that differ only in letter case; rename one in a query")
        self.columns = columns
        self._sql = f"CAST(({sql}\n) AS BOOLEAN)" if is_condition else f"({sql}\n)"
        self._engines: dict[object, duckdb.DuckDBPyConnection] = {}
        empty = self._table([pa.array([], arrow_type(_roomy(column.type))) for column in columns], 0)
        with closing(_engine()) as engine:
            try:
                # A condition may hold no aggregate, whose result would depend on the batch.
                relation = _relation(engine, empty).filter(f"{self._sql} IS NULL")
                self.type = type_of(relation.project(self._sql).to_arrow_table().schema[0].type)
            except duckdb.Error as error:
                texts = [repr(column.name) for column in columns if column.type.kind is Kind.TEXT]
                cure = f' It reads {", ".join(texts)} as text; "t" declares another type' if texts else ""
                raise ValueError(f"cannot use the expression {sql!r:.200}: {_message(error)}{cure}") from None
        if self.type.kind is Kind.OTHER:
            self._sql, self.type = f"CAST({self._sql} AS VARCHAR)", types.TEXT

    @property
    def _approximates(self) -> bool:
        """It makes a float of exact numbers, as / does."""
        return self.type.kind is Kind.FLOAT and all(column.type.kind is not Kind.FLOAT for column in self.columns)

    def drop_float_noise(self) -> None:
        """So that 0.30 / 3 is 0.1, for a column of exact numbers."""
        if self._approximates:
            self._sql = (
                f"CASE WHEN abs({self._sql}) < 1e12 THEN printf('%.15g', {self._sql})::DOUBLE ELSE {self._sql} END"
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_engines": {}}

    def _table(self, arrays: Sequence[pa.Array], rows: int) -> pa.Table:
        return pa.table([*arrays, pa.repeat(True, rows)], [*(column.name for column in self.columns), "_popetl_row"])

    def evaluate(self, data: pa.RecordBatch) -> pa.Array:
        arrays = []
        for column in self.columns:
            try:
                arrays.append(convert(data[column.name], column.type, _roomy(column.type)))
                if self._approximates and column.type.kind in NUMBERS:
                    _require_few_digits(arrays[-1])
            except Misfit as misfit:
                value, reason = data[column.name][misfit.row].as_py(), misfit.reason.partition(";")[0]
                raise Misfit(
                    misfit.row, f"needs {column.name}={value!s:.80}, which {reason}; calculate it in a query"
                ) from None
        rows = self._table(arrays, len(data))
        values = self._calculated(_engine, rows)
        if values.null_count and _DIVIDES.search(self._sql):
            nulls = pc.indices_nonzero(values.is_null())
            try:
                self._calculated(_strict_engine, rows.take(nulls))
            except Misfit as misfit:
                cure = "nullif(divisor, 0) asks for NULL there"
                raise Misfit(nulls[misfit.row].as_py(), f"cannot be calculated: it divides by zero; {cure}") from None
        if self._approximates:
            require(pc.is_finite(values), "cannot be calculated: it overflows")
        return json_values(values) if pa.types.is_nested(values.type) else values

    def _calculated(self, opened: Callable[[], duckdb.DuckDBPyConnection], rows: pa.Table) -> pa.Array:
        engine = self._engines[opened] = self._engines.get(opened) or opened()
        failure = ""

        def attempt(part: pa.Table) -> pa.Array:
            nonlocal failure
            try:
                return _relation(engine, part).project(self._sql).to_arrow_table().column(0).combine_chunks()
            except duckdb.Error as error:
                failure = _message(error)
                raise pa.ArrowInvalid from None

        try:
            return or_misfit(attempt, rows, "")
        except Misfit as misfit:
            raise Misfit(misfit.row, f"cannot be calculated: {failure}") from None
