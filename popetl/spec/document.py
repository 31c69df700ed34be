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

_MOST_BYTES = 16 << 20
_MOST_DEPTH = 50
_MOST_VALUES = 1_000_000
_TOO_DEEP = f"is nested more than {_MOST_DEPTH} levels deep, which popetl does not read"
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"(\s*:)?|\\?\Z)|[{}\[\]]', re.DOTALL)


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
    if depth > _MOST_DEPTH:
        raise ConfigError(f"{place}: {_TOO_DEEP}")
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
    except ValueError as error:
        line, what = (
            getattr(error, "lineno", 1),
            getattr(error, "msg", "a number is too long").removesuffix(" at"),
        )
        raise ConfigError(
            f"{name}:{line}: is not valid JSON ({what}); look for a missing or extra comma, quote or bracket"
        ) from None

    def placed(value: Any) -> Any:
        if isinstance(value, tuple):
            start = next(places)
            return Object(tuple(Member(key, place=next(places), value=placed(item)) for key, item in value), start)
        return list(map(placed, value)) if isinstance(value, list) else value

    return placed(parsed)


def _json_places(text: str, name: str) -> Iterator[str]:
    """Of each object and each key, in the order written."""
    line, counted, depth = 1, 0, 0
    for token in _JSON_TOKEN.finditer(text):
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth > _MOST_DEPTH:
            raise ConfigError(f"{name}:{line}: {_TOO_DEEP}")
        if token[0] == "{" or token[1]:
            yield f"{name}:{line}"


def _from_yaml(text: str, name: str) -> Any:
    import yaml

    values = count()

    def built(node: Any, depth: int) -> Any:
        place = f"{name}:{node.start_mark.line + 1}"
        if depth > _MOST_DEPTH or next(values) > _MOST_VALUES:
            raise ConfigError(f"{place}: {_TOO_DEEP}, or its aliases repeat more than {_MOST_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [built(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _yaml_scalar(node.value)
        members = [
            Member(str(key.value), built(value, depth + 1), f"{name}:{key.start_mark.line + 1}")
            for key, value in node.value
        ]
        return Object(_merged(members), place)

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except RecursionError:
        raise ConfigError(f"{name}: {_TOO_DEEP}") from None
    except yaml.YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        what = getattr(error, "problem", "it holds a control character")
        raise ConfigError(f"{name}:{line}: is not valid YAML ({what}); check its indents and quotes") from None
    return [] if root is None else built(root, 0)


def _yaml_scalar(text: str) -> Any:
    """As in JSON, so that `no`, `010` and `2026-01-01` stay text."""
    if re.fullmatch(r"-?(0|[1-9]\d{0,80})(\.\d+)?", text):
        return Decimal(text) if "." in text else int(text)
    return {"true": True, "false": False, "null": None, "~": None, "": None}.get(text.lower(), text)


def _merged(members: list[Member]) -> tuple[Member, ...]:
    """YAML's `<<` brings in the keys that an object lacks."""
    own = [member for member in members if member.key != "<<"]
    for member in members:
        for base in (member.value if isinstance(member.value, list) else [member.value]) * (member.key == "<<"):
            taken = {known.key for known in own}
            own += [other for other in base.members if other.key not in taken] if isinstance(base, Object) else [member]
    return tuple(own)
