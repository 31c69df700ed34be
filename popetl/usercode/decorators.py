"""What a file of transforms imports from popetl."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])
Names = Sequence[str] | Mapping[str, Any]
# The attribute that holds what the decorator was given. It is judged when a mapping names the function.
OPTIONS = "_popetl_transform"


class Skip(Exception):
    """Raised or returned by a transform, it drops the row."""


@overload
def transform(function: Function, /) -> Function: ...
@overload
def transform(
    *, outputs: Names | None = None, inputs: Names | None = None, batch: bool = False
) -> Callable[[Function], Function]: ...
def transform(function: Any = None, /, **options: Any) -> Any:
    """Lets a mapping's "transform" name the function, which stays an ordinary one.

    It is called for each row. Its parameters name the columns that it reads, unless `inputs` does, and its return
    annotation types `outputs`. With `batch`, it takes and returns a pyarrow.RecordBatch.
    """

    def marked(function: Function) -> Function:
        setattr(function, OPTIONS, options)
        return function

    if function is not None and not callable(function):
        raise TypeError(f"popetl.transform takes its options by name, as in outputs={function!r}")
    return marked(function) if function else marked
