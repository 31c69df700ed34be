"""The file on disk: read whole, and changed by renaming a new copy into place."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msaccessdb.create import create
from pyopenvba.access._pages import (
    ACE_SIGNATURE,
    JET4_SIGNATURE,
    OFFSET_ENCODING_KEY,
    OFFSET_PASSWORD,
    OFFSET_VERSION,
    VERSION_JET3,
    DatabaseHeader,
    toggle_definition_mask,
)
from pyopenvba.access_read import AccessError

from popetl.connectors.access import jet3
from popetl.connectors.access.database import Database
from popetl.connectors.access.relationships import require_parents
from popetl.connectors.filelock import locked
from popetl.connectors.replacing import put_in_place
from popetl.model.errors import Locked, StepError

MOST_BYTES = 512 << 20
TOO_LARGE = f"popetl holds an Access file in memory, and takes {MOST_BYTES >> 20} MiB at most"
# Bytes that are not what they should be lead a parser to any of these.
_DAMAGE = (struct.error, LookupError, ValueError, TypeError, ArithmeticError, RecursionError, StopIteration)


class AccessFile:
    def __init__(self, path: Path, pulse: Callable[[], None]) -> None:
        # Renaming onto a link would replace the link.
        self.path = Path(os.path.realpath(path))
        self._pulse = pulse
        self._new = self.path.with_name(f".{self.path.name}.new")
        self._database: Database | None = None
        self._version: tuple[int, ...] | None = None
        self._is_locked = False

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except AccessError as error:
            raise StepError(f"{self.path.name}: {error}") from None
        except OSError as error:
            raise StepError(f"{self.path}: {error.strerror}") from None
        except _DAMAGE as error:
            raise StepError(
                f"{self.path.name} seems damaged ({type(error).__name__}: {error}); run Compact and Repair in Access"
            ) from None

    def _version_on_disk(self) -> tuple[int, ...] | None:
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    def current(self) -> Database | None:
        """As the file is now. None if there is no file."""
        with self.translating():
            version = self._version_on_disk()
            if version != self._version:
                self.forget()
                self._database, self._version = self._read() if version else None, version
        return self._database

    def forget(self) -> None:
        self._database = self._version = None

    def _read(self) -> Database:
        with self.path.open("rb") as file:
            before = os.fstat(file.fileno())
            is_jet3 = self._check_header(file.read(jet3.PAGE_SIZE))
            if before.st_size > MOST_BYTES:
                raise StepError(f"{self.path} has {before.st_size >> 20} MiB; {TOO_LARGE}")
            file.seek(0)
            data = file.read()
            if os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns:
                raise Locked(f"{self.path.name} is being changed by another program; run again when it is done")
        try:
            database = (jet3.Jet3Database if is_jet3 else Database)(data, self._pulse)
            database.table("MSysObjects")
        except AccessError as error:
            raise StepError(f"{self.path} is damaged: {error}") from None
        return database

    def _check_header(self, head: bytes) -> bool:
        """True for Access 97."""
        if not head:
            raise StepError(f"{self.path} is empty, so it is no Access database; a load makes one if there is no file")
        if head[4:20] not in (ACE_SIGNATURE, JET4_SIGNATURE) or len(head) < jet3.PAGE_SIZE:
            raise StepError(f"{self.path} is not an Access database")
        is_jet3, plain = head[OFFSET_VERSION] == VERSION_JET3, toggle_definition_mask(head)
        password = plain[OFFSET_PASSWORD:][:20] if is_jet3 else DatabaseHeader.from_page(head).password
        if any(password) or any(plain[OFFSET_ENCODING_KEY:][:4]):
            raise StepError(f"{self.path} is encrypted or has a password; in Access, save a copy without")
        return is_jet3

    def users(self) -> Path | None:
        """The file that Access keeps beside a database while anyone has it open."""
        beside = self.path.with_suffix(".laccdb" if self.path.suffix.lower().startswith(".acc") else ".ldb")
        return next((path for path in (beside, beside.with_suffix(beside.suffix.upper())) if path.exists()), None)

    def _require_closed(self) -> None:
        if users := self.users():
            raise Locked(f"{self.path.name} is open in Access; close it there, or if nobody has it, delete {users}")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """One for all its tables, as a change replaces the whole file."""
        if self._is_locked:
            yield
            return
        with locked(self.path.with_name(f".{self.path.name}.lock"), self.path.name), ExitStack() as stack:
            self._require_closed()
            with self.translating():
                self._new.unlink(missing_ok=True)
            self.forget()
            self._is_locked = True
            stack.callback(setattr, self, "_is_locked", False)
            yield

    def draft(self) -> Database:
        """A copy to change, under the lock."""
        database = self.current()
        if isinstance(database, jet3.Jet3Database):
            raise StepError(f"{self.path.name} is an Access 97 file, which popetl only reads; write to a new file")
        if database and not os.access(self.path, os.W_OK):
            raise StepError(f"{self.path} is read-only")
        if database:
            with self.translating():
                database.require_sound_free_list()
            return database.copy()
        if self.path.suffix.lower() not in (".accdb", ".mdb"):
            raise StepError(f"cannot create {self.path}: its name must end in .accdb or .mdb")
        with self.translating(), TemporaryDirectory() as folder:
            blank = Path(folder, f"blank{self.path.suffix}")
            create(str(blank))  # type: ignore[no-untyped-call]
            return Database(blank.read_bytes(), self._pulse)

    def save(self, draft: Database) -> None:
        with self.translating():
            require_parents(draft)
            data = draft.content
            if len(data) > MOST_BYTES:
                raise AccessError(f"it would grow too large: {TOO_LARGE}")
            try:
                self._write(data)
                put_in_place(self._new, self.path, self._require_unchanged)
            finally:
                self._new.unlink(missing_ok=True)
        self.forget()

    def _require_unchanged(self) -> None:
        self._require_closed()
        if self._version_on_disk() != self._version:
            raise Locked(f"another program changed {self.path.name} meanwhile, so this run did not; run again")

    def _write(self, data: bytes) -> None:
        with self._new.open("wb") as file:
            if self._version:
                old = self.path.stat()
                self._new.chmod(old.st_mode)
                # Only root can give a file away, and Windows has no such call.
                for owner in (-1, old.st_uid) if hasattr(os, "chown") else ():
                    with suppress(OSError):
                        os.chown(self._new, owner, old.st_gid)
            file.write(data)

    @contextmanager
    def editing(self) -> Iterator[Database]:
        with self.lock():
            draft = self.draft()
            with self.translating():
                yield draft
            self.save(draft)
