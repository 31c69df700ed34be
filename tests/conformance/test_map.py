import pytest

from tests.support.systems import CORE
from tests.support.widening import step, widen

pytestmark = pytest.mark.usefixtures("today")
ARCHIVE = "t_20260102"  # named for the day that `today` gives


@pytest.mark.parametrize(("keys", "kept"), [({}, 0), ({"inc": ["id"]}, 1)])
@pytest.mark.spread
def test_a_changed_source_archives_or_evolves_its_target(origin, db, work, keys, kept):
    work.steps(step(**keys)).cli("run")
    widen(origin)
    work.cli("map")
    assert db.count("t") == kept
    assert kept or db.all(ARCHIVE) == [(1, "abcd", 1)]
    assert work.result("run")["sql"] == []
    assert db.all("t") == [(1, "abcd", 1, None), (2, "x" * 40, 1 << 40, "new")]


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


@pytest.mark.sql
def test_a_reloaded_table_is_archived(origin, db, work):
    work.steps(step()).cli("run")
    db.run("CREATE VIEW over_t AS SELECT id FROM t")
    widen(origin)
    assert "run popetl map" in work.fails("load")
    said = work.cli("run").out
    assert ARCHIVE in said.lower()
    assert "view" in said
    origin.run("ALTER TABLE s ADD more text")
    work.cli("map")
    assert (db.count(ARCHIVE), db.count(f"{ARCHIVE}_1"), db.count("t")) == (1, 2, 0)


@pytest.mark.parametrize("keys", [{"merge": {}}, {"inc": ["id"]}, {"on_change": "evolve"}])
@pytest.mark.sql
@pytest.mark.spread
def test_an_accumulating_table_evolves_with_all_that_hangs_on_it(origin, db, work, keys):
    work.steps(step(**keys)).cli("run")
    db.run("CREATE VIEW over_t AS SELECT code FROM t", "CREATE INDEX mine ON t (n)")
    widen(origin)
    assert "note" in work.cli("map").out.lower()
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
    assert "20" in db.types("t")["name"] or db.kind not in CORE
