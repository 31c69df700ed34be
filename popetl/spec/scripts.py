"""The items of an `exec` step, a `script` step, and a mapping's `before` and `after`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from popetl.connectors import system_of
from popetl.model.endpoints import Connection, redact
from popetl.spec import checking
from popetl.spec.checking import Problems, aliases
from popetl.spec.document import Member, Object, plain
from popetl.spec.settings import read_params
from popetl.spec.steps import ScriptItem, Settings

_WHOLE_STATEMENTS = ("analyze", "checkpoint", "commit", "reindex", "vacuum")
_SUFFIXES = (".sql", ".py")
HOOKS = ("before", "after")


def read_items(written: Any, settings: Settings, *more_folders: Path) -> Iterator[ScriptItem]:
    """An item, [item, params], [priority, item, params], or a list of any of these."""
    if not isinstance(written, list):
        yield _item(checking.text(written, "a script's path or SQL"), settings, more_folders)
        return
    parts = list(written)
    priority = parts.pop(0) if len(parts) > 1 and type(parts[0]) is int else None
    has_params = len(parts) == 2 and isinstance(parts[1], Object | None)
    params = read_params(plain(parts.pop()) or {}) if has_params else {}
    for part in parts:
        for item in read_items(part, settings, *more_folders):
            own = priority if item.priority is None else item.priority
            yield replace(item, priority=own, params={**params, **item.params})


def _item(written: str, settings: Settings, more_folders: tuple[Path, ...]) -> ScriptItem:
    for path in (folder / os.path.expanduser(written) for folder in (settings.folder, *more_folders)):
        if os.path.exists(path):
            return ScriptItem(path=path, name=os.path.normpath(written))
    is_word = not any(mark.isspace() or mark == ";" for mark in written) and written.lower() not in _WHOLE_STATEMENTS
    if is_word or (written.lower().endswith(_SUFFIXES) and "\n" not in written):
        raise ValueError(f"there is no script or folder {written} in {settings.folder}")
    return ScriptItem(text=written, name=f"{' '.join(redact(written, settings.connections.values()).split()):.40}")


def read_script(written: Any, settings: Settings) -> ScriptItem:
    items = list(read_items(written, settings))
    if len(items) != 1 or not items[0].is_python or items[0].priority is not None:
        raise ValueError('"script" must be one Python file, as "x.py" or ["x.py", {parameters}]; "exec" runs SQL')
    return items[0]


def read_hooks(members: Mapping[str, Member], settings: Settings, problems: Problems) -> dict[str, Any]:
    """`before` and `after`: a step's own, then those of `meta.fal.scripts`."""
    hooks: dict[str, tuple[ScriptItem, ...]] = {}
    for key, member in (*members.items(), *_of_fal(members.get("meta"), problems).items()):
        with problems.at(member.place):
            for item in read_items(member.value, settings) if key in HOOKS else ():
                is_script = item.path and item.path.suffix.lower() in _SUFFIXES and item.path.is_file()
                if not is_script or item.priority is not None:
                    raise ValueError(f'"{key}" lists .py and .sql files, which run in the order written')
                hooks[key] = (*hooks.get(key, ()), item)
    return hooks


def _of_fal(meta: Member | None, problems: Problems) -> dict[str, Member]:
    fal = _members(_members(meta).get("fal"))
    for key in filter(fal.__contains__, ("pre-hook", "post-hook")):
        problems.warnings.append(f'{fal[key].place}: meta.fal.{key} is not run; list it under "before" or "after"')
    if (scripts := fal.get("scripts")) is None:
        return {}
    return problems.keys(scripts.value, aliases(*HOOKS)) if isinstance(scripts.value, Object) else {"after": scripts}


def _members(member: Member | None) -> dict[str, Member]:
    inner = member.value.members if member and isinstance(member.value, Object) else ()
    return {found.key.lower(): found for found in inner if found.value is not None}


def require_sql(connection: Connection) -> None:
    if connection.problem:
        raise ValueError(connection.problem)
    if connection.type == "file":
        raise ValueError(f"connection {connection.name!r} is a folder of files, which runs no SQL")
    if connection.type and not system_of(connection.type).runs_sql:
        raise ValueError(f"connection {connection.name!r} is of type {connection.type}, which runs no SQL")
    if "%s" in (connection.database or "") and connection.type == "access":
        raise ValueError(f"connection {connection.name!r} takes its database from a mapping file's name; name the file")
