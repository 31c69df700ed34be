import pytest

from tests.support.widening import step, widen


def test_the_users_own_columns_are_no_difference(origin, db, work):
    work.steps(step()).cli("map")
    db.run("ALTER TABLE t ADD mine integer DEFAULT 7")
    assert work.result("run")["sql"] == []
    assert db.all("t") == [(1, "abcd", 1, 7)]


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


def test_a_load_that_makes_its_table_says_when_it_falls_back_on_text(mysql, postgres, work):
    postgres.make("s", "id integer, n numeric(70,0)", [(1, 10**69)])
    work.steps({"source": ["postgres", "s"], "target": ["mysql", "t"]})
    (warning,) = work.cli("load", "--json").json["steps"][0]["warnings"]
    assert "n is numeric(70,0)" in warning
    assert "as text" in warning
    assert mysql.all("t") == [(1, str(10**69))]
    assert work.cli("load", "--json").json["steps"][0]["warnings"] == []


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


@pytest.mark.parametrize("keys", [{}, {"inc": ["id"]}])
def test_map_shows_wider_columns_before_it_makes_them(origin, mysql, work, keys):
    work.connect(db=mysql).steps({"source": ["origin", "s"], "target": ["db", "t"], **keys}).cli("run")
    origin.run("ALTER TABLE s ALTER code TYPE varchar(40), ALTER n TYPE bigint")
    (table,) = work.result("map", "--dry-run")["tables"]
    code, number = (note.lower() for note in table["notes"][:2])
    assert all(part in code for part in ("code", "varchar(4)", "varchar(40)"))
    assert "bigint" in number
    assert mysql.types("t") == {"id": "int", "code": "varchar(4)", "n": "int"}
    assert code in work.cli("map").out.lower()
    assert mysql.types("t") == {"id": "int", "code": "varchar(40)", "n": "bigint"}
