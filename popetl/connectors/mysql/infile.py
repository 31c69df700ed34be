"""Answers LOAD DATA LOCAL from memory. The driver would take only a finished file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# Well below any server's max_allowed_packet.
_PACKET_BYTES = 128 << 10


@contextmanager
def offering(session: Any, blocks: Iterable[bytes]) -> Iterator[None]:
    """Whichever file the server asks for meanwhile, it gets `blocks`."""

    def answer(*_: object, **__: object) -> Any:
        for block in blocks:
            for start in range(0, len(block), _PACKET_BYTES):
                session._socket.send(memoryview(block)[start : start + _PACKET_BYTES])
        session._socket.send(b"")
        return session._handle_ok(session._socket.recv())

    session._handle_load_data_infile = answer
    try:
        yield
    finally:
        del session._handle_load_data_infile
