"""Where a file or a folder is kept. Readers and writers reach storage through this alone."""

from __future__ import annotations

import glob
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from popetl.connectors.file.globbing import files_matching
from popetl.connectors.filelock import locked
from popetl.connectors.replacing import put_in_place, write_whole
from popetl.model.endpoints import Connection
from popetl.model.errors import StepError

# FAT's, in nanoseconds.
_SLOWEST_TICK = 2 * 10**9


class Location(ABC):
    """Picklable, unless it is locked. `str` gives it as messages show it."""

    # The fewest bytes that are worth one read; 0 where any number is.
    least_read: ClassVar[int] = 0

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def child(self, name: str) -> Location: ...

    @property
    @abstractmethod
    def parent(self) -> Location: ...

    def resolved(self) -> Location:
        """What it is a link to."""
        return self

    @abstractmethod
    def check(self) -> None:
        """Raises a StepError unless it is a folder, or a load can make it one."""

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def size(self) -> int | None:
        """None if it is not a file."""

    @abstractmethod
    def mark(self) -> object:
        """Of the file as it was first opened. It changes whenever the content does."""

    def stamp(self) -> str:
        """The mark, if it can stand for the content on another day."""
        return str(self.mark() or "")

    @abstractmethod
    def matching(self, pattern: str) -> list[str]:
        """The files of this folder that a glob matches, in order."""

    def distinct(self, names: Sequence[str]) -> list[str]:
        """Where links give one of this folder's files several names: only its own, or else the first."""
        return list(names)

    @abstractmethod
    def open(self) -> AbstractContextManager[pa.NativeFile]:
        """To read, from any offset. Raises a StepError if it has changed since it was first opened."""

    @abstractmethod
    def get(self) -> bytes | None:
        """All of a small file; None if there is none."""

    @abstractmethod
    def put(self, content: bytes) -> None:
        """Replaces a small file, whole or not at all."""

    @abstractmethod
    def lock(self, label: str) -> AbstractContextManager[None]:
        """As `Target.lock`. The methods below are called under it."""

    def require_lock(self) -> None:  # noqa: B027
        """Raises a StepError if the lock may have passed to another run."""

    @abstractmethod
    def draft(self, load_id: str) -> Path:
        """The local file in which its next content is written."""

    def stale_drafts(self) -> list[Path]:
        return []

    @abstractmethod
    def publish(self, draft: Path, require_running: Callable[[], None]) -> None:
        """Gives it the draft's content, whole or not at all."""

    @abstractmethod
    def signs(self, draft: Path) -> dict[str, Any]:
        """What `has_changed` needs, taken before the draft is published."""

    @abstractmethod
    def has_changed(self, signs: Mapping[str, Any]) -> bool: ...


def folder_of(connection: Connection, options: Mapping[str, Any]) -> Location:
    if not (connection.database or "").startswith("s3://"):
        return LocalLocation(Path(connection.database or ""), connection.name)
    from popetl.connectors.file.bucket import Bucket

    return Bucket(connection, options).folder


class LocalLocation(Location):
    def __init__(self, path: Path, connection: str) -> None:
        self._path = path
        self._connection = connection
        # That of the file that was first opened, which every later read must meet.
        self._version: tuple[int, ...] = ()

    def __str__(self) -> str:
        return str(self._path)

    @property
    def name(self) -> str:
        return self._path.name

    def child(self, name: str) -> Location:
        return LocalLocation(self._path / name, self._connection)

    @property
    def parent(self) -> Location:
        return LocalLocation(self._path.parent, self._connection)

    def resolved(self) -> Location:
        return LocalLocation(self._path.resolve(), self._connection)

    def check(self) -> None:
        if not self._path.is_dir() and (self._path.exists() or not self._path.parent.is_dir()):
            raise StepError(f"cannot connect to {self._connection!r}: there is no folder {self}")

    def is_folder(self) -> bool:
        return self._path.is_dir()

    def size(self) -> int | None:
        return self._path.stat().st_size if self._path.is_file() else None

    def mark(self) -> object:
        return self._version

    def stamp(self) -> str:
        # A clock that ticks slowly could give the next change the same time.
        return super().stamp() if self._version and time.time_ns() - self._version[2] > _SLOWEST_TICK else ""

    def matching(self, pattern: str) -> list[str]:
        return files_matching(self._path, pattern)

    def distinct(self, names: Sequence[str]) -> list[str]:
        root, kept = self._path.resolve(), dict[Path, str]()
        for name in names:
            if (real := (root / name).resolve()) not in kept or real == root / name:
                kept[real] = name
        return sorted(kept.values())

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        with pa.OSFile(str(self._path)) as stream:
            self._require_unchanged()
            yield stream
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        status = self._path.stat()
        now = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        self._version = self._version or now
        # The last two also move with a new owner, or on another machine's mount.
        if now[:2] != self._version[:2]:
            raise StepError(f"{self} changed while it was being read; load it again")

    def get(self) -> bytes | None:
        return self._path.read_bytes() if self._path.exists() else None

    def put(self, content: bytes) -> None:
        write_whole(self._path, content)

    def _beside(self, suffix: str) -> Path:
        return self._path.with_name(f".{self.name}.{suffix}")

    def lock(self, label: str) -> AbstractContextManager[None]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return locked(self._beside("lock"), label)

    def draft(self, load_id: str) -> Path:
        return self._beside(f"{load_id}.tmp")

    def stale_drafts(self) -> list[Path]:
        return list(self._path.parent.glob(f".{glob.escape(self.name)}.{'?' * 32}.tmp"))

    def publish(self, draft: Path, require_running: Callable[[], None]) -> None:
        if self._path.is_file():
            shutil.copymode(self._path, draft)
        put_in_place(draft, self._path)

    def signs(self, draft: Path) -> dict[str, Any]:
        return {"file": draft.name}

    def has_changed(self, signs: Mapping[str, Any]) -> bool:
        return not self._path.with_name(signs["file"]).exists()
