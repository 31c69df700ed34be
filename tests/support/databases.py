"""Databases through their plain drivers, with nothing of popetl's in between."""

import re
import sqlite3
import uuid
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit


class Database:
    kind = ""
    mark = "%s"
    quote_mark = '"'
    # A timestamp with no zone and six digits.
    timestamp = "timestamp"

    def __init__(self, url):
        self.url = url
        self.connection = self.connect()

    def close(self):
        self.connection.close()

    def run(self, *statements):
        for statement in statements:
            self.rows(statement)

    def rows(self, query, values=None):
        cursor = self.connection.cursor()
        cursor.execute(query, *([values] if values else []))
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def value(self, query):
        return self.rows(query)[0][0]

    def quote(self, name):
        return self.quote_mark + name.replace(self.quote_mark, self.quote_mark * 2) + self.quote_mark

    def all(self, table, columns="*"):
        """In the order of the first column, then of the others."""
        rows = self.rows(f"SELECT {columns} FROM {self.quote(table)}")
        return sorted(rows, key=lambda row: [(value is None, 0 if value is None else value) for value in row])

    def count(self, table):
        return self.value(f"SELECT COUNT(*) FROM {self.quote(table)}")

    def insert(self, table, rows):
        if rows := list(rows):
            marks = ", ".join([self.mark] * len(rows[0]))
            self.run("BEGIN")
            self.connection.cursor().executemany(f"INSERT INTO {self.quote(table)} VALUES ({marks})", rows)
            self.run("COMMIT")

    def make(self, table, columns, rows=()):
        self.run(f"CREATE TABLE {self.quote(table)} ({columns})")
        self.insert(table, rows)

    def types(self, table):
        return {name: spelling for name, spelling, _ in self.columns(table)}

    def required(self, table):
        return [name for name, _, is_required in self.columns(table) if is_required]

    def staged(self):
        return [name for name in self.tables() if name.startswith("_popetl_stage")]


class Sqlite(Database):
    kind = "sqlite"
    mark = "?"

    def connect(self):
        self.path = self.url.removeprefix("sqlite:///")
        return sqlite3.connect(self.path, isolation_level=None, timeout=30, check_same_thread=False)

    def tables(self):
        return sorted(name for (name,) in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'"))

    def columns(self, table):
        return self.rows('SELECT name, lower(type), "notnull" FROM pragma_table_info(?)', [table])

    def primary_key(self, table):
        return [name for (name,) in self.rows("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [table])]

    def indexed(self, table):
        """The first column of each index but the primary key."""
        query = (
            "SELECT c.name FROM pragma_index_list(?) i, pragma_index_info(i.name) c WHERE origin <> 'pk' AND seqno = 0"
        )
        return sorted(name for (name,) in self.rows(query, [table]))


class Server(Database):
    @contextmanager
    def scratch(self):
        """A new, empty database."""
        name = f"popetl_{uuid.uuid4().hex[:12]}"
        self.run(self.create.format(name))
        database = type(self)(urlsplit(self.url)._replace(path=f"/{name}").geturl())
        database.name = name
        try:
            yield database
        finally:
            database.close()
            self.run(self.drop.format(name))

    def url_for(self, user, password):
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{user}:{password}@{parts.hostname}:{parts.port}{parts.path}"


class Postgres(Server):
    kind = "postgres"
    create = "CREATE DATABASE {}"
    drop = "DROP DATABASE {} WITH (FORCE)"

    def connect(self):
        import psycopg

        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None, options="-c TimeZone=UTC")

    def tables(self):
        return sorted(name for (name,) in self.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"))

    def columns(self, table):
        return self.rows(
            "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute "
            "WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            [self.quote(table)],
        )

    def _index_columns(self, table, condition):
        query = (
            "SELECT attname FROM pg_index, unnest(indkey) WITH ORDINALITY AS part (number, at), pg_attribute "
            f"WHERE indrelid = %s::regclass AND attrelid = indrelid AND attnum = number AND {condition} ORDER BY at, 1"
        )
        return [name for (name,) in self.rows(query, [self.quote(table)])]

    def primary_key(self, table):
        return self._index_columns(table, "indisprimary")

    def indexed(self, table):
        return self._index_columns(table, "NOT indisprimary AND at = 1")

    def other_sessions(self):
        query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'popetl'"
        return [pid for (pid,) in self.rows(query)]

    def end_session(self, pid):
        self.run(f"SELECT pg_terminate_backend({pid})")


class Mysql(Server):
    kind = "mysql"
    quote_mark = "`"
    timestamp = "datetime(6)"
    create = "CREATE DATABASE {} CHARACTER SET utf8mb4"
    drop = "DROP DATABASE {}"

    def connect(self):
        import mysql.connector

        parts = urlsplit(self.url)
        connection = mysql.connector.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=parts.username,
            password=unquote(parts.password or ""),
            database=parts.path[1:],
            autocommit=True,
            charset="utf8mb4",
            collation="utf8mb4_general_ci",
            time_zone="+00:00",
            allow_local_infile=True,
        )
        self.is_mariadb = "mariadb" in connection.server_info.lower()
        return connection

    def tables(self):
        return sorted(name for name, kind in self.rows("SHOW FULL TABLES") if kind == "BASE TABLE")

    def columns(self, table):
        rows = self.rows(f"SHOW COLUMNS FROM {self.quote(table)}")
        # MariaDB shows a width with each integer.
        return [(name, re.sub(r"(?<=int)\(\d+\)", "", spelling), null == "NO") for name, spelling, null, *_ in rows]

    def primary_key(self, table):
        return [row[4] for row in self.rows(f"SHOW INDEX FROM {self.quote(table)}") if row[2] == "PRIMARY"]

    def indexed(self, table):
        rows = self.rows(f"SHOW INDEX FROM {self.quote(table)}")
        return sorted(row[4] for row in rows if row[2] != "PRIMARY" and row[3] == 1)

    def other_sessions(self):
        query = "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
        return [number for (number,) in self.rows(query)]

    def end_session(self, number):
        with suppress(Exception):  # it may have ended by itself
            self.run(f"KILL {number}")


KINDS = {"sqlite": Sqlite, "postgres": Postgres, "mysql": Mysql}
