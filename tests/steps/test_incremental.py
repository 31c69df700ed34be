import json
from datetime import date, timedelta

import pytest
from pyarrow import parquet

from popetl.connectors.file.slices import FileSlice
from tests.support.workspace import thorough

TEN = "2026-01-01 10:00:00"


@pytest.fixture
def events(db, work):
    db.make("events", "id integer, at timestamp")
    work.steps({"source": ["db", "events"], "target": ["db", "copy"], "inc": ["at"]})
    return lambda *rows: db.insert("events", rows)


def ids(db):
    return [row[0] for row in db.all("copy", "id")]


def test_two_steps_feed_one_target_with_a_position_each(events, db, work):
    events((1, "2026-02-01 00:00:00"), (2, TEN))
    work.steps(
        *({"source": ["db", "events", f"id % 2 = {n}"], "target": ["db", "copy"], "inc": ["at"]} for n in (1, 0))
    )
    work.cli("run")
    events((4, "2026-01-05 00:00:00"))
    for flags in ([], ["--full-refresh"], []):
        work.cli("run", *flags)
        assert ids(db) == [1, 2, 4]


def test_another_where_does_not_inherit_the_position(events, db, work):
    events((1, "2026-02-01 00:00:00"), (2, TEN))
    work.steps({"source": ["db", "events", "id = $id"], "target": ["db", "copy"], "inc": ["at"]})
    work.cli("load", "--param", "id=1")
    assert "no position" in work.fails("load", "--param", "id=2")


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl"])
def test_a_file_with_seven_digits_of_a_second(work, sqlite, name):
    work.steps({"source": ["file", name], "target": ["sqlite", "copy"], "inc": ["at"]})
    rows = []
    for row in [(1, "1234561"), (2, "1234562"), (3, "1234562"), (4, "5")]:
        rows.append({"id": row[0], "at": f"{TEN}.{row[1]}"})
        as_csv = "id,at\n" + "".join(f"{row['id']},{row['at']}\n" for row in rows)
        work.write(name, as_csv if name == "in.csv" else "\n".join(map(json.dumps, rows)))
        assert [work.result("run")["rows_read"] for _ in range(2)] == [1, 0]
    assert ids(sqlite) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("spelling", "values"),
    [
        ("numeric(38,18)", ["9.000000000000000001", "9.000000000000000002", "10.000000000000000001"]),
        ("bigint", ["-5", "9007199254740992", "9007199254740993"]),
        ("real", ["0.1", "0.2", "0.3"]),
        ("varchar(9)", ["a'", "a\\", "b"]),
        ("zoned", ["2024-11-03 05:30:00", "2024-11-03 06:10:00", "2024-11-03 06:30:00.5"]),
    ],
)
@pytest.mark.spread
def test_positions_of_every_kind(db, work, spelling, values):
    own = {"postgres": "timestamptz", "mysql": "timestamp(6) NULL", "sqlite": "TEXT"}[db.kind]
    if db.kind == "sqlite" and spelling.startswith("numeric"):
        spelling = "DECIMAL_TEXT(38,18)"
    db.run(f"CREATE TABLE events (id integer, at {own if spelling == 'zoned' else spelling})")
    work.steps({"source": ["db", "events"], "target": ["db", "copy"], "inc": ["at"]})
    for row in enumerate(values):
        db.insert("events", [row])
        assert [work.result("load")["rows_read"] for _ in range(2)] == [1, 0]
    assert db.all("copy") == db.all("events")


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_a_file_target_keeps_a_manifest(work, sqlite, name):
    def count():
        path = work.folder / name
        return (
            parquet.read_metadata(path).num_rows if "parquet" in name else work.read(name).count("\n") - ("csv" in name)
        )

    sqlite.make("events", "id INTEGER", [(1,), (2,)])
    work.steps({"source": ["sqlite", "events"], "target": ["file", name], "inc": ["id"], "seq": ["n"]}).cli("load")
    sqlite.insert("events", [(2,), (3,)])
    assert [work.result("load")["rows_read"] for _ in range(2)] == [2, 0]
    assert count() == 4
    (work.folder / name).unlink()
    work.cli("load")
    work.cli("load", "--full-refresh")
    assert count() == 4
    manifest = f".{name}.popetl.json"
    work.write(manifest, json.dumps({**json.loads(work.read(manifest)), "version": 99}))
    assert "newer popetl" in work.fails("load")
    (work.folder / manifest).unlink()
    assert "--full-refresh" in work.fails("load")


def test_a_window_on_dates_written_as_numbers(db, work, today):
    days = [today, today.replace(day=1) - timedelta(1), date(2001, 1, 1)]
    db.make("facts", "id integer, day integer", [(at, int(f"{day:%Y%m%d}")) for at, day in enumerate(days)])
    window = {"column": "day", "agg": "m", "start": 0}
    step = {
        "source": ["db", "facts"],
        "target": ["db", "copy"],
        "partition": window,
        "sttappend": {"day": {"f": "fDCast()"}},
    }
    work.steps(step).cli("load", "--full-refresh")
    db.run("UPDATE facts SET id = id + 10")
    work.cli("load")
    assert ids(db) == [1, 2, 10]
    work.steps({**step, "partition": {**window, "start": -1}}).cli("load")
    assert ids(db) == [2, 10, 11]


def test_a_target_that_another_step_finds_empty_starts_again(events, db, work):
    events((1, TEN))
    work.write("in.csv", f"id,at\n9,{TEN}\n")
    merged = {"source": ["file", "in.csv"], "target": ["db", "copy"], "merge": {"keys": ["id"]}}
    work.steps(merged, {"source": ["db", "events"], "target": ["db", "copy"], "inc": ["at"]})
    for _ in range(2):
        work.cli("load")
        assert ids(db) == [1, 9]
        db.run("DELETE FROM copy")
    assert "list this one first" in work.fails("load", "--full-refresh", code=2)


def test_sqlite_moments_compare_whatever_their_spelling(sqlite, work):
    sqlite.make("events", "id INTEGER, at DATETIME", [(0, "2026-01-01T23:59"), (1, "2026-01-02")])
    work.steps({"source": ["sqlite", "events"], "target": ["sqlite", "copy"], "inc": ["at", "2026-01-02T00:00:00"]})
    later = ["2026-01-02T10:00:00", "2026-01-02 12:00", "2026-01-02T12:00:00.000", "2026-01-02 12:00:00.5"]
    for row in enumerate(later, 2):
        sqlite.insert("events", [row])
        work.cli("load")
    assert ids(sqlite) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("entry", "value"), [({"t": "int"}, "9"), ({"f": "fDFile()"}, "31/01/2026")])
def test_text_that_is_ordered_unlike_its_meaning_is_refused(sqlite, work, entry, value):
    sqlite.make("events", "at TEXT", [(value,)])
    work.steps({"source": ["sqlite", "events"], "target": ["sqlite", "copy"], "inc": ["at"], "stt": {"at": entry}})
    assert "the source's own order" in work.fails("load")
    assert sqlite.tables() == ["_popetl_state", "events"]


@pytest.mark.parametrize("spelling", ["integer", "varchar(8)"])
@pytest.mark.spread
def test_start_and_lookback_on_dates_written_as_digits(db, work, spelling):
    db.make("events", f"id integer PRIMARY KEY, at {spelling}", [(1, "20260101"), (2, "20260701")])
    inc = {"column": "at", "start": "2026-06-01", "lookback": "2d"}
    work.steps({"source": ["db", "events"], "target": ["db", "copy"], "inc": inc}).cli("load")
    db.insert("events", [(3, "20260629"), (4, "20260628")])
    work.cli("load")
    assert ids(db) == [2, 3]


def test_a_query_whose_rows_change_needs_a_key(postgres, work):
    postgres.make("events", "id integer, at integer", [(1, 5), (2, None)])
    step = {"query": ["postgres", "SELECT *, clock_timestamp() AS seen FROM events"], "target": ["postgres", "copy"]}
    work.steps({**step, "inc": ["at"]}).cli("load")
    assert "may be the same ones again" in work.fails("load")
    work.steps({**step, "inc": ["at"], "primary_key": ["id"]}).cli("load", "--full-refresh")
    work.cli("load")
    assert ids(postgres) == [1, 2]


def test_a_position_that_rows_cannot_pass_is_reported(postgres, work):
    postgres.make("events", "id integer, at date", [(1, "infinity")])
    work.steps({"source": ["postgres", "events"], "target": ["postgres", "copy"], "inc": ["at"]})
    assert "no later row could pass" in work.fails("load")
    postgres.run("UPDATE events SET at = '9999-12-31'")
    assert "in the future" in work.cli("load").err
    postgres.run("UPDATE events SET at = '2026-01-01'")
    assert "behind the position" in work.cli("load").err


def test_a_name_keeps_the_position_of_a_moved_source_but_not_of_other_sql(sqlite, work):
    step = {"name": "mine", "target": ["sqlite", "copy"], "inc": ["id"]}
    for name, text in (("a.csv", "id\n1\n"), ("b.csv", "id\n1\n2\n")):
        work.write(name, text)
        work.steps({**step, "source": ["file", name]}).cli("load")
    assert ids(sqlite) == [1, 2]
    assert "no position" in work.steps({**step, "source": ["file", "b.csv", "id < 0"]}).fails("load")


def test_an_older_file_put_back_is_not_trusted(sqlite, work):
    sqlite.make("events", "id INTEGER", [(1,), (2,)])
    work.steps({"source": ["sqlite", "events"], "target": ["file", "out.csv"], "inc": ["id"]}).cli("load")
    work.write("out.csv", "id\n1\n")
    assert "--full-refresh" in work.fails("load")


def test_an_empty_source_empties_its_window(db, work):
    db.make("facts", "id integer, day varchar(8)")
    db.make("copy", "id integer, day varchar(8)", [(1, "20260131"), (2, "20260201")])
    window = {"column": "day", "agg": "d", "start": "2026-02-01"}
    work.steps({"source": ["db", "facts"], "target": ["db", "copy"], "partition": window}).cli("load")
    assert ids(db) == [1]


@pytest.mark.parametrize("slice_bytes", [0, thorough(100)])
def test_a_file_is_scanned_twice_and_each_row_comes_once(work, sqlite, monkeypatch, slice_bytes):
    monkeypatch.setenv("POPETL_SLICE_BYTES", str(slice_bytes))
    scans, batches = [], FileSlice.batches

    def counted(*given):
        yield from batches(*given)
        scans.append("whole")

    monkeypatch.setattr(FileSlice, "batches", counted)
    step = {"source": ["file", "in.csv"], "target": ["sqlite", "copy"], "inc": ["at"]}
    work.steps({**step, "columns": {"id": "int", "at": "int"}})
    positions = []
    for more in (["", 2, 1] * 40, ["", 3, 2, 4, 4] * 20, [], [4, ""]):
        positions += more
        work.write("in.csv", "id,at\n" + "".join(f"{n},{at}\n" for n, at in enumerate(positions)))
        scans.clear()
        assert work.result("load", "--processes", 2)["rows_read"] == len(more)
        assert slice_bytes or len(scans) == 2
    assert ids(sqlite) == [*range(len(positions))]
