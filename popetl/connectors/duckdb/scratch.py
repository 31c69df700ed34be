"""A private DuckDB database on disk, for SQL on rows whose own system has none."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from popetl.connectors.duckdb.connector import DuckdbConnector
from popetl.model.endpoints import Connection
from popetl.model.errors import StepError

_MEMORY_LIMIT = "512MB"


@contextmanager
def scratch_database(folder: Path) -> Iterator[DuckdbConnector]:
    """The folder is the caller's alone. What a dead run left there goes."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise StepError(f'cannot make the folder {folder}: {error.strerror}; set "state_dir" to another') from None
    database, options = str(folder / "scratch.duckdb"), {"memory_limit": _MEMORY_LIMIT}
    try:
        with closing(DuckdbConnector(Connection("scratch", "duckdb", database=database, options=options))) as scratch:
            yield scratch
    finally:
        shutil.rmtree(folder, ignore_errors=True)
