"""DuckDB would fill its memory limit with rows that only pass through it."""

import duckdb
import pytest

from tests.support.workspace import thorough


def source(work, rows, value):
    with duckdb.connect() as engine:
        engine.sql(f"SELECT i AS id, {value} AS v FROM range({rows}) rows(i)").to_csv(str(work.folder / "in.csv.zst"))
    return ["file", "in.csv.zst"]


@pytest.mark.parametrize("mode", ["replace", thorough("append")])
def test_a_rehearsal_spills_long_rows(work, mode):
    # More rows than DuckDB compresses at once. Only `unique` in an append needs them in the rehearsal's own table.
    checks = {"unique": [["id"]], "sql": "SELECT id FROM {rows} WHERE length(v) <> 960"}
    rows = source(work, 130_000, "repeat(md5(i::text), 30)")
    work.steps({"source": rows, "target": ["file", "out.csv.zst"], "mode": mode, "checks": checks})
    assert work.peak_mib("load", "--processes", 1) < 250
    assert work.result("status")["rows_written"] == 130_000


@pytest.mark.thorough
def test_written_rows_leave_the_cache(work):
    rows = source(work, 2_000_000, "sha256(i::text)")
    work.connect(duck="duckdb:///out.duckdb").steps({"source": rows, "target": ["duck", "t"]})
    assert work.peak_mib("load", "--processes", 1) < 250
    with duckdb.connect(work.folder / "out.duckdb") as engine:
        assert engine.sql("SELECT COUNT(DISTINCT id) FROM t WHERE v = sha256(id::text)").fetchall() == [(2_000_000,)]
