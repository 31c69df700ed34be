"""One writer at a time for targets that are files. The system frees a dead process's lock."""

from __future__ import annotations

import errno
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from popetl.model.errors import Locked, StepError

# Another run may hold a new scratch lock for a moment, taking it for a dead one.
_SWEEP_SECONDS = 10
_SCRATCH_STEM = re.compile(r"popetl-scratch-[0-9a-f]{16}")
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CURE = "free some space, or set TMPDIR"


def require_lock(acquire: Callable[[], bool], label: str, grace: float = 0) -> None:
    """`grace` is how long the system may take to notice that the holder has died."""
    deadline = time.monotonic() + grace
    while not acquire():
        if time.monotonic() >= deadline:
            raise Locked(f"{label} is being written by another run; let it finish, or pass --wait SECONDS")
        time.sleep(0.05)


@contextmanager
def locked(path: Path, label: str, grace: float = 0) -> Iterator[None]:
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

    require_lock(acquire, label, grace)
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        os.close(held[0])


def scratch_path() -> Path:
    """For a `scratch_folder` that must be named before it is made."""
    try:
        return Path(tempfile.gettempdir(), f"popetl-scratch-{os.urandom(8).hex()}-files")
    except OSError as error:
        raise StepError(f"cannot make a temporary folder: {error.strerror}; {_CURE}") from None


@contextmanager
def scratch_folder(path: Path | None = None) -> Iterator[Path]:
    """A private temporary folder. Making one removes those that dead runs left."""
    folder = path or scratch_path()
    with ExitStack() as stack:
        try:
            _sweep_scratch(folder.parent)
            # The lock comes before its folder and goes after it, so a folder whose lock is free is a dead run's.
            lock = folder.with_name(f"{folder.name.rpartition('-')[0]}.lock")
            stack.enter_context(locked(lock, "a temporary folder", _SWEEP_SECONDS))
            folder.mkdir(mode=0o700)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        except OSError as error:
            raise StepError(f"cannot make a temporary folder: {error.strerror}; {_CURE}") from None
        yield folder


def _sweep_scratch(parent: Path) -> None:
    for stem in {found[0] for path in parent.glob("popetl-*") if (found := _SCRATCH_STEM.match(path.name))}:
        with suppress(StepError), locked(parent / f"{stem}.lock", "scratch"):
            for left in parent.glob(f"{stem}-*"):
                shutil.rmtree(left, ignore_errors=True)


@contextmanager
def explaining_a_full_disk() -> Iterator[None]:
    """For temporary files, wherever a step writes them. A target words its own failures."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        raise StepError(f"cannot write {error.filename or 'a temporary file'}: {error.strerror}; {_CURE}") from None


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
