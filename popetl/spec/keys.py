"""`id` and `ref`, and which steps a `ref` ties together."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from popetl.model.modes import Merge
from popetl.spec import checking
from popetl.spec.checking import Problems, aliases
from popetl.spec.document import Member, Object
from popetl.spec.naming import find_step
from popetl.spec.steps import BlockedStep, Entry, MappingStep, ProjectSpec, Ref

_ID_KEYS = aliases("column", "from")
_PAIRS = '{"parent_column": "source_column"}'


def read_ref(member: Member, problems: Problems) -> Ref:
    written = member.value
    if not (isinstance(written, list) and len(written) == 2 and isinstance(written[1], Object) and written[1].members):
        raise ValueError(f'"ref" must be [step, {_PAIRS}]')
    pairs = tuple(
        (checking.text(pair.key, "a parent's column"), checking.text(pair.value, f"the source column for {pair.key!r}"))
        for pair in problems.named(replace(member, value=written[1]), _PAIRS)
    )
    return Ref(checking.text(written[0], 'the step of "ref"'), pairs)


def read_id(written: Any, problems: Problems) -> Entry:
    if not isinstance(written, Object):
        raise ValueError('"id" must be an object, such as {"column": "id", "from": ["first_name", "last_name"]}')
    given = problems.values(written, _ID_KEYS)
    if not given.get("from"):
        raise ValueError('"id" needs "from", the columns whose values tell one row from another')
    name = checking.text(given.get("column", "id"), 'the "column" of "id"')
    return Entry(name, type="uuid", id_from=checking.names(given["from"], '"from"'), place=written.place)


def with_id(step: MappingStep, entry: Entry, *, replaces: bool, keep_on_null: bool) -> MappingStep:
    """The id becomes its first column, its primary key and, unless it `replaces`, the key of a merge."""
    key, others = (entry.name,), []
    for other in step.entries:
        if other.name.casefold() != entry.name.casefold():
            others.append(other)
        elif other.source or other.calls or other.calculation or other.ref:
            raise ValueError(f'"id" fills the column {entry.name!r}, so its entry may give only a type')
        else:
            entry = replace(entry, type=other.type or entry.type)
    if step.seq and step.seq.column.casefold() == entry.name.casefold():
        raise ValueError(f'"id" and "seq" would both fill the column {entry.name!r}; rename one')
    if step.primary_key is not None and _folded(step.primary_key) != _folded(key):
        raise ValueError(f'"id" makes {entry.name!r} the primary key; remove "primary_key"')
    merge = step.merge
    if merge and merge.keys and _folded(merge.keys) not in (_folded(key), _folded(entry.id_from)):
        raise ValueError(f'"id" makes {entry.name!r} the key of the merge; remove its "keys"')
    if not merge and step.source and not replaces and step.target.connection.type != "file":
        merge = Merge(keep_on_null=keep_on_null)
    return replace(step, entries=(entry, *others), primary_key=key, merge=merge and replace(merge, keys=key))


def _folded(names: tuple[str, ...]) -> set[str]:
    return set(map(str.casefold, names))


def parent_of(ref: Ref, project: ProjectSpec) -> MappingStep | BlockedStep:
    """Raises ValueError."""
    steps = project.steps
    own = [step for step in steps if isinstance(step, MappingStep) and any(entry.ref is ref for entry in step.refs)]
    is_own = any(step.name.casefold() == ref.step.casefold() for step in own)
    others = [step for step in steps if step not in own]
    if is_own and not any(step.name.casefold() == ref.step.casefold() for step in others):
        raise ValueError('"ref" names its own step; load the rows in one step, and merge their keys in with a second')
    parent = find_step(ref.step, others, otherwise='"ref" names no step:')
    if not isinstance(parent, MappingStep | BlockedStep):
        raise ValueError(f'"ref" must name a step that loads or defines a table, which {ref.step!r} does not')
    return parent


def children_of(step: MappingStep, project: ProjectSpec) -> list[tuple[MappingStep, Entry]]:
    """The entries that refer to its table, each with its step."""
    writers = project.writers.get(step.final.identity, ())
    own = [writer for writer in writers if writer.final.identity == step.final.identity]
    names = {writer.name.casefold() for writer in own}
    return [
        (child, entry)
        for child in project.steps
        if isinstance(child, MappingStep)
        for entry in child.refs
        if entry.ref and entry.ref.step.casefold() in names and parent_of(entry.ref, project) in own
    ]
