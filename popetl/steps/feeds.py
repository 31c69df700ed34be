"""Finds the columns that a mapping's names stand for. It knows nothing of their types."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from popetl.model.errors import StepError
from popetl.model.schema import Schema, match_name, suggest
from popetl.spec.steps import Entry, MappingStep, Template
from popetl.transforms.registry import ignores_values

# They are written like columns.
_CLOCKS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")


class Feeds:
    """Every name that it gives is in its owner's own spelling."""

    def __init__(self, step: MappingStep, source: Schema, *, sort_by_source: bool) -> None:
        _require_right_way_round(step, source)
        self._step = step
        self._source = source
        named: set[str | None] = set()
        in_order = (name for name in source.names if name not in named)
        entries = []
        for entry in step.entries:
            entries.append(replace(entry, source=self._feed(entry, in_order)))
            named.add(entries[-1].source)
        if step.all_columns:
            _require_room_for_id(entries, source)
            entries = _among_source_columns(entries, source)
        elif sort_by_source:
            places: dict[str | None, int] = {name: at for at, name in enumerate(source.names)}
            entries.sort(key=lambda entry: places.get(entry.source, len(places)))
        # The target's columns, in order.
        self.entries = sorted(entries, key=lambda entry: not entry.id_from)

    def _feed(self, entry: Entry, in_order: Iterator[str]) -> str | None:
        if self._step.source is None or entry.unfed or (entry.is_derived and entry.source is None):
            return None
        source, wanted = self._source, entry.source or entry.name
        found = match_name(wanted, source.names) or match_name(wanted.strip("\"' "), source.names)
        if found is None and entry.source is None and source.positional and not ignores_values(entry.calls):
            found = next(in_order, None)
        if found is None and entry.source:
            found = self._behind_alias(entry.source, entry.name)
        return self.column(wanted, entry.place) if found is None and (entry.source or not entry.optional) else found

    def _behind_alias(self, expression: str, preferred: str) -> str | None:
        from popetl.sqltext.lexer import lexicon_of
        from popetl.sqltext.queries import aliases_of

        endpoint = self._step.source
        if endpoint is None or not endpoint.query:
            return None
        aliases = aliases_of(expression, endpoint.query, lexicon_of(endpoint.connection.type))
        return match_name(match_name(preferred, aliases) or aliases[0], self._source.names) if aliases else None

    def column(self, name: str, place: str) -> str:
        known = self._source.names
        found = match_name(name, known)
        if found is None:
            raise StepError(f"{place}: the source {self._step.source} has no column {name!r}; {suggest(name, known)}")
        return found

    def cursor(self, name: str) -> str:
        """It may go by its name in the source, in the target, or behind a query's alias."""
        feeds = {entry.name.casefold(): entry.source for entry in self.entries}
        known = match_name(name, self._source.names) or feeds.get(name.casefold())
        return known or self._behind_alias(name, name) or self.column(name, self._step.place)

    def read_by(self, sql: str, place: str) -> list[str]:
        if not sql:
            return []
        from popetl.transforms.expressions import names_in

        with placed(place):
            names = [name for name in names_in(sql) if self._source.find(name) or name.lower() not in _CLOCKS]
        return list(dict.fromkeys(self.column(name, place) for name in names))

    def compared(self, condition: str) -> list[str]:
        """The source's columns that expressions, cursors and this condition read."""
        names = [name for entry in self.entries for name in self.read_by(sql_of(entry), entry.place)]
        return [*names, *map(self.cursor, self._step.cursors), *self.read_by(condition, self._step.place)]

    def looked_up(self, entry: Entry) -> list[str]:
        pairs = entry.ref.pairs if entry.ref and self._step.source else ()
        return [self.column(name, entry.place) for _, name in pairs]

    def id_part(self, name: str, own: Entry) -> str | None:
        """The target's column of that name, else the one that copies the source's."""
        others = [entry for entry in self.entries if entry is not own]
        copies = {e.source: e.name for e in reversed(others) if e.source and not (e.calls or e.calculation)}
        return match_name(name, [entry.name for entry in others]) or copies.get(match_name(name, copies) or "")

    def template(self, entry: Entry) -> Template | None:
        """It may use any of the target's columns but later templates."""
        if not isinstance(entry.calculation, Template):
            return None
        own = self.entries.index(entry)
        ready = [e.name for at, e in enumerate(self.entries) if at < own or not isinstance(e.calculation, Template)]
        found = {name: match_name(name, ready) for name in entry.calculation.columns}
        for name in (name for name in found if found[name] is None):
            raise StepError(f"{entry.place}: the target has no column {name!r} to use; {suggest(name, ready)}")
        return replace(entry.calculation, columns=tuple(found[name] or "" for name in entry.calculation.columns))


def sql_of(entry: Entry) -> str:
    return entry.calculation if isinstance(entry.calculation, str) else ""


@contextmanager
def placed(place: str) -> Iterator[None]:
    """What is wrong with a call or an expression fails the step, and names its place in the file."""
    try:
        yield
    except ValueError as error:
        raise StepError(f"{place}: {error}") from None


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
