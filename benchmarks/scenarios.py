"""What is measured. Each scenario gives popetl first, then what it is compared with."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb

from benchmarks import peers
from benchmarks.places import Place
from benchmarks.shapes import LINEITEM, MEGABYTE_ROWS, SHAPES, Shape
from benchmarks.timing import Contender, race

_SMALL_TABLES = 200
_REJECTS = 100
_IDENTITY = "import popetl\n\n@popetl.transform(batch=True)\ndef same(batch):\n    return batch\n"
# The mapping's entry, DuckDB's expression, and the target's type.
_TRANSFORMS = {
    "l_linenumber": ({"t": "smallint"}, "l_linenumber::smallint", "smallint"),
    "l_quantity": ({"t": "integer"}, "l_quantity::integer", "integer"),
    "l_shipinstruct": ({"f": "lower()"}, "lower(l_shipinstruct)", "varchar(25)"),
    "l_shipmode": ({"f": "replace('AIR', 'SKY')"}, "replace(l_shipmode, 'AIR', 'SKY')", "varchar(10)"),
    "l_comment": ({"f": "trim()"}, "trim(l_comment)", "varchar(44)"),
    "net": (
        {"t": "decimal(18,4)", "c": "l_extendedprice * (1 - l_discount)"},
        "l_extendedprice * (1 - l_discount)",
        "decimal(18,4)",
    ),
}


@dataclass
class Bench:
    folder: Path
    # Gives a database by its kind and its role: "source" or "target".
    database: Callable[[str, str], Any]
    runs: int
    # The names of the peers that take part; none for all.
    wanted: list[str]
    outrun: float

    def source(self, kind: str, shape: Shape, rows: int, name: str = "given") -> Place:
        path = self.csv(shape, rows)
        place = (
            Place(kind, shape, str(path)) if kind == "csv" else Place(kind, shape, name, self.database(kind, "source"))
        )
        place.fill(path)
        return place

    def target(self, kind: str, shape: Shape, name: str = "loaded") -> Place:
        if kind != "parquet":
            return Place(kind, shape, name, self.database(kind, "target"))
        return Place(kind, shape, str(self.folder / "dlt" / f"{name}.parquet"))

    def csv(self, shape: Shape, rows: int) -> Path:
        path = self.folder / f"{list(shape.columns)[-1]}_{rows}.csv"
        if not path.exists():
            shape.write_csv(path, rows)
        return path

    def _chosen(self, contenders: list[Contender]) -> list[Contender]:
        return [c for c in contenders if not self.wanted or c.name.split()[0].lower() in ("popetl", *self.wanted)]

    def _race(
        self,
        contenders: list[Contender],
        prepare: Callable[[Contender], object],
        target: Place,
        expected: tuple[int, int],
    ) -> list[Contender]:
        def prepared(contender: Contender) -> None:
            shutil.rmtree(self.folder / "pipelines", ignore_errors=True)
            for table in target.database.tables() if target.database else ():
                target.database.run(*[f"DROP TABLE {table}"] * table.startswith("_dlt"))
            prepare(contender)
            self.database("postgres", "source").run("CHECKPOINT")

        chosen = self._chosen(contenders)
        race(chosen, self.runs, prepared, lambda _: target.fingerprint() == expected, self.outrun)
        return chosen

    def _into_empty(self, contenders: list[Contender], target: Place, expected: tuple[int, int]) -> list[Contender]:
        return self._race(contenders, lambda c: target.clear(create=not c.makes_table), target, expected)

    def route(self, source_kind: str, target_kind: str, shape: Shape, rows: int) -> list[Contender]:
        source, target = self.source(source_kind, shape, rows), self.target(target_kind, shape)
        contenders = [peers.popetl(self.folder / "project", source, target), peers.ingestr(source, target)]
        if source_kind == "mongo":  # each finds the fields and their types, and makes the table
            contenders[0].makes_table = True
        else:
            contenders += peers.duckdb(source, target), peers.dlt(self.folder / "pipelines", source, target)
            streams = {"parquet": [], "sqlite": [1]}.get(target_kind, [1, 2])
            contenders += (peers.native(source, target, count) for count in streams)
        return self._into_empty(contenders, target, self.source("csv", shape, rows).fingerprint())

    def transform(self, rows: int) -> list[Contender]:
        """Two casts, three functions and a calculated column."""
        shape = replace(LINEITEM, columns=LINEITEM.columns | {name: its[2] for name, its in _TRANSFORMS.items()})
        source, target = self.source("postgres", LINEITEM, rows), self.target("postgres", shape)
        selection = ", ".join(f"{_TRANSFORMS[n][1]} AS {n}" if n in _TRANSFORMS else n for n in shape.columns)
        path = self.folder / "transformed.csv"
        duckdb.execute(f"COPY (SELECT {selection} FROM {self.source('csv', LINEITEM, rows).relation('')}) TO '{path}'")
        step = {"sttappend": {name: its[0] for name, its in _TRANSFORMS.items()}}
        contenders = [
            peers.popetl(self.folder / "project", source, target, step),
            peers.duckdb(source, target, selection),
        ]
        return self._into_empty(contenders, target, Place("csv", shape, str(path)).fingerprint())

    def merge(self, rows: int) -> list[Contender]:
        """A tenth as many rows arrive in a file: half of them change a row, and half are new."""
        shape, key = SHAPES["keyed"], ", ".join(SHAPES["keyed"].key)
        target, changes = self.target("postgres", shape), Place("csv", shape, str(self.folder / "changes.csv"))
        database = target.database
        self.target("postgres", LINEITEM, "original").fill(self.csv(shape, rows))
        database.run(
            f"CREATE TABLE changes AS SELECT * FROM original ORDER BY md5(l_comment), {key} LIMIT {rows // 10}",
            "UPDATE changes SET l_quantity = l_quantity + 1, l_linenumber = l_linenumber + 10 * (l_partkey % 2)",
            "CREATE TABLE merged AS TABLE changes UNION ALL SELECT * FROM original o WHERE NOT EXISTS "
            "(SELECT FROM changes c WHERE (c.l_orderkey, c.l_linenumber) = (o.l_orderkey, o.l_linenumber))",
        )
        expected = replace(target, name="merged").fingerprint()
        with database.connection.cursor().copy("COPY changes TO STDOUT (FORMAT csv, HEADER)") as copy:
            Path(changes.name).write_bytes(b"".join(copy))
        database.run("DROP TABLE changes, merged")
        others = [name for name in shape.columns if name not in shape.key]
        own, new = (", ".join(f"{table}.{name}" for name in others) for table in ("loaded", "excluded"))
        upsert = (
            f"INSERT INTO loaded TABLE stage ON CONFLICT ({key}) DO UPDATE SET ({', '.join(others)}) = ({new}) "
            f"WHERE ({own}) IS DISTINCT FROM ({new})"
        )
        copying = f"\\copy stage FROM '{changes.name}' (FORMAT csv, HEADER)"
        by_psql = peers.client(target, "CREATE TEMP TABLE stage (LIKE loaded)", copying, "ANALYZE stage", upsert)
        contenders = [
            peers.popetl(self.folder / "project", changes, target, {"merge": {"keys": shape.key}}),
            peers.duckdb(changes, replace(target, name="stage"), then=f"CALL postgres_execute('target', '{upsert}')"),
            peers.ingestr(changes, target, "--incremental-strategy=merge", *(f"--primary-key={n}" for n in shape.key)),
            Contender("native", by_psql, is_native=True),
        ]

        def prepare(contender: Contender) -> None:
            database.run("DROP TABLE IF EXISTS loaded, stage", "CREATE TABLE loaded AS TABLE original")
            database.run(f"ALTER TABLE loaded ADD PRIMARY KEY ({key})", "VACUUM ANALYZE loaded")
            database.run("CREATE UNLOGGED TABLE stage (LIKE loaded)")

        return self._race(contenders, prepare, target, expected)

    def incremental(self, rows: int) -> list[Contender]:
        """The same 1,000 new rows, merged into a large table and into one a hundredth of its size."""
        ends, contenders = {}, []
        for name, table, size in (("popetl", "large", rows), ("1% of the table", "small", rows // 100)):
            source, target = ends[name] = (
                self.source("postgres", LINEITEM, size, table),
                self.target("postgres", LINEITEM, table),
            )
            source.database.run(f"ALTER TABLE {table} ADD id bigserial PRIMARY KEY", f"VACUUM ANALYZE {table}")
            contenders.append(
                peers.popetl(self.folder / table, source, target, {"inc": ["id"], "merge": {}}, name=name)
            )
            replace(contenders[-1], seconds=[]).run()
            target.database.run(f"VACUUM ANALYZE {table}")

        def prepare(contender: Contender) -> None:
            source, columns = ends[contender.name][0], ", ".join(LINEITEM.columns)
            source.database.run(f"INSERT INTO {source.name} SELECT {columns} FROM {source.name} LIMIT 1000")

        race(contenders, self.runs, prepare, lambda c: len({end.fingerprint() for end in ends[c.name]}) == 1)
        return contenders

    def small_tables(self, rows: int, *, again: bool = False) -> list[Contender]:
        """With `again`, they are incremental, and have been loaded."""
        shape = replace(SHAPES["narrow"], key=("id",))
        names = [f"small_{number}" for number in range(1 if again else _SMALL_TABLES)]
        source, *_ = (self.source("postgres", shape, rows, name) for name in names)
        target = self.target("postgres", shape)
        steps = (
            {"source": ["source", n], "target": ["target", f"own_{n}"], **({"inc": ["id"]} if again else {})}
            for n in names
        )
        contenders = [
            peers.popetl(self.folder / "project", source, target, *steps),
            peers.dlt(self.folder / "pipelines", source, target, names, cursor="id" if again else None),
        ]
        loaded = {"popetl": [f"own_{name}" for name in names], "dlt": names}

        def prepare(contender: Contender) -> None:
            if not again or not contender.seconds:
                shutil.rmtree(self.folder / "pipelines", ignore_errors=True)
                theirs = ["_dlt_version", "_dlt_loads", "_dlt_pipeline_state"] * (contender.name == "dlt")
                target.database.run(f"DROP TABLE IF EXISTS {', '.join([*loaded[contender.name], *theirs])}")
            if again and not contender.seconds:
                replace(contender, seconds=[]).run()

        def is_right(contender: Contender) -> bool:
            expected = source.database.all(source.name)
            return all(
                target.database.all(name, ", ".join(shape.columns)) == expected for name in loaded[contender.name]
            )

        chosen = self._chosen(contenders)
        race(chosen, self.runs, prepare, is_right)
        return chosen

    def verify(self, rows: int, source_kind: str) -> list[Contender]:
        """Beside the load that it proves."""
        source, target = self.source(source_kind, LINEITEM, rows), self.target("postgres", LINEITEM)
        load = peers.popetl(self.folder / "project", source, target, name="popetl load")
        verify = Contender("popetl verify", ["verify" if word == "load" else word for word in load.command])
        expected = self.source("csv", LINEITEM, rows).fingerprint()
        return self._race([load, verify], lambda c: c is load and target.clear(create=True), target, expected)[::-1]

    def rejects(self, rows: int, quantity: str) -> list[Contender]:
        """A file with 100 more rows, evenly spread, that have a bad `quantity`; beside the clean file."""
        clean, target = self.source("csv", LINEITEM, rows), self.target("postgres", LINEITEM)
        spoiled = replace(clean, name=str(self.folder / "spoiled.csv"))
        with open(clean.name) as lines, open(spoiled.name, "w") as file:
            for number, line in enumerate(lines, 1):
                file.write(line)
                if number % (rows // _REJECTS) == 0:
                    fields = line.split(",")
                    fields[list(LINEITEM.columns).index("l_quantity")] = quantity
                    file.write(",".join(fields))
        contenders = [
            peers.popetl(self.folder / "spoiled", spoiled, target, {"on_error": "reject"}),
            peers.popetl(self.folder / "project", clean, target, name="popetl on the clean file"),
        ]

        def prepare(contender: Contender) -> None:
            target.clear(create=True)
            target.database.run("ALTER TABLE loaded ADD CHECK (l_quantity > 0)")

        return self._race(contenders, prepare, target, clean.fingerprint())

    def python_transform(self, rows: int) -> list[Contender]:
        """A batch transform that changes nothing, beside the load without it."""
        source, target = self.source("csv", LINEITEM, rows), self.target("postgres", LINEITEM)
        contenders = [
            peers.popetl(self.folder / "python", source, target, {"transform": "identity.py:same"}),
            peers.popetl(self.folder / "project", source, target, name="popetl without it"),
        ]
        (self.folder / "python" / "identity.py").write_text(_IDENTITY)
        return self._into_empty(contenders, target, source.fingerprint())

    def references(self, rows: int) -> list[Contender]:
        """Each row looks up its part and gets a foreign key, beside the load without that. Both make the table."""
        source, target = self.source("csv", LINEITEM, rows), self.target("postgres", LINEITEM)
        # Each id is its part's number, so that both loads leave the same rows.
        target.database.run(
            "CREATE TABLE parts (id bigint PRIMARY KEY, number bigint)",
            f"INSERT INTO parts SELECT n, n FROM generate_series(1, {max(rows // 5, 10_000)}) n",
            "VACUUM ANALYZE parts",
        )
        parts = {"source": None, "target": ["target", "parts"], "columns": {"id": "bigint", "number": "bigint"}}
        typed = {"columns": LINEITEM.columns}
        linked = {**typed, "sttappend": {"l_partkey": {"ref": ["parts", {"number": "l_partkey"}]}}}
        contenders = [
            peers.popetl(self.folder / "linked", source, target, {**parts, "primary_key": ["id"]}, linked),
            peers.popetl(self.folder / "project", source, target, typed, name="popetl without them"),
        ]
        raced = self._race(contenders, lambda _: target.clear(), target, source.fingerprint())
        target.database.run("DROP TABLE loaded, parts")
        return raced

    def tenfold(self, rows: int) -> list[Contender]:
        """popetl beside itself on a tenth of the rows, from CSV to PostgreSQL."""
        alone = replace(self, wanted=["none"])
        (large,), (small,) = (alone.route("csv", "postgres", LINEITEM, size) for size in (rows * 10, rows))
        return [large, replace(small, name="a tenth of the rows")]

    def megabyte_rows(self, rows: int) -> list[Contender]:
        """Into a table whose trigger sleeps for each row. Only the memory matters."""
        source = self.source("mysql", replace(MEGABYTE_ROWS, columns={"id": "bigint", "body": "mediumtext"}), rows)
        target = self.target("postgres", MEGABYTE_ROWS)

        def prepare(contender: Contender) -> None:
            target.clear(create=True)
            target.database.run(
                "CREATE OR REPLACE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS "
                "'BEGIN PERFORM pg_sleep(0.01); RETURN NEW; END'",
                "CREATE TRIGGER pause BEFORE INSERT ON loaded FOR EACH ROW EXECUTE FUNCTION pause()",
            )

        expected = self.source("csv", MEGABYTE_ROWS, rows).fingerprint()
        return self._race([peers.popetl(self.folder / "project", source, target)], prepare, target, expected)
