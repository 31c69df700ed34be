"""Reads JSON and YAML into plain values whose objects know their lines."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

from popetl.model.errors import ConfigError
from popetl.model.jsontext import cure_at
from popetl.model.limits import MOST_DEPTH, TOO_DEEP

_MOST_BYTES = 16 << 20
_MOST_VALUES = 1_000_000
_TOO_MANY = f"holds more than the {_MOST_VALUES:,} values that it may; is it data?"
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"(\s*:)?|\\?\Z)|[{}\[\],]', re.DOTALL)


@dataclass(frozen=True)
class Member:
    key: str
    value: Any
    # "orders.json:12"
    place: str


@dataclass(frozen=True)
class Object:
    """It keeps a repeated key, so that it can be reported."""

    members: tuple[Member, ...]
    place: str


def read_text(path: Path, name: str) -> str:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ConfigError(f"{name}: is larger than the {_MOST_BYTES >> 20} MiB that it may be; is it data?")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{name}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name}:{line}: is not UTF-8 text; save it as UTF-8") from None


def read_document(path: Path) -> Any:
    text = read_text(path, path.name)
    return _from_json(text, path.name) if path.suffix.lower() == ".json" else _from_yaml(text, path.name)


def from_python(value: Any, place: str, depth: int = 0) -> Any:
    if depth > MOST_DEPTH:
        raise ConfigError(f"{place}: {TOO_DEEP}")
    if isinstance(value, Mapping):
        return Object(tuple(Member(str(k), from_python(v, place, depth + 1), place) for k, v in value.items()), place)
    if isinstance(value, list | tuple | Iterator):
        return [from_python(item, place, depth + 1) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def plain(value: Any) -> Any:
    if isinstance(value, Object):
        return {member.key: plain(member.value) for member in value.members}
    return list(map(plain, value)) if isinstance(value, list) else value


def _from_json(text: str, name: str) -> Any:
    places = iter(list(_json_places(text, name)))
    try:
        parsed = json.loads(text, object_pairs_hook=tuple, parse_float=Decimal, strict=False)
    except json.JSONDecodeError as error:
        what, cure = error.msg.removesuffix(" at"), cure_at(text, error.pos)
        raise ConfigError(f"{name}:{error.lineno}: is not valid JSON ({what}); {cure}") from None
    except (ValueError, ArithmeticError):
        raise ConfigError(f"{name}:1: holds a number that is too large; write it in quotes") from None

    def placed(value: Any) -> Any:
        if isinstance(value, tuple):
            start = next(places)
            return Object(tuple(Member(key, place=next(places), value=placed(item)) for key, item in value), start)
        return list(map(placed, value)) if isinstance(value, list) else value

    return placed(parsed)


def _json_places(text: str, name: str) -> Iterator[str]:
    """Of each object and each key, in the order written."""
    line, counted, depth, values = 1, 0, 0, 0
    for token in _JSON_TOKEN.finditer(text):
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth > MOST_DEPTH:
            raise ConfigError(f"{name}:{line}: {TOO_DEEP}")
        values += token[0] in "{[,"
        if values > _MOST_VALUES:
            raise ConfigError(f"{name}:{line}: {_TOO_MANY}")
        if token[0] == "{" or token[1]:
            yield f"{name}:{line}"


def _from_yaml(text: str, name: str) -> Any:
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    values, depth, written = count(), 0, 0

    def built(node: Any, depth: int) -> Any:
        place = f"{name}:{node.start_mark.line + 1}"
        if depth > MOST_DEPTH or next(values) > _MOST_VALUES:
            raise ConfigError(f"{place}: {TOO_DEEP}, or its aliases repeat more than {_MOST_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [built(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _yaml_scalar(node.value)
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise ConfigError(f"{place}: a key is a list or an object; put it in quotes")
        members = [
            Member(key.value, built(value, depth + 1), f"{name}:{key.start_mark.line + 1}") for key, value in node.value
        ]
        return Object(_merged(members), place)

    try:
        # The limits come first, as `compose` recurses and holds every value.
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            written += isinstance(event, yaml.NodeEvent)
            if depth > MOST_DEPTH or written > _MOST_VALUES:
                line = getattr(event.start_mark, "line", 0) + 1
                raise ConfigError(f"{name}:{line}: {TOO_DEEP if depth > MOST_DEPTH else _TOO_MANY}")
        root = yaml.compose(text, loader)
    except yaml.YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        what = getattr(error, "problem", "it holds a control character")
        if "nesting depth" in str(what):  # the parser's own limit, as it looks ahead
            raise ConfigError(f"{name}:{line}: {TOO_DEEP}") from None
        cure = "check its quotes, and write plain spaces, not tabs or no-break spaces"
        cure = "write a Windows path with /, or in single quotes" if re.search("escape|hex", str(what)) else cure
        raise ConfigError(f"{name}:{line}: is not valid YAML ({what}); {cure}") from None
    return [] if root is None else built(root, 0)


def _yaml_scalar(text: str) -> Any:
    """As in JSON, so that `no`, `010` and `2026-01-01` stay text."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,80})(\.\d+)?", text):
        return Decimal(text) if "." in text else int(text)
    return {"true": True, "false": False, "null": None, "~": None, "": None}.get(text.lower(), text)


def _merged(members: list[Member]) -> tuple[Member, ...]:
    """YAML's `<<` brings in the keys that an object lacks."""
    own = [member for member in members if member.key != "<<"]
    taken = {member.key for member in own}
    for member in members:
        for base in (member.value if isinstance(member.value, list) else [member.value]) * (member.key == "<<"):
            new = [other for other in base.members if other.key not in taken] if isinstance(base, Object) else [member]
            own += new
            taken.update(other.key for other in new)
    return tuple(own)
