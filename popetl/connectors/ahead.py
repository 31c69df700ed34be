"""Reading ahead in a thread, so that the source and the target work at once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from queue import Empty, Queue
from typing import TypeVar

T = TypeVar("T")
_PATIENCE_SECONDS = 0.2


def ahead(
    items: Generator[T, None, None],
    depth: int,
    interrupt: Callable[[], None] = lambda: None,
    filler: T | None = None,
) -> Generator[T, None, None]:
    """Holds `depth` items at most. `interrupt` frees the thread if it is waiting when the consumer gives up.

    `filler` comes whenever nothing else has for a while.
    """
    ready: Queue[tuple[T] | BaseException | None] = Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            with closing(items):
                for item in items:
                    ready.put((item,))
                    if abandoned.is_set():
                        break
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def take() -> tuple[T] | BaseException | None:
        if filler is None:
            return ready.get()
        try:
            return ready.get(timeout=_PATIENCE_SECONDS)
        except Empty:
            return (filler,)

    producer = threading.Thread(target=produce, name="popetl-reader", daemon=True)
    producer.start()
    try:
        while isinstance(taken := take(), tuple):
            yield taken[0]
    except (GeneratorExit, KeyboardInterrupt):
        abandoned.set()
        with suppress(Exception):
            interrupt()
        while producer.is_alive():
            with suppress(Empty):
                ready.get(timeout=0.02)
        raise
    producer.join()
    if taken is not None:
        raise taken
