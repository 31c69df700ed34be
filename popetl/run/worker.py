"""A worker process. It takes jobs on its input, streams what they yield, and ends with its parent."""

from __future__ import annotations

import os
import pickle
import sys
import threading
import traceback
from collections.abc import Generator
from queue import SimpleQueue
from typing import Any

from popetl.connectors.ahead import ahead
from popetl.connectors.filelock import explaining_a_full_disk
from popetl.model.errors import PopetlError
from popetl.usercode.hiding import hide_pandas

# About a slice, so that it can work while the parent is taking another worker's.
_BATCHES_AHEAD = 10
DONE = "done"


def main(hides_pandas: bool) -> None:
    if hides_pandas:
        hide_pandas()
    # A user's function may print.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    jobs: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    try:
        while True:
            for answer in ahead(_answers(jobs.get()), _BATCHES_AHEAD):
                pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
                answers.flush()
    except BrokenPipeError:
        os._exit(0)


def _listen(jobs: SimpleQueue[bytes]) -> None:
    try:
        while True:
            jobs.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _answers(job: bytes) -> Generator[Any, None, None]:
    try:
        work, parts = pickle.loads(job)
        with explaining_a_full_disk():
            yield from work(parts)
        yield DONE
    except PopetlError as error:
        yield error
    except Exception:
        yield RuntimeError(f"in a worker process:\n{traceback.format_exc()}")
