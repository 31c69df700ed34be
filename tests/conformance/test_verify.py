"""`verify` passes after every load of this suite. Here it must fail."""

import pytest

from tests.support.workspace import thorough


@pytest.mark.parametrize("keys", [pytest.param({"primary_key": ["id"]}, id="keyed"), thorough({}, id="unkeyed")])
def test_the_smallest_damage_is_caught(keys, db, work):
    first, later = (f"2026-01-01 10:00:00{fraction}" for fraction in ("", db.tick))
    whole = (1, 1000000001, first, "word")
    damaged = {
        "digit": [(1, 1000000002, first, "word")],
        "tick": [(1, 1000000001, later, "word")],
        "spaced": [(1, 1000000001, first, "word ")],
        "recased": [(1, 1000000001, first, "Word")],
        "nulled": [(1, 1000000001, first, None)],
        "lost": [],
        "doubled": [whole, whole],
        "whole": [whole],
    }
    for table, rows in damaged.items():
        db.make(table, "id integer, n integer, seen timestamp, word varchar(9)", rows)
    work.write("in.csv", "id,n,seen,word\n" + ",".join(map(str, whole)))
    work.steps(*({"source": ["file", "in.csv"], "target": ["db", table], **keys} for table in damaged))
    steps = work.cli("verify", "--json", code=1).json["steps"]
    found = [(step["rows_missing"], step["rows_extra"], step["rows_changed"]) for step in steps]
    assert found == [(0, 0, 1) if keys else (1, 1, 0)] * 5 + [(1, 0, 0), (0, 1, 0), (0, 0, 0)]
    assert [step["name"] for step in steps if not step["error"]] == ["whole"]
