"""What every connector does alike."""

import csv
import gzip
import json

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support.systems import chosen
from tests.support.workspace import thorough

FORMATS = ["csv", "tsv.gz", "jsonl", "jsonl.zst", "json", "parquet", "xlsx"]
S3_FORMATS = ["s3.csv", "s3.parquet"]
NAMES = ["left", "unitPrice", 'a"b', "50%", "x.y", "価格", "two words", "it's`"]


class Table:
    def __init__(self, database):
        self.database = database
        self.not_in_names = database.not_in_names
        self.endpoint = ["target", "Order"]

    def names(self):
        return list(self.database.types("Order"))

    def rows(self):
        return [tuple(map(str, row)) for row in self.database.all("Order")]

    def leftovers(self):
        return self.database.staged()


class File:
    not_in_names = ""

    def __init__(self, folder, extension):
        self.path = folder / "out" / f"Order.{extension}"
        self.endpoint = ["file", f"out/{self.path.name}"]

    def _records(self):
        if self.path.suffix == ".parquet":
            return parquet.read_table(self.path).to_pylist()
        if self.path.suffix == ".xlsx":
            header, *rows = openpyxl.load_workbook(self.path).active.values
            return [dict(zip(header, row, strict=True)) for row in rows]
        data = self.path.read_bytes()
        if self.path.suffix == ".zst":
            data = pa.input_stream(self.path).read()
        text = (gzip.decompress(data) if self.path.suffix == ".gz" else data).decode()
        if ".jsonl" in self.path.suffixes:
            return list(map(json.loads, text.splitlines()))
        if ".json" in self.path.suffixes:
            return json.loads(text)
        return list(csv.DictReader(text.splitlines(), delimiter="\t" if ".tsv" in self.path.suffixes else ","))

    def names(self):
        return list(self._records()[0])

    def rows(self):
        return sorted(tuple(map(str, record.values())) for record in self._records())

    def leftovers(self):
        return [path.name for path in self.path.parent.iterdir() if path != self.path]


class Object(File):
    """It is read back as a local copy."""

    def __init__(self, folder, extension, store):
        super().__init__(folder, extension)
        self.store = store
        self.endpoint = ["target", self.path.name]

    def _records(self):
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_bytes(self.store.get(self.path.name))
        return super()._records()

    def leftovers(self):
        return [*(set(self.store.keys()) - {self.path.name}), *self.store.uploads()]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("kind", [*chosen(metafunc.config), *FORMATS, *S3_FORMATS])


@pytest.fixture
def target(kind, work, new_database, sqlite, request):
    if kind in FORMATS:
        place = File(work.folder, kind)
    elif kind in S3_FORMATS:
        place = Object(work.folder, kind.removeprefix("s3."), request.getfixturevalue("bucket"))
        work.connect(target=place.store.connection())
    else:
        place = Table(new_database(kind))
        work.connect(target=place.database)
    work.steps({"source": ["sqlite", "items"], "target": place.endpoint})
    return place


def test_any_name_works(work, sqlite, target):
    names = [name for name in NAMES if not set(name) & set(target.not_in_names)]
    for name in set(NAMES) - set(names):
        sqlite.make("items", f"{sqlite.quote(name)} TEXT")
        assert f"the column name {name!r}" in work.fails("map")
        sqlite.drop("items")
    sqlite.make("items", ", ".join(f"{sqlite.quote(name)} TEXT" for name in names), [names])
    work.cli("map")
    work.cli("load")
    assert [name.lower() for name in target.names()] == [name.lower() for name in names]
    assert target.rows() == [tuple(names)]
    assert "unitPrice" in target.names()


def test_replace_append_and_empty(work, sqlite, target):
    sqlite.make("items", "n INTEGER, word VARCHAR(5)", [(1, "one"), (2, "two")])
    assert work.result("load")["rows_written"] == 2
    sqlite.run("UPDATE items SET n = n + 2")
    work.cli("load")
    assert target.rows() == [("3", "one"), ("4", "two")]

    sqlite.run("DELETE FROM items WHERE n = 3")
    work.cli("load", "--append")
    assert target.rows() == [("3", "one"), ("4", "two"), ("4", "two")]

    sqlite.run("DELETE FROM items")
    work.cli("load", "--append")
    assert len(target.rows()) == 3
    assert "no rows" in work.cli("load").err
    assert target.rows() == []


@pytest.mark.parametrize(
    "flags",
    [
        ["--processes", 1],
        thorough(["--processes", 3]),
        ["--append", "--processes", 1],
        thorough(["--append", "--processes", 2]),
    ],
)
@pytest.mark.spread
def test_a_failed_load_leaves_the_old_rows(work, sqlite, target, flags, small_slices):
    sqlite.make("items", "id INTEGER PRIMARY KEY, n TEXT", [(1, "10")])
    work.steps({"source": ["sqlite", "items"], "target": target.endpoint, "sttappend": {"n": {"t": "int"}}})
    work.cli("load")
    sqlite.run("DELETE FROM items")
    sqlite.insert("items", [(n, "1.5" if n == 600 else str(n)) for n in range(2, 700)])

    error = work.fails("load", *flags)

    assert "column 'n', the row with id=600: the value 1.5" in error
    assert "Order" in error
    assert (target.rows(), target.leftovers()) == ([("1", "10")], [])


def test_a_missing_source_is_an_error(work, sqlite, target):
    sqlite.make("items", "n INTEGER", [(1,)])
    work.cli("load")
    sqlite.run("ALTER TABLE items RENAME TO item")
    assert "does not exist; did you mean 'item'?" in work.fails("load")
    assert target.rows() == [("1",)]
