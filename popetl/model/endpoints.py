"""Where rows come from and go to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote

# As Redshift's COPY and UNLOAD take them: ACCESS_KEY_ID '...', or CREDENTIALS 'aws_access_key_id=...;token=...'.
_AWS_KEYS = re.compile(
    r"(?i)((?:access_key_id|secret_access_key|session_token|symmetric_key|;token)(?:\s+'|=))[^';\s]+"
)


@dataclass(frozen=True)
class Connection:
    name: str
    type: str
    host: str | None = None
    port: int | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    # A server's database, or the absolute path of a database file or of a folder of files.
    database: str | None = None
    # The URL's query and the object's other keys: driver settings, or a file's format options.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    # As its URL has it, such as mongodb+srv.
    scheme: str = ""
    # The whole ODBC string, where it was written as one. Its common keys also fill the fields above.
    odbc: str = field(default="", repr=False)
    # Why it cannot be used, such as an unset ${NAME}. That matters only once a step uses it.
    problem: str | None = None

    @property
    def address(self) -> tuple[object, ...]:
        """Equal for two connections to the same database, whatever their names."""
        return (self.type, self.host or self.options.get("dsn") or self.options.get("dbq"), self.port, self.database)

    @property
    def secrets(self) -> list[str]:
        hidden = [value for key, value in self.options.items() if re.search("pass|secret|pwd|token|access_key", key)]
        return [str(secret) for secret in (self.password, *hidden) if secret]


@dataclass(frozen=True)
class Endpoint:
    """A table, view, file or glob (`object`), or the rows of a `query`."""

    connection: Connection
    object: str = ""
    query: str = ""
    where: str = ""
    # The connection's options, with the step's own on top.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    # Of a source: a row that cannot be read comes in `Batch.unread`, and raises nothing.
    sets_aside: bool = False
    # An extract's, as JSON. Others give other rows, as another `where` does.
    arguments: str = field(default="", repr=False)
    # As messages call one that the user has not named.
    label: str = field(default="", repr=False)

    @property
    def identity(self) -> tuple[Any, str]:
        """Equal for two endpoints that name the same object."""
        if self.connection.type == "file":
            return ("file", os.path.normpath(os.path.join(self.connection.database or "", self.object)))
        name = self.object if self.object.startswith('"') else self.object.casefold()
        name, address = re.sub(r'["`\[\]]', "", name), self.connection.address
        if self.connection.type == "mysql" and name:  # whose databases are the schemas of one server
            return address[:-1], name if "." in name else f"{self.connection.database or ''}.{name}".casefold()
        if self.connection.type == "oracle" and name:  # where each account has a schema; proxy[owner] works in owner's
            owner = re.sub(r".*\[|\]", "", self.connection.user or "")
            return address, name if "." in name else f"{owner}.{name}".casefold()
        return address, re.sub(r"^dbo\." if self.connection.type == "sql" else r"^(?:public|main)\.", "", name)

    def may_read(self, other: Connection) -> bool:
        """A query on SQL Server can name any of its databases, and those of linked servers."""
        reaches_far = bool(self.query) and self.connection.type == other.type == "sql"
        return reaches_far or self.connection.address == other.address

    def covers(self, other: Endpoint) -> bool:
        """It is the other, or a glob that matches it."""
        (place, pattern), (other_place, path) = self.identity, other.identity
        if place != "file" or other_place != "file":
            return self.identity == other.identity
        is_deep_enough = "**" in pattern or pattern.count(os.sep) == path.count(os.sep)
        return pattern == path or (is_deep_enough and fnmatchcase(path, pattern.replace(f"**{os.sep}", "*")))

    @property
    def key(self) -> str:
        """As it is stored."""
        return f"{self.connection.name}:{self.object or 'query'}"

    def __str__(self) -> str:
        return self.label or self.key


def redact(message: str, connections: Iterable[Connection]) -> str:
    secrets = {secret for connection in connections for secret in connection.secrets}
    for secret in sorted(secrets, key=len, reverse=True):
        for spelling in (secret, quote(secret, safe=""), repr(secret)[1:-1], secret.replace("}", "}}")):
            message = message.replace(spelling, "***")
    return _AWS_KEYS.sub(r"\1***", message)


def odbc_value(value: str) -> str:
    """As an ODBC string holds it. Some drivers take braces only where they are needed."""
    return "{" + value.replace("}", "}}") + "}" if re.search(r"[;{}=()]|^\s|\s$", value) else value
