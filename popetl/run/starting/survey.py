"""The tables of a source, those that are picked, and where their copies go."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from popetl.connectors import connector_for, system_of
from popetl.connectors.base.inventory import Relation
from popetl.connectors.file.inventory import table_name
from popetl.model.endpoints import Endpoint
from popetl.model.errors import ConfigError
from popetl.model.results import StepResult
from popetl.model.schema import suggest
from popetl.run.starting.ordering import perform_all
from popetl.spec.addresses import Address
from popetl.spec.checking import Problems
from popetl.steps.context import RunContext
from popetl.steps.copying.pairs import Pair

_GLOB = re.compile(r"[*?]")


class Survey:
    def __init__(self, source: Address, target: Address, context: RunContext) -> None:
        self._source = source
        self._target = target
        self._context = context
        # None: the source's system cannot list them.
        self.relations: list[Relation] | None = None
        self._is_one_database = False

    def pairs(self, patterns: Sequence[str]) -> list[Pair]:
        """Connects to both ends. Raises ConfigError, or RunFailed if one cannot be reached."""
        source, target = self._source.connection, self._target.connection
        if (path := _local_path(self._source)) and not os.path.exists(path):
            raise ConfigError(f"{source.name}: there is no file or folder {path}")
        perform_all([("connect", self._look)], self._context)
        if self._is_one_database:
            raise ConfigError(f"{source.name!r} and {target.name!r} are the same database; name another target")
        writing, problems = connector_for(target), Problems()
        pairs = [
            Pair(
                relation,
                Endpoint(source, relation.object, options=source.options),
                Endpoint(target, self._target.file or writing.object_for(relation), options=target.options),
            )
            for relation in self._picked(patterns, problems)
        ]
        self._check(pairs, problems)
        problems.raise_if_any()
        return pairs

    def _look(self, result: StepResult) -> None:
        source, target, context = self._source, self._target, self._context
        with context.connected(source.connection) as reading, context.connected(target.connection) as writing:
            if source.connection.type != "file":
                self._is_one_database = _is_one(_local_path(source), _local_path(target))
                self._is_one_database |= reading.shares_tables(writing)
            if not self._is_one_database:
                reading.check()
                writing.check()
                self.relations = [_one_file(source)] if source.file else reading.relations()
        if self.relations:
            theirs = (relation for relation in self.relations if not relation.name.lower().startswith("_popetl_"))
            self.relations = sorted(theirs, key=lambda relation: (relation.is_elsewhere, str(relation)))

    def _picked(self, patterns: Sequence[str], problems: Problems) -> list[Relation]:
        source = self._source.connection
        if self.relations is None:
            if not patterns or any(map(_GLOB.search, patterns)):
                raise ConfigError(f"the {source.type} connector cannot list tables; name each in full with --table")
            return [Relation(name, name) for name in dict.fromkeys(patterns)]
        picked: dict[Relation, None] = {}
        for pattern in patterns or ["*"]:
            found = _matching(pattern, self.relations)
            picked |= dict.fromkeys(found)
            if found:
                continue
            others = suggest(pattern, map(str, self.relations))
            if patterns:
                problems.add("--table", f"{pattern!r} matches no table; {others}")
            elif self.relations:
                problems.add(source.name, f"it has no tables that are copied unasked; with --table, {others}")
            else:
                problems.add(source.name, "it has no tables, or none that this account may see; check its name")
        return list(picked)

    def _check(self, pairs: Sequence[Pair], problems: Problems) -> None:
        if self._target.file and len(pairs) > 1:
            cure = "pick one with --table, or name a folder, as in out/"
            raise ConfigError(f"{self._target.file} can hold one table, and the source has {len(pairs)}; {cure}")
        taken: dict[str, Pair] = {}
        read = {_real(pair.source) for pair in pairs}
        for pair in pairs:
            # A load takes a name in other letter case for the same table.
            if (first := taken.setdefault(pair.target.object.casefold(), pair)) is not pair:
                clash = f"{first.source.object} and {pair.source.object} would both become {pair.target.object}"
                problems.add(pair.target.connection.name, f"{clash}; pick one with --table")
            is_matched = bool(self._source.file) and pair.source.covers(pair.target)
            if pair.target.connection.type == "file" and (is_matched or _real(pair.target) in read):
                problems.add(pair.target.object, "the source and the target are the same file; name another target")
            if self._target.file and _GLOB.search(self._target.file):
                problems.add(self._target.file, "a target is one file, not a pattern")
            for end in (pair.source, pair.target):
                with problems.at(end.connection.name):
                    system_of(end.connection.type).check_options(end.object, end.options)


def _matching(pattern: str, relations: Sequence[Relation]) -> list[Relation]:
    """A name finds anything. A glob finds only tables, and looks in other schemas only if it has a dot."""

    def names(relation: Relation) -> list[str]:
        return [str(relation), relation.object, f"{relation.schema}.{relation.name}"]

    folded, has_dot = pattern.casefold(), "." in pattern
    named = [relation for relation in relations if pattern in names(relation)]
    named = named or [relation for relation in relations if folded in map(str.casefold, names(relation))]
    if named and pattern != "*":
        return named
    tables = (relation for relation in relations if relation.kind == "table" and (has_dot or not relation.is_elsewhere))
    return [
        table
        for table in tables
        if any(fnmatchcase(name.casefold(), folded) for name in (names(table) if has_dot else [table.name]))
    ]


def _one_file(address: Address) -> Relation:
    """A glob's files are one table, which is named by what comes before its first wildcard."""
    name = table_name(address.file) or Path(address.file).stem
    if _GLOB.search(name):
        name = _GLOB.split(name)[0].rstrip("_-. ") or Path(address.connection.database or "").name
    return Relation(address.file, name)


def _local_path(address: Address) -> str:
    connection = address.connection
    if not system_of(connection.type).is_local or "://" in (connection.database or ""):
        return ""
    return str(Path(connection.database or "", "" if _GLOB.search(address.file) else address.file))


def _is_one(*paths: str) -> bool:
    return all(map(os.path.exists, paths)) and os.path.samefile(*paths)


def _real(endpoint: Endpoint) -> str:
    return os.path.realpath(endpoint.identity[1]) if endpoint.connection.type == "file" else ""
