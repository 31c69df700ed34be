"""Sources to fill and targets to watch, through plain drivers and parsers."""

import csv
import gzip
import io
import json
import re
from contextlib import closing, suppress

from tests.crash.model import COLUMNS, NAMES, STRANGERS
from tests.support.proxy import Relay
from tests.support.systems import database_class

FORMATS = ("csv", "csv.gz", "jsonl", "parquet")
# The watcher must not wait for a run that is waiting for the suite.
_IMPATIENCE = {
    "sqlite": "PRAGMA busy_timeout = 0",
    "postgres": "SET lock_timeout = 5",
    "mysql": "SET lock_wait_timeout = 0",
}
_MISSING = re.compile(r"no such table|relation .* does not exist|Table .* doesn't exist$")
_BUSY = re.compile(r"database is locked|lock timeout|Lock wait timeout|Table definition has changed")


class Broken(AssertionError):
    """A promise was not kept."""


def _as_modelled(records):
    if "number" in next(iter(records), ()):
        numbers = sorted(int(record["number"]) for record in records)
        if numbers != list(range(1, len(records) + 1)):
            raise Broken(f"seq has a gap or a repeat: {numbers}")
    return sorted(
        (int(r["id"]), str(r["day"]), int(r["rev"]), r["name"], *([r["valid_to"] is None] if "valid_to" in r else ()))
        for r in records
    )


class File:
    relay = server = None

    def __init__(self, folder, name):
        self._path = folder / name
        self.object, self.connection = name, {"type": "file", "folder": str(folder)}

    def fill(self, rows):
        self._path.write_text("".join(",".join(map(str, row)) + "\n" for row in (NAMES, *rows)))

    def reset(self, mode, *, with_state):
        for path in self._path.parent.iterdir() if with_state else [self._path]:
            path.unlink(missing_ok=True)

    def look(self):
        try:
            content = self._path.read_bytes()
        except FileNotFoundError:
            return []
        try:
            return _as_modelled(self._records(content))
        except (ValueError, TypeError, KeyError, EOFError) as error:
            raise Broken(f"the watcher saw a torn file: {error!r}") from None

    def _records(self, content):
        if self.object.endswith(".parquet"):
            import pyarrow.parquet

            return pyarrow.parquet.ParquetFile(io.BytesIO(content)).read(use_threads=False).to_pylist()
        lines = (gzip.decompress(content) if self.object.endswith(".gz") else content).decode().splitlines()
        return list(map(json.loads, lines) if self.object.endswith(".jsonl") else csv.DictReader(lines))

    def staged(self):
        return []


class Table:
    """A server's is reached by popetl through a relay. `server` is given only if the suite may harm it."""

    def __init__(self, stack, kind, url, name, server=None):
        self.kind, self._url, self.object, self.server = kind, url, name, server
        self.relay = None if kind == "sqlite" else stack.enter_context(closing(Relay(url)))
        self.connection = self.relay.url if self.relay else url
        self._database = None
        stack.callback(self.disconnect)

    @property
    def database(self):
        if self._database is None:
            self._database = database_class(self.kind)(self._url)
            self._database.run(_IMPATIENCE[self.kind])
        return self._database

    def disconnect(self):
        if self._database:
            with suppress(Exception):  # its server may be gone
                self._database.close()
        self._database = None

    def _writing(self):
        return closing(database_class(self.kind)(self._url))

    def fill(self, rows):
        with self._writing() as database:
            # PostgreSQL's tables are sliced by pages.
            sparse = " WITH (fillfactor = 10, autovacuum_enabled = off)" * (self.kind == "postgres")
            database.run(f"CREATE TABLE IF NOT EXISTS s ({COLUMNS}){sparse}")
            database.run("TRUNCATE s" if sparse else "DELETE FROM s")
            database.insert("s", rows)
            database.run({"mysql": "ANALYZE TABLE s"}.get(self.kind, "ANALYZE s"))

    def reset(self, mode, *, with_state):
        with self._writing() as database:
            tables = ("child", "t", "landing", *["_popetl_state"] * with_state)
            database.run(*(f"DROP TABLE IF EXISTS {table}" for table in tables))
            if mode.columns or mode.has_strangers or mode.is_parent:
                database.make("t", mode.columns or COLUMNS, STRANGERS * mode.has_strangers)
            if mode.is_parent:
                database.make("child", "parent integer, FOREIGN KEY (parent) REFERENCES t (id)")

    def look(self):
        """None while a reader would have to wait, or the server is down."""
        try:
            with closing(self.database.connection.cursor()) as cursor:
                cursor.execute("SELECT * FROM t")
                rows, names = cursor.fetchall(), [column[0] for column in cursor.description]
        except Exception as error:
            if _MISSING.search(str(error)):
                return []
            if not _BUSY.search(str(error)):
                self.disconnect()
                if not self.server:
                    raise
            return None
        return _as_modelled([dict(zip(names, row, strict=True)) for row in rows])

    def staged(self):
        return self.database.staged()
