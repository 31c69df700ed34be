"""The connector of docs/new-connector.md, installed as its author would."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.workspace import ROOT, thorough

BASICS = "test_loads"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment in which it is installed."""
    source, site = tmp_path_factory.mktemp("purepg"), tmp_path_factory.mktemp("site")
    files = dict(re.findall(r"(?ms)^`([\w.]+)`:\n\n```\w+\n(.*?)^```", (ROOT / "docs/new-connector.md").read_text()))
    assert sum(text.count("\n") for text in files.values()) < 100
    for name, text in files.items():
        (site if name.endswith("_tests.py") else source).joinpath(name).write_text(text)
    install = ["pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", *install], check=True)
    return {**os.environ, "PYTHONPATH": str(site)}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("half", [BASICS, thorough(f"not {BASICS}")])
def test_it_passes_the_conformance_suite(installed, admin, half, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "tests/conformance", "--system", "purepg_tests:PurePg", "-k", half]
    environment = {**installed, "POPETL_TEST_POSTGRES_URL": admin("postgres").url}
    ran = subprocess.run([*command, "--basetemp", tmp_path], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-20_000:]


def test_a_misspelt_type_is_told_of_it(installed, work):
    work.connect(dw="purpg://user@127.0.0.1/db")
    assert "did you mean 'purepg'" in work.process("validate", code=2, env=installed).err
