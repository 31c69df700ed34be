"""Makes a mapping of its keys' values, and holds them against one another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from popetl.connectors import dialect_of
from popetl.dialects.base import Dialect
from popetl.model.types import Kind
from popetl.spec import modes
from popetl.spec.checking import Problems
from popetl.spec.document import Member
from popetl.spec.keys import with_id
from popetl.spec.scripts import HOOKS, require_sql
from popetl.spec.steps import MappingStep, Settings, Step
from popetl.spec.unheeded import unheeded

A_STEP = '{"source": [connection, table], "target": [connection, table]}'
_MAX_REJECTS = 100
_AS_READ = ("merge", "inc", "partition", "seq", "primary_key", "indexes", "on_change", "checks", *HOOKS)


def mapping_step(
    read: dict[str, Any], members: Mapping[str, Member], fields: dict[str, Any], settings: Settings, problems: Problems
) -> MappingStep:
    if "query" in read and "source" in read:
        problems.warnings.append(f'{members["source"].place}: "query" is used, and "source" is not')
    source, target, merge = read.get("query") or read.get("source"), read.get("target"), read.get("merge")
    if merge and merge.table and not (source and target) and (source or not fields["entries"]):
        source, target = source or target, target or (source and replace(source, where=""))
    if target is None or not target.object or (source is None and not fields["entries"]):
        raise ValueError(f'a step needs a source and a target, as in {A_STEP}, or a target and its "columns"')
    if merge and merge.table.casefold() == target.object.casefold():
        read["merge"] = merge = replace(merge, table="")
    if source and read.get("on_error") == "reject":
        source = replace(source, sets_aside=True)
        fields["max_rejects"] = read.get("max_rejects", _MAX_REJECTS)
    elif "max_rejects" in read:
        problems.warnings.append(f'{fields["place"]}: "max_rejects" counts only with "on_error": "reject"')
    step = MappingStep(
        **{"name": target.object, **fields},
        source=source,
        target=target,
        all_columns=not any(members[key].value.members for key in ("columns", "mapping", "stt") if key in members),
        append=read.get("mode") == "append",
        transforms=read.get("transform", ()),
        **{key: read[key] for key in _AS_READ if key in read},
    )
    step = _without_seq(step)
    if not all(item.is_python for item in (*step.before, *step.after)):
        require_sql(target.connection)
    replaces = read.get("mode") == "replace"
    if "id" in read:
        step = with_id(step, read["id"], replaces=replaces, keep_on_null=settings.keep_on_null)
    if step.only_merges and not (merge and merge.table):
        raise ValueError('the source is the target; name another target, or add a "merge" with a table')
    if step.transforms and not source:
        raise ValueError('a "transform" changes the rows of a source, and this step has none')
    if step.checks and not (source or step.landing):
        raise ValueError('"checks" test the rows of a load, and this step has no source; move them to one that has')
    if source and source.covers(target) and not step.only_merges:
        raise ValueError(f"{source.object} would also read the target {target.object}; write it to another folder")
    for conflict in modes.conflicts(step, replaces=replaces):
        problems.add(step.place, conflict)
    _check_structure(step, dialect_of(target.connection.type))
    problems.warnings += unheeded(step, members)
    return step


def defining_and_merging(step: Step) -> Iterator[Step]:
    """One with a target, its columns and a table to merge it into is two steps."""
    if not isinstance(step, MappingStep) or step.source or not step.landing:
        yield step
        return
    bare = replace(step, named=False, before=(), after=())
    yield replace(bare, name=step.target.object, target=step.landing, merge=None, seq=None, indexes=(), checks=())
    yield replace(step, source=step.landing, entries=(), all_columns=True)


def _without_seq(step: MappingStep) -> MappingStep:
    """An entry that only gives the type of the `seq` column reads nothing."""
    for entry in step.entries:
        is_bare = not (entry.source or entry.calls or entry.is_derived)
        if step.seq and is_bare and entry.name.casefold() == step.seq.column.casefold():
            others = tuple(other for other in step.entries if other is not entry)
            return replace(step, entries=others, seq=replace(step.seq, type=entry.type or step.seq.type))
    return step


def _check_structure(step: MappingStep, dialect: Dialect) -> None:
    dialect.check_names(entry.name for entry in step.entries)
    if step.seq:
        numbers = dialect.declared(step.seq.type)
        if numbers.kind not in (Kind.INTEGER, Kind.DECIMAL):
            raise ValueError('the "type" of "seq" must be one of whole numbers, such as "bigint"')
    for entry in step.entries if step.source is None else ():
        if not (entry.type or entry.ref):
            raise ValueError(f'with no source, the column {entry.name!r} needs a type; give it "t"')
