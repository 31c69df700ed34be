"""popetl inside a Python program."""

import queue
import signal
import subprocess
import sys
import textwrap
import threading
from dataclasses import replace

import pytest

import popetl
from popetl import config, loader, loaderExecSp, mapper
from popetl.connectors.ahead import ahead
from popetl.run.pool import ProcessPool

STEP = {"source": ["file", "in.csv"], "target": ["dw", "t"]}


def test_a_plain_script_runs_twice_in_a_thread_and_leaves_nothing(work, postgres, small_slices):
    work.write("in.csv", "a\n" + "1234567\n" * 1000)
    script = f"""
        import logging, signal, threading
        from concurrent.futures import ThreadPoolExecutor
        import popetl, psutil

        def traces():
            own = psutil.Process()
            handlers = logging.root.handlers + logging.getLogger("popetl").handlers
            signals = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
            return own.children(), own.net_connections(), own.open_files(), handlers, signals, threading.enumerate()

        before = traces()
        project = popetl.Project(connections={{"dw": {postgres.url!r}, "file": "."}}, mappings=[{STEP!r}], processes=2)
        project.map()
        project.load()
        with ThreadPoolExecutor() as threads:
            result = threads.submit(project.load, append=True, targets=["t"]).result()
        project.exec("dw", ["DELETE FROM t WHERE a = $a"], params={{"a": 0}})
        assert traces() == before, traces()
        print(result.ok, result.steps[0].rows_written, project.status()[0].status)
    """
    ran = subprocess.run(
        [sys.executable, work.write("job.py", textwrap.dedent(script))], cwd=work.folder, capture_output=True, text=True
    )
    assert (ran.stdout, ran.stderr) == ("True 1000 success\n", "")
    assert postgres.count("t") == 2000


def test_failures_raise(work):
    project = popetl.Project(work.folder, connections={"dw": "sqlite:///dw.db", "file": "."}, mappings=[STEP])
    with pytest.raises(popetl.RunFailed, match="does not exist") as failure:
        project.load()
    assert (failure.value.result.ok, failure.value.result.steps[0].status) == (False, "error")
    with pytest.raises(popetl.ConfigError, match="did you mean 'processes'"):
        popetl.Project(work.folder, proceses=2).validate()


def test_a_stop_while_the_run_closes_still_tells_what_was_committed(work, sqlite, monkeypatch):
    monkeypatch.setattr(ProcessPool, "close", lambda _: signal.raise_signal(signal.SIGTERM))
    work.write("in.csv", "a\n1\n")
    step = work.connect(dw=sqlite).steps(STEP).result("load", code=128 + signal.SIGTERM)
    assert (step["status"], step["rows_written"], sqlite.all("t")) == ("success", 1, [(1,)])


@pytest.mark.parametrize(
    "code",
    [
        "weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)",
        "try: signal.raise_signal(signal.SIGTERM)\nexcept KeyboardInterrupt: raise ImportError",
    ],
    ids=["in a finalizer", "as a failed import"],
)
def test_a_stop_that_python_drops_or_disguises_still_stops(work, sqlite, code):
    work.write("in.csv", "a\n1\n")
    work.write("own.py", f"import signal, weakref\n{code}\n")
    work.settings["functions"] = ["own.py"]
    assert work.connect(dw=sqlite).steps(STEP).fails("load", code=128 + signal.SIGTERM).endswith("stopped by SIGTERM\n")
    assert (sqlite.tables(), sys.getprofile()) == ([], None)


def test_ctrl_c_in_a_wait_for_rows_ends_their_reader(monkeypatch):
    freed, closed = threading.Event(), threading.Event()

    def slow():
        try:
            yield freed.wait(60)
        finally:
            closed.set()

    class Interrupted(queue.Queue):
        def get(self, timeout=None):
            if timeout is None:
                raise KeyboardInterrupt
            return super().get(timeout=timeout)

    monkeypatch.setattr("popetl.connectors.ahead.Queue", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(ahead(slow(), 1, freed.set))
    assert closed.is_set()


@pytest.fixture
def classic(work, sqlite):
    before = vars(replace(config))
    config.DIR_DATA = str(work.folder)
    config.CONN_URL = {"sqlite": sqlite.path, "file": {"folder": str(work.folder), "delimiter": "|", "header": True}}
    yield
    vars(config).update(before)


def test_a_classic_job(work, sqlite, classic):
    step = {
        "src": ["file", "in.txt", "id >= $least"],
        "tar": ["sqlite", "stg"],
        "merge": ["dim", ["id"]],
        "seq": ["key"],
    }
    work.steps({**step, "col": {"id": "i", "name": "nv(9)"}}, {"src": ["file", "in.txt"], "tar": ["sqlite", "log"]})
    work.write("old.json", "not JSON")
    config.FILES_NOT_INCLUDE, config.QUERY_PARAMS, config.NUM_OF_PROCESSES = ["old.json"], {"$least": 1}, 2
    work.write("in.txt", "id|name\n0|none\n1|Ana\n")
    mapper.loadJson()
    loader.loading()
    work.write("in.txt", "id|name\n1|\n2|Bo\n")
    loader.loading(destList=["STG"])
    loader.loading(appendData=True, destList=["log"])
    assert (sqlite.all("dim"), sqlite.count("log")) == ([(1, 1, "Ana"), (2, 2, "Bo")], 4)

    script = work.write("add.sql", "INSERT INTO log VALUES ($id, 'second')")
    items = [(2, str(script), {"$id": 9}), ("INSERT INTO log VALUES ($id, 'first')", {"@id": 8}), ("DELETE FROM stg",)]
    loaderExecSp.execQuery("sqlite", sqlite.path, items)
    assert (sqlite.rows("SELECT * FROM log")[4:], sqlite.count("stg")) == ([(8, "first"), (9, "second")], 0)


def test_types_convert_with_no_connection():
    columns = [("a", "int unsigned"), ("b", "varchar(40)"), ("c", "datetime(3)"), ("d", "decimal(65,30)")]
    columns += ("e", "float(53)"), ("f", "[nvarchar](5)")
    assert mapper.sourceToTargetDataTypes("mysql", "postgres", columns) == [
        ("a", "bigint"),
        ("b", "varchar(40)"),
        ("c", "timestamp(3)"),
        ("d", "numeric(65,30)"),
        ("e", "double precision"),
        ("f", "varchar(5)"),
    ]
