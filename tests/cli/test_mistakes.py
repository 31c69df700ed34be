"""The likeliest mistakes of a first hour. Each gets a short message that holds its cure, and changes nothing."""

import socket
import uuid
from urllib.parse import urlsplit

import pytest

from tests.support.copying import cli

STEP = {"source": ["file", "in.csv"], "target": ["sqlite", "t"]}
LONGEST = 420


def step(**keys):
    return lambda work: work.steps({**STEP, **keys})


def text(name, content):
    return lambda work: work.write(name, content)


def connection(written):
    return lambda work: work.connect(dw=written).steps({**STEP, "target": ["dw", "t"]})


def csv(content, **keys):
    return lambda work: work.steps({**STEP, **keys}).write("in.csv", content)


def narrow_table(work):
    work.write("made.sql", "CREATE TABLE narrow (id integer)")
    work.cli("exec", "sqlite", "made.sql")
    work.steps({**STEP, "target": ["sqlite", "narrow"]})


def faulty_script(work):
    work.write("typo.sql", "SELECT 1;\nSELEC 2;\n")
    work.steps({"exec": ["sqlite", "typo.sql"]})


# Each has what the user did, the command, its exit code, and parts of its message.
IN_FILES = {
    "a misspelt key": (step(sorce=[]), "run", 2, "main.steps.json:", "did you mean 'source'?"),
    "a trailing comma": (text("a.steps.json", '[\n{"name": "a"},\n]'), "run", 2, "a.steps.json:", "remove the comma"),
    "a missing comma": (text("a.steps.json", '[{"name": "a"\n"mode": "append"}]'), "run", 2, "json:2", "comma"),
    "a tab in YAML": (text("a.steps.yaml", "- name: a\n\tmode: append\n"), "run", 2, "a.steps.yaml:2", "not tabs"),
    "no list of steps": (text("a.steps.json", '{"source": ["file", "in.csv"]}'), "run", 2, "is a list of steps"),
    "a misspelt connection": (step(target=["sqllite", "t"]), "run", 2, "did you mean 'sqlite'?"),
    "a misspelt type": (step(sttappend={"id": {"t": "intger"}}), "run", 2, "did you mean 'integer'?"),
    "a misspelt function": (step(sttappend={"name": {"f": "uper()"}}), "run", 2, "did you mean 'upper'?"),
    "a misspelt scheme": (connection("postgress://me:hunter2@db/dw"), "run", 2, "did you mean 'postgres"),
    "a path for a URL": (connection("warehouse.db"), "run", 2, "give a URL such as sqlite:///"),
    "an unset variable": (connection("mysql://me:${NOT_SET}@db/dw"), "run", 2, "NOT_SET; set it in the environment"),
    "no project": (step(), "run -c nowhere", 2, "there is no project folder", "-c DIR", "popetl init"),
    "a misspelt step": (step(name="orders"), "run --target order", 2, "did you mean 'orders'?"),
    "a missing file": (step(source=["file", "inn.csv"]), "run", 1, "does not exist", "did you mean 'in.csv'?"),
    "a missing column": (step(stt={"name": {"s": "nmae"}}), "run", 1, "main.steps.json:", "did you mean 'name'?"),
    "a reversed mapping": (step(mapping={"name": "label"}), "run", 1, "reversed"),
    "another encoding": (csv("id,name\n1,café\n".encode("cp1252")), "run", 1, "in.csv", '"encoding"'),
    "ambiguous dates": (csv("id,day\n1,01/02/2026\n"), "run", 1, "01/02/2026", '"date_format"'),
    "a repeated key": (csv("id,name\n1,a\n1,b\n", merge={"keys": ["id"]}), "load", 1, "id=1", '"order_by"'),
    "load before map": (narrow_table, "load", 1, "no column 'name'", "run popetl map"),
    "a typo in a script": (faulty_script, "run", 1, "typo.sql:2", "SELEC"),
}


def assert_helpful(error, *parts):
    (message,) = [line for line in error.splitlines() if line.startswith("error: ")]
    assert [part for part in parts if part not in message] == [], message
    assert len(message) < LONGEST
    assert "hunter2" not in error


@pytest.fixture(autouse=True)
def rows(work):
    work.write("in.csv", "id,name\n1,Ada\n")


@pytest.mark.parametrize("mistake", IN_FILES)
def test_in_files_and_flags(work, sqlite, mistake):
    make, command, code, *parts = IN_FILES[mistake]
    make(work)
    assert_helpful(work.fails(*command.split(), code=code), *parts)
    assert not any(map(sqlite.count, sqlite.tables()))


@pytest.mark.parametrize(
    ("typed", "cure"),
    [
        ("-c configs run", "flags go after the command"),
        ("run orders", "a step with --target NAME"),
        ("copy a.db b.db --table orders customers", "write --table before each table"),
        ("load --source mysql://me:hunter2@db/shop", "run: popetl copy SOURCE TARGET"),
        ("run -c mysql://me:hunter2@db/shop", "not a URL"),
        ("load mysql://me:hunter2@db/shop", "extra argument"),
        ("copy a.db host=db password=hunter2", "extra argument"),
        ("mysql://me:hunter2@db/shop b.db", "No such command"),
    ],
)
def test_on_the_command_line(typed, cure):
    assert_helpful(cli(*typed.split(), code=2).err.replace("Error: ", "error: "), cure)
    (message,) = cli(*typed.split(), "--json", code=2).json["errors"]
    assert_helpful(f"error: {message}", cure)


def test_a_file_for_a_project(work):
    assert_helpful(work.fails("run", "-c", work.folder / "popetl.json", code=2), "is a file; name its folder")


def test_a_missing_driver(work, monkeypatch):
    monkeypatch.setattr("popetl.connectors.find_spec", lambda name: None)
    connection("postgresql://me:hunter2@db/dw")(work)
    assert_helpful(work.fails("run", code=2), 'pip install ".[postgres]"')


@pytest.fixture(params=["postgres", "mysql"])
def server(request, new_database, admin):
    """A database with the table orders, and in `guest` the URL of an account that may only look at its structure."""
    database, user = new_database(request.param), f"guest_{uuid.uuid4().hex[:8]}"
    database.make("orders", "id integer", [(1,)])
    is_mysql = database.kind == "mysql"
    database.run(f"CREATE USER {user} {'IDENTIFIED BY' if is_mysql else 'PASSWORD'} 'right-one'")
    database.run(f"GRANT REFERENCES ON orders TO {user}")
    database.guest = database.url_for(user, "right-one")
    yield database
    database.run("DROP TABLE orders", f"DROP USER {user}")


def test_an_option_that_the_driver_lacks(postgres):
    assert_helpful(cli("copy", f"{postgres.url}?schema=raw", postgres, code=1).err, "schema", "remove it from the URL")


def test_on_a_server(work, sqlite, server):
    reading = {"source": ["there", "orders"], "target": ["sqlite", "t"]}
    writing = {"source": ["file", "in.csv"], "target": ["there", "t"]}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = server.url.replace(f":{urlsplit(server.url).port}", f":{deaf.getsockname()[1]}")
        for url, keys, command, *parts in [
            (server.guest.replace("right-one", "hunter2"), reading, "run", "'there'", "check its user and password"),
            (server.url + "x", reading, "run", f"{server.name}x", "check the name, or create the database"),
            (closed, reading, "validate --connect", "'there'", "check its host and port"),
            (server.url, {**reading, "source": ["there", "order"]}, "run", "did you mean 'orders'?"),
            (server.guest, reading, "load", "orders", "grant that to the account of 'there'"),
            (server.guest, writing, "load", "grant that to the account of 'there'"),
        ]:
            assert_helpful(work.connect(there=url).steps(keys).fails(*command.split()), *parts)
    assert (sqlite.tables(), server.tables()) == ([], ["orders"])
