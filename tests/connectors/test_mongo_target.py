"""Writing collections, on a standalone server and on a replica set of one."""

import json
import os
import shutil
import signal
from contextlib import ExitStack, closing
from datetime import datetime
from decimal import Decimal

import pytest
from bson import Decimal128, Int64, ObjectId

from tests.support.gate import Gate
from tests.support.servers import server
from tests.support.systems.mongo import Mongo
from tests.support.systems.sqlite import Sqlite
from tests.support.workspace import eventually, public_data

_LISTENER = """
import os, time, pymongo.monitoring

class Listener(pymongo.monitoring.CommandListener):
    request = None

    def started(self, event):
        command = event.command
        if Listener.request is None and ({test}):
            Listener.request = event.request_id
            {before}

    def succeeded(self, event):
        if event.request_id == Listener.request:
            {after}

    def failed(self, event):
        pass

pymongo.monitoring.register(Listener())
"""
DIE = "os.kill(os.getpid(), 9)"


@pytest.fixture(scope="module")
def replica_set():
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.delenv("POPETL_TEST_MONGO_URL", raising=False)
        url = stack.enter_context(server("mongo", "--replSet=one", "--oplogSize=100"))
        patch.undo()
        admin = stack.enter_context(closing(Mongo(url)))
        admin.database.command("replSetInitiate")
        eventually(lambda: admin.database.command("hello")["isWritablePrimary"])
        yield admin


@pytest.fixture
def mongo(new_database, work):
    database = new_database("mongo")
    work.connect(db=database)
    return database


@pytest.fixture
def replicated(replica_set, work):
    with replica_set.scratch() as database:
        work.connect(db=database)
        yield database


@pytest.fixture(params=["mongo", "replicated"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr("popetl.connectors.mongo.lease.LEASE_SECONDS", 1.0)


def feed(work, text, **keys):
    work.write("in.csv", text)
    return work.steps({"source": ["file", "in.csv"], "target": ["db", "t"], **keys})


def held(db, table="t"):
    return list(db[table].find({}, {"_id": 0}).sort("id"))


def listened_to(work, test, *, before="pass", after="pass", code=0, flags=()):
    """Runs a load that does something at the first command that passes the test."""
    work.write("listener.py", _LISTENER.format(test=test, before=before, after=after))
    work.settings["functions"] = ["listener.py"]
    outcome = work.process("load", *flags, code=code)
    del work.settings["functions"]
    return outcome


def test_chinook_comes_back_with_its_types_and_keys(mongo, work, sqlite, tmp_path):
    with closing(Sqlite(f"sqlite:///{shutil.copy(public_data('chinook/Chinook_Sqlite.sqlite'), tmp_path)}")) as origin:
        tables = origin.tables()
        hops = [("origin", "db"), ("db", "sqlite")]
        steps = [{"source": [source, table], "target": [target, table]} for source, target in hops for table in tables]
        work.connect(origin=origin).steps(*steps).cli("load")
        for table in tables:
            assert sqlite.all(table) == origin.all(table)
            assert sqlite.primary_key(table) == origin.primary_key(table)
            assert sqlite.required(table) == origin.required(table)
    assert mongo["Invoice"].find_one({"InvoiceId": 1})["Total"] == Decimal128("1.98")


def test_a_type_that_bson_lacks_becomes_one_that_holds_it(mongo, work):
    row = f"18446744073709551615,{'9' * 38},2026-01-01 10:00:00.000001,2026-01-01 10:00:00.001,{'ab' * 12}"
    columns = {"a": "bigint unsigned", "b": "decimal(38,0)", "c": "datetime(6)", "d": "datetime", "e": "objectId"}
    assert (
        "c is timestamp(6), which becomes string" in feed(work, f"a,b,c,d,e\n{row}\n", columns=columns).cli("run").out
    )
    assert held(mongo) == [
        {
            "a": Decimal128("18446744073709551615"),
            "b": "9" * 38,
            "c": "2026-01-01 10:00:00.000001",
            "d": datetime(2026, 1, 1, 10, 0, 0, 1000),
            "e": ObjectId("ab" * 12),
        }
    ]


@pytest.mark.parametrize(
    ("spelling", "value", "message"),
    [
        ("datetime", "2026-01-01 10:00:00.0001", "has a finer fraction of a second"),
        ("decimal", "1" * 35, "has more digits than the 34"),
        ("objectId", "AB" * 12, "is not an ObjectId"),
        ("json", "[0." + "1" * 35 + "]", "holds a number or a name that BSON cannot keep"),
        ("bson", '{"$date": "2026-01-01T00:00:00.0001Z"}', "holds a number or a name that BSON cannot keep"),
        ("string", "x" * (16 << 20), "is larger than the 16 MiB"),
    ],
    ids=lambda value: value[:9],
)
def test_a_value_that_bson_cannot_hold_fails_by_name(mongo, work, spelling, value, message):
    error = feed(work, 'v\n"{}"\n'.format(value.replace('"', '""')), columns={"v": spelling}).fails("load")
    assert "line 2 of in.csv" in error
    assert message in error


def test_json_becomes_documents_with_every_digit(mongo, work):
    nested = {"$oid": "no id", "x.y": [9007199254740993, 1 << 64, 0.1]}
    text = json.dumps(nested)[:-2] + ", 0.12345678901234567890]}"
    feed(work, 'v\n"{}"\n'.format(text.replace('"', '""')), columns={"v": "json"}).cli("load")
    numbers = [Int64(9007199254740993), Decimal128(Decimal(1 << 64)), 0.1, Decimal128("0.12345678901234567890")]
    assert held(mongo) == [{"v": {"$oid": "no id", "x.y": numbers}}]


RULES = {"required": ["id"], "properties": {"id": {"bsonType": "int", "minimum": 1}, "v": {"bsonType": "string"}}}


@pytest.mark.parametrize("keys", [{}, {"merge": {"keys": ["id"]}}], ids=["replace", "merge"])
def test_the_collection_stays_the_users(db, work, keys):
    db.database.create_collection("t", validator={"$jsonSchema": RULES}, collation={"locale": "en", "strength": 2})
    db["t"].create_index("id", unique=True)
    db["t"].create_index("v", collation={"locale": "simple"}, sparse=True, hidden=True)
    db["t"].create_index([("v", "text")], collation={"locale": "simple"})
    db["t"].create_index("expires", expireAfterSeconds=60)
    db["t"].insert_one({"id": 1, "v": "old", "mine": [1]})
    db.database.create_collection("over_t", viewOn="t", collation={"locale": "en", "strength": 2})
    before = db["t"].options(), db["t"].index_information()

    feed(work, "id,v,new\n1,a,x\n2,,\n", **keys).cli("run")

    assert (db["t"].options(), db["t"].index_information(), db.staged()) == (*before, [])
    mine = {"mine": [1]} if keys else {}
    rows = [{"id": 1, "v": "a", "new": "x", **mine}, {"id": 2, "new": None}]
    assert held(db, "over_t") == rows
    error = feed(work, "id,v\n1,b\n3,c\n0,d\n", **keys).fails("load")
    assert (
        "the row with id=0" if keys else "line 4 of in.csv (id=0, v='d')"
    ) + " was refused: Document failed valid" in error
    assert "minimum" in error
    assert (held(db), db.staged()) == (rows, [])


def test_text_meets_the_object_ids_and_dates_that_are_there(mongo, work):
    key = ObjectId()
    mongo["t"].insert_one({"_id": key, "at": datetime(2026, 1, 1), "mine": 1})
    feed(work, f"_id,AT\n{key},2026-01-02 03:04:05\n", merge={}).cli("run")
    assert list(mongo["t"].find()) == [{"_id": key, "at": datetime(2026, 1, 2, 3, 4, 5), "mine": 1}]


def test_a_key_of_another_type_than_the_stored_ones_is_refused(mongo, work):
    mongo["t"].insert_one({"id": "10001", "v": "old"})
    feed(work, "id,v\n10001,new\n", merge={"keys": ["id"]})
    assert "as in id='10001'; declare its type" in work.fails("load")
    feed(work, "id,v\n10001,new\n", merge={"keys": ["id"]}, sttappend={"id": {"t": "string"}}).cli("load")
    assert held(mongo) == [{"id": "10001", "v": "new"}]


def test_version_1_of_the_state_and_of_an_unfinished_load_is_read(mongo, work):
    mongo.make("t", "id bigint, v text", [(1, "half done")])
    mongo["t"].insert_one({"_id": "added", "id": 9})
    (made,) = mongo.database.list_collections(filter={"name": "t"})
    journal = "_popetl_stage_e3b98a4da31a_0_undo"
    mongo[journal].insert_many(
        [
            {"_id": 0, "restore": {"_id": "deleted", "id": 2, "v": "old"}},
            {"_id": 1, "key": mongo["t"].find_one()["_id"], "before": {"v": "old"}, "after": {"v": None}},
            {"_id": 2, "remove": ["added"]},
        ]
    )
    position = {"source": "file:in.csv", "step": "", "column": "id", "value": "2", "digest_columns": []}
    pending = {"journal": journal, "collection": made["info"]["uuid"]}
    mongo["_popetl_state"].insert_many(
        [
            {"_id": "t", "version": 1, "owner": "dead", "state": "a", "pending": pending},
            {
                "_id": {"state": "a", "part": 0},
                "target": "t",
                "text": json.dumps({"positions": [position], "loads": []}),
            },
            {"_id": {"lock": "t"}, "version": 1, "owner": "dead", "renewed": datetime(2020, 1, 1)},
        ]
    )
    feed(work, "id,v\n1,new\n3,new\n", inc=["id"]).cli("load")
    assert (mongo.all("t"), mongo.staged()) == ([(1, "old"), (2, "old"), (3, "new")], [])


def test_evolving_keeps_the_users_rules(mongo, work):
    feed(work, "id\n1\n", mode="append").cli("run")
    validator = mongo["t"].options()["validator"]
    validator["$jsonSchema"]["properties"]["id"]["minimum"] = 1
    mongo.database.command("collMod", "t", validator={**validator, "id": {"$ne": 7}})
    feed(work, "id,v\n2,a\n", mode="append").cli("run")
    assert mongo.all("t") == [(1, None), (2, "a")]
    for refused in "07":
        assert "was refused" in feed(work, f"id,v\n{refused},a\n", mode="append").fails("load")


def test_a_newer_validator_and_a_view_are_refused(mongo, work):
    mongo.database.create_collection("t", validator={"$jsonSchema": {"title": "popetl columns, version 2"}})
    assert "version 2, from a newer popetl" in feed(work, "id\n1\n").fails("load")
    mongo.drop("t")
    mongo.database.create_collection("t", viewOn="s")
    assert "is a view" in work.fails("load")


def test_a_refused_change_undoes_those_before_it(db, work):
    old = [{"_id": n, "u": u, "x.y": n} for n, u in enumerate("abcd")]
    db["t"].insert_many(old)
    db["t"].create_index("u", unique=True)
    # One row goes, two take over a value from another, and the last new one repeats a value.
    text = "_id,u,x.y,new\n1,a,5,n\n2,b,5,n\n3,d,3,\n4,c,5,n\n5,d,5,n\n"
    assert "_id=5 was refused: E11000" in feed(work, text, merge={"delete_missing": True}).fails("load")
    assert list(db["t"].find().sort("_id")) == old
    # The document in the way of an insert is not the load's to remove.
    assert "_id=3 was refused" in feed(work, "_id,u\n9,x\n3,y\n").fails("load", "--append")
    assert (list(db["t"].find().sort("_id")), db.staged()) == (old, [])


def test_a_large_state_is_kept_in_parts(mongo, work, monkeypatch):
    monkeypatch.setattr("popetl.connectors.mongo.state._PART_CHARACTERS", 20)
    for count in (30, 31):
        feed(work, "id,day\n" + "".join(f"{n},1\n" for n in range(count)), inc=["day"]).cli("load")
    assert mongo.count("t") == 31
    assert len(mongo["_popetl_state"].distinct("_id.state")) == 1


OLD, NEW = "id,v\n1,old\n2,old\n", "id,v\n2,new\n3,new\n"
INSERT = "command.get('insert') == 't'"


@pytest.mark.parametrize(
    ("fixture", "moment", "seen"),
    [
        ("mongo", {"test": INSERT, "after": DIE}, [(2, "new"), (3, "new")]),
        ("replicated", {"test": "'commitTransaction' in command", "before": DIE}, [(1, "old"), (2, "old")]),
    ],
    ids=["journal", "transaction"],
)
def test_the_next_run_undoes_a_killed_merge(request, work, short_lease, fixture, moment, seen):
    db, merge = request.getfixturevalue(fixture), {"keys": ["id"], "delete_missing": True}
    if db.database.command("hello").get("setName") and fixture == "mongo":
        pytest.skip("POPETL_TEST_MONGO_URL names a replica set")
    feed(work, OLD, merge=merge).cli("load")
    listened_to(feed(work, NEW, merge=merge), **moment, code=-9)
    assert db.all("t") == seen
    if fixture == "mongo":
        db["t"].update_one({"id": 2}, {"$set": {"mine": 1}})
    assert feed(work, "id,v\n4,last\n", merge={"keys": ["id"]}).result("load")["seconds"] < 30
    assert (db.all("t"), db.staged()) == ([(1, "old"), (2, "old"), (4, "last")], [])
    assert fixture != "mongo" or db["t"].find_one({"id": 2})["mine"] == 1


@pytest.mark.parametrize("moment", ["before", "after"])
def test_the_position_counts_once_the_rename_has_happened(mongo, work, short_lease, moment):
    feed(work, "id\n1\n", inc=["id"]).cli("load")
    feed(work, "id\n2\n3\n", inc=["id"])
    listened_to(work, "'renameCollection' in command", **{moment: DIE}, code=-9, flags=["--full-refresh"])
    assert mongo.all("t") == ([(1,)] if moment == "before" else [(2,), (3,)])
    work.cli("load")
    assert (mongo.all("t"), mongo.staged()) == ([(1,)] * (moment == "before") + [(2,), (3,)], [])


def test_a_load_that_outlasts_a_transaction_goes_on_under_a_journal(replicated, work):
    feed(work, OLD, merge={"keys": ["id"]}, seq=["n"]).cli("load")
    feed(work, NEW, merge={"keys": ["id"]}, seq=["n"])
    replicated.connection.admin.command("setParameter", transactionLifetimeLimitSeconds=1)
    try:
        outcome = listened_to(work, "command.get('update') == 't'", after="time.sleep(3)")
    finally:
        replicated.connection.admin.command("setParameter", transactionLifetimeLimitSeconds=60)
    assert "trying again" not in outcome.err
    assert (replicated.all("t"), replicated.staged()) == ([(1, 1, "old"), (2, 2, "new"), (3, 3, "new")], [])


def test_a_holder_that_wakes_after_losing_its_lock_adds_nothing_twice(mongo, work, short_lease):
    gate = Gate(work)
    feed(work, "id\n1\n", inc=["id"], sttappend={"id": {"t": "long", "f": "gate(2)"}}).cli("load")
    work.write("in.csv", "id\n1\n2\n")
    gate.close()
    run = work.spawn("load")
    gate.reached()
    run.send_signal(signal.SIGSTOP)
    os.waitpid(run.pid, os.WUNTRACED)  # only then has every thread stopped
    gate.open()
    work.cli("load", "--wait", 30)
    run.send_signal(signal.SIGCONT)
    assert "another took its lock" in work.finish(run).err
    assert (mongo.all("t"), mongo.staged()) == ([(1,), (2,)], [])


def test_the_role_read_write_is_enough(work, monkeypatch):
    monkeypatch.delenv("POPETL_TEST_MONGO_URL", raising=False)
    with server("mongo", "--auth") as url, closing(Mongo(url)) as first:
        first.database.command("createUser", "root", pwd="root", roles=["root"])
        with closing(Mongo(first.url_for("root", "root"))) as admin:
            shop = admin.connection["shop"]
            for role in ("read", "readWrite"):
                shop.command("createUser", role, pwd="p@ss/w:rd%CANARY", roles=[role])
            reader, writer = (admin.url_for(role, "p@ss/w:rd%CANARY")[:-5] + "shop" for role in ("read", "readWrite"))
            feed(work.connect(db=writer), "id,u\n1,a\n2,b\n", primary_key=["u"]).cli("run")
            error = feed(work, "id,u\n1,c\n3,b\n", merge={"keys": ["id"]}).fails("load")
            assert "id=3 was refused" in error
            assert [document["u"] for document in shop["t"].find()] == ["a", "b"]
            assert "not authorized" in work.connect(db=reader).fails("load")
            work.steps({"source": ["db", "t"], "target": ["file", "out.csv"]}).cli("load")
            assert work.read("out.csv") == "id,u\n1,a\n2,b\n"
