"""Says which rows differ, and how."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from os.path import commonprefix
from typing import Any

from popetl.model.results import StepResult
from popetl.steps.verify.sides import Row

_COLUMNS_IN_A_LINE = 4
_CHARACTERS, _CONTEXT = 100, 20
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def difference(source: Row | None, target: Row | None, key: Sequence[str], *, keeps_on_null: bool) -> dict[str, Any]:
    """At least one of the rows is there."""
    row = source or target or {}
    found: dict[str, Any] = {
        "kind": "extra" if source is None else "missing",
        "key": {n: _excerpt(row[n]) for n in key},
    }
    if source is not None and target is not None:
        names = [name for name in row if source[name] != target[name] and (source[name] or not keeps_on_null)]
        found |= {"kind": "changed", "columns": {n: _contrast(source[n], target[n]) for n in names}}
    return found


def message(table: str, result: StepResult) -> str:
    counts = f"{result.rows_missing:,} missing, {result.rows_extra:,} extra, {result.rows_changed:,} changed"
    unshown = result.rows_missing + result.rows_extra + result.rows_changed - len(result.differences)
    lines = [f"{table} differs from its source: {counts}", *map(_line, result.differences)]
    return "\n  ".join(lines + [f"and {unshown:,} more"] * (unshown > 0))


def _line(found: Mapping[str, Any]) -> str:
    if "reason" in found:
        return f"{found['kind']}: {found['reason']}"
    key = _some([f"{name}={_value(value)}" for name, value in found["key"].items()], ", ")
    changes = found.get("columns", {}).items()
    columns = [f"{name} is {_value(its['target'])}, not {_value(its['source'])}" for name, its in changes]
    return f"{found['kind']}: {key}" + f": {_some(columns, '; ')}" * bool(columns)


def _some(parts: Sequence[str], between: str) -> str:
    return between.join([*parts[:_COLUMNS_IN_A_LINE], *["..."] * (len(parts) > _COLUMNS_IN_A_LINE)])


def _contrast(source: str | None, target: str | None) -> dict[str, str | None]:
    """Long values are shown from just before the place where they part."""
    alike = len(commonprefix([source or "", target or ""]))  # noqa: RUF071
    start = alike - _CONTEXT if alike > _CHARACTERS - _CONTEXT else 0
    return {"source": _excerpt(source, start), "target": _excerpt(target, start)}


def _excerpt(text: str | None, start: int = 0) -> str | None:
    end = start + _CHARACTERS
    return text and "..." * (start > 0) + text[start:end] + "..." * (len(text) > end)


def _value(text: str | None) -> str:
    return "NULL" if text is None else text if _NUMBER.fullmatch(text) else repr(text)
