import random
import subprocess
from urllib.parse import urlsplit

import pytest

import popetl
from tests.support.servers import require_program
from tests.support.workspace import public_data

ROUTINES = {
    "postgres": [
        "CREATE FUNCTION loud(t text) RETURNS text AS $x$ BEGIN RETURN t || ';$$!'; END $x$ LANGUAGE plpgsql",
        "CREATE FUNCTION twice(n int) RETURNS int BEGIN ATOMIC SELECT 1; SELECT CASE WHEN true THEN n * 2 END; END",
        "CREATE PROCEDURE put(n int) LANGUAGE sql AS 'INSERT INTO t (id, v) VALUES (twice(n), ''p'');'",
        "CREATE FUNCTION shout() RETURNS trigger AS $$ BEGIN NEW.v = loud(NEW.v); RETURN NEW; END $$ LANGUAGE plpgsql",
        "CREATE TRIGGER shouting BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION shout()",
    ],
    "mysql": [
        "CREATE FUNCTION loud(t text) RETURNS text DETERMINISTIC BEGIN RETURN CONCAT(t, ';$$!'); END",
        "CREATE PROCEDURE put(n int) BEGIN IF n > 0 THEN INSERT INTO t (id, v) VALUES (n * 2, 'p'); END IF; END",
        "CREATE TRIGGER shouting BEFORE INSERT ON t FOR EACH ROW BEGIN SET NEW.v = loud(NEW.v); END",
    ],
}


def run(work, text, *flags, code=0):
    work.write("s.sql", text)
    return work.cli("exec", "db", "s.sql", *flags, code=code)


@pytest.mark.parametrize(("kind", "name"), [("sqlite", "Sqlite"), ("postgres", "PostgreSql"), ("mysql", "MySql")])
def test_chinook(work, new_database, admin, kind, name):
    db = new_database(kind)
    work.connect(db=db).cli("exec", "db", public_data(f"chinook/Chinook_{name}.sql"))
    if kind == "sqlite":
        assert sum(map(db.count, db.tables())) == 15_607
        return
    # The script makes a database of its own.
    own = {"postgres": "chinook", "mysql": "Chinook"}[kind]
    made = type(db)(db.url.replace(db.name, own))
    rows = sum(map(made.count, made.tables()))
    made.close()
    db.run(db.dropping.format(own))
    assert rows == 15_607


@pytest.mark.parametrize("kind", ROUTINES)
def test_a_dump_restores(work, new_database, kind):
    origin, copy = new_database(kind), new_database(kind)
    rows = [(1, "a;\n\\.\nGO\n'--\t\\ 価格 $1\r\n", bytes(range(256))), (2, None, None), (3, "$start ${x}", b"")]
    origin.make(
        "t",
        f"id integer PRIMARY KEY, v text, b {'bytea' if kind == 'postgres' else 'blob'}",
        rows[: 2 + (kind == "postgres")],
    )
    origin.run(*ROUTINES[kind], "CREATE VIEW seen AS SELECT id FROM t")
    command = [require_program("postgresql", "pg_dump"), origin.url] if kind == "postgres" else None
    url = urlsplit(origin.url)
    address = [f"-h{url.hostname}", f"-P{url.port}", f"-u{url.username}", f"--password={url.password or ''}"]
    address += "--routines", origin.name
    dump = subprocess.run(
        command or [require_program("mariadb-server", "mariadb-dump"), *address], check=True, capture_output=True
    )

    run(work.connect(db=copy), dump.stdout)

    assert copy.all("t") == origin.all("t")
    copy.run("CALL put(5)")
    assert copy.all("t", "id, v")[-1] == (10, "p;$$!")
    assert copy.count("seen") == origin.count("t") + 1


def test_a_failure_names_its_line_and_rolls_back(work, db):
    db.make("t", "n integer")
    error = run(
        work, "\ufeffINSERT INTO t VALUES (1);\r\n\r\n-- note\r\nINSERT INTO nowhere VALUES (2);\r\n", code=1
    ).err
    assert "s.sql:4: " in error
    assert "nowhere" in error
    assert db.count("t") == 0


@pytest.mark.parametrize(
    "own", ["-- popetl: autocommit\nINSERT INTO t VALUES (1);", "BEGIN;\nINSERT INTO t VALUES (1);\nCOMMIT;"]
)
@pytest.mark.spread
def test_a_script_may_mind_its_own_transactions(work, db, own):
    db.make("t", "n integer")
    run(work, f"{own}\nnonsense;", code=1)
    assert "still open" in run(work, "BEGIN; INSERT INTO t VALUES (2);", code=1).err
    assert db.all("t") == [(1,)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("SELECT ${nope};", "unknown parameter ${nope}"),
        ("SELECT '$nope';", "unknown parameter $nope"),
        ("SELECT 'open;\nSELECT 2;", "never closed"),
        ("/* open", "never closed"),
        (None, "own client"),
    ],
)
@pytest.mark.spread
def test_a_fault_is_reported_before_the_script_runs(work, db, line, message):
    line = line or {"sqlite": ".import a b", "postgres": "\\i other.sql", "mysql": "source other.sql"}[db.kind]
    error = run(work, f"-- popetl: autocommit\nCREATE TABLE t (n integer);\n{line}\n", code=1).err
    assert "s.sql:3: " in error
    assert message in error
    assert db.tables() == []


def test_print_go_and_parameters(work, db):
    work.settings["params"] = {"$table": "odd name", "@n": 1, "who": "project"}
    script = (
        "PRINT 'it''s $who'\nCREATE TABLE ${table:id} (n integer, v varchar(20))\nGO\n"
        "INSERT INTO ${table:id} SELECT $n, 'to $who: $1' WHERE 2 IN ($list)\ngo 2"
    )
    outcome = run(work, script, "--param", "who=o'b", "--param", "list=1", "--param", "list=2")
    assert "it's o'b\n" in outcome.out
    assert db.all("odd name") == [(1, "to o'b: $1")] * 2


def test_server_notices_are_shown(work, postgres):
    assert "NOTICE: hello" in run(work.connect(db=postgres), "DO $$ BEGIN RAISE NOTICE 'hello'; END $$; VACUUM;").out


def test_a_dry_run_prints_the_order_and_the_statements(work):
    for name in ("10_c.sql", "2_b/2_y.sql", "2_b/1_x.sql", "a.sql", "-1_first.sql"):
        work.write(f"sql/{name}", "DROP TABLE ${t:id}")
    work.write("sql/notes.txt", "not SQL")
    out = work.connect(db="sqlite:///new.db").cli("exec", "db", "sql", "--dry-run", "--param", "t=x").out
    order = ["-1_first.sql", "a.sql", "2_b/1_x.sql", "2_b/2_y.sql", "10_c.sql"]
    assert out == "".join(f'-- sql/{name}\nDROP TABLE "x";\n' for name in order)
    assert not (work.folder / "new.db").exists()


def test_equal_priorities_run_at_once_and_later_ones_wait(work, postgres):
    """Each of the first two can only end once the other has begun; sequences are seen before a commit."""
    postgres.run("CREATE SEQUENCE arrivals", "CREATE TABLE done (name text)")
    meet = (
        "SET statement_timeout = '60s'; SELECT nextval('arrivals');\n"
        "DO $$ BEGIN WHILE (SELECT last_value FROM arrivals) < 2 LOOP PERFORM pg_sleep(0.01); END LOOP; END $$;\n"
    )
    work.write("sql/1_a.sql", meet + "INSERT INTO done VALUES ('a');")
    work.write("sql/1_group/b.sql", meet + "INSERT INTO done VALUES ('b');")
    work.write("sql/2_c.sql", "INSERT INTO done SELECT 'c after ' || count(*) FROM done;")
    work.cli("exec", "postgres", "sql", "--processes", 2)
    assert postgres.all("done") == [("a",), ("b",), ("c after 2",)]


def test_a_failure_lets_its_priority_finish_and_skips_the_rest(work, db):
    for name, sql in {
        "1_a": "nonsense",
        "1_b": "CREATE TABLE b (n integer)",
        "2_c": "CREATE TABLE c (n integer)",
    }.items():
        work.write(f"sql/{name}.sql", sql)
    steps = work.cli("exec", "db", "sql", "--json", "--processes", 1, code=1).json["steps"]
    assert ([step["status"] for step in steps], db.tables()) == (["error", "success", "skipped"], ["b"])


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("sqlite", "SELECT 1"),
        ("postgres", "SET standard_conforming_strings = on"),
        ("postgres", "SET standard_conforming_strings = off"),
        ("mysql", "SET sql_mode = ''"),
        ("mysql", "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES'"),
    ],
)
def test_any_value_reaches_the_server_as_that_value(new_database, tmp_path, kind, mode):
    db, chance = new_database(kind), random.Random(mode)
    pieces = [*"'\"\\;`%?@$\n\r -é😀", "--", "/*", "*/", "$$", "$v0", "${v1}", "\nGO\n", "\\'", ":x", "%s"]
    values = ["".join(chance.choices(pieces, k=chance.randrange(7))) for _ in range(150)]
    db.make("t", "id integer, alone text, inside text")
    script = f"{mode};\n" + "".join(f"INSERT INTO t VALUES ({n}, $v{n}, '<${{v{n}}}>');\n" for n in range(len(values)))
    project = popetl.Project(connections={"db": db.url}, state_dir=tmp_path)
    project.exec("db", script, {f"v{n}": value for n, value in enumerate(values)})
    assert db.all("t") == [(n, value, f"<{value}>") for n, value in enumerate(values)]


def test_a_large_dump_takes_no_more_memory_than_a_small_one(work, postgres):
    peaks = []
    for rows in (10_000, 1_000_000):
        with (work.folder / "dump.sql").open("w") as dump:
            dump.write(f"CREATE UNLOGGED TABLE t{rows} (v text);\nCOPY t{rows} FROM stdin;\n")
            dump.writelines(["x" * 99 + "\n"] * rows + ["\\.\n"])
        peaks.append(work.peak_mib("exec", "postgres", "dump.sql"))
        assert postgres.count(f"t{rows}") == rows
    assert peaks[1] - peaks[0] < 30


def test_statements_that_use_the_client(work, postgres, mysql):
    run(work.connect(db=postgres), "COPY (SELECT 2^$n, $n ::text) TO stdout;", "--param", "n=-1")
    assert "autocommit" in run(work, "DO $$ BEGIN COMMIT; END $$;", code=1).err
    if mysql.value("SELECT @@local_infile"):
        rows = work.write("rows.tsv", "1\n2\n")
        run(work.connect(db=mysql), f"CREATE TABLE t (event int); LOAD DATA LOCAL INFILE '{rows}' INTO TABLE t;")
        assert mysql.count("t") == 2
