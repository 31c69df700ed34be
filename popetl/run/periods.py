"""How far each scheduled pipeline has come, as `run --due` stores it."""

from __future__ import annotations

import hashlib
import json
import re
import threading
import uuid
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from popetl.connectors.filelock import locked
from popetl.connectors.replacing import write_whole
from popetl.model.errors import StepError
from popetl.model.state import require_known_version
from popetl.spec.steps import Pipeline

_VERSION = 1


@dataclass(frozen=True)
class _Versioned:
    version: int


@dataclass(frozen=True)
class _Stored(_Versioned):
    pipeline: str
    # When a call first met it. Its times count from then.
    seen: datetime
    # The time for which its latest run was begun.
    period: datetime | None = None
    # That run's id, which every try at it shares.
    run: str = ""
    is_done: bool = False
    # Until it is done: a digest of each step that has succeeded.
    finished: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not all(moment.tzinfo and 1970 <= moment.year < 9000 for moment in (self.seen, self.period) if moment):
            raise ValueError("not a time of any run")


class Progress:
    """Of one pipeline, as of `now`. Anyone may read it; it changes only while it is `claimed`. Raises StepError."""

    def __init__(self, state_dir: Path, pipeline: Pipeline, now: datetime) -> None:
        assert pipeline.schedule is not None
        readable = re.sub(r"[^\w-]+", "_", pipeline.name, flags=re.ASCII)[:40]
        self.path = state_dir / "schedules" / f"{readable}.{digest(pipeline.name)[:8]}.json"
        self.schedule = pipeline.schedule
        self._now = now
        self._guard = threading.Lock()
        self._new = _Stored(_VERSION, pipeline.name, now.astimezone(UTC))
        self.stored = self._read()

    @property
    def is_new(self) -> bool:
        return self.stored is self._new

    @property
    def next_due(self) -> datetime | None:
        """None: never again."""
        return self.stored.period if self.stored.period and not self.stored.is_done else self._next_period()

    @property
    def is_due(self) -> bool:
        return self._has_come(self.next_due)

    def _next_period(self) -> datetime | None:
        period, seen = self.stored.period, min(self.stored.seen, self._now)
        return self.schedule.after(period) if period else self.schedule.first(seen)

    def _has_come(self, moment: datetime | None) -> bool:
        return moment is not None and moment <= self._now

    @contextmanager
    def claimed(self, wait: float) -> Iterator[None]:
        """Raises Locked."""
        with self._explaining("write"):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with locked(self.path.with_suffix(".lock"), "its schedule", wait):
            self.stored = self._read()
            if self.is_new:
                self._write(replace(self.stored))
            yield

    def begin(self) -> None:
        """One run stands for all the times that have come, and takes the place of an unfinished one."""
        if self._has_come(self._next_period()):
            period = self.schedule.latest(self._now)
            self._write(replace(self.stored, period=period, run=uuid.uuid4().hex, is_done=False, finished=()))

    def finish(self, steps: Set[str], among: Set[str]) -> None:
        with self._guard:
            finished = {*self.stored.finished, *steps}
            is_done = finished >= among
            self._write(replace(self.stored, is_done=is_done, finished=() if is_done else tuple(sorted(finished))))

    def _read(self) -> _Stored:
        import msgspec

        with self._explaining("read"):
            if not self.path.exists():
                return self._new
            written = self.path.read_bytes()
        try:
            require_known_version(str(self.path), msgspec.json.decode(written, type=_Versioned).version, _VERSION)
            return msgspec.json.decode(written, type=_Stored)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise StepError(f"{self.path} is damaged; restore it, or delete it to run this period anew") from None

    def _write(self, stored: _Stored) -> None:
        with self._explaining("write"):
            write_whole(self.path, f"{json.dumps(asdict(stored), indent=2, default=datetime.isoformat)}\n".encode())
        self.stored = stored

    @contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StepError(f'cannot {verb} {self.path}: {error.strerror}; mend that, or set "state_dir"') from None


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
