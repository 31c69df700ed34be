import os
import subprocess

import duckdb
import pyarrow as pa
import pytest
from pyarrow import parquet

import popetl
from tests.support.workspace import thorough


@pytest.fixture
def duck(new_database, work):
    database = new_database("duckdb")
    work.connect(duck=database)
    return database


def from_csv(work, text, **keys):
    work.write("in.csv", text)
    return work.steps({"source": ["file", "in.csv"], "target": ["duck", "t"], **keys})


def to_csv(work, query):
    return work.steps({"query": ["duck", query], "target": ["file", "out.csv"]})


def test_a_file_that_another_process_holds_is_locked(duck, work):
    from_csv(work, "n\n1\n")
    with duckdb.connect(duck.path):
        assert "is open in another program" in work.process("load", code=3).err
        waiting = work.spawn("load", "--wait", 100)
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.wait(2)
    work.finish(waiting)
    assert duck.all("t") == [(1,)]


def test_read_only_shares_the_file_and_writes_nothing(duck, work):
    duck.make("t", "n integer", [(1,)])
    duck.close()
    work.connect(duck=f"{duck.url}?read_only=true")
    with duckdb.connect(duck.path, read_only=True):
        to_csv(work, "FROM t").process("load")
    assert work.read("out.csv") == "n\n1\n"
    assert "read-only" in from_csv(work, "n\n2\n").fails("load")


@pytest.mark.parametrize("name", ["data.csv", "data.db"])
def test_another_kind_of_file_is_no_database(work, name):
    path = work.write(name, "n\n1\n")
    error = from_csv(work.connect(duck=f"duckdb:///{path}"), "n\n2\n").fails("load")
    assert "cannot connect to 'duck'" in error
    assert work.read(name) == "n\n1\n"


def test_reading_makes_no_file(duck, work):
    assert "there is no file" in to_csv(work, "SELECT 1").fails("load")
    work.cli("validate", "--connect", code=None)
    assert not os.path.exists(duck.path)


def test_a_notebook_keeps_its_connection_and_its_settings(duck, work):
    from_csv(work, "n\n1\n").cli("validate")
    with duckdb.connect(duck.path) as notebook:
        notebook.execute("SET TimeZone = 'Asia/Tokyo'; CREATE TEMPORARY TABLE t AS SELECT 9")
        before = notebook.execute("FROM duckdb_settings()").fetchall()
        popetl.Project(work.folder).load()
        assert notebook.execute('FROM "0".main.t').fetchall() == [(1,)]
        assert notebook.execute("FROM duckdb_settings()").fetchall() == before
    with duckdb.connect(duck.path, read_only=True):
        assert 'the same "read_only"' in work.fails("load")


def test_a_view_of_nested_values_in_another_schema_is_copied(duck, work):
    duck.run(
        """CREATE SCHEMA raw; CREATE TYPE mood AS ENUM ('sad', 'ok');
        CREATE VIEW raw.v AS SELECT ['ok'::mood] AS moods, ['1', 'null', NULL, '"q"', ' a,'] AS tags,
          [{x: 1, "y z": 'a, {b}'}, NULL] AS points, [0.1, 1e-9]::FLOAT[2] AS vector, MAP {'a=': [1]} AS lists"""
    )
    work.steps({"source": ["duck", "RAW.V"], "target": ["duck", '"0".t']})
    for _ in range(2):
        work.cli("load")
    assert duck.rows("FROM t") == duck.rows("FROM raw.v")


def test_json_fills_lists_and_structs(duck, work):
    duck.run("CREATE TABLE t (tags text[], point STRUCT(x int, y text), sums decimal(30,20)[], documents json[])")
    work.steps({"source": ["file", "in.jsonl"], "target": ["duck", "t"]})
    empty = '{"tags": null, "point": null, "sums": null, "documents": null}\n'
    work.write("in.jsonl", empty + '{"tags": ["a, b", "\\u00e9", null, "null"], "point": {"x": 1, "y": "k"}}')
    work.cli("load")
    assert duck.rows("SELECT tags, point FROM t")[1] == (["a, b", "é", None, "null"], {"x": 1, "y": "k"})
    for changed in ('"point": {"x": 1.5, "y": "k"}', '"point": {"x": 1, "z": 2}', '"sums": [0.100000000000000001]'):
        work.write("in.jsonl", f"{empty}{{{changed}}}")
        assert "so it could change" in work.fails("load")


def test_workers_are_not_asked_to_open_the_file(duck, work, small_slices):
    duck.run("CREATE TABLE t AS SELECT range AS n, DATE '2026-01-01' + range::int AS day FROM range(100)")
    partition = {"column": "day", "agg": "m"}
    work.steps({"source": ["duck", "t"], "target": ["duck", "u"], "partition": partition}).cli("load", "--processes", 3)
    assert duck.all("u") == duck.all("t")


def test_an_error_late_in_a_query_fails_the_step(duck, work):
    duck.make("t", "n integer")
    query = "SELECT CASE WHEN range < 900000 THEN range ELSE error('too far') END AS n FROM range(1000000)"
    assert "too far" in to_csv(work, query).fails("load")
    assert not (work.folder / "out.csv").exists()


def test_no_extension_is_downloaded(duck, work):
    duckdb.connect(duck.path).close()
    to_csv(work, "SELECT current_setting('autoinstall_known_extensions') AS installs").cli("load")
    assert work.read("out.csv") == "installs\nfalse\n"


@pytest.mark.parametrize(
    ("column", "text", "message"),
    [
        ("v INTEGER[]", "v\n[1]\n[1.5]\n", "line 3 of in.csv: the value '[1.5]' is not a value of INTEGER[]"),
        ("v TIMESTAMP_S", "v\n2026-01-01 10:00:00.5\n", "has a finer fraction"),
        ("v TIMESTAMP_NS", "v\n2262-04-11 23:47:16.854775807\n", "is outside the range of TIMESTAMP_NS"),
        ("v TIMESTAMP_NS", "v\n2300-01-01 00:00:00\n", "is outside the years 1677 to 2262"),
        ("v TIMESTAMP_NS", "v\n2262-12-01 00:00:00\n", "is outside the range of TIMESTAMP_NS"),
        ("v ENUM('a')", "v\na\nb\n", "line 3 of in.csv: the value 'b' is not one of 'a'"),
        ("v int, w text, UNIQUE (v, w)", "v,w\n1,a\n1,b\n1,a\n", "line 4 of in.csv (v=1, w='a') was refused"),
        ("v int REFERENCES parent (id)", "v\n1\n2\n", "line 3 of in.csv (v=2) was refused"),
    ],
)
def test_what_duckdb_would_change_or_refuses_is_named(duck, work, column, text, message):
    duck.run("CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1)", f"CREATE TABLE t ({column})")
    assert message in from_csv(work, text).fails("load")
    assert duck.count("t") == 0


def test_a_key_that_the_table_already_has_is_named(duck, work):
    duck.make("t", "v integer PRIMARY KEY", [(2,)])
    assert "line 3 of in.csv (v=2) was refused" in from_csv(work, "v\n1\n2\n3\n").fails("load", "--append")


@pytest.mark.parametrize(
    ("spelling", "first", "second"),
    [
        ("ENUM('b', 'a')", "a", "b"),
        ("FLOAT", "0.1", "0.2"),
        ("DATE", "0044-03-15 (BC)", "0001-01-01"),
        ("HUGEINT", "1" + "0" * 38, "1" + "0" * 37 + "1"),
        ("TIMESTAMP_NS", "2026-01-01", "2026-01-01 00:00:00.000000001"),
    ],
)
def test_a_position_is_exact(duck, work, spelling, first, second):
    duck.make("s", f"v {spelling}", [(first,)])
    work.steps({"source": ["duck", "s"], "target": ["duck", "t"], "inc": ["v"]}).cli("load")
    duck.insert("s", [(second,)])
    assert [work.result("load")["rows_written"] for _ in range(2)] == [1, 0]


def test_a_merge_ignores_collations(duck, work):
    duck.make("t", "k VARCHAR COLLATE nocase, v VARCHAR COLLATE nocase", [("a", "x")])
    from_csv(work, "k,v\na,X\nA,y\n", merge={"keys": ["k"]}).cli("load")
    assert duck.all("t") == [("A", "y"), ("a", "X")]


def test_a_key_widens_and_the_table_keeps_all_that_it_has(duck, work):
    duck.run(
        """CREATE SCHEMA "my schema"; CREATE SEQUENCE numbers;
        CREATE TABLE "my schema".t ("an, id" int PRIMARY KEY CHECK ("an, id" > 0), "at" decimal(4,1) NOT NULL,
          twice bigint GENERATED ALWAYS AS ("an, id" * 2),
          mine text COLLATE nocase DEFAULT ('(,' || nextval('numbers')));
        CREATE UNIQUE INDEX own ON "my schema".t ("at", lower(mine)); INSERT INTO "my schema".t VALUES (1, 1.5, 'old');
        COMMENT ON TABLE "my schema".t IS 'table'; COMMENT ON COLUMN "my schema".t."at" IS 'column';
        CREATE VIEW over_t AS FROM "my schema".t"""
    )
    work.write("in.csv", '"an, id",at\n5000000000,2.25\n')
    columns = {"an, id": "bigint", "at": "decimal(9,2)"}
    work.steps({"source": ["file", "in.csv"], "target": ["duck", "my schema.t"], "columns": columns, "mode": "append"})
    work.cli("run")

    assert duck.all("over_t") == [(1, 1.5, 2, "old"), (5_000_000_000, 2.25, 10_000_000_000, "(,1")]
    assert (duck.primary_key("t"), duck.required("t"), duck.indexed("t")) == (["an, id"], ["an, id", "at"], ["at"])
    ((comment, definition),) = duck.rows("SELECT comment, sql FROM duckdb_tables() WHERE table_name = 't'")
    assert (comment, "CHECK" in definition, "nocase" in definition) == ("table", True, True)
    assert duck.rows("SELECT comment FROM duckdb_columns() WHERE table_name = 't' AND comment <> ''") == [("column",)]
    assert work.result("map")["sql"] == []


def test_columns_are_added_and_made_optional(duck, work, sqlite):
    sqlite.make("s", "id integer PRIMARY KEY, n integer NOT NULL", [(1, 1)])
    work.steps({"source": ["sqlite", "s"], "target": ["duck", "t"], "merge": {}, "indexes": [["n"]]})
    work.cli("run")
    sqlite.run("ALTER TABLE s ADD a text")
    work.cli("map")
    sqlite.drop("s")
    sqlite.make("s", "id integer PRIMARY KEY, n integer, a text, b text", [(2, None, "a", "b")])
    work.cli("run")
    assert (duck.all("t"), duck.indexed("t")) == ([(1, 1, None, None), (2, None, "a", "b")], ["n"])


def test_an_archive_keeps_its_indexes(duck, work, today):
    from_csv(work, "at\n1\n", indexes=[["at"]]).cli("run")
    assert work.result("map")["sql"] == []
    from_csv(work, "at,more\n1,2\n", indexes=[["at"]]).cli("run")
    assert (duck.indexed("t"), duck.indexed(f"t_{today:%Y%m%d}")) == (["at"], ["at"])


def test_rows_that_others_refer_to_are_replaced_in_place(duck, work):
    duck.make("t", "id integer PRIMARY KEY, v text", [(1, "old"), (2, "gone")])
    duck.make("child", "id integer REFERENCES T (ID)", [(1,)])
    from_csv(work, "id,v\n1,new\n").cli("load")
    assert "child still refers to it" in from_csv(work, "id,v\n3,x\n").fails("load")
    assert duck.all("t") == [(1, "new")]


def test_declared_types(duck, work):
    declared = {
        "hugeint": "hugeint",
        "decimal": "varchar",
        "numeric(9, 2)": "decimal(9,2)",
        "nvarchar(max)": "varchar",
        "varchar(9)": "varchar",
        "timestamp(3)": "timestamp",
        "timestamptz": "timestamp with time zone",
        "int[]": "integer[]",
        "interval": "interval",
        "bit": "boolean",
    }
    work.steps({"target": ["duck", "t"], "columns": {spelling: spelling for spelling in declared}}).cli("map")
    assert duck.types("t") == declared
    assert work.result("map")["sql"] == []


def test_a_script_counts_its_changes(duck, work):
    work.write("s.sql", 'CREATE TABLE t (n int); INSERT INTO t FROM range(3); SELECT 9 AS "Count"; CHECKPOINT;')
    assert work.result("exec", "duck", "s.sql")["rows_written"] == 3
    assert duck.count("t") == 3


def test_writing_takes_bounded_memory(duck, work):
    work.connect(duck=f"{duck.url}?memory_limit=100MB")
    peaks = []
    for rows in (100_000, 700_000):
        parquet.write_table(
            pa.table({"v": pa.repeat("x" * 1000, rows).dictionary_encode()}), work.folder / "in.parquet"
        )
        work.steps({"source": ["file", "in.parquet"], "target": ["duck", "t"]})
        peaks.append(work.peak_mib("load", "--processes", 1))
    assert duck.count("t") == 700_000
    # The rows take 570 MiB more.
    assert peaks[1] - peaks[0] < 250, peaks


def test_a_union_whose_member_is_null_is_null(duck, work, sqlite):
    duck.run(
        'CREATE TABLE s (id integer, v UNION(n INTEGER, "a, (b" VARCHAR, "select" JSON, u UNION(d DECIMAL(4,1))))',
        "INSERT INTO s VALUES (1, NULL)",
        "INSERT INTO s VALUES (2, union_value(n := NULL::INTEGER))",
        "INSERT INTO s VALUES (3, union_value(u := union_value(d := NULL::DECIMAL(4,1))))",
        "INSERT INTO s VALUES (4, union_value(\"a, (b\" := 'NULL'))",
        "INSERT INTO s VALUES (5, union_value(\"select\" := 'null'::JSON))",
        "INSERT INTO s VALUES (6, union_value(u := union_value(d := 1.5::DECIMAL(4,1))))",
    )
    work.steps({"source": ["duck", "s"], "target": ["sqlite", "t"]}).cli("load")
    assert [v for _, v in sqlite.all("t")] == [None, None, None, "NULL", "null", "1.5"]


@pytest.mark.parametrize(("where", "rows"), [("v LIKE '%149999x%'", 1), thorough("", 150_000)])
def test_reading_takes_bounded_memory(duck, work, where, rows):
    duck.run(
        "SET force_compression = 'uncompressed'",
        "CREATE TABLE s AS SELECT i || repeat('x', 2000) AS v FROM range(150000) rows(i)",
    )
    work.steps({"source": ["duck", "s", where], "target": ["file", "out.csv.zst"]})
    # The table alone takes 290 MiB.
    assert work.peak_mib("load") < 250
    assert work.result("status")["rows_written"] == rows


def test_the_driver_prints_no_advice(duck, work):
    work.write("s.csv", "id\n1\n")
    work.steps({"source": ["file", "s.csv"], "target": ["duck", "t"]})
    assert ["Warning" in work.process(command).err for command in ("load", "verify")] == [False, False]
