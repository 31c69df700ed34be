"""A user's extract: what it must look like, and how it is called."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from popetl.model.schema import Column
from popetl.model.types import UNKNOWN
from popetl.usercode.arguments import attributes_of, bound, parameters_of
from popetl.usercode.loading import Code


class Extract:
    """A source of rows. The mapping's arguments set its annotated attributes.

    `outputs` lists the names of the columns, or is a dict of their names and types.
    """

    outputs: Any

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def extract(self) -> Iterable[Any]:
        """Yields a tuple for each row."""
        raise NotImplementedError


@dataclass(frozen=True)
class Invocation:
    code: Code
    arguments: Mapping[str, Any]
    # The project's.
    folder: Path

    def __call__(self) -> Any:
        target = self.code.load()
        made = target(**self._bound(target))
        return made.extract() if isinstance(made, Extract) else made

    def _bound(self, target: Any) -> dict[str, Any]:
        is_plain = inspect.isclass(target) and target.__init__ is Extract.__init__
        parameters = attributes_of(target) if is_plain else parameters_of(target)
        return bound(str(self.code), parameters, self.arguments, self.folder)

    def check(self) -> tuple[Column, ...]:
        """Without running it. Gives its `outputs`, or raises ValueError."""
        target, code = self.code.load(), self.code
        is_class = inspect.isclass(target)
        if not (issubclass(target, Extract) if is_class else callable(target)):
            raise ValueError(f"{code} must be a generator function, or a subclass of popetl.Extract")
        function = target.extract if is_class else target
        if inspect.isasyncgenfunction(function) or inspect.iscoroutinefunction(function):
            raise ValueError(f"{code} is async; write a plain generator, which may call asyncio.run")
        if is_class and (function is Extract.extract or not callable(function) or _needs_arguments(function)):
            raise ValueError(f"{code} needs a method extract(self), which yields its rows")
        self._bound(target)
        return _outputs(code, getattr(target, "outputs", None)) if is_class else ()


def _needs_arguments(method: Any) -> bool:
    others = [*inspect.signature(method).parameters.values()][1:]
    return any(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in others)


def _outputs(code: Code, given: object) -> tuple[Column, ...]:
    names = [given] if isinstance(given, str) else list(given) if isinstance(given, list | tuple | dict) else []
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f'{code} needs the names of its columns, as in outputs = ["name", "text"]')
    if len(set(names)) < len(names):
        raise ValueError(f"the outputs of {code} repeat a name")
    if not isinstance(given, dict):
        return tuple(Column(name, UNKNOWN) for name in names)
    from popetl.usercode.annotations import annotated_column

    try:
        return tuple(annotated_column(name, annotation) for name, annotation in given.items())
    except ValueError as error:
        raise ValueError(f"the outputs of {code}: {error}") from None
