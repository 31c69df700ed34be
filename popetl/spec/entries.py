"""`columns`, `mapping`, `stt` and `sttappend`, as one list of entries."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from popetl.dialects.base import Dialect
from popetl.model.schema import match_name
from popetl.spec import checking
from popetl.spec.checking import Problems, aliases
from popetl.spec.document import Member, Object
from popetl.spec.keys import read_ref
from popetl.spec.steps import Entry, Template
from popetl.transforms.calls import Call, parse_calls

COLUMN_KEYS = ("columns", "mapping", "stt", "sttappend")
_PARTS = aliases("s source", "t type", "f function", "c calculation", "ref")
_EXAMPLES = {
    "columns": '{"id": "int"}',
    "mapping": '{"target_name": "source_name"}',
    **dict.fromkeys(("stt", "sttappend"), '{"id": {"s": "order_id", "t": "int"}}'),
}


def read_entries(step: Mapping[str, Member], dialect: Dialect | None, problems: Problems) -> tuple[Entry, ...]:
    written = {key: problems.named(member, _EXAMPLES[key]) for key, member in step.items() if key in COLUMN_KEYS}
    entries: dict[str, Entry] = {}
    own_names: dict[str, dict[str, str]] = {key: {} for key in COLUMN_KEYS}
    for key, members in written.items():  # the order written is the columns' order
        earlier = dict.fromkeys(entries)
        for member in members:
            own_names[key][member.key] = name = match_name(member.key, earlier) or member.key
            unfed = key == "columns" and bool(written.get("mapping"))
            entries.setdefault(name, Entry(name, optional=key == "sttappend", unfed=unfed, place=member.place))
    for key in COLUMN_KEYS:  # and each key overrides those before it
        for member in written.get(key, ()):
            name = own_names[key][member.key]
            with problems.at(member.place):
                entries[name] = _changed(entries[name], key, member, problems)
                if dialect and entries[name].type:
                    dialect.declared(entries[name].type or "")
    return tuple(entries.values())


def _changed(entry: Entry, key: str, member: Member, problems: Problems) -> Entry:
    what = f'{member.key!r} in "{key}"'
    checking.text(member.key, "a column's name")
    if key == "columns":
        return replace(entry, type=checking.text(member.value, f"the type of {what}"), optional=False)
    if key == "mapping":
        source = checking.text(member.value, f"the source of {what}")
        return replace(entry, source=source, mapped=True, unfed=False, optional=False)
    if not isinstance(member.value, Object):
        raise ValueError(f'{what} must be an object, such as {{"s": "source_name", "t": "int"}}')
    members = problems.keys(member.value, _PARTS)
    parts = {key: part.value for key, part in members.items() if part.value != ""}
    if "s" in parts:
        entry = replace(entry, source=checking.text(parts["s"], f'"s" of {what}'), mapped=False)
    if "t" in parts:
        entry = replace(entry, type=checking.text(parts["t"], f'"t" of {what}'))
    if "f" in parts:
        entry = replace(entry, calls=_calls(parts["f"]))
    if "c" in parts:
        entry = replace(entry, calculation=_calculation(parts["c"]))
    if "ref" in members:
        entry = replace(entry, ref=read_ref(members["ref"], problems), source=None, mapped=False)
    if entry.ref and (parts.keys() & {"s"} or entry.calls or entry.calculation):
        raise ValueError(f'{what} takes its parent\'s key as it is, so "ref" goes with no "s", "f" or "c"')
    return replace(entry, unfed=entry.unfed and not parts.keys() & {"s", "c", "ref"})


def _calls(written: Any) -> tuple[Call, ...]:
    from popetl.transforms.registry import check_calls

    listed = written if isinstance(written, list) else [written]
    calls = tuple(parse_calls(*(checking.text(item, '"f"') for item in listed)))
    check_calls(calls)
    return calls


def _calculation(written: Any) -> str | Template:
    if isinstance(written, str):
        from popetl.transforms.expressions import names_in

        names_in(written)
        return written
    if not isinstance(written, list) or len(written) != 2:
        raise ValueError('"c" must be a SQL expression, or [[columns], "{0} {1}"]')
    from popetl.transforms.templates import parse_template

    listed = written[0] if isinstance(written[0], list) else [written[0]]
    template = Template(
        tuple(checking.text(name, "a template's column") for name in listed),
        checking.text(written[1], "a template"),
    )
    parse_template(template.text, len(template.columns))
    return template
