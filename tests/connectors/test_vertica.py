"""The real driver, against a stand-in for the server."""

import random
import re
import signal
import socket
import time
from contextlib import closing
from datetime import date, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest
from pyarrow import parquet

from popetl import mapper
from popetl.model.errors import ConfigError
from tests.support.systems.vertica import Vertica
from tests.support.vertica_wire import PASSWORD, records
from tests.support.workspace import eventually


@pytest.fixture
def db(new_database, work):
    with Vertica.on(new_database("postgres")) as database:
        work.connect(db=database)
        yield database


def from_csv(work, text, **keys):
    work.write("in.csv", text)
    return work.steps({"source": ["file", "in.csv"], "target": ["db", "t"], **keys})


def heard(db, start):
    return [statement for statement in db.wire.heard if statement.startswith(start)]


def test_seeded_values_go_in_by_one_copy_and_come_back(db, work, postgres, monkeypatch):
    chance = random.Random(5)
    letters = ["|", "\\", "\n", "\r", ".", "N", "'", '"', " ", "\x01", "\x02", "\ufeff", "é", "😀"]
    rows = [
        (
            at,
            "".join(chance.choices(letters, k=chance.randrange(6))),
            chance.randbytes(chance.randrange(4)),
            chance.uniform(-1, 1) * 10 ** chance.randrange(-300, 300),
            Decimal(chance.randrange(-(10**20), 10**20)).scaleb(-9),
            date.fromordinal(chance.randrange(1, 3_652_060)),
            datetime.min + timedelta(microseconds=chance.randrange(315 * 10**15)),
            chance.random() < 0.5,
        )
        for at in range(1500)
    ]
    rows = [(at, *(None if chance.random() < 0.1 or v == "\x01\x02\x01" else v for v in rest)) for at, *rest in rows]
    postgres.make(
        "s", "id int PRIMARY KEY, v text, b bytea, f float8, n numeric(30,9), d date, m timestamp, y bool", rows
    )
    for reader in ("postgres", "vertica"):
        monkeypatch.setattr(f"popetl.connectors.{reader}.reader.batch_bytes", lambda width: 20_000)
    back = {"source": ["db", "t"], "target": ["file", "out.parquet"]}
    work.steps({"source": ["postgres", "s"], "target": ["db", "t"]}, back).cli("load", "--processes", 1)

    (stream,), (copy,) = db.wire.copied, heard(db, "COPY")
    assert copy.endswith("ENFORCELENGTH ABORT ON ERROR NO COMMIT")
    readers = (int, bytes.decode, lambda v: bytes.fromhex(v.decode()), float, lambda v: Decimal(v.decode()))
    decoded = [
        tuple(value if value is None else read(value) for read, value in zip(readers, fields[1:], strict=False))
        for fields in records(stream, b"\x01\x02\x01")
    ]
    assert sorted(decoded) == [row[:5] for row in rows]
    assert sorted(tuple(row.values()) for row in parquet.read_table(work.folder / "out.parquet").to_pylist()) == rows


def test_the_stream_is_in_the_documented_format_and_has_no_empty_line(db, work, sqlite):
    sqlite.make("s", "v text", [("",), (None,), ("a|b\\\r\n",), ("\\.",)])
    work.steps({"source": ["sqlite", "s"], "target": ["db", "t"]}).cli("load")
    assert db.wire.copied == [b"1|\n1|\x01\x02\x01\n1|a\\|b\\\\\\\r\\\n\n1|\\\\.\n"]


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("int", "-9223372036854775808", "is outside the range of int"),
        ("varchar(4)", "価格", "is longer than the 4 bytes"),
        ("varchar(4)", "\x01\x02\x01", "stands for NULL"),
        ("interval", "1 year 2 mons", "has months"),
        ("int[]", "[1]", "could be rounded"),
    ],
)
def test_a_value_that_vertica_would_change_fails_by_name(db, work, column, value, reason):
    db.make("t", f"v {column}")
    assert re.search(
        f"column 'v', line 2 of in.csv: the value .*{reason}", from_csv(work, f"v\n{value}\n").fails("load")
    )


def test_years_beyond_pythons_and_the_end_of_a_day_are_read(db, work):
    lines = [
        "0044-03-15 BC,0001-12-31 23:59:59.000001+00:00 BC,24:00:00",
        "12000-02-29,-infinity,01:02:03",
        "2026-01-02,2026-01-02 03:04:05+00:00,00:00:00",
    ]
    db.make("s", "d date, z timestamptz, c time", [line.split(",") for line in lines])
    work.steps({"query": ["db", "SELECT * FROM s"], "target": ["file", "out.csv"]}).cli("load")
    assert work.read("out.csv").splitlines() == ["d,z,c", *lines]


def test_a_result_in_text_form_is_refused(db, work):
    db.make("s", "y boolean, n int", [(True, 1)])
    db.wire.format_code = 0
    for name in "yn":
        work.steps({"query": ["db", f"SELECT {name} FROM s"], "target": ["file", "out.csv"]})
        assert f"sent {name!r} as text" in work.fails("load")


def test_unbounded_text_is_long_except_in_a_key_or_a_wide_row(db, work, sqlite):
    sqlite.make("s", "k text PRIMARY KEY, v text", rows := [("a", "x" * 70_000)])
    work.steps({"source": ["sqlite", "s"], "target": ["db", "t"]}).cli("run")
    assert (db.types("t"), db.all("t")) == ({"k": "varchar(65000)", "v": "long varchar(1048576)"}, rows)
    assert work.result("map")["sql"] == []

    columns = {"asked": "long varchar(70000)", **{f"c{n}": "text" for n in range(40)}}
    work.steps({"target": ["db", "wide"], "columns": columns}).cli("map")
    assert db.types("wide") == {**dict.fromkeys(columns, "varchar(65000)"), "asked": "long varchar(70000)"}


def test_a_merge_matches_keys_that_are_nan_or_null(db, work):
    # As in Vertica, NaN is unequal to itself.
    for name, sign, body in (("eq", "=", "{}"), ("ne", "<>", "NOT ({})")):
        equal = body.format("float8eq($1, $2) AND float8ne($1, 'NaN')")
        db.wire.postgres.run(
            f"CREATE FUNCTION {name}(float8, float8) RETURNS boolean STRICT RETURN {equal}",
            f"CREATE OPERATOR {sign} (FUNCTION = {name}, LEFTARG = float8, RIGHTARG = float8)",
        )
    db.make("t", "f float, u uuid, n int")
    work.connect(db=f"{db.url}?connsettings=SET+search_path+TO+public,pg_catalog")
    zero = "00000000-0000-0000-0000-000000000000"
    for n in (1, 2):
        rows = f"f,u,n\nNaN,,{n}\n,,{n}\n0,,{n}\n0,{zero},{n}\n"
        from_csv(work, rows, columns={"f": "float", "u": "uuid", "n": "int"}, merge={"keys": ["f", "u"]}).cli("load")
    assert db.all("t", "n") == [(2,)] * 4


def test_a_position_keeps_its_backslash_whatever_the_servers_default(db, work):
    db.wire.postgres.run(f"ALTER DATABASE {db.wire.postgres.name} SET standard_conforming_strings = off")
    from_csv(work, "k\na\\b\n", inc=["k"]).cli("load")
    assert work.result("load")["rows_written"] == 0


def test_a_load_that_fails_in_mid_copy_leaves_the_old_rows(db, work, sqlite, monkeypatch):
    monkeypatch.setattr("popetl.connectors.sql.rows.batch_bytes", lambda width: 500)
    db.make("t", "n int", [(0,)])
    sqlite.make("s", "n text", [*((str(n),) for n in range(2000)), ("x",)])
    work.steps({"source": ["sqlite", "s"], "target": ["db", "t"]})
    assert "the value 'x'" in work.fails("load", "--processes", 1)
    assert (len(heard(db, "COPY")), db.wire.copied, db.all("t"), db.tables()) == (1, [], [(0,)], ["t"])


def test_a_copy_that_takes_too_few_rows_fails(db, work):
    db.make("t", "n int", [(0,)])
    db.wire.meddle = lambda statement: statement.replace("GET_NUM_ACCEPTED_ROWS()", "1")
    assert "COPY took 1 of 2 rows" in from_csv(work, "n\n1\n2\n").fails("load")
    assert db.all("t") == [(0,)]


@pytest.mark.parametrize("late", ["SELECT", "INSERT INTO"])
def test_an_error_that_follows_rows_fails_the_step(db, work, late):
    def meddle(statement):
        if re.match(rf'-- row 0 of {late} ("n"|"public")', statement):
            raise psycopg.errors.DivisionByZero("it came late")

    db.make("s", "n int", [(1,), (2,)])
    db.make("t", "n int", [(0,)])
    db.wire.meddle = meddle
    assert "it came late" in work.steps({"source": ["db", "s"], "target": ["db", "t"], "merge": {}}).fails("load")
    assert db.all("t") == [(0,)]


@pytest.mark.parametrize("at", ['-- row 1 of SELECT "n"', "COPY"])
def test_a_lost_connection_is_retried(db, work, at):
    def meddle(statement):
        if statement.startswith(at):
            db.wire.meddle = lambda _: None
            raise ConnectionResetError

    db.make("s", "n int", [(1,), (2,), (3,)])
    db.wire.meddle = meddle
    assert "trying again" in work.steps({"source": ["db", "s"], "target": ["db", "t"]}).cli("load", "--append").err
    assert db.all("t") == [(1,), (2,), (3,)]


def test_workers_share_one_epoch_and_start_again_when_it_is_gone(db, work, sqlite, small_slices):
    db.make("s", "code varchar(9), n int", rows := [(f"c{n}", n or None) for n in range(60)])
    work.steps({"source": ["db", "s"], "target": ["sqlite", "t"]}).cli("load", "--processes", 2)
    assert len(heard(db, "AT EPOCH 7 ")) == len(set(heard(db, "AT EPOCH 7 "))) > 1
    assert sqlite.all("t") == sorted(rows)

    def meddle(statement):
        if statement.startswith("AT EPOCH"):
            raise psycopg.errors.InvalidParameterValue("Epoch number out of range")

    db.wire.meddle = meddle
    assert "HistoryRetentionTime" in work.cli("load", "--processes", 2).err
    assert heard(db, 'SELECT "code"') == ['SELECT "code", "n" FROM "public"."s"']
    assert sqlite.all("t") == sorted(rows)


def test_keys_are_enabled_and_one_that_is_not_is_checked(db, work):
    sql = from_csv(work, "id,v\n1,a\n", primary_key=["id"], indexes=[["v"]]).result("map")["sql"]
    assert len(sql) == 1
    assert sql[0].endswith('PRIMARY KEY ("id") ENABLED\n) SEGMENTED BY HASH("id") ALL NODES')
    assert work.result("map")["sql"] == []

    db.drop("t")
    db.run("CREATE TABLE t (id int, v varchar(1), CONSTRAINT unenforced UNIQUE (id))")
    db.wire.postgres.run("UPDATE pg_index SET indisready = false, indisvalid = false WHERE indrelid = 't'::regclass")
    assert "duplicate key, id=1" in from_csv(work, "id,v\n1,a\n1,b\n,c\n,d\n").fails("load")
    assert db.count("t") == 0
    from_csv(work, "id,v\n1,a\n,c\n,d\n").cli("load")


def test_only_what_vertica_can_widen_evolves(db, work):
    def mapped(**columns):
        return work.steps({"target": ["db", "t"], "columns": columns, "primary_key": ["k"], "on_change": "evolve"})

    mapped(k="varchar(2)", n="decimal(10,2)").cli("map")
    mapped(k="varchar(2)", n="decimal(18,2)", more="nvarchar(5)").cli("map")
    assert db.types("t") == (widened := {"k": "varchar(2)", "n": "numeric(18,2)", "more": "varchar(20)"})
    assert "from numeric(18,2) to numeric(19,2)" in mapped(k="varchar(2)", n="decimal(19,2)", x="i").fails("map")
    assert "the key column 'k'" in mapped(k="varchar(3)").fails("map")
    assert db.types("t") == widened


def test_archiving_is_one_rename_and_a_failure_before_it_changes_nothing(db, work, today):
    def meddle(statement):
        if " RENAME TO " in statement:
            raise psycopg.errors.DiskFull("no room")

    from_csv(work, "a\n1\n").cli("run")
    db.wire.meddle = meddle
    from_csv(work, "b\n2\n").fails("map")
    assert db.all("t") == [(1,)]
    db.wire.meddle = lambda _: None
    work.cli("run")
    assert (db.all("t"), db.all(f"t_{today:%Y%m%d}"), db.staged()) == ([(2,)], [(1,)], [])


def test_a_held_lock_exits_3_and_a_lost_one_commits_nothing(db, work):
    from_csv(work, "n\n1\n", merge={}).cli("load")
    (lock,) = (statement for statement in db.wire.heard if statement.endswith("NOWAIT"))
    db.run(f"CREATE TABLE {lock.split()[2]} (unused int)", "SET SESSION AUTOCOMMIT TO OFF", lock)
    assert "another run" in work.fails("load", code=3)
    db.run("SET SESSION AUTOCOMMIT TO ON")

    def meddle(statement):
        if statement.startswith("COPY"):
            db.wire.meddle = lambda _: None
            holder = "SELECT pid FROM pg_locks WHERE mode = 'ExclusiveLock' AND relation = %s::regclass"
            db.wire.postgres.rows(f"SELECT pg_terminate_backend(pid, 5000) FROM ({holder}) held", [lock.split()[2]])

    db.wire.meddle = meddle
    assert "held the lock has ended" in from_csv(work, "n\n2\n", mode="append").cli("load").err
    assert (db.all("t"), db.tables()) == ([(1,), (2,)], ["_popetl_state", "t"])


def test_a_merge_compares_bytes_whatever_the_locale(db, work):
    opening = "ConnSettings=SET+LOCALE+TO+'en_GB@colStrength=primary'"
    work.connect(db={"type": "vertica", "url": f"Driver=V;Server=127.0.0.1;Port={db.wire.port};UID=etl;{opening}"})
    from_csv(work, "k\na\n", merge={}).cli("load")
    assert [statement.split()[-1] for statement in heard(db, "SET LOCALE")][-2:] == [
        "'en_US@collation=binary'",
        "'en_GB@colStrength=primary'",
    ]


def test_a_script_shows_notices_counts_rows_and_keeps_its_own_transactions(db, work):
    db.make("t", "n int, v varchar(9)")
    script = "DO $$ BEGIN RAISE NOTICE 'hello'; END $$;\nCOPY t FROM STDIN NO COMMIT;\n1|a\n2|\n\\.\nSELECT 7;\n"
    work.write("s.sql", script + "UPDATE t SET n = n + 1;")
    assert "NOTICE: hello" in work.cli("exec", "db", "s.sql").out
    work.write("s.sql", "BEGIN;\nDELETE FROM t;\nROLLBACK;\nINSERT INTO t VALUES (9, 'kept');")
    assert work.result("exec", "db", "s.sql")["rows_written"] == 3
    work.write("s.sql", "DELETE FROM t;\nSELECT 1\nFROM nowhere;")
    assert "s.sql:3: " in work.fails("exec", "db", "s.sql")
    assert db.all("t") == [(2, "a"), (3, None), (9, "kept")]


def test_the_classic_string_logs_in_and_a_refusal_shows_no_password(db, work, recwarn):
    classic = f"DRIVER=HPVertica;SERVER=127.0.0.1;PORT={db.wire.port};DATABASE=dw;UID=guarded;ReadOnly=0;Label=mine"
    work.write("s.sql", "SELECT 1")
    assert "CANARY" not in work.connect(vertica=f"{classic};PWD={PASSWORD}").cli("exec", "vertica", "s.sql", "-v").text
    assert [db.wire.logins[-1][key] for key in ("database", "client_label")] == ["dw", "mine"]
    assert not [warning for warning in recwarn if "TLS" in str(warning.message)]

    error = work.connect(vertica=f"{classic};PWD=wrongCANARY").fails("exec", "vertica", "s.sql", "-v")
    assert "cannot connect to 'vertica': Invalid username or password" in error
    assert "CANARY" not in error
    work.connect(vertica=f"{classic};PWD={PASSWORD};SSLMode=require")
    assert "SSL requested" in work.fails("exec", "vertica", "s.sql")


def test_ctrl_c_cancels_the_statement(db, work):
    db.make("t", "n int", [(1,)])
    work.write("s.sql", "DELETE FROM t;\nSELECT 1 FROM pg_sleep(200);")
    run = work.spawn("exec", "db", "s.sql")
    eventually(lambda: db.rows("SELECT 1 FROM pg_stat_activity WHERE query LIKE 'SELECT 1 FROM pg_sleep(200)%'"))
    run.send_signal(signal.SIGINT)
    assert run.wait(60) != 0
    assert db.all("t") == [(1,)]


def test_a_statement_may_take_longer_than_connecting(db, work, monkeypatch):
    monkeypatch.setattr("popetl.connectors.vertica.connector._CONNECT_SECONDS", 1.5)
    work.write("s.sql", "SELECT 1 FROM pg_sleep(1.7)")
    work.cli("exec", "db", "s.sql")


def test_a_server_that_is_not_there_or_a_bad_option_is_named(work):
    work.write("s.sql", "SELECT 1")
    with closing(socket.socket()) as unheard:
        unheard.bind(("127.0.0.1", 0))
        url, started = f"vertica://u:p@127.0.0.1:{unheard.getsockname()[1]}/d", time.monotonic()
        assert "cannot connect to 'db'" in work.connect(db=url).fails("exec", "db", "s.sql")
        assert time.monotonic() - started < 10
        assert "did you mean 'tlsmode'" in work.connect(db=f"{url}?tlsmod=require").fails("validate", code=2)
        assert "verify-full" in work.connect(db=f"{url}?tlsmode=yes").fails("validate", code=2)


@pytest.mark.parametrize(
    ("spelling", "chosen"),
    [
        ("varchar(10)", "varchar(40)"),
        ("varchar(20000)", "long varchar(80000)"),
        ("text", "long varchar(1048576)"),
        ("jsonb", "long varchar(1048576)"),
        ("numeric", "varchar(65000)"),
        ("smallint", "int"),
        ("bigint", "int"),
        ("numeric(100,20)", "numeric(100,20)"),
        ("real", "float"),
        ("timestamptz(3)", "timestamptz(3)"),
        ("bytea", "long varbinary(1048576)"),
    ],
)
def test_types_are_chosen_offline(spelling, chosen):
    assert mapper.sourceToTargetDataTypes("postgres", "vertica", [("v", spelling)]) == [("v", chosen)]


def test_verticas_own_spellings_keep_their_meaning():
    own = [("n", "numeric"), ("i", "interval day to second"), ("y", "interval year to month")]
    assert [type_ for _, type_ in mapper.sourceToTargetDataTypes("vertica", "vertica", own)] == [
        "numeric(37,15)",
        "interval",
        "interval year to month",
    ]
    with pytest.raises(ConfigError, match="at least 1"):
        mapper.sourceToTargetDataTypes("vertica", "vertica", [("b", "varbinary(0)")])
