"""`on_error` and `popetl rejects` on every system."""

import pytest

COLUMNS = {"id": "int", "code": "varchar(4)", "amount": "int"}
ZERO_IF_BAD = {"amount": {"t": "int", "f": "replace('x', '0')"}}


@pytest.fixture
def load(work, db):
    work.verifies = False

    def load(lines, *flags, code=0, **keys):
        work.write("in.csv", "\n".join(["id,code,amount", *lines.split(), ""]))
        work.steps(
            {"source": ["file", "in.csv"], "target": ["db", "t"], "columns": COLUMNS, "on_error": "reject", **keys}
        )
        result = work.result(*(flags or ["load"]), code=code)
        assert not db.staged()
        return result

    return load


def kept(result):
    return [(r["stage"], r["place"], r["column"], r.get("row") or r["text"]) for r in result["rejects"]]


def test_bad_rows_are_kept_past_the_position_and_tried_again(work, db, load):
    inc = {"inc": "id", "max_rejects": 3}
    loaded = load("1,a,1 2,b,x 3,c 4,toolong,4 5,é,5", **inc)
    assert [loaded[count] for count in ("rows_read", "rows_written", "rows_rejected")] == [5, 2, 3]
    assert load("6,f,6", **inc)["rows_rejected"] == 0
    too_long = ("convert", "line 5 of in.csv", "code", {"id": "4", "code": "toolong", "amount": "4"})
    unread = ("read", "line 4 of in.csv", None, "3,c")
    not_a_number = ("convert", "line 3 of in.csv", "amount", {"id": "2", "code": "b", "amount": "x"})
    assert sorted(kept(work.result("rejects", "t")), key=str) == [not_a_number, too_long, unread]

    assert "more than 3 rows are rejected" in load("7,g,7 8,h,x 9,i,x 10,j,x 11", code=1, **inc)["error"]
    assert db.all("t") == [(1, "a", 1), (5, "é", 5), (6, "f", 6)]

    for inserted in (1, 0):
        retried = load("6,f,6", "rejects", "--retry", sttappend=ZERO_IF_BAD, **inc)
        assert (retried["rows_inserted"], kept(retried)) == (inserted, [unread, too_long])
    work.cli("rejects", "--discard")
    assert work.result("rejects")["rejects"] == []
    assert load("6,f,6 7,g,7", **inc)["rows_written"] == 1
    assert db.all("t") == [(1, "a", 1), (2, "b", 0), (5, "é", 5), (6, "f", 6), (7, "g", 7)]


def test_a_rejected_row_is_not_missing_and_never_replaces_a_later_one(work, db, load):
    merge, mirror = {"keys": ["id"]}, {"keys": ["id"], "delete_missing": True}
    load("1,a,1 2,b,2 3,c,3", merge=merge)
    assert '"delete_missing" would take a rejected row' in load("1,A,1 2,B,x", merge=mirror, code=1)["error"]
    assert load("2,B,x 3,C,x x,e,5", merge=merge)["rows_rejected"] == 3
    load("2,new,22", merge=merge)
    retried = load("", "rejects", "--retry", merge=mirror, sttappend=ZERO_IF_BAD)
    assert [reject["column"] for reject in retried["rejects"]] == ["id"]
    assert db.all("t") == [(1, "a", 1), (2, "new", 22), (3, "C", 0)]


def test_a_row_outside_the_targets_where(work, db, load):
    narrow, wide = (["db", "t", db.condition("id", "<", limit)] for limit in (3, 5))
    assert "max_rejects" in load("1,a,1 4,d,4 9,i,9", target=narrow, max_rejects=1, code=1)["error"]
    assert load("4,d,4 1,a,1 9,i,9 2,b,2", target=narrow)["rows_rejected"] == 2
    assert db.all("t") == [(1, "a", 1), (2, "b", 2)]
    (left,) = load("", "rejects", "--retry", target=wide)["rejects"]
    assert left["reason"] == "the row lies outside the target's where"
    assert left["row"] == {"id": "9", "code": "i", "amount": "9"}
    assert db.all("t") == [(1, "a", 1), (2, "b", 2), (4, "d", 4)]
