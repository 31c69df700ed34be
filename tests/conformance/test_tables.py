"""The table stays the user's, and the servers' quiet losses are loud."""

import os
from contextlib import closing

import pytest
from pyarrow import parquet

from tests.conformance.extremes import TEXTS
from tests.support.databases import Mysql
from tests.support.servers import server

TRIGGERS = {
    "sqlite": ["CREATE TRIGGER noted AFTER INSERT ON t BEGIN INSERT INTO audit VALUES (NEW.id); END"],
    "mysql": ["CREATE TRIGGER noted AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (NEW.id)"],
    "postgres": [
        "CREATE FUNCTION note() RETURNS trigger AS $$ BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NEW; END $$ "
        "LANGUAGE plpgsql",
        "CREATE TRIGGER noted AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note()",
    ],
}


def from_csv(work, text, **keys):
    work.write("in.csv", text)
    return work.steps({"source": ["file", "in.csv"], "target": ["db", "t"], **keys})


def test_views_indexes_triggers_grants_and_comments_survive(db, work):
    from_csv(work, "id\n1\n").cli("run")
    db.make("audit", "id integer")
    db.run("CREATE VIEW over_t AS SELECT id FROM t", "CREATE INDEX mine ON t (id)", *TRIGGERS[db.kind])
    if db.kind == "postgres":
        db.run("GRANT SELECT ON t TO PUBLIC", "COMMENT ON TABLE t IS 'mine'")
    if db.kind == "mysql":
        db.run("ALTER TABLE t COMMENT 'mine'")

    from_csv(work, "id\n2\n").cli("run")

    assert (db.all("over_t"), db.all("audit"), db.indexed("t")) == ([(2,)], [(2,)], ["id"])
    if db.kind == "postgres":
        assert db.rows("SELECT obj_description('t'::regclass), has_table_privilege('public', 't', 'SELECT')") == [
            ("mine", True)
        ]
    if db.kind == "mysql":
        assert "COMMENT='mine'" in db.rows("SHOW CREATE TABLE t")[0][1]


@pytest.mark.parametrize(
    ("column", "text", "message"),
    [
        ("v varchar(2)", "v\nok\nabc\n", "line 3 of in.csv: the value 'abc' is longer"),
        ("v varchar(2)", 'v\n"ab "\n', "the value 'ab ' is longer"),
        ("v decimal(4,2)", "v\n12345.6\n", "the value 12345.6 is too large"),
        ("v decimal(4,2)", "v\n1.005\n", "more decimal places"),
        ("v integer", "v\n1.5\n", "more decimal places"),
        ("v integer", "v\n00501\n", "looks like a code"),
        ("v date", "v\n2026-01-01 10:00:00\n", "has a time of day"),
        ("v integer NOT NULL, w integer", "v,w\n1,1\n,2\n", "line 3 of in.csv: the value NULL"),
        ("v integer PRIMARY KEY", "v\n1\n17\n2\n17\n3\n", "line 5 of in.csv (v=17) was refused"),
        ("v integer CHECK (v > 0)", "v\n1\n2\n-1\n", "db:t: line 4 of in.csv (v=-1) was refused"),
        ("v integer, needed integer NOT NULL", "v\n1\n", "needed"),
        ("w integer", "v\n1\n", "has no column 'v'; run popetl map"),
    ],
)
def test_a_value_that_does_not_fit_fails(db, work, column, text, message):
    db.make("t", column)
    assert message in from_csv(work, text).fails("load")
    assert db.count("t") == 0


def test_any_table_whose_columns_hold_the_values_is_filled(db, work, new_database):
    origin = new_database("postgres")
    origin.make("s", "a integer, b bigint, c date, d varchar(9), g integer", [(42, 7, "2026-01-02", "12", 0)])
    db.make(
        "t",
        "A double precision, B smallint, C varchar(10), D decimal(5,1), g integer GENERATED ALWAYS AS (B + 1) STORED",
    )
    outcome = work.connect(origin=origin).steps({"source": ["origin", "s"], "target": ["db", "t"]}).cli("load")
    assert db.all("t") == [(42.0, 7, "2026-01-02", 12, 8)]
    assert "calculates 'g' itself" in outcome.err


def test_a_query_may_read_the_table_that_it_replaces(db, work):
    db.make("t", "n integer", [(1,), (2,)])
    work.steps({"query": ["db", "SELECT n + 1 AS n FROM t -- one more"], "target": ["db", "t"]}).cli("load")
    assert db.all("t") == [(2,), (3,)]


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
def test_zones_of_the_machine_and_the_servers_change_nothing(postgres, mysql, work, zone):
    postgres.make("s", "naive timestamp, zoned timestamptz", [("2024-03-10 02:30:00", "2024-11-03 01:30:00-04")])
    postgres.run(
        f"ALTER DATABASE {postgres.name} SET TimeZone = '{zone}'",
        f"ALTER DATABASE {postgres.name} SET DateStyle = German",
    )
    mysql.make("t", "naive datetime, zoned timestamp NULL")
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
    value = failing.get(db.kind, "(SELECT n FROM s AS i WHERE i.n >= s.n AND i.n <= s.n + (s.n = 4998))")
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
