"""Finds the scripts of files and folders, and which must wait for which."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from popetl.model.errors import StepError
from popetl.spec.steps import ScriptItem

_MOST_DEPTH = 30


def arrange(items: Sequence[ScriptItem]) -> list[tuple[ScriptItem, list[int]]]:
    """Each script, with the places in this list of those that it follows directly."""
    arranged: list[tuple[ScriptItem, list[int]]] = []

    def place(items: Sequence[ScriptItem], after: list[int], depth: int) -> list[int]:
        for priority, level in groupby(sorted(items, key=_priority), key=_priority):
            ends: list[int] = []
            for item in level:
                if item.path and item.path.is_dir():
                    own = place(_contents(item, depth), after, depth + 1)
                else:
                    own = [len(arranged)]
                    arranged.append((item, after))
                after, ends = (own, own) if priority < 0 else (after, ends + own)
            after = list(dict.fromkeys(ends))
        return after

    place(items, [], 0)
    if not arranged:
        raise StepError(f"there is no .sql file or Python script in {', '.join(item.name for item in items)}")
    return arranged


def _priority(item: ScriptItem) -> int:
    if item.priority is not None:
        return item.priority
    number = re.match(r"-?\d{1,30}", item.path.name) if item.path else None
    return int(number[0]) if number else 0


def _contents(folder: ScriptItem, depth: int) -> list[ScriptItem]:
    assert folder.path is not None
    if depth > _MOST_DEPTH:
        raise StepError(f"{folder.name:.200} is nested more than {_MOST_DEPTH} folders deep; does a link loop?")
    try:
        paths = sorted(path for path in folder.path.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise StepError(f"cannot read {folder.name}: {error.strerror}") from None
    return [
        replace(folder, name=f"{folder.name}/{path.name}", path=path, priority=None)
        for path in paths
        if _is_script_or_folder(path)
    ]


def _is_script_or_folder(path: Path) -> bool:
    """_helpers.py and a package are there to be imported."""
    if path.is_dir():
        return not (path / "__init__.py").exists() or any(path.rglob("*.[sS][qQ][lL]"))
    return path.suffix.lower() == ".sql" or (path.suffix.lower() == ".py" and not path.name.startswith("_"))
