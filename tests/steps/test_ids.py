"""`id`: the encoding that docs/keys.md promises, from every kind of source."""

import csv
import io
import random
import uuid

import pytest

from tests.support.workspace import thorough

NAMESPACE = uuid.UUID("6f3c1b52-9d0e-4a77-b8c4-5e21a0d7f913")
PEOPLE = {"source": ["file", "in.csv"], "target": ["db", "t"], "id": {"column": "id", "from": ["first", "last"]}}


def id_of(*texts):
    name = ",".join("-" if text is None else f"{len(text.encode())}:{text}" for text in texts)
    return str(uuid.uuid5(NAMESPACE, name))


def ids(db, table="t"):
    return sorted(str(value) for (value,) in db.all(table, "id"))


def test_an_id_is_the_primary_key_and_upserts(db, work):
    work.write("in.csv", "first,last,born\nAda,Lovelace,1815\nAlan,Turing,1900\n")
    assert work.steps(PEOPLE).result("run")["rows_inserted"] == 2
    assert (db.primary_key("t"), list(db.types("t"))) == (["id"], ["id", "first", "last", "born"])
    assert ids(db) == sorted(["9638478e-0956-5287-97d7-c286ac446b32", id_of("Alan", "Turing")])
    work.write("in.csv", "first,last,born\nAda,Lovelace,1815\nAlan,Turing,1912\nGrace,Hopper,1906\n")
    result = work.result("run")
    assert (result["rows_inserted"], result["rows_updated"], result["sql"]) == (1, 1, [])
    work.cli("verify")


def test_no_two_rows_of_text_share_an_id(sqlite, work):
    chance = random.Random(8)
    pieces = ["", "-", ",", ":", "1", "0:", "1:a", "a", "A", " ", "é", "\N{GRINNING FACE}", "\n"]
    texts = [None, *("".join(chance.choices(pieces, k=chance.randint(1, 3))) for _ in range(300))]
    rows = {("Ada", None, ""), (None, None, None), *(tuple(chance.choices(texts, k=3)) for _ in range(2000))}
    sqlite.make("s", "a text, b text, c text", list(rows))
    work.steps({"source": ["sqlite", "s"], "target": ["sqlite", "t"], "id": {"from": ["a", "b", "c"]}}).cli("load")
    made = {tuple(row): made for made, *row in sqlite.rows("SELECT * FROM t")}
    assert made == {row: id_of(*row) for row in rows}
    assert made["Ada", None, ""] == "efce67a7-87dc-5999-85f8-72120ed5f26b"


# As a file has it, as PostgreSQL and MySQL declare it, and as an id spells it.
VALUES = [
    ("-7", "bigint", "int", "-7"),
    ("1.50", "numeric(12,4)", "decimal(5,2)", "1.5"),
    ("100.00", "numeric", "decimal(30,10)", "100"),
    ("0.00", "numeric(3,2)", "int", "0"),
    ("0.1", "real", "double", "0.1"),
    ("1.5e+21", "double precision", "double", "1500000000000000000000"),
    ("true", "boolean", "boolean", "1"),
    ("0001-01-31", "date", "date", "0001-01-31"),
    ("2026-01-31 00:00:00", "timestamp", "date", "2026-01-31"),
    ("9999-12-31 09:30:00.250", "timestamp", "datetime(3)", "9999-12-31 09:30:00.25"),
    ("2026-01-31 09:30:10+00:00", "timestamptz", "datetime", "2026-01-31 09:30:10"),
    ("09:30:00", "time", "time(3)", "09:30:00"),
    ("007", "char(5)", "varchar(5)", "007"),
    ("0b8f1f0e-3d55-4c1a-9a57-6d1c2f4e8a90", "uuid", "char(36)", "0b8f1f0e-3d55-4c1a-9a57-6d1c2f4e8a90"),
]


@pytest.mark.parametrize("target", ["sqlite", thorough("postgres"), thorough("mysql")])
def test_an_id_is_the_same_from_every_source_and_in_every_run(sqlite, postgres, mysql, work, target):
    names, written = [f"c{at}" for at in range(len(VALUES))], [value[0] for value in VALUES]
    work.write("s.csv", f"{','.join(names)}\n{','.join(written)}\n")
    postgres.make("s", ", ".join(f"{n} {v[1]}" for n, v in zip(names, VALUES, strict=True)), [written])
    plain = [text.removesuffix("+00:00").replace("true", "1") for text in written]
    mysql.make("s", ", ".join(f"{n} {v[2]}" for n, v in zip(names, VALUES, strict=True)), [plain])
    sources = {"file": "s.csv", "postgres": "s", "mysql": "s"}
    work.steps(*({"source": [*s], "target": [target, f"of_{s[0]}"], "id": {"from": names}} for s in sources.items()))
    work.cli("load")
    work.cli("load")  # now the file's types come from its table
    held = {"sqlite": sqlite, "postgres": postgres, "mysql": mysql}[target]
    assert {name: ids(held, f"of_{name}") for name in sources} == {
        name: [id_of(*(value[3] for value in VALUES))] for name in sources
    }


def test_an_id_takes_mapped_values_and_unmapped_columns(work):
    work.write("in.csv", "Name,version,raw,n\n ada ,1.10,\\x00FF,1\nada,1.1,\\x00ff,2\n")
    stt = {"name": {"f": ["trim()", "upper()"]}, "raw": {"t": "blob"}, "twice": {"c": "n * 2"}}
    key = {"column": "key", "from": ["name", "version", "raw", "twice"]}
    work.steps({"source": ["file", "in.csv"], "target": ["file", "out.csv"], "stt": stt, "id": key}).cli("run")
    assert [row["key"] for row in csv.DictReader(io.StringIO(work.read("out.csv")))] == [
        id_of("ADA", "1.10", "\\x00ff", "2"),
        id_of("ADA", "1.1", "\\x00ff", "4"),
    ]


def test_a_bad_value_is_blamed_on_its_column_and_can_be_retried(sqlite, work):
    work.connect(db=sqlite).write("in.csv", "first,last\nAda,Lovelace\nAlan,Kay\n")
    step = {**PEOPLE, "on_error": "reject", "sttappend": {"last": {"t": "varchar(3)"}}}
    work.steps(step).cli("run")
    assert [reject["column"] for reject in work.result("rejects")["rejects"]] == ["last"]
    work.steps({**step, "sttappend": {"last": {"t": "varchar(9)"}}}).cli("map")
    work.cli("rejects", "--retry")
    assert ids(sqlite) == sorted([id_of("Ada", "Lovelace"), id_of("Alan", "Kay")])


@pytest.mark.parametrize(
    ("keys", "code", "message"),
    [
        ({"id": ["first"]}, 2, '"id" must be an object'),
        ({"id": {"column": "id"}}, 2, '"id" needs "from"'),
        ({"primary_key": ["first"]}, 2, 'remove "primary_key"'),
        ({"merge": {"keys": ["first"]}}, 2, 'remove its "keys"'),
        ({"seq": ["ID"]}, 2, "would both fill"),
        ({"sttappend": {"id": {"s": "first"}}}, 2, "may give only a type"),
        ({"id": {"from": ["frist"]}}, 1, "did you mean 'first'?"),
        ({"id": {"column": "last", "from": ["first"]}}, 1, "would take the place of the source's column 'last'"),
        ({"id": {"from": "at"}, "sttappend": {"at": {"f": "now()"}}}, 1, "differs in every run"),
        ({"id": {"from": "first"}}, 1, "conflict"),
    ],
)
def test_a_wrong_id_is_explained(sqlite, work, keys, code, message):
    work.connect(db=sqlite).write("in.csv", "first,last\nAda,Lovelace\nAda,Byron\n")
    assert message in work.steps(PEOPLE | keys).fails("load", code=code)
    assert set(sqlite.tables()) <= {"_popetl_state"}


def test_stored_ids_never_change(work):
    """Users keep these. They are written out, so that no change to a helper can move them."""
    pinned = {
        "text": ("Zoë ", "10b963f9-33d1-5a0c-a62d-dc3e32f70e51"),
        "bigint": ("-9223372036854775808", "05ff1d24-7153-5026-99be-e4827ce41034"),
        "decimal": ("1234567890123456789.500", "8bfc4e86-0dae-5a5d-81b5-398a3324db86"),
        "double": ("1e-7", "d2f6ecef-fc4e-5c7f-88aa-b691363452d9"),
        "boolean": ("false", "ca564140-9bf1-5e26-ad69-6c89a23f6411"),
        "date": ("2026-01-31", "9645edfe-5f89-51c7-ac7b-341977539cc3"),
        "time": ("09:30:00.120", "eefe7a74-1932-50dc-bc1c-b05d59ea052e"),
        "timestamp": ("2026-01-31T09:30:00", "b8cd62d2-ad81-5f7f-a0fd-31e80f75c2d9"),
        "timestamptz": ("2026-01-31 02:00:00+02:00", "9645edfe-5f89-51c7-ac7b-341977539cc3"),
        "uuid": ("0B8F1F0E-3D55-4C1A-9A57-6D1C2F4E8A90", "5429c103-2f15-5db6-859c-dbfebee91383"),
        "blob": ("\\x00FF", "b01ed017-7ff7-5c08-9065-66ec9ab43407"),
        "int": ("", "5c7752c6-aee7-5600-b503-e419ddfea932"),
    }
    work.write("in.csv", f"{','.join(pinned)}\n{','.join(value for value, _ in pinned.values())}\n")
    typed = {"source": ["file", "in.csv"], "columns": {name: name for name in pinned}}
    work.steps(*({**typed, "target": ["file", f"{n}.csv"], "id": {"from": [n]}} for n in pinned)).cli("load")
    made = {name: next(csv.DictReader(io.StringIO(work.read(f"{name}.csv"))))["id"] for name in pinned}
    assert made == {name: stored for name, (_, stored) in pinned.items()}


def test_another_from_does_not_add_the_rows_again(sqlite, work):
    people = {**PEOPLE, "target": ["sqlite", "t"]}

    def made_from(*names):
        return {**people, "id": {"from": names}}

    work.write("in.csv", "first,last\nAda,Lovelace\n")
    work.steps(people).cli("load")
    assert "were made from [first, last]" in work.steps(made_from("last", "first")).cli("load", code=1).err
    assert ids(sqlite) == [id_of("Ada", "Lovelace")]

    work.write("in.csv", "given,last\nAda,Lovelace\n")
    renamed = {**made_from("given", "last"), "sttappend": {"first": {"s": "given"}}}
    work.steps(renamed).cli("load", "--full-refresh")
    work.write("more.csv", "first,last\nAlan,Turing\n")
    work.steps([renamed, {**made_from("last"), "source": ["file", "more.csv"]}]).cli("load")
    work.cli("load")
    assert ids(sqlite) == sorted([id_of("Ada", "Lovelace"), id_of("Turing")])

    sqlite.run("DELETE FROM t")
    work.steps({**renamed, "id": {"from": ["given"]}}).cli("load")
    assert ids(sqlite) == [id_of("Ada")]
