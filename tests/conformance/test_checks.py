"""`checks` on every system. One that fails leaves the rows as they were."""

import json
import re

import pytest

COLUMNS = {"id": "int", "code": "varchar(9)", "amount": "decimal(9,2)"}


@pytest.fixture
def load(work, db):
    def load(lines, checks, code=0, target=("db", "t"), **keys):
        work.write("in.csv", "\n".join(["id,code,amount", *lines.split(), ""]))
        work.steps({"source": ["file", "in.csv"], "target": target, "columns": COLUMNS, "checks": checks, **keys})
        result = work.result("load", code=code)
        assert not db.staged()
        # Some systems store names in capitals.
        return json.loads(re.sub(r"\b(ID|CODE|AMOUNT)\b", lambda name: name[0].lower(), json.dumps(result)))

    return load


def verdicts(result):
    return [(check["name"], check["column"], check["status"]) for check in result["checks"]]


def test_every_kind_passes_and_fails(db, load):
    checks = {
        "not_null": ["AMOUNT"],
        "unique": [["code"], ["id", "code"]],
        "min_rows": 5,
        "accepted_values": {"code": ["a", "A", "it's", "é"], "amount": [1.5, 2, "10"]},
        "sql": ["SELECT r.id FROM {rows} r WHERE r.amount < 1 AND 'x' <> '{rows}' -- {rows}"],
    }
    passed = load("1,a,1.50 2,A,2 3,it's,10 4,,2 5,,2 6,é,2", checks)
    assert {check["status"] for check in passed["checks"]} == {"pass"}
    before = db.all("t")
    assert len(before) == 6

    failed = load("7,b,2 8,b,-3.25 9,É, 10,a,2", checks, code=1)
    assert verdicts(failed) == [
        ("not_null", "amount", "fail"),
        ("unique", "code", "fail"),
        ("unique", "id, code", "pass"),
        ("min_rows", None, "fail"),
        ("accepted_values", "code", "fail"),
        ("accepted_values", "amount", "fail"),
        ("sql", None, "fail"),
    ]
    for part in (
        "db:t: 6 checks failed",
        "not_null(amount): 1 row has NULL, such as the one with id=9",
        "unique(code): 1 value comes in more than one row, such as code='b'",
        "min_rows(5): the load has 4 rows",
        "accepted_values(code): 3 rows have other values, such as 'b', 'É'",
        "accepted_values(amount): 1 row has another value, such as '-3.25'",
        "it returned 1 row, such as (8)",
    ):
        assert part in failed["error"]
    assert db.all("t") == before


def test_unique_holds_against_the_rows_that_stay(db, load):
    unique, merge = {"unique": [["code"]]}, {"keys": ["id"], "order_by": "amount"}
    load("1,a,1 2,b,1 3,old,1 4,old,1", {})
    before = db.all("t")
    for keys in ({"mode": "append"}, {"merge": merge}, {"target": ["db", "t", db.condition("id", "=", 5)]}):
        assert "1 value would repeat a kept row's, such as code='a'" in load("5,a,1", unique, 1, **keys)["error"]
        assert db.all("t") == before
    # Two rows trade codes, the merge passes over one, and the old repeat is not this load's.
    load("1,b,2 2,a,2 5,a,1 5,A,2", unique, merge=merge)
    load("0,a,1", unique, target=["db", "t", db.condition("id", "<", 3)])
    assert db.all("t", "id, code") == [(0, "a"), (3, "old"), (4, "old"), (5, "A")]


@pytest.mark.thorough
def test_a_merge_is_checked_on_what_it_stores(db, load):
    checks = {"unique": [["id"], ["code"]], "not_null": ["code"]}
    merge = {"keys": ["id"], "history": True, "keep_on_null": True}
    load("1,a,1 2,b,1", checks, merge=merge)
    load("1,,2 2,c,1", checks, merge=merge)
    load("3,b,1", checks, merge=merge)
    assert "not_null(code): 1 row has" in load("4,,1", checks, 1, merge=merge)["error"]
    assert "such as code='a'" in load("4,a,1", checks, 1, merge=merge)["error"]
    assert db.count("t") == 5
    load("4,a,1", checks, merge={**merge, "delete_missing": True})
    assert db.count("t") == 6


@pytest.mark.thorough
def test_a_query_may_name_the_rows_twice_and_changes_nothing(db, load):
    query = "WITH big AS (SELECT id FROM {rows} WHERE id > 1) SELECT a.id FROM {rows} a JOIN big ON a.id = big.id + 1"
    load("1,a,1 2,b,1", {"sql": [query + " ORDER BY a.id;"]})
    assert "it returned 1 row, such as (3)" in load("2,a,1 3,b,1", {"sql": query}, 1)["error"]
    for wrong in ("SELECT nothing FROM {rows}", "DELETE FROM {rows}"):
        result = load("9,a,1", {"sql": [wrong]}, 1)
        assert (verdicts(result), result["rows_read"]) == ([("sql", None, "error")], 0)
    assert db.all("t", "id") == [(1,), (2,)]
