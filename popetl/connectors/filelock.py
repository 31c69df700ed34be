"""One writer at a time for targets that are files. The system frees a dead process's lock."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from popetl.model.errors import Locked, StepError


def require_lock(acquire: Callable[[], bool], label: str, grace: float = 0) -> None:
    """`grace` is how long the system may take to notice that the holder has died."""
    deadline = time.monotonic() + grace
    while not acquire():
        if time.monotonic() >= deadline:
            raise Locked(f"{label} is being written by another run; let it finish, or pass --wait SECONDS")
        time.sleep(0.05)


@contextmanager
def locked(path: Path, label: str) -> Iterator[None]:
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

    require_lock(acquire, label)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        os.close(held[0])


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder. Making one removes those that dead runs left."""
    for lock in Path(tempfile.gettempdir()).glob("popetl-scratch-*/held"):
        with suppress(StepError), locked(lock, "scratch"):
            shutil.rmtree(lock.parent, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="popetl-scratch-") as name, locked(Path(name, "new"), name):
        yield Path(name, "new").rename(Path(name, "held")).parent


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
