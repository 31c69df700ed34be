import json
import shutil
import signal
from contextlib import closing
from datetime import date
from textwrap import dedent

import psutil
import pytest

import popetl
from tests.support.systems.sqlite import Sqlite
from tests.support.workspace import ROOT, eventually, thorough

NOTING = "import os; print(os.path.basename(__file__), file=open('order.txt', 'a'))"


@pytest.fixture
def dw(work, sqlite):
    work.write("in.csv", "id,v\n1,a\n2,b\n")
    work.connect(db=sqlite)
    return sqlite


def load(table="t", source="in.csv", **keys):
    return {"source": ["file", source], "target": ["db", table], **keys}


def statuses(outcome):
    return {step["name"]: step["status"] for step in outcome.json["steps"]}


def failure(work):
    work.cli("validate")
    with pytest.raises(popetl.RunFailed) as raised:
        popetl.Project(work.folder).run()
    return str(raised.value)


def test_a_script_sees_its_model(work, dw):
    work.write(
        "see.py",
        "import dataclasses, json\n"
        "json.dump(dataclasses.asdict(context.current_model), open(context.params['into'], 'w'))",
    )
    checks = {"not_null": ["v"], "unique": [["id", "v"]], "min_rows": 1}
    meta = {"owner": "me", "fal": {"scripts": {"before": [["see.py", {"into": "before"}]]}}}
    after = [["see.py", {"into": "after"}]]
    work.steps(load(name="m", checks=checks, meta=meta, after=after, merge={"keys": ["id"]})).cli("run")
    tests = [("not_null", "v"), ("unique", "id, v"), ("min_rows", None)]
    for when, status, verdict, columns, response in (
        ("before", "skipped", "skipped", {}, None),
        ("after", "success", "pass", dw.types("t"), {"message": "MERGE 2", "code": "MERGE", "rows_affected": 2}),
    ):
        assert json.loads(work.read(when)) == {
            "name": "m",
            "status": status,
            "meta": {"owner": "me"},
            "tests": [{"name": name, "column": column, "status": verdict} for name, column in tests],
            "columns": {name: {"name": name, "data_type": spelling.upper()} for name, spelling in columns.items()},
            "adapter_response": response,
        }


def test_before_sees_the_checks_that_the_last_run_failed(work, dw):
    work.write("see.py", "m = context.current_model\nprint(m.status, m.adapter_response, *(t.status for t in m.tests))")
    work.steps(load(checks={"not_null": ["v"], "min_rows": 9}, before="see.py"))
    assert "skipped None skipped skipped" in work.cli("load", code=1).text
    assert "error None pass fail" in work.cli("load", code=1).text


def test_hooks_stand_around_their_mapping(work, dw):
    for name in ("a.py", "b.py", "c.py"):
        work.write(name, NOTING)
    work.write("mark.sql", "UPDATE t SET v = $v")
    work.steps(
        {"source": ["db", "t"], "target": ["db", "reader"]},
        load(before="a.py", after=["b.py", ["mark.sql", {"v": "marked"}]], meta={"fal": {"scripts": ["c.py"]}}),
    )
    names = ["t: before a.py", "t", "t: after b.py", "t: after mark.sql", "t: after c.py"]
    assert list(statuses(work.cli("run", "--json"))) == ["reader", *names]
    assert (work.read("order.txt").split(), dw.all("reader", "v")) == (["a.py", "b.py", "c.py"], [("marked",)] * 2)
    assert list(statuses(work.cli("status", "--json", "--target", "t"))) == names
    assert list(statuses(work.cli("validate", "--json", "--source", "in.csv"))) == names
    assert list(statuses(work.cli("map", "--json"))) == ["reader", "t"]


def test_a_failure_skips_what_comes_after_it(work, dw):
    work.write("no.py", "import sys\nprint('not today', file=sys.stderr)\nsys.exit(4)")
    work.write("never.py", NOTING)
    work.steps(load("a", before="no.py"), load("b", checks={"min_rows": 9}, after="never.py"), load("c"))
    outcome = work.cli("load", "--json", code=1)
    assert list(statuses(outcome).values()) == ["error", "skipped", "error", "skipped", "success"]
    assert outcome.json["steps"][0]["error"] == "no.py exited with status 4\nnot today"
    assert dw.tables() == ["c"]
    assert not (work.folder / "order.txt").exists()


def test_a_script_step_is_a_barrier_with_its_own_folder_and_output(work, dw):
    work.write("shared.py", "ROWS = 'id\\n'")
    work.write("jobs/helper.py", "def row(n): return f'{n}\\n'")
    script = """
        import email.message, os, sqlite3, subprocess, sys, helper, shared
        assert __name__ == "__main__" and context.current_model is None and sys.stdin.read() == ""
        (count,) = sqlite3.connect(context.params["db"]).execute("SELECT COUNT(*) FROM t").fetchone()
        unclosed = open("made.csv", "w")
        unclosed.write(shared.ROWS + helper.row(count * context.params["times"]))
        print("héllo"); os.write(1, b"raw\\n"); subprocess.run(["echo", "program"])
        sys.exit(0)
    """
    work.write("jobs/email.py", b"\xef\xbb\xbf" + dedent(script).replace("\n", "\r\n").encode())
    work.settings["params"] = {"times": 1, "db": dw.url.removeprefix("sqlite:///"), "unset": "${POPETL_UNSET}"}
    work.steps(load(), {"script": "jobs/email.py"}, load("u", "made.csv"))
    outcome = work.cli("run", "--json", "--param", "times=5")
    assert statuses(outcome) == dict.fromkeys(("t", "jobs/email.py", "u"), "success")
    assert "héllo\nraw\nprogram\n" in outcome.err
    assert dw.all("u") == [(10,)]


def test_a_script_among_sql_runs_at_its_priority_on_that_connection(work, dw):
    work.connect(other="sqlite:///other.db").steps(load()).cli("load")
    work.write("sql/1_make.sql", "CREATE TABLE log (n integer)")
    work.write("sql/_helpers.py", "SQL = 'INSERT INTO log VALUES (1)'\nassert __name__ != '__main__'")
    work.write("sql/2_fill.py", "import _helpers\nexecute_sql(_helpers.SQL)\nwrite_to_source(ref('t'), 'db', 'u')")
    work.write("sql/10_double.sql", "INSERT INTO log SELECT COUNT(*) FROM u")
    assert "2_fill.py" in work.cli("exec", "db", "sql", "--dry-run").out
    steps = work.cli("exec", "db", "sql", "--json").json["steps"]
    assert [(step["name"], step["rows_written"]) for step in steps][1] == ("sql/2_fill.py", 3)
    assert dw.all("log") == [(1,), (2,)]


@pytest.mark.parametrize("kind", ["duckdb", *map(thorough, ("sqlite", "postgres", "mysql", "mongo", "access"))])
def test_a_scripts_writes_are_all_or_nothing(work, new_database, kind):
    database = new_database(kind)
    work.write("in.csv", "id,v\n1,a\n2,b\n")
    script = """
        df = ref(context.current_model.name)
        write_to_model(df.assign(v=df.v.str.upper())[["id", "v"]])
        write_to_model(df.assign(v=["ok", "too long"])[["id", "v"]], dtype={"v": "varchar(3)"})
    """
    work.write("w.py", dedent(script))
    error = failure(work.connect(db=database).steps(load(after="w.py")))
    assert 'w.py", line 4' in error
    assert "'too long' is longer" in error
    assert database.all("t", "id, v") == [(1, "A"), (2, "B")]


@pytest.mark.parametrize("sent", [thorough(signal.SIGTERM), thorough(signal.SIGKILL)])
def test_a_stop_within_a_write_leaves_the_old_rows(work, postgres, sent):
    postgres.make("t", "n integer", [(0,)])
    postgres.run(
        "CREATE FUNCTION slow() RETURNS trigger AS $$ BEGIN PERFORM pg_sleep(600); END $$ LANGUAGE plpgsql",
        "CREATE TRIGGER slow AFTER INSERT ON t FOR EACH ROW WHEN (NEW.n = 2) EXECUTE FUNCTION slow()",
    )
    work.write("x.py", "import pyarrow as pa\nwrite_to_source(pa.table({'n': [1, 2]}), 'postgres', 't', 'overwrite')")
    run = work.steps({"script": "x.py"}).spawn("run")
    sleeping = "FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    eventually(lambda: postgres.rows(f"SELECT 1 {sleeping}"))
    run.send_signal(sent)
    work.finish(run, -sent if sent == signal.SIGKILL else 128 + sent)
    postgres.rows(f"SELECT pg_terminate_backend(pid) {sleeping}")
    assert postgres.all("t") == [(0,)]


def test_a_call_that_is_given_up_leaves_its_rows_to_no_other(work, postgres):
    script = f"""
        import contextlib, os, signal, threading, time, psycopg
        holder = psycopg.connect({postgres.url!r}, autocommit=True)
        holder.execute("SELECT pg_advisory_lock(1)")

        def give_up():
            while not holder.execute(waiting).fetchall():
                time.sleep(0.01)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
        with contextlib.suppress(KeyboardInterrupt):
            threading.Thread(target=give_up).start()
            execute_sql("SELECT 'first' AS v FROM pg_advisory_lock(1)", arrow=True)
        holder.close()
        print("got", execute_sql("SELECT 'second' AS v", arrow=True)["v"][0])
    """
    work.write("x.py", dedent(script))
    assert "got second" in work.steps({"script": "x.py"}).cli("run").text


def test_a_traceback_is_the_scripts_own_and_shows_no_password(work, dw, caplog):
    work.connect(far="postgresql://etl:s3cret-word@127.0.0.1/dw").steps({"script": "x.py"})
    work.write("x.py", "def inner():\n    raise KeyError('s3cret' + '-word')\nprint('is', 's3cret-word')\ninner()")
    with caplog.at_level("INFO", "popetl"):
        error = failure(work)
    assert [line.split("/")[-1] for line in error.splitlines() if line.startswith("  File")] == [
        'x.py", line 4, in <module>',
        'x.py", line 2, in inner',
    ]
    assert error.endswith("KeyError: '***'")
    assert "is ***" in caplog.text


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("import sys; sys.exit('no data')", "status 1\nno data"),
        ("import os; os.kill(os.getpid(), 9)", "killed by signal 9"),
        ("import enum\nclass M(enum.StrEnum): x = 'missing'\nref(M.x, arrow=True)", "there is no model 'missing'"),
        ("import multiprocessing as m\ndef f(): list_models()\nm.get_context('fork').Pool(1).apply(f)", "own process"),
    ],
)
def test_ways_to_fail(work, script, message):
    work.write("x.py", script)
    assert message in failure(work.steps({"script": "x.py"}))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"script": "bad.py"}, "bad.py:2: '(' was never closed"),
        (load("u", after="bad.py"), "bad.py:2"),
        ({"exec": ["db", "bad.py"]}, "bad.py:2"),
        ({"script": "utf16.py"}, "save it as UTF-8"),
        ({"script": "my file.py"}, "there is no script"),
        ({"script": "x.sql"}, '"exec" runs SQL'),
        (load("u", script="bad.py"), "make them two steps"),
        ({"exec": ["db", "x.sql"], "after": "x.sql"}, "make them two steps"),
        (load("u", before="DELETE FROM t"), ".py and .sql files"),
        (load(target=["file", "o.csv"], after="x.sql"), "runs no SQL"),
        (load("u", meta={"fal": {"scripts": {"afer": []}}}), "did you mean 'after'"),
    ],
)
def test_mistakes_are_reported_before_any_row_moves(work, dw, step, message):
    work.write("bad.py", "pass\nprint(")
    work.write("utf16.py", "pass".encode("utf-16"))
    work.write("x.sql", "SELECT 1")
    assert message in work.steps(load(), step).fails("run", code=2)
    assert dw.tables() == []


def test_scripts_of_one_priority_run_at_once(work, dw):
    for own, other in ("ab", "ba"):
        waiting = f"import os, time\nopen('{own}', 'w')\nwhile not os.path.exists('{other}'): time.sleep(0.01)\n"
        work.write(f"sql/1_{own}.py", waiting + f"execute_sql('CREATE TABLE {own} (n integer)', arrow=True)")
    work.cli("exec", "db", "sql", "--processes", 2)
    assert dw.tables() == ["a", "b"]


@pytest.mark.parametrize(
    ("sent", "handling"),
    [(signal.SIGINT, "raise"), thorough(signal.SIGTERM, "time.sleep(999)"), thorough(signal.SIGKILL, "raise")],
)
def test_a_stopped_run_leaves_no_process(work, sent, handling):
    script = f"""
        import subprocess, time
        subprocess.Popen(["sleep", "999"])
        try:
            open("started", "w")
            time.sleep(999)
        except KeyboardInterrupt:
            open("tidied", "w")
            {handling}
    """
    work.write("x.py", dedent(script))
    run = work.steps({"script": "x.py"}).spawn("run")
    eventually((work.folder / "started").exists)
    children = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(sent)
    work.finish(run, -sent if sent == signal.SIGKILL else 128 + sent)
    assert (len(children), (work.folder / "tidied").exists()) == (2, sent != signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_forecast_example(tmp_path):
    folder = shutil.copytree(ROOT / "examples/forecast", tmp_path / "f", ignore=shutil.ignore_patterns("*.db", ".*"))
    popetl.Project(folder).run(params={"days": 7})
    with closing(Sqlite(f"sqlite:///{folder}/warehouse.db")) as warehouse:
        rows = warehouse.all("sales_forecast")
    # The data was made as 400, 2 more each day, so much for each weekday, and noise of up to 8.
    expected = [400 + 2 * (84 + n) + extra for n, extra in enumerate((0, 10, 20, 30, 80, 150, -100))]
    assert [revenue for _, revenue in rows] == pytest.approx(expected, abs=8)
    assert date.fromisoformat(rows[0][0]) == date(2026, 3, 30)
