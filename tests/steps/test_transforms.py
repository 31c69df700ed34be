"""Users' functions between a source and its mapping."""

import os
import shutil
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from textwrap import dedent

import pytest

import popetl
from tests.support.systems.sqlite import Sqlite
from tests.support.workspace import ROOT, thorough

IMPORTS = """from datetime import *
from decimal import Decimal
from typing import *

import pyarrow as pa
import pyarrow.compute as pc

import popetl
from popetl import transform
"""
HALVE = """
    @transform(outputs=["half"])
    def f(n: int) -> int:
        return 12 // n
"""
HALVE_BATCH = """
    @transform(batch=True)
    def f(batch):
        batch = batch.append_column("half", pc.divide(12, batch["n"]))
        return batch.filter(pc.greater(batch["id"], 0))
"""
IDENTITY = """
    @transform(batch=True)
    def f(batch):
        return batch
"""


def step(work, code, lines=None, transform="steps.py:f", source=("file", "in.csv"), to="sqlite", **keys):
    work.write("steps.py", IMPORTS + dedent(code))
    if lines:
        work.write("in.csv", "\n".join([*lines.split(), ""]))
    return work.steps({"source": source, "target": [to, "t"], "transform": transform, **keys})


def failure(work, **options):
    """Through the API, as the command line's helper takes any traceback for popetl's."""
    work.cli("validate")
    with pytest.raises(popetl.RunFailed) as failed:
        popetl.Project(work.folder, **options).load()
    return str(failed.value)


def result(work, command="load", **options):
    work.cli("validate")
    (only,) = getattr(popetl.Project(work.folder), command)(**options).steps
    return only


def test_the_lab_example(tmp_path):
    folder = shutil.copytree(ROOT / "examples/lab", tmp_path / "lab", ignore=shutil.ignore_patterns("*.db", ".popetl"))
    project = popetl.Project(folder)
    joined = "SELECT first_name, last_name, number, fahrenheit FROM measurements m JOIN people p ON p.id = m.person_id"

    def assert_inserts(count):
        assert project.run().steps[1].rows_inserted == count
        assert project.status(targets="measurements")[0].rows_inserted == count
        files = {path.stem: float(path.read_text()[6:]) for path in (folder / "data/measurements").iterdir()}
        with closing(Sqlite(f"sqlite:///{folder}/lab.db")) as lab:
            assert {"{}_{}_{}".format(*row): row[3] for row in lab.rows(joined)} == files
            assert lab.count("measurements") == len(files)
            assert [key[2:5] for key in lab.rows("PRAGMA foreign_key_list(measurements)")] == [
                ("people", "person_id", "id")
            ]

    assert_inserts(30)
    assert_inserts(0)
    (folder / "data/measurements/Ida_Ivy_4.txt").write_text("T (F): 98.6")
    assert_inserts(1)
    project.verify()


def test_outputs_are_columns_like_any_other(work, db):
    code = """
        import tariffs

        @transform(inputs=["Raw Line"], outputs=["code", "day", "price"])
        def parse(line: str) -> Tuple[str, date, Optional[Decimal]]:
            if line.startswith("#"):
                raise popetl.Skip
            code, day, price = line.split("|")
            return code, datetime.strptime(day, "%d/%m/%Y").date(), Decimal(price) if price else None

        @transform(outputs=["N"])
        def scale(code, *, n: int, factor=tariffs.FACTOR) -> int:
            return popetl.Skip if code == "x" else n * factor
    """
    work.write("tariffs.py", "FACTOR = 10")
    work.write("in.csv", "n,Raw Line\n1,007|31/01/2026|1.50\n2,#\n3,b|01/02/2026|\n4,x|01/02/2026|1\n5,left out\n")
    stt = {"code": {"t": "varchar(5)"}, "day": {}, "n": {}, "twice": {"c": "price * 2", "t": "decimal(6,2)"}}
    keys = {"stt": stt, "merge": {"keys": ["code"]}, "checks": {"not_null": ["day"]}, "to": "db"}
    step(work, code, None, ["steps.py:parse", "steps.py:scale"], ("file", "in.csv", "n < 5"), **keys).verifies = True
    loaded = work.result("run")
    assert (loaded["rows_read"], loaded["rows_inserted"], loaded["rows_rejected"]) == (4, 2, 0)
    rows = [(code, str(day), n, twice and float(twice)) for code, day, n, twice in db.all("t")]
    assert rows == [("007", "2026-01-31", 10, 3), ("b", "2026-02-01", 30, None)]

    work.write("tariffs.py", "FACTOR = 11")
    assert work.result("verify", code=1)["rows_changed"] == 2


def test_a_table_keeps_its_key_and_is_not_passed_through(work, postgres):
    at = datetime(2026, 1, 1, 12, tzinfo=UTC)
    postgres.make(
        "s", "id int PRIMARY KEY, at timestamptz, n numeric(30,2)", [(1, at, Decimal("1.50")), (2, at, 10**25)]
    )
    code = """
        @transform(outputs=[])
        def f(at: datetime, n) -> None:
            assert at.utcoffset() == timedelta(0) and type(n) is Decimal
            if n == Decimal("1.5"):
                raise popetl.Skip("small")
    """
    step(work, code, source=("postgres", "s"), to="postgres", merge={}).verifies = True
    work.cli("load")
    postgres.run("UPDATE s SET n = 7 WHERE id = 2")
    assert work.result("load")["rows_updated"] == 1
    assert postgres.all("t") == [(2, at, 7)]

    postgres.run("DELETE FROM t", "INSERT INTO t SELECT * FROM s")
    assert step(work, code, source=("postgres", "s"), to="postgres").result("verify", code=1)["rows_extra"] == 1


def test_a_files_columns_follow_the_annotations(work, sqlite):
    code = """
        @transform(outputs=["seen"])
        def f(a: str, b: float, c: date, d, e: Any) -> str:
            return repr((a, b, c.day, d, e))
    """
    step(work, code, "a;b;c;d;e 31.01.2026;1,5;31.01.2026;2,25;007 31.01.2026;2;13.02.2026;;008", stt={"seen": {}})
    work.cli("load")
    assert sqlite.all("t") == [
        ("('31.01.2026', 1.5, 31, Decimal('2.25'), '007')",),
        ("('31.01.2026', 2.0, 13, None, '008')",),
    ]


@pytest.mark.parametrize(
    ("annotation", "value", "complaint"),
    [
        ("int", "1.5", "return 1.5, which is a float, not an int"),
        ("datetime", "datetime(2026, 1, 1, tzinfo=UTC)", "with a time zone"),
        ("tuple[int]", "5", "return 5, which is not a tuple of 1"),
    ],
)
def test_a_result_is_never_cast(work, sqlite, annotation, value, complaint):
    code = f"@transform(outputs=['out'])\ndef f(id) -> {annotation}:\n    return popetl.Skip if id < 20 else {value}"
    error = step(work, code, "id " + " ".join(map(str, range(21)))).fails("load")
    assert "line 22 of in.csv (id=20)" in error and complaint in error
    assert sqlite.rows("SELECT name FROM sqlite_master WHERE name = 't'") == []


@pytest.mark.parametrize("code", [HALVE, HALVE_BATCH], ids=["rows", "batches"])
def test_an_exception_shows_the_row_and_only_the_users_frames(work, sqlite, code):
    step(work, code, "id,n 1,1").cli("load")
    error = failure(step(work, code, "id,n " + " ".join(f"{i},{int(i != 77)}" for i in range(1, 100))))
    assert "line 78 of in.csv" in error and "n=0" in error and 'steps.py", line' in error and "12" in error
    assert str(ROOT / "popetl") not in error
    assert sqlite.all("t") == [(1, 1, 12)]


@pytest.mark.parametrize("code", [HALVE, HALVE_BATCH], ids=["rows", "batches"])
def test_a_retry_runs_the_mended_code_on_the_sources_row(work, sqlite, code):
    """Row 2 raises, and row 3 does not fit. Both lie at the position, which each load reads again."""
    keys = {"on_error": "reject", "inc": ["day"]}
    stt = {"id": {}, "half": {"t": "varchar(1)"}}
    step(work, code, "id,n,day 1,2,1 2,0,2 3,1,2 4,3,2", stt=stt, **keys)
    assert (result(work).rows_rejected, result(work).rows_read) == (2, 0)
    kept = {reject["row"]["id"]: reject for reject in result(work, "rejects").rejects}
    assert {i: (reject["place"], reject["row"]["n"]) for i, reject in kept.items()} == {
        "2": ("line 3 of in.csv", "0"),
        "3": ("line 4 of in.csv", "1"),
    }
    assert "Traceback" in kept["2"]["reason"] and "longer than" in kept["3"]["reason"]

    step(work, code.replace("12 // n", "n + 5").replace("divide(12,", "add(5,"), stt=stt, **keys)
    assert result(work, "rejects", retry=True).rejects == []
    assert result(work).rows_read == 0
    assert sqlite.all("t") == [(1, "6"), (2, "5"), (3, "6"), (4, "4")]


def test_a_retry_neither_transforms_twice_nor_undoes_a_later_load(work, sqlite):
    code = "@transform(outputs=['n'])\ndef f(n: int) -> int:\n    return 12 // n"
    sqlite.make("t", "id int PRIMARY KEY, n int CHECK (n < 10)")
    keys = {"on_error": "reject", "merge": {"keys": ["id"]}}
    assert result(step(work, code, "id,n 1,0 2,1 3,x", **keys)).rows_rejected == 3
    result(step(work, code, "id,n 1,4", **keys))
    sqlite.run(
        "ALTER TABLE t RENAME TO old", "CREATE TABLE t (id int PRIMARY KEY, n int)", "INSERT INTO t SELECT * FROM old"
    )
    (left,) = result(step(work, code.replace("// n", "// (n or 2)"), **keys), "rejects", retry=True).rejects
    assert "its value 'x' is not a number" in left["reason"]
    assert sqlite.all("t") == [(1, 3), (2, 12)]


def test_a_password_in_an_exception_is_not_kept(work, sqlite):
    work.connect(other="postgresql://etl:s3cr3t-w0rd@localhost/x")
    code = "@transform(outputs=[])\ndef f(a, b):\n    raise SystemExit(a + b)"
    assert "s3cr3t-w0rd" not in str(result(step(work, code, "a,b s3cr3t,-w0rd", on_error="reject")))
    (state,) = sqlite.rows("SELECT state FROM _popetl_state")[0]
    assert "SystemExit: ***" in state


def test_a_batch_may_become_more_rows_but_each_source_row_loads_whole(work, sqlite):
    code = """
        @transform(batch=True, inputs={"id": int, "words": str}, outputs={"size": int})
        def f(table: pa.Table):
            assert isinstance(table, pa.Table)
            lists = pc.split_pattern(table["words"], "-")
            words = pc.list_flatten(lists)
            sizes = pa.array([len(word) for word in words.to_pylist()])
            return pa.table({"id": table["id"].take(pc.list_parent_indices(lists)), "word": words, "size": sizes})
    """
    step(
        work,
        code,
        "id,words,other 1,a-bb,x 2,c-long-d,x 3,e,x",
        sttappend={"word": {"t": "varchar(2)"}},
        on_error="reject",
    )
    loaded = work.result("load")
    assert (loaded["rows_read"], loaded["rows_inserted"], loaded["rows_rejected"]) == (3, 3, 1)
    assert sqlite.all("t") == [(1, "a", 1), (1, "bb", 2), (3, "e", 1)]


def test_an_identity_changes_nothing_and_reads_a_file_once(work, postgres, monkeypatch):
    lines = "id,zip,price,day,is_new 1,00501,1.50,2026-01-31,true 2,10013,22.25,,false"
    step(work, IDENTITY, lines, to="postgres").verifies = True
    expected = [(1, "00501", Decimal("1.50"), date(2026, 1, 31), True), (2, "10013", Decimal("22.25"), None, False)]
    work.cli("load")
    assert postgres.all("t") == expected
    with monkeypatch.context() as patched:
        patched.delattr("popetl.connectors.file.settling.Settler._survey")
        work.cli("load")
    assert postgres.all("t") == expected

    step(work, IDENTITY, f"{lines} 2.5,x,0.125,,", to="postgres", on_change="evolve").cli("run")
    assert postgres.all("t")[2] == (Decimal("2.5"), "x", Decimal("0.125"), None, None)


@pytest.mark.parametrize("names", [["f"], ["f", "g"]], ids="+".join)
def test_a_column_bound_for_text_keeps_its_spelling_through_a_filter(work, sqlite, names):
    code = """
        @transform(batch=True)
        def f(batch):
            batch = batch.filter(pc.greater(batch["n"], 0))
            return batch.set_column(3, "id", pa.array([f"{n:03}" for n in batch["id"].to_pylist()], pa.string()))

        @transform(outputs=[])
        def g(id): ...
    """
    sqlite.make("t", "n text, version text, flag text, id text")
    lines = "n,version,flag,id 0,1,true,4 1,1.10,TRUE,5 2,2.5,False,6"
    step(work, code, lines, [f"steps.py:{name}" for name in names]).cli("run")
    assert sqlite.all("t") == [("1", "1.10", "TRUE", "005"), ("2", "2.5", "False", "006")]


def test_a_narrow_target_does_not_make_a_batchs_sums_wrap_around(work, postgres):
    postgres.make("t", "a smallint, b int, product bigint")
    code = """
        @transform(batch=True)
        def f(batch):
            return batch.append_column("product", pc.multiply(batch["a"], batch["b"]))
    """
    step(work, code, "a,b 30000,100000", to="postgres").cli("load")
    assert postgres.all("t") == [(30_000, 100_000, 3_000_000_000)]
    for value in ("40000", "1.5"):
        error = step(work, code, f"a,b {value},1", to="postgres").fails("load")
        assert "column 'a'" in error and value in error and "run popetl map" in error


def test_a_merge_whose_key_a_transform_replaces_must_name_it(work, sqlite):
    sqlite.make("s", "id int PRIMARY KEY, n int", [(0, 1), (1, 2)])
    assert "makes 'id' anew" in step(work, HALVE_BATCH, source=("sqlite", "s"), merge={}).fails("load")
    step(work, HALVE_BATCH, source=("sqlite", "s"), merge={}, primary_key=["id"]).cli("load")
    sqlite.run("UPDATE s SET n = 3")
    work.cli("load")
    assert sqlite.all("t") == [(1, 3, 4)]


def test_a_source_whose_rows_are_all_skipped_is_not_called_empty(work, sqlite):
    code = "@transform(outputs=[])\ndef f(n):\n    raise popetl.Skip"
    assert "no rows that its transforms keep" in step(work, code, "n 1").cli("load").err


def test_a_column_that_a_batch_changes_is_not_read_for_the_target(work, sqlite):
    code = """
        @transform(batch=True)
        def f(batch):
            cents = pa.array([int(text[1:]) for text in batch["price"].to_pylist()], pa.int64())
            return batch.set_column(1, "price", pc.multiply(cents, batch["n"]))
    """
    for command in ("load", "load", "run"):
        step(work, code, "n,price 2,$5").cli(command)
        assert sqlite.all("t") == [(2, 10)]


def test_map_keeps_a_table_whose_misfits_are_skipped(work, sqlite):
    sqlite.make("t", "id int, n int")
    code = "@transform(outputs=[])\ndef f(n: str):\n    return popetl.Skip if n == 'none' else None"
    assert step(work, code, "id,n 1,5 2,none", on_change="fail").result("run")["rows_inserted"] == 1


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("return batch.to_pydict()", "must return a pyarrow RecordBatch or Table, not dict"),
        ("return pa.record_batch({'x': [1] * len(batch)})", "has no type for 'x'"),
        ("return batch.append_column('x', batch['n']) if len(batch) else batch", "the same columns for every batch"),
        ("return pa.record_batch({'n': [1.5] * len(batch)}) if len(batch) else batch", "return 1.5, which is double"),
        ("return batch.append_column('n', batch['n'])", "two columns named 'n'"),
        ("raise popetl.Skip", "return the rows to keep"),
        ("return batch[0][0]", "is first given no rows"),
        ("assert len(batch) < 2; return batch", "2 rows that together, and none alone"),
    ],
)
def test_a_batch_transform_that_breaks_its_rules(work, sqlite, body, complaint):
    assert complaint in failure(step(work, f"@transform(batch=True)\ndef f(batch):\n    {body}", "n 1 2"))


def test_wrong_signatures_are_reported_together_before_anything_runs(work, sqlite):
    wrongs = {
        "def f(n): ...": "write @popetl.transform",
        "@transform(outputs=['a'], env=None)\ndef f(n) -> int: ...": "env= has no counterpart",
        "@transform(output=['a'])\ndef f(n) -> int: ...": "did you mean 'outputs'",
        "@transform\ndef f(n) -> int: ...": "name the columns that it makes",
        "@transform(outputs=['a'])\ndef f(n): ...": "needs a return annotation",
        "@transform(outputs=['a', 'b'])\ndef f(n) -> int: ...": "names 2 columns, and its return annotation has 1",
        "@transform(outputs=['a', 'A'])\ndef f(n) -> tuple[int, ...]: ...": "repeats a name",
        "@transform(outputs=['a'])\ndef f(n) -> set: ...": "annotated set, which is no column's type",
        "@transform(outputs=['a'])\ndef f(n) -> int | str: ...": "annotated int | str",
        "@transform(outputs=['a'])\ndef f(n) -> 'Nowhere': ...": "annotations cannot be read",
        "@transform(outputs=['a'], inputs=['n'])\ndef f(n, m) -> int: ...": "it has 2 parameters",
        "@transform(outputs=['a'])\ndef f(**row) -> int: ...": "cannot take *args",
        "@transform(outputs=['a'])\ndef f(n) -> int: yield": "no yield",
        "@transform(outputs=['a'])\ndef f(n: pa.RecordBatch) -> int: ...": "batch=True",
        "@transform(batch=True)\ndef f(a, b): ...": "takes one parameter",
        "def g(): ...": "has no 'f'",
    }
    for at, code in enumerate(wrongs):
        work.write(f"wrong{at}.py", IMPORTS + code)
    work.write("in.csv", "n\n1\n")
    good = {"source": ["file", "in.csv"], "target": ["sqlite", "t"]}
    work.steps(good, *({**good, "transform": f"wrong{at}.py:f"} for at in range(len(wrongs))))
    for command in ("validate", "run"):
        errors = work.cli(command, "--json", code=2).json["errors"]
        assert [error for error, wanted in zip(errors, wrongs.values(), strict=True) if wanted not in error] == []
    assert sqlite.count("sqlite_master") == 0


def test_a_missing_column_is_named_and_an_empty_source_has_none(work, sqlite):
    error = step(work, HALVE, "id,nn 1,2").fails("load")
    assert "steps.py:f reads the column 'n'" in error and "did you mean 'nn'" in error
    step(work, HALVE, "n 2").cli("load")
    work.write("in.jsonl", "")
    step(work, HALVE, source=("file", "in.jsonl")).cli("run")
    assert sqlite.all("t") == []


@pytest.mark.parametrize("on_cluster", [False, thorough(True)])
def test_workers_run_the_code(work, postgres, request, small_slices, on_cluster):
    code = """
        import os, threading
        LOCK = threading.Lock()

        @transform(outputs=["process"])
        def f(n: int) -> int:
            if n % 10 == 0:
                raise popetl.Skip
            with LOCK:
                return os.getpid() if n != 55 else 0.5
    """
    step(work, code, "n " + " ".join(map(str, range(400))), to="postgres", on_error="reject", merge={"keys": ["n"]})
    flags = ("--scheduler", request.getfixturevalue("cluster").scheduler_address) if on_cluster else ("--processes", 2)
    loaded = work.result("load", *flags)
    assert (loaded["rows_read"], loaded["rows_inserted"], loaded["rows_rejected"]) == (400, 359, 1)
    assert os.getpid() not in {process for _, process in postgres.all("t")}
    if not on_cluster:
        step(work, code, to="postgres", stt={"n": {}}, merge={"keys": ["n"]})
        verified = work.result("verify", *flags, code=1)
        assert (verified["rows_read"], verified["rows_missing"], verified["rows_extra"]) == (360, 1, 0)


@pytest.mark.parametrize("is_changed", [True, thorough(False)])
def test_a_resumed_load_keeps_its_slices_unless_the_code_has_changed(work, sqlite, small_slices, is_changed):
    code = """
        import os, pathlib

        @transform(outputs=["m"])
        def f(n: int) -> int:
            if n == 290 and pathlib.Path(__file__).with_name("down").exists():
                os._exit(9)
            return popetl.Skip if n % 2 else n + 1
    """
    down = work.write("down", "")
    step(work, code, "n " + " ".join(map(str, range(300))), stt={"m": {}}).process(
        "load", "--resume", "--processes", 1, code=None
    )
    down.unlink()
    step(work, code.replace("n + 1", f"n + {1 + is_changed}"), stt={"m": {}})
    assert (work.result("load", "--resume", "--processes", 1)["rows_read"] == 300) == is_changed
    assert sqlite.all("t") == [(n + 1 + is_changed,) for n in range(0, 300, 2)]


@pytest.mark.thorough
def test_wide_outputs_keep_memory_flat(work, sqlite):
    code = "@transform(outputs=['text'])\ndef f(n: int) -> str:\n    return str(n % 10) * 200_000"
    step(work, code, "n " + " ".join(map(str, range(3000))), stt={"size": {"c": "length(text)"}})
    assert work.peak_mib("load") < 400
    assert sqlite.rows("SELECT size, COUNT(*) FROM t GROUP BY 1") == [(200_000, 3000)]


def test_a_tables_small_numbers_do_not_wrap_around_in_a_batch(work, postgres):
    code = """
        @transform(batch=True)
        def f(batch):
            return batch.append_column("square", pc.multiply(batch["n"], batch["n"]))
    """
    postgres.make("s", "n smallint PRIMARY KEY, m integer", [(30000, None), (-2, 7)])
    step(work, code, source=("postgres", "s"), to="postgres").cli("run")
    assert postgres.all("t") == [(-2, 7, 4), (30000, None, 900_000_000)]
    assert (list(postgres.types("t").values()), postgres.primary_key("t")) == (["smallint", "integer", "bigint"], ["n"])


@pytest.mark.parametrize("later", [[], ["steps.py:batches"], thorough(["steps.py:rows"])])
def test_an_untouched_column_keeps_its_spelling_behind_a_batch(work, sqlite, later):
    code = """
        @transform(batch=True)
        def f(batch):
            return batch.append_column("large", pc.greater(batch["v"], 2))

        @transform(batch=True)
        def batches(batch):
            return batch

        @transform(outputs=["v"])
        def rows(v: str) -> str:
            return v
    """
    step(work, code, "v 2.5 1.25 10", ["steps.py:f", *later], sttappend={"v": {"t": "text"}}).cli("run")
    assert sqlite.all("t") == [("1.25", 0), ("10", 1), ("2.5", 1)]


def test_parameters_of_every_kind_are_fed(work, sqlite):
    code = """
        @transform(outputs=["seen"])
        def f(a, lacking=5, b=0, /, *, c) -> str:
            return f"{a} {lacking} {b} {c}"
    """
    step(work, code, "c,b,a 3,2,1").cli("load")
    assert sqlite.all("t", "seen") == [("1 5 2 3",)]


@pytest.mark.parametrize("code", [HALVE, HALVE_BATCH], ids=["row", "batch"])
def test_an_exception_of_any_class_is_the_users(work, sqlite, code):
    raising = code.replace("12 // n", "12 // check(n)").replace('12, batch["n"]', '12, check(batch["n"])')
    check = """
    def check(n):
        if 0 in ([n] if isinstance(n, int) else n.to_pylist()):
            raise GeneratorExit
        return n
    """
    step(work, raising + check, "id,n 1,0 2,4", on_error="reject")
    assert "raise GeneratorExit" in result(work).warnings[0]
    assert sqlite.all("t") == [(2, 4, 3)]


FILTER = """
    @transform(batch=True)
    def f(batch):
        return batch.filter(pc.greater(batch["n"], 0))

    @transform(outputs=["seen"])
    def rows(v: str) -> str:
        return v
"""


def test_a_str_parameter_gets_the_files_spelling_behind_a_filter(work, sqlite):
    step(work, FILTER, "n,v 1,2.5 2,1.25 0,3", ["steps.py:f", "steps.py:rows"]).cli("run")
    assert sqlite.all("t") == [(1, "2.5", "2.5"), (2, "1.25", "1.25")]


def test_an_id_behind_a_filter_does_not_follow_the_other_rows(work, sqlite):
    for lines in ("n,v 1,2.5 2,1.25", "n,v 1,2.5 2,1.25 3,1.125"):
        step(work, FILTER, lines, stt={"n": {}}, id={"from": ["v"]}).cli("run")
    assert sqlite.all("t", "n") == [(1,), (2,), (3,)]


def test_text_keeps_its_spelling_through_two_filters_while_numbers_stay_numbers(work, sqlite):
    texts = {"n": {"t": "text"}, "v": {"t": "text"}}
    step(work, FILTER, "n,v 1,2.5 2,1.25 0,3", ["steps.py:f", "steps.py:f"], sttappend=texts).cli("run")
    assert sqlite.all("t") == [("1", "2.5"), ("2", "1.25")]


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ('outputs=["twice"]', "def f(n, v) -> Decimal: return 12 // n * v"),
        ("batch=True", 'def f(b): return b.append_column("twice", pc.multiply(pc.divide(12, b["n"]), b["v"]))'),
    ],
    ids=["row", "batch"],
)
def test_a_retry_gives_numbers_as_the_load_did_and_keeps_their_spelling(work, sqlite, options, body):
    code, keys = f"@transform({options})\n{body}\n", {"on_error": "reject", "sttappend": {"v": {"t": "text"}}}
    step(work, code, "n,v 6,1.25 0,2.5", **keys)
    assert result(work).rows_rejected == 1
    step(work, code.replace("12 // n", "2").replace('pc.divide(12, b["n"])', "pa.scalar(2)"), **keys)
    work.cli("rejects", "--retry")
    assert [(n, v, float(twice)) for n, v, twice in sqlite.all("t")] == [(0, "2.5", 5), (6, "1.25", 2.5)]
