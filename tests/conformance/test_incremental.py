"""`inc` and slices, with each system as the source and as the target."""

import shutil

import pytest

from tests.support.workspace import thorough

TEN = "2026-01-01 10:00:00"


@pytest.fixture
def events(db, work):
    db.make("events", "id integer, seen timestamp")
    work.steps({"source": ["db", "events"], "target": ["db", "copy"], "inc": ["seen"]})
    return lambda *rows: db.insert("events", rows)


def ids(db):
    return [row[0] for row in db.all("copy", "id")]


def test_ties_and_nulls_load_once_without_the_ledger(events, db, work):
    for row in [(1, TEN), (2, TEN), (3, None), (2, TEN), (4, TEN + db.tick), (3, None)]:
        events(row)
        assert work.result("load")["rows_read"] == 1
        shutil.rmtree(work.folder / ".popetl")
        assert work.result("load")["rows_read"] == 0
    assert ids(db) == [1, 2, 2, 3, 3, 4]
    assert work.result("status")["position"].startswith(TEN + db.tick)


def test_start_is_inclusive(events, db, work):
    events((1, "2025-12-31 23:59:59"), (2, "2026-01-01 00:00:00"))
    work.steps({"source": ["db", "events"], "target": ["db", "copy"], "incremental": ["SEEN", "2026-01-01"]}).cli(
        "load"
    )
    assert ids(db) == [2]
    work.steps({"source": ["db", "events"], "target": ["db", "other"], "inc": ["seen", "soon"]})
    assert "'soon'" in work.fails("load")


def test_lookback_finds_late_rows(events, db, work):
    step = {"source": ["db", "events"], "target": ["db", "copy"], "inc": {"column": "seen", "lookback": "10m"}}
    events((1, TEN))
    assert "needs a key" in work.steps(step).fails("load")
    work.steps({**step, "primary_key": ["id"]}).cli("load")
    events((2, "2026-01-01 09:50:00"), (3, "2026-01-01 09:49:59"))
    work.verifies = False
    assert work.result("load")["rows_written"] == 1
    assert ids(db) == [1, 2]
    assert "missing: id=3" in work.fails("verify")
    work.verifies = True
    work.cli("load", "--full-refresh")
    assert ids(db) == [1, 2, 3]


@pytest.mark.parametrize("action", ["drop", "delete"])
@pytest.mark.spread
def test_a_dropped_or_emptied_target_starts_again(events, db, work, action):
    events((1, TEN), (2, "2026-01-02 00:00:00"))
    work.cli("load")
    getattr(db, action)("copy")
    work.cli("load")
    assert ids(db) == [1, 2]


def test_rows_with_no_position_are_refused(events, db, work):
    events((1, TEN))
    db.make("copy", "id integer, seen timestamp", [(7, TEN)])
    assert "--full-refresh" in work.fails("load")
    assert ids(db) == [7]
    work.cli("load", "--full-refresh")
    work.cli("load")
    assert ids(db) == [1]


def test_archiving_resets_the_position(events, db, work):
    events((1, TEN))
    work.cli("load")
    step = {"source": ["db", "events"], "target": ["db", "copy"], "inc": ["seen"], "on_change": "archive"}
    work.steps({**step, "sttappend": {"twice": {"c": "id * 2"}}}).cli("run")
    assert db.all("copy", "id, twice") == [(1, 2)]


def test_a_newer_state_is_refused(events, db, work):
    events((1, TEN))
    work.cli("load")
    db.update("_popetl_state", "version", 99)
    assert "version 99, from a newer popetl" in work.fails("load")


@pytest.mark.parametrize("processes", [3, *map(thorough, (1, 2, 7, 20))])
def test_slices_give_each_row_once(db, work, processes, monkeypatch):
    monkeypatch.setenv("POPETL_SLICE_BYTES", "10")
    keys = [-3, 0, *range(1, 11)]
    db.make("keyed", "id integer PRIMARY KEY, day date", [(n, f"2026-{n % 12 + 1:02}-01" if n else None) for n in keys])
    db.make("loose", "id integer", [(n,) for n in [*keys, None]])
    months = {"query": ["db", "SELECT * FROM keyed"]} if db.has_sql else {"source": ["db", "keyed"]}
    by_month = {"partition": {"column": "day", "agg": "m"}}
    work.steps(
        [
            {"source": ["db", "keyed"], "target": ["file", "keyed.csv"]},
            {"source": ["db", "loose"], "target": ["file", "loose.csv"]},
            {**months, "target": ["file", "months.csv"], **by_month},
        ]
    ).cli("load", "--processes", processes)
    for name, more in (("keyed", []), ("loose", [""]), ("months", [])):
        header, *lines = (line.split(",") for line in work.read(f"{name}.csv").lower().splitlines())
        found = [line[header.index("id")] for line in lines]
        assert sorted(found) == sorted([*map(str, keys), *more])
