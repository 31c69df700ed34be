"""`init`, `discover` and the tutorial."""

import json
import re
import shlex
from contextlib import closing
from pathlib import Path

import pytest

import popetl
from tests.support.copying import cli
from tests.support.systems.sqlite import Sqlite
from tests.support.workspace import ROOT


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.delenv("POPETL_CONFIG", raising=False)


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_tutorial():
    page = (ROOT / "docs/tutorial.md").read_text()
    sessions = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", page)).split("$ popetl ")[1:]
    assert [session.split()[0] for session in sessions][:3] == ["init", "discover", "run"]
    for command, *shown in map(str.splitlines, sessions):
        printed = cli(*shlex.split(command)).out.splitlines()
        assert [line for line in shown if line not in printed] == [], printed
    step, _, cron = re.findall(r"(?ms)^```text\n(.*?)^```", page)
    assert [json.loads(step)] == json.loads(Path("configs/products.json").read_text())
    assert cli(*cron.replace("/srv/etl", str(Path.cwd())).split()[6:]).text == ""
    with closing(Sqlite("sqlite:///configs/warehouse.db")) as dw:
        assert dw.all("orders", "id, quantity") == [(1, 12), (2, 2), (3, 6)]
        assert dw.all("products", "sku, name")[2] == ("00103", "Teapot")
    assert "orders" in Path("report.html").read_text()


@pytest.mark.parametrize("name", ["popetl.json", "data/products.csv", "warehouse.db", "data"])
def test_init_overwrites_nothing(name):
    Path("mine", name).parent.mkdir(parents=True)
    Path("mine", name).write_text("mine")
    assert name in cli("init", "mine", code=2).err
    assert contents() == {f"mine/{name}": b"mine"}


def test_init_beside_other_files():
    for name in (".gitignore", "package[1].json"):
        Path(name).write_text("mine")
    project = popetl.Project.init(".")
    assert project.run().ok
    assert project.verify().steps[0].rows_read == 3
    assert Path(".gitignore").read_text() == "mine"


def discovered(work, *arguments):
    (path,) = work.cli("discover", *arguments, "--json").json["files"]
    return {step["name"]: step for step in json.loads(Path(path).read_text())}


def test_discover_orders_parents_first_and_overwrites_nothing(work, sqlite, postgres):
    tables = {
        "z": "id integer PRIMARY KEY",
        "a.b": "id integer PRIMARY KEY, z integer REFERENCES z, up integer",
        "a": 'id integer PRIMARY KEY, b integer REFERENCES "a.b", boss integer REFERENCES a',
    }
    for table, columns in tables.items():
        postgres.make(table, columns)
        sqlite.make(table, columns, [[1] * (columns.count(",") + 1)])
    steps = discovered(work, "sqlite", "postgres")
    assert [(name, step.get("depends_on")) for name, step in steps.items()] == [
        ("z", None),
        ("a.b", ["z"]),
        ("a", ["a.b"]),
    ]
    work.cli("load")
    assert postgres.all("a") == [(1, 1, 1)]

    before = work.read("sqlite_to_postgres.json")
    assert "in sqlite_to_postgres.json" in work.fails("discover", "sqlite", "postgres", "--incremental", code=2)
    sqlite.make("new", "id integer")
    assert list(discovered(work, "sqlite", "postgres")) == ["new"]
    assert list(discovered(work, "sqlite", "file", "--table", "a*")) == ["a.b_2", "a_2"]
    assert work.read("sqlite_to_postgres.json") == before
    work.cli("validate")


def test_no_proposal_misses_an_update(work, sqlite, postgres):
    old, new = "2026-01-01 10:00:00", "2026-01-01 09:00:00"
    # Each with the stamp that an update then gets, and the keys that are proposed.
    tables = {
        "stamped": ("id integer PRIMARY KEY, v text, updated_at timestamp", new, {"inc", "merge"}),
        "texted": ("id integer NOT NULL UNIQUE, v text, LastModified text", new, {"inc", "merge"}),
        "created": ("id integer PRIMARY KEY, v text, created_at timestamp", old, {"merge"}),
        "partly": ("id integer PRIMARY KEY, v text, price_updated_at timestamp", old, {"merge"}),
        "keyless": ("id integer UNIQUE, v text, updated_at timestamp", old, set()),
    }
    for table, (columns, *_) in tables.items():
        sqlite.make(table, columns, [(1, "old", old), (2, "old", "2020-01-01 00:00:00")])
    steps = discovered(work, "sqlite", "postgres", "--incremental")
    assert {name: step.keys() & {"inc", "merge"} for name, step in steps.items()} == {
        table: keys for table, (*_, keys) in tables.items()
    }
    assert "assumed, from its name, that each insert and update sets updated_at" in steps["stamped"]["meta"]["note"]
    work.cli("run")
    for table, (_, stamp, _) in tables.items():
        sqlite.run(f"UPDATE {table} SET v = 'new', {list(sqlite.types(table))[2]} = '{stamp}' WHERE id = 1")
    read = {step["name"]: step["rows_read"] for step in work.cli("run", "--json").json["steps"]}
    assert (read["stamped"], read["created"]) == (1, 2)
    assert [postgres.all(table, "id, v") for table in tables] == [[(1, "new"), (2, "old")]] * len(tables)


def test_a_table_that_cannot_be_read_leaves_no_file(work, sqlite):
    work.write("in/good.csv", "a\n1\n")
    work.write("in/void.csv", "")
    outcome = work.connect(files={"type": "file", "folder": "in"}).cli("discover", "files", "sqlite", code=1)
    assert "void.csv is empty" in outcome.err
    assert outcome.out == "No file was written; mend the tables that failed, or pick the others with --table\n"
    assert list(discovered(work, "files", "sqlite", "--table", "good")) == ["good"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sqlte", "file"], "did you mean 'sqlite'?"),
        (["sqlite", "sqlite"], "the same database"),
        (["sqlite", "mysql://me:hunter2@db/shop"], "not its address"),
        (["sqlite", "file", "--table", "order"], "did you mean 'orders'?"),
    ],
)
def test_a_discovery_that_cannot_be(work, sqlite, arguments, message):
    sqlite.make("orders", "id integer")
    error = work.fails("discover", *arguments, code=2)
    assert message in error
    assert "hunter2" not in error
    assert [path.name for path in work.folder.iterdir()] == ["popetl.json"]
