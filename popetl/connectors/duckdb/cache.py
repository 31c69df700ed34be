"""Keeps DuckDB's memory flat while rows pass through it.

DuckDB caches each block that it has read or written until `memory_limit` is reached, and a lower limit would fail
sorts, joins and wide rows. It has no command to empty the cache, but does so on its way to refusing a limit that cannot
be met.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import duckdb

_MOST_CACHED_BYTES = 16 << 20
# Seconds between looks. A quick scan caches megabytes in a millisecond, so they grow only while little is cached.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.02
_STORED, _UNSTORED = ("BASE_TABLE", "OVERFLOW_STRINGS"), ("IN_MEMORY_TABLE",)
# An INSERT needs a block of each column's values and one of its NULLs, so it would only read those back.
_BYTES_A_COLUMN = 2 * (256 << 10)
# An index cannot be evicted, so the limit of one byte never takes effect.
_ANCHOR = "CREATE TEMPORARY TABLE popetl_anchor (k INTEGER PRIMARY KEY); INSERT INTO popetl_anchor VALUES (1)"
# Not while more is in use for other work, which would be spilled; nor under a limit that a notebook or a script set.
_IS_DUE = """
    SELECT SUM(memory_usage_bytes) FILTER (tag IN {tags}) > GREATEST({most}, SUM(memory_usage_bytes) / 2)
        AND current_setting('memory_limit') = format_bytes(CAST(parse_formatted_bytes('{limit}') AS BIGINT))
    FROM duckdb_memory()"""


@contextmanager
def small_cache(session: duckdb.DuckDBPyConnection, limit: str, *, staged_columns: int = 0) -> Iterator[None]:
    """`limit` is the connection's own. It takes a thread, as a query may read much between two of its rows.

    With `staged_columns`, the rows of temporary tables of that width count too, and are spilled.
    """
    tags = _STORED + _UNSTORED if staged_columns else _STORED
    is_due = _IS_DUE.format(tags=tags, most=_MOST_CACHED_BYTES + _BYTES_A_COLUMN * staged_columns, limit=limit)
    done = threading.Event()
    with closing(session.cursor()) as other:
        watcher = threading.Thread(target=_watch, args=(other, is_due, limit, done), name="popetl-cache", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _watch(session: duckdb.DuckDBPyConnection, is_due: str, limit: str, done: threading.Event) -> None:
    if done.wait(pause := _SHORTEST_PAUSE):
        return
    with suppress(duckdb.Error):  # the load reports whatever ails the database
        session.execute(_ANCHOR)
        while not done.wait(pause):
            pause = min(2 * pause, _LONGEST_PAUSE)
            if session.execute(is_due).fetchall()[0][0]:
                pause = _SHORTEST_PAUSE
                with suppress(duckdb.OutOfMemoryException):
                    session.execute("SET memory_limit = '1B'")
                # It shows the refused limit as if it held.
                session.execute(f"SET memory_limit = '{limit}'")
