"""Rows that a table's own constraints refuse, and what becomes of rejects in each mode."""

import json
from datetime import date

import openpyxl
import pytest

import popetl
from tests.support.workspace import thorough

TABLE = "id int PRIMARY KEY, code varchar(9) UNIQUE, n int, CONSTRAINT n_positive CHECK (n > 0)"
MERGE = {"merge": {"keys": ["id"]}}


def step(work, lines, header="id,code,n", target=("db", "t"), **keys):
    work.write("in.csv", "\n".join([header, *(lines.split() if isinstance(lines, str) else lines), ""]))
    return work.steps({"source": ["file", "in.csv"], "target": target, "on_error": "reject", **keys})


def rejected(work, *flags):
    return work.result("rejects", *flags)["rejects"]


def ids(rejects):
    return sorted(int(reject["row"]["id"]) for reject in rejects)


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ({}, []),
        (MERGE, []),
        thorough({"mode": "append"}, ["--processes", 2]),
        thorough(MERGE, ["--processes", 2]),
        thorough({"checks": {"not_null": ["n"], "unique": [["id"]]}, "mode": "append"}, []),
        thorough({}, ["--resume", "--processes", 2]),
    ],
    ids=str,
)
@pytest.mark.spread
def test_constraints_refuse_only_their_rows(work, db, monkeypatch, keys, flags):
    if flags:
        monkeypatch.setenv("POPETL_SLICE_BYTES", "15000")
    db.make("t", TABLE)
    rows = {i: (i, f"c{i}", i) for i in range(1, 4501)}
    bad = {1: (1, "c1", 0), 2000: (2000, "c2000", -1), 2001: (2001, "c2001", -2), 3000: (3000, "c3000", "x")}
    bad[4500] = (4500, "c4499", 7)
    step(work, [",".join(map(str, row)) for row in (rows | bad).values()], max_rejects=4, **keys)
    assert "more than 4 rows are rejected" in work.fails("load", *flags)
    assert (db.count("t"), rejected(work), db.staged()) == (0, [], [])

    work.steps({**json.loads(work.read("main.steps.json"))[0], "max_rejects": 5})
    loaded = work.result("load", *flags)
    assert [loaded[count] for count in ("rows_read", "rows_inserted", "rows_rejected")] == [4500, 4495, 5]
    assert (db.all("t"), db.staged()) == ([row for i, row in rows.items() if i not in bad], [])
    listed = {int(reject["row"]["id"]): reject for reject in rejected(work)}
    assert {i: reject["column"] for i, reject in listed.items()} == {**dict.fromkeys(bad, "n"), 4500: "code"}
    assert "n_positive" in listed[2000]["reason"]

    db.run("DELETE FROM t WHERE id = 4499")
    assert ids(rejected(work, "--retry")) == [1, 2000, 2001, 3000]
    assert db.rows("SELECT * FROM t WHERE id > 4498") == [bad[4500]]


def test_a_refused_update_leaves_the_old_version_and_uses_no_number(work, db):
    keys = {"merge": {"keys": ["id"], "history": True}, "seq": ["k"]}
    moment = "datetime(6)" if db.kind == "mysql" else "timestamp"
    db.make("t", f"k int, id int, n int CHECK (n > 0), valid_from {moment}, valid_to {moment}")
    step(work, "1,1 2,2 3,3", "id,n", **keys).cli("load")
    loaded = step(work, "1,-1 2,20 4,-4 5,5", "id,n", **keys).result("load")
    assert [loaded[f"rows_{count}"] for count in ("inserted", "updated", "deleted", "rejected")] == [1, 1, 0, 2]
    current = [(1, 1, 1), (3, 3, 3), (4, 2, 20), (5, 5, 5)]
    assert db.rows("SELECT k, id, n FROM t WHERE valid_to IS NULL ORDER BY k") == current
    keys["merge"]["delete_missing"] = True
    assert '"delete_missing" would take a rejected row' in step(work, "1,-1 2,2", "id,n", **keys).fails("load")
    assert db.rows("SELECT k, id, n FROM t WHERE valid_to IS NULL ORDER BY k") == current


def test_rows_are_numbered_as_they_arrive(work, db):
    step(work, [f"{i},{i}" for i in (*range(300, 0, -1), 999)], "id,n", ["db", "t", "id < 999"], seq=["k"]).cli("load")
    assert db.all("t", "k, id") == [(k, 301 - k) for k in range(1, 301)]


def test_min_rows_counts_only_what_the_table_took(work, sqlite):
    sqlite.make("t", TABLE, [(9, "old", 9)])
    step(work, "1,a,1 2,b,-2", target=["sqlite", "t"], checks={"min_rows": 2})
    assert "min_rows(2): the table took 1 row" in work.fails("load")
    assert (sqlite.all("t"), rejected(work)) == ([(9, "old", 9)], [])


def test_a_retry_runs_the_checks(work, sqlite):
    keys = {"header": "id,n", "target": ["sqlite", "t"], "checks": {"not_null": ["n"]}}
    step(work, "1,1 2,x", stt={"id": {}, "n": {"t": "int"}}, **keys).cli("load")
    step(work, "", stt={"id": {}, "n": {"t": "int", "f": "null_if('x')"}}, **keys)
    assert [check["status"] for check in work.result("rejects", "--retry", code=1)["checks"]] == ["fail"]
    assert (sqlite.all("t"), ids(rejected(work))) == ([(1, 1)], [2])


def test_deferred_keys_triggers_and_a_parent_that_comes_later(work, postgres):
    postgres.make("t", "id int PRIMARY KEY, parent int REFERENCES t DEFERRABLE INITIALLY DEFERRED, address inet")
    postgres.run(
        "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no thirteen'; END$$",
        "CREATE TRIGGER veto BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 13) EXECUTE FUNCTION veto()",
    )
    step(work, "1,3, 2,99, 13,, 4,,nonsense 3,,", "id,parent,address", ["postgres", "t"], mode="append").cli("load")
    assert postgres.all("t", "id, parent") == [(1, 3), (3, None)]
    assert {reject["row"]["id"]: reject["column"] for reject in rejected(work)} == {
        "2": "parent",
        "13": None,
        "4": "address",
    }
    postgres.run("INSERT INTO t VALUES (99)", "DROP TRIGGER veto ON t")
    assert ids(rejected(work, "--retry")) == [4]
    assert postgres.all("t", "id") == [(1,), (2,), (3,), (13,), (99,)]


def test_a_resumed_load_keeps_the_rejects_of_its_finished_slices(work, sqlite, small_slices):
    sqlite.make("t", TABLE)
    sqlite.run("CREATE TRIGGER broken BEFORE INSERT ON t BEGIN INSERT INTO nowhere VALUES (1); END")
    step(work, [f"{i},c{i},{'x' if i == 7 else i - 1}" for i in range(1, 100)], target=["sqlite", "t"])
    assert "nowhere" in work.fails("load", "--resume", "--processes", 1)
    sqlite.run("DROP TRIGGER broken")
    resumed = work.result("load", "--resume", "--processes", 1)
    assert [resumed[count] for count in ("rows_read", "rows_inserted", "rows_rejected")] == [0, 97, 2]
    assert ids(rejected(work)) == [1, 7]


def test_zero_dates(work, mysql, postgres):
    mysql.run("SET sql_mode = ''")
    mysql.make("s", "id int PRIMARY KEY, day date")
    mysql.insert("s", list(enumerate(["2024-02-29", "0000-00-00", "2024-00-15", "0007-03-01"])))
    load = {"source": ["mysql", "s"], "target": ["postgres", "t"], "on_error": "reject"}
    assert work.steps(load).result("run")["rows_rejected"] == 2
    assert postgres.all("t") == [(0, date(2024, 2, 29)), (3, date(7, 3, 1))]
    assert [(r["column"], r["row"]["day"]) for r in rejected(work)] == [("day", "0000-00-00"), ("day", "2024-00-15")]
    assert rejected(work.steps({**load, "sttappend": {"day": {"f": "fDCast()"}}}), "--retry") == []
    assert postgres.all("t")[1:3] == [(1, None), (2, None)]


def test_ragged_csv(work, sqlite):
    step(work, [" x ,1", "p,q,r", "z", '"open,2'], "a,b", ["sqlite", "t"]).cli("run")
    assert sqlite.all("t") == [(" x ", 1)]
    lines = [("line 3 of in.csv", "p,q,r"), ("line 4 of in.csv", "z"), ("line 5 of in.csv", '"open,2')]
    assert [(reject["place"], reject["text"]) for reject in rejected(work)] == lines
    assert "line 3 of in.csv: the row has 3 fields, not 2" in work.cli("rejects").out
    assert "3 rows could not be read" in work.cli("rejects", "--retry").err
    step(work, [" x ,1"], "a,b", ["sqlite", "t"]).cli("run")
    assert rejected(work) == []


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", thorough("out.json"), thorough("out.xlsx")])
def test_a_file_keeps_its_rejects(work, name):
    keys = {"target": ["file", name], "inc": "id", "seq": ["k"], "columns": {"id": "int", "n": "int"}}
    step(work, "1,1 2,x 3,y", "id,n", **keys).cli("load")
    step(work, "4,4", "id,n", **keys, sttappend={"n": {"t": "int", "f": "replace('x', '2')"}}).cli("load")
    assert ids(rejected(work, "--retry")) == [3]
    work.cli("rejects", "--discard")
    assert (rejected(work), work.result("load")["rows_read"]) == ([], 0)
    work.steps({"source": ["file", name], "target": ["file", "back.csv"]}).cli("load")
    assert work.read("back.csv").split() == ["k,id,n", "1,1,1", "2,4,4", "3,2,2"]


def test_a_character_that_the_file_cannot_hold(work):
    target = {"connection": "file", "object": "out.csv", "encoding": "latin-1"}
    step(work, "1,é 2,€ 3,c", "id,s", target).cli("load")
    assert (work.folder / "out.csv").read_bytes() == b"id,s\n1,\xe9\n3,c\n"
    assert [reject["row"] for reject in rejected(work)] == [{"id": "2", "s": "€"}]


def test_map_keeps_a_column_for_a_few_bad_values_and_widens_one_that_it_can(work, postgres):
    keys = {"header": "id,n,day", "target": ["postgres", "t"], "mode": "append"}
    postgres.make("t", "id int, n smallint, day date")
    step(work, "1,1,2026-01-01 2,70000,2026-01-02 3,3,2026-02-30 x,4,2026-01-04", **keys).cli("run")
    assert postgres.all("t") == [(1, 1, date(2026, 1, 1)), (2, 70000, date(2026, 1, 2))]
    assert sorted(reject["column"] for reject in rejected(work)) == ["day", "id"]
    assert "cannot evolve" in step(work, "a,1,2026-01-01 b,1,2026-01-01 3,1,2026-01-01", **keys).fails("run")


def test_an_expression_sees_the_same_types_in_a_retry(work, sqlite):
    stt = {"a": {"t": "int"}, "b": {"t": "int"}, "less": {"c": "a < b"}, "more": {"c": "c + 1"}, "n": {"t": "int"}}
    step(work, "9,10,1,1 9,10,2,x", "a,b,c,n", ["sqlite", "t"], stt=stt).cli("load")
    step(work, "", "a,b,c,n", ["sqlite", "t"], stt={**stt, "n": {"t": "int", "f": "null_if('x')"}})
    assert rejected(work, "--retry") == []
    assert sqlite.rows("SELECT * FROM t ORDER BY more") == [(9, 10, 1, 2, 1), (9, 10, 1, 3, None)]


@pytest.mark.parametrize(
    "keys",
    [
        {"target": ["postgres", "t", "id > $least"]},
        {"target": ["postgres", "landing"], "merge": ["t", ["id"]]},
        thorough({"target": ["postgres", "t"], "inc": {"column": "id", "lookback": 1}, "primary_key": ["id"]}),
    ],
    ids=str,
)
def test_a_retry_needs_no_source_and_leaves_the_other_rows(work, sqlite, postgres, keys):
    sqlite.make("s", "id int, n text", [(1, "1"), (2, "x")])
    work.settings["params"] = {"least": 0}
    query = ["sqlite", "SELECT s.id AS id, s.n AS n FROM s WHERE id > $least"]
    load = {"query": query, "columns": {"id": "int", "n": "int"}, "on_error": "reject", **keys}
    work.steps(load).cli("run")
    sqlite.drop("s")
    assert rejected(work.steps({**load, "sttappend": {"n": {"f": "null_if('x')"}}}), "--retry") == []
    assert postgres.all("t") == [(1, 1), (2, None)]


def test_rejects_go_with_their_table(work, sqlite):
    step(work, "1,1 2,x", "id,n", ["sqlite", "t"], columns={"id": "int", "n": "int"}, mode="append").cli("load")
    sqlite.drop("t")
    assert rejected(work, "--retry") == []
    assert "t" not in sqlite.tables()


def test_a_wider_type_lets_the_rows_in(work, postgres):
    keys = {"header": "id,n", "target": ["postgres", "t"], "mode": "append"}
    step(work, "1,1 2,1.5 3,n/a", columns={"id": "int", "n": "int"}, **keys).cli("run")
    postgres.run("ALTER TABLE t ALTER n TYPE text")
    step(work, "", columns={"id": "int", "n": "text"}, **keys)
    assert rejected(work, "--retry") == []
    assert postgres.all("t") == [(1, "1"), (2, "1.5"), (3, "n/a")]


def test_a_table_that_is_empty_as_all_was_rejected_keeps_the_rejects(work, sqlite):
    sqlite.make("t", TABLE)
    step(work, "1,a,-1", target=["sqlite", "t"], mode="append").cli("load")
    step(work, "2,b,-2", target=["sqlite", "t"], mode="append").cli("load")
    assert ids(rejected(work)) == [1, 2]
    # They outlive the option too, until a row takes the key.
    work.write("in.csv", "id,code,n\n1,a,1\n")
    work.steps({"source": ["file", "in.csv"], "target": ["sqlite", "t"], "mode": "append"}).cli("load")
    assert ids(rejected(work)) == [2]


def test_steps_that_share_a_target_keep_their_own(work, sqlite):
    sqlite.make("t", TABLE)
    work.write("a.csv", "id,code,n\n1,a,-1\n2,b,2\n")
    work.write("b.csv", "id,code,n\n11,c,-1\n")
    steps = [
        {"name": name, "source": ["file", f"{name}.csv"], "target": ["sqlite", "t", where], "on_error": "reject"}
        for name, where in (("a", "id < 10"), ("b", "id > 10"))
    ]
    work.steps(*steps).cli("load")
    work.cli("load", "--target", "a")
    assert (ids(rejected(work, "a")), ids(rejected(work, "b"))) == ([1], [11])
    project = popetl.Project(work.folder)
    project.rejects("a", discard=True)
    assert [result.rows_rejected for result in project.rejects().steps] == [0, 1]
    assert [status.rows_rejected for status in project.status()] == [1, 1]
    assert "'c' matches no step" in work.fails("rejects", "c", code=2)


def test_a_window_renews_only_its_own_rejects(work, sqlite):
    keys = {"header": "id,day,n", "target": ["sqlite", "t"], "columns": {"id": "int", "day": "date", "n": "int"}}
    step(work, "1,2025-01-01,x 2,2026-01-01,x 3,2026-01-02,3", partition=["day", "y", "2025-01-01"], **keys).cli("load")
    step(work, "2,2026-01-01,2 4,soon,4", partition=["day", "y", "2026-01-01"], **keys).cli("load")
    assert [(r["stage"], r["place"]) for r in rejected(work)] == [
        ("convert", "line 2 of in.csv"),
        ("read", "line 3 of in.csv"),
    ]
    assert sqlite.all("t", "id") == [(2,)]


def test_bytes_and_nulls_come_back_as_they_were(work, postgres):
    columns = "id int, b bytea, s text, at timestamptz, x float8, d numeric, j jsonb"
    postgres.make("s", columns)
    postgres.run(
        r"""INSERT INTO s VALUES (1, '\x00ff', '', '2026-01-01 00:00:00.000001+02', 0.1, 1.10, '{"a": [1]}'),
        (2, '', NULL, 'infinity', 'NaN', 'NaN', 'null'), (3, NULL, E'it''s\\\n', NULL, NULL, NULL, NULL)"""
    )
    for keys in ({}, MERGE):
        postgres.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t ({columns}, CONSTRAINT never CHECK (id < 0))")
        work.steps({"source": ["postgres", "s"], "target": ["postgres", "t"], "on_error": "reject", **keys}).cli("load")
        postgres.run("ALTER TABLE t DROP CONSTRAINT never")
        assert rejected(work, "--retry") == []
        assert postgres.rows("SELECT r::text FROM t r ORDER BY id") == postgres.rows(
            "SELECT r::text FROM s r ORDER BY id"
        )


@pytest.mark.thorough
def test_rejects_have_a_limit_in_bytes(work, sqlite):
    sqlite.make("t", "id int, n int", [(0, 0)])
    step(work, [f"{i},{'x' * 2**20}" for i in range(33)], "id,n", ["sqlite", "t"])
    assert "would take more than 32 MiB" in work.fails("load")
    assert sqlite.all("t") == [(0, 0)]


def test_a_newer_list_is_refused(work, sqlite):
    step(work, "1,x", "id,n", ["sqlite", "t"], columns={"id": "int", "n": "int"}).cli("load")
    sqlite.run("""UPDATE _popetl_state SET state = replace(state, '{"version": 1', '{"version": 2')""")
    assert "the list of rejects" in work.fails("rejects")


def test_a_target_that_cannot_undo_a_row_says_so(work, new_database):
    work.connect(db=(db := new_database("duckdb")))
    db.make("t", TABLE, [(9, "old", 9)])
    assert "n > 0" in step(work, "1,a,1 2,b,-2").fails("load")
    assert db.all("t") == [(9, "old", 9)]


VERSIONS = {"id": "int", "at": "int", "n": "int"}
MENDED = {"sttappend": {"n": {"t": "int", "f": "replace('x', '0')"}}}


def versions(work, lines, target=("db", "t"), **keys):
    return step(work, lines, "id,at,n", target, columns=VERSIONS, **keys)


def test_a_retry_leaves_a_newer_row_of_the_same_load(work, db):
    keys = {"inc": "at", **MERGE}
    versions(work, "1,9,x 1,10,1 2,9,2 2,10,x 3,8,x 3,9,x3", **keys).cli("load")
    versions(work, "", **keys, **MENDED)
    assert rejected(work, "--retry") == []
    assert db.all("t") == [(1, 10, 1), (2, 10, 0), (3, 9, 3)]


def test_a_row_that_order_by_ranks_lower_leaves_the_reject(work, db):
    keys = {"merge": {"keys": ["id"], "order_by": "at"}}
    versions(work, "1,10,x 2,10,x 3,9,x 4,10,x 5,x,5 6,10,x", **keys).cli("load")
    versions(work, "1,9,1 2,10,2 3,8,3 3,10,3 4,9,x4 5,1,5 6,,6", **keys).cli("load")
    assert ids(rejected(work)) == [1, 4, 4, 6]
    versions(work, "", **keys, **MENDED).cli("rejects", "--retry")
    assert db.all("t") == [(1, 10, 0), (2, 10, 2), (3, 10, 3), (4, 10, 0), (5, 1, 5), (6, 10, 0)]


def two_steps(work, first, second, **keys):
    shared = {"target": ["sqlite", "t"], "on_error": "reject", **keys}
    return work.steps(
        *(
            {"name": n, "source": ["file", f"{n}.csv"], **shared, **own}
            for n, own in zip("ab", (first, second), strict=True)
        )
    )


@pytest.mark.parametrize(("later", "row"), [("id,at,n\n1,2,2\n", (1, 2, 2)), ("id,at\n1,2\n", (1, 1, 0))])
def test_another_steps_row_supersedes_a_reject_if_it_fills_the_same_columns(work, sqlite, later, row):
    sqlite.make("t", "id int, at int, n int")
    work.write("a.csv", "id,at,n\n1,1,x\n")
    work.write("b.csv", later)
    two_steps(work, {}, {}, **MERGE).cli("load")
    two_steps(work, MENDED, {}, **MERGE).cli("rejects", "--retry")
    assert sqlite.all("t") == [row]


def test_no_retry_into_a_part_that_was_emptied(work, sqlite):
    keys = {"target": ["sqlite", "t", "id < 10"], "inc": "at", **MERGE}
    versions(work, "1,1,1 2,2,x 3,3,3", **keys).cli("load")
    sqlite.run("UPDATE t SET id = id + 10")
    assert "run popetl load" in versions(work, "1,1,1 2,2,x 3,3,3", **keys, **MENDED).fails("rejects", "--retry")
    work.cli("load")
    assert sqlite.all("t", "id") == [(1,), (2,), (3,), (11,), (13,)]


def test_no_retry_of_rows_that_the_next_load_adds_again(work, sqlite):
    sqlite.make("t", "id int, n int")
    work.write("a.csv", "id,n\n1,1\n2,x\n")
    work.write("b.csv", "id,n\n3,3\n")
    two_steps(work, {}, {}, inc="id").cli("load")
    sqlite.run("DELETE FROM t")
    work.cli("load", "--target", "b")
    assert "run popetl load" in two_steps(work, MENDED, {}, inc="id").fails("rejects", "a", "--retry")
    work.cli("load")
    assert sqlite.all("t") == [(1, 1), (2, 0), (3, 3)]


def test_only_a_state_with_rejects_is_of_version_2(work, sqlite):
    def stored():
        manifest = json.loads(work.read(".out.csv.popetl.json"))
        return manifest["version"], *sqlite.rows("SELECT version FROM _popetl_state")[0]

    work.write("in.csv", "id,at,n\n1,1,1\n2,2,x\n")
    shared = {"source": ["file", "in.csv"], "columns": VERSIONS, "on_error": "reject"}
    work.steps({**shared, "target": ["sqlite", "t"]}, {**shared, "target": ["file", "out.csv"]}).cli("load")
    assert stored() == (2, 2)
    work.cli("rejects", "--discard")
    assert stored() == (1, 1)


def test_a_retry_numbers_a_sheets_rows_with_numbers(work):
    keys = {"target": ["file", "out.xlsx"], "seq": ["k"]}
    versions(work, "1,1,1 2,2,x", **keys).cli("load")
    versions(work, "", **keys, **MENDED).cli("rejects", "--retry")
    assert list(openpyxl.load_workbook(work.folder / "out.xlsx").active.values)[1:] == [(1, 1, 1, 1), (2, 2, 2, 0)]


def test_a_key_that_only_the_collation_takes_for_a_known_one_is_loaded_or_rejected(work, mysql):
    new = [("A", 2), ("a ", 3), ("á", 4)]
    for key, loaded in (("", new), ("PRIMARY KEY", [])):
        mysql.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t (id varchar(5) {key}, n int) COLLATE utf8mb4_general_ci")
        mysql.run("INSERT INTO t VALUES ('a', 1)")
        step(work, ["a,1", "A,2", '"a ",3', "á,4"], "id,n", ["mysql", "t"], **MERGE).cli("load")
        assert mysql.rows("SELECT * FROM t ORDER BY n") == [("a", 1), *loaded]
        assert len(rejected(work)) == len(new) - len(loaded)


def test_a_rejected_row_that_is_referred_to_is_not_just_called_gone(work, sqlite):
    sqlite.make("t", "id int PRIMARY KEY, n int", [(1, 1), (2, 2)])
    sqlite.make("child", "parent int REFERENCES t (id)", [(1,)])
    error = step(work, "1,x 2,3", "id,n", ("sqlite", "t")).fails("load")
    assert "id=1 is rejected or gone, but child still refers to it" in error
    assert sqlite.all("t") == [(1, 1), (2, 2)]
