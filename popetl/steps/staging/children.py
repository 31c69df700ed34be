"""Users' programs as child processes, none of which outlives its step."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import quote

from popetl.model.errors import Interrupted, StepError
from popetl.steps.context import RunContext

# It leads the children's process group. Its input closes however this process ends, kill -9 included.
_KEEPER = ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -9 0"]
_POLL_SECONDS = 0.1
_SHOWN_BYTES, _SHOWN_LINES = 4000, 20
Stream = IO[bytes] | int | None


@dataclass(frozen=True)
class Site:
    """Where programs run. Picklable, if `is_stopped` is."""

    folder: Path
    # The variables that hold a password.
    hidden: frozenset[str]
    is_stopped: Callable[[], bool]

    @classmethod
    def of(cls, context: RunContext) -> Site:
        secrets = {secret for connection in context.project.connections for secret in connection.secrets}
        return cls(context.settings.folder, frozenset(_holding(secrets)), context.stopped.is_set)


def _holding(secrets: Iterable[str]) -> Iterator[str]:
    """Alone, or within a URL or a list of settings. A password such as "postgres" must not cost a program its PATH."""
    for secret in secrets:
        spellings = "|".join(map(re.escape, (secret, quote(secret, safe=""), secret.replace("}", "}}"))))
        delimited = re.compile(rf"""(?:\A|[:=])[\s{{"']*(?:{spellings})(?:\Z|[@;,&}}\s"'])""")
        yield from (name for name, value in os.environ.items() if delimited.search(value))


@dataclass(frozen=True)
class Child:
    label: str
    process: subprocess.Popen[bytes]
    # What it has printed, other than its data.
    log: IO[bytes]

    def last_words(self) -> str:
        start = self.log.seek(max(self.log.seek(0, os.SEEK_END) - _SHOWN_BYTES, 0))
        lines = self.log.read().decode(errors="backslashreplace").rstrip().splitlines()
        return "".join(f"\n  {line}" for line in (lines[bool(start) :] or lines)[-_SHOWN_LINES:])

    def wait(self, *also_fine: int) -> None:
        if (status := self.process.wait()) in (0, *also_fine):
            return
        ending = f"ended with status {status}" if status > 0 else f"was ended by signal {-status}"
        said = self.last_words()
        raise StepError(f"{self.label} {ending}" + (f"; its output ends:{said}" if said else ", and printed nothing"))


@dataclass(frozen=True)
class Children:
    site: Site
    group: int
    stack: ExitStack

    def start(
        self,
        label: str,
        words: Sequence[str],
        variables: Mapping[str, str],
        stdin: Stream = subprocess.DEVNULL,
        stdout: Stream = None,
    ) -> Child:
        """By default its output goes to its log."""
        log = self.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        environment = {name: value for name, value in os.environ.items() if name not in self.site.hidden}
        try:
            process = subprocess.Popen(
                words,
                stdin=stdin,
                stdout=stdout or log,
                stderr=log,
                cwd=self.site.folder,
                env=environment | dict(variables),
                process_group=self.group,
            )
        except OSError as error:
            raise StepError(f"cannot start {label}: {error.strerror}") from None
        return Child(label, self.stack.enter_context(process), log)


@contextmanager
def supervised(site: Site) -> Iterator[Children]:
    """When the block ends or the run stops, so do the children and all that they have started."""
    ended = threading.Event()

    def kill() -> None:
        with suppress(OSError):
            os.killpg(keeper.pid, signal.SIGKILL)

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            if site.is_stopped():
                kill()

    if site.is_stopped():
        raise Interrupted
    with ExitStack() as stack:
        quiet = subprocess.DEVNULL
        keeper = subprocess.Popen(_KEEPER, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}, process_group=0)
        stack.enter_context(keeper)
        watcher = threading.Thread(target=watch, name="popetl-watcher", daemon=True)
        watcher.start()
        try:
            yield Children(site, keeper.pid, stack)
        finally:
            ended.set()
            watcher.join()
            kill()
