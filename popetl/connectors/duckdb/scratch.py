"""A private DuckDB database on disk, for SQL on rows whose own system has none."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.duckdb.cache import small_cache
from popetl.connectors.duckdb.connector import DuckdbConnector
from popetl.connectors.duckdb.table import DuckdbTable
from popetl.connectors.duckdb.writer import computed
from popetl.model.endpoints import Connection
from popetl.model.errors import StepError

# The most that a query may take. It also holds a few blocks of each column.
_MEGABYTES, _MEGABYTES_A_COLUMN = 96, 2
# A text of more characters is abridged to its start and its digest.
_LONG = 160
_ABRIDGED = f"CASE WHEN length(v) > {_LONG} THEN left(v, {_LONG}) || sha256(v) ELSE v END"


class Scratch(DuckdbConnector):
    most_threads = 1
    memory_cure = "set POPETL_SCRATCH_MEMORY to more, such as 4GB"

    def tune(self) -> None:
        super().tune()
        # Compressing long text takes memory that no limit counts.
        self.execute("SET force_compression = 'uncompressed'")

    def abridged(self, text: pa.Array) -> pa.Array:
        """Short values that are equal only where these are. DuckDB runs out of memory in grouping long ones."""
        is_short = (pc.max(pc.binary_length(text)).as_py() or 0) <= _LONG
        return text if is_short else computed(self, text, _ABRIDGED)


class UnreadTable(DuckdbTable):
    """Nothing will look at its rows, so staged ones are not copied into it."""

    def insert_selected(self, names: Sequence[str], query: str) -> int:
        return 0


@contextmanager
def scratch_database(folder: Path, columns: int) -> Iterator[Scratch]:
    """The folder is the caller's alone. What a dead run left there goes."""
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise StepError(f'cannot make the folder {folder}: {error.strerror}; set "state_dir" to another') from None
    limit = os.environ.get("POPETL_SCRATCH_MEMORY") or f"{_MEGABYTES + _MEGABYTES_A_COLUMN * columns}MB"
    database, options = str(folder / "scratch.duckdb"), {"memory_limit": limit}
    try:
        scratch = Scratch(Connection("scratch", "duckdb", database=database, options=options))
        with closing(scratch), small_cache(scratch.session, limit, staged_columns=columns):
            yield scratch
    finally:
        shutil.rmtree(folder, ignore_errors=True)
