"""Types across families and systems: what `map` takes for them, and what it can widen in place."""

import pytest

from tests.support.workspace import thorough


@pytest.mark.parametrize("db", ["postgres", thorough("mysql"), thorough("duckdb")], indirect=True)
def test_an_int_evolves_to_a_double_and_a_bigint_does_not(db, work):
    db.make("t", "n integer, big bigint", [(2**31 - 1, 2**53 + 1)])
    work.write("in.csv", "n,big\n1.5,1\n")
    step = {"source": ["file", "in.csv"], "target": ["db", "t"], "mode": "append"}
    work.steps({**step, "sttappend": {"n": {"t": "double"}}}).cli("run")
    assert db.all("t") == [(1.5, 1), (2**31 - 1, 2**53 + 1)]
    for kind in ("double", "int"):
        assert work.steps({**step, "sttappend": {"n": {"t": kind}}}).result("map")["sql"] == []
    assert "cannot evolve" in work.steps({**step, "sttappend": {"big": {"t": "double"}}}).fails("map")


def test_a_type_that_only_another_system_has_is_converted(mysql, work):
    work.connect(db=mysql).write("in.csv", "address,n\n10.0.0.1,255\n")
    step = {"source": ["file", "in.csv"], "target": ["db", "t"], "columns": {"address": "inet", "n": "utinyint"}}
    columns = work.steps(step).result("run")["tables"][0]["columns"]
    assert [column["target_type"] for column in columns] == ["longtext", "tinyint unsigned"]
    assert mysql.all("t") == [("10.0.0.1", 255)]
