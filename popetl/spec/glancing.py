"""The names in a project's files, for a shell to complete. It checks nothing, and runs none of the project's code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from popetl.model.errors import ConfigError
from popetl.spec.checking import Problems, listed
from popetl.spec.document import Object, read_document
from popetl.spec.mappings import STEP_KEYS
from popetl.spec.reader import mapping_files
from popetl.spec.settings import SETTINGS_FILE
from popetl.spec.steps import Settings


def names_in(folder: Path) -> dict[str, set[str]]:
    """Of connections, and those that --source and --target take."""
    written = _members(_document(folder / SETTINGS_FILE))
    connections = written.get("connections")
    found: dict[str, set[str]] = {"source": set(), "target": set()}
    found["connection"] = {m.key for m in connections.members} if isinstance(connections, Object) else set()
    include, exclude = (tuple(_texts(written.get(key))) for key in ("include", "exclude"))
    for path in mapping_files(Settings(folder, folder, {}, 1, include=include, exclude=exclude), Problems()):
        document = _document(path)
        if (steps := _members(document).get("steps")) is not None:
            found["target"].update(_texts(_members(document).get("name", path.stem)))
        for step in _steps(steps or document):
            given = {STEP_KEYS.get(key, key): value for key, value in _members(step).items()}
            found["source"].update(_ends(given["query"])[:1] if "query" in given else _ends(given.get("source")))
            found["target"].update(_ends(given.get("target")), _ends(given.get("exec"))[:1], _texts(given.get("name")))
    return found


def _document(path: Path) -> Any:
    with suppress(ConfigError):
        return read_document(path)


def _members(written: Any) -> dict[str, Any]:
    return {member.key.lower(): member.value for member in written.members} if isinstance(written, Object) else {}


def _steps(written: Any) -> Iterator[Any]:
    for item in written if isinstance(written, list) else ():
        yield from _steps(item) if isinstance(item, list) else [item]


def _ends(written: Any) -> list[str]:
    """Its connection and its object."""
    return _texts(written[:2] if isinstance(written, list) else [*map(_members(written).get, ("connection", "object"))])


def _texts(written: Any) -> list[str]:
    return [item for item in listed(written) if isinstance(item, str)]
