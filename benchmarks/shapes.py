"""The tables that are loaded, each as a CSV file."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

import duckdb

_ROWS_PER_SCALE = 5_900_000


@dataclass(frozen=True)
class Shape:
    # Their types, in words that every system here knows.
    columns: dict[str, str]
    # The first size to try.
    rows: int
    # DuckDB's expression for each column of row i. Without them it is TPC-H's lineitem.
    values: tuple[str, ...] = ()
    key: tuple[str, ...] = ()

    @property
    def definition(self) -> str:
        key = f", PRIMARY KEY ({', '.join(self.key)})" if self.key else ""
        return ", ".join(f"{name} {spelling}" for name, spelling in self.columns.items()) + key

    def write_csv(self, path: Path, rows: int) -> None:
        if self.values:
            selection = ", ".join(f"{value} AS {name}" for name, value in zip(self.columns, self.values, strict=True))
            duckdb.execute(f"COPY (SELECT {selection} FROM range({rows}) numbers (i)) TO '{path}'")
            return
        program = Path(sys.executable).with_name("tpchgen-cli")
        command = [program, "csv", "--tables=lineitem", "--stdout", "-s", str(rows / _ROWS_PER_SCALE + 0.01)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as generator, path.open("wb") as file:
            assert generator.stdout is not None
            file.writelines(islice(generator.stdout, rows + 1))
            generator.kill()


def _generated(rows: int, **columns: tuple[str, str]) -> Shape:
    types, values = zip(*columns.values(), strict=True)
    return Shape({"id": "bigint", **dict(zip(columns, types, strict=True))}, rows, ("i", *values))


_KINDS = (
    ("integer", "hash(i, {}) % 1000000"),
    ("decimal(12,2)", "(hash(i, {}) % 10000000)::decimal(12,0) * 0.01"),
    ("varchar(12)", "'w' || left(md5((i + {})::text), 9)"),
    ("date", "DATE '2000-01-01' + (hash(i, {}) % 9000)::int"),
)
LINEITEM = Shape(
    {
        **dict.fromkeys(("l_orderkey", "l_partkey", "l_suppkey"), "bigint"),
        "l_linenumber": "integer",
        **dict.fromkeys(("l_quantity", "l_extendedprice", "l_discount", "l_tax"), "decimal(15,2)"),
        **dict.fromkeys(("l_returnflag", "l_linestatus"), "varchar(1)"),
        **dict.fromkeys(("l_shipdate", "l_commitdate", "l_receiptdate"), "date"),
        "l_shipinstruct": "varchar(25)",
        "l_shipmode": "varchar(10)",
        "l_comment": "varchar(44)",
    },
    1_000_000,
)
SHAPES = {
    "lineitem": LINEITEM,
    "keyed": replace(LINEITEM, key=("l_orderkey", "l_linenumber")),
    "narrow": _generated(5_000_000, amount=("integer", "hash(i) % 1000"), code=("varchar(8)", "'c' || i % 977")),
    "wide": _generated(
        100_000, **{f"c{at}": (kind, value.format(at)) for at, (kind, value) in zip(range(199), cycle(_KINDS))}
    ),
    "documents": _generated(
        100_000,
        body=("text", "array_to_string([md5((i * 100 + n)::text) FOR n IN range(60)], ' \"é\", ')"),
        doc=("json", "json_object('a', [i, i + 1], 'b', [json_object('k', md5((i + n)::text)) FOR n IN range(20)])"),
    ),
}
MEGABYTE_ROWS = _generated(500, body=("text", "repeat(md5(i::text), 32768)"))
