"""Collections that an application wrote: no validator, and any shape."""

import json
import random
import signal
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from bson import Binary, Code, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp, json_util
from bson.datetime_ms import DatetimeMS
from bson.raw_bson import RawBSONDocument
from pyarrow import parquet

from tests.support.gate import Gate
from tests.support.servers import free_port
from tests.support.workspace import eventually

OID = ObjectId("0123456789abcdef01234567")
MIXED_IDS = [1, "1", OID, {"k": 1}]


@pytest.fixture
def mongo(new_database, work):
    database = new_database("mongo")
    work.connect(mongo=database)
    return database


def copied(work, source=("mongo", "s"), **keys):
    """The source's rows, by way of a Parquet file."""
    work.steps({"source": source, "target": ["file", "out.parquet"], **keys}).cli("load")
    return parquet.read_table(work.folder / "out.parquet").to_pylist()


def test_a_field_or_a_type_that_only_the_last_document_has_is_found(mongo, work, postgres):
    documents = [{"_id": n, "n": n, "big": 1, "list": 1, "void": None} for n in range(2500)]
    mongo["s"].insert_many([*documents, {"_id": 2500, "n": 2.5, "big": Int64(1 << 60), "list": [1], "late": "here"}])
    work.steps({"source": ["mongo", "s"], "target": ["postgres", "t"]}).cli("run")
    types = {
        "_id": "integer",
        "n": "double precision",
        "big": "bigint",
        "list": "jsonb",
        "void": "text",
        "late": "text",
    }
    assert (postgres.types("t"), postgres.primary_key("t")) == (types, ["_id"])
    rows = postgres.all("t", "_id, n, big, list, late")
    assert rows == [*((n, n, 1, 1, None) for n in range(2500)), (2500, 2.5, 1 << 60, [1], "here")]
    assert work.result("map")["sql"] == []


def test_mixed_values_stay_distinct(mongo, work, postgres):
    columns = {
        "number": [Int64(9007199254740993), 0.1, Decimal128("1.10"), -3, None],
        "any": [1, "1", True, datetime(2026, 1, 2, 3, 4, 5, 289000), None],
        "bytes": [b"a" * 16, Binary(b"a" * 16, 3), Binary(b"a" * 16, 4), b"", None],
    }
    mongo["s"].insert_many({"_id": n, **{name: values[n] for name, values in columns.items()}} for n in range(5))
    work.steps({"source": ["mongo", "s"], "target": ["postgres", "t"]}).cli("load")
    _, numbers, anything, binaries = zip(*postgres.all("t", '_id, number, "any", bytes'), strict=True)
    assert numbers == (9007199254740993, Decimal("0.1"), Decimal("1.10"), -3, None)
    assert json.dumps(anything) == '[1, "1", true, {"$date": "2026-01-02T03:04:05.289Z"}, null]'
    assert [value and value["$binary"]["subType"] for value in binaries] == ["00", "03", "04", "00", None]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mongo"])
def test_ids_of_four_types_merge_as_four_rows(mongo, work, new_database, kind):
    mongo["s"].insert_many({"_id": key, "v": "old"} for key in MIXED_IDS)
    target = new_database(kind)
    step = {"source": ["mongo", "s"], "target": ["db", "t"], "merge": {"keys": ["_id"]}}
    work.connect(db=target).steps({**step, "sttappend": {"v": {"f": "upper()"}}}).cli("run")
    mongo["s"].update_one({"_id": "1"}, {"$set": {"v": "new"}})
    result = work.result("run")
    assert (result["rows_inserted"], result["rows_updated"]) == (0, 1)
    rows = target.select("t", "_id, v")
    assert sorted(v for _, v in rows) == ["NEW", "OLD", "OLD", "OLD"]
    assert [key for key, v in rows if v == "NEW"] == ['"1"' if kind == "sqlite" else "1"]
    assert kind != "mongo" or [key for key, _ in rows] == MIXED_IDS


NESTED = {
    "long": Int64(9007199254740993),
    "whole": 1.0,
    "exact": Decimal128("1.10"),
    "nan": float("nan"),
    "id": OID,
    "at": datetime(2026, 1, 2, 3, 4, 5, 289000),
    "far": DatetimeMS(1 << 60),
    "odd": [Regex("a.", "i"), Timestamp(1, 2), Code("f()"), Code("g()", {"x": 1}), MinKey(), MaxKey(), b"\0", None],
    "text": 'é"\n\0',
    "x.y": {},
}


def test_nested_values_become_exact_json_and_come_back(mongo, work):
    mongo["s"].insert_many([{"_id": 1, "v": NESTED}, {"_id": 2, "v": [1, 2.5, "x", Code("f()")]}])
    first, second = (row["v"] for row in copied(work))
    assert first.startswith(
        '{"long":9007199254740993,"whole":1.0,"exact":{"$numberDecimal":"1.10"},"nan":{"$numberDouble":"NaN"},'
    )
    assert second == '[1,2.5,"x",{"$code":"f()"}]'
    work.steps({"source": ["file", "out.parquet"], "target": ["mongo", "t"], "sttappend": {"v": {"t": "bson"}}})
    work.cli("load")
    assert _bytes(mongo, "t") == _bytes(mongo, "s")


def _bytes(mongo, name):
    return b"".join(mongo[name].find_raw_batches())


@pytest.mark.parametrize("keys", [{}, {"merge": {}}])
def test_a_plain_copy_keeps_each_document_as_it_is(mongo, work, keys):
    mongo["s"].insert_many([{"_id": 1, "a": None, "b": Int64(1)}, {"_id": "x", "b": 2, "c": NESTED}, {"_id": OID}])
    work.steps({"source": ["mongo", "s"], "target": ["mongo", "t"], **keys}).cli("run")
    assert _bytes(mongo, "t") == _bytes(mongo, "s")


@pytest.mark.parametrize("reading", ["", "&readPreference=primaryPreferred"])
def test_documents_of_random_shapes_are_read_as_the_driver_reads_them(mongo, work, reading):
    chance = random.Random(7)
    makers = {
        "a": lambda: chance.randrange(-9, 9),
        "ab": lambda: "é" * chance.randrange(4),
        "a_name_past_one_word": chance.random,
        "a_name_past_one_word_too": lambda: chance.random() < 0.5,
        "$odd.name": lambda: chance.randbytes(chance.randrange(20)),
        "価格": lambda: Int64(chance.getrandbits(62)),
        "at": lambda: datetime.fromtimestamp(chance.randrange(1 << 31), UTC),
        "uuid": lambda: uuid.UUID(int=chance.getrandbits(128)),
        "exact": lambda: Decimal(chance.randrange(-(10**20), 10**20)).scaleb(-chance.randrange(45)),
        "regex": lambda: Regex("x" * chance.randrange(3)),
    }
    stored = {"uuid": Binary.from_uuid, "exact": Decimal128}
    read = {"exact": Decimal, "regex": json_util.loads}
    documents = []
    for n in range(1500):
        names = chance.sample(list(makers), chance.randrange(len(makers)))
        documents.append({"_id": n, **{name: makers[name]() if chance.random() < 0.9 else None for name in names}})
    mongo["s"].insert_many(_changed(document, stored) for document in documents)
    work.connect(mongo=mongo.url + ("" if "?" in mongo.url else "?w=1") + reading)
    rows = [_changed(row, read) for row in copied(work)]
    assert rows == [dict.fromkeys(makers) | document for document in documents]


def _changed(fields, functions):
    return {k: functions[k](v) if k in functions and v is not None else v for k, v in fields.items()}


def test_flatten_makes_columns_of_fields_that_are_always_objects(mongo, work):
    first = {"_id": {"k": 1}, "a": {"b": {"c": 1}, "list": [1]}, "either": {"x": 1}, "empty": {}}
    mongo["s"].insert_many([first, {"_id": {"k": 2}, "a": None, "either": 5}, {"_id": {"k": 3}, "a": {"late": "x"}}])
    source = {"connection": "mongo", "object": "s", "flatten": True}
    nothing = dict.fromkeys(["a_b_c", "a_late", "a_list", "either", "empty"])
    assert copied(work, source) == [
        {**nothing, "_id": '{"k":1}', "a_b_c": 1, "a_list": "[1]", "either": '{"x":1}', "empty": "{}"},
        {**nothing, "_id": '{"k":2}', "either": "5"},
        {**nothing, "_id": '{"k":3}', "a_late": "x"},
    ]
    mongo["s"].insert_one({"_id": {"k": 4}, "a_late": "y"})
    assert "would both be the column 'a_late'" in work.fails("load")
    step = {"source": {**source, "flatten": "."}, "target": ["file", "c.csv"], "mapping": {"c": "a.b.c"}}
    work.steps({**step, "inc": ["a.b.c", 1]}).cli("load")
    assert work.read("c.csv").split("\n")[:2] == ["c", "1"]


def test_a_collation_hides_no_field(mongo, work):
    mongo.database.create_collection("s", collation={"locale": "en", "strength": 1})
    mongo["s"].insert_many([{"_id": 1, "name": "a"}, {"_id": 2, "Name": "b"}])
    assert copied(work) == [{"_id": 1, "name": "a", "Name": None}, {"_id": 2, "name": None, "Name": "b"}]


@pytest.mark.parametrize("change", [{"late": "x"}, {"n": 0.5}])
def test_a_document_that_changes_after_the_survey_loses_nothing(mongo, work, sqlite, change):
    gate = Gate(work)
    # Each year of a view is a query of its own, so the last has not begun while the first is held.
    mongo["s"].insert_many({"_id": n, "n": n, "day": datetime(2000 + n, 1, 1)} for n in (1, 2, 3))
    mongo.database.create_collection("v", viewOn="s")
    step = {"source": ["mongo", "v"], "target": ["sqlite", "t"], "sttappend": {"_id": {"f": "gate(1)"}}}
    work.steps({**step, "partition": {"column": "day", "agg": "y"}})
    gate.close()
    run = work.spawn("load", "--processes", 1)
    gate.reached()
    mongo["s"].update_one({"_id": 3}, {"$set": change})
    gate.open()
    assert "changed while it was read" in work.finish(run).err
    ((name, value),) = change.items()
    assert sqlite.value(f"SELECT {name} FROM t WHERE _id = 3") == value
    assert sqlite.count("t") == 3


def test_where_is_a_filter_in_extended_json(mongo, work):
    days = [datetime(2026, 1, 1, 0, 0, 0, 288000), datetime(2026, 1, 1, 0, 0, 0, 289000)]
    mongo["s"].insert_many({"_id": n, "at": days[n > 0], "w": word} for n, word in enumerate(["ab", "ab", "ac", "b"]))
    work.settings["params"] = {"since": "2026-01-01T00:00:00.289Z"}
    where = {"at": {"$gte": {"$date": "${since}"}}, "w": {"$regex": "^a", "$ne": "ac"}}
    assert [row["_id"] for row in copied(work, ["mongo", "s", where])] == [1]
    for wrong, message in [({"w": {"$nope": 1}}, "$nope"), ({"_id": {"$oid": "x"}}, "not valid Extended JSON")]:
        assert message in work.steps({"source": ["mongo", "s", wrong], "target": ["file", "x.csv"]}).fails("load")


@pytest.mark.parametrize(
    "values",
    [
        [ObjectId(f"{n:024x}") for n in range(3)],
        [Int64(9007199254740992), Int64(9007199254740993), Int64(9007199254740994)],
        [Decimal128("0.1"), 0.1, Int64(1)],
        [0.1, float("nan"), 0.30000000000000004],
        [None, "a", "b"],
    ],
    ids=["objectId", "long", "mixed", "double", "string"],
)
def test_inc_loads_each_document_once(mongo, work, sqlite, values):
    sqlite.make("t", "_id integer, at text")
    work.steps({"source": ["mongo", "s"], "target": ["sqlite", "t"], "inc": ["at"]})
    for n, value in enumerate(values + values[-1:]):
        mongo["s"].insert_one({"_id": n, "at": value})
        assert [work.result("load")["rows_read"] for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("at", "lookback", "reached"),
    [(int, None, 500), (int, 3, 496), (lambda n: datetime(2020, 1, 1) + timedelta(n), "3d", 496)],
    ids=["plain", "number", "time"],
)
def test_inc_costs_what_the_new_documents_cost(mongo, work, sqlite, at, lookback, reached):
    mongo["s"].create_index("m.at")
    mongo["s"].insert_one({"_id": 0, "m": {"at": at(0), "early": 1.5}, "mixed": 1})
    mongo["s"].insert_many({"_id": n, "m": {"at": at(n)}, "mixed": "1"} for n in range(1, 500))
    inc = {"column": "m_at"} | ({"lookback": lookback} if lookback else {})
    source = {"connection": "mongo", "object": "s", "flatten": True}
    work.steps({"source": source, "target": ["sqlite", "t"], "inc": inc}).cli("run")
    mongo["s"].replace_one({"_id": reached}, {"m": {"at": at(reached), "late": "x"}, "mixed": "1"}, upsert=True)
    mongo["s"].insert_one({"_id": 501, "undated": True})
    mongo.database.command("profile", 2)
    work.cli("run")
    mongo.database.command("profile", 0)
    queries = mongo["system.profile"].find({}, ["docsExamined"])
    assert 0 < sum(query.get("docsExamined", 0) for query in queries) < 100
    rows = {key: rest for key, *rest in sqlite.all("t", "_id, m_early, mixed, m_late, undated")}
    assert (rows[0], rows[reached], rows[501]) == ([1.5, "1", None, None], [None, '"1"', "x", None], [None] * 3 + [1])
    assert len(rows) == mongo.count("s")


def test_a_mixed_field_stays_json_when_only_strings_are_left(mongo, work, postgres):
    mongo["s"].insert_many({"_id": key, "v": "old"} for key in (1, "1"))
    work.steps({"source": ["mongo", "s"], "target": ["postgres", "t"], "merge": {}}).cli("run")
    mongo["s"].delete_one({"_id": 1})
    mongo.update("s", "v", "new")
    work.cli("run")
    assert sorted(postgres.select("t", "v, _id")) == [("new", "1"), ("old", 1)]


def test_a_text_key_that_becomes_mixed_doubles_no_row(mongo, work, postgres):
    mongo["s"].insert_one({"_id": "a"})
    work.steps({"source": ["mongo", "s"], "target": ["postgres", "t"], "merge": {}}).cli("run")
    mongo["s"].insert_one({"_id": 1})
    assert "'_id' mixes int and string" in work.fails("load")
    assert postgres.all("t") == [("a",)]
    step = {"source": ["mongo", "s"], "target": ["postgres", "t"], "merge": {}, "on_change": "archive"}
    work.steps({**step, "sttappend": {"_id": {"t": "jsonb"}}}).cli("run")
    assert set(postgres.select("t", "_id")) == {("a",), (1,)}


def test_inc_refuses_a_field_of_mixed_types(mongo, work):
    mongo["s"].insert_many([{"at": 1}, {"at": "2"}])
    work.steps({"source": ["mongo", "s"], "target": ["file", "t.csv"], "inc": ["at"]})
    assert "'at' is bson" in work.fails("load")


def test_slices_of_mixed_ids_give_each_document_once(mongo, work, small_slices):
    keys = [*range(20), *map(str, range(20)), *(ObjectId() for _ in range(20)), {"k": 1}, None]
    mongo["s"].insert_many({"_id": key, "n": n} for n, key in enumerate(keys))
    work.steps({"source": ["mongo", "s"], "target": ["file", "n.csv"], "mapping": {"n": "n"}})
    work.cli("load", "--processes", 2)
    assert sorted(map(int, work.read("n.csv").split()[1:])) == list(range(len(keys)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (b"\x02v\0\x02\0\0\0\xff\0", "column 'v', the row with _id=7: the value '\\\\xff' is not UTF-8"),
        (b"\x08v\0\x01\x08v\0\0", "column 'v', the row with _id=7: the document has that field twice"),
        (
            b"\x03v\0\x0d\0\0\0\x08k\0\x01\x08k\0\0\0",
            "_id=7: the value cannot be read: an object has the field 'k' twice",
        ),
        (b"\x09v\0" + (1 << 60).to_bytes(8, "little"), "column 'v', the row with _id=7: the value"),
    ],
    ids=["text", "twice", "twice within", "date"],
)
def test_what_cannot_be_read_is_named(mongo, work, postgres, fields, message):
    body = b"\x10_id\0\x07\0\0\0" + fields + b"\0"
    mongo["s"].insert_one(RawBSONDocument((len(body) + 4).to_bytes(4, "little") + body))
    assert message in work.steps({"source": ["mongo", "s"], "target": ["postgres", "t"]}).fails("load")


def test_memory_is_flat(mongo, work):
    work.steps({"source": ["mongo", "s"], "target": ["file", "out.csv"], "stt": {"v": {"f": "left(1)"}}})
    mongo["one"].insert_one({"v": "x" * (1 << 20), "n": list(range(350))})
    mongo.database.create_collection("s", viewOn="one", pipeline=[{"$unwind": "$n"}])
    assert work.peak_mib("load", "--processes", 1) < 350


def test_ctrl_c_ends_a_long_survey(mongo, work):
    mongo["s"].insert_many({"n": n} for n in range(500))
    slow = {"$expr": {"$function": {"body": "function() { sleep(1000); return true }", "args": [], "lang": "js"}}}
    run = work.steps({"source": ["mongo", "s", slow], "target": ["file", "out.csv"]}).spawn("load")
    surveys = [{"$currentOp": {}}, {"$match": {"ns": f"{mongo.name}.s", "command.find": "s"}}]
    eventually(lambda: list(mongo.connection.admin.aggregate(surveys)))
    run.send_signal(signal.SIGINT)
    work.finish(run, 130)
    eventually(lambda: not list(mongo.connection.admin.aggregate(surveys)), 10)


def test_mistakes_are_explained(mongo, work):
    mongo["orders"].insert_one({})
    step = {"source": ["mongo", "order"], "target": ["file", "out.csv"]}
    assert "did you mean 'orders'?" in work.steps(step).fails("load")
    assert "runs no SQL" in work.fails("exec", "mongo", "SELECT 1", code=2)
    assert '"flatten" is true' in work.connect(mongo={"url": mongo.url, "flatten": 1}).fails("load", code=2)
    assert "flaten" in work.connect(mongo={"url": mongo.url, "flaten": True}).fails("load")
    said = work.connect(mongo=mongo.url_for("nobody", "CANARY")).cli("load", "-v", code=1).text
    assert "cannot connect to 'mongo': Authentication failed" in said
    assert "CANARY" not in said
    assert "names no database" in work.connect(mongo=mongo.url.rpartition("/")[0]).fails("load")
    work.connect(mongo=f"mongodb://127.0.0.1:{free_port()}/x?serverSelectionTimeoutMS=100")
    assert "cannot connect to 'mongo'" in work.fails("load")


@pytest.mark.parametrize(("most_bytes", "reads"), [(1 << 20, 1), (100, 2)])
def test_surveyed_documents_are_read_again_only_if_they_are_many(mongo, work, sqlite, monkeypatch, most_bytes, reads):
    monkeypatch.setattr("popetl.connectors.mongo.surveyed.MOST_BYTES", most_bytes)
    mongo["s"].insert_many({"_id": n, "v": str(n)} for n in range(50))
    mongo.database.command("profile", 2)
    work.steps({"source": ["mongo", "s"], "target": ["sqlite", "t"]}).cli("load")
    assert mongo["system.profile"].count_documents({"command.find": "s"}) == reads
    assert sqlite.all("t") == [(n, str(n)) for n in range(50)]


@pytest.mark.parametrize(
    "keys", [{"merge": {"keys": ["_id"]}}, {"merge": ["t", ["n"]], "target": ["sqlite", "landing"]}, {"inc": ["n"]}, {}]
)
def test_an_empty_collection_makes_no_table_from_guesses(mongo, sqlite, work, keys):
    mongo["s"].database.create_collection("s")
    step = {"source": ["mongo", "s"], "target": ["sqlite", "t"], **keys}
    for command in ("run", "load"):
        assert "is not made yet" in work.steps(step).cli(command).err
    work.cli("verify")
    assert "no rows" in work.steps({**step, "checks": {"min_rows": 1}}).fails("load")
    assert sqlite.tables() == []
    mongo["s"].insert_one({"_id": 1, "n": 2})
    work.steps(step).cli("run")
    assert sqlite.all("t") == [(1, 2)]
    mongo["s"].delete_many({})
    work.cli("run")
    assert sqlite.count("t") == bool(keys)
