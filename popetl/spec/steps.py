"""The steps of a project, as the engine sees them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from popetl.model.checks import Check
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.modes import Incremental, Merge, OnChange, Partition, Seq
from popetl.model.schema import ForeignKey
from popetl.spec.schedules import Schedule
from popetl.transforms.calls import Call

if TYPE_CHECKING:
    from popetl.usercode.signatures import Transform


@dataclass(frozen=True)
class Template:
    """Text such as "{0} {1}" over target columns."""

    columns: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Ref:
    """The key of the row of another step's table that has these values."""

    step: str
    # The parent's columns, each with the source's.
    pairs: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Entry:
    """One target column, as `columns`, `mapping`, `stt` and `sttappend` together describe it."""

    name: str
    # None: the source column of the same name, or the next one in a file with no header.
    source: str | None = None
    type: str | None = None
    calls: tuple[Call, ...] = ()
    calculation: str | Template | None = None
    # With nothing to read it starts as NULL, rather than being an error.
    optional: bool = False
    # Named by `columns` and left out of `mapping`: it reads nothing.
    unfed: bool = False
    # It comes from `mapping`, which may have been written the wrong way round.
    mapped: bool = False
    ref: Ref | None = None
    # It is the step's `id`, made of these columns.
    id_from: tuple[str, ...] = ()
    # "orders.json:12"
    place: str = field(default="", compare=False, repr=False)

    @property
    def is_derived(self) -> bool:
        return bool(self.calculation or self.ref or self.id_from)


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    name: str
    # The name was written, and is not the default.
    named: bool = False
    # "orders.json:3"
    place: str = ""
    # The name of the pipeline that it is part of.
    pipeline: str = ""
    depends_on: tuple[str, ...] = ()
    meta: Mapping[str, Any] = field(default_factory=dict)
    # Without `depends_on` it waits for all steps before it, and all after it wait for it.
    is_barrier: ClassVar[bool] = False

    @property
    def connections(self) -> list[Connection]:
        return []


@dataclass(frozen=True, eq=False, kw_only=True)
class MappingStep(Step):
    # None: the step only defines a table. Equal to `target`: it only merges that table into another.
    source: Endpoint | None
    target: Endpoint
    entries: tuple[Entry, ...] = ()
    # Every source column comes too (no column keys, or `sttappend` alone).
    all_columns: bool = True
    append: bool = False
    merge: Merge | None = None
    inc: Incremental | None = None
    partition: Partition | None = None
    seq: Seq | None = None
    # None: a table source's own.
    primary_key: tuple[str, ...] | None = None
    indexes: tuple[tuple[str, ...], ...] | Literal["source"] = ()
    on_change: OnChange | None = None
    # None: a bad row fails the step.
    max_rejects: int | None = None
    checks: tuple[Check, ...] = ()
    transforms: tuple[Transform, ...] = ()
    before: tuple[ScriptItem, ...] = ()
    after: tuple[ScriptItem, ...] = ()
    # Its rows are a DataFrame's, so no message may advise a change to its mapping.
    writes_frame: bool = False
    # A source with no rows needs no warning.
    may_be_empty: bool = False
    # The table may have columns that the step does not fill.
    allows_other_columns: bool = True
    # Unless None, the table is made without its indexes and these foreign keys, which are added after the rows.
    deferred_keys: tuple[ForeignKey, ...] | None = None

    @property
    def connections(self) -> list[Connection]:
        return [end.connection for end in (self.source, self.target) if end]

    @cached_property
    def refs(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.ref]

    @property
    def only_merges(self) -> bool:
        return self.source is not None and self.source.identity == self.target.identity

    @property
    def final(self) -> Endpoint:
        """Where its rows stay."""
        return replace(self.target, object=self.merge.table) if self.merge and self.merge.table else self.target

    @property
    def landing(self) -> Endpoint | None:
        is_used = self.merge and self.merge.table and not self.only_merges
        return replace(self.target, where="") if is_used else None

    @property
    def written(self) -> list[Endpoint]:
        return [self.landing, self.final] if self.landing else [self.final]

    @property
    def cursors(self) -> list[str]:
        """The source's columns by which its rows are picked and sliced."""
        return [mode.column for mode in (self.inc, self.partition) if mode and mode.column and self.source]

    @property
    def has_window(self) -> bool:
        return self.partition is not None and self.partition.start is not None

    @property
    def accumulates(self) -> bool:
        """Its final table keeps rows from one load to the next."""
        return bool(self.append or self.merge or self.inc or self.has_window or self.target.where)


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockedStep(Step):
    """One whose connection cannot be used here. That matters only to a run that includes it."""

    source: Endpoint | None
    target: Endpoint
    problem: str


@dataclass(frozen=True)
class ScriptItem:
    """A file or folder of SQL or Python (`path`), or SQL text."""

    name: str
    path: Path | None = None
    text: str = ""
    # None: the leading number of the name, else 0.
    priority: int | None = None
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def is_python(self) -> bool:
        return self.path is not None and self.path.suffix.lower() == ".py"


@dataclass(frozen=True, eq=False, kw_only=True)
class ExecStep(Step):
    connection: Connection
    items: tuple[ScriptItem, ...]
    is_barrier = True


@dataclass(frozen=True, eq=False, kw_only=True)
class ScriptStep(Step):
    """One SQL script of an ExecStep, or of a mapping's `before` or `after`."""

    connection: Connection
    script: ScriptItem
    # The name of that step.
    owner: str
    model: MappingStep | None = None

    @property
    def connections(self) -> list[Connection]:
        return [self.connection]


@dataclass(frozen=True, eq=False, kw_only=True)
class PythonStep(Step):
    """A `script` step, or like a ScriptStep."""

    # The default for its SQL.
    connection: Connection | None = None
    script: ScriptItem
    owner: str
    model: MappingStep | None = None
    is_barrier = True

    @property
    def connections(self) -> list[Connection]:
        return [self.connection] if self.connection else []


@dataclass(frozen=True)
class Pipeline:
    name: str
    description: str | None = None
    schedule: Schedule | None = None
    most_workers: int | None = None


@dataclass(frozen=True)
class MappingFile:
    name: str
    # Chains run side by side, and the steps of one (a nested list) one after another.
    chains: tuple[tuple[Step, ...], ...]
    pipeline: Pipeline | None = None


@dataclass(frozen=True)
class Settings:
    folder: Path
    state_dir: Path
    connections: Mapping[str, Connection]
    processes: int
    # The address of a Dask cluster.
    scheduler: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # The default for every merge.
    keep_on_null: bool = False
    sort_by_source: bool = False
    archive_name: str = "{table}_{date}"


@dataclass(frozen=True)
class ProjectSpec:
    settings: Settings
    files: tuple[MappingFile, ...]

    @property
    def steps(self) -> list[Step]:
        return [step for file in self.files for chain in file.chains for step in chain]

    @cached_property
    def writers(self) -> Mapping[object, list[MappingStep]]:
        """The steps that define or load each target, by its identity."""
        found: dict[object, list[MappingStep]] = defaultdict(list)
        for step in self.steps:
            if isinstance(step, MappingStep):
                for target in step.written:
                    found[target.identity].append(step)
        return dict(found)

    @cached_property
    def connections(self) -> list[Connection]:
        """Those of the settings, and those that a step's options have changed."""
        used = (connection for step in self.steps for connection in step.connections)
        return [*self.settings.connections.values(), *dict.fromkeys(used)]
