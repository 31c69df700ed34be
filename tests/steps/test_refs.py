"""`ref`: the keys that it fills in, and the foreign key that it declares."""

import random

import pytest

from tests.support.workspace import thorough

PEOPLE = {"source": ["file", "people.csv"], "target": ["db", "people"], "seq": ["id"]}
REF = {"ref": ["people", {"name": "who"}]}
VISITS = {"source": ["file", "visits.csv"], "target": ["db", "visits"], "stt": {"n": {}, "person": REF}}
JOINED = "SELECT n, name FROM visits LEFT JOIN people ON people.id = person ORDER BY n"
FOREIGN_KEYS = {
    "sqlite": """SELECT "from", "table", "to" FROM pragma_foreign_key_list('{}')""",
    "duckdb": "SELECT constraint_column_names[1], referenced_table, referenced_column_names[1] "
    "FROM duckdb_constraints() WHERE table_name = '{}' AND constraint_type = 'FOREIGN KEY'",
    "mysql": "SELECT column_name, referenced_table_name, referenced_column_name "
    "FROM information_schema.key_column_usage "
    "WHERE table_schema = DATABASE() AND table_name = '{}' AND referenced_table_name IS NOT NULL",
    "postgres": "SELECT own.column_name, theirs.table_name, theirs.column_name "
    "FROM information_schema.key_column_usage own JOIN information_schema.constraint_column_usage theirs "
    "USING (constraint_name) WHERE own.table_name = '{}' AND position_in_unique_constraint IS NOT NULL",
}
DECLARED = [("person", "people", "id")]
WITH_DUCKDB = pytest.mark.parametrize("db", ["sqlite", "postgres", "mysql", "duckdb"], indirect=True)
ONE_SYSTEM = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
MOSTLY_POSTGRES = pytest.mark.parametrize("db", ["postgres", thorough("sqlite"), thorough("mysql")], indirect=True)


def foreign_keys(db, table="visits"):
    return db.rows(FOREIGN_KEYS[db.kind].format(table))


def steps(work, *arguments):
    return {step["name"]: step for step in work.cli(*arguments, "--json").json["steps"]}


@pytest.fixture(autouse=True)
def files(work):
    work.write("people.csv", "name,born\nGrace,1906\nAda,1815\nada,2000\n")
    work.write("visits.csv", "n,who\n1,Ada\n2,ada\n3,\n4,Grace\n")


ROWS = [(1, "Ada"), (2, "ada"), (3, None), (4, "Grace")]


@WITH_DUCKDB
def test_a_ref_orders_fills_and_declares(db, work):
    work.steps(VISITS, file="a").steps({**PEOPLE, "seq": None, "id": {"from": ["name"]}}, file="b")
    planned = steps(work, "map", "--dry-run")
    assert db.tables() == []
    assert steps(work, "map")["visits"]["sql"] == planned["visits"]["sql"]
    assert foreign_keys(db) == DECLARED
    for _ in range(2):
        ran = steps(work, "run")
        assert [(step["sql"], step["warnings"]) for step in ran.values()] == [([], [])] * 2
        assert db.rows(JOINED) == ROWS
    work.cli("verify")
    db.run("UPDATE visits SET person = (SELECT id FROM people WHERE born = 1906) WHERE n = 1")
    assert "person" in work.fails("verify")


@pytest.mark.parametrize("command", ["load", thorough("run")])
def test_a_text_key_is_declared_by_a_first_load(db, work, command):
    people = {"source": PEOPLE["source"], "target": ["db", "people"], "primary_key": ["name"]}
    work.write("visits.csv", "n,year\n1,2000\n2,01815\n")
    visits = {**VISITS, "stt": {"n": {}, "person": {"ref": ["people", {"born": "year"}]}}}
    assert steps(work.steps(visits, people), command)["visits"]["warnings"] == []
    assert (db.all("visits"), foreign_keys(db)) == ([(1, "ada"), (2, "Ada")], [("person", "people", "name")])
    assert steps(work, "map")["visits"]["sql"] == []


@MOSTLY_POSTGRES
def test_no_match_follows_on_error_and_a_retry_looks_again(db, work):
    work.write("visits.csv", "n,who\n1,Ada\n2,ADA\n3,Ada \n")
    error = work.steps(PEOPLE, VISITS).fails("run")
    assert "column 'person': line 3 of visits.csv" in error
    assert "refers to name='ADA', which no row of db:people has" in error
    assert db.count("visits") == 0
    assert steps(work.steps(PEOPLE, {**VISITS, "on_error": "reject"}), "run")["visits"]["rows_rejected"] == 2
    assert foreign_keys(db) == DECLARED
    db.run("INSERT INTO people (id, name) VALUES (9, 'ADA')")
    assert steps(work, "rejects", "--retry")["visits"]["rows_rejected"] == 1
    assert db.rows(JOINED) == [(1, "Ada"), (2, "ADA")]


@ONE_SYSTEM
def test_several_matches_are_loud_only_where_they_are_needed(db, work):
    work.write("people.csv", "name,born\nGrace,1906\nAda,1815\nAda,1852\n")
    assert "name='Ada', which more than one row of db:people has" in work.steps(PEOPLE, VISITS).fails("run")
    work.write("visits.csv", "n,who\n4,Grace\n")
    work.cli("run")
    work.cli("run")
    assert db.rows(JOINED) == [(4, "Grace")]


@MOSTLY_POSTGRES
def test_values_match_across_types_and_null_matches_null(db, work):
    db.make("people", "id integer PRIMARY KEY, day date, price decimal(6,2), code varchar(5)")
    db.insert("people", [(1, "2026-01-31", "1.50", "7"), (2, "2026-01-31", None, "07"), (3, None, None, None)])
    rows = ["1,31/01/2026,1.5,7", "2,31/01/2026,,07", "3,,,", "4,31/01/2026,1.501,7", "5,31/01/2026,,7", "6,,x,7"]
    work.write("visits.csv", "\n".join(["n,day,price,code", *rows]))
    ref = {"ref": ["people", {"day": "day", "price": "price", "code": "code"}]}
    work.steps(
        {"target": ["db", "people"], "columns": {"id": "int"}},
        {**VISITS, "stt": {"n": {}, "person": ref}, "on_error": "reject"},
    )
    assert work.result("load")["rows_rejected"] == 3
    assert db.all("visits") == [(1, 1), (2, 2), (3, None)]


@WITH_DUCKDB
def test_map_adds_the_key_to_a_table_that_lacks_it(db, work):
    db.make("people", "id integer PRIMARY KEY, name varchar(9), born integer", [(5, "Ada", 1815)])
    db.make("visits", "n integer, person integer, mine integer DEFAULT 7", [(0, 5, 1)])
    db.run("CREATE INDEX visits_mine ON visits (mine)")
    work.write("visits.csv", "n,who\n1,Ada\n")
    work.steps({"target": ["db", "people"], "columns": {"name": "varchar(9)"}}, {**VISITS, "mode": "append"})
    assert "lacks the foreign key from (person) to people" in work.cli("load").err
    assert foreign_keys(db) == []
    work.cli("map")
    assert (foreign_keys(db), db.all("visits")) == (DECLARED, [(0, 5, 1), (1, 5, 7)])
    assert "mine" in db.indexed("visits")
    assert steps(work, "map")["visits"]["sql"] == []


def test_old_rows_with_no_parent_stop_map(postgres, work):
    postgres.make("visits", "n bigint, person integer", [(0, 99)])
    work.connect(db=postgres).steps({**PEOPLE, "merge": {"keys": ["name"]}}).cli("run")
    assert "load them anew" in work.steps({**PEOPLE, "merge": {"keys": ["name"]}}, VISITS).fails("map")
    work.cli("load")
    work.cli("map")
    assert (foreign_keys(postgres), postgres.rows(JOINED)) == (DECLARED, ROWS)


@pytest.mark.parametrize("exists", [False, True])
def test_a_key_takes_its_parents_collation(mysql, work, exists):
    mysql.make("people", "id varchar(9) COLLATE latin1_swedish_ci PRIMARY KEY, name text", [("é", "Ada")])
    mysql.run(*["CREATE TABLE visits (n bigint, person varchar(9) COMMENT 'mine')"] * exists)
    work.connect(db=mysql).write("visits.csv", "n,who\n1,Ada\n")
    work.steps({"target": ["db", "people"], "columns": {"name": "text"}}, VISITS).cli("run")
    assert (foreign_keys(mysql), mysql.all("visits")) == (DECLARED, [(1, "é")])
    assert ("'mine'" in mysql.rows("SHOW CREATE TABLE visits")[0][1]) == exists
    assert steps(work, "map")["visits"]["sql"] == []


def test_a_reloaded_parent_keeps_the_numbers_that_are_referred_to(db, work):
    work.steps(PEOPLE, VISITS).cli("run")
    assert db.all("people", "id, name") == [(1, "Grace"), (2, "Ada"), (3, "ada")]
    work.write("people.csv", "name,born,city\nAlan,1912,\nada,2001,\nAda,1815,London\nGrace,1906,\n")
    people = work.result("run", "--target", "people")
    assert (people["rows_inserted"], people["tables"][0]["action"], db.rows(JOINED)) == (1, "evolve", ROWS)
    work.write("people.csv", "name,born,city\nAlan,1912,\n")
    assert "visits still refers to it" in work.fails("load")
    assert db.rows(JOINED) == ROWS


@ONE_SYSTEM
def test_a_parent_elsewhere_has_no_foreign_key_and_is_not_renumbered_in_silence(db, work):
    people = {**PEOPLE, "target": ["file", "out/people.csv"], "name": "people"}
    assert "no foreign key, as file:out/people.csv is in another database" in work.steps(people, VISITS).cli("map").err
    work.cli("run")
    assert (db.all("visits"), foreign_keys(db)) == ([(1, 2), (2, 3), (3, None), (4, 1)], [])
    assert "would point to other rows until 'visits' is loaded again" in work.cli("load", "--target", "people").err
    work.write("people.csv", "name,born\nAlan,1912\n")
    assert "Empty db:visits first" in work.steps(people, {**VISITS, "mode": "append"}).fails("load")
    assert "Grace" in work.read("out/people.csv")


@ONE_SYSTEM
@pytest.mark.parametrize("statement", ["DROP TABLE people", "DELETE FROM people", "ALTER TABLE people DROP born"])
def test_a_seq_does_not_start_again_under_rows_that_stay(db, work, statement):
    work.steps({**PEOPLE, "on_change": "archive"}, {**VISITS, "merge": {"keys": ["n"]}}).cli("run")
    db.run(statement)
    assert "would point to other rows. Empty db:visits first" in work.fails("run")
    db.run("DELETE FROM visits")
    work.cli("run")
    assert db.rows(JOINED) == ROWS


@pytest.mark.parametrize("db", ["postgres", thorough("sqlite"), thorough("mysql")], indirect=True)
def test_the_child_of_an_archived_parent_comes_to_refer_to_the_new_one(db, work):
    work.steps({**PEOPLE, "on_change": "archive"}, VISITS).cli("run")
    work.write("people.csv", "name,born,city\nada,2001,\nAda,1815,London\nGrace,1906,\n")
    work.cli("run")
    assert (foreign_keys(db), db.rows(JOINED)) == (DECLARED, ROWS)


@pytest.mark.parametrize("db", ["duckdb", thorough("postgres"), thorough("sqlite"), thorough("mysql")], indirect=True)
def test_an_archived_child_leaves_its_parent_usable(db, work):
    work.steps(PEOPLE, VISITS).cli("run")
    work.write("people.csv", "name,born,city\nada,2001,\nAda,1815,London\nGrace,1906,\n")
    work.steps(PEOPLE, {**VISITS, "sttappend": {"who": {}}}).cli("run")
    work.cli("run")
    assert (foreign_keys(db), db.rows(JOINED)) == (DECLARED, ROWS)


@pytest.mark.parametrize("db", ["duckdb", thorough("postgres"), thorough("sqlite"), thorough("mysql")], indirect=True)
def test_a_parent_widens_under_its_children_and_theirs(db, work):
    visits = {**VISITS, "primary_key": ["n"]}
    notes = {**VISITS, "target": ["db", "notes"], "stt": {"visit": {"ref": ["visits", {"n": "n"}]}, "person": REF}}
    work.steps(PEOPLE, visits, notes).cli("run")
    work.write("people.csv", "name,born\nGrace,1906.5\nAda,1815\nada,2000\n")
    assert work.result("run", "--target", "people")["tables"][0]["action"] == "evolve"
    assert (foreign_keys(db), db.rows(JOINED), db.count("notes")) == (DECLARED, ROWS, 4)
    assert sorted(foreign_keys(db, "notes")) == [*DECLARED, ("visit", "visits", "n")]
    work.cli("run")
    if db.kind == "duckdb":
        people = {**PEOPLE, "on_change": "archive", "sttappend": {"born": {"t": "text"}}}
        assert "cannot archive db:people while a foreign key of" in work.steps(people, visits, notes).fails("map")


@ONE_SYSTEM
def test_only_current_versions_are_found(db, work):
    work.steps({**PEOPLE, "merge": {"keys": ["name"], "history": True}}, VISITS).cli("run")
    work.write("people.csv", "name,born\nAda,1816\n")
    work.cli("run")
    assert db.rows("SELECT born FROM visits JOIN people ON id = person WHERE n = 1") == [(1816,)]


@MOSTLY_POSTGRES
def test_a_second_step_refers_to_its_own_table(db, work):
    work.write("people.csv", "name,boss\nAda,Grace\nGrace,\n")
    first = {"source": PEOPLE["source"], "target": ["db", "people"], "id": {"from": ["name"]}}
    second = {**first, "name": "bosses", "stt": {"name": {}, "boss_id": {"ref": ["people", {"name": "boss"}]}}}
    work.steps(first, second).cli("run")
    assert db.rows("SELECT a.name, b.name FROM people a JOIN people b ON b.id = a.boss_id") == [("Ada", "Grace")]
    assert foreign_keys(db, "people") == [("boss_id", "people", "id")]


@pytest.mark.parametrize(("processes", "prefix"), [(1, ""), (1, "p"), thorough(2, "p")])
def test_a_parent_that_outgrows_memory(postgres, work, monkeypatch, processes, prefix):
    monkeypatch.setattr("popetl.steps.keys.finding._RUN_BYTES", 1)
    monkeypatch.setenv("POPETL_SLICE_BYTES", "5000")
    chance, names = random.Random(8), [f"{prefix}{n * 7 % 2003}" for n in range(2003)]
    kind = "text" if prefix else "bigint"
    postgres.run(f"CREATE TABLE people (id integer PRIMARY KEY, name {kind})")
    postgres.insert("people", [*enumerate(names), (-1, names[-1])])
    monkeypatch.setattr("popetl.steps.keys.parents.values_of", in_small_batches())
    wanted = [*chance.choices(range(2002), k=3000), 0]
    lines = [*(f"{n},{names[at]}" for n, at in enumerate(wanted)), f"-1,{names[-1]}", f"-2,{prefix}-5"]
    work.connect(db=postgres).write("visits.csv", "\n".join(["n,who", *lines]))
    work.steps({"target": ["db", "people"], "columns": {"id": "int"}}, {**VISITS, "on_error": "reject"})
    assert work.result("load", "--processes", processes)["rows_rejected"] == 2
    assert postgres.all("visits") == list(enumerate(wanted))
    assert list(work.folder.glob(".popetl/parents-*")) == []


def in_small_batches():
    from popetl.steps.keys.reading import values_of

    def cut(*arguments):
        for columns in values_of(*arguments):
            for start in range(0, len(columns[0][0]), 2003 // 3):
                yield [(values[start : start + 2003 // 3], held) for values, held in columns]

    return cut


@pytest.mark.thorough
def test_a_cluster_takes_only_a_small_parent(postgres, work, cluster, monkeypatch):
    monkeypatch.setenv("POPETL_SLICE_BYTES", "200")
    work.connect(db=postgres).write("visits.csv", "n,who\n" + "".join(f"{n},Ada\n" for n in range(500)))
    flag = "--scheduler", cluster.scheduler_address
    assert "visits: it runs on the cluster" in work.steps(PEOPLE, VISITS).cli("run", *flag).out
    assert postgres.rows(JOINED) == [(n, "Ada") for n in range(500)]
    monkeypatch.setattr("popetl.steps.loader.fitting._SMALL_PARENT", 1)
    assert "the keys of its parent are too many" in work.cli("load", *flag).err


@ONE_SYSTEM
def test_it_is_not_resumed(db, work, monkeypatch):
    monkeypatch.setenv("POPETL_SLICE_BYTES", "5")
    warnings = steps(work.steps(PEOPLE, VISITS), "load", "--resume", "--processes", 1)["visits"]["warnings"]
    assert "its keys come from a parent" in warnings[0]


@ONE_SYSTEM
def test_a_transforms_outputs_are_looked_up_and_make_an_id(db, work):
    code = "import popetl\n@popetl.transform(outputs=['name'])\ndef tidy(who: str) -> str:\n    return who.title()\n"
    work.write("steps.py", code)
    work.write("visits.csv", "n,who\n1,ADA\n4,grace\n5,alan\n")
    visits = {**VISITS, "transform": "steps.py:tidy", "id": {"column": "key", "from": ["person", "n"]}}
    visits |= {"stt": {"n": {}, "person": {"ref": ["people", {"name": "name"}]}}, "on_error": "reject"}
    for inserted in (2, 0):
        result = steps(work.steps(PEOPLE, visits), "run")["visits"]
        assert (result["rows_inserted"], result["rows_rejected"]) == (inserted, 1)
    assert db.rows(JOINED) == [(1, "Ada"), (4, "Grace")]


def test_a_plain_mapping_carries_no_foreign_key(sqlite, work):
    sqlite.make("p", "id integer PRIMARY KEY")
    sqlite.make("c", "id integer REFERENCES p")
    work.steps({"source": ["sqlite", "c"], "target": ["sqlite", "t"]}).cli("run")
    assert foreign_keys(sqlite, "t") == []


@ONE_SYSTEM
@pytest.mark.parametrize(
    ("entry", "people", "code", "message"),
    [
        ({"ref": "people"}, {}, 2, '"ref" must be [step, {'),
        ({"ref": ["people", {}]}, {}, 2, '"ref" must be [step, {'),
        ({**REF, "f": "trim()"}, {}, 2, 'goes with no "s", "f" or "c"'),
        ({"ref": ["peple", {"name": "who"}]}, {}, 2, "\"ref\" names no step: 'peple'; did you mean 'people'?"),
        ({"ref": ["visits", {"n": "n"}]}, {}, 2, "names its own step"),
        (REF, {"depends_on": "visits"}, 2, "would wait for each other"),
        ({"ref": ["people", {"nam": "who"}]}, {}, 1, "the parent db:people has no column 'nam'; did you mean 'name'?"),
        ({"ref": ["people", {"name": "whom"}]}, {}, 1, "has no column 'whom'; did you mean 'who'?"),
        (REF, {"seq": None}, 1, "the parent db:people has no key"),
        (REF, {"seq": None, "primary_key": ["name", "born"]}, 1, "has a key of 2 columns"),
        (REF, {"source": None, "columns": {"name": "text"}}, 1, "does not exist yet; run 'people' first"),
    ],
)
def test_a_wrong_ref_is_explained(db, work, entry, people, code, message):
    assert message in work.steps(PEOPLE | people, {**VISITS, "stt": {"person": entry}}).fails("load", code=code)
    assert "visits" not in db.tables()


@MOSTLY_POSTGRES
def test_quotes_keep_a_dot_in_a_parents_name(db, work):
    work.steps({**PEOPLE, "name": "people", "target": ["db", '"v1.2"']}, VISITS).cli("load")
    assert foreign_keys(db) == [("person", "v1.2", "id")]
