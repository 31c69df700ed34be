import re

import pytest


@pytest.fixture
def feed(work, db):
    def write(text, **keys):
        work.write("in.csv", text)
        work.steps({"source": ["file", "in.csv"], "target": ["db", "t"], **keys})
        return work

    return write


def counts(result):
    return result["rows_inserted"], result["rows_updated"], result["rows_deleted"]


def test_only_changed_rows_are_rewritten(feed, db):
    keys = {"merge": {"keys": ["ID"]}, "sttappend": {"seen": {"t": "varchar(30)", "f": "fDCurr()"}}}
    assert counts(feed("id,v\n1,a\n2,b\n,n\n", **keys).result("load")) == (3, 0, 0)
    db.update("t", "seen", "before")
    assert counts(feed("id,v\n1,a\n2,B\n,n\n3,c\n", **keys).result("load")) == (1, 1, 0)
    assert [(key, v, seen == "before") for key, v, seen in db.all("t")] == [
        (1, "a", True),
        (2, "B", False),
        (3, "c", False),
        (None, "n", True),
    ]


def test_duplicates_collapse_or_conflict(feed, db, work):
    text = "id,v,seen\n1,old,1\n1,new,2\n1,new,2\n"
    db.make("t", "id integer, v text, seen integer", [(9, "x", 0)])
    error = feed(text, merge={"keys": ["id"]}).fails("load")
    assert "id=1" in error.lower()
    assert "order_by" in error
    assert db.all("t") == [(9, "x", 0)]

    feed(text, merge={"keys": ["id"], "order_by": "seen"}).cli("load")
    assert counts(work.result("load")) == (0, 0, 0)
    assert db.all("t") == [(1, "new", 2), (9, "x", 0)]
    assert (
        "tie on 'seen'"
        in feed("id,v,seen\n1,p,3\n1,q,3\n", merge={"keys": ["id"], "order_by": "seen"}).fails("load").lower()
    )


def test_keys_that_differ_in_case_or_padding_are_different(feed, db, work):
    feed("k,v\na,1\nA,2\na ,3\n", merge={}, primary_key=["k"]).cli("load")
    feed("k,v\nA,20\n", merge={}, primary_key=["k"]).cli("load")
    assert db.all("t") == [("A", 20), ("a", 1), ("a ", 3)]


def test_any_name_merges(work, db):
    names = [re.sub(f"[{db.not_in_names}$]", "_", name) for name in ("left", 'a"b', "50%", "x.y", "価格")]
    header = ",".join('"' + name.replace('"', '""') + '"' for name in names)
    step = {"source": ["file", "in.csv"], "target": ["db", "Order"], "merge": ["Group", names[:2]], "seq": ["select"]}
    for value in "12":
        work.write("in.csv", f"{header}\nl,q,{value},{value},{value}\n")
        work.steps(step).cli("run")
    assert (db.all("Order"), db.all("Group")) == ([("l", "q", 2, 2, 2)], [(1, "l", "q", 2, 2, 2)])


def test_a_landing_table_is_replaced_even_under_append(feed, db):
    feed("id,v\n1,a\n", merge=["final", ["id"]]).cli("load")
    feed("id,v\n2,b\n", merge=["final", ["id"]]).cli("load", "--append")
    assert (db.all("t"), db.all("final")) == ([(2, "b")], [(1, "a"), (2, "b")])


@pytest.mark.parametrize("ends", [["source"], ["target"], ["source", "target"]])
@pytest.mark.spread
def test_a_step_with_one_table_only_merges_it(work, db, ends):
    db.make("landed", "id integer PRIMARY KEY, v varchar(5)", [(1, "new"), (2, "b")])
    db.make("final", "id integer PRIMARY KEY, v varchar(5)", [(1, "old"), (3, "c")])
    work.steps({"merge": ["final"], **{end: ["db", "landed"] for end in ends}}).cli("run")
    assert (db.all("final"), db.count("landed")) == ([(1, "new"), (2, "b"), (3, "c")], 2)


def test_with_no_key_all_columns_are_the_key(feed, db, work):
    header = ",".join(f"c{n}" for n in range(40))
    feed(f"{header}\n" + "x," * 39 + "\n" + "y," * 39 + "1\n", merge=["final"]).cli("run")
    assert counts(work.result("load")) == (0, 0, 0)
    assert db.count("final") == 2


def test_delete_missing_stays_within_the_where_and_refuses_an_empty_read(work, db):
    db.make("t", "id integer PRIMARY KEY, region varchar(5)", [(1, "n"), (2, "n"), (3, "s")])
    work.steps(
        {
            "source": ["file", "in.csv"],
            "target": ["db", "t", db.condition("region", "=", "n")],
            "merge": {"delete_missing": True},
        }
    )
    work.write("in.csv", "id,region\n1,n\n")
    assert counts(work.result("load")) == (0, 0, 1)
    work.write("in.csv", "id,region\n")
    assert "no rows" in work.fails("load")
    work.write("in.csv", "id,region\n1,n\n4,s\n")
    assert "id=4 lies outside" in work.fails("load").lower()
    assert db.all("t") == [(1, "n"), (3, "s")]


def test_history_closes_one_version_as_the_next_opens(feed, db):
    for value in "aab":
        feed(f"id,v\n1,{value}\n", merge={"keys": ["id"], "history": True}).cli("run")
    (_, first, _, closed), (_, second, opened, open_end) = db.all("t")
    assert (first, second, closed, open_end) == ("a", "b", opened, None)


def test_a_few_rows_merge_into_many(feed, db):
    db.make("t", "id integer PRIMARY KEY, v varchar(5)", [(n, "old") for n in range(500)])
    if db.kind == "postgres":
        db.run("ANALYZE t")
    assert counts(feed("id,v\n900,a\n7,new\n8,old\n", merge={}).result("load")) == (1, 1, 0)
    assert [row for row in db.all("t") if row[1] != "old"] == [(7, "new"), (900, "a")]


@pytest.mark.sql
def test_replacing_a_referenced_table_never_cascades(feed, db):
    db.make("t", "id integer PRIMARY KEY, v varchar(5)", [(1, "a"), (2, "b")])
    db.make("child", "parent integer, FOREIGN KEY (parent) REFERENCES t (id) ON DELETE CASCADE", [(1,)])
    feed("id,v\n1,A\n3,c\n").cli("load")
    assert db.all("t") == [(1, "A"), (3, "c")]
    assert "id=1 is no longer in the source, but child" in feed("id,v\n3,c\n").fails("load").lower()
    assert (db.count("t"), db.all("child")) == (2, [(1,)])


@pytest.mark.sql
def test_a_table_that_refers_to_itself_is_replaced(feed, db):
    db.make("t", "id integer PRIMARY KEY, boss integer, FOREIGN KEY (boss) REFERENCES t (id)", [(1, None), (2, 1)])
    feed("id,boss\n3,\n2,3\n").cli("load")
    assert db.all("t") == [(2, 3), (3, None)]


def test_seq_restarts_on_a_reload_and_never_reuses_a_number(feed, db, work):
    feed("v\na\nb\n", seq=["n", 10, 10]).cli("load")
    work.cli("load")
    work.cli("load", "--append")
    assert db.all("t") == [(10, "a"), (20, "b"), (30, "a"), (40, "b")]
    db.delete("t", n=40)
    work.cli("load", "--append")
    assert db.all("t")[3:] == [(50, "a"), (60, "b")]


@pytest.mark.sql
def test_a_landing_table_never_cascades(feed, db):
    db.make("t", "id integer PRIMARY KEY", [(1,)])
    db.make("child", "parent integer, FOREIGN KEY (parent) REFERENCES t (id) ON DELETE CASCADE", [(1,)])
    assert "foreign key of child" in feed("id\n1\n", merge=["final", ["id"]]).fails("load").lower()
    assert db.count("child") == 1


def test_a_key_that_stands_in_the_way_is_explained(feed, db, work):
    feed("id\n1\n", primary_key=["id"]).cli("load")
    assert '"merge" updates' in work.fails("load", "--append")
    assert "primary key of db:t forbids" in feed("id\n1\n", merge={"history": True}).fails("run")


def test_a_definition_with_a_merge_also_merges(work, db):
    columns = {"key": "bint", "id": "i", "v": "v(5)"}
    work.steps({"tar": ["db", "landed"], "col": columns, "seq": ["key"], "merge": ["final", ["id"]]}).cli("map")
    db.insert("landed", [(7, "a")])
    work.cli("load")
    assert db.all("final") == [(1, 7, "a")]
    assert not any(step["sql"] for step in work.cli("map", "--json").json["steps"])
