"""The names that scripts find, as methods of Project."""

import random
import re
import sys
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import popetl
from tests.support.systems.postgres import CASES
from tests.support.workspace import thorough


@pytest.fixture
def project(work):
    def opened(*mappings, **settings):
        return popetl.Project(work.folder, connections=work.settings["connections"], mappings=mappings, **settings)

    return opened


def test_decimals_large_integers_and_nulls_go_both_ways(db, project):
    rows = [
        (1, 2**63 - 1, "9999999999999.99", 0.1, "", "2024-02-29"),
        (2, *[None] * 5),
        (3, -1, "0.10", 3, "NULL", None),
    ]
    columns = "id integer, big bigint, price decimal(15,2), ratio double precision, note text, day date"
    db.make("t", columns, rows)
    db.make("made", columns)
    frame = project().source("db", "t").sort_values("id")
    assert frame["big"].tolist() == [2**63 - 1, pd.NA, -1]
    assert frame["price"].tolist() == [Decimal("9999999999999.99"), None, Decimal("0.10")]
    assert frame["day"].tolist() == [date(2024, 2, 29), None, None]
    assert (frame["id"].dtype, frame["ratio"].dtype) == ("int64", "float64")
    for table in ("made", "new"):
        assert project().write_to_source(frame, "db", table).steps[0].rows_written == 3
        assert db.all(table) == db.all("t")
    frame.loc[0, "id"] = 7


@pytest.mark.parametrize(
    "case",
    [
        (pytest.param if case.spelling in ("numeric", "double precision") else thorough)(case, id=case.spelling)
        for case in CASES
    ],
)
def test_every_extreme_comes_back(postgres, project, case):
    postgres.fill("t", case)
    postgres.run("CREATE TABLE copy (LIKE t)")
    project().write_to_source(project().source("postgres", "t"), "postgres", "copy")
    spelled = "SELECT trim_scale(v)::text" if case.spelling == "numeric" else "SELECT v::text"
    assert postgres.rows(f"{spelled} FROM copy ORDER BY id") == postgres.rows(f"{spelled} FROM t ORDER BY id")


def test_a_sum_is_a_decimal_and_nan_is_not_null(postgres, project):
    frame = project().execute_sql(
        "SELECT * FROM (VALUES (0.1 + 0.2, 'NaN'::float8, 1e99), (NULL, NULL, NULL)) AS v (total, x, huge)"
    )
    assert frame["total"].tolist() == [Decimal("0.3"), None]
    assert frame["huge"].tolist() == [Decimal(10**99), None]
    assert (repr(frame["x"][0]), frame["x"][1]) == ("nan", pd.NA)


def test_random_decimals_keep_their_values(sqlite, project):
    chance = random.Random(8)
    for digits in (3, 7, 19, 38, 45):
        values = [
            Decimal(f"{chance.randint(-(10**digits), 10**digits)}e-{chance.randint(0, digits)}") for _ in range(50)
        ]
        project().write_to_source(pd.DataFrame({"v": values}), "sqlite", f"t{digits}")
        assert [Decimal(str(v)) for (v,) in sqlite.select(f"t{digits}", "v")] == values


def test_nanoseconds_and_zones(work, project):
    fine = pd.to_datetime(["2026-03-29 01:59:59.123456789", None])
    frame = pd.DataFrame({"plain": fine, "zoned": fine.tz_localize("Europe/Paris"), "coarse": fine.floor("s")})
    project().write_to_source(frame, "file", "out.parquet")
    read = project().source("file", "out.parquet")
    assert list(map(str, read.dtypes)) == ["datetime64[ns]", "datetime64[ns, UTC]", "datetime64[us]"]
    assert read.iloc[0].tolist() == frame.iloc[0].tolist()
    assert read.iloc[1].isna().all()


def test_what_pandas_makes_is_written_as_its_values(postgres, project):
    frame = pd.DataFrame(
        {
            "band": pd.cut([1, np.nan], [0, 5]),
            "kind": pd.Categorical([None, 2**62 + 1]),
            "month": pd.PeriodIndex(["2026-01", None], freq="M"),
            "huge": [2**70, None],
            "key": [uuid.UUID(int=1), None],
            "doc": [{"a": [1]}, None],
            "list": [np.array([2**62 + 1, 2]), None],
            "at": pd.Series([datetime(2026, 1, 1, tzinfo=UTC), pd.NaT], dtype=object),
            "clock": [time(1, 2, 3), float("nan")],
            "nothing": [None, None],
        }
    )
    project().write_to_source(frame, "postgres", "t")
    first = "(0, 5]", None, "2026-01", 2**70, uuid.UUID(int=1), {"a": [1]}, [2**62 + 1, 2], frame["at"][0]
    assert postgres.all("t") == [(*first, time(1, 2, 3), None), (None, 2**62 + 1, *[None] * 8)]


@pytest.mark.parametrize(
    ("shape", "written"),
    [
        (lambda f: f[f.n > 1], "k,n\nb,2\nb,3\n"),
        (lambda f: f.groupby("k").sum(), "k,n\na,1\nb,5\n"),
        (lambda f: f.groupby("k").agg({"n": ["min", "max"]}), "k,n_min,n_max\na,1,1\nb,2,3\n"),
        (lambda f: f.set_index("n", drop=False)[:1], "k,n\na,1\n"),
        (lambda f: f[["n"]].agg(["sum"]), "index,n\nsum,6\n"),
    ],
)
def test_an_index_that_means_something_is_kept(work, project, shape, written):
    project().write_to_source(shape(pd.DataFrame({"k": list("abb"), "n": [1, 2, 3]})), "file", "out.csv")
    assert work.read("out.csv").replace('"', "").replace("\r", "") == written


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({"a": [1]}, {}, "not dict"),
        (pd.DataFrame({"a": [date(2026, 1, 1), datetime(2026, 1, 1, 5)]}), {}, "'a', row 2"),
        (pd.DataFrame({"a": [1j]}), {}, "complex"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "the name 'a'"),
        (pd.DataFrame({"a": [1]}), {"mode": "replace"}, "overwrite"),
        (pd.DataFrame({"a": [1]}), {"dtype": {"b": "int"}}, "dtype names 'b'"),
        (pd.DataFrame({"a": [1]}), {"dtype": {"a": "integr"}}, "did you mean 'integer'"),
        (pd.DataFrame({"a": [1]}), {"dtype": {"a": int}}, "SQLAlchemy"),
    ],
)
def test_what_cannot_be_written_is_refused(sqlite, project, frame, options, message):
    with pytest.raises(popetl.ConfigError, match=message):
        project().write_to_source(frame, "sqlite", "t", **options)
    assert sqlite.tables() == []


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_failed_write_leaves_the_old_rows(db, project, mode):
    db.make("t", "id integer PRIMARY KEY, code varchar(3), mine text", [(0, "old", "x")])
    many = range(1, 3000)
    for bad, message in (
        ({"id": [*many, 3000], "code": ["a"] * len(many) + ["long"]}, "'code', row 3000 .*'long'"),
        ({"id": [*many, 1]}, "(?i)duplicate|unique"),
        ({"id": [1], "other": [1]}, "no column 'other'; alter the table"),
    ):
        with pytest.raises(popetl.RunFailed, match=message):
            project().write_to_source(pa.table(bad), "db", "t", mode)
        assert db.all("t") == [(0, "old", "x")]
    project().write_to_source(pa.table({"id": [1], "code": ["new"]}), "db", "t", mode)
    assert db.all("t") == [(0, "old", "x")] * (mode == "append") + [(1, "new", None)]


@pytest.mark.parametrize(
    ("column", "value", "cure"),
    [
        ("date", datetime(2026, 1, 1, 5), ".dt.date"),
        ("timestamp", datetime(2026, 1, 1, tzinfo=UTC), ".dt.tz_convert(None)"),
        ("timestamptz", datetime(2026, 1, 1), ".dt.tz_localize('UTC')"),
        ("text NOT NULL", None, ".fillna(default)"),
        ("integer", "", ".replace('', None)"),
        ("numeric(4, 1)", 1.25, "call .round(1) first. If the column is too narrow, alter the table"),
        ("char(3)", "a ", ".str.rstrip()"),
        ("integer", "run popetl map", "the value 'run popetl map' is not a number"),
    ],
)
def test_a_refusal_names_a_cure_in_pandas(postgres, project, column, value, cure):
    postgres.make("t", f"v {column}")
    with pytest.raises(popetl.RunFailed, match=re.escape(cure)):
        project().write_to_source(pd.DataFrame({"v": [value]}), "postgres", "t")


def test_dtype_takes_names_and_sqlalchemys_types(postgres, project):
    from sqlalchemy import types as sa

    now = datetime(2026, 1, 1, tzinfo=UTC)
    columns = {
        "a": (1.0, sa.Integer, "integer"),
        "b": (1.25, sa.Numeric(12, 2), "numeric(12,2)"),
        "c": (7, sa.String(5), "character varying(5)"),
        "d": (now, sa.DateTime(timezone=True), "timestamp(6) with time zone"),
        "e": (0.1, sa.Float(), "double precision"),
        "f": (str(uuid.UUID(int=1)), sa.Uuid(), "uuid"),
        "g": (None, "bigint", "bigint"),
    }
    frame = pd.DataFrame({name: [value] for name, (value, _, _) in columns.items()})
    project().write_to_source(frame, "postgres", "t", dtype={name: given for name, (_, given, _) in columns.items()})
    assert postgres.types("t") == {name: stored for name, (_, _, stored) in columns.items()}
    assert postgres.all("t") == [(1, Decimal("1.25"), "7", now, 0.1, uuid.UUID(int=1), None)]
    with pytest.raises(popetl.RunFailed, match=r"decimal places .* call \.round\(2\) first"):
        project().write_to_source(pd.DataFrame({"b": [1.255]}), "postgres", "u", dtype={"b": sa.Numeric(12, 2)})


def test_execute_sql(work, db, project):
    work.write("in.csv", "n\n1\n3\n2\n")
    db.make("other", "n integer", [(2,), (3,)])
    mapped = project({"name": "m", "source": ["file", "in.csv"], "target": ["db", "Odd name"]}, params={"least": 1})
    mapped.load()
    query = """SELECT a.n FROM {{ ref("m") }} a JOIN {{source('db', 'other')}} b ON a.n = b.n AND a.n > $least"""
    assert mapped.execute_sql(f"{query} ORDER BY 1 DESC;")["n"].tolist() == [3, 2]
    assert mapped.execute_sql("SELECT '{{1}}' AS v WHERE 1 = 1", "db")["v"].tolist() == ["{{1}}"]
    assert mapped.execute_sql('UPDATE {{ ref("m") }} SET n = n + 1; DELETE FROM other').empty
    assert (db.all("Odd name"), db.count("other")) == ([(2,), (3,), (4,)], 0)
    with pytest.raises(popetl.PopetlError, match="missing"):
        mapped.execute_sql('DELETE FROM {{ ref("m") }}; DELETE FROM missing')
    assert db.count("Odd name") == 3


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT 1", "name the connection"),
        ('SELECT * FROM {{ ref("tt") }}', "did you mean 't'"),
        ('SELECT * FROM {{ ref("t") }}, {{ source("two", "u") }}', "one connection"),
        ('SELECT * FROM {{ source("file", "in.csv") }}', "runs no SQL"),
        ("SELECT * FROM {{ ref(name) }}", "must be written as"),
        ('DELETE FROM {{ ref("t") }}; SELECT 1', "stands alone"),
        ('DELETE FROM {{ ref("t") }} RETURNING a', "RETURNING"),
    ],
)
def test_sql_that_is_refused(work, sqlite, project, sql, message):
    sqlite.make("t", "a integer", [(1,)])
    work.connect(two="sqlite:///two.db")
    with pytest.raises(popetl.ConfigError, match=message):
        project({"source": ["file", "in.csv"], "target": ["sqlite", "t"]}).execute_sql(sql)
    assert sqlite.count("t") == 1


def test_models_and_sources(work, sqlite):
    work.write("in.csv", "a\n1\n2\n")
    load = {"source": ["file", "in.csv"], "target": ["sqlite", "t"]}
    work.connect(two="sqlite:///two.db").settings.pop("include")
    work.steps(load | {"checks": {"min_rows": 5}}, file="a").steps(load | {"target": ["two", "t"]}, file="b")
    work.steps({"source": ["sqlite", "gone"], "target": ["file", "out.csv"], "checks": {"not_null": "a"}}, file="c")
    work.cli("load", "--source", "in.csv", code=1)
    project = popetl.Project(work.folder)
    assert [(m.name, m.status, [(t.name, t.column, t.status) for t in m.tests]) for m in project.list_models()] == [
        ("t", "error", [("min_rows", None, "fail")]),
        ("t", "success", []),
        ("out.csv", "skipped", [("not_null", "a", "skipped")]),
    ]
    sources = [(s.name, s.table_name, s.status) for s in project.list_sources()]
    assert sources == [("file", "in.csv", "error"), ("sqlite", "gone", "skipped")]
    assert project.ref("b.steps", "t")["a"].tolist() == [1, 2]
    with pytest.raises(popetl.ConfigError, match="could mean"):
        project.ref("t")
    with pytest.raises(popetl.ConfigError, match="name the model"):
        project.write_to_model(pa.table({"a": [1]}))
    rows = pa.table({"a": [1, None], "b": ["x;y;z", None]})
    project.write_to_model(rows, "out.csv")
    assert project.ref(model="out.csv", arrow=True) == rows


def test_a_model_is_overwritten_within_its_where(db, project):
    db.make("t", "part integer, v text", [(1, "mine"), (2, "theirs")])
    mapped = project({"source": ["file", "in.csv"], "target": ["db", "t", "part = 1"]})
    mapped.write_to_model(pa.table({"part": [1], "v": ["new"]}), "t")
    assert db.all("t") == [(1, "new"), (2, "theirs")]


def test_a_write_to_an_incremental_model_doubles_no_row(work, sqlite, project):
    work.write("in.csv", "id\n1\n2\n")
    mapped = project({"source": ["file", "in.csv"], "target": ["sqlite", "t"], "inc": ["id"]})
    mapped.load()
    mapped.write_to_model(pa.table({"id": [0]}), "t", "append")
    mapped.load()
    assert sqlite.all("t") == [(0,), (1,), (2,)]
    mapped.write_to_model(pa.table({"id": [1]}), "t")
    with pytest.raises(popetl.RunFailed, match="--full-refresh"):
        mapped.load()
    assert sqlite.all("t") == [(1,)]


def test_without_pandas_arrow_still_works(sqlite, project, monkeypatch):
    sqlite.make("t", "a integer", [(1,)])
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(popetl.ConfigError, match=r'pip install "\.\[pandas\]"'):
        project().source("sqlite", "t")
    project().write_to_source(project().source("sqlite", "t", arrow=True), "sqlite", "t")
    assert sqlite.all("t") == [(1,), (1,)]
