"""Says which rows differ, and how."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from os.path import commonprefix
from typing import Any

from popetl.model.results import StepResult
from popetl.steps.faults import literal
from popetl.steps.verify.digests import Digester
from popetl.steps.verify.sides import Row

_COLUMNS_IN_A_LINE = 4
_CHARACTERS, _CONTEXT = 100, 20


def differences(pairs: Sequence[tuple[Row | None, Row | None]], digester: Digester) -> Iterator[dict[str, Any]]:
    """Each pair is the source's row and the target's, of which at least one is there."""
    missing = [source for source, target in pairs if source and target is None]
    for source, target in pairs:
        row = source or target or {}
        kind = "extra" if source is None else "missing" if target is None else "changed"
        found: dict[str, Any] = {"kind": kind, "key": {name: _excerpt(row[name]) for name in digester.key}}
        meant = _likeness(row, missing) if kind == "extra" and not digester.others else source
        if meant and target:
            names = [name for name in _unlike(meant, target) if meant[name] or not digester.by_cell]
            found["columns"] = {name: _contrast(meant[name], target[name]) for name in names}
        yield found


def _unlike(one: Row, other: Row) -> list[str]:
    return [name for name in one if one[name] != other[name]]


def _likeness(extra: Row, missing: Sequence[Row]) -> Row | None:
    """With no key, a changed row can only be told by sharing most of its values."""
    nearest = min(missing, key=lambda row: len(_unlike(row, extra)), default=None)
    return nearest if nearest and 2 * len(_unlike(nearest, extra)) < len(extra) else None


def message(table: str, result: StepResult) -> str:
    counts = f"{result.rows_missing:,} missing, {result.rows_extra:,} extra, {result.rows_changed:,} changed"
    unshown = result.rows_missing + result.rows_extra + result.rows_changed - len(result.differences)
    lines = [f"{table} differs from its source: {counts}", *map(_line, result.differences)]
    if not result.differences:
        return f"{lines[0]}. These rows were not the same when they were read again"
    return "\n  ".join(lines + [f"and {unshown:,} more"] * (unshown > 0))


def _line(found: Mapping[str, Any]) -> str:
    if "reason" in found:
        return f"{found['kind']}: {found['reason']}"
    key = _some([f"{name}={literal(value)}" for name, value in found["key"].items()], ", ")
    changes = found.get("columns", {}).items()
    columns = [f"{name} is {literal(its['target'])}, not {literal(its['source'])}" for name, its in changes]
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
