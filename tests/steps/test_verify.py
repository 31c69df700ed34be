"""`verify` on damage done with the plain drivers, or to the bytes of a file."""

import os

import pytest

import popetl
from tests.support.gate import Gate
from tests.support.workspace import thorough

COLUMNS = "id integer, amount decimal(15,4), ratio double precision, seen timestamp, word varchar(9), blank varchar(9)"
ROWS = [
    (1, "12345678901.2345", 0.1, "2026-01-01 10:00:00.000001", "alpha", ""),
    (2, "-0.5000", 1e300, "2026-02-01 00:00:00", "beta", None),
    (3, None, None, None, None, "x"),
]
# Each column's new value in the row with id 1, and how `verify` spells the old and the new.
CHANGES = {
    "digit": ("amount", "12345678901.2346", "12345678901.2345", "12345678901.2346"),
    "last_bit": ("ratio", 0.10000000000000002, "0.1", "0.10000000000000002"),
    "microsecond": ("seen", "2026-01-01 10:00:00.000002", "2026-01-01 10:00:00.000001", "2026-01-01 10:00:00.000002"),
    "space": ("word", "alpha ", "alpha", "alpha "),
    "letter_case": ("word", "Alpha", "alpha", "Alpha"),
    "null_for_empty": ("blank", None, "", None),
}


def counts(step):
    return step["rows_missing"], step["rows_extra"], step["rows_changed"]


def found(work, *flags):
    step = work.result("verify", *flags, code=None)
    assert (step["status"] == "success") == (counts(step) == (0, 0, 0)), step["error"]
    return counts(step)


def by_name(work, code=1):
    return {step["name"]: step for step in work.cli("verify", "--json", code=code).json["steps"]}


@pytest.mark.parametrize("key", [["id"], []], ids=["keyed", "unkeyed"])
@pytest.mark.parametrize(
    ("origin", "target"),
    [
        ("postgres", "postgres"),
        ("postgres", "mysql"),
        ("mysql", "sqlite"),
        thorough("sqlite", "postgres"),
        thorough("mysql", "mysql"),
        thorough("postgres", "duckdb"),
    ],
)
@pytest.mark.spread
def test_the_smallest_damage_is_caught(origin, target, key, work, new_database):
    source, copy = new_database(origin), new_database(target)
    source.make("s", COLUMNS, ROWS)
    tables = [*CHANGES, "lost", "doubled", "swapped", "whole"]
    for table in tables:
        copy.make(table, COLUMNS)
    keyed = {"primary_key": key} if key else {}
    work.connect(source=source, copy=copy).steps(
        *({"source": ["source", "s"], "target": ["copy", table], **keyed} for table in tables)
    ).cli("load")
    for table, (column, value, _, _) in CHANGES.items():
        copy.run(f"UPDATE {table} SET {column} = {'NULL' if value is None else f'{str(value)!r}'} WHERE id = 1")
    copy.delete("lost", id=2)
    copy.run("INSERT INTO doubled SELECT * FROM whole WHERE id = 2")
    copy.run("UPDATE swapped SET word = CASE id WHEN 1 THEN 'beta' WHEN 2 THEN 'alpha' END")

    steps = by_name(work)
    one, two = ((0, 0, n) if key else (n, n, 0) for n in (1, 2))
    expected = dict.fromkeys(CHANGES, one) | {"lost": (1, 0, 0), "doubled": (0, 1, 0), "swapped": two}
    assert {name: counts(step) for name, step in steps.items()} == expected | {"whole": (0, 0, 0)}
    assert [(name, step["rows_read"]) for name, step in steps.items() if not step["error"]] == [("whole", 3)]
    for table, kind in (("lost", "missing"), ("doubled", "extra")):
        assert [(row["kind"], row["key"]["id"]) for row in steps[table]["differences"]] == [(kind, "2")]
    kinds = ["changed"] if key else ["missing", "extra"]
    for table, (column, _, old, new) in CHANGES.items():
        shown = steps[table]["differences"]
        assert [(row["kind"], row["key"]["id"]) for row in shown] == [(kind, "1") for kind in kinds]
        assert shown[-1]["columns"] == {column: {"source": old, "target": new}}


@pytest.mark.parametrize(
    ("ending", "empty", "null"), [("csv", 'alpha,""', "alpha,"), ("jsonl", '"blank":""', '"blank":null')]
)
def test_damage_to_a_file_is_caught(ending, empty, null, work, postgres):
    postgres.make("s", f"{COLUMNS}, PRIMARY KEY (id)", ROWS)
    name = f"out.{ending}"
    work.steps({"source": ["postgres", "s"], "target": ["file", name]}).cli("load")
    whole = work.read(name)
    last = whole.splitlines(keepends=True)[-1]
    assert found(work) == (0, 0, 0)
    for old, new, expected in [
        *((old, new, (0, 0, 1)) for old, new in [(".2345", ".2346"), (".000001", ".000002"), (empty, null)]),
        *(("alpha", new, (0, 0, 1)) for new in ("alpha ", "Alpha")),
        (last, "", (1, 0, 0)),
        (last, last * 2, (0, 1, 0)),
    ]:
        assert old in whole
        work.write(name, whole.replace(old, new))
        assert found(work) == expected, new


def test_the_message_counts_all_and_shows_the_first(work, sqlite):
    sqlite.make("s", "id integer PRIMARY KEY, word text, n integer", [(n, "a", n) for n in range(30)])
    work.steps({"source": ["sqlite", "s"], "target": ["sqlite", "t"]}).cli("load")
    assert "sqlite:t: equals its source, 30 rows" in work.cli("verify").text
    sqlite.run("DELETE FROM t WHERE id = 0", "UPDATE t SET word = 'a ', n = NULL WHERE id < 20")
    sqlite.insert("t", [(99, "z", 0)])
    error = work.fails("verify")
    assert "sqlite:t differs from its source: 1 missing, 1 extra, 19 changed\n  missing: id=0\n" in error
    assert "  changed: id=8: word is 'a ', not 'a'; n is NULL, not 8\n  extra: id=99\n  and 11 more" in error
    with pytest.raises(popetl.RunFailed) as failure:
        popetl.Project(work.folder).verify(targets=["t"])
    assert failure.value.result.steps[0].rows_changed == 19


def test_a_long_value_is_shown_where_it_differs(work, sqlite):
    for table, letter in (("s", "b"), ("t", "B")):
        sqlite.make(table, "id integer PRIMARY KEY, body text", [(1, "a" * 5000 + letter + "c" * 5000)])
    (row,) = work.steps({"source": ["sqlite", "s"], "target": ["sqlite", "t"]}).result("verify", code=1)["differences"]
    assert row["columns"]["body"] == {
        "source": f"...{'a' * 20}b{'c' * 79}...",
        "target": f"...{'a' * 20}B{'c' * 79}...",
    }


def test_values_cannot_slip_from_one_column_to_the_next(work, sqlite):
    sqlite.make("s", "a text, b text, c blob, d blob", [("ab", "", b"", b""), ("", "", b"\xff", b"\xfe")])
    sqlite.make("t", "a text, b text, c blob, d blob", [("a", "b", b"", b""), ("", "", b"", b"\xff\xfe")])
    assert found(work.steps({"source": ["sqlite", "s"], "target": ["sqlite", "t"]})) == (2, 2, 0)


@pytest.mark.parametrize(
    ("given", "spelling", "stored", "is_same"),
    [
        ("1.005", "numeric(5,2)", "1.01", False),
        ("1.50", "numeric(5,3)", "1.5", True),
        ("1e3", "integer", "1000", True),
        ("9007199254740993", "double precision", "9007199254740992", False),
        ("abcd", "varchar(3)", "abc", False),
        ("007", "text", "7", False),
        ("ab", "char(4)", "ab", True),
        ("2026-01-01 10:00:00.0000001", "timestamp", "2026-01-01 10:00:00", False),
        ("2026-01-01 10:00:00", "date", "2026-01-01", False),
        ("2026-01-01T10:00:00+02:00", "timestamptz", "2026-01-01 08:00:00Z", True),
        ("2026-01-01T10:00:00+02:00", "timestamptz", "2026-01-01 10:00:00Z", False),
        ("2026-01-01T10:00:00+02:00", "timestamp", "2026-01-01 10:00:00", False),
        ("n/a", "integer", None, False),
        ('"{""b"": 1, ""a"": 2}"', "jsonb", '{"a":2,"b":1}', True),
        ('"{""a"": 0.10000000000000000001}"', "jsonb", '{"a":0.1}', False),
    ],
)
def test_a_value_is_not_first_made_to_fit_its_column(given, spelling, stored, is_same, work, postgres):
    """As a loader that rounds or cuts would have left it."""
    work.write("in.csv", f"id,v\n1,{given}\n")
    postgres.make("t", f"id integer PRIMARY KEY, v {spelling}", [(1, stored)])
    assert found(work.steps({"source": ["file", "in.csv"], "target": ["postgres", "t"]})) == (0, 0, int(not is_same))


def test_rows_that_cannot_be_read_or_converted_are_missing(work, sqlite):
    work.write("in.csv", "id,n,day\n1,5,2026-01-01\n2,n/a,2026-01-01\n3,7,2026-01-01,surplus\n4,8,never\n")
    entries = {"n": {"t": "int"}, "day": {"c": "CAST(day AS date)"}}
    step = {"source": ["file", "in.csv"], "target": ["sqlite", "t"], "sttappend": entries, "on_error": "reject"}
    assert work.steps(step).result("load")["rows_rejected"] == 3
    result = work.result("verify", code=1)
    assert (result["rows_read"], counts(result)) == (4, (3, 0, 0))
    assert all(part in result["error"] for part in ("n='n/a'", "line 4 of in.csv", "never"))


def test_the_mapping_applies_and_what_differs_in_every_run_is_left_out(work, postgres):
    postgres.make(
        "s", "id integer PRIMARY KEY, word text, price numeric(5,2)", [(1, " a ", 1.5), (2, "b", 2), (3, "", 0)]
    )
    postgres.make(
        "t", "n int, id int, word text, total numeric(6,2), label text, stamp timestamptz, luck float, own int"
    )
    postgres.run("ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) STORED")
    entries = {
        "id": {},
        "word": {"f": ["trim()", "upper()"]},
        "total": {"c": "price * 3"},
        "label": {"c": [["word", "total"], "{0}/{1}"]},
        "stamp": {"s": "id", "f": "fDCurr()"},
        "luck": {"c": "random()"},
        "twice": {"s": "id"},
    }
    step = {"source": ["postgres", "s", "id < ${top}"], "target": ["postgres", "t"], "seq": ["n"]}
    work.steps({**step, "stt": entries}).cli("load", "--param", "top=3")
    postgres.run("UPDATE t SET own = 7, n = -n")
    assert "2 rows; not compared: stamp, luck, twice" in work.cli("verify", "--param", "top=3").text
    assert found(work, "--param", "top=4") == (1, 0, 0)
    postgres.run("UPDATE t SET label = 'A/4.5' WHERE id = 1")
    assert "label is 'A/4.5', not 'A/4.50'" in work.fails("verify", "--param", "top=3")


MERGE = {"keys": ["id"]}


@pytest.mark.parametrize(
    ("keys", "with_foreign", "with_doubled"),
    [
        ({}, (0, 1, 0), (0, 1, 0)),
        ({"mode": "append"}, (0, 0, 0), (0, 0, 0)),
        ({"inc": ["day"]}, (0, 0, 0), (0, 1, 0)),
        ({"merge": MERGE}, (0, 0, 0), (0, 1, 0)),
        ({"merge": {**MERGE, "delete_missing": True}}, (0, 1, 0), (0, 1, 0)),
        ({"merge": {**MERGE, "history": True}}, (0, 0, 0), (0, 1, 0)),
        ({"merge": {**MERGE, "keep_on_null": True}}, (0, 0, 0), (0, 1, 0)),
        ({"merge": {**MERGE, "order_by": "day"}}, (0, 0, 0), (0, 1, 0)),
        ({"merge": ["t", ["id"]], "target": ["db", "landing"]}, (0, 0, 0), (0, 1, 0)),
        ({"target": ["db", "t", "id < 5"]}, (0, 0, 0), (0, 1, 0)),
        ({"partition": {"column": "day", "agg": "m", "start": "2026-01-01"}}, (0, 0, 0), (0, 1, 0)),
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["sqlite", thorough("postgres"), thorough("mysql")])
def test_each_mode_may_keep_only_its_own_kind_of_rows(kind, keys, with_foreign, with_doubled, work, new_database):
    db = new_database(kind)
    db.make("s", "id integer, word varchar(5), day date", [(1, "a", "2026-01-05"), (2, "b", "2026-01-06")])
    history = ", valid_from timestamp, valid_to timestamp" * ("history" in str(keys))
    db.make("t", "id integer, word varchar(5), day date" + history)
    work.connect(db=db).steps({"source": ["db", "s"], "target": ["db", "t"], "primary_key": ["id"], **keys}).cli("load")
    db.run("INSERT INTO t (id, word, day) VALUES (9, 'z', '2001-01-01')")
    assert found(work) == with_foreign
    db.run("DELETE FROM t WHERE id = 9", "INSERT INTO t SELECT * FROM t WHERE id = 1")
    assert found(work) == with_doubled
    db.run("DELETE FROM t WHERE id = 1", "UPDATE t SET word = 'B'")
    assert found(work) == (1, 0, 1)


def test_a_merge_holds_the_version_that_wins(work, sqlite):
    columns = "id integer, version integer, word text"
    sqlite.make("s", columns, [(1, 9, "old"), (1, 10, "new"), (1, 10, "new"), (2, 5, "b"), (3, 1, "c")])
    sqlite.make("t", columns, [(2, 6, "newer")])
    step = {"source": ["sqlite", "s"], "target": ["sqlite", "t"], "merge": {**MERGE, "order_by": "version"}}
    work.steps(step).cli("load")
    assert found(work) == (0, 0, 0)
    sqlite.run("UPDATE t SET version = 9, word = 'old' WHERE id = 1")
    assert "changed: id=1: version is 9, not 10; word is 'old', not 'new'" in work.fails("verify")


def test_keep_on_null_allows_an_old_value_only_for_null_and_empty_text(work, sqlite):
    sqlite.make("s", "id integer, a text, b text, c text", [(1, None, "", "new")])
    sqlite.make("t", "id integer, a text, b text, c text", [(1, "kept", "kept", "old")])
    work.steps({"source": ["sqlite", "s"], "target": ["sqlite", "t"], "merge": {**MERGE, "keep_on_null": True}})
    assert work.result("verify", code=1)["differences"][0]["columns"] == {"c": {"source": "new", "target": "old"}}
    work.cli("load")
    assert found(work) == (0, 0, 0)


def test_the_position_is_not_trusted(work, sqlite):
    sqlite.make("s", "id integer", [(1,), (5,), (9,)])
    work.steps({"source": ["sqlite", "s"], "target": ["sqlite", "t"], "inc": ["id", 5]}).cli("load")
    assert found(work) == (0, 0, 0)
    sqlite.insert("s", [(6,), (10,)])
    assert found(work) == (2, 0, 0)


def test_a_source_that_is_never_the_same_is_named(work, postgres):
    work.steps({"query": ["postgres", "SELECT random() AS luck"], "target": ["postgres", "t"], "mode": "append"}).cli(
        "load"
    )
    assert "1 missing, 0 extra, 0 changed. These rows were not the same when" in work.fails("verify")


def test_append_must_be_told(work, sqlite):
    sqlite.make("s", "id integer", [(1,)])
    work.steps({"source": ["sqlite", "s"], "target": ["sqlite", "t"]}).cli("load")
    work.cli("load", "--append")
    assert (found(work), found(work, "--append")) == ((0, 1, 0), (0, 0, 0))


@pytest.mark.parametrize("target", [["sqlite", "t"], ["lite", "t"], ["duck", "t"], ["file", "out.csv"]], ids=str)
def test_a_missing_target_is_named_and_not_made(target, work, sqlite):
    sqlite.make("s", "id integer", [(1,)])
    work.connect(lite="sqlite:///none.db", duck="duckdb:///none.duckdb")
    error = work.steps({"source": ["sqlite", "s"], "target": target}).fails("verify")
    assert f"the target {':'.join(target)} does not exist" in error
    assert sqlite.tables() == ["s"]
    assert set(os.listdir(work.folder)) <= {"popetl.json", "main.steps.json", ".popetl"}


def test_it_reads_the_old_rows_while_a_load_holds_the_target(work, postgres):
    gate = Gate(work)
    postgres.make("s", "id integer", [(1,), (2,)])
    step = {"source": ["postgres", "s"], "target": ["postgres", "t"]}
    work.steps(step).cli("load")
    gate.close()
    run = work.steps({**step, "sttappend": {"id": {"f": "gate(1)"}}}).spawn("load")
    gate.reached()
    work.connect(postgres={"url": postgres.url, "options": "-c default_transaction_read_only=on"})
    assert found(work.steps(step)) == (0, 0, 0)
    gate.open()
    work.finish(run)


def test_workers_find_the_same(work, postgres, sqlite, small_slices):
    postgres.make("s", "id integer PRIMARY KEY, word text", [(n, f"w{n}") for n in range(500)])
    work.steps({"source": ["postgres", "s"], "target": ["sqlite", "t"]}).cli("load", "--processes", 1)
    sqlite.run("UPDATE t SET word = 'W444' WHERE id = 444", "DELETE FROM t WHERE id = 7")
    error = work.fails("verify", "--processes", 2)
    assert "1 missing, 0 extra, 1 changed\n  missing: id=7\n  changed: id=444: word is 'W444', not 'w444'" in error


@pytest.mark.parametrize(
    ("rows", "width", "keys"),
    [(200_000, 1, {}), thorough(200_000, 1, {"merge": {**MERGE, "keep_on_null": True}}), thorough(300, 32768, {})],
    ids=str,
)
def test_memory_is_flat_when_every_row_differs(rows, width, keys, work, postgres):
    for table, shift in (("s", 0), ("t", 1)):
        postgres.run(
            f"CREATE TABLE {table} AS SELECT id, repeat(md5((id + {shift})::text), {width}) AS body "
            f"FROM generate_series(1 + {shift}, {rows} + {shift}) AS id"
        )
    work.steps({"source": ["postgres", "s"], "target": ["postgres", "t"], "primary_key": ["id"], **keys})
    peak, outcome = work.measured("verify", "-q", code=1)
    assert f"1 missing, {int(not keys)} extra, {rows - 1:,} changed" in outcome.err
    assert peak < 250
