"""Builds JSON Schemas (draft 7) that are as lenient as the readers: keys have aliases, ignore case, and may be null."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

Shape = dict[str, Any]

TEXT: Shape = {"type": ["string"], "pattern": r"\S"}
ANY_TEXT: Shape = {"type": ["string"]}
NUMBER: Shape = {"type": ["number"]}
FLAG: Shape = {"type": ["boolean"]}
NULL: Shape = {"type": ["null"]}
OBJECT: Shape = {"type": ["object"]}
WHOLE: Shape = {"type": ["integer", "string"], "pattern": "^-?[0-9]+$"}
COUNT: Shape = {**WHOLE, "pattern": "^[0-9]+$", "minimum": 0}
_TABLE = "table of keys"


def about(description: str, shape: Shape, *examples: Any) -> Shape:
    # Whatever stands beside a $ref is ignored.
    own = {"allOf": [shape]} if "$ref" in shape else shape
    return {**own, "description": description} | ({"examples": list(examples)} if examples else {})


def defined(*path: str) -> Shape:
    return {"$ref": "/".join(("#/definitions", *path))}


def either(*shapes: Shape) -> Shape:
    """Of shapes that differ in type. Unlike anyOf, it lets an editor point at what is wrong inside the one meant."""
    merged = {keyword: value for shape in shapes for keyword, value in shape.items()}
    return merged | {"type": list(dict.fromkeys(kind for shape in shapes for kind in shape["type"]))}


def listing(item: Shape, least: int = 0) -> Shape:
    return {"type": ["array"], "items": item} | ({"minItems": least} if least else {})


def one_or_more(item: Shape) -> Shape:
    return either(item, listing(item))


def positions(*items: Shape, least: int = 1) -> Shape:
    return {"type": ["array"], "items": list(items), "minItems": least, "maxItems": len(items)}


def named(value: Shape) -> Shape:
    """An object whose keys are the user's own names."""
    return {**OBJECT, "additionalProperties": value}


def any_case(words: Iterable[str]) -> str:
    """A pattern, which in JSON Schema can have no flags."""
    spelled = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else re.sub(r"\$", "[$]", c) for c in word) for word in words)
    return f"^({'|'.join(spelled)})$"


def choice(*words: str) -> Shape:
    return {**ANY_TEXT, "anyOf": [{"enum": list(words)}, {"pattern": any_case(words)}]}


def has(names: str) -> Shape:
    """An object with one of these keys."""
    in_any_case = {"not": {"propertyNames": {"not": {"pattern": any_case(names.split())}}}}
    return {"anyOf": [*({"required": [name]} for name in names.split()), in_any_case]}


def has_value(names: str, word: str) -> Shape:
    return has(names) | {"patternProperties": {any_case(names.split()): choice(word)}}


def keys(table: Mapping[str, Shape], *required: str, is_open: bool = False) -> Shape:
    """Each key of `table` is "main alias alias". Each of `required` lists keys, of which one must be there."""
    shape = {**OBJECT, _TABLE: table} | ({} if is_open else {"additionalProperties": False})
    return shape | ({"allOf": list(map(has, required))} if required else {})


def finished(shape: Any, pointer: str = "#") -> Any:
    """Plain JSON. Every other spelling of a key refers to its main one, and so needs to know where that stands."""
    if isinstance(shape, list):
        return [finished(item, f"{pointer}/{at}") for at, item in enumerate(shape)]
    if not isinstance(shape, dict):
        return shape
    own = {keyword: value for keyword, value in shape.items() if keyword != _TABLE}
    for group, value in shape.get(_TABLE, {}).items():
        main, *others = group.split()
        same = {"$ref": f"{pointer}/properties/{main}"}
        own.setdefault("properties", {})[main] = either(value, NULL) if "type" in value else value
        own["properties"] |= dict.fromkeys(others, same)
        own.setdefault("patternProperties", {})[any_case(group.split())] = same
    return {keyword: finished(value, f"{pointer}/{keyword}") for keyword, value in own.items()}
