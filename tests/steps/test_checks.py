"""`checks` on files, in the modes that keep rows, with workers and rejects, and as people get them wrong."""

from datetime import timedelta

import pytest

from tests.support.workspace import thorough

UNIQUE = {"unique": [["code"]]}


@pytest.fixture
def load(work):
    def load(lines, checks, *flags, code=0, target=("db", "t"), header="id,code", **keys):
        work.write("in.csv", "\n".join([header, *lines.split(), ""]))
        work.steps({"source": ["file", "in.csv"], "target": target, "checks": checks, **keys})
        return work.result("load", *flags, code=code)

    return load


def files(work):
    found = (path for path in work.folder.rglob("*") if path.is_file() and "ledger" not in path.name)
    return {path.name: path.read_bytes() for path in found if path.parent != work.folder}


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", *map(thorough, ["t.jsonl.zst", "t.json", "t.xlsx"])])
def test_a_file_and_its_position_stay_as_they_were(work, load, name):
    checks = {**UNIQUE, "sql": "SELECT id FROM {rows} WHERE id % 10 = 0"}
    keys = {"target": ["file", f"out/{name}"], "inc": ["id"], "seq": ["n"]}
    load("1,a 2,b", checks, **keys)
    before = files(work)
    assert "would repeat a kept row's, such as code='a'" in load("1,a 2,b 3,a", checks, code=1, **keys)["error"]
    assert "such as (10)" in load("1,a 2,b 10,c", checks, code=1, **keys)["error"]
    assert files(work) == before
    assert load("1,a 2,b 3,c", checks, **keys)["rows_written"] == 1


def test_a_file_with_no_header_is_compared_by_position(work, load):
    target = {"connection": "file", "object": "t.csv", "header": False}
    checks = {**UNIQUE, "sql": "SELECT a.code FROM {rows} a JOIN {rows} b ON a.id = b.id + 1"}
    load("1,a", checks, "--append", target=target)
    assert "col_1='a'" in load("2,a", checks, "--append", target=target, code=1)["error"]
    assert "such as ('c')" in load("2,b 3,c", checks, "--append", target=target, code=1)["error"]
    assert work.read("t.csv") == "1,a\n"


def test_a_file_in_a_bucket(work, load, bucket):
    work.connect(s3=bucket.connection())
    load("1,a", UNIQUE, "--append", target=["s3", "t.csv"])
    assert "code='a'" in load("2,a", UNIQUE, "--append", target=["s3", "t.csv"], code=1)["error"]
    assert (bucket.get("t.csv"), bucket.uploads()) == (b"id,code\n1,a\n", [])


@pytest.fixture(params=["sqlite", "mongo", *map(thorough, ["postgres", "mysql", "duckdb", "access"])])
def db(request, new_database, work):
    """One that runs checks itself, and one whose load is rehearsed."""
    database = new_database(request.param)
    work.connect(db=database)
    return database


def test_a_first_load_that_fails_makes_no_table(db, load):
    load("1,a 2,a", UNIQUE, code=1)
    assert "t" not in db.tables()


def test_a_landing_table_stays_as_it_was_too(db, load):
    merge = ["final", ["id"]]
    load("1,a 2,b", UNIQUE, merge=merge)
    for lines in ("3,a", "3,c 4,c"):
        load(lines, UNIQUE, code=1, merge=merge)
        assert db.all("t", "id, code") == db.all("final", "id, code") == [(1, "a"), (2, "b")]
    db.insert("t", [(3, "b")])
    step = {"source": ["db", "t"], "merge": merge}
    assert "code='b'" in load("", UNIQUE, code=1, target=["db", "t"], **step)["error"]


def test_a_window_is_compared_with_the_rows_outside_it(db, load, today):
    old = today - timedelta(days=400)
    keys = {"header": "day,code", "partition": {"column": "day", "agg": "m", "start": -1}}
    load(f"{old},a {today},b", UNIQUE, "--full-refresh", **keys)
    load(f"{today},b", UNIQUE, **keys)
    assert "code='a'" in load(f"{today},a", UNIQUE, code=1, **keys)["error"]
    assert db.all("t", "code") == [("a",), ("b",)]


def test_rejected_rows_are_not_checked_and_not_counted(db, load):
    keys = {"columns": {"id": "int", "code": "varchar(5)"}, "on_error": "reject"}
    assert load("1,a x,a 2,b", {**UNIQUE, "min_rows": 2}, **keys)["rows_rejected"] == 1
    assert "the load has 1 row" in load("3,c x,d", {"min_rows": 2}, code=1, **keys)["error"]
    assert db.all("t", "id") == [(1,), (2,)]


@pytest.mark.parametrize("flags", [[], thorough(["--resume"])])
def test_the_rows_of_all_workers_are_checked_together(postgres, work, load, small_slices, flags):
    lines = " ".join(f"{n},c{n % 299}" for n in range(300))
    for target in (["postgres", "t"], ["file", "t.csv"]):
        assert "code='c0'" in load(lines, UNIQUE, "--processes", 2, *flags, target=target, code=1)["error"]
    assert (postgres.tables(), (work.folder / "t.csv").exists()) == ([], False)


def test_rows_that_pass_through_undecoded_are_checked(postgres, work):
    postgres.make("s", "id integer, code text", [(1, "a"), (2, None)])
    work.steps({"source": ["postgres", "s"], "target": ["postgres", "t"], "checks": {"not_null": "code"}})
    assert "such as the one with id=2" in work.fails("load")


def test_a_query_sees_parameters_and_the_targets_other_tables(sqlite, load):
    sqlite.make("known", "code text", [("a",), ("it's",)])
    checks = {"sql": "SELECT code FROM {rows} WHERE code NOT IN (SELECT code FROM known) AND code <> $spare"}
    load("1,a 2,o'b", checks, "--param", "spare=o'b", target=["sqlite", "t"])
    assert "such as ('c')" in load("1,c", checks, "--param", "spare=b", target=["sqlite", "t"], code=1)["error"]


@pytest.mark.parametrize("target", [["sqlite", "t"], ["mysql", "t"], ["file", "t.jsonl"]])
def test_accepted_values_are_read_as_their_columns_type(sqlite, mysql, load, target):
    accepted = {"on": [True], "day": ["2026-01-31"], "at": ["2026-01-31T10:00:00"], "ratio": [0.1], "zip": ["00501"]}
    types = {"ratio": {"t": "double"}, "at": {"t": "timestamp(6)"}}
    keys = {"header": ",".join(accepted), "target": target, "sttappend": types}
    load("true,2026-01-31,2026-01-31T10:00:00.000,0.10,00501", {"accepted_values": accepted}, **keys)
    failed = load("false,2026-01-30,2026-01-31T10:00:00.001,0.11,0501", {"accepted_values": accepted}, code=1, **keys)
    assert [check["status"] for check in failed["checks"]] == ["fail"] * 5


@pytest.mark.parametrize(
    ("checks", "code", "message"),
    [
        (["id"], 2, '"checks" must be an object'),
        ({"notnull": ["id"]}, 2, "did you mean 'not_null'?"),
        ({"unique": ["id", "code"]}, 2, '[["a", "b"]] for one key'),
        ({"min_rows": -1}, 2, "cannot be negative"),
        ({"accepted_values": {"code": "a"}}, 2, "must be a list"),
        ({"sql": [7]}, 2, 'each query of the check "sql"'),
        ({"not_null": ["cod"]}, 1, "did you mean 'code'?"),
        ({"sql": "SELECT 1 FROM {row}"}, 1, "cannot run"),
        ({"sql": "SELECT 1 FROM {rows} WHERE id = ${nope}"}, 1, "unknown parameter ${nope}"),
    ],
)
def test_a_mistake_names_its_line_and_cure(sqlite, work, checks, code, message):
    work.write("in.csv", "id,code\n1,a\n")
    error = work.steps({"source": ["file", "in.csv"], "target": ["sqlite", "t"], "checks": checks}).fails(
        "load", code=code
    )
    assert message in error
    assert "main.steps.json:" in error
    assert sqlite.tables() == []


def test_long_values_are_compared_to_their_ends(load):
    start, target = "x" * 5000, ["file", "t.csv"]
    load(f"1,{start}a 2,{start}b", UNIQUE, target=target)
    assert "1 value would repeat" in load(f"3,{start}b 4,c", UNIQUE, "--append", target=target, code=1)["error"]
    load(f"1,{start}a", {"accepted_values": {"code": [f"{start}a"]}}, target=target)
    load(f"1,{start}a", {"sql": "SELECT id FROM {rows} WHERE length(code) <> 5001"}, target=target)


@pytest.mark.thorough
def test_a_rehearsal_takes_bounded_memory(postgres, work):
    query = "SELECT n, md5(n::text) || repeat('x', 2000) AS code FROM generate_series(1, 200000) n"
    work.steps({"query": ["postgres", query], "target": ["file", "t.csv.zst"], "checks": UNIQUE})
    assert work.peak_mib("load") < 300


def test_a_table_with_no_transactions_takes_only_checks_that_come_first(mysql, load):
    mysql.run("CREATE TABLE t (id integer, code text) ENGINE = MyISAM")
    load("1,a", UNIQUE, target=["mysql", "t"])
    assert "more than one row" in load("2,b 3,b", UNIQUE, target=["mysql", "t"], code=1)["error"]
    assert "cannot undo" in load("2,a", UNIQUE, "--append", target=["mysql", "t"], code=1)["error"]
    assert mysql.all("t") == [(1, "a")]


def test_values_that_the_driver_cannot_show_or_the_server_group(postgres, work):
    postgres.make("s", "day date, spot point", [("infinity", "(1,2)")] * 2)
    checks = {"unique": [["day"]], "accepted_values": {"spot": ["(1,2)"]}, "sql": "SELECT day FROM {rows}"}
    result = work.steps({"source": ["postgres", "s"], "target": ["postgres", "t"], "checks": checks}).result(
        "load", code=1
    )
    assert [check["status"] for check in result["checks"]] == ["fail", "pass", "fail"]
