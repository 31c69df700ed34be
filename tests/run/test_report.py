import json
import os
import random
import re
import shutil
import sqlite3
import time
from contextlib import closing
from itertools import combinations
from pathlib import Path

import pytest

import popetl
from popetl.run.ledger import Ledger
from tests.support.gate import Gate
from tests.support.reports import HOSTILE, Page, load, report, rows_of, run_hostile_project, text_of
from tests.support.workspace import ROOT


@pytest.fixture(autouse=True)
def rows(work, sqlite):
    work.write("in.csv", "id,amount\n1,1.50\n2,x\n3,3.25\n")


REJECTING = {"sttappend": {"amount": {"t": "decimal(5,2)"}}, "on_error": "reject"}


def ledger(work):
    return closing(sqlite3.connect(work.folder / ".popetl/ledger.db", isolation_level=None))


def failures(page):
    return [(text_of(card.find("h3")), text_of(card.find("pre"))) for card in page.root.iter("article")]


def test_a_project_that_never_ran_says_so(work, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (path,) = work.steps(load("a"), load("b")).cli("report", "--json").json["files"]
    page = Page(tmp_path / "popetl-report.html")
    assert Path(path) == tmp_path / "popetl-report.html" == popetl.Project(work.folder).report()
    assert (page.headline, list(page.sections)) == ("Nothing has run yet", ["graph", "steps"])
    assert not (work.folder / ".popetl").exists()
    work.cli("map")
    assert report(work).headline == "Nothing has been loaded yet"


def test_failures_come_first_and_go_once_they_are_mended(work):
    steps = load("fine"), [load("bad", checks={"min_rows": 4, "not_null": ["id"]}), load("after")]
    work.steps(*steps).cli("run", code=1)
    page = report(work)
    assert page.headline == "1 of 3 steps failed, 1 skipped"
    assert list(page.sections)[:3] == ["failures", "failed-checks", "last-run"]
    assert [name for name, _ in failures(page)] == ["bad", "after"]
    ((name, finding),) = rows_of(page.sections["failed-checks"])
    assert (name, finding.partition(":")[0]) == ("bad", "min_rows(4)")
    work.write("in.csv", work.read("in.csv") + "4,4\n")
    work.cli("load")
    page = report(work)
    assert (page.headline, next(iter(page.sections))) == ("All 3 steps succeeded", "last-run")
    runs = [(command, result, written) for _, command, result, _, written, _ in rows_of(page.sections["over-time"])]
    assert runs == [("load", "succeeded", "12"), ("run", "failed", "3")]
    assert report(work, "--target", "fine").headline == "1 step succeeded"


def test_a_difference_stands_until_the_next_load(work, sqlite):
    work.steps(load("t")).cli("load")
    sqlite.run("DELETE FROM t WHERE id = 2")
    work.fails("verify")
    page = report(work)
    assert "1 missing" in failures(page)[0][1]
    timelines = [text_of(run.find(".//b")) for run in page.sections["last-run"].iter("details")]
    assert timelines == ["popetl verify", "popetl load"]
    work.cli("load")
    assert failures(report(work)) == []


def test_a_killed_run_is_unfinished(work):
    gate = Gate(work)
    gate.close()
    process = work.steps(load("t", sttappend={"id": {"f": "gate(2)"}})).spawn("load")
    gate.reached()
    process.kill()
    assert report(work).headline == "1 step unfinished"


def test_a_success_does_not_hide_the_failure_of_a_step_like_it(work):
    queries = "SELECT nothing", "SELECT 1 AS a"
    work.steps(*({"query": ["sqlite", query], "target": ["sqlite", "t"], "mode": "append"} for query in queries))
    work.fails("load")
    assert report(work).headline == "1 of 2 steps failed"
    assert [step["status"] for step in work.cli("status", "--json").json["steps"]] == ["error", "success"]


def test_the_timeline_puts_each_step_after_the_one_it_waited_for(work, monkeypatch):
    add, pauses = Ledger._add, [0, 0.2, 0, 0]

    def slowly(*arguments, is_start):
        time.sleep(pauses.pop(0) if is_start else 0)  # as when another run holds the ledger
        add(*arguments, is_start=is_start)

    monkeypatch.setattr(Ledger, "_add", slowly)
    work.steps([load(name) for name in "abcd"]).cli("load")
    bars = [bar.get("style") for bar in report(work).sections["last-run"].iterfind(".//div[@class='track']/span")]
    starts, lengths = zip(*(map(float, re.findall(r"[\d.]+", bar)) for bar in bars), strict=True)
    ends = [start + length for start, length in zip(starts, lengths, strict=True)]
    assert (len(bars), starts[0], round(ends[-1])) == (4, 0, 100)
    assert all(start < middle < later for start, middle, later in zip(starts, ends, ends[1:], strict=False))
    assert all(later > (start + end) / 2 for start, end, later in zip(starts, ends, starts[1:], strict=False))


def test_a_plain_load_records_each_column_and_the_page_needs_no_database(work, postgres, monkeypatch):
    postgres.run("CREATE TABLE o (id integer, price numeric(8,2), note varchar(9))", "INSERT INTO o VALUES (7, 2, 'n')")
    entries = {"key": {"s": "id"}, "twice": {"c": "price * 2", "t": "decimal(9,2)"}, "note": {"f": "fR('n', 'salt')"}}
    step = {"source": ["postgres", "o"], "target": ["postgres", "t", "key > 0"], "stt": entries}
    work.steps(step | {"seq": ["n"], "inc": ["id"]}, load("from_file")).cli("load")
    work.connect(postgres="${NOT_SET_HERE}")
    page = report(work)
    assert rows_of(page.story("t")) == [
        ["n", "integer", "", "", "seq"],
        ["key", "integer", "id", "integer", ""],
        ["twice", "numeric(9,2)", "price", "numeric(8,2)", "price * 2"],
        ["note", "text", "note", "character varying(9)", "fR()"],
    ]
    assert rows_of(page.story("from_file"))[0][2:4] == ["id", "undeclared"]
    assert [row[2] for row in rows_of(page.sections["positions"])] == ["7"]
    assert "NOT_SET_HERE" in text_of(page.sections["graph"])


def test_steps_of_every_kind_are_drawn_and_their_columns_traced(work):
    work.write("tidy.sql", "SELECT 1")
    work.write(
        "rows.py", "import popetl\n@popetl.transform(outputs=['twice'])\ndef double(id: int) -> int: return 2 * id"
    )
    child = {
        "transform": "rows.py:double",
        "sttappend": {"parent": {"ref": ["p", {"id": "id"}]}},
        "after": ["tidy.sql"],
    }
    work.steps(load("p", id={"column": "key", "from": ["id"]}), load("c", **child))
    staging = [{"type": "extract-local", "path": "in.csv"}, {"type": "transform", "command": "true"}]
    work.write("z.steps.json", json.dumps({"name": "nightly", "steps": staging}))
    names = [step["name"] for step in work.cli("run", "--json").json["steps"]]
    page = report(work)
    assert (page.headline, list(map(text_of, page.sections["graph"].iter("li")))) == ("All 5 steps succeeded", names)
    made = {row[0]: (row[2], row[4]) for name in "pc" for row in rows_of(page.story(name)) if row[4]}
    assert made == {"key": ("id", "id"), "twice": ("twice", "rows.py:double"), "parent": ("id", "ref to p")}


@pytest.mark.parametrize("flag", ["--retry", "--discard"])
def test_rejects_are_shown_for_as_long_as_they_are_kept(work, flag):
    work.steps(load("t", inc=["id"], **REJECTING))
    for _ in range(2):
        work.cli("load")
        ((reason, _),) = rows_of(report(work).sections["rejects"])
        assert reason.startswith("line 3 of in.csv, column 'amount': the value 'x'")
    cured = {"amount": {"t": "decimal(5,2)", "f": "null_if('x')"}}
    work.steps(load("t", inc=["id"], on_error="reject", sttappend=cured)).cli("rejects", flag)
    assert "rejects" not in report(work).sections
    assert work.result("status")["command"] == "load"


def test_the_ledger_stays_bounded(work):
    work.write("in.csv", "id,amount\n" + "".join(f"{n},{'x' * 5000}\n" for n in range(50)))
    work.steps(load("t", **REJECTING)).cli("load")
    with ledger(work) as database:
        for table, rest in (("results", "command, at, result"), ("starts", "at")):
            copies = f"INSERT INTO {table} SELECT step, ?, {rest} FROM {table} LIMIT 1"
            database.executemany(copies, [(str(run),) for run in range(210)])
        work.cli("load")
        counts = [database.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in ("results", "starts", "notes")]
        assert counts == [200, 200, 2]
        assert database.execute("SELECT sum(length(note)) FROM notes").fetchone()[0] < 10_000
    page = report(work)
    assert (len(rows_of(page.sections["rejects"])), len(rows_of(page.sections["over-time"]))) == (20, 60)
    assert "50 rows set aside" in text_of(page.sections["rejects"])


def test_no_password_reaches_the_ledger_or_the_page(work):
    work.connect(far="postgresql://etl:dummy-s3cr3t@127.0.0.1/dw").write("in.csv", "id,amount\n1,dummy-s3cr3t\n")
    entries = {**REJECTING["sttappend"], "made": {"c": "'dummy-s3cr3t'"}}
    script = {"exec": ["sqlite", "CREATE USER someone PASSWORD 'dummy-s3cr3t'"]}
    work.steps(load("t", on_error="reject", sttappend=entries), script).cli("load", code=1)
    page = report(work)
    with ledger(work) as database:
        assert "dummy" not in page.source + "".join(database.iterdump())
    assert "***" in text_of(page.sections["rejects"])


def test_names_and_values_stay_text(work):
    run_hostile_project(work)
    page = report(work)
    assert not {element.tag for element in page.root.iter()} & {"script", "img"}
    assert {name for element in page.root.iter() for name in element.attrib if name.startswith(("on", "src"))} == set()
    for section in ("rejects", "last-run", "graph", "positions", "steps", "failed-checks"):
        assert HOSTILE in text_of(page.sections[section]), section
    assert "\\u202e\\x1bWWW" in text_of(page.sections["graph"])
    assert not re.search("[\u202e\x1b]", page.source)


@pytest.mark.parametrize("seed", range(5))
def test_any_graph_is_drawn_in_order_with_no_overlap(work, seed):
    chance = random.Random(seed)
    waits = {f"t{n}": [f"t{m}" for m in range(n) if chance.random() < seed / 25] for n in range(24)}
    steps = [load(name, **({"depends_on": before} if before else {})) for name, before in waits.items()]
    work.steps(*steps[:9]).steps(*steps[9:18], {"exec": ["sqlite", "SELECT 1"]}, *steps[18:], file="z")
    boxes = {box: [*map(float, re.findall(r"([\d.]+)px", box.get("style")))] for box in report(work).root.iter("ul")}
    lefts = {text_of(step): left for box, (left, _, _) in boxes.items() for step in box}
    assert sorted(lefts) == sorted([*waits, "SELECT 1"])
    assert all(lefts[other] < lefts[name] for name, before in waits.items() for other in before)
    assert lefts["t8"] < lefts["t9"] < lefts["SELECT 1"] < lefts["t18"]
    for (x, y, width), (other_x, other_y, _) in combinations(boxes.values(), 2):
        assert other_x > x + width or (other_x == x and other_y > y + 30)


def test_scripts_of_exec_stay_and_steps_that_left_the_project_go(work):
    work.steps(load("gone", "missing.csv")).fails("load")
    work.write("tidy.sql", "SELECT 1")
    work.cli("exec", "sqlite", "tidy.sql")
    work.steps(load("t")).cli("load")
    page = report(work)
    assert page.headline == "All 2 steps succeeded"
    assert "Last exec" in text_of(page.story("tidy.sql"))


def test_the_file_appears_whole_or_not_at_all(work, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    old = work.steps(load("t")).write("out/report.html", "old")
    old.chmod(0o600)
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        assert "No space left" in work.fails("report", "-o", old, code=2)
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]
    for wrong in (old.parent, old / "below.html", "-"):
        assert "name" in work.fails("report", "-o", wrong, code=2)
    (link := work.folder / "link.html").symlink_to(old)
    work.cli("report", "-o", link)
    assert (Page(old).headline, old.stat().st_mode & 0o777) == ("Nothing has run yet", 0o600)


def released(work, sample):
    shutil.copytree(ROOT / "tests/formats" / sample, work.folder, dirs_exist_ok=True)
    work.settings = json.loads(work.read("popetl.json"))
    (work.folder / ".popetl").mkdir()
    with ledger(work) as database:
        database.executescript(work.read("ledger.sql"))


def test_the_first_release_shares_the_ledger(work):
    released(work, "1")
    page = report(work)
    assert page.headline == "All 2 steps succeeded"
    assert [row[2:] for row in rows_of(page.sections["last-run"])] == [["996 ms", "3"], ["100 ms", "3"]]
    assert "only to a second" in text_of(page.sections["last-run"])
    assert rows_of(page.sections["positions"])[0][:3] == ["t", "at", "2026-01-01 10:00:00"]
    work.cli("load", "--target", "t")
    assert len(rows_of(report(work).sections["over-time"])) == 2
    with ledger(work) as database:
        # It refuses a newer version, a sixth column, and a result with a key that it does not know.
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        (_, _, _, _, old), *_, (_, _, _, _, new) = database.execute("SELECT * FROM results ORDER BY rowid")
    assert json.loads(new).keys() - json.loads(old).keys() == {"rows_missing", "rows_extra", "rows_changed", "checks"}


def test_released_notes_are_shown(work):
    released(work, "ledger-notes-1")
    page = report(work)
    assert rows_of(page.story("t"))[1][2:] == ["amount", "undeclared", "trim()"]
    assert "the value 'x'" in rows_of(page.sections["rejects"])[0][0]
    assert "only to a second" not in page.source
