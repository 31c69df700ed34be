"""A mapping's values as the arguments of a user's function or class."""

from __future__ import annotations

import glob
import inspect
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from inspect import Parameter
from pathlib import Path
from types import UnionType
from typing import Any, ClassVar, Union, get_args, get_origin

from popetl.model.schema import match_name, suggest

_NAMES_A_FOLDER = re.compile(r"(?i)(?:.*_)?(?:folders?|dirs?|directory|root)(?:_path)?")
_NAMES_A_FILE = re.compile(r"(?i)(?:.*_)?(?:path|file|filename|file_name|filepath)s?")


def parameters_of(target: Any) -> list[Parameter]:
    try:
        parameters = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):  # it is written in C
        return [Parameter("any", Parameter.VAR_KEYWORD)]
    return [parameter.replace(annotation=_evaluated(parameter.annotation, target)) for parameter in parameters]


def attributes_of(cls: type) -> list[Parameter]:
    """The annotated ones, and those that just have a value."""
    hints = {name: Parameter.empty for name in dir(cls) if _is_value(getattr(cls, name))}
    for base in reversed(cls.__mro__):
        hints |= {name: _evaluated(hint, base) for name, hint in inspect.get_annotations(base).items()}
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=getattr(cls, name, Parameter.empty), annotation=hint)
        for name, hint in hints.items()
        if not name.startswith("_") and name != "outputs" and (get_origin(hint) or hint) is not ClassVar
    ]


def _is_value(attribute: object) -> bool:
    return not callable(attribute) and not hasattr(attribute, "__get__")


def _evaluated(annotation: Any, owner: Any) -> Any:
    """One by one, as some may name what only a type checker imports."""
    if not isinstance(annotation, str):
        return annotation
    with suppress(Exception):
        names = getattr(inspect.unwrap(owner), "__globals__", None) or vars(sys.modules[owner.__module__])
        return eval(annotation, names)
    return Parameter.empty


def bound(owner: str, parameters: Sequence[Parameter], given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Raises ValueError."""
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    rest = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
    arguments: dict[str, Any] = {}
    for key, value in given.items():
        name = match_name(key, named) or key
        if (parameter := named.get(name, rest)) is None:
            raise ValueError(f"{owner} takes no argument {key!r}; {suggest(key, named)}")
        if name in arguments:
            raise ValueError(f"the argument {name!r} of {owner} is given twice; keep one")
        arguments[name] = _typed(f"the argument {name!r} of {owner}", parameter.annotation, value, folder)
    for p in (p for p in parameters if p.name not in arguments and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)):
        if p.default is p.empty:
            raise ValueError(f'{owner} needs the argument {p.name!r}; add {{"{p.name}": ...}} to "source"')
        if isinstance(p.default, str | Path) and p.name in named:
            is_path = isinstance(p.default, Path) or p.annotation is Path
            arguments[p.name] = _path(p.default, folder) if is_path else p.default
    # Beside a folder, a file is most likely in that folder.
    paths = [*filter(_NAMES_A_FOLDER.fullmatch, arguments)] or filter(_NAMES_A_FILE.fullmatch, arguments)
    return arguments | {name: _if_there(arguments[name], folder) for name in paths}


def _typed(what: str, annotation: Any, value: Any, folder: Path) -> Any:
    import msgspec

    def custom(cls: type, held: Any) -> Any:
        return _path(held, folder) if cls in (Path, os.PathLike) and isinstance(held, str) else held

    value = _with_floats(value)
    if isinstance(value, str) and get_origin(annotation) in (Union, UnionType) and Path in get_args(annotation):
        return _path(value, folder)
    try:
        with suppress(TypeError):  # an annotation that cannot be checked
            value = value if annotation is Parameter.empty else msgspec.convert(value, annotation, dec_hook=custom)
    except msgspec.ValidationError as error:
        raise ValueError(f"{what} does not fit its annotation: {error}") from None
    return value


def _with_floats(value: Any) -> Any:
    """A mapping's fractions are read as decimals. They stay so where a float would round them."""
    if isinstance(value, dict):
        return {key: _with_floats(item) for key, item in value.items()}
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return float(value)
    return list(map(_with_floats, value)) if isinstance(value, list) else value


def _path(written: str | Path, folder: Path) -> Path:
    return folder / os.path.expanduser(written)


def _if_there(value: Any, folder: Path) -> Any:
    """Text is a path only if both its name and the project's folder say so: a mailbox is a "folder" too."""
    if isinstance(value, list):
        return [_if_there(item, folder) for item in value]
    if type(value) is not str or not value or "\0" in value or os.path.isabs(value):
        return value
    is_there = os.path.exists(folder / value) or any(glob.iglob(value, root_dir=folder, recursive=True))
    return str(folder / value) if is_there else value
