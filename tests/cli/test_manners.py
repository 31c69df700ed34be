"""Under cron, in a terminal, and in a pipe."""

import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest

from popetl.cli.commands import commands
from tests.support.copying import cli


@pytest.fixture(autouse=True)
def project(work, sqlite):
    work.write("in.csv", "a\n" + "1234567\n" * 1000)
    work.steps({"source": ["file", "in.csv"], "target": ["sqlite", "[bold]価格"]})


def test_cron(work, sqlite, tmp_path):
    log = tmp_path / "run.log"
    for _ in range(2):
        bare = {"env": {"POPETL_SLICE_BYTES": "200"}, "cwd": "/", "stdin": subprocess.DEVNULL}
        assert work.process("run", "-q", "--log-file", log, **bare).text == ""
    assert log.read_text().count("1,000 rows read") == 2
    assert sqlite.count("[bold]価格") == 1000


def test_json_is_all_that_stdout_holds(work):
    document = work.process("run", "--json", "-v").json
    promised = {"name", "status", "rows_read", "rows_written", "rows_inserted", "rows_updated", "rows_rejected"}
    assert document["ok"] is True
    assert document["steps"][0].keys() >= promised | {"seconds", "error"}


def test_a_terminal_gets_bars_and_a_pipe_plain_lines(work):
    assert "\x1b" not in work.process("load").text
    own, theirs = pty.openpty()
    run = work.spawn("load", stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(own, "rb", 0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert run.wait() == 0
    assert "━" in shown.decode()
    assert "[bold]価格: 1,000 rows read" in shown.decode()


def test_the_bar_counts_rows_that_pass_through_undecoded(postgres, work):
    postgres.run(
        "CREATE TABLE s AS SELECT generate_series(1, 1234) AS id",
        "CREATE TABLE t (id int CHECK (pg_advisory_xact_lock(7) IS NOT NULL))",
        "SELECT pg_advisory_lock(7)",
    )
    work.steps({"source": ["postgres", "s"], "target": ["postgres", "t"]})
    own, theirs = pty.openpty()
    run = work.spawn("load", stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with open(own, "rb", 0) as terminal:
        while b"1,234 rows" not in shown:
            shown += terminal.read(4096)
        postgres.run("SELECT pg_advisory_unlock(7)")
        with suppress(OSError):
            terminal.readall()
    assert run.wait() == 0 and postgres.count("t") == 1234


def test_small_work_starts_no_worker_and_imports_no_driver(work):
    work.connect(unused="postgresql://127.0.0.1/none", idle="mysql://127.0.0.1/none").cli("validate")
    program = (
        "import sys, popetl\n"
        "sys.addaudithook(lambda event, _: event == 'subprocess.Popen' and print('started'))\n"
        "popetl.Project().run()\n"
        "print(*{'psycopg', 'mysql', 'duckdb', 'rich', 'yaml', 'sqlparse'} & set(sys.modules))"
    )
    environment = {**os.environ, "POPETL_CONFIG": str(work.folder)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "\n"


def test_each_help_has_an_example_that_parses():
    assert "Example: popetl init" in cli("--help").out
    for name, command in commands.commands.items():
        example = shlex.split(cli(name, "--help").out.partition("Example: ")[2].partition(">")[0])
        assert example[:2] == ["popetl", name]
        command.make_context(name, example[2:])
