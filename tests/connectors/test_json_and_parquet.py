from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet

ROWS = ['{"n": 9007199254740993, "d": 0.10, "doc": {"a": [1, null]}, "code": "007"}', '{"d": 2, "late": true}']


@pytest.mark.parametrize(("name", "text"), [("in.jsonl", "\ufeff{}\r\n\n{}"), ("in.json", "[\n{},\n{}\n]")])
def test_fields_and_types_come_from_all_rows(work, postgres, name, text):
    work.write(name, text.format(*ROWS))
    work.steps({"source": ["file", name], "target": ["postgres", "t"]}).cli("run")
    assert list(postgres.types("t").values()) == ["bigint", "numeric(15,2)", "json", "text", "boolean"]
    assert postgres.all("t") == [
        (9007199254740993, Decimal("0.1"), {"a": [1, None]}, "007", None),
        (None, 2, None, None, True),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("in.jsonl", '{"a": 1}\n\n{"a": }\n', "line 3 of in.jsonl is not valid JSON"),
        ("in.jsonl", "[1]\n", "line 1 of in.jsonl is not a JSON object"),
        ("in.json", '[{"a": 1},\n{"a": 2}', "ends before its closing ]"),
        ("in.json", '[{"a": ' + "[" * 100_000, "nested too deeply"),
        ("in.jsonl", '{"a": ' + "[" * 100_000, "nested too deeply"),
        ("in.parquet", "not parquet", "cannot be read as parquet"),
    ],
    ids=lambda given: given[:20],
)
def test_a_faulty_file_is_named(work, name, text, message):
    work.write(name, text)
    assert message in work.steps({"source": ["file", name], "target": ["file", "out.csv"]}).fails("load")


def test_json_with_no_rows_empties_the_table(work, sqlite):
    sqlite.make("t", "a INTEGER", [(1,)])
    work.write("in.json", "[]")
    assert "no rows" in work.steps({"source": ["file", "in.json"], "target": ["sqlite", "t"]}).cli("run").err
    assert sqlite.count("t") == 0


def test_parquet_types_that_no_table_has(work, postgres):
    columns = {
        "big": pa.array([(1 << 64) - 1], pa.uint64()),
        "nested": pa.array([{"tags": ["a", None], "n": 1}]),
        "coded": pa.array(["x"]).dictionary_encode(),
        "fine": pa.array([1], pa.timestamp("ns")),
        "at": pa.array([datetime(2026, 1, 1)], pa.timestamp("ms")),
        "nothing": pa.nulls(1),
    }
    parquet.write_table(pa.table(columns), work.folder / "in.parquet")
    work.steps({"source": ["file", "in.parquet"], "target": ["postgres", "t"]}).cli("run")
    assert postgres.all("t") == [
        ((1 << 64) - 1, {"tags": ["a", None], "n": 1}, "x", "1970-01-01 00:00:00.000000001", datetime(2026, 1, 1), None)
    ]


@pytest.mark.parametrize(
    ("whole", "number", "expected"),
    [(pa.int32(), 2**31 - 1, [0.1, 2147483647.0]), (pa.int64(), 2**53 + 1, ["0.1", str(2**53 + 1)])],
)
def test_files_of_integers_and_of_doubles_take_a_type_that_holds_both(work, sqlite, whole, number, expected):
    for name, values in {"a": pa.array([number], whole), "b": pa.array([0.1])}.items():
        parquet.write_table(pa.table({"n": values}), work.write(f"{name}.parquet", ""))
    work.steps({"source": ["file", "*.parquet"], "target": ["sqlite", "t"]}).cli("run")
    assert [(n, type(n)) for (n,) in sqlite.all("t")] == [(n, type(n)) for n in expected]


def test_periods_in_parquet_are_not_taken_for_numbers_in_silence(work, sqlite):
    import pandas as pd

    pd.DataFrame({"month": pd.period_range("2024-01", periods=1, freq="M")}).to_parquet(work.folder / "in.parquet")
    work.steps({"source": ["file", "in.parquet"], "target": ["sqlite", "t"]})
    for outcome in (work.cli("load"), work.process("load")):
        assert "'month' of in.parquet holds pandas' periods" in outcome.err
    assert sqlite.all("t") == [(648,)]
