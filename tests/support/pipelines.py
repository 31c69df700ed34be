"""Pipeline files for tests."""

import json
import tempfile

import pytest

LOAD = {"type": "load-redshift", "table": "t"}


def pipeline(work, *steps, file="p", **keys):
    work.write(f"{file}.steps.json", json.dumps({"name": file, **keys, "steps": steps}, indent=1))
    return work


def local(path, **keys):
    return {"type": "extract-local", "path": path, **keys}


def command(line, **keys):
    return {"type": "transform", "command": line, **keys}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder of temporary files, here and in spawned runs."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
