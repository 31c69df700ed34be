"""Worker processes, started when first needed.

They are plain subprocesses, so a program that embeds popetl needs no `__main__` guard and is left with
no helper process, and a job's passwords travel by pipe.
"""

from __future__ import annotations

import json
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from popetl.model.errors import StepError
from popetl.run.worker import DONE
from popetl.steps.context import Crew, Item, Part, Workers
from popetl.usercode.hiding import is_pandas_hidden

_START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from popetl.run.worker import main; main({})"
_PIPE_BYTES = 1 << 20


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START.format(is_pandas_hidden()), json.dumps(list(map(str, sys.path)))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Ctrl-C is the parent's to handle.
            start_new_session=True,
        )
        if sys.platform == "linux" and self.process.stdout:
            import fcntl

            with suppress(OSError):  # a user may hold only so much in pipes
                fcntl.fcntl(self.process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, pickle.UnpicklingError):
            self.process.kill()
            raise StepError(
                f"a worker process died (status {self.process.wait()}); if memory ran out, lower --processes"
            ) from None

    def send(self, job: bytes) -> None:
        assert self.process.stdin is not None
        with self._talking():
            pickle.dump(job, self.process.stdin)
            self.process.stdin.flush()

    def receive(self) -> Any:
        assert self.process.stdout is not None
        with self._talking():
            answer = pickle.load(self.process.stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def end(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:
            pass  # leaving the block closes its pipes and waits


class _Crew(Crew):
    def __init__(self, workers: list[_Worker]) -> None:
        self._workers = workers
        self.is_sound = True

    def stream(
        self, work: Callable[[Sequence[Part]], Iterator[Item | None]], parts: Sequence[Part]
    ) -> Generator[Item, None, None]:
        import cloudpickle

        workers = self._workers[: len(parts)]
        try:
            jobs = [cloudpickle.dumps((work, parts[at :: len(workers)])) for at in range(len(workers))]
        except (pickle.PicklingError, TypeError) as error:
            raise StepError(f"a registered function cannot be sent to a worker ({error}); pass --processes 1") from None
        for worker, job in zip(workers, jobs, strict=True):
            worker.send(job)
        for at in range(len(parts)):
            while (item := workers[at % len(workers)].receive()) is not None:
                yield item
        for worker in workers:
            # Only now has it committed what it staged, and closed its connections.
            finished = worker.receive()
            assert finished == DONE

    def kill(self) -> None:
        self.is_sound = False
        for worker in self._workers:
            worker.process.kill()


class ProcessPool(Workers):
    def __init__(self, size: int) -> None:
        self._free = size
        self._idle: list[_Worker] = []
        self._guard = threading.Lock()

    @contextmanager
    def lease(self, wanted: int) -> Iterator[Crew | None]:
        with self._guard:
            count = min(wanted, self._free)
            self._free -= count
            workers, self._idle = self._idle[:count], self._idle[count:]
        try:
            workers.extend(_Worker() for _ in range(count - len(workers)))
            crew = _Crew(workers)
            yield crew if workers else None
            if crew.is_sound:
                with self._guard:
                    self._idle, workers = self._idle + workers, []
        finally:
            for worker in workers:
                worker.end()
            with self._guard:
                self._free += count

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()
