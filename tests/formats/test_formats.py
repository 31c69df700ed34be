"""Each numbered folder is a project as a release left it. It is never changed, and must always go on."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import popetl


@pytest.mark.parametrize("sample", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def test_a_released_format_opens(sample, tmp_path):
    folder = shutil.copytree(sample, tmp_path / "project")
    (folder / ".popetl").mkdir()
    for dump, path in (("dw.sql", "dw.db"), ("ledger.sql", ".popetl/ledger.db")):
        with closing(sqlite3.connect(folder / path)) as database:
            database.executescript((folder / dump).read_text())
    project = popetl.Project(folder)

    assert [(step.rows_written, step.position) for step in project.status()] == [(3, "2026-01-01 10:00:00")] * 2
    with (folder / "in.csv").open("a") as rows:
        rows.write("4,4.25,2026-01-01 10:00:00\n")
    assert [step.rows_written for step in project.load().steps] == [1, 1]
    assert (folder / "out.csv").read_text().endswith("\n4,4,4,4.25,2026-01-01 10:00:00\n")


def test_released_rejects_are_shown_and_tried_again(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("rejects-1"), tmp_path / "project")
    project, steps = popetl.Project(folder), folder / "steps.json"
    with closing(sqlite3.connect(folder / "dw.db")) as database:
        database.executescript((folder / "dw.sql").read_text() + "DROP TRIGGER no_parents;")
        assert [reject["stage"] for reject in project.rejects().steps[0].rejects] == ["read", "convert", "store"]
        cure = """"sttappend": {"amount": {"f": "null_if('n/a')"}}, "inc":"""
        steps.write_text(steps.read_text().replace('"inc":', cure))
        assert [reject["text"] for reject in project.rejects(retry=True).steps[0].rejects] == ["4,4"]
        retried = database.execute("SELECT * FROM t WHERE id IN (2, 3) ORDER BY id").fetchall()
    assert retried == [(2, None, None, None), (3, 3.25, 7, b"\0\xff")]


def restored(sample, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name(sample), tmp_path / "project")
    with closing(sqlite3.connect(folder / "dw.db")) as database:
        database.executescript((folder / "dw.sql").read_text())
    return folder


def test_released_ids_are_made_again_and_known_by_their_columns(tmp_path):
    steps = restored("ids-1", tmp_path) / "steps.json"
    assert [(step.rows_read, step.rows_written) for step in popetl.Project(steps.parent).load().steps] == [(2, 0)]
    steps.write_text(steps.read_text().replace('["code", "day"]', '["code"]'))
    with pytest.raises(popetl.RunFailed, match="from"):
        popetl.Project(steps.parent).load()


def test_released_inputs_are_still_known(tmp_path):
    folder = restored("inputs-1", tmp_path)
    (folder / "in/c.csv").write_text("id,v\n9,new\n")
    assert [step.rows_read for step in popetl.Project(folder).load().steps] == [1, 1]
