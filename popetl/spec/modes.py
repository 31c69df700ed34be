"""`merge`, `inc`, `partition` and `seq`, and which of them go together."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from popetl.model.modes import Incremental, Merge, Partition, Seq
from popetl.spec import checking
from popetl.spec.checking import Problems, aliases
from popetl.spec.document import Object
from popetl.spec.steps import MappingStep

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_PERIODS = aliases("d day", "m month", "y year")


def _fields(key: str, written: Any, problems: Problems, listed: str, *named: str) -> dict[str, Any]:
    """From an object, or from a list whose items are `listed`."""
    order = listed.split()
    if isinstance(written, Object):
        return problems.values(written, aliases(*order, *named))
    items = written if isinstance(written, list) else [written]
    if not 0 < len(items) <= len(order):
        raise ValueError(f'"{key}" must be [{", ".join(order)}], or an object')
    return {name: item for name, item in zip(order, items, strict=False) if item not in (None, "")}


def read_merge(written: Any, problems: Problems, *, keep_on_null: bool) -> Merge:
    flags = ("keep_on_null", "delete_missing", "history")
    given = {
        "keep_on_null": keep_on_null,
        **_fields("merge", written, problems, "table keys", "order_by", *flags),
    }
    checks: dict[str, Any] = {"keys": checking.names, **dict.fromkeys(flags, checking.flag)}
    return Merge(**{key: checks.get(key, checking.text)(value, f'"{key}" of "merge"') for key, value in given.items()})


def read_inc(written: Any, problems: Problems) -> Incremental:
    if written == "inputs":
        return Incremental("")
    given = _fields("inc", written, problems, "column start", "lookback")
    start = given.get("start")
    if isinstance(start, bool | list | Object):
        raise ValueError('the "start" of "inc" must be a date, a number or text')
    column = checking.text(given.get("column"), 'the "column" of "inc"')
    return Incremental(column, None if start is None else str(start), _lookback(given.get("lookback")))


def _lookback(written: Any) -> timedelta | Decimal | None:
    if written is None:
        return None
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([smhdw]?)", str(written).strip())
    if match is None or (match[2] and Decimal(match[1]) > 10**7):
        raise ValueError('"lookback" must be a number, or a time such as "90s", "10m", "2h" or "7d"')
    return timedelta(**{_UNITS[match[2]]: float(match[1])}) if match[2] else Decimal(match[1])


def read_partition(written: Any, problems: Problems) -> Partition:
    given = _fields("partition", written, problems, "column agg start")
    period: Any = _PERIODS[checking.choice(given.get("agg"), 'the "agg" of "partition"', _PERIODS)]
    return Partition(
        checking.text(given.get("column"), 'the "column" of "partition"'), period, _start(given.get("start"))
    )


def _start(written: Any) -> int | str | None:
    if written is None or re.fullmatch(r"0|-\d{1,5}", str(written)):
        return None if written is None else int(written)
    try:
        return date.fromisoformat(str(written)).isoformat()
    except ValueError:
        raise ValueError('the "start" of "partition" must count periods back, as -3 does, or be a date') from None


def read_seq(written: Any, problems: Problems) -> Seq:
    given = _fields("seq", written, problems, "column start inc type")
    start, step = (checking.whole(given.get(key, 1), f'the "{key}" of "seq"') for key in ("start", "inc"))
    if step == 0 or max(abs(start), abs(step)) >> 63:
        raise ValueError('the step of "seq" cannot be 0, and its numbers must fit 64 bits')
    column = checking.text(given.get("column"), 'the "column" of "seq"')
    return Seq(column, start, step, checking.text(given.get("type", "int"), 'the "type" of "seq"'))


def conflicts(step: MappingStep, *, replaces: bool) -> Iterator[str]:
    """Why its keys cannot work together. `replaces`: it says "mode": "replace"."""
    merge, inc, source = step.merge, step.inc, step.source
    window = step.has_window
    if inc and inc.by_inputs and source and source.connection.type not in ("file", "python"):
        yield f'"inc": "inputs" is for files and extracts; for {source}, name a column, as in "inc": ["updated_at"]'
    if inc and inc.by_inputs and window:
        yield '"inc": "inputs" loads all of a new input, and a window would not; remove the "start" of "partition"'
    elif inc and window:
        yield 'with "inc", "partition" only slices the read; move its "start" to "inc"'
    if inc and inc.lookback is not None and not merge and step.primary_key == ():
        yield '"lookback" reads rows again, so it needs a key; add "merge" or "primary_key"'
    if replaces and (inc or (merge and not merge.table)):
        yield '"mode": "replace" contradicts "inc" and "merge", which keep old rows; remove it'
    if merge and merge.delete_missing:
        if inc or window:
            yield '"delete_missing" needs a complete read, which "inc" or a window does not make; remove one'
        if source and source.where and not step.target.where:
            yield '"delete_missing" would delete rows outside the source\'s where; give the target a where too'
    if merge and step.seq and step.seq.column.casefold() in map(str.casefold, (*merge.keys, merge.order_by)):
        yield 'the "seq" column is numbered by the load, so a merge cannot match or order rows by it'
    if step.target.connection.type == "file":
        lookback = inc and inc.lookback is not None
        for used, what in (
            (merge, '"merge"'),
            (step.target.where, "a where"),
            (window, "a window"),
            (lookback, '"lookback"'),
        ):
            if used:
                yield f"a file can be replaced or added to, but not changed in part, as {what} would; load a table"
