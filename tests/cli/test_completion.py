"""What Tab offers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from popetl.cli.commands import commands
from tests.support.workspace import thorough


@pytest.fixture(autouse=True)
def project(work, monkeypatch):
    work.connect(dw="sqlite:///dw.db", erp="postgresql://etl:${NO_SUCH_VARIABLE}@127.0.0.1/erp")
    work.steps(
        [{"SRC": ["erp", "sales.orders"], "tar": {"connection": "dw", "object": "orders"}, "name": "Open"}],
        {"query": ["dw", "x.sql"], "target": ["file", "$(touch ran) .csv"]},
        {"exec": ["dw", "VACUUM"], "name": "tidy"},
    )
    work.write("nightly.steps.yaml", "steps: [{type: extract-local, path: x, name: fetch}]")
    work.cli("validate", code=None)
    work.write("broken.steps.json", "[{")
    work.write("excluded.json", '[{"name": "other"}]')
    monkeypatch.setenv("POPETL_CONFIG", str(work.folder))


def offered(line):
    env = {"_POPETL_COMPLETE": "bash_complete", "COMP_WORDS": f"popetl {line}", "COMP_CWORD": str(line.count(" ") + 1)}
    ran = CliRunner().invoke(commands, env=env, prog_name="popetl", catch_exceptions=False)
    assert ran.stderr == ""
    return " ".join(item.removeprefix("plain,") for item in ran.stdout.split())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("s", "schema status"),
        ("run --du", "--due"),
        ("run --target ", "Open dw fetch file nightly.steps orders tidy"),
        ("rejects o", "Open orders"),
        ("load --source ", "dw erp sales.orders"),
        ("exec ", "dw erp file"),
        ("exec dw ", "file,"),
        ("run -c ", "dir,"),
        ("run -c nowhere --target ", ""),
    ],
)
def test_commands_flags_and_names(line, expected):
    assert offered(line) == expected


def test_it_runs_none_of_the_projects_code(work):
    work.write("code.py", f"open({str(work.folder / 'ran')!r}, 'w')")
    work.write("popetl.json", '{"functions": "code.py"}')
    work.steps({"source": ["python", "code.py:rows"], "target": ["dw", "t"], "transform": "code.py:parse"})
    assert offered("run --target t") == "t"
    assert not (work.folder / "ran").exists()


SESSIONS = {
    "bash": 'eval "$(_POPETL_COMPLETE=bash_source popetl)"; COMP_WORDS=(popetl run --target or); COMP_CWORD=3; '
    '_popetl_completion popetl; echo "${COMPREPLY[@]}"',
    # Outside its line editor, zsh has no compadd.
    "zsh": 'compdef() { }; compadd() { print $completions }; eval "$(_POPETL_COMPLETE=zsh_source popetl)"; '
    "words=(popetl run --target or); CURRENT=4; _popetl_completion",
    "fish": "_POPETL_COMPLETE=fish_source popetl | source; complete --do-complete 'popetl run --target or'",
}


@pytest.mark.parametrize("shell", ["bash", thorough("zsh"), thorough("fish")])
def test_in_a_real_shell(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "HOME": str(tmp_path)}
    ran = subprocess.run([shell, "-c", SESSIONS[shell]], env=env, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("orders\n", "")
