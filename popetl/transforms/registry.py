"""The functions that a mapping's `f` can call, and how calls become one change to a column."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from importlib import import_module
from typing import Any, TypeVar

import pyarrow as pa

from popetl.dialects.file import TEXT_FILE
from popetl.model import types
from popetl.model.errors import ConfigError, Misfit
from popetl.model.schema import suggest
from popetl.model.types import DataType
from popetl.transforms.calls import Call
from popetl.values.arrow import arrow_type
from popetl.values.convert import convert


@dataclass(frozen=True)
class Given:
    """What a function knows before it sees a value."""

    type: DataType
    # The column's type, where the mapping or an existing table fixes it.
    into: DataType | None
    started: datetime


@dataclass(frozen=True)
class Change:
    type: DataType
    apply: Callable[[pa.Array], pa.Array]
    # The run reports how many values it made NULL.
    reports_nulls: bool = False
    # Its result differs in every run.
    volatile: bool = False


@dataclass(frozen=True)
class Function:
    name: str
    # Takes a Given and the call's arguments, and raises ValueError for bad ones.
    bind: Callable[..., Change]
    reads_text: bool
    built_in: bool = True


_FUNCTIONS: dict[str, Function] = {}
B = TypeVar("B", bound=Callable[..., Change])


def built_in(*names: str, reads_text: bool = True) -> Callable[[B], B]:
    """The manual takes the function's parameters and docstring."""

    def register(bind: B) -> B:
        _FUNCTIONS.update({name.lower(): Function(name, bind, reads_text) for name in names})
        return bind

    return register


def known_functions() -> dict[str, Function]:
    """By their names in lower case."""
    import_module("popetl.transforms.dates")
    import_module("popetl.transforms.functions")
    return _FUNCTIONS


def register_function(name: str, function: Callable[..., Any], *, returns: str = "text", batch: bool = False) -> None:
    """Lets mappings call `name(arguments)`.

    `function` takes a value that is not NULL, then the call's arguments, and returns the new value.
    With `batch` it takes and returns a whole pyarrow array. `returns` is the result's type.
    """
    known = known_functions().get(name.lower())
    if not re.fullmatch(r"[A-Za-z_]\w*", name) or (known and known.built_in):
        raise ConfigError(f"cannot register a function as {name!r}; choose a plain word that popetl does not use")
    try:
        result = TEXT_FILE.declared(returns)
    except ValueError as error:
        raise ConfigError(f"the function {name}: {error}") from None

    def bind(given: Given, *arguments: Any) -> Change:
        def apply(array: pa.Array) -> pa.Array:
            values = convert(array, given.type, TEXT_FILE.choose(given.type))
            results: list[Any] = []
            try:
                if batch:
                    return _as_long_as(array, function(values, *arguments))
                results.extend(None if value is None else function(value, *arguments) for value in values.to_pylist())
                return _array(results, result)
            except Exception as error:
                row = len(results) % len(array)
                raise Misfit(row, f"made {name}() fail with {type(error).__name__}: {error}") from None

        return Change(result, apply)

    _FUNCTIONS[name.lower()] = Function(name, bind, reads_text=False, built_in=False)


def _as_long_as(given: pa.Array, result: Any) -> pa.Array:
    if not isinstance(result, pa.Array) or len(result) != len(given):
        raise TypeError(f"it must return a pyarrow array of {len(given)} values")
    return result


def _array(values: list[Any], data_type: DataType) -> pa.Array:
    """Told the type, Arrow would turn 1.5 into 1. It would also cut the nanoseconds of pandas' Timestamp."""
    classes = set(map(type, values))
    nulls = {cls for cls in classes if cls.__name__ in ("NoneType", "NAType", "NaTType")}
    has_pandas = any(cls.__module__.startswith("pandas") for cls in classes)
    if len(classes - nulls) > 1 or has_pandas or arrow_type(data_type) == pa.string():
        return pa.array(
            [None if type(v) in nulls else v if isinstance(v, str) else str(v) for v in values], pa.string()
        )
    return pa.array(values)


@dataclass(frozen=True)
class Chain:
    type: DataType
    changes: tuple[tuple[str, Change], ...] = ()

    @property
    def volatile(self) -> bool:
        return any(change.volatile for _, change in self.changes)

    def apply(self, array: pa.Array, nulled: Counter[str]) -> pa.Array:
        for name, change in self.changes:
            before, array = array.null_count, change.apply(array)
            if change.reports_nulls and array.null_count > before:
                nulled[name] += array.null_count - before
        return array


def _function(call: Call) -> Function:
    functions = known_functions()
    if call.name.lower() not in functions:
        raise ValueError(f"unknown function {call.name!r}; {suggest(call.name, (f.name for f in functions.values()))}")
    return functions[call.name.lower()]


def reads_text(calls: Sequence[Call]) -> bool:
    """A file's values should reach these calls as they are written."""
    return bool(calls) and _function(calls[0]).reads_text


def ignores_values(calls: Sequence[Call]) -> bool:
    return any(chain.volatile for chain in check_calls(calls))


def bind(calls: Sequence[Call], given: Given) -> Chain:
    """Raises ValueError."""
    changes = []
    for call in calls:
        function = _function(call)
        signature = inspect.signature(function.bind)
        try:
            signature.bind(given, *call.arguments)
        except TypeError:
            raise ValueError(f"call it as {function.name}({', '.join(list(signature.parameters)[1:])})") from None
        try:
            change = function.bind(given, *call.arguments)
        except ValueError as error:
            raise ValueError(f"{function.name}(): {error}") from None
        changes.append((function.name, change))
        given = replace(given, type=change.type)
    return Chain(given.type, tuple(changes))


def check_calls(calls: Sequence[Call]) -> list[Chain]:
    """Raises ValueError for a call that no column could make right.

    Each is bound to text, for which none hands Arrow a Python value: that would import pandas (`usercode.hiding`).
    """
    return [bind([call], Given(types.TEXT, None, datetime.now().astimezone())) for call in calls]
