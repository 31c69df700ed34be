"""A glob gives each local file once, or says which it cannot reach."""

import glob
import os

import pytest

from popetl.connectors.file.globbing import files_matching
from popetl.model.errors import StepError
from tests.support.pipelines import LOAD, local, pipeline


@pytest.fixture(params=["source", "extract-local"])
def dw(request, work, new_database):
    work.connect(redshift=(database := new_database("sqlite")))
    for number, name in enumerate(("in/one.tsv", "in/may/two.tsv", "far/three.tsv"), 1):
        work.write(name, f"{number}\n")
    if request.param == "source":
        source = {"connection": "file", "object": "in/**/*.tsv", "header": False}
        work.steps({"source": source, "target": ["redshift", "t"]})
    else:
        pipeline(work, local("in"), LOAD)
    return database


def test_links_double_no_file_and_lose_none(work, dw):
    links = {"latest": "may", "a.tsv": "one.tsv", "far": "../far", "farther": "../far", "may/up": "..", "self": "."}
    for name, target in links.items():
        (work.folder / "in" / name).symlink_to(target)
    work.cli("run")
    assert dw.all("t") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("name", ["gone.tsv", "april"])
def test_a_dead_link_fails_the_step(work, dw, name):
    dw.make("t", "col_0 integer", [(0,)])
    (work.folder / "in" / name).symlink_to("unmounted")
    assert f"{name} links to unmounted, which does not exist" in work.fails("load")
    assert dw.all("t") == [(0,)]


def test_a_folder_that_cannot_be_listed_is_named(tmp_path, monkeypatch):
    # Root can list any folder.
    def listdir(path, real=os.listdir):
        if path.name in ("private", "lost+found"):
            raise PermissionError(13, "Permission denied", str(path))
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)
    (tmp_path / "lost+found").mkdir()
    assert files_matching(tmp_path, "**") == []
    (tmp_path / "private").mkdir()
    with pytest.raises(StepError, match="private: Permission denied"):
        files_matching(tmp_path, "**")


def test_without_links_it_names_files_as_python_does(tmp_path):
    for name in ("a.csv", ".h.csv", "b.txt", "d/a.csv", "d/e/b.csv", "d/.x/c.csv", "e.csv/a.csv", "[x]/a.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    patterns = "* ** **/*.csv **/a.csv d/** ./d/*.csv */*/? */ .* **/.x/* [[]x]/* d/../*.csv **/e/** no/* no d **.csv"
    for pattern in (*patterns.split(), f"{tmp_path}/d/**/*.csv"):
        names = glob.glob(pattern, root_dir=tmp_path, recursive=True)
        assert files_matching(tmp_path, pattern) == sorted(name for name in names if (tmp_path / name).is_file())
