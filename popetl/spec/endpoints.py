"""The `source`, `query` and `target` of a step."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from popetl.connectors import missing_driver, system_of
from popetl.connectors.python import extract_endpoint
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.schema import match_name, suggest
from popetl.spec import checking
from popetl.spec.checking import Problems
from popetl.spec.connections import for_mapping_file
from popetl.spec.document import Member, Object, plain, read_text
from popetl.spec.steps import Settings


def find_connection(name: Any, settings: Settings) -> Connection:
    found = match_name(checking.text(name, "a connection's name"), settings.connections)
    if found is None and name == "python":
        raise ValueError('"python" is only a source, as in "source": ["python", "extracts.py:name"]')
    if found is None and ("://" in name or "=" in name):  # which may hold a password
        raise ValueError('name a connection of "connections" in popetl.json, not its address')
    if found is None:
        raise ValueError(f"popetl.json has no connection {name!r}; {suggest(name, settings.connections)}")
    connection = settings.connections[found]
    return replace(connection, problem=missing_driver(connection)) if connection.type else connection


class EndpointReader:
    def __init__(self, file: str, settings: Settings, problems: Problems) -> None:
        self._file = file
        self._settings = settings
        self._problems = problems

    def connection(self, name: Any) -> Connection:
        return for_mapping_file(find_connection(name, self._settings), self._file)

    def endpoint(self, key: str, written: Any) -> Endpoint:
        order = ("connection", "sql") if key == "query" else ("connection", "object", "where")
        if isinstance(written, Object):
            members = self._problems.keys(
                written, {member.key.lower(): member.key.lower() for member in written.members}
            )
            given = {name: plain(member.value) for name, member in members.items()}
        else:
            given = (
                dict(zip(order, written, strict=False))
                if isinstance(written, list) and len(written) <= len(order)
                else {}
            )
        if not given.keys() >= set(order[:2]):
            raise ValueError(f'"{key}" must be [{order[0]}, {order[1]}], or an object with these keys')
        if key == "source" and self._is_extract(given):
            return self._extract(given, written)
        for name in given.keys() - order:
            # Any other key is the driver's to judge.
            if get_close_matches(name, order, cutoff=0.75):
                raise ValueError(f"unknown key {name!r}; {suggest(name, order)}")
        connection = self.connection(given["connection"])
        system = system_of(connection.type) if connection.type else None
        options = {
            **connection.options,
            **{name: value for name, value in given.items() if name not in order},
        }
        if connection.type != "file":
            connection = replace(connection, options=options)
        if key == "query":
            if connection.type == "file":
                raise ValueError('files take no query; use "source" with a where, and "c" for calculations')
            if system and not system.runs_sql:
                raise ValueError(f'{system.name} takes no query; use "source" with a where')
            return Endpoint(connection, query=self._sql(given["sql"]))
        name = checking.text(given["object"], f"the name in {key!r}")
        if system:
            system.check_options(name, options)
        if key == "target" and connection.type == "file" and any(mark in name for mark in "*?"):
            raise ValueError("a target is one file, not a pattern")
        if given.get("where") in (None, ""):
            return Endpoint(connection, name, options=options)
        where = plain(given["where"])
        is_document = system.filters == "document" if system else isinstance(where, dict)
        where = _filter_document(where) if is_document else checking.text(where, "a where")
        return Endpoint(connection, name, where=where, options=options)

    def _is_extract(self, given: dict[str, Any]) -> bool:
        """A connection of the project may have the name too."""
        if not isinstance(given["connection"], str) or given["connection"].lower() != "python":
            return False
        is_taken = "python" in map(str.lower, self._settings.connections)
        return not is_taken or bool(re.fullmatch(r"(?i).+\.py:\w+", str(given["object"])))

    def _extract(self, given: dict[str, Any], written: Any) -> Endpoint:
        where, arguments = given.get("where"), []
        if isinstance(written, Object):
            arguments = [m for m in written.members if m.key.lower() not in ("connection", "object", "where")]
        elif isinstance(where, Object):
            arguments = self._problems.named(Member("source", where, where.place), "")
            where = None
        if not isinstance(where, str | None):
            raise ValueError('an extract\'s arguments are an object, such as {"folder": "data"}')
        values = {member.key: plain(member.value) for member in arguments}
        return extract_endpoint(given["object"], values, where or "", self._settings.folder)

    def _sql(self, written: Any) -> str:
        is_lines = isinstance(written, list) and all(isinstance(line, str) for line in written)
        sql = checking.text("\n".join(written) if is_lines else written, "the SQL of a query")
        if not sql.lower().endswith(".sql") or "\n" in sql or sql.lower().startswith(("select ", "with ")):
            return sql
        if not (self._settings.folder / sql).is_file():
            raise ValueError(f"there is no file {sql} in {self._settings.folder}")
        return read_text(self._settings.folder / sql, sql)


def _filter_document(written: Any) -> str:
    from popetl.sqltext.filters import extended_json

    try:
        document = json.loads(written) if isinstance(written, str) else written
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise ValueError('a where on documents is a filter, such as {"status": {"$ne": "draft"}}')
    return json.dumps(document, default=extended_json) if document else ""
