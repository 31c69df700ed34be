"""Connections, from URLs, objects and the classic strings. No message repeats what was written."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from popetl.connectors import known_types
from popetl.connectors.file.options import file_options
from popetl.model.endpoints import Connection
from popetl.model.schema import suggest
from popetl.spec.checking import aliases, text, whole

_TYPES = aliases(
    *("file", "sqlite", "postgres postgresql", "mysql mariadb", "duckdb", "redshift", "sql mssql"),
    *("oracle", "vertica", "mongo mongodb", "access", "odbc", "s3"),
)
_FIELDS = aliases(
    *("host server", "port", "user username", "password pass passwd pwd"),
    "database db dbname folder path",
)
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_URL = re.compile(r"(\w+)(?:\+\w+)?://(.*)", re.DOTALL)
_WRITTEN_PASSWORD = re.compile(r"([\w+]+://(?:\$\{[^}]*\}|[^:/@])*:)(.*)(@[^@]*)", re.DOTALL)
_ADDRESS = r"(?P<host>\[[\w:.%]+\]|[\w.%-]*)(?::(?P<port>\d*))?(?:/(?P<database>[^?@]*))?(?:\?(?P<query>\w+=.*))?"
# A password may hold any character, so where the strict form fails it runs to the last @.
_SERVER_URLS = [
    re.compile(rf"(?:(?P<user>[^:/?]*)(?::(?P<password>{password}))?@)?{_ADDRESS}", re.DOTALL)
    for password in ("[^/?@]*", ".*")
]


class Unusable(Exception):
    """A connection that is well written, but cannot be used here."""


def expand(written: str, variables: Mapping[str, str], escape: Callable[[str], str] = str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in variables and match[2] is None:
            raise Unusable(f"needs the variable {match[1]}; set it in the environment or in .env")
        return escape(variables.get(match[1]) or match[2] or "")

    return _VARIABLE.sub(value, written)


def read_connection(name: str, written: Any, folder: Path, variables: Mapping[str, str]) -> Connection:
    """Raises ValueError for one that is badly written."""
    try:
        return _connection(name, written, folder, variables)
    except Unusable as problem:
        return Connection(name, "", problem=f"connection {name!r} {problem}")
    except ValueError as error:
        raise ValueError(f"connection {name!r}: {error}") from None


def _connection(name: str, written: Any, folder: Path, variables: Mapping[str, str]) -> Connection:
    given = {key.lower(): value for key, value in written.items()} if isinstance(written, dict) else {"url": written}
    url = given.pop("url", None)
    given = {key: expand(value, variables) if isinstance(value, str) else value for key, value in given.items()}
    if isinstance(url, str) and (_VARIABLE.fullmatch(url) or _URL.match(expand(url, variables))):
        url, variables = _expanded_url(url, variables), {}
    is_url = _URL.match(url) if isinstance(url, str) else None
    kind = connection_type(text(given.pop("type", is_url[1] if is_url else name.rstrip("0123456789")), '"type"'))
    if url is not None:
        url = text(url, "its URL")
        expanded = (lambda part: expand(part, variables)) if variables else str
        given = {**(_from_url(kind, is_url[2]) if is_url else _from_classic(kind, url, expanded)), **given}
    fields = {_FIELDS[key]: value for key, value in given.items() if key in _FIELDS and value not in (None, "")}
    fields = {key: whole(value, "its port") if key == "port" else str(value) for key, value in fields.items()}
    options = {key: value for key, value in given.items() if key not in _FIELDS}
    if kind in ("file", "sqlite"):
        fields = {"database": str(_path(kind, fields, folder))}
    check_options(kind, "", options)
    return Connection(name, kind, options=options, **fields)


def _expanded_url(url: str, variables: Mapping[str, str]) -> str:
    parts = _WRITTEN_PASSWORD.fullmatch(url)
    if parts is None:
        return expand(url, variables)
    password = expand(parts[2], variables, lambda value: quote(value, safe=""))
    return expand(parts[1], variables) + password + expand(parts[3], variables)


def connection_type(written: str) -> str:
    kind = _TYPES.get(written.lower(), written.lower())
    if kind in known_types():
        return kind
    if kind in _TYPES:
        raise Unusable(f"is of type {kind}, which is not supported by this version of popetl")
    raise ValueError(
        f'its type is unknown; give a URL such as sqlite:///dw.db, or a "type"; {suggest(kind, known_types())}'
    )


def _from_url(kind: str, rest: str) -> dict[str, Any]:
    if kind in ("file", "sqlite"):
        path, _, query = rest.partition("?")
        return {**dict(parse_qsl(query)), "database": path.removeprefix("/") if kind == "sqlite" else path}
    match = next(filter(None, (form.fullmatch(rest) for form in _SERVER_URLS)), None)
    if match is None:
        raise ValueError("its URL is malformed; write it as scheme://user:password@host:port/database")
    parts = {key: _unescaped(value) for key, value in match.groupdict().items() if value and key != "query"}
    return {**parts, "host": parts.get("host", "").strip("[]"), **dict(parse_qsl(match["query"] or ""))}


def _unescaped(part: str) -> str:
    """A password that was never escaped may hold a bare %."""
    try:
        return part if re.search(r"%(?![0-9a-fA-F]{2})", part) else unquote(part, errors="strict")
    except UnicodeDecodeError:
        return part


def _from_classic(kind: str, written: str, expanded: Callable[[str], str]) -> dict[str, Any]:
    if kind in ("file", "sqlite"):
        return {"database": expanded(written)}
    pairs = [
        re.fullmatch(r"(?s)\s*(\w+)\s*=\s*(.*?)\s*", pair)
        for pair in re.split(r"[,;\s](?=\s*\w+\s*=)", written)
        if pair.strip()
    ]
    if not all(pairs):
        raise ValueError('it is neither a URL nor of the form "host=h, user=u, passwd=p, db=d"')
    return {pair[1].lower(): expanded(pair[2]) for pair in filter(None, pairs)}


def _path(kind: str, fields: Mapping[str, Any], folder: Path) -> Path:
    written = fields.get("database", "")
    if "://" in written:
        raise Unusable("is remote storage, which is not supported by this version of popetl")
    if kind == "sqlite" and written in ("", ":memory:"):
        raise ValueError("it must name a database file, as in sqlite:///warehouse.db")
    return (folder / Path(written).expanduser()).resolve()


def check_options(kind: str, file_name: str, options: Mapping[str, Any]) -> None:
    """A server's options are its driver's to judge."""
    if kind == "file":
        file_options(file_name, options)
    elif kind == "sqlite":
        for key, value in options.items():
            if key != "timeout":
                raise ValueError(f"unknown option {key!r}; SQLite takes only 'timeout'")
            whole(value, '"timeout"')
