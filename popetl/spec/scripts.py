"""The items of an `exec` step."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from popetl.spec import checking
from popetl.spec.document import Object, plain
from popetl.spec.settings import read_params
from popetl.spec.steps import ScriptItem

_WHOLE_STATEMENTS = ("analyze", "checkpoint", "commit", "reindex", "vacuum")


def read_items(written: Any, folders: Sequence[Path]) -> Iterator[ScriptItem]:
    """An item, [item, params], [priority, item, params], or a list of any of these."""
    if not isinstance(written, list):
        yield _item(checking.text(written, "a script's path or SQL"), folders)
        return
    parts = list(written)
    priority = parts.pop(0) if len(parts) > 1 and type(parts[0]) is int else None
    has_params = len(parts) == 2 and isinstance(parts[1], Object | None)
    params = read_params(plain(parts.pop()) or {}) if has_params else {}
    for part in parts:
        for item in read_items(part, folders):
            own = priority if item.priority is None else item.priority
            yield replace(item, priority=own, params={**params, **item.params})


def _item(written: str, folders: Sequence[Path]) -> ScriptItem:
    for path in (folder / os.path.expanduser(written) for folder in folders):
        if os.path.exists(path):
            return ScriptItem(path=path, name=os.path.normpath(written))
    is_word = not any(mark.isspace() or mark == ";" for mark in written) and written.lower() not in _WHOLE_STATEMENTS
    if is_word or (written.lower().endswith(".sql") and "\n" not in written):
        raise ValueError(f"there is no script or folder {written} in {folders[0]}")
    return ScriptItem(text=written, name=f"{' '.join(written.split()):.40}")
