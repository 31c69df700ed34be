import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from popetl.model.endpoints import Connection
from tests.support.gate import Gate
from tests.support.servers import free_port

ROWS = [(n, n) for n in range(3000)]
STEP = {"source": ["postgres", "s"], "target": ["mysql", "t"]}


@pytest.fixture
def flag(postgres, mysql, cluster, monkeypatch):
    monkeypatch.setenv("POPETL_SLICE_BYTES", "3000")
    postgres.make("s", "id integer, n integer", ROWS)
    return "--scheduler", cluster.scheduler_address


def test_a_worker_that_dies_loses_and_doubles_nothing(work, mysql, flag):
    gate = Gate(work)
    gate.close()
    run = work.steps({**STEP, "sttappend": {"n": {"f": "gate(2000)"}}}).spawn("load", *flag)
    worker = gate.reached()
    assert (worker != run.pid, mysql.count("t")) == (True, 0)
    os.kill(worker, signal.SIGKILL)
    gate.open()
    assert "on the cluster" in work.finish(run).out
    assert (mysql.all("t"), mysql.staged()) == (ROWS, [])


@pytest.mark.thorough
def test_a_cluster_that_loses_every_worker_leaves_the_old_rows(work, mysql, cluster, flag, monkeypatch):
    mysql.make("t", "id integer, n integer", [(-1, -1)])
    gate = Gate(work)
    gate.close()
    work.steps({**STEP, "sttappend": {"n": {"f": "gate(2000)"}}})
    monkeypatch.setattr("popetl.run.cluster._PATIENCE_SECONDS", 1)
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: gate.reached() and cluster.scale(0))
        assert "the cluster has lost its workers" in work.fails("load", *flag)
    gate.open()
    assert mysql.all("t") == [(-1, -1)]
    cluster.scale(2)
    cluster.wait_for_workers(2)
    work.cli("load", "--resume", *flag)
    assert (mysql.all("t"), mysql.staged()) == (ROWS, [])


def test_a_slice_that_runs_twice_counts_once(work, postgres, flag, monkeypatch):
    from popetl.run import cluster

    real = cluster._Crew.stream

    def twice(crew, job, parts):
        list(real(crew, job, parts[:2]))
        yield from real(crew, job, parts)

    monkeypatch.setattr(cluster._Crew, "stream", twice)
    assert work.steps({**STEP, "target": ["postgres", "t"]}).result("load", *flag)["rows_inserted"] == len(ROWS)
    assert postgres.all("t") == ROWS


def test_a_bad_value_on_a_worker_is_named(work, mysql, flag):
    error = work.steps({**STEP, "sttappend": {"n": {"t": "tinyint"}}}).fails("load", *flag)
    assert "column 'n', the row with id=128" in error
    assert mysql.tables() == []


def test_what_workers_cannot_write_is_loaded_here(work, flag):
    outcome = work.steps({**STEP, "target": ["file", "out.csv"]}).cli("load", *flag)
    assert "it runs on this machine, as file:out.csv takes one writer" in outcome.err
    assert work.read("out.csv").count("\n") == len(ROWS) + 1


def test_workers_on_other_machines_get_no_address_of_this_one(work, mysql, flag, monkeypatch):
    monkeypatch.setattr("popetl.run.cluster._hosts", lambda client: ["worker-1"])
    assert "cannot reach postgres:s" in work.steps(STEP).cli("load", *flag).err
    assert mysql.all("t") == ROWS


def test_a_missing_scheduler_is_named(work, flag):
    address = f"127.0.0.1:{free_port()}"
    assert f"cannot use the scheduler {address}" in work.steps(STEP).fails("load", "--scheduler", address)


def test_without_dask_the_extra_is_named(work, monkeypatch):
    monkeypatch.setattr("popetl.run.opening.find_spec", lambda name: None)
    work.write("s.csv", "id\n1\n")
    work.steps({"source": ["file", "s.csv"], "target": ["file", "t.csv"]})
    assert 'pip install ".[dask]"' in work.fails("load", "--scheduler", f"127.0.0.1:{free_port()}", code=2)


@pytest.mark.parametrize(
    ("connection", "is_reached"),
    [
        *(
            ({"type": "sql", "host": host}, False)
            for host in ("localhost,1433", "tcp:LOCALHOST", ".\\SQLEXPRESS", "::1")
        ),
        ({"type": "oracle", "options": {"dsn": "127.0.0.1:1521/erp"}}, False),
        ({"type": "oracle", "options": {"dsn": "//db1.example/erp"}}, True),
        ({"type": "postgres", "host": "localhost-2.example"}, True),
        ({"type": "postgres"}, False),
        ({"type": "file", "database": "s3://bucket"}, True),
    ],
)
def test_which_addresses_other_machines_reach(connection, is_reached):
    from popetl.run.cluster import DaskCluster

    remote = DaskCluster("tcp://scheduler.example:8786")
    assert remote.reaches(Connection("c", **connection)) == is_reached
