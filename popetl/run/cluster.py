"""Workers on a Dask cluster. Dask runs a dead worker's task again; the target's journal keeps one copy."""

from __future__ import annotations

import pickle
import re
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from popetl.connectors import system_of
from popetl.model.endpoints import Connection
from popetl.model.errors import Interrupted, PopetlError, StepError
from popetl.steps.context import Cluster, Crew, Item, Part
from popetl.usercode.hiding import show_pandas

_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.2
# Within a host, or a name such as SQL Server's tcp:localhost,1433; or the path of a socket.
_LOOPBACK = re.compile(
    r"(?i)(?<![\w.:-])(?:tcp:|np:|lpc:)?(?:localhost|127(?:\.\d+){3}|::1|\(local(?:db)?\)|\.)(?![\w.-])|^/[^/]"
)


@dataclass(frozen=True)
class _Job:
    # Dask shows a task's arguments in its logs and pages, and these hold passwords.
    pickled: bytes = field(repr=False)


def popetl_slice(job: _Job) -> list[Any] | Exception:
    try:
        work, part = pickle.loads(job.pickled)
        return [item for item in work([part]) if item is not None]
    except PopetlError as error:
        return error
    except ImportError as error:
        return StepError(f"a worker of the cluster lacks {error.name}; install popetl there with the same extras")
    except Exception:
        return RuntimeError(f"in a worker of the cluster:\n{traceback.format_exc()}")


class _Crew(Crew):
    def __init__(self, client: Any) -> None:
        self._client = client
        self._killed = threading.Event()

    def stream(
        self, work: Callable[[Sequence[Part]], Iterator[Item | None]], parts: Sequence[Part]
    ) -> Generator[Item, None, None]:
        try:
            jobs = [_Job(cloudpickle.dumps((work, part))) for part in parts]
        except (pickle.PicklingError, TypeError) as error:
            raise StepError(f"a registered function cannot be sent to a worker ({error}); drop --scheduler") from None
        # Earlier slices go first, so that progress shows.
        futures = [self._client.submit(popetl_slice, job, pure=False, priority=-at) for at, job in enumerate(jobs)]
        try:
            for future in futures:
                answer = self._answer(future)
                if isinstance(answer, Exception):
                    raise answer
                yield from answer
        finally:
            with suppress(Exception):  # the scheduler may be gone
                self._client.cancel(futures)

    def _answer(self, future: Any) -> Any:
        from distributed import KilledWorker

        polls_without_workers = 0
        while not self._killed.is_set():
            try:
                return future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                polls_without_workers = 0 if _hosts(self._client) else polls_without_workers + 1
            except KilledWorker:
                raise StepError("a slice has ended several of the cluster's workers; give them more memory") from None
            except Exception as error:
                raise StepError(f"the cluster failed: {type(error).__name__}: {error}") from None
            if polls_without_workers * _POLL_SECONDS > _PATIENCE_SECONDS:
                raise StepError("the cluster has lost its workers; start some, and run again with --resume")
        raise Interrupted

    def kill(self) -> None:
        self._killed.set()


class DaskCluster(Cluster):
    def __init__(self, address: str) -> None:
        # Before Dask is imported, which must find the same packages here as in its workers.
        show_pandas()
        self._address = address
        self._client: Any = None
        self._guard = threading.Lock()

    def _connected(self) -> Any:
        with self._guard:
            from distributed import Client

            try:
                self._client = self._client or Client(self._address, timeout=5, set_as_default=False)
                self._client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
            except (OSError, ValueError) as error:
                cause = "it has no workers" if self._client else "check its address"
                raise StepError(f"cannot use the scheduler {self._address} ({error}); {cause}") from None
        return self._client

    def reaches(self, connection: Connection) -> bool:
        if (connection.database or "").startswith("s3://"):
            return True
        is_here = system_of(connection.type).is_local or _is_loopback(str(connection.address[1] or "localhost"))
        return not is_here or (_is_loopback(_host(self._address)) and all(map(_is_loopback, _hosts(self._connected()))))

    @contextmanager
    def lease(self, wanted: int) -> Iterator[Crew | None]:
        yield _Crew(self._connected()) if wanted else None

    def close(self) -> None:
        if self._client is not None:
            self._client.close()


def _host(address: str) -> str:
    return address.rpartition("://")[2].rpartition(":")[0].strip("[]")


def _hosts(client: Any) -> list[str]:
    try:
        return list(map(_host, client.nthreads()))
    except OSError as error:
        raise StepError(f"the cluster's scheduler is gone ({error}); run again with --resume") from None


def _is_loopback(host: str) -> bool:
    """On another machine it would mean another server."""
    return bool(_LOOPBACK.search(host))
