"""Which source column feeds each of a mapping's entries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from popetl.model.errors import StepError
from popetl.model.schema import Schema, match_name, suggest
from popetl.spec.steps import Entry, MappingStep
from popetl.transforms.registry import ignores_values


def fed_entries(step: MappingStep, source: Schema, *, sort_by_source: bool) -> list[Entry]:
    """The target's columns in order. Each `source` is the source's own spelling, or None."""
    _require_right_way_round(step, source)
    named: set[str | None] = set()
    in_order = (name for name in source.names if name not in named)
    entries = []
    for entry in step.entries:
        entries.append(replace(entry, source=_feed(entry, step, source, in_order)))
        named.add(entries[-1].source)
    if step.all_columns:
        _require_room_for_id(entries, source)
        entries = _among_source_columns(entries, source)
    elif sort_by_source:
        places: dict[str | None, int] = {name: at for at, name in enumerate(source.names)}
        entries.sort(key=lambda entry: places.get(entry.source, len(places)))
    return sorted(entries, key=lambda entry: not entry.id_from)


def _require_room_for_id(entries: list[Entry], source: Schema) -> None:
    for entry in entries:
        clash = entry.id_from and match_name(entry.name, source.names)
        if clash and all(other.source != clash for other in entries):
            cure = 'give "id" another "column", or rename the source\'s with "sttappend"'
            raise StepError(f'{entry.place}: "id" would take the place of the source\'s column {clash!r}; {cure}')


def _require_right_way_round(step: MappingStep, source: Schema) -> None:
    known = {name.casefold() for name in source.names}
    pairs = [(entry.name, entry.source or "") for entry in step.entries if entry.mapped]
    lost = [(name, fed) for name, fed in pairs if fed.casefold() not in known]
    if lost and not source.positional and all(name.casefold() in known for name, _ in pairs):
        name, fed = lost[0]
        raise StepError(
            f'{step.place}: "mapping" is reversed; it is {{target name: source name}}, as in {{"{fed}": "{name}"}}'
        )


def _feed(entry: Entry, step: MappingStep, source: Schema, in_order: Iterator[str]) -> str | None:
    if step.source is None or entry.unfed or (entry.is_derived and entry.source is None):
        return None
    wanted = entry.source or entry.name
    found = match_name(wanted, source.names) or match_name(wanted.strip("\"' "), source.names)
    if found is None and entry.source is None and source.positional and not ignores_values(entry.calls):
        found = next(in_order, None)
    if found is None and entry.source:
        found = behind_alias(entry, step, source)
    if found is None and (entry.source or not entry.optional):
        raise StepError(
            f"{entry.place}: the source {step.source} has no column {wanted!r}; {suggest(wanted, source.names)}"
        )
    return found


def behind_alias(entry: Entry, step: MappingStep, source: Schema) -> str | None:
    from popetl.sqltext.lexer import lexicon_of
    from popetl.sqltext.queries import aliases_of

    if step.source is None or not step.source.query:
        return None
    aliases = aliases_of(entry.source or "", step.source.query, lexicon_of(step.source.connection.type))
    return match_name(match_name(entry.name, aliases) or aliases[0], source.names) if aliases else None


def _among_source_columns(entries: list[Entry], source: Schema) -> list[Entry]:
    """An entry takes the place of the column that it reads, or else of the one that has its name."""
    placed: dict[str, Entry | None] = {name: Entry(name, name) for name in source.names}
    untouched = set(source.names)
    added = []
    for entry in entries:
        if entry.source is not None and entry.source in untouched:
            untouched.remove(entry.source)
            placed[entry.source] = entry
        else:
            added.append(entry)
    for entry in entries:
        namesake = match_name(entry.name, source.names)
        if namesake is not None and namesake in untouched:
            untouched.remove(namesake)
            placed[namesake] = added.pop(added.index(entry)) if entry in added else None
    return [*filter(None, placed.values()), *added]
