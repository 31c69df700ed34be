"""Times whole processes, in turns."""

from __future__ import annotations

import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil


@dataclass
class Contender:
    name: str
    command: Sequence[str]
    seconds: list[float] = field(default_factory=list)
    # Of its largest process.
    peak_mib: float = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def run(self) -> None:
        with tempfile.TemporaryFile() as output:
            started = time.perf_counter()
            process = psutil.Popen(self.command, stdout=output, stderr=output)
            while True:
                self.peak_mib = max(self.peak_mib, _peak_mib(process))
                with suppress(psutil.TimeoutExpired):
                    code = process.wait(0.1)
                    break
            self.seconds.append(time.perf_counter() - started)
            if code:
                output.seek(0)
                raise subprocess.SubprocessError(f"{self.name} failed:\n{output.read().decode()}")


def _peak_mib(process: psutil.Process) -> float:
    peaks = [0]
    with suppress(psutil.Error, OSError):
        for member in (process, *process.children(recursive=True)):
            peaks += map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{member.pid}/status").read_text()))
    return max(peaks) / 1024


def race(contenders: Sequence[Contender], runs: int, prepare: Callable[[], None], check: Callable[[str], None]) -> None:
    for _ in range(runs):
        for contender in contenders:
            prepare()
            contender.run()
            check(contender.name)
