"""Arrow's rows through DuckDB, for what Arrow cannot calculate, such as digests."""

from __future__ import annotations

from functools import cache

import duckdb
import pyarrow as pa

# A new session costs as much as the digests of thousands of rows.
_idle_sessions: list[duckdb.DuckDBPyConnection] = []


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    engine = duckdb.connect(config={"enable_external_access": False, "threads": 1, "temp_directory": ""})
    return engine.execute("SET GLOBAL python_enable_replacements = false")


def queried(rows: pa.Table | pa.RecordBatchReader, query: str, most: int) -> pa.Table:
    """The query may read `given` once. DuckDB sets memory aside for `most` rows of the result."""
    try:
        session = _idle_sessions.pop()
    except IndexError:
        session = _engine().cursor().execute("SET enable_progress_bar = false")
    result = session.register("given", rows.__arrow_c_stream__()).sql(query).to_arrow_table(most)
    _idle_sessions.append(session)
    return result
