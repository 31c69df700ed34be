"""The table stays the user's."""

import pytest


def from_csv(work, text, **keys):
    work.write("in.csv", text)
    return work.steps({"source": ["file", "in.csv"], "target": ["db", "t"], **keys})


@pytest.mark.sql
def test_views_indexes_triggers_grants_and_comments_survive(db, work):
    from_csv(work, "id\n1\n").cli("run")
    db.make("audit", "id integer")
    db.run("CREATE VIEW over_t AS SELECT id FROM t", "CREATE INDEX mine ON t (id)", *db.triggering)
    if db.kind == "postgres":
        db.run("GRANT SELECT ON t TO PUBLIC", "COMMENT ON TABLE t IS 'mine'")
    if db.kind == "mysql":
        db.run("ALTER TABLE t COMMENT 'mine'")

    from_csv(work, "id\n2\n").cli("run")

    assert (db.all("over_t"), db.all("audit"), db.indexed("t")) == ([(2,)], [(2,)] * bool(db.triggering), ["id"])
    if db.kind == "postgres":
        assert db.rows("SELECT obj_description('t'::regclass), has_table_privilege('public', 't', 'SELECT')") == [
            ("mine", True)
        ]
    if db.kind == "mysql":
        assert "COMMENT='mine'" in db.rows("SHOW CREATE TABLE t")[0][1]


@pytest.mark.parametrize(
    ("column", "text", "message"),
    [
        ("v varchar(2)", "v\nok\nabc\n", "line 3 of in.csv: the value 'abc' is longer"),
        ("v varchar(2)", 'v\n"ab "\n', "the value 'ab ' is longer"),
        ("v decimal(4,2)", "v\n12345.6\n", "the value 12345.6 is too large"),
        ("v decimal(4,2)", "v\n1.005\n", "more decimal places"),
        ("v integer", "v\n1.5\n", "more decimal places"),
        ("v integer", "v\n00501\n", "looks like a code"),
        ("v date", "v\n2026-01-01 10:00:00\n", "has a time of day"),
        ("v integer NOT NULL, w integer", "v,w\n1,1\n,2\n", "line 3 of in.csv: the value NULL"),
        ("v integer PRIMARY KEY", "v\n1\n17\n2\n17\n3\n", "line 5 of in.csv (v=17) was refused"),
        pytest.param(
            "v integer PRIMARY KEY",
            "v\n" + "".join(f"{n if n != 1500 else 17}\n" for n in range(2500)),
            "line 1502 of in.csv (v=17) was refused",
            id="v integer PRIMARY KEY, in many rows",
        ),
        ("v integer CHECK (v > 0)", "v\n1\n2\n-1\n", "db:t: line 4 of in.csv (v=-1) was refused"),
        ("v integer, needed integer NOT NULL", "v\n1\n", "needed"),
        ("w integer", "v\n1\n", "has no column 'v'; run popetl map"),
    ],
)
def test_a_value_that_does_not_fit_fails(db, work, column, text, message):
    db.make("t", column)
    assert message.lower() in from_csv(work, text).fails("load").lower()
    assert db.count("t") == 0


def test_any_table_whose_columns_hold_the_values_is_filled(db, work, postgres):
    postgres.make("s", "a integer, b bigint, c date, d varchar(9)", [(42, 7, "2026-01-02", "12")])
    db.make("t", "A double precision, B smallint, C varchar(10), D decimal(5,1)")
    work.steps({"source": ["postgres", "s"], "target": ["db", "t"]}).cli("load")
    assert db.all("t") == [(42.0, 7, "2026-01-02", 12)]


@pytest.mark.sql
def test_a_generated_column_is_left_to_the_table(db, work):
    db.make("t", f"b integer, g {db.generating.format('b + 1')}")
    assert "calculates 'g' itself" in from_csv(work, "b,g\n7,0\n").cli("load").err.lower()
    assert db.all("t") == [(7, 8)]


def test_a_merge_leaves_unmapped_columns_alone(db, work):
    db.make("t", "id integer PRIMARY KEY, v varchar(5), mine varchar(5)", [(1, "old", "kept")])
    from_csv(work, "id,v\n1,new\n", merge={"keys": ["id"]}).cli("run")
    assert db.all("t") == [(1, "new", "kept")]


@pytest.mark.sql
def test_a_script_is_one_transaction_and_names_its_line(db, work):
    db.make("t", "n integer, v varchar(9)")
    work.write("s.sql", "PRINT 'it is $who'\nINSERT INTO t VALUES (1, $who)\nGO 2\n")
    assert "it is o'b" in work.cli("exec", "db", "s.sql", "--param", "who=o'b").out
    work.write("s.sql", "INSERT INTO t VALUES (2, 'x')\nGO\n\nINSERT INTO nowhere VALUES (2)\n")
    assert "s.sql:4: " in work.fails("exec", "db", "s.sql")
    assert db.all("t") == [(1, "o'b")] * 2


@pytest.mark.sql
def test_a_query_may_read_the_table_that_it_replaces(db, work):
    db.make("t", "n integer", [(1,), (2,)])
    work.verifies = False  # the load changes its own source
    work.steps({"query": ["db", "SELECT n + 1 AS n FROM t -- one more"], "target": ["db", "t"]}).cli("load")
    assert db.all("t") == [(2,), (3,)]


def test_a_files_booleans_fill_the_table_that_they_made(db, work):
    from_csv(work, "id,is_on\n1,true\n2,FALSE\n3,\n").cli("load")
    assert work.result("run")["sql"] == []
    assert db.all("t", "id, is_on") == [(1, 1), (2, 0), (3, None)]
