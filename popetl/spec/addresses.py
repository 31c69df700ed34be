"""The two ends of `copy`: URLs or paths. No message repeats what could hold a password."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from popetl.connectors import missing_driver
from popetl.connectors.file.inventory import table_name
from popetl.model.endpoints import Connection
from popetl.spec.connections import Unusable, expand, read_connection

_ENDINGS = {
    **dict.fromkeys((".db", ".sqlite", ".sqlite3", ".db3"), "sqlite"),
    **dict.fromkeys((".duckdb", ".ddb"), "duckdb"),
    **dict.fromkeys((".accdb", ".mdb"), "access"),
}
_HEADS = {rb"SQLite format 3\0": "sqlite", rb"(?s).{8}DUCK.{0,4}\0": "duckdb"}
_SCHEME = re.compile(r"([\w+]+)://")
_LIKE_A_LOGIN = re.compile(r"(?is)^[\w+]{2,}:|:.*@|\b(?:host|server|driver|dsn|user|uid|pass\w*|pwd)\s*=")
_FORMS = "a URL such as postgresql://user@host/database, or a path such as shop.db, orders.csv or exports/"


@dataclass(frozen=True)
class Address:
    connection: Connection
    # A file or a glob in the connection's folder, if it means no more than that.
    file: str = ""


def read_address(role: str, written: str) -> Address:
    """`role` becomes the connection's name. Raises ValueError."""
    try:
        plain = expand(written, os.environ)
    except Unusable as unset:
        raise ValueError(f"it {unset}".removesuffix(" or in .env")) from None
    given: Any = written
    file, scheme = "", _SCHEME.match(plain)
    if scheme is None or scheme[1].lower() in ("file", "s3"):
        given, file = _stored(re.sub(r"(?i)^file://", "", plain))
    connection = read_connection(role, given, Path.cwd(), os.environ)
    if problem := connection.problem or missing_driver(connection):
        raise ValueError(problem)
    return Address(connection, file)


def _stored(written: str) -> tuple[dict[str, Any], str]:
    """The connection for a path, and its one file."""
    path, query = re.split(r"\?(?=\w+=)|$", written, maxsplit=1)
    options = {key.lower(): _typed(key, unquote(value)) for key, value in re.findall(r"([^&=]+)=([^&]*)", query)}
    local, is_remote = Path(os.path.expanduser(path)), path.lower().startswith("s3://")
    is_there = not is_remote and os.path.exists(local)
    if path.strip() in ("", "-") or (_LIKE_A_LOGIN.search(path) and not (is_remote or is_there)):
        raise ValueError(f"it must be {_FORMS}")
    folder, name = posixpath.split(path)
    ending = Path(name).suffix.lower()
    if (is_there and local.is_dir()) or not name or folder.lower() == "s3:":
        return {"type": "file", "folder": path, **options}, ""
    if not is_remote and (kind := (is_there and _kind_of(local)) or _ENDINGS.get(ending)):
        return {"type": kind, "path": path, **options}, ""
    if table_name(name) or ("format" in options and (ending or is_there)):
        return {"type": "file", "folder": folder, **options}, name
    if ending == ".sql":
        raise ValueError(f"{name} is a script; run it in its database, and give that database's URL")
    if (ending or is_there) and not re.match(r"(?i)s3://[^/]*[:@]", path):
        raise ValueError(
            f"the name {name!r} tells no format that popetl has; add ?format=csv to a file's name, / to a folder's, "
            "or sqlite:/// before a database's"
        )
    return {"type": "file", "folder": path, **options}, ""


def _kind_of(file: Path) -> str | None:
    """Both SQLite's and DuckDB's files are commonly named .db."""
    if not file.is_file():
        raise ValueError(f"{file} is a pipe or a device; name a file")
    try:
        with file.open("rb") as stream:
            head = stream.read(32)
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    return next((kind for pattern, kind in _HEADS.items() if re.match(pattern, head)), None)


def _typed(option: str, value: str) -> object:
    if option == "skip_rows" and value.isdecimal():
        return int(value)
    return {"true": True, "false": False}.get(value.lower(), value)
