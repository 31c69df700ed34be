"""Runs of 10,000 rows in processes started afresh: killed, stopped, failed and started twice."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil
import pytest

from tests.support.gate import Gate
from tests.support.proxy import Relay
from tests.support.workspace import eventually, thorough

ROWS = 10_000
MODES = {"replace": {}, "inc": {"inc": ["id"]}, "merge": {"merge": {"keys": ["id"]}}}


@pytest.fixture
def gate(work):
    return Gate(work)


@pytest.fixture
def prepare(work, gate, new_database, monkeypatch):
    """Leaves one old row in the target, and a run ahead that will wait at row 6,000."""
    monkeypatch.setenv("POPETL_SLICE_BYTES", "10000")

    def prepare(mode, target=("db", "t"), source_kind="sqlite"):
        origin = new_database(source_kind)
        origin.make("s", "id integer PRIMARY KEY, n integer", [(1, 1)])
        step = {"source": ["origin", "s"], "target": target, "sttappend": {"n": {"f": "gate(6000)"}}}
        work.connect(origin=origin).steps({**step, **MODES[mode]}).cli("load")
        origin.insert("s", [(n, n) for n in range(2, ROWS + 1)])
        gate.close()
        return origin

    return prepare


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def polling(db):
    """Gives the counts of rows that another session sees meanwhile."""
    seen, is_over = set(), threading.Event()

    def poll():
        with closing(type(db)(db.url)) as session:
            while not (is_over.wait(0.005) and seen):
                seen.add(session.count("t"))

    with ThreadPoolExecutor() as threads:
        poller = threads.submit(poll)
        try:
            yield seen
        finally:
            is_over.set()
        poller.result()


def assert_whole(db):
    assert db.rows("SELECT COUNT(*), COUNT(DISTINCT id) FROM t") == [(ROWS, ROWS)]
    assert db.staged() == []


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_killed_run_leaves_the_old_rows_and_no_worker(db, work, gate, prepare):
    prepare("inc")
    run = work.spawn("load", "--processes", 3)
    assert gate.reached() != run.pid
    workers = psutil.Process(run.pid).children()
    assert db.count("t") == 1

    run.kill()

    eventually(lambda: all(map(is_gone, workers)))
    assert db.count("t") == 1
    assert "has not finished" in work.result("status")["error"]
    gate.open()
    work.cli("load")
    assert_whole(db)


@pytest.mark.parametrize("sent", [signal.SIGTERM, thorough(signal.SIGINT), "worker"])
@pytest.mark.spread
def test_a_stopped_run_cleans_up(db, work, gate, prepare, sent):
    prepare("merge")
    run = work.spawn("load", "--processes", 3, "--json")
    worker = gate.reached()
    workers = psutil.Process(run.pid).children()

    os.kill(*((worker, signal.SIGKILL) if sent == "worker" else (run.pid, sent)))

    outcome = work.finish(run, 1 if sent == "worker" else 128 + sent)
    assert ("worker process died" if sent == "worker" else "interrupted") in outcome.json["steps"][0]["error"]
    assert (db.count("t"), db.staged(), all(map(is_gone, workers))) == (1, [], True)


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
@pytest.mark.parametrize("is_freed", [True, thorough(False)])
def test_a_stop_waits_a_while_for_its_own_clean_up(db, work, gate, prepare, is_freed):
    prepare("merge")
    run = work.spawn("load", "--processes", 2)
    gate.reached()
    staged = db.staged()
    with closing(type(db)(db.url)) as reader:
        reader.run("BEGIN", f'LOCK TABLE "{staged[0]}" IN ACCESS SHARE MODE')
        run.terminate()
        dropping = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'DROP TABLE%'"
        eventually(lambda: db.rows(dropping))
        if is_freed:
            time.sleep(1)  # the stop is repeated twice a second
            reader.run("ROLLBACK")
        work.finish(run, 128 + signal.SIGTERM)
    assert (db.count("t"), db.staged()) == (1, [] if is_freed else staged)


def test_a_killed_run_leaves_the_old_file(work, gate, prepare):
    prepare("inc", ["file", "out/t.csv"])
    run = work.spawn("load", "--processes", 3)
    gate.reached()
    assert "another run" in work.fails("load", code=3)
    run.kill()
    run.wait()
    assert work.read("out/t.csv") == "id,n\n1,1\n"
    gate.open()
    work.cli("load")
    assert work.read("out/t.csv") == "id,n\n" + "".join(f"{n},{n}\n" for n in range(1, ROWS + 1))
    assert sorted(os.listdir(work.folder / "out")) == [".t.csv.popetl.json", "t.csv"]


@pytest.mark.parametrize("db", ["postgres", thorough("sqlite"), thorough("mysql")], indirect=True)
def test_a_second_run_exits_3_or_waits(db, work, gate, prepare):
    prepare("merge")
    first = work.spawn("load")
    gate.reached()
    assert "--wait" in work.fails("load", code=3)
    second = work.spawn("load", "--wait", 100, "--json")
    gate.open()
    work.finish(first)
    assert work.finish(second).json["steps"][0]["rows_written"] == 0
    assert_whole(db)


@pytest.mark.parametrize(("kind", "commits"), [("postgres", True), ("mysql", False)])
def test_a_kill_at_the_commit_leaves_rows_and_position_together(new_database, work, gate, prepare, kind, commits):
    work.connect(db=(db := new_database(kind)))
    prepare("inc")
    gate.open()
    with closing(Relay(db.url)) as relay:
        relay.cut(b"COMMIT", delivers=commits, then=lambda: run.kill())
        run = work.connect(db=relay.url).spawn("load", "--processes", 1)
        work.finish(run, -signal.SIGKILL)
        eventually(relay.is_idle)
    assert db.count("t") == (ROWS if commits else 1)
    work.connect(db=db).cli("load", "--processes", 1)
    assert_whole(db)


@pytest.mark.parametrize(("mode", "bad_row"), [("replace", 1), ("replace", 6000), ("inc", 6000)])
@pytest.mark.spread
def test_a_source_that_fails_shows_a_poller_only_the_old_rows(db, postgres, work, mode, bad_row):
    def offer(rows, bad_row=0):
        # Wide enough for a batch to be written before the bad row is read.
        values = f"id, repeat('x', 1000 + 0 / (id - {bad_row})) AS v"
        postgres.run(f"CREATE OR REPLACE VIEW s AS SELECT {values} FROM generate_series(1, {rows}) id")

    offer(1)
    work.steps({"source": ["postgres", "s"], "target": ["db", "t"], **MODES[mode]}).cli("load")
    offer(ROWS, bad_row)
    with polling(db) as seen:
        assert "division by zero" in work.fails("load")
    assert (seen, db.count("t"), db.staged()) == ({1}, 1, [])
    offer(ROWS)
    work.cli("load")
    assert_whole(db)


def test_workers_read_one_snapshot(postgres, work, gate, prepare):
    origin = prepare("replace", ["postgres", "t"], "postgres")
    run = work.spawn("load", "--processes", 3)
    gate.reached()
    origin.run("UPDATE s SET n = -1", "DELETE FROM s WHERE id > 9000")
    gate.open()
    work.finish(run)
    assert postgres.all("t") == [(n, n) for n in range(1, ROWS + 1)]


def test_sigterm_cancels_a_running_statement(postgres, work):
    postgres.make("t", "n integer")
    run = work.spawn("exec", "postgres", "INSERT INTO t VALUES (1); SELECT pg_sleep(600)")
    eventually(lambda: postgres.rows("SELECT 1 FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(600)'"))
    run.terminate()
    work.finish(run, 128 + signal.SIGTERM)
    assert postgres.count("t") == 0


# connectors/test_servers.py has wide rows from SQLite.
@pytest.mark.parametrize("kind", [thorough("sqlite"), "postgres", "mysql"])
def test_wide_rows_take_no_more_memory_when_there_are_more(new_database, work, kind):
    db = new_database(kind)
    db.make("s", "id integer PRIMARY KEY", [(n,) for n in range(700)])
    wide = "printf('%.*c', 1048576, 'x')" if kind == "sqlite" else "repeat('x', 1048576)"
    peaks = []
    for rows in (100, 400):
        query = ["db", f"SELECT id, {wide} AS v FROM s WHERE id < {rows}"]
        peaks.append(work.connect(db=db).steps({"query": query, "target": ["file", "out.csv.zst"]}).peak_mib("load"))
    assert peaks[1] < min(peaks[0] + 100, 300), peaks
