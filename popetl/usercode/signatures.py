"""What a transform reads and gives, as its decorator and its annotations tell."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import pyarrow as pa

from popetl.model.schema import Column, suggest
from popetl.model.types import UNKNOWN, DataType
from popetl.model.wording import counted
from popetl.usercode.annotations import annotated_column
from popetl.usercode.decorators import OPTIONS, Skip
from popetl.usercode.loading import Code, read_code

_OPTIONS = ("outputs", "inputs", "batch")
_ARROW = (pa.RecordBatch, pa.Table)


@dataclass(frozen=True)
class Input:
    column: str
    # None: the column's own.
    type: DataType | None = None
    parameter: str = ""
    # The parameter has a default, which stands in for a missing column.
    is_optional: bool = False


@dataclass(frozen=True)
class Transform:
    """Picklable."""

    code: Code
    # None: all columns.
    inputs: tuple[Input, ...] | None
    # Of a batch transform: those that it promises, UNKNOWN where it has only named them.
    outputs: tuple[Column, ...]


@dataclass(frozen=True)
class RowTransform(Transform):
    # The parameters that can be passed by position.
    positional: tuple[str, ...]
    gives_tuple: bool
    # None may stand for a tuple of NULLs.
    is_optional: bool


@dataclass(frozen=True)
class BatchTransform(Transform):
    takes_table: bool


def read_transforms(written: object, folder: Path) -> tuple[Transform, ...]:
    """Raises ValueError."""
    codes = [read_code(item, folder) for item in (written if isinstance(written, list) else [written])]
    return tuple(map(_read, codes))


def _read(code: Code) -> Transform:
    function = code.load()
    try:
        options = _options(function)
        parameters, hints = list(inspect.signature(function).parameters.values()), _hints(function)
        read = _batch_transform if options.get("batch") else _row_transform
        return read(code, options, parameters, hints)
    except ValueError as error:
        raise ValueError(f"{code}: {error}") from None


def _options(function: Any) -> Mapping[str, Any]:
    options: Mapping[str, Any] | None = getattr(function, OPTIONS, None)
    if options is None:
        raise ValueError("it is no transform; write @popetl.transform(outputs=[...]) above the function")
    if "env" in options:
        raise ValueError("env= has no counterpart, as a transform imports what it needs; remove it")
    if unknown := options.keys() - _OPTIONS:
        raise ValueError(f"popetl.transform takes no {min(unknown)}=; {suggest(min(unknown), _OPTIONS)}")
    kinds = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if any(is_kind(function) for is_kind in kinds):
        raise ValueError("a transform returns its result, with no yield or async; for more rows, use batch=True")
    return options


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except Exception as error:
        raise ValueError(f"its annotations cannot be read ({error}); import what they name") from None


def _names(options: Mapping[str, Any], key: str) -> list[str] | None:
    if (given := options.get(key)) is None:
        return None
    names = list(given) if isinstance(given, list | tuple | Mapping) else [given]
    if not all(isinstance(name, str) and name for name in names):
        raise ValueError(f'{key}= must be a list of column names, such as ["total"]')
    if key == "outputs" and len({name.casefold() for name in names}) < len(names):
        raise ValueError("outputs= repeats a name")
    return names


def _typed(options: Mapping[str, Any], key: str) -> dict[str, DataType]:
    given = options.get(key)
    return {n: annotated_column(n, hint).type for n, hint in given.items()} if isinstance(given, Mapping) else {}


def _batch_transform(
    code: Code, options: Mapping[str, Any], parameters: Sequence[Parameter], hints: Mapping[str, Any]
) -> Transform:
    try:
        inspect.Signature(parameters).bind(None)
    except TypeError:
        raise ValueError("a batch transform takes one parameter, the batch") from None
    inputs, outputs = _names(options, "inputs"), _names(options, "outputs") or ()
    if inputs == []:
        raise ValueError("inputs= names no column; leave it out to get them all")
    given, made = _typed(options, "inputs"), _typed(options, "outputs")
    return BatchTransform(
        code,
        None if inputs is None else tuple(Input(name, given.get(name)) for name in dict.fromkeys(inputs)),
        tuple(Column(name, made.get(name, UNKNOWN)) for name in outputs),
        takes_table=hints.get(parameters[0].name) is pa.Table,
    )


def _row_transform(
    code: Code, options: Mapping[str, Any], parameters: Sequence[Parameter], hints: Mapping[str, Any]
) -> Transform:
    if any(hint is arrow for hint in hints.values() for arrow in _ARROW):
        raise ValueError("to take and return Arrow, write @popetl.transform(batch=True)")
    if any(parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD) for parameter in parameters):
        raise ValueError("each parameter names a column, so it cannot take *args or **kwargs")
    names = _names(options, "outputs")
    if names is None:
        raise ValueError('name the columns that it makes, as in @popetl.transform(outputs=["total"]), or [] for none')
    if any(isinstance(options.get(key), Mapping) for key in ("inputs", "outputs")):
        raise ValueError("inputs= and outputs= must be lists of column names; annotations give their types")
    if names and "return" not in hints:
        example = "str" if len(names) == 1 else f"tuple[{', '.join(['str'] * len(names))}]"
        raise ValueError(f"it needs a return annotation, which types its outputs, such as -> {example}")
    returned = hints.get("return", NoneType)
    choices = get_args(returned) if get_origin(returned) in (Union, UnionType) else (returned,)
    meant = [choice for choice in choices if choice is not NoneType and not _is_skip(choice)]
    members = _members(meant[0], len(names)) if len(meant) == 1 else None
    annotations = members if members is not None else [returned] if len(meant) > 1 else meant
    if len(annotations) != len(names):
        raise ValueError(
            f"outputs= names {counted(len(names), 'column')}, and its return annotation has {len(annotations)}"
        )
    return RowTransform(
        code,
        tuple(_inputs(_names(options, "inputs"), parameters, hints)),
        tuple(Column(name, annotated_column(name, hint).type) for name, hint in zip(names, annotations, strict=True)),
        positional=tuple(parameter.name for parameter in parameters if parameter.kind is not Parameter.KEYWORD_ONLY),
        gives_tuple=members is not None,
        is_optional=NoneType in choices,
    )


def _is_skip(annotation: object) -> bool:
    return annotation is Skip or get_args(annotation) == (Skip,)


def _members(annotation: Any, count: int) -> list[Any] | None:
    """None if it is no tuple."""
    if isinstance(annotation, type) and hasattr(annotation, "_fields"):
        return list(_hints(annotation).values())
    if annotation is not tuple and get_origin(annotation) is not tuple:
        return None
    members = list(get_args(annotation))
    return members[:1] * count if members[-1:] == [...] else members


def _inputs(names: Sequence[str] | None, parameters: Sequence[Parameter], hints: Mapping[str, Any]) -> Iterator[Input]:
    if names is not None and (
        len(names) > len(parameters) or any(p.default is Parameter.empty for p in parameters[len(names) :])
    ):
        raise ValueError(
            f"inputs= names {counted(len(names), 'column')}, and it has {counted(len(parameters), 'parameter')}"
        )
    for parameter, name in zip(parameters, [p.name for p in parameters] if names is None else names, strict=False):
        data_type = None
        with suppress(ValueError):  # Any, or `int | str`: it takes what comes
            data_type = annotated_column(name, hints.get(parameter.name)).type
        yield Input(name, data_type, parameter.name, names is None and parameter.default is not Parameter.empty)
