"""Runs every mode against no server at all, and records the SQL that a connector sends, for a parser to judge."""

import re
from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name
from unittest.mock import MagicMock

import pyarrow as pa

from popetl.connectors import connector_for, dialect_of, system_of
from popetl.connectors.base import Batch
from popetl.connectors.sql.catalog import Reference
from popetl.model.endpoints import Connection
from popetl.model.schema import Column, Schema, match_name

COLUMNS = {
    "id": "int",
    "name": "varchar(20)",
    "notes": "text",
    "price": "decimal(12,2)",
    "ratio": "double",
    "day": "date",
    "seen": "timestamp",
    "zoned": "timestamptz",
    "clock": "time",
    "flag": "boolean",
    "token": "uuid",
    "doc": "json",
    "bytes": "blob",
    "it's odd %?": "bigint",
}
_VALUES = "1,a,b,1.5,0.1,2026-01-02,2026-01-02 03:04:05,2026-01-02 03:04:05Z,03:04:05,true,{},1,ab,2"
_FIRST_STAGES_REPEATS = r"(?i)_0\W* GROUP BY .* HAVING COUNT"
_MERGE = {"keys": ["id", "name"]}
MODES = [
    {"primary_key": ["id"], "indexes": [["name", "day"]]},
    {"mode": "append", "seq": ["n"]},
    {"where": "1 = 1"},
    {"inc": ["seen"]},
    {"partition": {"column": "day", "agg": "m", "start": "2026-01-01"}},
    {"merge": {**_MERGE, "order_by": "seen", "keep_on_null": True}, "seq": ["n"]},
    {"merge": {**_MERGE, "delete_missing": True}, "where": "1 = 1"},
    {"merge": {**_MERGE, "history": True, "delete_missing": True}},
    {"merge": ["final"]},
]
# Enough of a server for the engine to take each of its branches.
_ANSWERS = {
    r"(?i)popetl_copies > 1": lambda statement: [(1,) * (statement.split("FROM")[0].count(",") + 1)],
    r"COUNT\(\*\) - COUNT": lambda statement: [(1,) * statement.count("COUNT(*) -")],
    r"^SELECT COUNT\(\*\) FROM \S*_0\W*$": lambda _: [(0,)],
    r"^SELECT (MIN|MAX)\(": lambda statement: [(1 if "MIN" in statement else 100,)],
}


class Cursor:
    """What DB-API does not name, such as `setinputsizes`, does nothing."""

    def __init__(self, rehearsal):
        self._rehearsal = rehearsal
        self._rows = iter(())
        self.description, self.rowcount, self.messages, self.warning = None, 1, [], None

    def execute(self, statement, *_, **__):
        rows = self._rehearsal.hear(statement.decode() if isinstance(statement, bytes) else statement)
        self._rows, self.description = iter(rows), [("column",)] if rows else None
        return self

    executemany = copy = execute

    def fetchone(self):
        return next(self._rows, None)

    def fetchall(self, *_):
        return list(self._rows)

    fetchmany = fetchall

    def nextset(self):
        return False

    def __iter__(self):
        return self._rows

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def __getattr__(self, name):
        return MagicMock()


class Rehearsal:
    """`answers` gives rows for the statements that match a pattern, such as the one that takes the lock.

    The real catalog and reader send their queries, and what they make of no rows is then set aside.
    """

    def __init__(self, work, monkeypatch, connection_type, answers, **options):
        self.statements = []
        self._work = work.connect(db={"type": connection_type, "host": "127.0.0.1", "database": "d", **options})
        self._answers = {**{pattern: lambda _, rows=rows: rows for pattern, rows in answers.items()}, **_ANSWERS}
        self._dialect = dialect_of(connection_type)
        self._tables = {}
        self._creations = {}
        self._monkeypatch = monkeypatch
        # A driver's connection. A test may give it attributes, such as a version.
        self.session = MagicMock(cursor=lambda *_, **__: Cursor(self))
        self.session.execute = lambda *given, **__: Cursor(self).execute(*given)
        self._stand_in(resolve_name(system_of(connection_type).connector), connection_type)

    def hear(self, statement):
        self.statements.append(statement)
        self._tables |= self._creations.get(statement, {})
        answers = (answer for pattern, answer in self._answers.items() if re.search(pattern, statement, re.DOTALL))
        return next(answers, lambda _: [])(statement)

    def _after(self, owner, name, outcome):
        real = getattr(owner, name)

        def method(*arguments):
            with suppress(Exception):
                found = real(*arguments)
                list(found if name == "read" else ())
            return outcome(*arguments[1:])

        self._monkeypatch.setattr(owner, name, method)

    def _stand_in(self, connector, connection_type):
        self._monkeypatch.setattr(connector, "connect", lambda _: self.session)
        catalog = type(connector_for(Connection("db", connection_type)).catalog)
        self._after(catalog, "schemas", lambda written: [written or "app"])
        self._after(catalog, "tables", lambda *_: list(self._tables))
        self._after(catalog, "exists", lambda table: bool(match_name(table.name, self._tables)))
        self._after(catalog, "describe", lambda table: self._tables.get(match_name(table.name, self._tables)))
        self._after(catalog, "describe_query", lambda _: self._source())
        self._after(catalog, "references", self._referring)
        self._after(connector, "read", self._read)
        create_table = type(self._dialect).create_table

        def creating(dialect, table, schema, *more):
            statement = create_table(dialect, table, schema, *more)
            self._creations[statement] = {table.name: schema}
            return statement

        self._monkeypatch.setattr(type(self._dialect), "create_table", creating)

    def _source(self):
        columns = (Column(name, self._dialect.declared(spelling)) for name, spelling in COLUMNS.items())
        return self._dialect.design(Schema(tuple(columns), ("id",)))

    def _referring(self, table):
        if not table.name.lower().startswith("parent"):
            return []
        key = self._tables[match_name(table.name, self._tables)].primary_key
        return [Reference(table.sibling("child"), key, key), Reference(table, key, key)]

    def _read(self, query, columns):
        if len(columns) == 1 and "ORDER BY" in query:
            name = columns[0].name.lower()
            value = _VALUES.split(",")[list(COLUMNS).index(name)].replace("Z", "+00:00")
            yield Batch(pa.record_batch([pa.array([value])], [columns[0].name]))

    def _run(self, step, *commands):
        for command in commands:
            self._work.steps(step).cli(*command.split(), "--processes", 1)

    def writing(self):
        self._work.write("in.csv", f"{','.join(COLUMNS)}\n{_VALUES.format('0' * 32)}\n")
        plain = {"source": ["file", "in.csv"], "columns": COLUMNS}
        self._run({**plain, "target": ["db", "parent"], "primary_key": ["id", "name"]}, "run")
        self._answers[_FIRST_STAGES_REPEATS] = lambda _: [(1,)]
        for at, mode in enumerate(map(dict, MODES)):
            self._run({**plain, "target": ["db", f"t{at}", mode.pop("where", "")], **mode}, "run", "load")
        old = self._tables[name := match_name("t0", self._tables)]
        wider = {**COLUMNS, "id": "bigint", "name": "varchar(40)", "more": "int"}
        for policy in ("evolve", "archive"):
            self._tables[name] = replace(old, columns=tuple(replace(c, nullable=False) for c in old.columns))
            step = {"target": ["db", "t0"], "columns": wider, "indexes": [["day"]], "on_change": policy}
            self._run(step, "map")

    def checking(self):
        """Every count is 0, so that the checks pass; then 1, so that each looks for a row to show."""
        checks = {"not_null": ["name"], "unique": [["id", "name"]], "accepted_values": {"name": ["a"], "notes": ["b"]}}
        checks["sql"] = "WITH a AS (SELECT 1 AS n FROM {rows}) SELECT n FROM a"
        step = {"source": ["file", "in.csv"], "target": ["db", "t0"], "columns": COLUMNS, "checks": checks}
        usual = self._answers
        for count in (0, 1):
            self._answers = {
                r"SELECT COUNT\(\*\) FROM": lambda _, count=count: [(count,)],
                r"popetl_0 > 1": lambda _: [(1, "a")],
                r"(?i)^SELECT \W*id\b.*name\W* IS NULL": lambda sql: [(1,) * (sql.count(",") + 1)],
            } | usual
            error = self._work.steps(step).cli("load", "--append", "--processes", 1, code=count).err
        assert "3 checks failed" in error, error
        self._answers = usual

    def resuming(self):
        self._monkeypatch.setenv("POPETL_SLICE_BYTES", "40")
        self._run({"source": ["file", "in.csv"], "target": ["db", "t0"], "columns": COLUMNS}, "load --resume")
        self._monkeypatch.delenv("POPETL_SLICE_BYTES")

    def reading(self):
        self._tables["s"] = self._source()
        table, query = {"source": ["db", "s", "1 = 1"]}, {"query": ["db", "SELECT * FROM s;"]}
        cursors = ({"inc": [name]} for name in ("id", "name", "price", "ratio", "day", "seen", "zoned"))
        steps = [table, query, {**query, "partition": {"column": "seen", "agg": "m"}}, {**query, "inc": ["id"]}]
        for at, step in enumerate([*steps, *({**table, **cursor} for cursor in cursors)]):
            self._run({**step, "target": ["file", f"out{at}.csv"]}, "load")

    def everything(self):
        """Each distinct statement of every mode."""
        self.writing()
        self.checking()
        self.resuming()
        self.reading()
        shapes = {re.sub(r"(?i)[0-9a-f]{12,}|\bt\d\b|\d+", "", sql): sql for sql in self.statements}
        return list(shapes.values())
