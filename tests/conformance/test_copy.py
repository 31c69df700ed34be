import pytest

from tests.support.copying import cli


@pytest.mark.thorough
def test_tables_go_in_twice_and_come_back(db, new_database):
    origin, back = new_database("sqlite"), new_database("sqlite")
    origin.make("parent", "id integer PRIMARY KEY, name varchar(9) UNIQUE", [(1, "a")])
    origin.make("child", "id integer PRIMARY KEY, parent integer REFERENCES parent", [(1, 1)])
    db.release()
    cli("copy", origin, db)
    origin.run("UPDATE parent SET id = 2", "UPDATE child SET parent = 2")
    cli("copy", origin, db, "--verify")
    cli("copy", db, back, "--verify")
    assert [name.lower() for name in back.tables()] == ["child", "parent"]
    assert (back.all("parent", "id, name"), back.all("child", "id, parent")) == ([(2, "a")], [(1, 2)])
