"""One writer at a time for targets that are files. The system frees a dead process's lock."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from popetl.model.errors import Locked, StepError


def wait_for_lock(acquire: Callable[[], bool], label: str, wait: float) -> None:
    deadline = time.monotonic() + wait
    while not acquire():
        if time.monotonic() >= deadline:
            raise Locked(f"{label} is being written by another run; let it finish, or pass --wait SECONDS")
        time.sleep(0.05)


@contextmanager
def locked(path: Path, label: str, wait: float) -> Iterator[None]:
    held: list[int] = []

    def acquire() -> bool:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise StepError(f"{label}: cannot write in {path.parent}: {error.strerror}") from None
        with suppress(OSError):
            _lock(descriptor)
            # The last holder deletes the file, and a lock on a deleted file excludes nobody.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                held.append(descriptor)
                return True
        os.close(descriptor)
        return False

    wait_for_lock(acquire, label, wait)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        os.close(held[0])


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
