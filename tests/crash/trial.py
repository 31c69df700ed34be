"""One mapping, loaded night after night, with a fault in each night's first run."""

import json
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

from tests.crash.model import MODES, Story, is_bad
from tests.crash.places import FORMATS, Broken, File, Table
from tests.crash.running import Run, Watcher
from tests.support.servers import own_server
from tests.support.systems import database_class
from tests.support.workspace import eventually

# MariaDB then keeps its commits when it is killed. Both start again sooner.
_SETTINGS = {
    "mysql": ("--innodb-flush-log-at-trx-commit=2", "--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"),
    "postgres": ("--shared_buffers=8MB", "--max_connections=30", "--autovacuum=off"),
}


def harmable_server(kind):
    return own_server(kind, *_SETTINGS[kind])


@dataclass(frozen=True)
class Setting:
    # A kind of database, or a file's ending.
    target: str
    mode: str
    source: str = "csv"
    workers: bool = False
    resumes: bool = False
    # With none, some pairs of systems pass their rows through undecoded.
    has_function: bool = True
    wal: bool = False


@contextmanager
def _scratch_database(kind, url):
    """With no session of its own meanwhile, as the server may be restarted."""
    system, name = database_class(kind), f"popetl_{uuid.uuid4().hex[:12]}"
    with closing(system(url)) as admin:
        admin.run(system.creating.format(name))
    try:
        yield urlsplit(url)._replace(path=f"/{name}").geturl()
    finally:
        with closing(system(url)) as admin:
            admin.run(system.dropping.format(name))


class Trial(ExitStack):
    def __init__(self, setting, seed, servers):
        """`servers(kind)` gives one with a `url`. Only one that the suite has started is ever harmed."""
        super().__init__()
        self.setting, self.random, self._servers = setting, Random(seed), servers
        # The name of a way to break the protocol in the runs to come.
        self.sabotage = None
        self._mode = MODES[setting.mode]
        self._story = Story(self.random, only_grows=self._mode.only_grows)
        self._runs = []
        # The faults that struck, and whether the target had the new rows after each.
        self.struck = []
        self.looks = 0

    def begin(self):
        """Two loads with no fault show what moments a first load has, and a later one."""
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="popetl-crash-")))
        self.source = self._place(self.setting.source, "in", "s")
        self.target = self._place(self.setting.target, "out", "t")
        if self.setting.wal:
            self.target.database.run("PRAGMA journal_mode = WAL")
        (self._folder / "tmp").mkdir()
        self._write_project()
        self._reset(with_state=True)
        self._first = self._quiet_night()
        self._later = self._quiet_night()
        return self

    def _place(self, kind, folder, name):
        (folder := self._folder / folder).mkdir()
        if kind in FORMATS:
            return File(folder, f"{name}.{kind}")
        if kind == "sqlite":
            return Table(self, kind, f"sqlite:///{folder}/{name}.db", name)
        server = self._servers(kind)
        url = self.enter_context(_scratch_database(kind, server.url))
        return Table(self, kind, url, name, server if hasattr(server, "stop") else None)

    def _write_project(self):
        mode, project = self._mode, self._folder / "project"
        name = "landing" if "table" in mode.keys.get("merge", ()) else self.target.object
        target = ["target", name, *filter(None, [mode.where])]
        step = {"source": ["source", self.source.object], "target": target, **mode.keys}
        if self.setting.has_function:
            step["sttappend"] = {"name": {**step.get("sttappend", {}).get("name", {}), "f": "batch()"}}
        connections = {"source": self.source.connection, "target": self.target.connection}
        project.mkdir()
        (project / "popetl.json").write_text(json.dumps({"connections": connections}))
        (project / "step.json").write_text(json.dumps([step]))
        self._common = ["-c", str(project), "--json", "-v"]
        self._arguments = ["load", *self._common, "--processes", str(1 + self.setting.workers)]
        self._arguments += [*mode.flags, *["--resume"] * self.setting.resumes]

    def _reset(self, *, with_state):
        self.target.reset(self._mode, with_state=with_state)
        self._held = self.target.look()

    def _change_source(self):
        self._rows = self._story.next()
        self.source.fill(self._rows)
        self._runs.clear()

    def _quiet_night(self):
        self._change_source()
        return self._load()

    def suits(self, kind):
        return bool(kind.suits(self.source, self.target, self._later.workers))

    def stages(self, kind, *, first=False):
        known = (self._first if first else self._later).stages
        return [stage for stage in sorted(known) if stage in (kind.stages or known)]

    def night(self, kind, stage, count=None, *, first=False, then=None):
        """`count` picks the stage's moment, as an index. `then` is a fault for the run that sweeps up, if one must."""
        if first:
            self._reset(with_state=self.random.random() < 0.5)
        self._change_source()
        moments = range(1, (self._first if first else self._later).stages[stage] + 1)
        if count is None:
            # The last commit is the one that shows the rows.
            count = -1 if stage == "commit" and self.random.random() < 0.6 else self.random.randrange(len(moments))
        is_felt = self._strike(kind(self.random, stage, moments[count], self.source, self.target))
        if is_felt and then and (staged := [name for name in self._left() if "stage" in name or ".tmp" in name]):
            self._strike(then(self.random, "sweep", self.random.randint(1, len(staged)), self.source, self.target))
        if is_felt:
            self._load()
            if self._mode.takes_rejects:
                self._judge_rejects()
        return is_felt

    def _judge_rejects(self):
        listing = Run(self._folder, Watcher(self.target, self._held, self._held))
        listing.perform(["rejects", *self._common], {}, None)
        kept = sorted(int(reject["row"]["id"]) for reject in listing.step["rejects"])
        if kept != (bad := [key for key, *_ in self._rows if is_bad(key)]):
            raise Broken(f"the rejects are {kept}, not {bad}, after {self._runs[0][0]}")

    def _strike(self, fault):
        return self._load(fault).was_struck

    def _load(self, fault=None):
        new = self._mode.after(self._held, self._rows)
        watcher = Watcher(self.target, self._held, new)
        run = Run(self._folder, watcher, fault)
        self._runs.append((fault, run))
        try:
            self._perform(run, fault)
            for relay in filter(None, (self.source.relay, self.target.relay)):
                eventually(relay.is_idle)
            held = eventually(lambda: (rows := watcher.look()) is not None and [rows])[0]
            # A session that is ended after the commit shows only in what the run could not drop.
            run.was_struck = bool(fault and fault.action and (fault.has_struck(run) or self._left()))
            if run.was_struck:
                self.struck.append((fault, held == new))
            self._judge(run, fault, is_old=held == self._held, is_new=held == new)
        except Broken as broken:
            for fault, run in self._runs:
                broken.add_note(f"--- {self.setting}, a run with {fault or 'no fault'}:\n{run.text[-2500:]}")
            raise
        self._held = held
        self.looks += watcher.looks
        return run

    def _perform(self, run, fault):
        environment = {"TMPDIR": str(self._folder / "tmp")}
        if self.setting.workers or self.setting.resumes:
            environment["POPETL_SLICE_BYTES"] = {"postgres": "4000", "mysql": "500"}.get(self.setting.source, "200")
        try:
            run.perform(self._arguments, environment, self.sabotage)
        finally:
            if fault and fault.action:
                fault.mend()
        if self.source.server:
            self.source.disconnect()

    def _judge(self, run, fault, *, is_old, is_new):
        status = run.step.get("status")
        if run.code not in (fault.codes if run.was_struck else [0]):
            raise Broken(f"the run ended with {run.code}: {run.step.get('error')}")
        if "Traceback" in run.text:
            raise Broken("the run met an error that it has no words for")
        if (run.code == 0 or status == "success") and not is_new:
            raise Broken("the run succeeded, but the new rows are lost")
        if status == "error" and not is_old:
            raise Broken(f"the step failed, but the old rows are gone: {run.step['error']}")
        if not run.was_struck and (left := self._left()):
            raise Broken(f"something staged is left: {left}")

    def _left(self):
        name = self.target.object
        own = {name, f".{name}.popetl.json", "t.db", "t.db-wal", "t.db-shm"}
        files = (path.name for folder in ("out", "tmp") for path in (self._folder / folder).iterdir())
        return [*self.target.staged(), *(file for file in files if file not in own)]
