"""A project folder, and the command line run on it."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest
from click.testing import CliRunner

from popetl.cli.commands import commands

ROOT = Path(__file__).parents[2]
POPETL = [sys.executable, "-m", "popetl"]


def public_data(name):
    """Public test data stays outside the repository; docs/testing.md says where it comes from."""
    folder = Path(os.environ.get("POPETL_TEST_DATA") or ROOT.parent / "shared" / "data", name)
    if not folder.exists():
        pytest.skip(f"{name} is not in POPETL_TEST_DATA")
    return folder


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)


class Workspace:
    """It always has the file connection "file", on its own folder."""

    def __init__(self, folder):
        self.folder = folder
        self.settings = {"connections": {"file": {"type": "file", "folder": "."}}, "include": ["*.steps.*"]}
        self.spawned = []
        # `verify` must pass for each step that `cli` has loaded.
        self.verifies = False
        self._databases = []
        folder.mkdir()

    def connect(self, **connections):
        self._databases += [given for given in connections.values() if hasattr(given, "release")]
        self.settings["connections"] |= {name: getattr(given, "url", given) for name, given in connections.items()}
        return self

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read(self, name):
        return (self.folder / name).read_bytes().decode()

    def steps(self, *steps, file="main"):
        self.write(f"{file}.steps.json", json.dumps(steps, indent=1))
        return self

    def _arguments(self, arguments):
        has_steps = any(self.folder.glob("*.steps.*"))
        self.write("popetl.json", json.dumps({**self.settings, **({} if has_steps else {"include": None})}))
        return [arguments[0], "-c", str(self.folder), *map(str, arguments[1:])]

    def cli(self, *arguments, code=0):
        """In this process, which is quick."""
        ran = CliRunner().invoke(commands, self._arguments(arguments), catch_exceptions=False)
        outcome = Outcome(ran.exit_code, ran.stdout, ran.stderr)
        assert "Traceback" not in outcome.text
        assert code is None or outcome.code == code, outcome.text
        if self.verifies and arguments[0] in ("load", "run") and "--dry-run" not in arguments:
            self._verify_loaded(outcome, arguments)
        return outcome

    def _verify_loaded(self, outcome, arguments):
        if outcome.code and "--json" not in arguments:
            return
        loads = outcome.json["steps"] if outcome.code else []
        failed = {step["name"] for step in loads if step["status"] != "success"}
        if outcome.code and len(failed) == len(loads):
            return
        flags = ["--append"] * ("--append" in arguments)
        flags += (
            part for pair in pairwise(arguments) if pair[0] in ("--param", "--source", "--target") for part in pair
        )
        steps = self.cli("verify", "--json", "--processes", 1, *flags, code=None).json["steps"]
        assert steps
        errors = [step["error"] for step in steps if step["status"] != "success" and step["name"] not in failed]
        assert not errors, "\n".join(errors)

    def result(self, *arguments, code=0):
        """The JSON result of the only step."""
        (step,) = self.cli(*arguments, "--json", code=code).json["steps"]
        return step

    def fails(self, *arguments, code=1):
        return self.cli(*arguments, code=code).err

    def spawn(self, *arguments, **options):
        for database in self._databases:
            database.release()
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        self.spawned.append(subprocess.Popen([*POPETL, *self._arguments(arguments)], **options))
        return self.spawned[-1]

    def process(self, *arguments, code=0, **options):
        """In a process of its own."""
        return self.finish(self.spawn(*arguments, **options), code)

    def peak_mib(self, *arguments):
        return self.measured(*arguments)[0]

    def measured(self, *arguments, code=0):
        """The peak in MiB, and the outcome. Polled, as what `wait4` gives includes the memory of this process."""
        process, peak = self.spawn(*arguments), 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.02)
        return peak / 1024, self.finish(process, code)

    def finish(self, process, code=0):
        out, err = process.communicate(timeout=200)
        assert "Traceback" not in out + err, err
        assert code is None or process.returncode == code, out + err
        return Outcome(process.returncode, out, err)

    def close(self):
        for process in self.spawned:
            with process:
                process.kill()


def thorough(*values, **options):
    """A test's parameters that run only under --thorough."""
    return pytest.param(*values, marks=pytest.mark.thorough, **options)
