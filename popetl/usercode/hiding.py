"""Hides pandas from popetl's own processes, until a project turns out to have Python code.

Arrow and DuckDB import pandas wherever it is installed, which costs each process 0.3 s and 35 MiB. Arrow looks only
once, and would then misread pandas' values. So `show_pandas` must come while the project is read, before any row.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class _Finder:
    is_unsure = False

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas" and not self.is_unsure:
            raise ModuleNotFoundError("No module named 'pandas'", name=name)


_FINDER = _Finder()


def hide_pandas() -> None:
    sys.meta_path.insert(0, _FINDER)


def show_pandas() -> None:
    with suppress(ValueError):
        sys.meta_path.remove(_FINDER)


@contextmanager
def looking_for_code() -> Iterator[None]:
    """Checking one step may make Arrow look for pandas, before a later step turns out to need it."""
    _FINDER.is_unsure = True
    try:
        yield
    finally:
        _FINDER.is_unsure = False


def is_pandas_hidden() -> bool:
    return _FINDER in sys.meta_path
