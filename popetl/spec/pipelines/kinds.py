"""The eight types of step: the keys of each, and the step that they become."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from popetl.connectors import system_of
from popetl.connectors.file.options import file_options
from popetl.connectors.file.staged import StagedFormat
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.schema import match_name
from popetl.spec import checking
from popetl.spec.checking import aliases
from popetl.spec.document import Object, plain
from popetl.spec.mappings import COMMON_KEYS, LOADING_KEYS, TYPE_KEYS
from popetl.spec.pipelines.draft import Draft
from popetl.spec.programs import Program, read_arguments, read_command, read_filter, read_script
from popetl.spec.staged import FilesExtract, ProgramStep, RowsExtract, StagedLoad, StreamingStep
from popetl.spec.steps import MappingStep, Step

_INSERT_MODES = {"truncate": ("mode", "replace"), "append": ("mode", "append"), "overwrite_existing": ("merge", None)}
_WAREHOUSE = "redshift"
# The file options that a load takes. The others are fixed by the format.
_SPELLINGS = ("encoding", "decimal", "thousands", "date_format")
# None: its problems have been noted.
_Read = Callable[[Draft], Step | None]


@dataclass(frozen=True)
class Kind:
    read: _Read
    keys: Mapping[str, str]
    has_output: bool


KINDS: dict[str, Kind] = {}


def _kind(name: str, *keys: str, has_output: bool = True) -> Callable[[_Read], _Read]:
    def register(read: _Read) -> _Read:
        KINDS[name] = Kind(read, TYPE_KEYS | aliases(*COMMON_KEYS, "description", *keys), has_output)
        return read

    return register


@_kind("extract-local", "path")
def _extract_local(draft: Draft) -> Step:
    if "://" in (path := draft.text("path")) or "\0" in path:
        raise ValueError('"path" must be a file, a folder or a glob on this machine; extract-s3 takes a "uri"')
    local = Connection("local", "file", database=str(draft.settings.folder))
    return FilesExtract(**draft.fields, source=Endpoint(local, os.path.expanduser(path)))


@_kind("extract-s3", "uri file_uri directory_uri", "connection")
def _extract_s3(draft: Draft) -> Step | None:
    uri = re.fullmatch(r"(?is)s3[an]?://([\w.-]+)(?:/(.*))?", draft.text("uri").strip())
    if uri is None:
        raise ValueError('"uri" must be written as s3://BUCKET/KEY, with no keys in it')
    bucket, key = f"s3://{uri[1]}", uri[2] or ""
    if "connection" in draft.members:
        keys = draft.reader.endpoints.connection(draft.get("connection"))
        if keys.problem or not keys.type:
            return draft.blocked(keys.problem) if keys.problem else None
        if not (keys.database or "").startswith("s3://"):
            raise ValueError(f"connection {keys.name!r} is not a folder on S3")
    else:
        keys = max(
            (c for c in draft.settings.connections.values() if f"{c.database}/".startswith(f"{bucket}/")),
            key=lambda c: (f"{bucket}/{key}/".startswith(f"{c.database}/"), len(c.database or "")),
            default=Connection("s3", "file"),
        )
    return FilesExtract(**draft.fields, source=Endpoint(replace(keys, database=bucket), key, options=keys.options))


@_kind("extract-rds", "host_name connection", "database", "sql", "schema", "table")
@_kind("extract-redshift", "connection", "sql", "schema", "table")
def _extract_rows(draft: Draft) -> Step | None:
    connection = draft.text("host_name") if draft.kind == "extract-rds" else _warehouse(draft)
    key, what = ("query", draft.get("sql")) if draft.either("sql", "table") == "sql" else ("source", draft.table)
    source = draft.reader.endpoints.endpoint(key, [connection, what])
    if "database" in draft.members:
        source = replace(source, connection=_in_database(source.connection, draft.text("database")))
    staged = StagedFormat()
    target = draft.staged(draft.folder, "/part-00000", **staged.options)
    # It is the load that empties a table.
    return _staging(RowsExtract, draft, draft.as_ordinary({key: source, "target": target}), staged, may_be_empty=True)


@_kind(
    "load-redshift",
    *("connection", "schema", "table", "input_node", "escaped", "insert_mode", "max_errors"),
    *_SPELLINGS,
    *LOADING_KEYS,
    has_output=False,
)
def _load(draft: Draft) -> Step | None:
    if len(draft.inputs) > 1:
        raise ValueError('a load takes one "input_node"; gather several with a transform')
    (given,) = draft.inputs
    is_told = "escaped" in draft.members
    staged = StagedFormat(checking.flag(draft.get("escaped"), '"escaped"') if is_told else given.is_escaped)
    options = staged.options | {key: plain(draft.get(key)) for key in _SPELLINGS if key in draft.members}
    file_options("", options)
    keys: dict[str, Any] = {
        "source": draft.staged(given.folder, "/**", **options),
        "target": [_warehouse(draft), draft.table],
    }
    if "insert_mode" in draft.members:
        key, value = _INSERT_MODES[checking.choice(draft.get("insert_mode"), '"insert_mode"', _INSERT_MODES)]
        keys[key] = value or Object((), draft.common["place"])
    if most := checking.count(draft.get("max_errors", 0), '"max_errors"'):
        keys |= {"on_error": "reject", "max_rejects": most}
    if twice := keys.keys() & draft.members.keys():
        raise ValueError(f'"insert_mode" or "max_errors" already says what "{min(twice)}" would; keep one')
    return _staging(StagedLoad, draft, draft.as_ordinary(keys, *aliases(*LOADING_KEYS)), staged)


@_kind("sql-command", "connection", "command", "script", has_output=False)
def _sql_command(draft: Draft) -> Step | None:
    written = draft.text(draft.either("command", "script"))
    if "script" in draft.members and not os.path.exists(draft.settings.folder / os.path.expanduser(written)):
        raise ValueError(f"there is no script {written} in {draft.settings.folder}")
    return draft.as_ordinary({"exec": [_warehouse(draft), written]})


@_kind("transform", "command", "script", "script_arguments", "input_node", "output output_node")
def _transform(draft: Draft) -> Step:
    arguments = tuple(read_arguments(draft.get("script_arguments", [])))
    if draft.either("command", "script") == "script":
        program = read_script(draft.get("script"), draft.settings.folder, arguments)
    elif re.search(r"[^\w/.,:@%+=-]", str(draft.area)):
        # Commands seldom quote these folders.
        return draft.blocked(f"a shell would split or change the path {draft.area.parent}; set TMPDIR")
    else:
        program = read_command(draft.get("command"), "the command", arguments)
    return _missing(draft, program) or ProgramStep(**draft.fields, program=program, subfolders=draft.subfolders)


@_kind("emr-streaming", "mapper", "reducer", "input_node")
def _streaming(draft: Draft) -> Step:
    mapper = read_filter(draft.text("mapper"), "mapper", draft.settings.folder)
    reducer = read_filter(draft.get("reducer"), "reducer", draft.settings.folder) if draft.get("reducer") else None
    step = StreamingStep(**draft.fields, mapper=mapper, reducer=reducer, most_workers=draft.pipeline.most_workers)
    return _missing(draft, mapper, read_command("sort", "emr-streaming"), reducer) or step


def _missing(draft: Draft, *programs: Program | None) -> Step | None:
    problems = (program.problem(draft.settings.folder) for program in programs if program)
    return next((draft.blocked(problem) for problem in problems if problem), None)


def _staging(
    kind: type[RowsExtract | StagedLoad], draft: Draft, step: Step | None, staged: StagedFormat, **own: Any
) -> Step | None:
    if not isinstance(step, MappingStep):
        return step
    return kind(**draft.fields | {field.name: getattr(step, field.name) for field in fields(step)} | own, format=staged)


def _warehouse(draft: Draft) -> Any:
    if "connection" not in draft.members and match_name(_WAREHOUSE, draft.settings.connections) is None:
        raise ValueError(f'popetl.json has no connection "{_WAREHOUSE}"; add it, or give this step a "connection"')
    return draft.get("connection", _WAREHOUSE)


def _in_database(connection: Connection, database: str) -> Connection:
    """A file holds one database, whatever it was called on its server."""
    if not connection.type or system_of(connection.type).is_local or connection.database == database:
        return connection
    if connection.odbc:
        raise ValueError(f'"database" cannot change the ODBC string of {connection.name!r}; remove it')
    return replace(connection, database=database)
