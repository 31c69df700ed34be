"""`run --due`, with the clock moved and with real processes."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import popetl
from popetl.spec.schedules import read_schedule
from tests.support.gate import Gate
from tests.support.workspace import ROOT, thorough

APPEND = {"source": ["file", "in.csv"], "target": ["sqlite", "t"], "mode": "append"}
GATED = {**APPEND, "target": ["sqlite", "gated"], "sttappend": {"n": {"f": "gate(2)"}}}
# It fails until the table exists.
FRAGILE = {"exec": ["sqlite", "INSERT INTO later VALUES (1)"]}


def note(word):
    return {"exec": ["sqlite", f"INSERT INTO notes VALUES ('{word}')"]}


def pipeline(work, *steps, file="p", **keys):
    work.write(f"{file}.steps.json", json.dumps({"name": file, **keys, "steps": steps or [note(file)]}))


def stored(work):
    (path,) = work.folder.glob(".popetl/schedules/p.*.json")
    return path


def next_due(work):
    return {step["pipeline"]: step["next_due"] for step in work.cli("status", "--json").json["steps"]}


@pytest.fixture(autouse=True)
def project(work, sqlite):
    work.write("in.csv", "n\n1\n2\n")
    sqlite.run("CREATE TABLE notes (word TEXT)")


@pytest.fixture
def call(work, sqlite, time_machine):
    """At "DD HH:MM" of March 2026, UTC, on a machine in another zone. It gives what the pipelines have noted."""

    def at(moment, *flags, code=0):
        utc = datetime.fromisoformat(f"2026-03-{moment}").replace(tzinfo=UTC)
        time_machine.move_to(utc.astimezone(ZoneInfo("Asia/Kolkata")), tick=False)
        at.outcome = work.cli("run", "--due", *flags, code=code)
        words = [word for (word,) in sqlite.rows("SELECT word FROM notes ORDER BY rowid")]
        sqlite.run("DELETE FROM notes")
        return words

    return at


@pytest.mark.parametrize(
    ("frequency", "load_time", "calls", "due"),
    [
        # A * marks the calls that run it. The 2nd is a Monday.
        ("daily", "13:00", "02 12:59:59, 02 13:00*, 02 23:59, 03 12:59, 03 13:20*", "04T13:00"),
        ("Daily", None, "02 09:00*, 02 09:00, 06 09:00*, 06 09:01", "07T00:00"),
        ("daily", "23:55", "02 23:45, 03 00:00*, 03 00:15", "03T23:55"),
        ("daily", "13:00", "02 13:00*, 04 09:00*, 04 09:01, 04 13:00*", "05T13:00"),
        ("hourly", "01:30", "02 09:29, 02 09:30*, 02 10:29, 02 14:45*, 02 14:46", "02T15:30"),
        ("30 2 * * mon,fri", None, "03 09:00, 06 02:29, 06 02:30*, 08 02:30", "09T02:30"),
        ("*/15 * * * *", None, "02 09:07*, 02 09:14:59, 02 09:15*", "02T09:30"),
        ("one-time", "13:00", "02 09:00, 02 13:00*, 09 13:00", None),
        (None, "1:00", "02 09:00*, 03 09:00", None),
    ],
)
def test_it_runs_once_a_period(work, call, frequency, load_time, calls, due):
    pipeline(work, frequency=frequency, load_time=load_time)
    moments = calls.replace("*", "").split(", ")
    assert ", ".join(moment + "*" * len(call(moment)) for moment in moments) == calls
    assert next_due(work) == {"p": due and f"2026-03-{due}:00+00:00"}


def test_status_shows_when_each_is_due_and_stores_nothing(work, call, time_machine):
    work.write("a.steps.yaml", f"name: a\nfrequency: daily\nload_time: 13:00\nsteps: {json.dumps([note('a')])}\n")
    pipeline(work, file="b", frequency="one-time")
    time_machine.move_to("2026-03-02 09:00 +00:00")
    assert work.cli("status").out.splitlines()[-3:] == [
        "pipeline  schedule           next due (UTC)",
        "a         daily at 13:00     2026-03-02 13:00",
        "b         one-time at 00:00  now, since 2026-03-02 00:00",
    ]
    assert not (work.folder / ".popetl").exists()
    assert call("02 09:00", "-q") == ["b"]
    assert call.outcome.text == ""
    assert work.cli("status").out.endswith("never again\n")
    assert popetl.Project(work.folder).run(due=True).steps == []
    assert work.cli("run", "--due", "--json").json == {"ok": True, "steps": []}


def test_only_due_runs_count_and_they_run_only_what_has_a_schedule(work, call):
    work.connect(elsewhere="sqlite:///${NO_SUCH_VARIABLE}")
    work.steps(note("plain"), {**APPEND, "source": ["elsewhere", "t"]})
    pipeline(work, file="unscheduled")
    assert call("02 09:00") == []
    assert "nothing is ever due" in call.outcome.err
    pipeline(work, frequency="daily")
    work.cli("run", "--target", "p")
    assert call("02 09:00") == ["p", "p"]
    work.cli("run", "--target", "p")
    assert call("02 09:01") == ["p"]


def test_a_moved_time_does_not_run_it_twice_in_a_period(work, call):
    pipeline(work, frequency="daily", load_time="01:00")
    assert call("02 01:00") == ["p"]
    pipeline(work, frequency="daily", load_time="13:00")
    assert [call("02 13:00"), call("03 01:00"), call("03 13:00")] == [[], [], ["p"]]
    pipeline(work, frequency="hourly", load_time="00:30")
    assert [call("03 13:30"), call("03 14:30")] == [[], ["p"]]
    (work.folder / "p.steps.json").rename(work.folder / "moved.steps.json")
    assert call("03 14:31") == []


def test_a_clock_set_back_repeats_nothing_and_is_reported(work, call):
    pipeline(work, frequency="daily")
    assert [call("20 09:00"), call("02 09:00")] == [["p"], []]
    assert f"delete {stored(work)}" in call.outcome.err
    assert call("20 09:00") == []
    shutil.rmtree(work.folder / ".popetl")
    assert [call("02 09:00"), call("02 09:01")] == [["p"], []]


def test_a_failed_run_goes_on_where_it_stopped(work, sqlite, call):
    staged = [{"type": "extract-local", "path": "in.csv"}]
    load = {"type": "load-redshift", "connection": "sqlite", "table": "lines", "mode": "append"}
    pipeline(work, APPEND, *staged, note("first"), FRAGILE, load, note("last"), frequency="daily")
    sqlite.run("CREATE TABLE lines (line TEXT)")
    assert [call("02 09:00", code=1), call("02 09:01", code=1)] == [["first"], []]
    assert next_due(work) == {"p": "2026-03-02T00:00:00+00:00"}
    sqlite.run("CREATE TABLE later (n INT)")
    assert [call("02 09:02"), call("02 09:03")] == [["last"], []]
    assert [len(sqlite.all(table)) for table in ("t", "later", "lines")] == [2, 1, 3]
    assert call("03 09:00") == ["first", "last"]
    assert len(sqlite.all("t")) == 4


def test_an_edit_or_the_next_period_ends_a_failed_run(work, call):
    alike = [note("the same forty characters, " + end) for end in "ab"]
    pipeline(work, alike[0], FRAGILE, alike[1], frequency="daily")
    assert len(call("02 09:00", code=1)) == len(call("03 09:00", code=1)) == 1
    pipeline(work, alike[1], FRAGILE, frequency="daily")
    assert call("03 09:01", code=1) == ["the same forty characters, b"]
    pipeline(work, alike[1], frequency="daily")
    assert call("03 09:02") == []
    assert next_due(work) == {"p": "2026-03-04T00:00:00+00:00"}


@pytest.mark.parametrize("kind", ["sqlite", "file", thorough("postgres"), thorough("mysql"), thorough("mongo")])
def test_a_kill_just_after_a_commit_does_not_append_twice(work, call, new_database, kind):
    if kind != "file":
        work.connect(db=(db := new_database(kind)))
    pipeline(
        work, {**APPEND, "target": ["file", "t.csv"] if kind == "file" else ["db", "t"]}, FRAGILE, frequency="daily"
    )
    call("02 09:00", code=1)
    # What such a kill leaves.
    stored(work).write_text(json.dumps(json.loads(stored(work).read_text()) | {"finished": []}))
    for moment, rows in (("02 09:01", 2), ("03 09:00", 4)):
        call(moment, code=1)
        assert len(work.read("t.csv").split()[1:] if kind == "file" else db.all("t")) == rows


def test_a_failure_holds_up_only_the_pipelines_that_need_it(work, sqlite, call):
    pipeline(work, {"source": ["sqlite", "t"], "target": ["sqlite", "copy"]}, note("a"), file="a", frequency="daily")
    pipeline(work, FRAGILE, APPEND, note("b"), file="b", frequency="daily")
    pipeline(work, file="c", frequency="daily")
    assert call("02 09:00", code=1) == ["c"]
    assert "a: skipped, as it waits for b, which failed" in call.outcome.err
    sqlite.run("CREATE TABLE later (n INT)")
    assert call("02 09:01") == ["b", "a"]
    assert len(sqlite.all("copy")) == 2


def test_a_connection_matters_once_its_pipeline_is_due(work, call):
    work.connect(elsewhere="sqlite:///${NO_SUCH_VARIABLE}")
    pipeline(work, note("a"), {**APPEND, "source": ["elsewhere", "t"]}, file="a", frequency="daily", load_time="13:00")
    pipeline(work, frequency="hourly")
    assert [call("02 12:00"), call("02 13:00", code=1)] == [["p"], ["p"]]
    assert "NO_SUCH_VARIABLE" in call.outcome.err


def test_target_runs_a_part_and_leaves_the_rest_due(work, call):
    pipeline(work, {**note("one"), "name": "one"}, note("two"), frequency="daily")
    pipeline(work, file="q", frequency="daily")
    assert [call("02 09:00", "--target", name) for name in ("one", "one", "q")] == [["one"], [], ["q"]]
    assert call("02 09:01") == ["two"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:20], "is damaged"),
        (lambda text: text.replace("+00:00", ""), "is damaged"),
        (lambda text: '{"version": 2}', "Upgrade popetl"),
    ],
)
def test_a_record_that_cannot_be_read_fails_its_pipeline_alone(work, call, change, message):
    pipeline(work, frequency="daily")
    call("02 09:00")
    stored(work).write_text(change(stored(work).read_text()))
    pipeline(work, file="q", frequency="daily")
    assert call("03 09:00", code=1) == ["q"]
    assert message in call.outcome.err
    assert str(stored(work)) in work.fails("status", code=2)


def test_nothing_runs_that_cannot_be_recorded(work, call):
    pipeline(work, frequency="daily")
    work.settings["state_dir"] = "in.csv"
    assert call("02 09:00", code=1) == []
    assert 'set "state_dir"' in call.outcome.err


def test_calls_that_overlap_and_a_kill(work, sqlite):
    gate = Gate(work)
    gate.close()
    work.settings["processes"] = 1
    work.connect(other="sqlite:///other.db")
    pipeline(work, APPEND, {**GATED, "target": ["other", "gated"]}, note("a"), file="a", frequency="one-time")
    pipeline(work, {**note("b"), "depends_on": "gated"}, file="b", frequency="one-time")
    pipeline(work, file="c", frequency="one-time")
    first = work.spawn("run", "--due")
    gate.reached()
    second = work.process("run", "--due")
    assert "a: another call is running it" in second.out
    assert sqlite.all("notes") == [("c",)]
    first.kill()
    first.wait()
    gate.open()
    work.cli("run", "--due")
    assert sqlite.rows("SELECT word FROM notes ORDER BY rowid") == [("c",), ("a",), ("b",)]
    assert len(sqlite.all("t")) == 2


@pytest.mark.thorough
def test_calls_that_start_together_run_each_once(work, sqlite):
    for name in "abc":
        pipeline(work, {**APPEND, "target": ["sqlite", name]}, note(name), file=name, frequency="one-time")
    work.cli("validate")
    calls = [work.spawn("run", "--due", *flags) for flags in [()] * 3 + [("--wait", 100)]]
    for process in calls:
        work.finish(process)
    assert sqlite.all("notes") == [("a",), ("b",), ("c",)]
    assert [len(sqlite.all(name)) for name in "abc"] == [2, 2, 2]


@pytest.mark.parametrize(
    ("frequency", "load_time", "message"),
    [
        ("weekly", None, "one-time, hourly, daily, or a cron expression"),
        ("0 0 3 * * *", None, "five fields"),
        ("61 * * * *", None, "bad minute"),
        ("0 0 30 2 *", None, "bad day-of-month"),
        ("0 0 */31 * 1#5", None, "never comes"),
        ("0 3 * * *", "03:00", 'remove "load_time"'),
        ("daily", 780, 'such as "13:00"'),
        ("daily", "24:00", 'such as "13:00"'),
        (5, None, "must be text"),
    ],
)
def test_a_bad_schedule_is_explained(work, frequency, load_time, message):
    pipeline(work, frequency=frequency, load_time=load_time)
    error = work.fails("run", "--due", code=2)
    assert "p.steps.json:1" in error
    assert message in error


def test_any_cron_expression_is_refused_or_has_times_in_order():
    chance, accepted = random.Random(1), 0
    terms = ("* " * 30 + "1 7 12 0 59 */5 1-5 5-1 2/3 1,3 L 5L 1#2 mon Feb - , / # ? ٣ ² */0 L/2 1#2/2 1-L").split()
    for _ in range(600):
        try:
            schedule = read_schedule(" ".join(chance.choices(terms, k=5)), None)
        except ValueError as error:
            assert '"frequency"' in str(error) or "never comes" in str(error)
            continue
        accepted += 1
        now = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=30 * chance.randrange(2_000_000))
        latest = schedule.latest(now)
        following = schedule.after(latest)
        assert latest <= now < following == schedule.latest(following)
    assert accepted > 50


def test_a_released_record_goes_on(tmp_path, time_machine):
    folder = shutil.copytree(ROOT / "tests/formats/schedule-1", tmp_path / "released")
    project = popetl.Project(folder)
    time_machine.move_to("2026-03-02 14:00 +00:00")
    assert {step.pipeline: step.next_due for step in project.status()} == {
        "done": "2026-03-03T13:00:00+00:00",
        "failed": "2026-03-02T13:00:00+00:00",
        "waiting": "2026-03-02T23:00:00+00:00",
    }
    with closing(sqlite3.connect(folder / "dw.db")) as database:
        database.executescript((folder / "dw.sql").read_text() + "CREATE TABLE later (n INT);")
        assert [step.name for step in project.run(due=True).steps] == ["fragile"]
        assert database.execute("SELECT COUNT(*) FROM t").fetchall() == [(3,)]
