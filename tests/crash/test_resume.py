"""A load that is killed near its end, and resumed."""

import json

import pytest

from tests.support.gate import Gate
from tests.support.workspace import thorough

ROWS = 5000
ALL = [(n, n) for n in range(1, ROWS + 1)]


@pytest.fixture
def killed(work, new_database, monkeypatch):
    """Gives the source of a load into db:t that died at row 4,000. One old row is in the target."""
    monkeypatch.setenv("POPETL_SLICE_BYTES", "4000")

    def killed(kind, *flags, processes=1, **keys):
        gate, origin = Gate(work), new_database("sqlite" if kind == "file" else kind)
        origin.make("s", "id integer PRIMARY KEY, n integer", ALL[:1])
        source = ["file", "s.csv"] if kind == "file" else ["origin", "s"]
        work.write("s.csv", "id,n\n1,1\n")
        step = {"source": source, "target": ["db", "t"], "sttappend": {"n": {"f": "gate(4000)"}}, **keys}
        work.connect(origin=origin).steps(step).cli("load")
        origin.insert("s", ALL[1:])
        origin.run(*["ANALYZE s"] * (kind == "postgres"))
        work.write("s.csv", "id,n\n" + "".join(f"{n},{n}\n" for n, _ in ALL))
        gate.close()
        run = work.spawn("load", "--processes", processes, *flags)
        gate.reached()
        run.kill()
        run.wait()
        gate.open()
        return origin

    return killed


@pytest.mark.parametrize(
    ("db", "kind", "processes", "keys"),
    [
        ("mysql", "postgres", 1, {}),
        ("postgres", "file", 2, {"merge": {"keys": ["id"]}}),
        ("sqlite", "sqlite", 1, {"inc": ["id"], "merge": {}}),
        thorough("postgres", "postgres", 1, {"inc": ["id"]}),
    ],
    indirect=["db"],
)
def test_only_the_unfinished_slices_are_read(db, work, killed, kind, processes, keys):
    killed(kind, "--resume", processes=processes, **keys)
    assert db.all("t") == ALL[:1]
    # The other worker may have been anywhere.
    assert 0 < work.result("load", "--resume", "--wait", 20)["rows_read"] < ROWS * (0.3 if processes == 1 else 0.7)
    assert (db.all("t"), db.staged()) == (ALL, [])
    assert work.result("load", "--resume")["rows_read"] == (0 if "inc" in keys else ROWS)
    assert db.all("t") == ALL


@pytest.fixture
def target(work, postgres):
    work.connect(db=postgres)
    return postgres


def test_a_large_load_needs_no_foresight(target, work, killed, monkeypatch):
    monkeypatch.setenv("POPETL_SLICE_BYTES", "150")
    killed("file")
    assert work.result("load", "--resume")["rows_read"] < ROWS * 0.4
    assert (target.all("t"), target.staged()) == (ALL, [])


@pytest.mark.parametrize("kind", ["postgres", thorough("sqlite"), "file"])
def test_a_changed_source_starts_over(target, work, killed, kind):
    killed(kind, "--resume").run("UPDATE s SET n = 7 WHERE id = 2")
    work.write("s.csv", work.read("s.csv").replace("\n2,2\n", "\n2,7\n"))
    assert "starts over" in work.cli("load", "--resume").err
    assert (target.all("t"), target.staged()) == ([(1, 1), (2, 7), *ALL[2:]], [])


def test_a_column_that_was_made_anew_starts_over(target, work, killed):
    killed("postgres", "--resume").run("ALTER TABLE s DROP n, ADD n integer DEFAULT 7")
    assert "starts over" in work.cli("load", "--resume").err
    assert target.all("t") == [(n, 7) for n, _ in ALL]


def test_another_step_into_the_same_table_leaves_the_slices(target, work, killed):
    killed("postgres", "--resume", merge={})
    work.write("few.csv", "id,n\n1,1\n")
    work.steps(
        {"source": ["file", "few.csv"], "target": ["db", "t"], "merge": {}}, *json.loads(work.read("main.steps.json"))
    )
    few, many = work.cli("load", "--resume", "--json").json["steps"]
    assert (few["warnings"], many["rows_read"] < ROWS * 0.3) == ([], True)
    assert (target.all("t"), target.staged()) == (ALL, [])


@pytest.mark.parametrize("change", ["mapping", thorough("no flag"), "lost rows"])
def test_slices_that_cannot_be_trusted_are_dropped(target, work, killed, change):
    killed("postgres", "--resume")
    if change == "mapping":
        work.write("main.steps.json", work.read("main.steps.json").replace("gate(4000)", "gate(1)"))
    if change == "lost rows":
        target.run(f'TRUNCATE "{target.staged()[0]}"')
    assert work.result("load", *["--resume"] * (change != "no flag"))["rows_read"] == ROWS
    assert (target.all("t"), target.staged()) == (ALL, [])


@pytest.mark.parametrize(
    ("kind", "keys", "reason"),
    [
        ("mysql", {}, "cannot show that its rows are still the same"),
        ("postgres", {"source": ["origin", "s", "random() < 2"]}, "the time of the run"),
        thorough("postgres", {"source": ["origin", "s", "id IN (SELECT id FROM s)"]}, "may pick other rows"),
        ("postgres", {"seq": ["number"]}, "one writer"),
    ],
)
def test_it_says_why_it_cannot_resume(target, work, killed, kind, keys, reason):
    killed(kind, "--resume", **keys)
    assert reason in work.cli("load", "--resume", "--processes", 1).err
    assert (target.all("t", "id, n"), target.staged()) == (ALL, [])
