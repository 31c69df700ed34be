"""What the conformance suite leaves out. PostgreSQL stands in for the cluster, and moto for S3."""

import random
import re
from contextlib import closing

import pytest

from popetl import mapper
from tests.support.extremes import BYTES, TEXTS
from tests.support.gate import Gate
from tests.support.redshift_front import RedshiftFront
from tests.support.systems.redshift import Redshift
from tests.support.workspace import eventually


@pytest.fixture
def db(new_database, work):
    with Redshift.on(new_database("postgres")) as database:
        work.connect(db=database)
        yield database


@pytest.fixture
def front(db, work, bucket):
    with closing(RedshiftFront(db, bucket)) as relay:
        relay.keys = bucket.keys
        work.connect(db=relay)
        yield relay


def from_csv(work, text, **keys):
    work.write("in.csv", text)
    return work.steps({"source": ["file", "in.csv"], "target": ["db", "t"], **keys})


def heard(front, start):
    return [statement for statement in front.heard if statement.startswith(start)]


def test_seeded_rows_go_through_files_and_a_manifest(front, db, work, postgres, monkeypatch):
    monkeypatch.setattr("popetl.connectors.postgres.reader.batch_bytes", lambda width: 5000)
    chance = random.Random(5)
    letters = ["|", "\\", "\n", "\r", "N", "'", '"', " ", "é", "😀"]
    texts = [*TEXTS, None, *("".join(chance.choices(letters, k=chance.randrange(6))) for _ in range(500))]
    rows = [(at, text, chance.randbytes(3), chance.random()) for at, text in enumerate(texts)]
    postgres.make("s", "id int PRIMARY KEY, v text, b bytea, f float8", rows)
    work.steps({"source": ["postgres", "s"], "target": ["db", "t"]}).cli("load")

    ((copied,), (manifest,)) = front.copied, front.manifests
    assert sorted((int(at), v, bytes.fromhex(b), float(f)) for at, v, b, f in copied) == rows
    assert len(manifest["entries"]) > 1
    assert all(entry["mandatory"] for entry in manifest["entries"])
    assert (db.all("t", "id, v"), front.keys()) == ([row[:2] for row in rows], [])


def test_rows_that_copy_would_change_are_inserted(front, db, work, sqlite):
    sqlite.make("s", "v text", texts := [("",), ("@popetl:null@",), ("\ufeffx",), ("plain",), (None,)])
    sqlite.make("b", "v blob, n integer", [(bytes.fromhex(value[2:]), 1) for value in BYTES[1:]])
    steps = [{"source": ["sqlite", name], "target": ["db", name]} for name in "sb"]
    work.steps(steps).cli("load")
    assert front.copied == [[["plain"], [None]], [["00", "1"], ["5c4e", "1"]]]
    assert (set(db.select("s", "v")), db.all("b", "v")) == (set(texts), [("",), ("00",), ("5c4e",)])


def test_unload_gives_every_value_to_workers_and_leaves_no_file(front, db, work, postgres, small_slices):
    columns = "id int, v varchar(20), r real, n numeric(20,3), y boolean, d date, c time, m timestamp, z timestamptz"
    row = ("it's \\", 1.1, "-0.001", True, "0001-01-01", "23:59:59.999999", "0044-03-15 BC", "2024-11-03 01:30-04")
    rows = [(n, *row) for n in range(40)] + [(40, row[0], *[None] * 7)]
    db.make("s", columns, rows)
    postgres.make("expected", columns, rows)
    db.run(f"ALTER DATABASE {db.name} SET TimeZone = 'Asia/Tokyo'")
    work.steps({"source": ["db", "s", "v = $v"], "target": ["postgres", "t"], "inc": ["id"]})
    work.cli("load", "--processes", 2, "--param", "v=it's \\")
    assert postgres.all("t", "t::text") == postgres.all("expected", "expected::text")
    assert heard(front, "UNLOAD")
    work.steps({"source": ["db", "s", "id < 0"], "target": ["postgres", "t"]})
    assert (work.result("load")["rows_deleted"], front.keys()) == (41, [])


def test_a_short_copy_or_unload_fails(front, db, work):
    db.make("t", "n integer", [(0,)])
    front.meddle = lambda statement: re.sub(r"pg_last_\w+\(\)", "7", statement)
    assert "COPY took 7 of 2 rows" in from_csv(work, "n\n1\n2\n").fails("load")
    assert "manifest lists 1" in work.steps({"source": ["db", "t"], "target": ["file", "out.csv"]}).fails("load")
    front.meddle = lambda statement: statement.replace("pg_last_unload_count()", "0")
    assert "manifest lists 1" in work.fails("load")
    assert (db.all("t"), front.keys()) == ([(0,)], [])


def test_keys_reach_the_server_and_nothing_else(front, db, work):
    secrets = [front.url["access_key"], front.url["secret_key"], "CANARY-token"]
    work.connect(db={**front.url, "session_token": secrets[2]})
    # A server that repeats the statement in its message.
    front.meddle = lambda statement: statement.startswith("COPY") and f"SELECT $${statement}$$::int"
    said = from_csv(work, "n\n1\n").cli("load", "-v", "--json", "--log-file", work.folder / "log", code=1).text
    said += "".join(path.read_text("latin-1") for path in work.folder.glob("[l.]*/*")) + work.read("log")
    assert "ACCESS_KEY_ID '***'" in said
    assert all(secret in heard(front, "COPY")[0] and secret not in said for secret in secrets)
    front.meddle = lambda statement: statement.startswith("COPY") and f"SELECT $${statement.split('-token')[0]}$$::int"
    assert "SESSION_TOKEN '***" in work.fails("load")

    front.meddle = lambda _: None
    work.connect(db={**front.url, "iam_role": "arn:aws:iam::1:role/r"}).cli("load")
    assert "IAM_ROLE 'arn:aws:iam::1:role/r' MANIFEST" in heard(front, "COPY")[-1]
    assert secrets[0] not in heard(front, "COPY")[-1]


def test_a_dead_runs_files_are_swept_and_a_live_ones_are_not(front, db, work, bucket):
    db.make("s", "n integer", [(n,) for n in range(10)])
    gate = Gate(work)
    gate.close()
    step = {"source": ["db", "s"], "target": ["db", "t"], "sttappend": {"n": {"f": "gate(5)"}}}
    run = work.steps(step).spawn("load", "--processes", 1)
    gate.reached()
    held = eventually(lambda: len(keys := bucket.keys()) == 5 and keys)
    assert ["unload" in key for key in held] == [False, True, True, True, True]

    work.steps({"source": ["db", "s"], "target": ["file", "out.csv"]}).cli("load")
    assert bucket.keys() == held
    run.kill()
    run.wait()
    eventually(lambda: not db.rows("SELECT 1 FROM pg_class WHERE relname LIKE '_popetl_unload%'"))
    gate.open()
    work.steps(step).cli("load", "--wait", 60)
    assert (db.count("t"), bucket.keys(), db.tables()) == (10, [], ["s", "t"])


def test_a_missing_bucket_or_a_bad_option_is_named(front, work):
    from_csv(work.connect(db={**front.url, "staging": "s3://no-such-bucket"}), "n\n1\n")
    assert "cannot use s3://no-such-bucket" in work.fails("load")
    assert "s3://bucket/popetl" in work.connect(db={**front.url, "staging": "bucket"}).fails("validate", code=2)
    assert "give both" in work.connect(db={**front.url, "secret_key": ""}).fails("validate", code=2)
    token = {"access_key": "", "secret_key": "", "session_token": "t0k3n"}
    assert "give both" in work.connect(db={**front.url, **token}).fails("validate", code=2)


def test_without_a_bucket_rows_pass_in_bounded_statements(front, db, work, sqlite):
    sqlite.make("s", "id integer, v text", rows := [(n, "x" * 1000) for n in range(2500)])
    back = {"source": ["db", "t"], "target": ["sqlite", "back"]}
    work.connect(db=front.plain).steps({"source": ["sqlite", "s"], "target": ["db", "t"]}, back).cli("load")
    assert sqlite.all("back") == rows
    assert 1 << 19 < max(map(len, heard(front, "INSERT"))) < 1.1 * (1 << 20)
    assert max(int(statement.split()[2]) for statement in heard(front, "FETCH")) == 1000


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        ("1,a\n1,b", {}),
        ("1,a", {"mode": "append"}),
        ("1,a", {"merge": {"keys": ["v"]}}),
        ("1,a\n1,b", {"merge": ["final", ["v"]]}),
    ],
)
def test_no_load_leaves_a_duplicate_under_a_key_that_is_not_enforced(db, work, rows, keys):
    db.make("t", "id integer PRIMARY KEY, v varchar(5)", [(1, "old")])
    db.run("UPDATE pg_index SET indisready = false, indisvalid = false WHERE indrelid = 't'::regclass")
    assert "db:t would hold a duplicate key, id=1" in from_csv(work, f"id,v\n{rows}\n", **keys).fails("load")
    assert db.all("t") == [(1, "old")]


def test_a_merge_tells_apart_text_that_compares_equal(db, work):
    db.run("CREATE COLLATION loose (provider = icu, locale = 'und-u-ka-shifted-ks-level1', deterministic = false)")
    db.make("t", "k varchar(5) COLLATE loose, v varchar(5) COLLATE loose", [("a", "x"), ("b", "y"), (None, "z")])
    assert db.value("SELECT COUNT(*) FROM t WHERE k = 'A '") == 1
    from_csv(work, 'k,v\na,"x "\n"a ",1\nA,2\n,Z\n0,0\nb," "\n', merge={"keys": ["k"], "keep_on_null": True}).cli(
        "load"
    )
    assert db.all("t") == [("0", "0"), ("A", "2"), ("a", "x "), ("a ", "1"), ("b", " "), (None, "Z")]


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("numeric(19,0)", "9223372036854775808", "has only 64 bits"),
        ("numeric(19,4)", "-922337203685477.5809", "has only 64 bits"),
        ("char(4)", "é", "is not ASCII"),
        ("super", "null", "would be SQL's NULL"),
        ("varchar(4)", "価格", "is longer than the 4 bytes"),
    ],
)
def test_a_value_that_redshift_cannot_hold_fails_by_name(db, work, column, value, reason):
    db.make("t", f"v {column}")
    assert re.search(
        f"column 'v', line 2 of in.csv: the value .*{reason}", from_csv(work, f"v\n{value}\n").fails("load")
    )


def test_new_names_are_lower_case_and_a_second_map_finds_them(db, work):
    work.write("in.csv", 'unitPrice,"a""B",価格\n1,2,3\n')
    work.steps({"source": ["file", "in.csv"], "target": ["db", "Mart.Order"], "primary_key": ["unitPrice"]}).cli("run")
    assert db.rows('SELECT unitprice, "a""b", 価格 FROM mart."order"') == [(1, 2, 3)]
    assert work.result("run")["sql"] == []
    assert "collide" in from_csv(work, "Id,id\n1,2\n").fails("map")


def test_a_column_is_widened_only_where_nothing_is_lost(front, db, work):
    def mapped(**columns):
        return work.steps({"target": ["db", "t"], "columns": columns, "on_change": "evolve"})

    db.make("t", "id integer PRIMARY KEY, n integer, v varchar(2), d varchar(2) DEFAULT 'd'", [(1, 2, "v", "e")])
    db.run("COMMENT ON COLUMN t.n IS 'mine'")
    mapped(n="bigint", v="varchar(9)").cli("map")
    assert (db.all("t", "id, n, v"), db.types("t")["n"]) == ([(1, 2, "v")], "bigint")
    assert db.value("SELECT col_description('t'::regclass, 5)") == "mine"
    *_, before, _, after = front.heard[: front.heard.index(heard(front, "ALTER")[0]) + 2]
    assert (before.startswith("BEGIN"), after) == (False, "BEGIN")
    for name, wider in (("id", "bigint"), ("d", "varchar(9)")):
        assert f"cannot change {name!r} to {wider}" in mapped(**{name: wider}).fails("map")


def test_a_serialization_failure_is_retried_and_the_state_is_locked_first(front, db, work):
    def meddle(statement):
        if statement.startswith('INSERT INTO "public"."t"'):
            front.meddle = lambda _: None
            return "DO $$ BEGIN RAISE '1023' USING DETAIL = 'Serializable isolation violation on table'; END $$"
        return None

    front.meddle = meddle
    assert "trying again" in from_csv(work, "n\n1\n", inc=["n"]).cli("load").err
    assert db.all("t") == [(1,)]
    inserting = front.heard.index(heard(front, 'INSERT INTO "public"."t"')[0])
    assert front.heard[inserting - 2 : inserting] == ["BEGIN", 'LOCK "public"."_popetl_state"']


def test_a_script_says_when_truncate_commits(db, work):
    db.make("t", "v varchar(9)")
    work.write("s.sql", "INSERT INTO t VALUES ('a');\nTRUNCATE t;\nINSERT INTO t VALUES ('\\';'), ($v);")
    assert "line 2 cannot run inside a transaction" in work.cli("exec", "db", "s.sql", "--param", "v=\\'").out
    assert db.all("t") == [("';",), ("\\'",)]


@pytest.mark.parametrize(
    ("spelling", "chosen"),
    [
        ("varchar(10)", "varchar(40)"),
        ("text", "varchar(65535)"),
        ("numeric(19,4)", "numeric(20,4)"),
        ("numeric(39,0)", "varchar(42)"),
        ("uuid", "varchar(36)"),
        ("timestamp(3)", "timestamp"),
        ("bytea", "varbyte(1024000)"),
    ],
)
def test_types_are_chosen_offline(spelling, chosen):
    assert mapper.sourceToTargetDataTypes("postgres", "redshift", [("v", spelling)]) == [("v", chosen)]


def test_text_is_never_left_to_mean_256_bytes(db, work):
    work.steps(
        {"query": ["db", "SELECT 'a'::text AS a, 'b' AS b"], "target": ["db", "t"], "sttappend": {"b": {"t": "TEXT"}}}
    )
    work.cli("run")
    assert set(db.types("t").values()) == {"character varying(65535)"}
