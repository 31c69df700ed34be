"""The faults. Each strikes at one moment of a run, and then judges whether the run felt it."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil


class Fault:
    # The exit codes with which a run that it struck may end.
    codes = (0,)
    # How often it is chosen, beside the others.
    weight = 3
    stages = None

    def __init__(self, random, stage, count, source, target):
        """It strikes at the `count`th moment of `stage`."""
        self.random, self.stage, self._count = random, stage, count
        self.source, self.target = source, target
        self.action = None

    @staticmethod
    def suits(source, target, has_workers):
        return True

    def __str__(self):
        return f"{type(self).__name__} at {self.stage} {self._count} ({self.action!r:.100})"

    def meet(self, run, stage, action, hold):
        if self.action is None and stage == self.stage and run.stages[stage] >= self._count and self.is_due(run):
            self.action = action
            self.strike(run, hold)

    def is_due(self, run):
        return True

    def tend(self):
        """Called while the run is quiet."""

    def mend(self):
        """Called once the run has ended."""

    def has_struck(self, run):
        return run.code != 0

    def send(self, pid, number, hold):
        """Just before the action, or somewhere within it."""
        if self.random.random() < 0.5:
            hold.close()
            time.sleep(self.random.random() ** 2 * 0.002)
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    def one_of(self, attribute):
        """The target's for the most part, else the source's."""
        found = [getattr(place, attribute) for place in (self.source, self.target, self.target, self.target)]
        return self.random.choice([each for each in found if each])


class Kill(Fault):
    codes = (-signal.SIGKILL,)
    weight = 4

    def strike(self, run, hold):
        self.send(run.pid, signal.SIGKILL, hold)


class KillBefore(Kill):
    """The action is never begun."""

    def strike(self, run, hold):
        os.kill(run.pid, signal.SIGKILL)


class Terminate(Fault):
    codes = (128 + signal.SIGTERM, -signal.SIGTERM)

    def strike(self, run, hold):
        self.send(run.pid, signal.SIGTERM, hold)
        time.sleep(self.random.random() * 0.005)


class TerminateBefore(Terminate):
    """Python raises the signal in place of the action."""

    def strike(self, run, hold):
        os.kill(run.pid, signal.SIGTERM)


class KillWorker(Fault):
    codes = (1,)
    weight = 12
    stages = ("move",)

    @staticmethod
    def suits(source, target, has_workers):
        return has_workers

    def is_due(self, run):
        return bool(run.workers)

    def strike(self, run, hold):
        self.send(self.random.choice(psutil.Process(run.pid).children()).pid, signal.SIGKILL, hold)


class Disconnect(Fault):
    @staticmethod
    def suits(source, target, has_workers):
        return source.relay or target.relay

    def strike(self, run, hold):
        self.relay = self.one_of("relay")
        # The later packets of an action are a COPY's rows, or a new session's greetings.
        after, unnoticed = self.random.choice([0, 0, 0, 1, 2, 3]), self.random.choice([0, 0, 0, 0.7])
        self.relay.cut(after=after, delivers=self.random.random() < 0.5, unnoticed=unnoticed)

    def has_struck(self, run):
        return self.has_cut

    def mend(self):
        self.has_cut = self.relay.has_cut
        self.relay.mend()


class LoseCommitsAnswer(Disconnect):
    stages = ("commit",)

    @staticmethod
    def suits(source, target, has_workers):
        return target.relay

    def strike(self, run, hold):
        self.relay = self.target.relay
        self.relay.cut(b"COMMIT", delivers=True)


class EndSessions(Fault):
    """As an administrator does. The server says so before it hangs up."""

    weight = 1
    suits = staticmethod(Disconnect.suits)

    def strike(self, run, hold):
        for database in (place.database for place in (self.source, self.target) if place.relay):
            for session in database.other_sessions():
                database.end_session(session)

    def has_struck(self, run):
        return run.code != 0 or "trying again" in run.text


class RestartServer(EndSessions):
    @staticmethod
    def suits(source, target, has_workers):
        return source.server or target.server

    def strike(self, run, hold):
        server = self.one_of("server")
        # A run gives up soon on a server that it has never reached.
        if self.stage not in ("lock", "sweep", "plan") and self.random.random() < 0.5:
            hold.close()
        server.stop()
        server.start()


def _limit_files(parent, size, **account):
    """Of a process and its children, under the account that runs them. One may end meanwhile."""
    with suppress(psutil.NoSuchProcess):
        for pid in (parent, *(child.pid for child in psutil.Process(parent).children())):
            subprocess.run(["prlimit", f"--pid={pid}", f"--fsize={size}:"], capture_output=True, **account)


class FillDisk(Fault):
    """From then on, the kernel refuses the run's writes beyond a file's first few bytes."""

    codes = (0, 1)
    stages = ("lock", "sweep", "plan", "move", "publish", "state", "commit")

    @staticmethod
    def suits(source, target, has_workers):
        # A load into a server needs no file.
        return getattr(target, "kind", "") not in ("postgres", "mysql")

    def strike(self, run, hold):
        _limit_files(run.pid, self.random.choice([0, 0, 100, 1000, 8192]))


class FillServersDisk(FillDisk):
    """As with a real one, a server that cannot write its log may die of it, and is then started again."""

    weight = 1

    @staticmethod
    def suits(source, target, has_workers):
        return target.server

    def strike(self, run, hold):
        self._run, self._server, self._until = run, self.target.server, time.monotonic() + 2
        _limit_files(self._server.process.pid, 0, **self._server.account)

    def tend(self):
        if self.action and self._until and ("trying again" in self._run.text or time.monotonic() > self._until):
            self.mend()

    def mend(self):
        if self._until:
            self._until = 0
            self._server.stop()
            self._server.start()

    has_struck = EndSessions.has_struck


FAULTS = (Kill, Terminate, KillWorker, Disconnect, LoseCommitsAnswer, EndSessions, RestartServer)
FAULTS += (FillDisk, FillServersDisk)
