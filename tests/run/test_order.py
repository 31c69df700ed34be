import sqlite3
from contextlib import closing

import pytest


@pytest.fixture(autouse=True)
def rows(work):
    work.write("in.csv", "a\n1\n")


def load(table, source="in.csv", **keys):
    return {"source": ["file", source], "target": ["db", table], **keys}


def statuses(outcome):
    return {step["name"]: step["status"] for step in outcome.json["steps"]}


def test_a_failure_skips_only_those_that_wait_for_it(work, db):
    work.steps(
        [load("bad", "missing.csv"), load("chained")],
        {"query": ["db", "SELECT * FROM fine JOIN bad USING (a)"], "target": ["db", "reader"]},
        load("dependent", depends_on="reader"),
        load("fine"),
    ).steps(load("later_file"), file="z")
    outcome = work.cli("run", "--json", code=1)
    assert statuses(outcome) == {
        "bad": "error",
        **dict.fromkeys(("chained", "reader", "dependent"), "skipped"),
        **dict.fromkeys(("fine", "later_file"), "success"),
    }
    assert (outcome.json["ok"], db.tables()) == (False, ["fine", "later_file"])


def test_a_reader_waits_for_its_writer_in_any_file(work, db):
    work.steps({"source": ["db", "First"], "target": ["db", "second"]}, file="a").steps(load("first"), file="b").cli(
        "run"
    )
    assert db.all("second") == [(1,)]


def test_an_exec_step_divides_those_before_it_from_those_after(work, db):
    work.steps(
        load("raw"),
        {"name": "build", "esql": ["db", [["CREATE TABLE built AS SELECT a + $n AS a FROM raw", {"n": 4}]]]},
        {"source": ["db", "built"], "target": ["db", "mart"]},
    ).cli("run")
    assert db.all("mart") == [(5,)]
    assert statuses(work.cli("load", "--json", code=1)) == {"raw": "success", "build": "error", "mart": "skipped"}


def test_steps_that_share_a_target_run_in_order(work, db):
    work.steps(load("t"), load("t", mode="append"), load("t", mode="append"))
    for _ in range(2):
        work.cli("run", "--processes", 4)
        assert db.count("t") == 3


def test_many_steps_share_one_database(work, db):
    work.steps(*(load(f"t{n}", inc=["a"]) for n in range(12))).cli("run", "--processes", 6)
    assert [db.count(f"t{n}") for n in range(12)] == [1] * 12


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--target", "ORD*"], ["orders", "order_lines"]),
        (["--target", "orders", "--target", "people"], ["orders", "people"]),
        (["--source", "other.csv"], ["people"]),
        (["--source", "file", "--target", "orders"], ["orders"]),
    ],
)
def test_source_and_target_pick_steps(work, sqlite, flags, names):
    work.write("other.csv", "a\n2\n")
    work.connect(db=sqlite).steps([load("orders"), load("order_lines"), load("people", "other.csv")])
    assert list(statuses(work.cli("load", "--json", *flags))) == names


def test_status_keeps_the_position_through_a_failure(work, sqlite):
    work.connect(db=sqlite).steps(load("t", inc=["a"]))
    assert "never run" in work.cli("status").out
    work.cli("load")
    status = work.result("status")
    assert (status["status"], status["rows_written"], status["position"]) == ("success", 1, "1")
    work.write("in.csv", "a\nx\n")
    work.fails("load")
    work.cli("map", code=None)
    status = work.result("status")
    assert (status["status"], status["position"]) == ("error", "1")
    assert "'x'" in work.cli("status").out


def test_a_newer_ledger_is_refused_and_a_damaged_one_is_no_obstacle(work, sqlite):
    work.connect(db=sqlite).steps(load("t")).cli("load")
    with closing(sqlite3.connect(work.folder / ".popetl/ledger.db")) as ledger:
        ledger.execute("PRAGMA user_version = 2")
    for command in ("load", "status"):
        assert "newer popetl" in work.fails(command, code=2)
    work.write(".popetl/ledger.db", "damaged" * 100)
    assert "not recorded" in work.cli("load").err
    assert "cannot be read" in work.fails("status", code=2)


def test_a_table_is_one_with_or_without_its_schema(work, db):
    qualified = {"sqlite": "main", "postgres": "public"}.get(db.kind) or db.name
    work.steps(load("t"), load(f"{qualified}.T"))
    assert "would replace" in work.fails("validate", code=2)


def test_a_dry_run_passes_a_query_on_a_table_that_it_did_not_make(work, db):
    query = {"query": ["db", "SELECT a FROM t"], "target": ["db", "u"]}
    work.steps(load("t"), query, {"source": ["db", "u"], "target": ["db", "v"]})
    assert work.cli("map", "--dry-run").out.count("known only once") == 2
