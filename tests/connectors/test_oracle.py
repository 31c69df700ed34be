"""The real driver, on a server if POPETL_TEST_ORACLE_URL names one, and else on the emulator."""

from datetime import datetime
from decimal import Decimal

import pytest
from pyarrow import parquet

from popetl.connectors.oracle.catalog import OracleCatalog
from popetl.connectors.oracle.lock import RowLock
from popetl.connectors.oracle.table import OracleTable
from popetl.connectors.oracle.writer import OracleWriter
from popetl.model.errors import StepError
from tests.support.extremes import WIDE
from tests.support.systems import _add, given_url

KIND = "oracle" if given_url("oracle") else _add("tests.support.oracle_emulator:Emulated")
THIRD = "0." + "3" * 40


@pytest.fixture
def db(new_database, work):
    database = new_database(KIND)
    work.connect(db=database)
    return database


def from_csv(work, text, **keys):
    work.write("in.csv", text)
    return work.steps({"source": ["file", "in.csv"], "target": ["db", "t"], **keys})


@pytest.mark.parametrize("more", [{}, {"national": "NVARCHAR2(5)", "notes": "CLOB"}], ids=["arrow", "rows"])
def test_values_go_in_and_come_out_unchanged(db, work, more):
    values = {
        "id": ("NUMBER(18)", "-999999999999999999"),
        "wide": ("NUMBER(38,18)", WIDE),
        "plain": ("NUMBER", THIRD),
        "ratio": ("BINARY_DOUBLE", "1e+300"),
        "word": ("VARCHAR2(3 CHAR)", "価😀 "),
        "bytes": ("RAW(2)", "\\x00ff"),
        "born": ("DATE", "0007-03-01 02:30:59"),
        "seen": ("TIMESTAMP", "1969-12-31 23:59:59.999999"),
        "zoned": ("TIMESTAMP WITH TIME ZONE", "2024-11-03 05:30:00+00:00"),
        "span": ("INTERVAL DAY(3) TO SECOND", "-838:59:59.5"),
        **{name: (spelling, "価😀") for name, spelling in more.items()},
    }
    rows = ",".join(value for _, value in values.values()) + "\n1" + "," * (len(values) - 1) + "\n"
    work.write("in.csv", ",".join(values) + "\n" + rows.replace("05:30:00+00", "01:30:00-04"))
    work.steps(
        {"source": ["file", "in.csv"], "target": ["db", "t"], "columns": {k: v for k, (v, _) in values.items()}},
        {"query": ["db", "SELECT * FROM t ORDER BY id"], "target": ["file", "out.csv"]},
    ).cli("load")

    assert db.all("t", "wide, plain, ratio, word, bytes, seen")[0] == (
        *(Decimal(WIDE), Decimal(THIRD), 1e300, "価😀 ", b"\0\xff"),
        datetime(1969, 12, 31, 23, 59, 59, 999_999),
    )
    assert work.read("out.csv") == ",".join(values).upper() + "\n" + rows


def test_an_expression_passes_through_no_double(db, work, postgres):
    query = "SELECT 9007199254740992 + 1 AS big, 0.1 + 0.00000000000000000001 AS fine FROM dual;"
    work.steps({"query": ["db", query], "target": ["postgres", "t"]}).cli("load")
    assert postgres.all("t") == [(9007199254740993, Decimal("0.10000000000000000001"))]


def test_a_plain_number_takes_the_type_that_it_is_given(db, work, mysql):
    db.make("s", "id NUMBER, price NUMBER", [(1, Decimal("0.5"))])
    typed = {"ID": {"t": "bigint"}, "PRICE": {"t": "decimal(18,4)"}}
    work.steps({"source": ["db", "s"], "target": ["mysql", "t"], "sttappend": typed}).cli("load")
    assert mysql.all("t") == [(1, Decimal("0.5"))]
    db.run("UPDATE s SET price = 0.00005")
    assert "0.00005" in work.fails("load")


def test_lobs_of_every_length_are_read_and_an_empty_one_is_not_null(db, work):
    rows = [(at, "é" * length, b"\1" * length) for at, length in enumerate([1, 8000, 8001, 300_000])]
    db.make("s", "id integer PRIMARY KEY, c CLOB, b BLOB", rows)
    db.run("INSERT INTO s VALUES (8, EMPTY_CLOB(), EMPTY_BLOB())", "INSERT INTO s (id) VALUES (9)")
    work.steps({"source": ["db", "s"], "target": ["file", "out.parquet"]}).cli("load")
    read = sorted(tuple(row.values()) for row in parquet.read_table(work.folder / "out.parquet").to_pylist())
    assert read == [*rows, (8, "", b""), (9, None, None)]

    step = {"source": ["db", "s"], "target": ["db", "t"]}
    error = work.steps(step).fails("run")
    assert "an empty value of C, B fails the load" in error
    assert "the row with ID=8: the value '' is empty" in error
    work.steps({**step, "sttappend": {name: {"f": "fClob()"} for name in "cb"}}).cli("load")
    assert db.all("t") == [*rows, (8, None, None), (9, None, None)]


def test_a_merge_compares_whole_lobs(db, work):
    long, merge = "x" * 9000, {"keys": ["code"]}
    from_csv(work, f"code,notes\na,{long}1\na,{long}1\nb,same\n", merge=merge).cli("load")
    assert db.types("t") == {"code": "varchar2", "notes": "clob"}
    assert from_csv(work, f"code,notes\na,{long}2\nb,same\n", merge=merge).result("load")["rows_updated"] == 1
    assert "CODE='a' conflict" in from_csv(work, f"code,notes\na,{long}3\na,{long}4\n", merge=merge).fails("load")
    assert "'NOTES' is CLOB" in from_csv(work, "code,notes\na,b\n", merge={"keys": ["notes"]}).fails("load")
    assert (db.all("t"), db.staged()) == ([("a", f"{long}2"), ("b", "same")], [])


def test_a_refused_row_is_named_and_a_synonym_followed(db, work):
    db.make("real_one", "id integer PRIMARY KEY", [(9,)])
    db.run("CREATE SYNONYM t FOR real_one")
    assert "line 4 of in.csv (ID=1) was refused: ORA-00001" in from_csv(work, "id\n1\n2\n1\n3\n").fails("load")
    assert (db.all("real_one"), db.tables()) == ([(9,)], ["real_one"])


def test_an_archive_that_was_cut_short_is_finished(db, work, monkeypatch, today):
    from_csv(work, "id\n1\n", indexes=[["id"]]).cli("run")
    from_csv(work, "id,n\n2,2\n", indexes=[["id"]])
    alter = OracleTable.alter

    def dying(table, statements, afresh):
        alter(table, statements[:-1], afresh=False)
        raise StepError("died")

    with monkeypatch.context() as patch:
        patch.setattr(OracleTable, "alter", dying)
        work.fails("map")
    assert "t" not in db.tables()

    work.steps({"source": ["file", "in.csv"], "target": ["db", "t"]}).cli("load")
    assert (db.all("t"), db.indexed("t"), db.staged()) == ([(2, 2)], ["id"], [])
    assert db.all(f"t_{today:%Y%m%d}") == [(1,)]


def test_a_column_that_cannot_widen_in_place_is_named(db, work):
    db.make("t", "v varchar(5)")
    work.steps({"target": ["db", "t"], "columns": {"v": "text"}, "on_change": "evolve"})
    assert "'V' must go from VARCHAR2(5 BYTE) to CLOB" in work.fails("map")


def test_a_load_commits_only_under_its_lock(db, work, monkeypatch):
    confirm, seen = RowLock.confirm, []

    def losing_it_once(lock):
        if not seen:
            seen.append(work.process("load", "--append", code=3))
            lock._idle.session.close()
        confirm(lock)

    monkeypatch.setattr(RowLock, "confirm", losing_it_once)
    from_csv(work, "id\n1\n", merge={"keys": ["id"]})
    assert "the session that held the lock has ended" in work.cli("load").err
    assert db.all("t") == [(1,)]


def test_another_run_may_make_the_lock_table_first(db, work, monkeypatch):
    exists = OracleCatalog.exists

    def overtaken(catalog, table):
        found = exists(catalog, table)
        if table.name == "_popetl_lock" and not found:
            db.run('CREATE TABLE "_popetl_lock" (name VARCHAR2(80 BYTE) PRIMARY KEY, version NUMBER(9) NOT NULL)')
        return found

    monkeypatch.setattr(OracleCatalog, "exists", overtaken)
    from_csv(work, "id\n1\n").cli("load")
    assert db.all("t") == [(1,)]


def test_a_failed_load_is_resumed(db, work, monkeypatch):
    monkeypatch.setenv("POPETL_SLICE_BYTES", "40")
    db.make("t", "id integer PRIMARY KEY", [(0,)])
    ids, write = range(100, 130), OracleWriter.write
    from_csv(work, "id\n" + "".join(f"{n}\n" for n in ids))

    def failing(writer, data):
        write(writer, data)
        if ids[-1] in data[0].to_pylist():
            raise StepError("no space")

    with monkeypatch.context() as patch:
        patch.setattr(OracleWriter, "write", failing)
        assert "no space" in work.fails("load", "--resume", "--processes", 1)
    assert db.all("t") == [(0,)]
    assert 0 < work.result("load", "--resume", "--processes", 1)["rows_read"] < len(ids) / 2
    assert (db.all("t"), db.staged()) == ([(n,) for n in ids], [])


def test_workers_read_ranges_of_a_plain_number(db, work, small_slices):
    keys = [Decimal("-3.5"), 0, Decimal("0.5"), *range(1, 11)]
    db.make("s", "id NUMBER PRIMARY KEY", [(key,) for key in keys])
    if KIND == "oracle":
        db.run("BEGIN DBMS_STATS.GATHER_TABLE_STATS(USER, 'S'); END;")
    work.steps({"source": ["db", "s"], "target": ["file", "out.csv"]}).cli("load", "--processes", 2)
    assert sorted(map(Decimal, work.read("out.csv").split()[1:])) == keys


def test_scripts(db, work):
    db.make("t", "n integer")
    work.write(
        "s.sql",
        "INSERT INTO t VALUES (1);\nCREATE TABLE u (begin_at DATE);\nINSERT INTO t VALUES (2);\n"
        "BEGIN\nDBMS_OUTPUT.PUT_LINE(q'[a;'b]');\nEND;\n/\nSELECT 4/2\nFROM nowhere;\n",
    )
    outcome = work.cli("exec", "db", "s.sql", code=1)
    assert "line 2 cannot run inside a transaction" in outcome.out
    assert "s.sql: a;'b" in outcome.out
    assert "s.sql:9: ORA-00942" in outcome.err
    work.write("s.sql", "INSERT INTO t VALUES (3);\nROLLBACK;\nINSERT INTO t VALUES (4);\nCOMMIT;\n")
    work.cli("exec", "db", "s.sql")
    work.write("s.sql", "-- popetl: autocommit\nINSERT INTO t VALUES (5);\nDELETE FROM nowhere;\n")
    work.fails("exec", "db", "s.sql")
    assert db.all("t") == [(1,), (4,), (5,)]


def test_a_refused_login_shows_no_password(db, work):
    error = from_csv(work.connect(db=db.url_for(db.name, "CANARY")), "id\n1\n").fails("load", "-v")
    assert "cannot connect to 'db': ORA-01017" in error
    assert "CANARY" not in error
