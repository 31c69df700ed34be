"""`checks`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from popetl.model.checks import Check
from popetl.spec import checking
from popetl.spec.checking import Problems, aliases
from popetl.spec.document import Member, Object

_KEYS = aliases("not_null", "unique", "min_rows", "accepted_values", "sql")


def read_checks(written: Any, problems: Problems) -> tuple[Check, ...]:
    if not isinstance(written, Object):
        raise ValueError('"checks" must be an object, such as {"not_null": ["id"], "min_rows": 1}')
    checks: list[Check] = []
    for key, member in problems.keys(written, _KEYS).items():
        with problems.at(member.place):
            checks += _checks(key, member, problems)
    return tuple(checks)


def _checks(key: str, member: Member, problems: Problems) -> Iterator[Check]:
    value, place, what = member.value, member.place, f'the check "{key}"'
    items = checking.listed(value)
    match key:
        case "not_null":
            yield from (Check("not_null", (name,), place=place) for name in checking.names(value, what))
        case "unique":
            if [] in items or (len(items) > 1 and not any(isinstance(item, list) for item in items)):
                raise ValueError(f'{what} takes lists of columns: [["a", "b"]] for one key, or [["a"], ["b"]] for two')
            yield from (Check("unique", checking.names(item, what), place=place) for item in items)
        case "min_rows":
            yield Check("min_rows", least=checking.count(value, what), place=place)
        case "accepted_values":
            for column in problems.named(member, '{"status": ["open", "closed"]}'):
                with problems.at(column.place):
                    yield Check("accepted_values", (column.key,), values=_values(column), place=column.place)
        case "sql":
            yield from (Check("sql", query=(checking.text(q, f"each query of {what}"),), place=place) for q in items)


def _values(column: Member) -> tuple[str, ...]:
    from popetl.sqltext.params import as_text

    values, what = column.value, f"the accepted values of {column.key!r}"
    if not isinstance(values, list) or not values or any(isinstance(value, list | Object) for value in values):
        raise ValueError(f'{what} must be a list of text, numbers, true or false, such as ["open", "closed"]')
    spelled = tuple(as_text(value) for value in values if value is not None)
    checking.text(f"[{''.join(spelled)}]", f"one of {what}")
    return spelled
