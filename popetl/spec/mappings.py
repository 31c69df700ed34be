"""The steps of a mapping file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from popetl.connectors import dialect_of
from popetl.dialects.base import Dialect
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.types import Kind
from popetl.spec import checking, modes
from popetl.spec.checking import Problems, aliases
from popetl.spec.checks import read_checks
from popetl.spec.document import Member, Object, plain
from popetl.spec.endpoints import EndpointReader
from popetl.spec.entries import read_entries
from popetl.spec.keys import read_id, with_id
from popetl.spec.scripts import HOOKS, read_hooks, read_items, read_script, require_sql
from popetl.spec.steps import BlockedStep, ExecStep, MappingFile, MappingStep, PythonStep, ScriptItem, Settings, Step

_COMMON = ("name", "depends_on", "meta")
STEP_KEYS = aliases(
    *("source src", "query", "target tar", "columns column col", "mapping map", "stt", "sttappend", "merge"),
    *(
        "inc incremental",
        "partition",
        "seq",
        "id",
        "mode",
        "primary_key",
        "indexes",
        "on_change",
        "on_error",
        "max_rejects",
        "checks",
        "transform",
        "exec execsql esql",
        "script",
        *HOOKS,
    ),
    *_COMMON,
)
_MAX_REJECTS = 100
_A_STEP = '{"source": [connection, table], "target": [connection, table]}'


class MappingReader:
    """Of one file."""

    def __init__(self, name: str, settings: Settings, problems: Problems) -> None:
        self._name = name
        self._settings = settings
        self._problems = problems
        self.endpoints = EndpointReader(name, settings, problems)

    def file(self, written: Any) -> MappingFile:
        name = self._name
        if isinstance(written, list):
            return MappingFile(name, tuple(tuple(self.chain(item)) for item in written))
        forms = f'a list of steps, as in [{_A_STEP}], or a pipeline with "steps"'
        self._problems.add(f"{name}:1", f'a mapping file is {forms}; "exclude" any other file')
        return MappingFile(name, ())

    def chain(self, written: Any) -> Iterator[Step]:
        if isinstance(written, list):
            for item in written:
                yield from self.chain(item)
        elif not isinstance(written, Object):
            self._problems.add(self._name, f"each step must be an object, such as {_A_STEP}")
        elif any(member.key.lower() in ("type", "step_type") for member in written.members):
            self._problems.add(
                written.place, 'a step with a "type" belongs in a pipeline, a file such as {"steps": [...]}'
            )
        elif step := self._step(written):
            yield from _defining_and_merging(step)

    def _step(self, written: Object) -> Step | None:
        known = len(self._problems.errors)
        members = self._problems.keys(written, STEP_KEYS)
        read: dict[str, Any] = {}
        for key, member in members.items():
            with self._problems.at(member.place):
                read[key] = self._value(key, member.value)
        ends = [read[key] for key in ("source", "query", "target") if key in read]
        target_type = read["target"].connection.type if "target" in read else ""
        entries = read_entries(members, dialect_of(target_type) if target_type else None, self._problems)
        read |= read_hooks(members, self._settings, self._problems)
        if len(self._problems.errors) > known:
            return None
        common: dict[str, Any] = {"place": written.place, "named": "name" in read} | {
            key: read[key] for key in _COMMON if key in read
        }
        if "exec" in read:
            ends.append(Endpoint(read["exec"][0]))
        if unusable := [end.connection for end in ends if end.connection.problem or not end.connection.type]:
            source = read.get("query") or read.get("source")
            common = {"name": ends[-1].object, **common}
            return BlockedStep(**common, source=source, target=ends[-1], problem=unusable[0].problem or "")
        with self._problems.at(written.place):
            if "exec" in read:
                return _exec_step(read, common)
            if "script" in read:
                _require_alone("script", read)
                name = read.get("name", read["script"].name)
                return PythonStep(**common | {"name": name}, script=read["script"], owner=name)
            return self._mapping_step(read, members, common | {"entries": entries})
        return None

    def _value(self, key: str, value: Any) -> Any:
        what = f'"{key}"'
        match key:
            case "source" | "target" | "query":
                return self.endpoints.endpoint(key, value)
            case "merge":
                return modes.read_merge(value, self._problems, keep_on_null=self._settings.keep_on_null)
            case "inc" | "partition" | "seq":
                return getattr(modes, f"read_{key}")(value, self._problems)
            case "id":
                return read_id(value, self._problems)
            case "checks":
                return read_checks(value, self._problems)
            case "transform":
                from popetl.usercode.signatures import read_transforms

                return read_transforms(value, self._settings.folder)
            case "mode":
                return checking.choice(value, what, ("append", "replace"))
            case "on_change":
                return checking.choice(value, what, ("archive", "evolve", "fail"))
            case "on_error":
                return checking.choice(value, what, ("fail", "reject"))
            case "max_rejects":
                if (most := checking.whole(value, what)) < 0:
                    raise ValueError(f"{what} cannot be negative")
                return most
            case "primary_key" | "depends_on":
                return checking.names(value, what)
            case "indexes" if value != "source":
                if not isinstance(value, list) or [] in value:
                    raise ValueError(f'{what} must be "source", or lists of columns such as [["city", "street"]]')
                return tuple(checking.names(index, what) for index in value)
            case "name":
                return checking.text(value, what)
            case "meta":
                meta = plain(value)
                if not isinstance(meta, dict):
                    raise ValueError(f"{what} must be an object")
                return meta
            case "script":
                return read_script(value, self._settings)
            case "before" | "after":
                return ()  # `read_hooks` joins them with those in "meta"
            case "exec":
                if not isinstance(value, list) or len(value) < 2:
                    raise ValueError(f"{what} must be [connection, script or list of scripts]")
                return self.endpoints.connection(value[0]), tuple(read_items(value[1:], self._settings))
        return value

    def _mapping_step(self, read: dict[str, Any], members: Mapping[str, Member], fields: dict[str, Any]) -> MappingStep:
        if "query" in read and "source" in read:
            self._problems.warnings.append(f'{members["source"].place}: "query" is used, and "source" is not')
        source, target, merge = read.get("query") or read.get("source"), read.get("target"), read.get("merge")
        if merge and merge.table and not (source and target) and (source or not fields["entries"]):
            source, target = source or target, target or (source and replace(source, where=""))
        if target is None or not target.object or (source is None and not fields["entries"]):
            raise ValueError(f'a step needs a source and a target, as in {_A_STEP}, or a target and its "columns"')
        if merge and merge.table.casefold() == target.object.casefold():
            read["merge"] = merge = replace(merge, table="")
        if source and read.get("on_error") == "reject":
            source = replace(source, sets_aside=True)
            fields["max_rejects"] = read.get("max_rejects", _MAX_REJECTS)
        elif "max_rejects" in read:
            self._problems.warnings.append(f'{fields["place"]}: "max_rejects" counts only with "on_error": "reject"')
        step = MappingStep(
            **{"name": target.object, **fields},
            source=source,
            target=target,
            all_columns=not any(
                getattr(members.get(key), "value", Object((), "")).members for key in ("columns", "mapping", "stt")
            ),
            append=read.get("mode") == "append",
            transforms=read.get("transform", ()),
            **{
                key: read[key]
                for key in ("merge", "inc", "partition", "seq", "primary_key", "indexes", "on_change", "checks")
                if key in read
            },
        )
        step = _without_seq(replace(step, before=read.get("before", ()), after=read.get("after", ())))
        if not all(item.is_python for item in (*step.before, *step.after)):
            require_sql(target.connection)
        if "id" in read:
            keep_on_null = self._settings.keep_on_null
            step = with_id(step, read["id"], replaces=read.get("mode") == "replace", keep_on_null=keep_on_null)
        if step.only_merges and not (merge and merge.table):
            raise ValueError('the source is the target; name another target, or add a "merge" with a table')
        if step.transforms and not source:
            raise ValueError('a "transform" changes the rows of a source, and this step has none')
        if step.checks and not (source or step.landing):
            raise ValueError('"checks" test the rows of a load, and this step has no source; move them to one that has')
        if source and source.covers(target) and not step.only_merges:
            raise ValueError(f"{source.object} would also read the target {target.object}; write it to another folder")
        for conflict in modes.conflicts(step, replaces=read.get("mode") == "replace"):
            self._problems.add(step.place, conflict)
        _check_structure(step, dialect_of(target.connection.type))
        return step


def _defining_and_merging(step: Step) -> Iterator[Step]:
    """One with a target, its columns and a table to merge it into is two steps."""
    if not isinstance(step, MappingStep) or step.source or not step.landing:
        yield step
        return
    bare = replace(step, named=False, before=(), after=())
    yield replace(bare, name=step.target.object, target=step.landing, merge=None, seq=None, indexes=(), checks=())
    yield replace(step, source=step.landing, entries=(), all_columns=True)


def _without_seq(step: MappingStep) -> MappingStep:
    """An entry that only gives the type of the `seq` column reads nothing."""
    for entry in step.entries:
        is_bare = not (entry.source or entry.calls or entry.is_derived)
        if step.seq and is_bare and entry.name.casefold() == step.seq.column.casefold():
            others = tuple(other for other in step.entries if other is not entry)
            return replace(step, entries=others, seq=replace(step.seq, type=entry.type or step.seq.type))
    return step


def _require_alone(key: str, read: dict[str, Any]) -> None:
    if others := read.keys() - {key, *_COMMON}:
        raise ValueError(f'{"an" if key == "exec" else "a"} "{key}" step takes no "{min(others)}"; make them two steps')


def _exec_step(read: dict[str, Any], common: dict[str, Any]) -> ExecStep:
    _require_alone("exec", read)
    connection, items = read["exec"]
    return exec_step(connection, items, **common)


def exec_step(connection: Connection, items: tuple[ScriptItem, ...], **common: Any) -> ExecStep:
    require_sql(connection)
    if not items:
        raise ValueError("name a script, a folder or some SQL to run")
    return ExecStep(**{"name": items[0].name, **common}, connection=connection, items=items)


def _check_structure(step: MappingStep, dialect: Dialect) -> None:
    dialect.check_names(entry.name for entry in step.entries)
    if step.seq:
        numbers = dialect.declared(step.seq.type)
        if numbers.kind not in (Kind.INTEGER, Kind.DECIMAL):
            raise ValueError('the "type" of "seq" must be one of whole numbers, such as "bigint"')
    for entry in step.entries if step.source is None else ():
        if not (entry.type or entry.ref):
            raise ValueError(f'with no source, the column {entry.name!r} needs a type; give it "t"')
