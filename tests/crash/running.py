"""One run, stopped at each of its moments, with a second connection on its target."""

import json
import multiprocessing
import os
import re
import select
import socket
import time
from collections import Counter
from contextlib import suppress

from tests.crash import moments
from tests.crash.places import Broken

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.crash.warm"])
_LOOK_SECONDS = 0.05
_HUNG_SECONDS = 120
STAGES = ("lock", "sweep", "plan", "move", "publish", "state", "commit", "tidy")
# The first that matches an action names its stage.
_SIGNS = (
    ("tidy", r"(report|exit)$|os\.(remove|rmdir)|.*: (DROP TABLE|ROLLBACK$|DO RELEASE_LOCK|SELECT pg_advisory_unlock)"),
    ("lock", r"fcntl\.flock|open .*\.lock|os\.mkdir|.*(GET_LOCK|pg_try_advisory_lock)"),
    ("commit", r"target: COMMIT|os\.rename \S+\.tmp"),
    ("state", r"(open|os\.rename) \S+\.popetl\.new|target: (DELETE|INSERT) \w+ \S*_popetl_state"),
    (
        "move",
        r"batch|subprocess|open (rows|\S+\.tmp)|target: (SAVEPOINT|(CREATE [A-Z ]+|INSERT INTO) \S*_popetl_stage)",
    ),
    ("publish", r"os\.chmod|target: (BEGIN|DELETE|UPDATE|INSERT|ALTER|.*_popetl_stage_\w{12}_\w{16})"),
)


class Watcher:
    def __init__(self, target, old, new):
        self._target, self._old, self._new = target, old, new
        self.has_seen_new = False
        self.looks = 0

    def look(self):
        if (rows := self._target.look()) is None:
            return None
        self.looks += 1
        if rows == self._new:
            self.has_seen_new = True
        elif rows != self._old:
            missing, extra = Counter(self._new) - Counter(rows), Counter(rows) - Counter(self._new)
            raise Broken(
                f"the watcher saw {len(rows)} rows, neither the {len(self._old)} old nor the {len(self._new)} new; "
                f"of the new, {missing.total()} are lost and {extra.total()} doubled or stale"
            )
        elif self.has_seen_new:
            raise Broken("the watcher saw the new rows, and then the old again")
        return rows


class Run:
    """`fault.meet` is given each moment, and may let the run go on at once by closing its `hold`."""

    def __init__(self, folder, watcher, fault=None):
        self._folder, self._watcher, self._fault = folder, watcher, fault
        self._printed = b""
        self._has_moved = False
        self.stages = Counter()
        self.workers = set()

    @property
    def text(self):
        return self._printed.decode(errors="replace")

    @property
    def step(self):
        """Its JSON result; empty if it printed none."""
        printed = re.search(r'(?m)^\{"ok".*\}$', self.text)
        return next(iter(json.loads(printed[0])["steps"]), {}) if printed else {}

    def perform(self, arguments, environment, sabotage):
        address = self._folder / "socket"
        address.unlink(missing_ok=True)
        environment = {**environment, "CRASH_SOCKET": str(address), "CRASH_FOLDER": str(self._folder)}
        output, theirs = _FORKS.Pipe(duplex=False)
        with output, socket.create_server(str(address), family=socket.AF_UNIX) as asking:
            self._process = _FORKS.Process(target=moments.run, args=(arguments, environment, theirs, sabotage))
            with theirs:
                self._process.start()
            self.pid = self._process.pid
            try:
                self._attend(asking, output)
                self._process.join(_HUNG_SECONDS)
            finally:
                self._process.kill()
                self._process.join()
        self.code = self._process.exitcode
        self._process.close()

    def _attend(self, asking, output):
        """Workers share the run's output, so its end shows that none is left."""
        deadline = time.monotonic() + _HUNG_SECONDS
        while time.monotonic() < deadline:
            ready = select.select([asking, output], [], [], _LOOK_SECONDS)[0]
            if output in ready:
                if not (printed := os.read(output.fileno(), 1 << 16)):
                    return
                self._printed += printed
            elif ready:
                with asking.accept()[0] as hold, suppress(ConnectionResetError):
                    if message := hold.recv(4096).decode():
                        self._meet(*message.split(" ", 1), hold)
            else:
                self._watcher.look()
                if self._fault:
                    self._fault.tend()
        raise Broken("the run hangs" if self._process.is_alive() else "a worker has outlived its run")

    def _meet(self, pid, action, hold):
        stage = next((stage for stage, sign in _SIGNS if re.match(sign, action, re.DOTALL)), "plan")
        if int(pid) != self.pid:
            self.workers.add(int(pid))
            stage = "move"
        if not self._has_moved and re.match(r"os\.remove \S+\.tmp|target: DROP TABLE", action):
            stage = "sweep"
        self._has_moved |= stage in ("move", "publish")
        self.stages[stage] += 1
        if stage not in ("lock", "plan") or self._has_moved:
            self._watcher.look()
        if self._fault:
            self._fault.meet(self, stage, action, hold)
