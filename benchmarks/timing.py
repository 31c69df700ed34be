"""Times whole processes, in turns."""

from __future__ import annotations

import math
import re
import statistics
import subprocess
import sys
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
    # It is given no empty table to fill.
    makes_table: bool = False
    is_native: bool = False
    failure: str = ""
    seconds: list[float] = field(default_factory=list)
    # Of its largest process.
    peak_mib: float = 0

    def __str__(self) -> str:
        return self.failure or f"{self.median:.2f} s{'*' * (len(self.seconds) == 1)}, {self.peak_mib:,.0f} MiB"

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


def race(
    contenders: Sequence[Contender],
    runs: int,
    prepare: Callable[[Contender], None],
    is_right: Callable[[Contender], bool],
    outrun: float = math.inf,
) -> None:
    """A peer that fails, or leaves other rows, is out of the race. For the first contender that ends it.

    One that takes `outrun` times as long as another of its kind is not run again.
    """
    for contender in (contender for _ in range(runs) for contender in contenders if not contender.failure):
        rivals = [c for c in contenders[1:] if c.seconds and not c.failure and c.is_native == contender.is_native]
        if contender in rivals and contender.median > outrun * min(rival.median for rival in rivals):
            continue
        prepare(contender)
        try:
            contender.run()
            contender.failure = "" if is_right(contender) else "left other rows"
        except subprocess.SubprocessError as error:
            print(error, file=sys.stderr)
            contender.failure = "failed"
        if contenders[0].failure:
            raise SystemExit(f"popetl {contenders[0].failure}")
