"""An extract's rows, in a temporary file. It has no name, so not even a killed run leaves it behind."""

from __future__ import annotations

import os
import pickle
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa

from popetl.connectors.base import Unread
from popetl.connectors.python.survey import Survey
from popetl.model.errors import StepError


@dataclass(frozen=True)
class Chunk:
    offset: int
    # How many of the spool's rows come before it.
    first: int


class SpoolFile:
    """Picklable, where other processes can open a file that this one holds."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.path = f"/proc/{os.getpid()}/fd/{stream.fileno()}"
        self._guard = threading.Lock()
        weakref.finalize(self, _discard, stream)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.path, os.fstat(self.stream.fileno()))

    def read(self, chunk: Chunk) -> tuple[pa.RecordBatch, pa.Array, tuple[Unread, ...]]:
        """The rows, their numbers, and those that could not be read."""
        with self._guard:
            self.stream.seek(chunk.offset)
            encoded, unread = pickle.load(self.stream)
        data = pa.ipc.open_stream(encoded).read_next_batch()
        return data.remove_column(0), data.column(0), unread


def _discard(stream: IO[bytes]) -> None:
    with suppress(OSError):  # what a full disk has left in the buffer
        stream.close()


def _reopened(path: str, original: os.stat_result) -> SpoolFile:
    with suppress(OSError):
        if os.path.samestat(os.stat(path), original):
            return SpoolFile(open(path, "rb"))
    raise StepError("a worker cannot read the extracted rows, as it runs apart from popetl; drop --scheduler")


@dataclass
class Spool:
    file: SpoolFile = field(default_factory=lambda: SpoolFile(TemporaryFile(prefix="popetl-")))  # noqa: SIM115
    chunks: list[Chunk] = field(default_factory=list)
    rows: int = 0
    size: int = 0
    # By column, in the order in which they first came.
    surveys: dict[str, Survey] = field(default_factory=dict)

    def add(self, columns: dict[str, pa.Array], numbers: pa.Array, unread: tuple[Unread, ...] = ()) -> None:
        data, encoded = pa.record_batch([numbers, *columns.values()], ["", *columns]), pa.BufferOutputStream()
        with pa.ipc.new_stream(encoded, data.schema) as writer:
            writer.write(data)
        self.chunks.append(Chunk(self.size, self.rows))
        pickle.dump((encoded.getvalue(), unread), self.file.stream, pickle.HIGHEST_PROTOCOL)
        self.file.stream.flush()
        self.rows, self.size = self.rows + len(data), self.file.stream.tell()
