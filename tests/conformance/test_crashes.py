"""A real process, held in mid-load while another starts, and then killed."""

import pytest

from tests.support.gate import Gate
from tests.support.workspace import thorough

ROWS = 600


@pytest.mark.parametrize(
    "keys",
    [
        thorough({}, id="replace"),
        thorough({"inc": ["id"]}, id="inc"),
        pytest.param({"merge": {"keys": ["id"]}, "inc": ["id"]}, id="merge"),
    ],
)
def test_one_writer_at_a_time_and_a_killed_one_changes_nothing(db, work, sqlite, keys, monkeypatch):
    monkeypatch.setenv("POPETL_SLICE_BYTES", "2000")
    gate = Gate(work)
    sqlite.make("s", "id integer PRIMARY KEY, n integer", [(1, 1)])
    step = {"source": ["sqlite", "s"], "target": ["db", "t"], "sttappend": {"n": {"f": "gate(500)"}}}
    work.steps({**step, **keys}).cli("load")
    sqlite.insert("s", [(n, n) for n in range(2, ROWS + 1)])
    gate.close()

    run = work.spawn("load", "--processes", 2)
    gate.reached()
    assert "--wait" in work.fails("load", code=3)
    run.kill()
    run.wait()

    assert db.all("t") == [(1, 1)]
    gate.open()
    monkeypatch.setattr("popetl.connectors.mongo.lease.LEASE_SECONDS", 1.5)
    work.cli("load", "--processes", 1, "--wait", 100)
    assert (db.all("t"), db.staged()) == ([(n, n) for n in range(1, ROWS + 1)], [])
