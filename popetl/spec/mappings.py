"""The steps of a mapping file, and the value of each of their keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from popetl.connectors import dialect_of
from popetl.model.endpoints import Connection, Endpoint
from popetl.spec import checking, modes
from popetl.spec.assembling import A_STEP, defining_and_merging, mapping_step
from popetl.spec.checking import Problems, aliases
from popetl.spec.checks import read_checks
from popetl.spec.document import Member, Object, plain
from popetl.spec.endpoints import EndpointReader
from popetl.spec.entries import read_entries
from popetl.spec.keys import read_id
from popetl.spec.scripts import HOOKS, read_hooks, read_items, read_script, require_sql
from popetl.spec.steps import BlockedStep, ExecStep, MappingFile, PythonStep, ScriptItem, Settings, Step

COMMON_KEYS = ("name", "depends_on", "meta")
TYPE_KEYS = aliases("type step_type")
# A pipeline's load takes these too.
LOADING_KEYS = (
    *("columns column col", "mapping map", "stt", "sttappend", "merge", "mode", "seq", "primary_key", "indexes"),
    *("on_change", "on_error", "max_rejects", "checks", *HOOKS),
)
STEP_KEYS = aliases(
    *("source src", "query", "target tar", "inc incremental", "partition", "id", "transform"),
    *(*LOADING_KEYS, "exec execsql esql", "script", *COMMON_KEYS),
)


class MappingReader:
    """Of one file."""

    def __init__(self, name: str, settings: Settings, problems: Problems) -> None:
        self._name = name
        self.settings = settings
        self.problems = problems
        self.endpoints = EndpointReader(name, settings, problems)

    def file(self, written: Any) -> MappingFile:
        name = self._name
        if isinstance(written, list):
            return MappingFile(name, tuple(tuple(self.chain(item)) for item in written))
        forms = f'a list of steps, as in [{A_STEP}], or a pipeline with "steps"'
        self.problems.add(f"{name}:1", f'a mapping file is {forms}; "exclude" any other file')
        return MappingFile(name, ())

    def chain(self, written: Any) -> Iterator[Step]:
        if isinstance(written, list):
            for item in written:
                yield from self.chain(item)
        elif not isinstance(written, Object):
            self.problems.add(self._name, f"each step must be an object, such as {A_STEP}")
        elif any(member.key.lower() in TYPE_KEYS for member in written.members):
            self.problems.add(
                written.place, 'a step with a "type" belongs in a pipeline, a file such as {"steps": [...]}'
            )
        else:
            known = len(self.problems.errors)
            if step := self.step(self.problems.keys(written, STEP_KEYS), written.place, known):
                yield from defining_and_merging(step)

    def step(self, members: Mapping[str, Member], place: str, known: int) -> Step | None:
        """None if there are now more problems than the `known` ones."""
        read: dict[str, Any] = {}
        for key, member in members.items():
            with self.problems.at(member.place):
                read[key] = self._value(key, member.value)
        ends = [read[key] for key in ("source", "query", "target") if key in read]
        target_type = read["target"].connection.type if "target" in read else ""
        entries = read_entries(members, dialect_of(target_type) if target_type else None, self.problems)
        read |= read_hooks(members, self.settings, self.problems)
        if len(self.problems.errors) > known:
            return None
        common: dict[str, Any] = {"place": place, "named": "name" in read}
        common |= {key: read[key] for key in COMMON_KEYS if key in read}
        if "exec" in read:
            ends.append(Endpoint(read["exec"][0]))
        if unusable := [end.connection for end in ends if end.connection.problem or not end.connection.type]:
            source = read.get("query") or read.get("source")
            common = {"name": ends[-1].object, **common}
            return BlockedStep(**common, source=source, target=ends[-1], problem=unusable[0].problem or "")
        with self.problems.at(place):
            if "exec" in read:
                _require_alone("exec", read)
                return exec_step(*read["exec"], **common)
            if "script" in read:
                _require_alone("script", read)
                name = read.get("name", read["script"].name)
                return PythonStep(**common | {"name": name}, script=read["script"], owner=name)
            return mapping_step(read, members, common | {"entries": entries}, self.settings, self.problems)
        return None

    def _value(self, key: str, value: Any) -> Any:
        what = f'"{key}"'
        match key:
            case "source" | "target" | "query":
                return value if isinstance(value, Endpoint) else self.endpoints.endpoint(key, value)
            case "merge":
                return modes.read_merge(value, self.problems, keep_on_null=self.settings.keep_on_null)
            case "inc" | "partition" | "seq":
                return getattr(modes, f"read_{key}")(value, self.problems)
            case "id":
                return read_id(value, self.problems)
            case "checks":
                return read_checks(value, self.problems)
            case "transform":
                from popetl.usercode.signatures import read_transforms

                return read_transforms(value, self.settings.folder)
            case "mode":
                return checking.choice(value, what, ("append", "replace"))
            case "on_change":
                return checking.choice(value, what, ("archive", "evolve", "fail"))
            case "on_error":
                return checking.choice(value, what, ("fail", "reject"))
            case "max_rejects":
                return checking.count(value, what)
            case "primary_key" | "depends_on":
                return checking.names(value, what)
            case "indexes" if value != "source":
                if not isinstance(value, list) or [] in value:
                    raise ValueError(f'{what} must be "source", or lists of columns such as [["city", "street"]]')
                return tuple(checking.names(index, what) for index in value)
            case "name":
                return checking.text(value, what)
            case "meta":
                return read_meta(value)
            case "script":
                return read_script(value, self.settings)
            case "before" | "after":
                return ()  # `read_hooks` joins them with those in "meta"
            case "exec":
                if not isinstance(value, list) or len(value) < 2:
                    raise ValueError(f"{what} must be [connection, script or list of scripts]")
                return self.endpoints.connection(value[0]), tuple(read_items(value[1:], self.settings))
        return value


def read_meta(written: Any) -> dict[str, Any]:
    if not isinstance(meta := plain(written), dict):
        raise ValueError('"meta" must be an object')
    return meta


def _require_alone(key: str, read: dict[str, Any]) -> None:
    if others := read.keys() - {key, *COMMON_KEYS}:
        raise ValueError(f'{"an" if key == "exec" else "a"} "{key}" step takes no "{min(others)}"; make them two steps')


def exec_step(connection: Connection, items: tuple[ScriptItem, ...], **common: Any) -> ExecStep:
    require_sql(connection)
    if not items:
        raise ValueError("name a script, a folder or some SQL to run")
    return ExecStep(**{"name": items[0].name, **common}, connection=connection, items=items)
