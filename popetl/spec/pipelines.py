"""A mapping file that is an object. Its steps run in sequence, and those with a "type" hand files to one another."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import count
from pathlib import Path
from typing import Any

from popetl.connectors import system_of
from popetl.connectors.file.staged import StagedFormat
from popetl.connectors.filelock import scratch_path
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.schema import match_name, suggest
from popetl.spec import checking
from popetl.spec.checking import Problems, aliases
from popetl.spec.document import Member, Object, plain
from popetl.spec.endpoints import EndpointReader
from popetl.spec.mappings import MappingReader
from popetl.spec.programs import Program, read_arguments, read_command, read_filter, read_script
from popetl.spec.schedules import read_schedule
from popetl.spec.staged import FilesExtract, Input, ProgramStep, RowsExtract, StagedLoad, StreamingStep
from popetl.spec.steps import BlockedStep, MappingFile, MappingStep, Pipeline, Settings, Step

FILE_KEYS = aliases("name", "description", "frequency", "load_time", "emr_cluster_config", "steps", "$schema")
_TYPE = aliases("type step_type")
_COMMON = ("name", "depends_on", "meta")
# They mean on a load what they mean on any mapping.
_OF_MAPPINGS = aliases(
    *("columns column col", "mapping map", "stt", "sttappend", "merge", "mode", "seq", "primary_key", "indexes"),
    *("on_change", "on_error", "max_rejects", "checks", "before", "after"),
)
_OF_TABLES = ("schema", "table")
STEP_KEYS = {
    kind: _TYPE | aliases(*_COMMON, "description") | own
    for kind, own in {
        "extract-local": aliases("path"),
        "extract-s3": aliases("uri file_uri directory_uri", "connection"),
        "extract-rds": aliases("host_name connection", "database", "sql", *_OF_TABLES),
        "extract-redshift": aliases("connection", "sql", *_OF_TABLES),
        "load-redshift": aliases("connection", *_OF_TABLES, "input_node", "escaped", "insert_mode", "max_errors")
        | _OF_MAPPINGS,
        "sql-command": aliases("connection", "command", "script"),
        "transform": aliases("command", "script", "script_arguments", "input_node", "output output_node"),
        "emr-streaming": aliases("mapper", "reducer", "input_node"),
    }.items()
}
_INSERT_MODES = {"truncate": ("mode", "replace"), "append": ("mode", "append"), "overwrite_existing": ("merge", {})}
_WAREHOUSE = "redshift"
_SUBFOLDER = re.compile(r"\w[\w. -]{0,99}(/\w[\w. -]{0,99}){0,9}")


def read_pipeline(file: str, written: Object, settings: Settings, problems: Problems) -> MappingFile:
    members = problems.keys(written, FILE_KEYS)
    pipeline = Pipeline(Path(file).stem)
    for key, member in members.items():
        with problems.at(member.place):
            if key in ("name", "description"):
                pipeline = replace(pipeline, **{key: checking.text(_spelled(member.value), f'"{key}"')})  # type: ignore[arg-type]
            elif key == "emr_cluster_config":
                pipeline = replace(pipeline, most_workers=_most_workers(member.value))
    if timing := [members[key] for key in ("frequency", "load_time") if key in members]:
        with problems.at(timing[0].place):
            frequency, load_time = (
                members[key].value if key in members else None for key in ("frequency", "load_time")
            )
            pipeline = replace(pipeline, schedule=read_schedule(frequency, load_time))
    steps = members.get("steps", Member("steps", None, written.place))
    if not isinstance(steps.value, list):
        problems.add(steps.place, '"steps" must be a list of steps')
        return MappingFile(file, ())
    return MappingFile(file, (tuple(_StepReader(file, pipeline, settings, problems).chain(steps.value)),), pipeline)


def _spelled(value: Any) -> Any:
    """YAML takes a name of digits for a number."""
    return str(value) if type(value) is int else value


def _most_workers(config: Any) -> int | None:
    if not isinstance(config, Object):
        raise ValueError('"emr_cluster_config" must be an object, such as {"num_instances": 2}')
    given = {key.strip().lower(): value for key, value in plain(config).items()}.get("num_instances")
    if given is not None and checking.whole(given, '"num_instances"') < 0:
        raise ValueError('"num_instances" cannot be negative')
    # With no core instance, EMR works on its master.
    return None if given is None else max(int(given), 1)


class _ReadyEndpoints(EndpointReader):
    def endpoint(self, key: str, written: Any) -> Endpoint:
        return written if isinstance(written, Endpoint) else super().endpoint(key, written)


class _Draft:
    """A step with a type, while it is read."""

    def __init__(self, kind: str, members: Mapping[str, Member], place: str) -> None:
        self.kind = kind
        self.members = members
        self.place = place
        # Of the staging area.
        self.folder = ""
        self.subfolders: tuple[str, ...] = ()
        self.inputs: tuple[Input, ...] = ()
        self.common: dict[str, Any] = {"place": place, "named": "name" in members}

    def get(self, key: str, default: Any = None) -> Any:
        return _spelled(self.members[key].value) if key in self.members else default

    def text(self, key: str) -> str:
        if key not in self.members:
            raise ValueError(f'a step of the type {self.kind} needs "{key}"')
        return checking.text(self.get(key), f'"{key}"')

    def either(self, first: str, second: str) -> str:
        if (first in self.members) == (second in self.members):
            raise ValueError(f'a step of the type {self.kind} needs "{first}" or "{second}", and not both')
        return first if first in self.members else second

    @property
    def table(self) -> str:
        return ".".join(self.text(key) for key in _OF_TABLES if key in self.members or key == "table")


class _StepReader:
    def __init__(self, file: str, pipeline: Pipeline, settings: Settings, problems: Problems) -> None:
        self._pipeline = pipeline
        self._settings = settings
        self._problems = problems
        self._ordinary = MappingReader(file, settings, problems)
        self._endpoints = self._ordinary.endpoints = _ReadyEndpoints(file, settings, problems)
        self._area = scratch_path()
        self._staging = Connection("(staged)", "file", database=str(self._area))
        # What "input_node" can name, and its default.
        self._outputs: dict[str, Input] = {}
        self._latest: tuple[Input, ...] = ()
        self._names: set[str] = set()
        self._folders: set[str] = set()

    def chain(self, written: list[Any]) -> Iterator[Step]:
        for item in written:
            members = item.members if isinstance(item, Object) else ()
            if isinstance(item, list):
                yield from self.chain(item)
            elif typed := next((member for member in members if member.key.strip().lower() in _TYPE), None):
                with self._problems.at(item.place):
                    yield from self._typed(item, typed.value)
            elif members and not _is_ordinary(members):
                self._problems.add(item.place, f'this step needs a "type": {", ".join(STEP_KEYS)}')
            else:
                yield from (replace(step, pipeline=self._pipeline.name) for step in self._ordinary.chain(item))

    def _typed(self, written: Object, kind: Any) -> list[Step]:
        kind = checking.text(kind, '"type"').strip().lower()
        if kind not in STEP_KEYS:
            raise ValueError(f"unknown step type {kind!r}; {suggest(kind, STEP_KEYS)}")
        known = len(self._problems.errors)
        draft = _Draft(kind, self._problems.keys(written, STEP_KEYS[kind]), written.place)
        steps: list[Step] = []
        with self._problems.at(written.place):
            self._settle(draft)
            # An unknown key is likely the one that would be reported as missing.
            if len(self._problems.errors) == known:
                steps.extend(getattr(self, f"_{kind.replace('-', '_')}")(draft))
        if kind not in ("load-redshift", "sql-command"):
            # Also for a faulty one, which the later steps need not report again.
            self._offer(draft, steps[0] if steps else Step(name=draft.common.get("name", "")))
        return steps

    def _settle(self, draft: _Draft) -> None:
        """What steps of every type have."""
        usual = draft.get("table") if draft.kind == "load-redshift" and isinstance(draft.get("table"), str) else None
        name = draft.text("name") if "name" in draft.members else usual or self._free_name(draft.kind)
        draft.common |= {"name": name, "pipeline": self._pipeline.name}
        draft.folder = _unused(re.sub(r"(?a)^\W|[^\w.-]", "_", name)[:60], self._folders)
        draft.subfolders = tuple(_subfolder(name, '"output"') for name in _listed(draft.get("output", [])))
        draft.common["depends_on"] = checking.names(draft.get("depends_on", []), '"depends_on"')
        draft.common["meta"] = plain(draft.get("meta", {}))
        if not isinstance(draft.common["meta"], dict):
            raise ValueError('"meta" must be an object')
        if "input_node" in STEP_KEYS[draft.kind]:
            draft.inputs = self._inputs(draft.get("input_node"))
            if not draft.inputs and draft.kind != "transform":
                raise ValueError(f"no earlier step stages files for this {draft.kind}; put an extract before it")

    def _free_name(self, kind: str) -> str:
        return _unused(f"{self._pipeline.name}.{kind}", self._names)

    def _inputs(self, written: Any) -> tuple[Input, ...]:
        if written is None:
            return self._latest
        if not isinstance(written, Object):
            return (self._output(checking.text(written, '"input_node"')),)
        inputs = [replace(self._output(m.key), shown_as=_subfolder(m.value, '"input_node"')) for m in written.members]
        if len({given.shown_as for given in inputs}) < len(inputs):
            raise ValueError('"input_node" shows two inputs in one subfolder; give each its own')
        return tuple(inputs)

    def _output(self, name: str) -> Input:
        if (found := match_name(name, self._outputs)) is None:
            cure = suggest(name, self._outputs)
            raise ValueError(f'"input_node" names no earlier step or output that has files: {name!r}; {cure}')
        return self._outputs[found]

    def _offer(self, draft: _Draft, step: Step) -> None:
        is_escaped = isinstance(step, RowsExtract) or any(given.is_escaped for given in draft.inputs)
        whole = self._outputs[step.name] = Input(step, draft.folder, is_escaped)
        self._outputs |= {name: replace(whole, folder=f"{draft.folder}/{name}") for name in draft.subfolders}
        self._latest = (whole,)

    def _staged(self, draft: _Draft) -> dict[str, Any]:
        """The fields of a StagingStep."""
        places = {"area": self._area, "output": self._area / draft.folder, "inputs": draft.inputs}
        return {**draft.common, **places, "target": Endpoint(self._staging, draft.folder)}

    def _blocked(self, draft: _Draft, problem: str | None) -> list[Step]:
        target = Endpoint(self._staging, draft.folder)
        return [BlockedStep(**draft.common, source=None, target=target, problem=problem)] if problem else []

    def _as_ordinary(self, draft: _Draft, given: Mapping[str, Any], *kept: Member) -> list[Step]:
        own = (Member(key, value, draft.place) for key, value in given.items())
        common = (draft.members[key] for key in ("meta",) if key in draft.members)
        steps = self._ordinary.chain(Object((*own, *kept, *common), draft.place))
        return [replace(step, **draft.common) for step in steps]

    def _as_mapping(
        self, kind: type[RowsExtract | StagedLoad], draft: _Draft, steps: list[Step], staged: StagedFormat
    ) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, MappingStep):
                own = {field.name: getattr(step, field.name) for field in fields(step)}
                step = kind(**self._staged(draft) | own, format=staged)
            yield step

    def _warehouse(self, draft: _Draft) -> Any:
        if "connection" not in draft.members and match_name(_WAREHOUSE, self._settings.connections) is None:
            raise ValueError(f'popetl.json has no connection "{_WAREHOUSE}"; add it, or give this step a "connection"')
        return draft.get("connection", _WAREHOUSE)

    def _extract_local(self, draft: _Draft) -> list[Step]:
        local = Connection("local", "file", database=str(self._settings.folder))
        if "://" in (path := draft.text("path")) or "\0" in path:
            raise ValueError('"path" must be a file, a folder or a glob on this machine; extract-s3 takes a "uri"')
        return [FilesExtract(**self._staged(draft), source=Endpoint(local, os.path.expanduser(path)))]

    def _extract_s3(self, draft: _Draft) -> list[Step]:
        uri = re.fullmatch(r"(?is)s3[an]?://([\w.-]+)(?:/(.*))?", draft.text("uri").strip())
        if uri is None:
            raise ValueError('"uri" must be written as s3://BUCKET/KEY, with no keys in it')
        bucket, key = f"s3://{uri[1]}", uri[2] or ""
        if "connection" in draft.members:
            keys = self._endpoints.connection(draft.get("connection"))
            if keys.problem or not keys.type:
                return self._blocked(draft, keys.problem)
            if not (keys.database or "").startswith("s3://"):
                raise ValueError(f"connection {keys.name!r} is not a folder on S3")
        else:
            on_bucket = (c for c in self._settings.connections.values() if f"{c.database}/".startswith(f"{bucket}/"))
            keys = max(
                on_bucket,
                key=lambda c: (f"{bucket}/{key}/".startswith(f"{c.database}/"), len(c.database or "")),
                default=Connection("s3", "file"),
            )
        source = Endpoint(replace(keys, database=bucket), key, options=keys.options)
        return [FilesExtract(**self._staged(draft), source=source)]

    def _extract_rds(self, draft: _Draft) -> Iterator[Step]:
        return self._extract_rows(draft, draft.text("host_name"))

    def _extract_redshift(self, draft: _Draft) -> Iterator[Step]:
        return self._extract_rows(draft, self._warehouse(draft))

    def _extract_rows(self, draft: _Draft, connection: Any) -> Iterator[Step]:
        is_query = draft.either("sql", "table") == "sql"
        key, what = ("query", draft.get("sql")) if is_query else ("source", draft.table)
        source = self._endpoints.endpoint(key, [connection, what])
        if "database" in draft.members:
            source = replace(source, connection=_in_database(source.connection, draft.text("database")))
        staged = StagedFormat()
        target = Endpoint(self._staging, f"{draft.folder}/part-00000", options=staged.options)
        return self._as_mapping(RowsExtract, draft, self._as_ordinary(draft, {key: source, "target": target}), staged)

    def _load_redshift(self, draft: _Draft) -> Iterator[Step]:
        if len(draft.inputs) > 1:
            raise ValueError('a load takes one "input_node"; gather several with a transform')
        (given,) = draft.inputs
        staged = StagedFormat(checking.flag(draft.get("escaped", given.is_escaped), '"escaped"'))
        keys: dict[str, Any] = {
            "source": Endpoint(self._staging, f"{given.folder}/**", options=staged.options),
            "target": [self._warehouse(draft), draft.table],
        }
        if "insert_mode" in draft.members:
            key, value = _INSERT_MODES[checking.choice(draft.get("insert_mode"), '"insert_mode"', _INSERT_MODES)]
            keys[key] = value or Object((), draft.place)
        if (most := checking.whole(draft.get("max_errors", 0), '"max_errors"')) != 0:
            keys |= {"on_error": "reject", "max_rejects": most}
        if twice := keys.keys() & draft.members.keys():
            raise ValueError(f'"insert_mode" or "max_errors" already says what "{min(twice)}" would; keep one')
        kept = (member for key, member in draft.members.items() if key in _OF_MAPPINGS)
        return self._as_mapping(StagedLoad, draft, self._as_ordinary(draft, keys, *kept), staged)

    def _sql_command(self, draft: _Draft) -> list[Step]:
        key = draft.either("command", "script")
        if key == "script" and not os.path.exists(self._settings.folder / os.path.expanduser(draft.text(key))):
            raise ValueError(f"there is no script {draft.text(key)} in {self._settings.folder}")
        return self._as_ordinary(draft, {"exec": [self._warehouse(draft), draft.text(key)]})

    def _transform(self, draft: _Draft) -> list[Step]:
        arguments = tuple(read_arguments(draft.get("script_arguments", [])))
        if draft.either("command", "script") == "script":
            program = read_script(draft.get("script"), self._settings.folder, arguments)
        elif re.search(r"[^\w/.,:@%+=-]", str(self._area)):
            # Commands seldom quote these folders.
            return self._blocked(draft, f"a shell would split or change the path {self._area.parent}; set TMPDIR")
        else:
            program = read_command(draft.get("command"), "the command", arguments)
        step = ProgramStep(**self._staged(draft), program=program, subfolders=draft.subfolders)
        return self._unless_missing(draft, step, program)

    def _emr_streaming(self, draft: _Draft) -> list[Step]:
        mapper = read_filter(draft.text("mapper"), "mapper", self._settings.folder)
        reducer = read_filter(draft.get("reducer"), "reducer", self._settings.folder) if draft.get("reducer") else None
        most = self._pipeline.most_workers
        step = StreamingStep(**self._staged(draft), mapper=mapper, reducer=reducer, most_workers=most)
        return self._unless_missing(draft, step, mapper, read_command("sort", "emr-streaming"), reducer)

    def _unless_missing(self, draft: _Draft, step: Step, *programs: Program | None) -> list[Step]:
        problems = (program.problem(self._settings.folder) for program in programs if program)
        return self._blocked(draft, next(filter(None, problems), None)) or [step]


def _is_ordinary(members: Sequence[Member]) -> bool:
    """It has none of the keys that only steps with a type take."""
    shared = {*_COMMON, *_OF_MAPPINGS, "script", "connection", "description"}
    return not any(member.key.lower() in keys.keys() - shared for member in members for keys in STEP_KEYS.values())


def _in_database(connection: Connection, database: str) -> Connection:
    """A file holds one database, whatever it was called on its server."""
    if not connection.type or system_of(connection.type).is_local or connection.database == database:
        return connection
    if connection.odbc:
        raise ValueError(f'"database" cannot change the ODBC string of {connection.name!r}; remove it')
    return replace(connection, database=database)


def _listed(written: Any) -> list[Any]:
    return written if isinstance(written, list) else [written]


def _subfolder(written: Any, what: str) -> str:
    name = checking.text(_spelled(written), f"each subfolder in {what}").rstrip("/")
    if not _SUBFOLDER.fullmatch(name):
        raise ValueError(f"{what} names the subfolder {name!r}; use letters, digits, _, - and . only")
    return name


def _unused(stem: str, taken: set[str]) -> str:
    name = next(name for at in count(1) if (name := stem if at == 1 else f"{stem}-{at}").casefold() not in taken)
    taken.add(name.casefold())
    return name
