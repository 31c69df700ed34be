"""A cluster at POPETL_TEST_REDSHIFT_URL; else PostgreSQL, with stand-ins for what it lacks. They prove no syntax."""

from contextlib import closing, contextmanager
from typing import ClassVar
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.extremes import BYTES, DATES, DOUBLES, MOMENTS, REALS, TEXTS, WIDE, Case, integers
from tests.support.standins import PlayedByPostgres
from tests.support.systems import given_url
from tests.support.systems.postgres import Postgres

IS_REAL = bool(given_url("redshift"))
CASES = [
    Case("boolean", "boolean", ["true", "false"]),
    *map(integers, ("smallint", "integer", "bigint"), (16, 32, 64)),
    Case("numeric(38,18)", "number", [WIDE, f"-{WIDE}", "0.000000000000000001", "0"]),
    Case("numeric(19,0)", "number", ["9223372036854775807", "-9223372036854775808"]),
    Case("real", "real", REALS),
    Case("double precision", "double", [*DOUBLES, "Infinity", "-Infinity", "NaN"]),
    Case("varchar(40)", "text", [*TEXTS, "@popetl:null@"]),
    Case("char(4)", "text", ["ab  ", "abcd"]),
    Case("varbyte(256)", "binary", BYTES),
    Case("date", "moment", DATES),
    Case("timestamp", "moment", MOMENTS),
    Case("timestamptz", "moment", ["2024-11-03 01:30:00-04:00", "0001-01-01 00:00:00+00:00"]),
    Case("time", "clock", ["00:00:00", "23:59:59.999999"]),
    Case("timetz", "text", ["10:00:00+00"]),
    Case("super", "json", ['{"n": 9007199254740993, "a": [1, null]}', "[]", "12"]),
]
# VARBYTE is printed as bare hexadecimal digits, so here it is stored as them.
_STAND_INS = """
CREATE TYPE varbyte;
CREATE FUNCTION varbyte_in(cstring) RETURNS varbyte LANGUAGE internal IMMUTABLE STRICT AS 'textin';
CREATE FUNCTION varbyte_out(varbyte) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
CREATE TYPE varbyte (INPUT = varbyte_in, OUTPUT = varbyte_out, LIKE = text, COLLATABLE = true,
  TYPMOD_IN = varchartypmodin, TYPMOD_OUT = varchartypmodout);
CREATE CAST (varbyte AS text) WITHOUT FUNCTION AS IMPLICIT;
CREATE FUNCTION from_hex(text) RETURNS varbyte LANGUAGE sql AS 'SELECT $1::varbyte';
CREATE DOMAIN super AS jsonb;
CREATE FUNCTION json_parse(text) RETURNS super LANGUAGE sql AS 'SELECT $1::super';
CREATE FUNCTION json_serialize(super) RETURNS text LANGUAGE sql AS 'SELECT $1::text';
ALTER DATABASE {0} SET standard_conforming_strings = off;
ALTER DATABASE {0} SET escape_string_warning = off"""
_NO_INDEXES = "Redshift has no indexes"


class Redshift(PlayedByPostgres, Postgres):
    kind = "redshift"
    cases = CASES
    triggering = ()
    dropping = "DROP DATABASE {}"
    spellings: ClassVar = {"text": "varchar(65535)"}
    gaps: ClassVar = {
        "test_views_indexes_triggers*": _NO_INDEXES,
        "test_a_dry_run_shows*": _NO_INDEXES,
        "test_an_accumulating_table_evolves*": f"{_NO_INDEXES}, and widens no column under a view",
        "test_a_generated_column*": "Redshift has no calculated columns",
        "test_any_name_works*": "Redshift folds names to lower case",
        "test_a_value_that_does_not_fit_fails*PRIMARY KEY*": "a repeated key is named by its value, not its line",
        "test_a_value_that_does_not_fit_fails*CHECK*": "Redshift has no CHECK",
    } | ({"test_keys_that_differ_in_case_or_padding*": "a primary key ignores trailing blanks"} if IS_REAL else {})

    def __init__(self, url):
        super().__init__(url)
        self.url = urlsplit(url)._replace(scheme="redshift").geturl()

    def connect(self):
        import psycopg

        parts = urlsplit(self.url)
        query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0].startswith("ssl")])
        plain = parts._replace(scheme="postgresql", query=query).geturl()
        settings = {"client_encoding": "UTF8", "prepare_threshold": None, "cursor_factory": psycopg.ClientCursor}
        connection = psycopg.connect(plain, autocommit=True, **settings)
        connection.execute("SET timezone = 'UTC'; SET extra_float_digits = 2")
        return connection

    @classmethod
    @contextmanager
    def on(cls, postgres):
        postgres.run(_STAND_INS.format(postgres.name))
        with closing(cls(postgres.url)) as database:
            database.name = postgres.name
            yield database

    def quote(self, name):
        return super().quote(name.lower())

    def make(self, table, columns, rows=()):
        super().make(table, columns.replace(" ON DELETE CASCADE", "") if IS_REAL else columns, rows)

    def columns(self, table):
        return self.rows(
            "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute "
            f"WHERE attrelid = {self._oid(table)} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )

    def _oid(self, table):
        return self.rows("SELECT oid FROM pg_class WHERE relname = %s", [table.lower()])[0][0]

    def primary_key(self, table):
        oid = self._oid(table)
        names = dict(self.rows(f"SELECT attnum, attname FROM pg_attribute WHERE attrelid = {oid}"))
        keys = self.rows(f"SELECT conkey FROM pg_constraint WHERE conrelid = {oid} AND contype = 'p'")
        return [names[number] for (key,) in keys for number in key]

    def indexed(self, table):
        return []

    def fill(self, table, case):
        self.run(f"CREATE TABLE {table} (id integer PRIMARY KEY, v {case.spelling})")
        form = {"binary": "FROM_HEX('{}')", "json": "JSON_PARSE('{}')"}.get(case.family, "'{}'")
        for at, value in enumerate(case.values):
            text = value[2:] if case.family == "binary" else value.replace("\\", "\\\\").replace("'", "''")
            self.run(f"INSERT INTO {table} VALUES ({at}, {form.format(text)})")
        self.run(f"INSERT INTO {table} VALUES ({len(case.values)}, NULL)")

    def stored(self, table, case):
        selected = "v::double precision" if self.types(table)["v"] == "real" else "v"
        result = self.connection.execute(f"SELECT {selected} FROM {table} ORDER BY id").pgresult
        values = (result.get_value(row, 0) for row in range(result.ntuples))
        return [None if value is None else "\\x" * (case.family == "binary") + value.decode() for value in values]

    def refuses(self, value, case):
        is_far = case.spelling.startswith(("date", "timestamp")) and case.family == "text"
        is_nan = case.spelling.startswith("numeric(") and value == "NaN"
        return is_far or is_nan or value == "24:00:00" or "\0" in value or len(value.encode()) > 65_535


DATABASE = Redshift
