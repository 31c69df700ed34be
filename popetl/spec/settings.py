"""popetl.json."""

from __future__ import annotations

import os
import re
import runpy
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from io import StringIO
from pathlib import Path
from typing import Any

from popetl.model.endpoints import Connection
from popetl.spec import checking
from popetl.spec.checking import Problems, aliases
from popetl.spec.connections import Unusable, expand, read_connection
from popetl.spec.document import Member, Object, from_python, plain, read_document, read_text
from popetl.spec.steps import Settings
from popetl.usercode.hiding import show_pandas

SETTINGS_FILE = "popetl.json"
_KEYS = aliases(
    *("connections", "params", "processes", "include", "exclude", "state_dir", "sort_by_source"),
    *("archive_name", "keep_on_null", "functions", "scheduler", "$schema"),
)
_MOST_PROCESSES = 256


def read_settings(folder: Path, overrides: Mapping[str, Any], problems: Problems, *, has_file: bool) -> Settings:
    path = folder / SETTINGS_FILE
    written = read_document(path) if has_file and path.exists() else Object((), SETTINGS_FILE)
    if not isinstance(written, Object):
        problems.add(f"{SETTINGS_FILE}:1", 'must be an object, such as {"connections": {...}}')
        problems.raise_if_any()
    variables = _variables(folder / ".env" if has_file else None)
    found: dict[str, Any] = {"state_dir": folder / ".popetl", "processes": _cores()}
    connections: dict[str, Connection] = {}
    for document in (written, from_python(overrides, "Project")):
        for key, member in problems.keys(document, _KEYS).items():
            if key == "connections":
                for inner in problems.named(member, '{"dw": "postgresql://user@host/db"}'):
                    # Steps that use a faulty one need not report it again.
                    connections[inner.key] = Connection(inner.key, "")
                    with problems.at(inner.place):
                        connections[inner.key] = read_connection(inner.key, plain(inner.value), folder, variables)
            elif key != "$schema":
                with problems.at(member.place):
                    found |= _setting(key, member, folder, variables)
    return Settings(folder=folder, connections=connections, **found)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _variables(dotenv: Path | None) -> dict[str, str]:
    if dotenv is None or not dotenv.is_file():
        return dict(os.environ)
    from dotenv import dotenv_values

    stored = dotenv_values(stream=StringIO(read_text(dotenv, ".env")), interpolate=False)
    return {name: value for name, value in stored.items() if value is not None} | dict(os.environ)


def _setting(key: str, member: Member, folder: Path, variables: Mapping[str, str]) -> dict[str, Any]:
    what, value = f'"{key}"', _expanded(plain(member.value), variables, key)
    match key:
        case "params":
            value = read_params(value)
        case "processes":
            value = processes(value)
        case "scheduler":
            if not re.fullmatch(r"(\w+://)?[^/@]+:\d+", checking.text(value, what)):
                raise ValueError(f"{what} must be an address, such as tcp://host:8786")
        case "state_dir":
            value = folder / Path(checking.text(value, what)).expanduser()
        case "include" | "exclude":
            value = checking.names(value, what)
        case "archive_name":
            if "{table}" not in checking.text(value, what) or re.search("[{}]", re.sub(r"\{(table|date)\}", "", value)):
                raise ValueError(f"{what} must hold {{table}}, and may hold {{date}}")
        case "functions":
            for name in checking.names(value, what):
                _run_functions(folder, name)
            return {}
        case _:
            value = checking.flag(value, what)
    return {key: value}


def _expanded(value: Any, variables: Mapping[str, str], key: str) -> Any:
    if isinstance(value, dict):
        return {name: _expanded(item, variables, key) for name, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, variables, key) for item in value]
    try:
        return expand(value, variables) if isinstance(value, str) else value
    except Unusable as problem:
        if key == "params":  # it matters only where the parameter is used
            return LookupError(str(problem))
        raise ValueError(f'"{key}" {problem}') from None


def _run_functions(folder: Path, name: str) -> None:
    try:
        show_pandas()
        runpy.run_path(str(folder / name))
    except Exception as error:
        raise ValueError(f"cannot run {name}: {type(error).__name__}: {error}") from None


def processes(value: Any) -> int:
    number = checking.whole(value, '"processes"')
    if not 1 <= number <= _MOST_PROCESSES:
        raise ValueError(f'"processes" must be from 1 to {_MOST_PROCESSES}')
    return number


def read_params(written: Any) -> dict[str, Any]:
    """Classic keys start with $ or @."""
    if not isinstance(written, Mapping):
        raise ValueError('parameters must be an object, such as {"start": "2026-01-01"}')
    params = {}
    for key, value in written.items():
        name = str(key).lstrip("$@")
        if not re.fullmatch(r"[^\W\d]\w*", name):
            raise ValueError(f"the parameter name {key!r} must be a letter, then letters, digits or _")
        items = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(item, str | int | float | Decimal | date | time | LookupError | None) for item in items):
            raise ValueError(
                f"the parameter {name!r} must be text, a number, a date, true, false, null or a list of them"
            )
        params[name] = value
    return params
