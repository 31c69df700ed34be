"""The quiet losses of PostgreSQL and MySQL are loud."""

import os
from contextlib import closing

import pytest
from pyarrow import parquet

from tests.support.extremes import TEXTS
from tests.support.servers import server
from tests.support.systems.mysql import Mysql
from tests.support.workspace import thorough


def from_csv(work, text, **keys):
    work.write("in.csv", text)
    return work.steps({"source": ["file", "in.csv"], "target": ["db", "t"], **keys})


@pytest.mark.parametrize("zone", ["America/New_York", thorough("Asia/Tokyo")])
def test_zones_of_the_machine_and_the_servers_change_nothing(postgres, mysql, work, zone):
    postgres.make("s", "naive timestamp, zoned timestamptz", [("2024-03-10 02:30:00", "2024-11-03 01:30:00-04")])
    postgres.run(
        f"ALTER DATABASE {postgres.name} SET TimeZone = '{zone}'",
        f"ALTER DATABASE {postgres.name} SET DateStyle = German",
    )
    mysql.make("t", "naive datetime")
    mysql.run("ALTER TABLE t ADD zoned timestamp NULL")
    work.connect(mysql={"url": mysql.url, "time_zone": "+09:00"})
    work.steps(
        {"source": ["postgres", "s"], "target": ["mysql", "t"]}, {"source": ["mysql", "t"], "target": ["file", "t.csv"]}
    )
    work.process("load", env={**os.environ, "TZ": zone})
    assert work.read("t.csv") == "naive,zoned\n2024-03-10 02:30:00,2024-11-03 05:30:00+00:00\n"


def test_a_server_that_forbids_load_data_gets_inserts(work, postgres, monkeypatch):
    monkeypatch.delenv("POPETL_TEST_MYSQL_URL", raising=False)
    rows = [(at, text, text.encode(), 0.1) for at, text in enumerate([*TEXTS, "x" * 300_000] * 5)] + [
        (99, None, None, None)
    ]
    postgres.make("s", "id integer PRIMARY KEY, v text, b bytea, f float8", rows)
    settings = "--local-infile=0", "--sql-mode=NO_BACKSLASH_ESCAPES", "--max-allowed-packet=2M"
    with server("mysql", *settings) as url, closing(Mysql(url)) as admin, admin.scratch() as strict:
        work.connect(db=strict).steps({"source": ["postgres", "s"], "target": ["db", "t"]}).cli("load")
        assert strict.all("t") == rows
        assert "Duplicate" in work.fails("load", "--append")


def test_mysql_rows_of_every_length_are_read_whole(mysql, work):
    # Around each size at which the protocol writes a length otherwise, or splits a row.
    lengths = [0, 250, 251, 65_535, 65_536, (1 << 23) - 5, 1 << 23, 3]
    mysql.make("s", "id integer PRIMARY KEY, n integer", enumerate(lengths))
    query = "SELECT CAST(REPEAT('a', n) AS BINARY) AS a, REPEAT('b', n + 1) AS b, NULLIF(n, 3) AS n FROM s ORDER BY id"
    work.steps({"query": ["mysql", query], "target": ["file", "out.parquet"]}).cli("load")
    rows = parquet.read_table(work.folder / "out.parquet").to_pylist()
    assert rows == [{"a": b"a" * n, "b": "b" * (n + 1), "n": None if n == 3 else n} for n in lengths]


def test_a_source_that_fails_in_mid_stream_fails_the_load(db, work):
    db.make("s", "n integer PRIMARY KEY", [(n,) for n in range(1, 5000)])
    failing = {"sqlite": "abs(-9223372036854775807 - n / 4999)", "postgres": "1 / (4999 - n)"}
    value = failing.get(db.kind, "9223372036854775807 + (n = 4998)")
    work.write("out.csv", "old\n")
    work.steps({"query": ["db", f"SELECT {value} AS v FROM s"], "target": ["file", "out.csv"]}).fails("load")
    assert work.read("out.csv") == "old\n"


def test_an_engine_with_no_transactions_is_warned_of(mysql, work):
    mysql.run("CREATE TABLE t (v integer) ENGINE = MyISAM", "INSERT INTO t VALUES (9)")
    assert "is MyISAM" in from_csv(work.connect(db=mysql), "v\n1\nx\n").fails("load")
    assert mysql.all("t") == [(9,)]


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_view_is_loaded_unless_that_could_cascade(new_database, work, kind):
    work.connect(db=(db := new_database(kind)))
    db.make("base", "id integer PRIMARY KEY")
    db.run("CREATE VIEW t AS SELECT id FROM base")
    from_csv(work, "id\n1\n").cli("load")
    db.make("child", "id integer, FOREIGN KEY (id) REFERENCES base (id) ON DELETE CASCADE", [(1,)])
    assert "could change child" in work.fails("load")
    assert db.count("child") == 1


def test_a_foreign_key_to_a_partition_does_not_cascade(postgres, work):
    postgres.run(
        "CREATE TABLE t (id integer PRIMARY KEY) PARTITION BY LIST (id)", "CREATE TABLE part PARTITION OF t DEFAULT"
    )
    from_csv(work.connect(db=postgres), "id\n1\n").cli("load")
    postgres.make("whole", "id integer REFERENCES t ON DELETE CASCADE", [(1,)])
    work.cli("load")
    postgres.make("child", "id integer REFERENCES part ON DELETE CASCADE", [(1,)])
    assert "could change child" in work.fails("load")
    assert (postgres.count("whole"), postgres.count("child")) == (1, 1)


def test_a_key_built_after_the_rows_is_there_and_refuses_a_repeat(postgres, sqlite, work):
    sqlite.make("s", "id text PRIMARY KEY", [("1",), ("01",)])
    step = {"source": ["sqlite", "s"], "target": ["postgres", "t"]}
    assert "(id)=(1)" in work.steps({**step, "sttappend": {"id": {"t": "int"}}}).fails("load")
    assert postgres.tables() == []
    work.steps(step).cli("load")
    assert (postgres.primary_key("t"), postgres.all("t")) == (["id"], [("01",), ("1",)])


@pytest.mark.parametrize("call", ["to_date('%Y-%m-%d')", "fDFile()"])
def test_a_date_function_makes_zero_dates_null(mysql, sqlite, work, call):
    mysql.run("SET sql_mode = ''")
    mysql.make("s", "id integer, day date", enumerate(["2024-02-29", "0000-00-00", "2024-00-15", "0007-03-01"]))
    step = {"source": ["mysql", "s"], "target": ["sqlite", "t"], "sttappend": {"day": {"f": call}}}
    (warning,) = work.steps(step).result("run")["warnings"]
    assert "2 " in warning
    assert [day for _, day in sqlite.all("t")] == ["2024-02-29", None, None, "0007-03-01"]


@pytest.mark.parametrize("rows", [300, thorough(2000)])
def test_wide_rows_do_not_pile_up_before_a_slow_target(sqlite, postgres, work, rows):
    sqlite.make("s", "id integer", [(n,) for n in range(rows)])
    postgres.make("t", "id integer, v text, size integer")
    postgres.run(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.02); "
        "NEW.size = octet_length(NEW.v); NEW.v = NULL; RETURN NEW; END $$",
        "CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()",
    )
    query = "SELECT id, printf('%.*c', 1048576, 'x') AS v FROM s"
    assert work.steps({"query": ["sqlite", query], "target": ["postgres", "t"]}).peak_mib("load") < 250
    assert postgres.all("t", "id, size") == [(n, 1 << 20) for n in range(rows)]


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_batches_that_share_a_statement_all_arrive_and_a_refused_row_is_named(kind, new_database, work):
    db = new_database(kind)
    work.connect(db=db).settings["processes"] = 1
    db.make("t", "id int, amount int CHECK (amount < 5), day date, note text")
    # PostgreSQL gets the batch that holds infinity as text, between binary ones.
    days = {1500: "infinity"} if kind == "postgres" else {}
    lines = [f"{n},1,{days.get(n, '2026-01-01')},{'x' * 1000}" for n in range(4000)]
    from_csv(work, "\n".join(["id,amount,day,note", *lines])).cli("load")
    assert db.value("SELECT count(DISTINCT id) FROM t") == db.count("t") == 4000
    lines[3900] = lines[3900].replace(",1,", ",7,")
    assert "line 3902 of in.csv" in from_csv(work, "\n".join(["id,amount,day,note", *lines])).fails("load")
    assert db.count("t") == 4000


def before_each_insert(postgres, body):
    postgres.run(
        f"CREATE FUNCTION own() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$",
        "CREATE TRIGGER own BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION own()",
    )


def test_a_triggers_refusal_names_its_row_though_it_dropped_earlier_ones(postgres, work):
    postgres.make("t", "id int, day date, note text")
    before_each_insert(postgres, "IF NEW.id = 2900 THEN RAISE 'not today'; END IF; RETURN NULL")
    lines = [f"{n},{'infinity' if n == 1500 else '2026-01-01'},{'x' * 1000}" for n in range(3000)]
    printed = from_csv(work.connect(db=postgres), "\n".join(["id,day,note", *lines])).fails("load")
    assert "line 2902 of in.csv" in printed and "not today" in printed


# With the last, the binary format's trailer is what fills a block.
@pytest.mark.parametrize(("rows", "size"), [(0, 1), (5000, 100), (1, (128 << 10) - 34)])
def test_rows_that_pass_through_are_counted_though_a_trigger_sends_them_on(postgres, work, rows, size):
    postgres.run(f"CREATE TABLE s AS SELECT n AS id, repeat('x', {size}) AS note FROM generate_series(1, {rows}) n")
    postgres.run("CREATE TABLE t (LIKE s)", "CREATE TABLE kept (LIKE s)")
    before_each_insert(postgres, "INSERT INTO kept SELECT NEW.*; RETURN NULL")
    done = work.steps({"source": ["postgres", "s"], "target": ["postgres", "t"]}).cli("load", "--json")
    assert done.json["steps"][0]["rows_read"] == postgres.count("kept") == rows


def test_a_trickle_of_rows_does_not_put_off_a_stop(postgres, work):
    work.write(
        "own.py",
        "import signal, time, popetl\n"
        "@popetl.transform(outputs=[])\n"
        "def slowly(id: int) -> None:\n"
        "    print('row', id)\n"
        # Any thread may be given a process's signal. This one is not the main thread, which it does not wake.
        "    if id == 2: signal.raise_signal(15)\n"
        "    time.sleep(0.1)\n",
    )
    for n in range(80):
        work.write(f"in/{n:02}.csv", f"id\n{n}\n")
    postgres.make("t", "id int", [(-1,)])
    work.steps({"source": ["file", "in/*.csv"], "target": ["postgres", "t"], "transform": "own.py:slowly"})
    printed = work.process("load", "--processes", 1, code=143).text
    assert "row 2" in printed and "row 79" not in printed
    assert postgres.all("t") == [(-1,)]
