"""`"inc": "inputs"`."""

import json
import os

import pytest

from tests.support.gate import Gate
from tests.support.workspace import thorough

KEY = {"merge": {"keys": ["id"]}}
EXTRACT = "import json, pathlib\ndef rows(path: pathlib.Path):\n return json.loads(path.read_text())"
TRANSFORM = """
import pathlib, popetl

@popetl.transform(outputs=["w"])
def scale(id: int) -> int:
    with pathlib.Path(__file__).with_name("calls").open("a") as calls:
        calls.write(str(id))
    return id * {}
"""


def files(work, pattern="*.csv", target="sqlite", **keys):
    return work.steps({"source": ["file", f"in/{pattern}"], "target": [target, "t"], "inc": "inputs", **keys})


def put(work, name, *rows):
    return work.write(f"in/{name}.csv", "".join(f"{row}\n" for row in ("id,v", *rows)))


def extract_step(path="rows", **keys):
    return {"source": ["python", "x.py:rows", {"path": path}], "target": ["sqlite", "t"], "inc": "inputs", **keys}


def read(work, *flags):
    return work.result("run", *flags)["rows_read"]


def extracting(work, *rows, path="rows"):
    work.write("x.py", EXTRACT)
    work.write(path, json.dumps([dict(zip(("id", "v", "more"), row, strict=False)) for row in rows]))
    return work


def test_each_file_is_loaded_once(work, db):
    files(work, target="db").verifies = True
    first = put(work, "a", "1,x", "2,y")
    work.write("in/later.csv", "")
    assert [read(work), read(work)] == [2, 0]
    os.utime(first, (1, 1))
    put(work, "later", "3,z")
    assert read(work) == 1
    first.unlink()
    assert read(work) == 0
    put(work, "a", "1,x", "2,y")
    assert read(work) == 0
    assert db.all("t") == [(1, "x"), (2, "y"), (3, "z")]


def test_a_changed_file_needs_a_key(work, sqlite):
    files(work)
    put(work, "a", "1,x")
    put(work, "b", "2,y")
    read(work)
    put(work, "a", "1,z")
    assert "in/a.csv has changed since it was loaded, and with no key" in work.fails("run")
    assert read(work, "--full-refresh") == 2
    assert sqlite.all("t") == [(1, "z"), (2, "y")]
    put(work, "a", "1,x")
    assert read(files(work, **KEY)) == 1
    assert sqlite.all("t") == [(1, "x"), (2, "y")]


def test_an_old_file_is_not_read_and_a_change_that_keeps_its_time_is(work, sqlite, monkeypatch):
    monkeypatch.setattr("popetl.connectors.file.location._SLOWEST_TICK", -(10**9))
    path = put(files(work, **KEY), "a", "1,x")
    read(work)
    with monkeypatch.context() as unreadable:
        unreadable.setattr("popetl.connectors.file.source._content", lambda file: 1 / 0)
        assert read(work) == 0
    before = path.stat()
    os.utime(put(work, "a", "1,y"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(work) == 1


def test_a_renamed_file_is_not_doubled_in_silence(work, sqlite):
    path = put(files(work), "a", "1,x")
    read(work)
    path.rename(path.with_name("b.csv"))
    assert "in/b.csv is loaded as a new file" in work.cli("load").err


@pytest.mark.parametrize("sql", ["DELETE FROM t", "DROP TABLE t"])
def test_an_emptied_target_starts_again_for_each_step(work, sqlite, sql):
    extracting(extracting(work, [1], path="a"), [1], [2], path="b").steps(extract_step("a"), extract_step("b"))
    for before in ("SELECT 1", "SELECT 1", sql):
        sqlite.run(before)
        work.cli("load")
        assert sqlite.all("t") == [(1,), (1,), (2,)]
    work.cli("load", "--full-refresh")
    assert sqlite.count("t") == 3


def test_rows_of_unknown_origin_are_not_added_to(work, sqlite):
    sqlite.make("t", "id int, v text", [(1, "x")])
    put(files(work), "a", "1,x")
    assert "has rows, but no position" in work.fails("load")
    read(work, "--full-refresh")
    assert "the stored position is a list of inputs" in files(work, inc=["id"]).fails("load")
    read(work, "--full-refresh")
    assert "was loaded by the column 'id'" in files(work).fails("load")


def test_a_failed_load_has_seen_nothing(work, sqlite):
    put(files(work, checks={"unique": [["id"]]}), "a", "1,x")
    read(work)
    put(work, "b", "2,y")
    bad = put(work, "c", "1,z")
    work.fails("load")
    bad.unlink()
    assert read(work) == 1


@pytest.mark.parametrize("is_extract", [False, thorough(True)])
def test_a_killed_load_has_seen_nothing(work, postgres, is_extract):
    gate, keys = Gate(work), {"target": ["postgres", "t"], "sttappend": {"id": {"t": "int", "f": "gate(3)"}}}
    work.steps(extract_step(**keys) if is_extract else {"source": ["file", "in/*.csv"], "inc": "inputs", **keys})
    put(extracting(work, [1, "x"]), "a", "1,x")
    read(work)
    put(extracting(work, [1, "x"], [2, "y"], [3, "z"]), "b", "2,y")
    put(work, "c", "3,z")
    gate.close()
    run = work.spawn("load")
    gate.reached()
    run.kill()
    run.communicate()
    gate.open()
    assert [read(work, "--wait", 10), read(work)] == [2, 0]
    assert postgres.all("t") == [(1, "x"), (2, "y"), (3, "z")]


def test_rows_with_no_key_are_counted(work, sqlite):
    work.steps(extract_step()).verifies = True
    assert read(extracting(work, [1, "x"], [1, "x"], [2, None])) == 3
    assert read(extracting(work, [2, None], [1, "x"], [1, "x"], [1, "x"])) == 1
    assert read(extracting(work)) == 0
    assert read(extracting(work, *[[1, "x"]] * 3, [2])) == 0
    assert "1 new row is added, and may be other versions" in extracting(work, [2, "y"]).cli("load").err
    assert sqlite.count("t") == 5


def test_a_new_column_neither_doubles_rows_nor_hides_later_ones(work, sqlite):
    read(extracting(work, [1, "x"], [2, "y"]).steps(extract_step()))
    said = extracting(work, [1, "x", "a"], [1, "x"], [2, "y", "b"]).cli("run").err
    assert "1 row is taken as loaded, as only new columns such as 'more'" in said
    assert read(extracting(work, [2, "y", "c"], [1, "x", "a"])) == 1
    assert read(extracting(work, [1, "x"])) == 0
    assert sqlite.all("t") == [(1, "x", "a"), (1, "x", None), (2, "y", "c"), (2, "y", None)]


def test_a_row_is_the_same_in_any_company(work, sqlite):
    known = "{'f': 2.0, 't': datetime(2026, 1, 1, 1, 1, 1, 500000), 'd': Decimal('1.50'), 's': '1.10'}"
    other = "{'f': 2, 't': date(2026, 1, 1), 'd': 3, 's': None}"
    work.steps({**extract_step(), "source": ["python", "x.py:rows"]})
    for rows, new in (
        (f"[{known}]", 1),
        (f"[{other}, {known}]", 1),
        (f"pyarrow.Table.from_pylist([{known}])", 0),
        (f"[{known} | {{'s': '1.1'}}]", 1),
    ):
        work.write("x.py", f"import pyarrow\nfrom datetime import *\nfrom decimal import *\ndef rows(): return {rows}")
        assert read(work) == new


def test_a_row_that_changes_back_is_merged_again(work, sqlite):
    work.steps(extract_step(**KEY))
    assert [read(extracting(work, [1, v], [2, "same"])) for v in "xxyx"] == [2, 0, 1, 1]
    assert sqlite.all("t") == [(1, "x"), (2, "same")]


@pytest.mark.parametrize("keys", [{}, {"id": {"column": "uid", "from": ["id"]}}, thorough(KEY)])
def test_only_new_inputs_are_transformed_until_the_transform_changes(work, sqlite, keys):
    work.steps(extract_step(transform="steps.py:scale", **keys)).write("steps.py", TRANSFORM.format(10))
    read(extracting(work, [1]))
    work.write("steps.py", TRANSFORM.format("10  # a remark"))
    assert read(extracting(work, [1], [2])) == 1
    assert work.read("calls").count("1") == 1
    work.write("steps.py", TRANSFORM.format(20))
    if keys:
        assert work.result("run")["rows_updated"] == 2
    else:
        assert "the transform has changed" in work.fails("run")
        read(work, "--full-refresh")
    assert (read(work), sqlite.all("t", "id, w")) == (0, [(1, 20), (2, 40)])


def test_a_changed_transform_merges_every_file_again(work, sqlite):
    put(work, "a", "1,x")
    put(work, "b", "2,y")
    for factor, rows in ((10, 2), (10, 0), (20, 2), (20, 0)):
        files(work, transform="steps.py:scale", **KEY).write("steps.py", TRANSFORM.format(factor))
        assert read(work) == rows
    assert sqlite.all("t", "id, w") == [(1, 20), (2, 40)]


def test_rejects_stay_until_they_are_retried(work, sqlite):
    put(files(work, on_error="reject", columns={"id": "int", "v": "int"}), "a", "1,1", "2,n/a")
    assert [work.result("load")["rows_rejected"] for _ in range(2)] == [1, 0]
    files(work, on_error="reject", stt={"id": {"t": "int"}, "v": {"t": "int", "f": "null_if('n/a')"}})
    assert work.result("rejects", "--retry")["rejects"] == []
    assert (read(work), sqlite.all("t")) == (0, [(1, 1), (2, None)])


@pytest.mark.thorough
def test_objects_in_a_bucket_are_inputs(work, sqlite, bucket):
    work.connect(s3=bucket.connection("etl")).steps({**extract_step(**KEY), "source": ["s3", "*.csv"]})
    for name, row, new in (("a", "1,x", 1), ("a", "1,x", 0), ("b", "2,y", 1), ("a", "1,z", 1)):
        bucket.put(f"etl/{name}.csv", f"id,v\n{row}\n".encode())
        assert read(work) == new
    assert sqlite.all("t") == [(1, "z"), (2, "y")]


def test_a_file_target_keeps_them_in_its_manifest(work):
    put(work, "a", "1,x")
    work.steps({"source": ["file", "in/*.csv"], "target": ["file", "out.csv"], "inc": "inputs"}).cli("load")
    put(work, "b", "2,y")
    assert [read(work), read(work)] == [1, 0]
    assert work.read("out.csv") == "id,v\n1,x\n2,y\n"
    assert json.loads(work.read(".out.csv.popetl.json"))["version"] == 3


def test_too_many_inputs_and_tables_are_refused(work, sqlite, monkeypatch):
    monkeypatch.setattr("popetl.steps.loader.inputs.MOST_INPUTS", 2)
    read(extracting(work, [1], [2]).steps(extract_step()))
    assert "remembers 2 rows at most" in extracting(work, [3]).fails("load")
    assert read(work.steps(extract_step(**KEY))) == 1
    work.steps({**extract_step(), "source": ["sqlite", "other"]})
    assert "is for files and extracts" in work.fails("load", code=2)
