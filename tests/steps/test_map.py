from datetime import date

import pytest

ARCHIVE = f"t_{date.today():%Y%m%d}"


@pytest.fixture
def origin(new_database, work):
    database = new_database("postgres")
    database.make("s", "id integer PRIMARY KEY, code varchar(4) NOT NULL, n integer", [(1, "abcd", 1)])
    work.connect(origin=database)
    return database


def step(**keys):
    return {"source": ["origin", "s"], "target": ["db", "t"], **keys}


def widen(origin):
    origin.run("ALTER TABLE s ALTER code TYPE varchar(40), ALTER n TYPE bigint, ADD note text")
    origin.insert("s", [(2, "x" * 40, 1 << 40, "new")])


def test_a_dry_run_shows_the_very_sql_and_changes_nothing(origin, db, work):
    work.steps(step(indexes=[["code"]]), {"source": ["db", "t"], "target": ["db", "next"]})
    shown = work.cli("map", "--dry-run").out
    planned = [step["sql"] for step in work.cli("map", "--dry-run", "--json").json["steps"]]
    assert db.tables() == []
    assert "character varying(4)" in shown
    assert "exact" in shown
    assert all(statement in shown for statements in planned for statement in statements)
    assert [step["sql"] for step in work.cli("map", "--json").json["steps"]] == planned
    assert (db.primary_key("t"), db.required("t"), db.indexed("t")) == (["id"], ["id", "code"], ["code"])


def test_the_users_own_columns_are_no_difference(origin, db, work):
    work.steps(step()).cli("map")
    db.run("ALTER TABLE t ADD mine integer DEFAULT 7")
    assert work.result("run")["sql"] == []
    assert db.all("t") == [(1, "abcd", 1, 7)]


def test_a_reloaded_table_is_archived(origin, db, work):
    work.steps(step()).cli("run")
    db.run("CREATE VIEW over_t AS SELECT id FROM t")
    widen(origin)
    assert "run popetl map" in work.fails("load")
    said = work.cli("run").out
    assert ARCHIVE in said
    assert "over_t" in said
    origin.run("ALTER TABLE s ADD more text")
    work.cli("map")
    assert (db.count(ARCHIVE), db.count(f"{ARCHIVE}_1"), db.count("t")) == (1, 2, 0)


@pytest.mark.parametrize("keys", [{"merge": {}}, {"inc": ["id"]}, {"on_change": "evolve"}])
def test_an_accumulating_table_evolves_with_all_that_hangs_on_it(origin, db, work, keys):
    work.steps(step(**keys)).cli("run")
    db.run("CREATE VIEW over_t AS SELECT code FROM t", "CREATE INDEX mine ON t (n)")
    widen(origin)
    assert "code" in work.cli("map").out
    work.cli("load")
    assert db.all("t") == [(1, "abcd", 1, None), (2, "x" * 40, 1 << 40, "new")]
    assert (db.count("over_t"), db.indexed("t"), db.required("t")) == (2, ["n"], ["id", "code"])
    assert ARCHIVE not in db.tables()
    origin.run("DELETE FROM s", "ALTER TABLE s ALTER code TYPE varchar(2), DROP note")
    assert work.result("map")["sql"] == []
    origin.run("ALTER TABLE s ALTER n TYPE date USING NULL")
    assert "cannot evolve" in work.fails("map")


def test_a_table_once_appended_to_evolves(origin, db, work):
    work.steps(step()).cli("load", "--append")
    widen(origin)
    work.cli("map")
    assert db.all("t") == [(1, "abcd", 1, None)]


def test_fail_prints_the_difference(origin, db, work):
    work.steps(step(on_change="fail")).cli("map")
    before = db.types("t")
    widen(origin)
    error = work.fails("map")
    assert "'code'" in error
    assert "'note'" in error
    assert db.types("t") == before


def test_a_file_that_fits_changes_nothing(db, work):
    db.make("t", "id smallint NOT NULL, price decimal(6,2), day varchar(10), zip varchar(5)")
    work.write("in.csv", "ID,price,day,zip\n1,2.5,01/02/2026,12345\n")
    work.steps({"source": ["file", "in.csv"], "target": ["db", "t"], "mode": "append"})
    assert work.result("run")["sql"] == []
    work.write("in.csv", "ID,price,day,zip\n2,2.125,x,00501\n")
    assert "run popetl map" in work.fails("load")
    work.cli("run")
    assert [(n, float(price), *rest) for n, price, *rest in db.all("t")] == [
        (1, 2.5, "01/02/2026", "12345"),
        (2, 2.125, "x", "00501"),
    ]


def test_a_definition_makes_the_table_that_another_step_fills(db, work):
    definition = {
        "target": ["db", "t"],
        "columns": {"id": "bint", "name": "nv(20)", "spare": "i"},
        "primary_key": ["id"],
    }
    work.write("in.csv", "id,name\n1,a\n")
    work.steps({"source": ["file", "in.csv"], "target": ["db", "t"]}, definition, definition)
    for command in ("load", "map", "run"):
        assert not any(step["sql"] for step in work.cli(command, "--json").json["steps"])
    assert (db.all("t"), db.primary_key("t")) == ([(1, "a", None)], ["id"])
    assert "20" in db.types("t")["name"]


def test_source_indexes_carry_over_on_request(origin, db, work):
    origin.run("CREATE UNIQUE INDEX ON s (code)")
    work.steps(step(indexes="source", sttappend={"renamed": {"s": "code"}})).cli("map")
    assert db.indexed("t") == ["renamed"]
    assert work.result("map")["sql"] == []


@pytest.mark.parametrize("kind", ["sqlite", "mysql"])
def test_colliding_names_are_refused_before_any_ddl(postgres, new_database, work, kind):
    postgres.make("s", '"Id" integer, id integer')
    work.connect(db=(target := new_database(kind))).steps({"source": ["postgres", "s"], "target": ["db", "t"]})
    for command in ("map", "load"):
        assert "'Id' and 'id' collide" in work.fails(command)
    assert target.tables() == []


def test_a_name_that_postgres_would_cut_is_refused(postgres, work):
    work.write("in.csv", "é" * 32 + "\n1\n")
    assert "too long" in work.steps({"source": ["file", "in.csv"], "target": ["postgres", "t"]}).fails("map")


def test_map_says_when_it_falls_back_on_text(mysql, postgres, work):
    postgres.make("s", "n numeric(70,0)")
    assert "as text" in work.steps({"source": ["postgres", "s"], "target": ["mysql", "t"]}).cli("map").out


@pytest.mark.parametrize(
    "spelling",
    [
        "int[]",
        "varchar(5)[]",
        "timetz",
        "varbit(3)",
        "timestamp(3)[]",
        "interval",
        "decimal(5,2)[]",
        "number(9)",
        "datetime2(7)",
    ],
)
def test_a_declared_type_maps_once(postgres, work, spelling):
    work.steps({"target": ["postgres", "sales.t"], "columns": {"v": spelling}}).cli("map")
    assert work.result("map")["sql"] == []
