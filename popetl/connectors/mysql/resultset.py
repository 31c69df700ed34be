"""Takes a result set off the driver's socket, and splits its rows with Arrow.

The driver would make a Python object of each value. Its C extension does that faster, but cannot be
loaded into a process that has already imported pyarrow or ssl. The format is "Text Resultset" of
MySQL's client/server protocol.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from struct import Struct
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from mysql.connector import errors

from popetl.connectors.base import ROW_BYTES, TOO_LONG, batch_bytes
from popetl.model.errors import StepError

_HEADER = Struct("<I")
# A packet of this size is continued by the next.
_FULL = 0xFFFFFF
_NULL, _END, _ERROR = 0xFB, 0xFE, 0xFF
# The first byte of a value's length, and how many more bytes then hold it.
_LONG_LENGTHS = {0xFC: 2, 0xFD: 3, 0xFE: 8}
_LOST = 2013


def columns_of(session: Any, query: str, width: int) -> Iterator[list[pa.Array]]:
    """A batch's worth of each column at a time, as the bytes that the server sent."""
    session.cmd_query(query)
    for block, starts in _rows(session, batch_bytes(width)):
        if starts:
            yield _split(block, starts, width)


def _rows(session: Any, block_bytes: int) -> Iterator[tuple[bytearray, array[int]]]:
    """Blocks of packets, and where in them each row starts."""
    block, starts, at, unpack = bytearray(), array("q"), 0, _HEADER.unpack_from
    # Where the row starts whose packets are being joined.
    joining = None
    while True:
        block += _receive(session)
        end = len(block)
        while at + 4 <= end:
            size = unpack(block, at)[0] & _FULL
            if at + 4 + size > end:
                break
            if joining is None:
                starts.append(at := at + 4)
            else:
                del block[at : at + 4]
                end -= 4
            at += size
            joining = starts[-1] if size == _FULL else None
        if joining is not None:
            if at - joining > ROW_BYTES:
                raise StepError(f"a row {TOO_LONG}")
            continue
        is_last = bool(starts) and _ends_result(session, block, starts[-1], at)
        if is_last or at >= block_bytes:
            yield block, starts[: -1 if is_last else None]
            if is_last:
                return
            block, starts, at = block[at:], array("q"), 0


def _receive(session: Any) -> bytes:
    try:
        received: bytes = session._socket.sock.recv(1 << 20)
    except OSError:
        received = b""
    if not received:
        raise errors.OperationalError(errno=_LOST)
    return received


def _ends_result(session: Any, block: bytearray, start: int, end: int) -> bool:
    """No row starts as these packets do, and none follows them."""
    if block[start] == _ERROR or (block[start] == _END and end - start < 9):
        session.unread_result = False
        if block[start] == _ERROR:
            raise errors.get_exception(bytes(block[start - 4 : end]))
    return not session.unread_result


def _split(block: bytearray, starts: array[int], width: int) -> list[pa.Array]:
    data, count = pa.py_buffer(block), len(starts)
    octets = pa.Array.from_buffers(pa.uint8(), len(block), [None, data])
    at = pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(starts)])
    every_other = pa.arange(0, 2 * count, 2)
    columns = []
    for _ in range(width):
        first = octets.take(at).cast(pa.int64())
        start, length, picked = pc.add(at, 1), first, every_other
        if pc.max(first).as_py() >= _NULL:
            is_null = pc.equal(first, _NULL)
            picked = pc.if_else(is_null, None, every_other)
            start, length = _after_long_lengths(octets, first, start, pc.if_else(is_null, 0, first))
        at = pc.add(start, length)
        # Each start and end, side by side, are the offsets of the values and of the gaps between them.
        offsets = pc.add(start, pc.shift_left(at, 32)).buffers()[1]
        columns.append(pa.Array.from_buffers(pa.binary(), 2 * count - 1, [None, offsets, data]).take(picked))
    return columns


def _after_long_lengths(
    octets: pa.Array, first: pa.Array, start: pa.Array, length: pa.Array
) -> tuple[pa.Array, pa.Array]:
    for mark, size in _LONG_LENGTHS.items():
        is_long = pc.equal(first, mark)
        if is_long.true_count:
            place, long = pc.if_else(is_long, start, 0), pa.scalar(0)
            for byte in range(min(size, 4)):
                long = pc.add(long, pc.shift_left(octets.take(pc.add(place, byte)).cast(pa.int64()), 8 * byte))
            start, length = pc.if_else(is_long, pc.add(start, size), start), pc.if_else(is_long, long, length)
    return start, length
