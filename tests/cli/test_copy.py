"""`popetl copy`, read back with the plain drivers."""

import json
import os
import subprocess
import uuid
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import pytest
from pyarrow import parquet

import popetl
from popetl.connectors.postgres.connector import PostgresConnector
from tests.support.copying import cli, foreign_keys
from tests.support.systems.duckdb import DATABASE as Duckdb
from tests.support.systems.sqlite import Sqlite
from tests.support.workspace import POPETL, eventually, public_data

TABLES = ("city", "country", "staff", "team")
# A plain key on text, one to its own table, and a cycle.
KEYS = {("city", "country", "country", "code"), ("staff", "boss", "staff", "id")}
KEYS |= {("staff", "team", "team", "id"), ("team", "head", "staff", "id")}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def shop(new_database):
    shop = new_database("sqlite")
    shop.make("country", "code text PRIMARY KEY, name text UNIQUE", [("fr", "a"), ("FR", "A")])
    shop.make("city", "id integer PRIMARY KEY, country text REFERENCES country ON DELETE CASCADE", [(1, "fr")])
    shop.make(
        "staff",
        "id integer PRIMARY KEY, boss integer REFERENCES staff, team integer REFERENCES team",
        [(1, 2, 1), (2, None, 1)],
    )
    shop.make("team", "id integer PRIMARY KEY, head integer REFERENCES staff", [(1, 2)])
    return shop


def change(shop):
    """Parents go with their children, and others come with theirs."""
    shop.run(*(f"DELETE FROM {table}" for table in TABLES))
    for table, row in zip(TABLES, [(2, "nz"), ("nz", "b"), (3, 3, 2), (2, 3)], strict=True):
        shop.insert(table, [row])


def rows(database):
    return {table: database.all(table) for table in TABLES}


def test_chinook_from_mysql_to_postgres(mysql, postgres):
    script = public_data("chinook/Chinook_MySql.sql").read_text("utf-8-sig").partition("USE `Chinook`;")[2]
    mysql.run(*filter(str.strip, script.split(";\n")))
    out = cli("copy", mysql, postgres, "--verify").out
    assert "11 of 11 tables: 15,607 rows, 11 primary keys, 11 indexes, 11 foreign keys; each value" in out
    assert postgres.tables() == mysql.tables()
    for table in mysql.tables():
        assert postgres.all(table) == mysql.all(table)
        assert postgres.primary_key(table) == mysql.primary_key(table)
        assert postgres.indexed(table) == mysql.indexed(table)
    assert foreign_keys(postgres) == foreign_keys(mysql)
    assert ("Employee", "ReportsTo", "Employee", "EmployeeId") in foreign_keys(postgres)
    assert os.listdir() == []


def test_a_second_copy_replaces_rows_that_refer_to_each_other(shop, db):
    for _ in range(2):
        result = cli("copy", shop, db, "--verify", "--json").json
        assert (rows(db), foreign_keys(db), db.tables()) == (rows(shop), KEYS, list(TABLES))
        assert result["not_copied"].keys() <= {"auto-increment"}
        assert db.indexed("country") == ["name"]
        change(shop)
    db.run(*["PRAGMA foreign_keys = ON"] * (db.kind == "sqlite"), "DELETE FROM country")
    assert db.count("city") == 0


@pytest.mark.thorough
@pytest.mark.parametrize("changed", [["country"], ["city"], ["city", "country"]], ids="+".join)
def test_foreign_keys_follow_a_table_that_is_made_anew(shop, db, changed):
    cli("copy", shop, db, "--table", "c*")
    change(shop)
    shop.run(*(f"ALTER TABLE {table} ADD COLUMN more integer" for table in changed))
    cli("copy", shop, db, "--table", "c*", "--verify")
    assert (db.all("city"), db.all("country")) == (shop.all("city"), shop.all("country"))
    assert foreign_keys(db) == {("city", "country", "country", "code")}


def test_keys_and_indexes_come_after_the_rows(shop, postgres):
    sent = cli("copy", shop, postgres, "--table", "c*", "-v").err
    marks = (
        "CREATE TABLE",
        '"country" DROP CONSTRAINT',
        '"country" ADD CONSTRAINT',
        "CREATE UNIQUE INDEX",
        "FOREIGN KEY",
    )
    assert sorted(marks, key=sent.index) == list(marks)
    assert postgres.tables() == ["city", "country"]


def test_a_copy_that_is_killed_is_finished_by_the_next(shop, postgres):
    cli("copy", shop, postgres)
    old = rows(shop)
    change(shop)
    postgres.run(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END $$",
        "CREATE TRIGGER hold BEFORE INSERT ON team FOR EACH ROW EXECUTE FUNCTION hold()",
        "SELECT pg_advisory_lock(7)",
    )
    with subprocess.Popen([*POPETL, "copy", shop.url, postgres.url, "-q"]) as run:
        try:
            waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
            eventually(lambda: postgres.rows(waiting))
        finally:
            run.kill()
    postgres.run("SELECT pg_advisory_unlock(7)")
    assert (postgres.all("team"), foreign_keys(postgres)) == (old["team"], set())
    cli("copy", shop, postgres, "--wait", 60)
    assert (rows(postgres), foreign_keys(postgres)) == (rows(shop), KEYS)


def test_append_fills_the_users_own_tables_and_leaves_their_keys(shop, postgres):
    postgres.make("country", "code text PRIMARY KEY, name text, note text", [("de", "d", "mine")])
    postgres.make("city", "id bigint PRIMARY KEY, country text CONSTRAINT own REFERENCES country DEFERRABLE")
    listed = "SELECT oid, conname, condeferrable FROM pg_constraint WHERE contype = 'f'"
    before = postgres.rows(listed)
    cli("copy", shop, postgres, "--table", "city", "--table", "COUNTRY", "--append", "--verify")
    assert postgres.all("country") == [("FR", "A", None), ("de", "d", "mine"), ("fr", "a", None)]
    assert (postgres.rows(listed), postgres.all("city")) == (before, [(1, "fr")])


def test_a_key_that_cannot_come_back_fails_the_copy(shop, postgres):
    cli("copy", shop, postgres, "--table", "c*")
    postgres.run("ALTER TABLE city RENAME CONSTRAINT city_country_fkey TO renamed")
    cli("copy", shop, postgres, "--table", "c*")
    assert postgres.value("SELECT conname FROM pg_constraint WHERE contype = 'f'") == "renamed"
    shop.insert("city", [(2, "zz")])
    assert "is left without the foreign key" in cli("copy", shop, postgres, "--table", "c*", code=1).err
    outcome = cli("copy", shop, postgres, "--table", "c*")
    assert "(zz)" in outcome.err
    assert "foreign keys: city (country) to country" in outcome.out
    assert postgres.count("city") == 2


@pytest.mark.parametrize("columns", ["id integer, other text", "id INTEGER PRIMARY KEY, head INTEGER, notes text"])
def test_a_different_table_is_never_lost(shop, sqlite, columns):
    sqlite.make("team", columns, [(7, "7", "mine")[: columns.count(",") + 1]])
    mine = sqlite.all("team")
    out = cli("copy", shop, sqlite, "--table", "team").out
    (archive,) = set(sqlite.tables()) - {"team"}
    assert f"team differed, so the old table becomes {archive}" in out
    assert (sqlite.all(archive), sqlite.all("team")) == (mine, [(1, 2)])


def test_one_table_that_fails_leaves_the_others_whole(shop, postgres):
    shop.run("UPDATE team SET head = 'nobody'")
    outcome = cli("copy", shop, postgres, code=1)
    assert "'nobody'" in outcome.err
    assert "tables that failed: team" in outcome.out
    assert "give the table a step: popetl init" in outcome.err
    assert foreign_keys(postgres) == {key for key in KEYS if "team" not in key}


def test_verify_finds_a_row_that_the_source_lacks(shop, sqlite):
    cli("copy", shop, sqlite, "--table", "team")
    sqlite.run("CREATE TRIGGER more AFTER INSERT ON team WHEN NEW.id = 1 BEGIN INSERT INTO team VALUES (9, 9); END")
    outcome = cli("copy", shop, sqlite, "--table", "team", "--verify", code=1)
    assert "1 extra" in outcome.err
    assert "verified" not in outcome.out


def test_an_empty_table_gets_a_warning_only_where_it_replaces_rows(shop, sqlite):
    shop.make("none", "id integer")
    assert cli("copy", shop, sqlite, "-q").text == ""
    shop.run("DELETE FROM city")
    (warning,) = cli("copy", shop, sqlite, "-q").err.splitlines()
    assert "target:city is now empty" in warning


def test_into_a_schema(shop, postgres):
    postgres.run("CREATE SCHEMA raw")
    cli("copy", shop, f"{postgres.url}?options=-csearch_path=raw", "--table", "c*")
    assert (postgres.rows("SELECT * FROM raw.city"), len(foreign_keys(postgres))) == ([(1, "fr")], 1)


LEFT_BEHIND = {
    "sqlite": ["CREATE INDEX part ON t (n) WHERE n > 0", "CREATE INDEX sums ON t (n + 1)"],
    "postgres": [
        "CREATE INDEX sums ON t ((n + 1))",
        "CREATE INDEX ranges ON t USING brin (n)",
        "CREATE SCHEMA sales",
        "CREATE TABLE sales.t (id integer)",
        "CREATE SEQUENCE numbers",
        "CREATE TABLE bare ()",
    ],
    "mysql": ["CREATE FULLTEXT INDEX words ON t (label)", "CREATE PROCEDURE idle() SELECT 1"],
}
COUNTERS = {
    "sqlite": "PRIMARY KEY AUTOINCREMENT",
    "postgres": "GENERATED ALWAYS AS IDENTITY",
    "mysql": "AUTO_INCREMENT KEY",
}
NAMED = {
    "sqlite": {"partial or expression indexes": ["t.part", "t.sums"], "checks": ["t"]},
    "postgres": {
        "partial or expression indexes": ["t.sums"],
        "special indexes": ["t.ranges"],
        "tables in other schemas": ["sales.t"],
        "sequences": ["numbers"],
        "columnless tables": ["bare"],
        "routines": ["note"],
    },
    "mysql": {"special indexes": ["t.words"], "routines": ["idle"], "collations that ignore case": ["t"]},
}


def test_the_summary_names_what_is_left_behind(db):
    db.make("audit", "id integer")
    db.make("t", f"id integer {COUNTERS[db.kind]}, n integer DEFAULT 5, label text, CONSTRAINT small CHECK (n < 9)")
    db.run("CREATE VIEW v AS SELECT n FROM t", *db.triggering, *LEFT_BEHIND[db.kind])
    common = {"views": ["v"], "triggers": ["t.noted"], "defaults": ["t.n"], "auto-increment": ["t.id"]}
    assert popetl.Project.copy(db.url, Path("copy.db")).not_copied == {
        **common,
        "checks": ["t.small"],
        **NAMED[db.kind],
    }
    cli("copy", db, "copy.db", "--table", "v")
    with closing(Sqlite("sqlite:///copy.db")) as copy:
        assert (copy.tables(), copy.indexed("t")) == (["audit", "t", "v"], [])


def test_other_schemas_and_odd_names(postgres, new_database):
    odd = 'a.b "c"/..'
    postgres.make(odd, "id integer PRIMARY KEY", [(1,)])
    postgres.run(
        "CREATE SCHEMA sales",
        f"CREATE TABLE sales.t (id integer REFERENCES {postgres.quote(odd)}) PARTITION BY LIST (id)",
        "CREATE TABLE sales.part PARTITION OF sales.t DEFAULT",
        "INSERT INTO sales.t VALUES (1)",
    )
    other = new_database("postgres")
    for target in (other, "out/"):
        cli("copy", postgres, target, "--table", "*.*", "--verify")
    assert (other.rows("SELECT * FROM sales.t"), foreign_keys(other)) == ([(1,)], {("t", "id", odd, "id")})
    assert sorted(os.listdir("out")) == ['a.b "c"_...parquet', "sales_t.parquet"]


def test_files_in_and_out():
    Path("in/old").mkdir(parents=True)
    for name, text in {
        "a_1.csv": "zip;n\n00501;1\n",
        "a_2.csv": "zip;n\n9;2\n",
        "read.me": "",
        "old/b.csv": "",
    }.items():
        Path("in", name).write_text(text)
    assert cli("copy", "in", "all.duckdb", "--json").json["not_copied"] == {
        "folders": ["old"],
        "other files": ["read.me"],
    }
    os.rename("all.duckdb", "all.db")
    cli("copy", "in/a_*.csv", "all.db")
    with closing(Duckdb("duckdb:///all.db")) as copy:
        assert (copy.tables(), copy.all("a")) == (["a", "a_1", "a_2"], [("00501", 1), ("9", 2)])
    cli("copy", "all.db", "out", "--verify")
    assert parquet.read_table("out/a_1.parquet").to_pylist() == [{"zip": "00501", "n": 1}]
    cli("copy", "out/a_1.parquet", "one.txt?delimiter=|&header=false")
    assert Path("one.txt").read_text() == "00501|1\n"
    Path("mine.jsonl").write_text('{"mine": 1}')
    assert "such as 'mine'" in cli("copy", "in/a_1.csv", "mine.jsonl", code=1).err
    assert json.loads(Path("mine.jsonl").read_text()) == {"mine": 1}


@pytest.mark.thorough
def test_a_bucket(shop, bucket):
    url = f"s3://{bucket.name}/out?{urlencode(bucket.options)}"
    said = cli("copy", shop, url, "--table", "team").text + cli("copy", url, "team.csv", "--verify").text
    assert Path("team.csv").read_text() == "id,head\n1,2\n"
    assert bucket.options["secret_key"] not in said


@pytest.mark.thorough
def test_duckdb_gets_the_keys_that_it_can_have(shop):
    for _ in range(2):
        result = cli("copy", shop, "dw.duckdb", "--verify", "--json").json
        with closing(Duckdb("duckdb:///dw.duckdb")) as dw:
            assert rows(dw) == rows(shop)
            made = dw.rows("SELECT table_name FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY'")
        assert ("city",) in made
        assert len(made) + len(result["not_copied"]["foreign keys"]) == len(KEYS)
        change(shop)


def test_a_unique_index_in_duckdb_survives_a_second_copy(shop):
    for _ in range(2):
        cli("copy", shop, "dw.duckdb", "--table", "country")
    with closing(Duckdb("duckdb:///dw.duckdb")) as dw:
        assert dw.all("country") == shop.all("country")
        assert dw.rows("SELECT is_unique FROM duckdb_indexes()") == [(True,)]


def test_the_source_is_not_the_target(db):
    db.make("t", "id integer", [(1,)])
    other = db.url.replace("127.0.0.1", "127.1")
    if db.kind == "sqlite":
        os.link(db.path, other := "linked.db")
    assert "the same database" in cli("copy", db, other, code=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing.db", "b.db"], "there is no file or folder"),
        (["a.csv", "./a.csv"], "the same file"),
        ([".", "b.db"], "a.csv and a.jsonl would both become a; pick one with --table"),
        ([".", "b.csv"], "can hold one table"),
        ([".", "b.db", "--table", "b*"], "matches no table"),
        (["a.csv", "-"], "must be a URL"),
        (["dump.sql", "b.db"], "is a script"),
        (["a.csv", "b.xyz"], "tells no format"),
        (["a.csv?delimeter=;", "b.db"], "did you mean 'delimiter'?"),
        (["a.csv", "mysql://me:${NOT_SET}@db/x"], "needs the variable NOT_SET"),
        (["a.csv", "postgres://me:hunter2@db:port/x"], "malformed"),
        (["a.csv", "pg://me:hunter2@db/x"], "its type is unknown"),
        (["a.csv", "me:hunter2@db/x"], "must be a URL"),
        (["a.csv", "jdbc:mysql://db/x?password=hunter2"], "must be a URL"),
        (["a.csv", "host=db password=hunter2"], "must be a URL"),
        (["a.csv", "s3://key:hunter2@bucket/x.y"], "not in its URL"),
        (["a.csv", "to", "mysql://me:hunter2@db/x"], "extra argument"),
        (["a.csv", "b.db", "--table", "mysql://me:hunter2@db/x"], "not a URL"),
    ],
)
def test_a_copy_that_cannot_be(arguments, message):
    Path("a.csv").write_text("a\n1\n")
    Path("a.jsonl").write_text('{"a": 1}')
    outcome = cli("copy", *arguments, "--json", code=2)
    assert message in outcome.json["errors"][0]
    assert "hunter2" not in outcome.text
    assert sorted(os.listdir()) == ["a.csv", "a.jsonl"]


def test_a_password_is_not_shown_and_may_come_from_the_environment(postgres, monkeypatch):
    user, password = f"guest_{uuid.uuid4().hex[:8]}", "p@ss/hunter2#?"
    postgres.make("t", "id integer", [(1,)])
    postgres.run(f"CREATE USER {user} PASSWORD '{password}'", f"GRANT SELECT ON t TO {user}")
    monkeypatch.setenv("SECRET", password)
    try:
        for written, code in ((password, 0), ("${SECRET}", 0), (password + "x", 1)):
            said = cli("copy", postgres.url_for(user, written), "t.csv", "-v", "--json", "--log-file", "log", code=code)
            assert "hunter2" not in said.text + Path("log").read_text()
    finally:
        postgres.run("DROP TABLE t", f"DROP USER {user}")
    assert Path("t.csv").read_text() == "id\n1\n"


def test_a_connector_that_cannot_list_its_tables(shop, sqlite, monkeypatch):
    from popetl.connectors.base import Connector
    from popetl.connectors.sqlite.connector import SqliteConnector

    for name in ("relations", "extras"):
        monkeypatch.setattr(SqliteConnector, name, getattr(Connector, name))
    assert "name each in full with --table" in cli("copy", shop, sqlite, code=2).err
    assert "could not be listed" in cli("copy", shop, sqlite, "--table", "city", "--table", "country").out
    assert (sqlite.all("city"), len(foreign_keys(sqlite))) == ([(1, "fr")], 1)


def test_sqlite_columns_with_no_type(new_database, postgres):
    source, target = new_database("sqlite"), new_database("sqlite")
    values = [(1, "2026-01-31T09:30:00"), ("1", "2026-01-31"), (2.5, 1769851800), (b"\xff", None), (None, None)]
    source.make("any_type", "v, at datetime", values)
    source.make("mixed", "v", [(1,), ("a",)])
    for _ in range(2):
        assert cli("copy", source, target, "--json").json["not_copied"] == {}
        assert repr(target.rows("SELECT * FROM any_type")) == repr(values)
    assert "of 1 table: 2 rows; each value" in cli("copy", source, target, "--table", "mixed", "--verify").out
    out = cli("copy", source, postgres, "--table", "mixed").out
    assert "whose values now share one: mixed.v (text)" in out
    assert postgres.all("mixed") == [("1",), ("a",)]


def test_one_row_and_a_parent_in_another_schema(postgres):
    postgres.run(
        "CREATE SCHEMA other; CREATE TABLE other.t (id int PRIMARY KEY)",
        "CREATE TABLE t (parent int REFERENCES other.t); INSERT INTO t VALUES (NULL)",
    )
    out = cli("copy", postgres, "new.db").out
    assert "t: 1 row read" in out
    assert "Copied 1 of 1 table: 1 row\n" in out
    assert "foreign keys: t (parent) to other.t\n" in out


def test_a_view_of_the_same_name_keeps_the_rows_of_its_table(shop, db):
    db.make("mine", "id bigint, head bigint", [(7, 8)])
    db.run("CREATE VIEW team AS SELECT * FROM mine")
    assert "target:team is a view" in cli("copy", shop, db, code=1).text
    assert (db.all("mine"), db.all("city")) == ([(7, 8)], shop.all("city"))


def test_a_target_that_cannot_list_its_views_takes_only_new_tables(shop, postgres, monkeypatch):
    postgres.make("mine", "id bigint, head bigint", [(7, 8)])
    postgres.run("CREATE VIEW team AS SELECT * FROM mine")
    monkeypatch.setattr(PostgresConnector, "relations_query", "SELECT * FROM no_catalog")
    said = cli("copy", shop, postgres, code=1).text
    assert "target:team may be a view" in said
    assert '"no_catalog" does not exist' in said
    assert (postgres.all("mine"), postgres.all("city")) == ([(7, 8)], shop.all("city"))
