"""A server at POPETL_TEST_VERTICA_URL. Without one, `--system vertica` runs on tests/support/vertica_wire.py."""

import uuid
from contextlib import closing, contextmanager
from typing import ClassVar
from urllib.parse import unquote, urlsplit

from tests.support.databases import Server
from tests.support.extremes import BYTES, DATES, DOUBLES, MOMENTS, TEXTS, UUID, WIDE, Case
from tests.support.standins import PlayedByPostgres
from tests.support.systems import given_url

IS_REAL = bool(given_url("vertica"))
CASES = [
    Case("boolean", "boolean", ["true", "false"]),
    Case("int", "number", ["-9223372036854775807", "0", "9223372036854775807"]),
    Case("numeric(38,18)", "number", [WIDE, f"-{WIDE}", "0.000000000000000001", "0"]),
    Case("numeric(100,20)", "number", ["9" * 80 + "." + "9" * 20, "-1"]),
    Case("float", "double", [*DOUBLES, "Infinity", "-Infinity", "NaN"]),
    *(Case(spelling, "text", TEXTS) for spelling in ("varchar(40)", "long varchar(100000)")),
    Case("char(4)", "text", ["ab  ", "abcd"]),
    *(Case(spelling, "binary", BYTES) for spelling in ("varbinary(256)", "long varbinary(100000)")),
    Case("binary(2)", "binary", ["\\x0000", "\\xff20"]),
    Case("date", "moment", DATES),
    Case("date", "text", ["0044-03-15 BC", "10000-01-01"], "vertica"),
    Case("timestamp", "moment", MOMENTS),
    Case("timestamp", "text", ["infinity", "-infinity", "0044-03-15 01:02:03.000004 BC", "20000-02-29 00:00:00"]),
    Case("timestamp(0)", "moment", ["2026-01-01 10:00:01"]),
    Case("timestamptz", "moment", ["2024-11-03 01:30:00-04:00", "1900-01-01 00:00:00+00:00"]),
    Case("time", "clock", ["00:00:00", "23:59:59.999999"]),
    Case("uuid", "text", [UUID]),
    Case("interval", "text", ["1 02:03:04.5" if IS_REAL else "1 day 02:03:04.5"]),
]
_NO_INDEXES = "Vertica has no indexes"
_LINE_UNKNOWN = "Vertica names the row that breaks a constraint by its values, not its line"


class Vertica(PlayedByPostgres, Server):
    kind = "vertica"
    needs_url = True
    cases = CASES
    spellings: ClassVar = {"text": "varchar(65000)"}
    gaps: ClassVar = {
        "test_views_indexes_triggers*": _NO_INDEXES,
        "test_a_dry_run_shows*": _NO_INDEXES,
        "test_an_accumulating_table_evolves*": _NO_INDEXES,
        "test_a_generated_column*": "Vertica has no calculated columns",
        "test_a_value_that_does_not_fit_fails*was refused*": _LINE_UNKNOWN,
        "test_a_value_that_does_not_fit_fails*in many rows*": _LINE_UNKNOWN,
    } | ({} if IS_REAL else {"test_unchanged_or_refused_by_name[mysql-*": "the stand-in cannot hold NUL"})

    @classmethod
    @contextmanager
    def on(cls, postgres):
        from tests.support.vertica_wire import VerticaWire

        with closing(VerticaWire(postgres)) as wire, closing(cls(wire.url)) as database:
            database.wire = wire
            yield database

    @contextmanager
    def scratch(self):
        """A server has one database. A new user's own schema comes first in its search path."""
        name, password = f"popetl_{uuid.uuid4().hex[:12]}", uuid.uuid4().hex
        self.run(f"CREATE USER {name} IDENTIFIED BY '{password}'", f"CREATE SCHEMA {name} AUTHORIZATION {name}")
        try:
            with closing(type(self)(self.url_for(name, password))) as database:
                yield database
        finally:
            self.run(f"DROP SCHEMA {name} CASCADE", f"DROP USER {name} CASCADE")

    def connect(self):
        import vertica_python

        parts = urlsplit(self.url)
        address = {"host": parts.hostname, "port": parts.port, "database": parts.path[1:], "tlsmode": "disable"}
        account = {"user": parts.username, "password": unquote(parts.password or "")}
        connection = vertica_python.connect(**address, **account, autocommit=True, binary_transfer=True)
        connection.notice_handler = lambda notice: None
        return connection

    def rows(self, query, values=None):
        rows = super().rows(query, values)
        self.connection.cursor().nextset()
        return rows

    def make(self, table, columns, rows=()):
        enforced = columns.replace("PRIMARY KEY", "PRIMARY KEY ENABLED").replace(" ON DELETE CASCADE", "")
        super().make(table, enforced, rows)

    def insert(self, table, rows):
        """The driver's `executemany` takes neither every name nor every value."""
        spell = self.connection.cursor().object_to_sql_literal
        self.run("SET SESSION AUTOCOMMIT TO OFF")
        self.run(*(f"INSERT INTO {self.quote(table)} VALUES ({', '.join(map(spell, row))})" for row in rows))
        self.run("COMMIT", "SET SESSION AUTOCOMMIT TO ON")

    def fill(self, table, case):
        self.make(table, f"id integer PRIMARY KEY, v {case.spelling}")
        form = "HEX_TO_BINARY('{}')" if IS_REAL else "'\\x{}'"
        for at, value in enumerate(case.values):
            spelled = form.format(value[2:]) if case.family == "binary" else "'{}'".format(value.replace("'", "''"))
            self.run(f"INSERT INTO {table} VALUES ({at}, {spelled})")
        self.insert(table, [(len(case.values), None)])

    def stored(self, table, case):
        is_spelled = case.family == "text" and "char" not in self.types(table)["v"]
        values = [v for _, v in self.all(table, "id, v::varchar(80)" if is_spelled else "id, v")]
        return [bytes(v) if isinstance(v, bytearray) else v for v in values]

    def refuses(self, value, case):
        is_far = case.spelling.startswith("date") and case.family == "text"
        is_nan = case.spelling.startswith("numeric(") and value == "NaN"
        return is_far or is_nan or len(value.encode()) > 1 << 20 or value in ("24:00:00", "-9223372036854775808")

    def _about(self, table):
        return f"table_schema = CURRENT_SCHEMA() AND table_name ILIKE '{table}'"

    def tables(self):
        return sorted(
            name for (name,) in self.rows(f"SELECT table_name FROM v_catalog.tables WHERE {self._about('%')}")
        )

    def columns(self, table):
        return self.rows(
            f"SELECT column_name, data_type, NOT is_nullable FROM v_catalog.columns WHERE {self._about(table)} "
            "ORDER BY ordinal_position"
        )

    def primary_key(self, table):
        query = f"SELECT column_name FROM v_catalog.primary_keys WHERE {self._about(table)} ORDER BY ordinal_position"
        return [name for (name,) in self.rows(query)]

    def indexed(self, table):
        return []


DATABASE = Vertica
