"""Extracts, and the importing of a project's files."""

import json
import os
import pickle
import random
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from types import ModuleType
from uuid import UUID

import pytest

import popetl
from popetl.usercode.frames import is_frame
from popetl.usercode.loading import read_code
from tests.support.workspace import eventually, thorough

PREAMBLE = """\
from datetime import *
from decimal import Decimal
from pathlib import Path
from uuid import UUID
import pyarrow as pa
import popetl
"""


def extract(work, code, arguments=None, target="sqlite", **keys):
    work.write("extracts.py", PREAMBLE + textwrap.dedent(code))
    work.steps({"source": ["python", "extracts.py:rows", arguments or {}], "target": [target, "t"], **keys})


def yielding(work, *items, **keys):
    extract(work, "def rows():\n" + "".join(f"    yield {item}\n" for item in items), **keys)


def failure(work, kind=popetl.RunFailed):
    """The workspace's command line allows no traceback."""
    work.write("popetl.json", json.dumps(work.settings))
    with pytest.raises(kind) as failed:
        popetl.Project(work.folder).run()
    return str(failed.value)


def test_python_values_arrive_unchanged(work, postgres):
    row = """{"big": 2**70, "price": Decimal("1.50"), "ratio": 0.1, "flag": True, "raw": b"\\0\\xff", "code": "007",
        "day": date(2026, 1, 2), "at": datetime(2026, 1, 2, 3, tzinfo=timezone(timedelta(hours=2))), "nothing": None,
        "span": timedelta(hours=30), "uuid": UUID(int=1), "doc": {"a": [1, None]}}"""
    yielding(work, row, '{"big": 1, "price": 0, "ratio": 2, "late": "x"}', target="postgres")
    work.verifies = True
    work.cli("run")
    moments = date(2026, 1, 2), datetime(2026, 1, 2, 1, tzinfo=UTC), None, timedelta(hours=30)
    assert postgres.rows("SELECT * FROM t ORDER BY big DESC") == [
        (2**70, Decimal("1.50"), 0.1, True, b"\0\xff", "007", *moments, UUID(int=1), {"a": [1, None]}, None),
        (1, 0, 2.0, *[None] * 9, "x"),
    ]
    assert "unchanged" in work.cli("map").text


@pytest.mark.parametrize(
    ("early", "late", "declared", "stored"),
    [
        ("1", "1.5", "real", [1.0, 1.5]),
        ("2**53 + 1", "0.5", "decimal_text", ["9007199254740993", "0.5"]),
        ("None", "7", "integer", [None, 7]),
        ("1", "'n/a'", "text", ["1", "n/a"]),
        ("True", "2", "text", ["true", "2"]),
        ("Decimal('1.5')", "Decimal('0.125')", "decimal(15,3)", [1.5, 0.125]),
    ],
)
@pytest.mark.parametrize("between", ["", thorough("yield pa.table({'n': [3]})")])
def test_a_type_follows_from_all_values(work, sqlite, early, late, declared, stored, between):
    extract(work, f"def rows():\n yield {{'n': 1, 'v': {early}}}\n {between}\n yield {{'n': 2, 'v': {late}}}")
    work.cli("load")
    assert sqlite.types("t")["v"] == declared
    assert [v for _, v in sqlite.all("t")[:2]] == stored


def test_random_mixtures_keep_each_value(work, sqlite):
    pick = random.Random(8)
    makers = [
        lambda: None,
        lambda: pick.randrange(-(10 ** pick.randrange(1, 30)), 10**9),
        lambda: pick.uniform(-1, 1) * 10 ** pick.randrange(-8, 20),
        lambda: Decimal(pick.randrange(-(10**12), 10**12)).scaleb(-pick.randrange(12)),
    ]
    columns = {f"c{at}": pick.sample(makers, pick.randint(1, 3)) for at in range(14)}
    rows = [{"n": n, **{name: pick.choice(own)() for name, own in columns.items()}} for n in range(30)]
    yielding(work, *map(repr, rows[:15]), "pa.table({})", *map(repr, rows[15:]))
    work.cli("load")

    def exact(values):
        return [None if value is None else Decimal(str(value)) for value in values]

    assert list(map(exact, sqlite.all("t"))) == [exact(row.values()) for row in rows]


def test_frames_batches_and_dicts_mix(work, sqlite):
    pytest.importorskip("pandas")
    frame = (
        "__import__('pandas').DataFrame({'n': [1], 'v': [Decimal('0.10')], 'tag': ['a']}).astype({'tag': 'category'})"
    )
    batch = "pa.record_batch({'v': pa.array([2**40]), 'n': pa.array([2], pa.int8()), 'list': [[1, 2]]})"
    yielding(work, frame, batch, "{'n': 3}", "pa.table({'n': pa.array([], pa.int64()), 'day': pa.array([], 'date64')})")
    work.cli("run")
    assert sqlite.all("t") == [(1, 0.1, "a", None, None), (2, 2**40, None, "[1,2]", None), (3, None, None, None, None)]
    assert sqlite.types("t")["day"] == "date"


def test_pandas_may_be_half_imported_by_another_step(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", ModuleType("pandas"))
    assert not is_frame([{"n": 1}])


def test_an_empty_frame_adds_no_row(work, sqlite):
    pytest.importorskip("pandas")
    yielding(work, "__import__('pandas').DataFrame([])", "{'n': 1}")
    work.cli("load")
    assert sqlite.all("t") == [(1,)]


@pytest.mark.parametrize(
    ("declared", "item", "message"),
    [
        ("date", "pa.table({'v': [datetime(2026, 1, 1, 3)]})", "is a datetime without a time zone, not a date"),
        ("datetime", "pa.table({'v': [datetime(2026, 1, 1, tzinfo=UTC)]})", "is a datetime with a time zone"),
        ("int", "pa.table({'v': [1, None]})", "row 2 of extracts.py:rows: the value None is not an int"),
        ("int", "{}", "row 1 of extracts.py:rows has the value None"),
    ],
)
def test_outputs_hold_for_batches_and_dicts(work, sqlite, declared, item, message):
    extract(work, f"class rows(popetl.Extract):\n outputs = {{'v': {declared}}}\n def extract(self): yield {item}")
    assert message in work.fails("load")


def test_a_dict_that_is_filled_again_gives_each_version(work, sqlite):
    code = """
        def rows():
            row = {"seen": []}
            for row["n"] in range(2):
                row["seen"].append(row["n"])
                yield row
    """
    extract(work, code)
    work.cli("load")
    assert sqlite.all("t", "n, seen") == [(0, "[0]"), (1, "[0,1]")]


def test_a_step_calls_its_extract_once(work, sqlite):
    code = """
        def rows(log: Path):
            with log.open("a") as calls:
                calls.write("x")
            yield from ({"n": n} for n in range(log.stat().st_size + 1))
    """
    extract(work, code, {"log": "calls"}, inc=["n"])
    assert [work.result("run")["rows_inserted"] for _ in range(2)] == [2, 1]
    assert work.read("calls") == "xx"


def test_a_class_takes_typed_attributes(work, sqlite):
    code = """
        class rows(popetl.Extract):
            start: "date"
            rate: Decimal
            days: int = 2
            outputs = {"day": date, "rate": Decimal | None}

            def extract(self):
                print("a remark")
                for n in range(self.days):
                    yield self.start + timedelta(n), self.rate * n or None
    """
    extract(work, code, {"start": "2026-01-31", "Rate": 0.1, "days": 4})
    assert "a remark" not in work.cli("map").text
    assert work.result("load")["rows_written"] == 4
    assert sqlite.all("t")[::3] == [("2026-01-31", None), ("2026-02-03", "0.3")]
    assert sqlite.required("t") == ["day"]


def test_paths_are_the_projects(work, sqlite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work.write("data/a.txt", "inside")
    work.write("a.txt", "outside")
    code = """
        def rows(folder, file, label, other: Path = Path("a.txt"), mail_folder="INBOX"):
            yield {"a": Path(folder, file).read_text(), "b": other.read_text(), "c": label, "d": mail_folder}
    """
    extract(work, code, {"folder": "data", "file": "a.txt", "label": "data"})
    work.cli("load")
    assert sqlite.all("t") == [("inside", "outside", "data", "INBOX")]


def test_a_where_and_a_connection_named_python(work, sqlite):
    sqlite.make("old", "n int", [(7,)])
    work.connect(python=sqlite).write("x.py", "def rows(last):\n return [{'n': n} for n in range(last)]")
    source = {"connection": "python", "object": "x.py:rows", "where": "n >= $low", "last": 4}
    work.steps({"source": source, "target": ["python", "a"]}, {"source": ["python", "old"], "target": ["python", "b"]})
    work.cli("run", "--param", "low=2")
    assert (sqlite.all("a"), sqlite.all("b")) == ([(2,), (3,)], [(7,)])


@pytest.mark.parametrize(
    ("code", "arguments", "message"),
    [
        ("def row(): yield {}", {}, "extracts.py has no 'rows'; did you mean 'row'?"),
        ("rows = 5", {}, "must be a generator function"),
        ("async def rows(): yield {}", {}, "is async"),
        ("def rows(folder): yield {}", {}, "needs the argument 'folder'"),
        ("def rows(folder=1): yield {}", {"foldr": 2}, "takes no argument 'foldr'; did you mean 'folder'?"),
        ("def rows(n: int): yield {}", {"n": 1.5}, "the argument 'n' of extracts.py:rows does not fit"),
        ("def rows(): yield {}", [1], "arguments are an object"),
        ("class rows(popetl.Extract): outputs = ['a']", {}, "needs a method extract(self)"),
        ("class rows(popetl.Extract):\n def extract(self): yield 1", {}, "needs the names of its columns"),
        ("class rows(popetl.Extract):\n outputs = {'a': set}\n def extract(self): yield 1", {}, "'a' is annotated set"),
        ("def rows(:", {}, 'extracts.py", line 7'),
        ("import no_such_thing", {}, "No module named 'no_such_thing'"),
        ("raise SystemExit(4)", {}, "SystemExit: 4"),
    ],
)
def test_a_wrong_extract_is_reported_before_anything_runs(work, sqlite, code, arguments, message):
    extract(work, code, arguments)
    reported = failure(work, popetl.ConfigError)
    assert reported.startswith("main.steps.json:") and message in reported
    assert "usercode" not in reported


@pytest.mark.parametrize("on_error", ["fail", "reject"])
@pytest.mark.parametrize("raised", ["KeyError(token)", "popetl.Skip(token)"])
def test_an_exception_shows_the_users_own_traceback(work, sqlite, on_error, raised):
    sqlite.make("t", "n int", [(7,)])
    work.write("helpers.py", f"import popetl\ndef fetch(token):\n    raise {raised}")
    code = "import helpers\ndef rows(token):\n yield {'n': 1}\n yield helpers.fetch(token)"
    extract(work, code, {"token": "s3cr3t"}, on_error=on_error)
    error = failure(work)
    assert "extracts.py:rows failed at row 2:" in error and "s3cr3t" not in error
    assert [line.rpartition("/")[2] for line in error.splitlines() if "File " in line] == [
        'extracts.py", line 10, in rows',
        'helpers.py", line 3, in fetch',
    ]
    assert sqlite.all("t") == [(7,)]


def test_bad_rows_follow_on_error(work, sqlite):
    code = """
        class rows(popetl.Extract):
            outputs = {"s": str, "n": int}

            def extract(self):
                yield from [("a", 1), ("b", 1.5), ("c",), popetl.Skip, ValueError("no"), (None, 6), ("too long", 7)]
    """
    extract(work, code, on_error="reject", sttappend={"s": {"t": "varchar(2)"}})
    assert work.result("run")["rows_rejected"] == 5
    assert sqlite.all("t") == [("a", 1)]
    places = sorted(reject["place"] for reject in work.result("rejects")["rejects"])
    assert places == [f"row {n} of extracts.py:rows" for n in (2, 3, 5, 6, 7)]
    extract(work, code.replace('("c",), popetl.Skip, ValueError("no"), ', ""))
    assert "column 's', row 3 of extracts.py:rows has the value None" in work.fails("load")


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("(1, 2)", "row 1 of extracts.py:rows is (1, 2); yield dicts"),
        ("{1: 2}", "has the key 1"),
        ("{'v': {1, 2}}", "column 'v', row 1 of extracts.py:rows has the value {1, 2}, which is of the class set"),
        ("{'v': time(1, tzinfo=UTC)}", "has a time zone"),
        ("dict.fromkeys(map(str, range(5001)))", "5,000 columns"),
    ],
)
def test_what_is_no_row_is_refused(work, sqlite, item, message):
    yielding(work, item)
    assert message in work.fails("load")


def test_only_errors_do_not_empty_the_target(work, sqlite):
    sqlite.make("t", "n int", [(7,)])
    yielding(work, "OSError('down')", on_error="reject")
    assert "no row could be read" in work.fails("load")
    assert sqlite.all("t") == [(7,)]


def test_a_float_is_not_cut_to_fit_the_table(work, sqlite):
    sqlite.make("t", "n int")
    yielding(work, "{'n': 1}", "{'n': 1.5}")
    assert "row 2 of extracts.py:rows: the value 1.5" in work.fails("load")


@pytest.mark.parametrize("on_cluster", [False, thorough(True)])
def test_workers_read_the_spool(work, postgres, small_slices, request, on_cluster):
    if on_cluster:
        work.settings["scheduler"] = request.getfixturevalue("cluster").scheduler_address
    work.write(
        "steps.py", "import os, popetl\n@popetl.transform(outputs=['pid'])\ndef pid(n) -> int: return os.getpid()"
    )
    code = "def rows():\n yield from (pa.table({'n': [n, n + 1]}) for n in range(0, 12, 2))"
    extract(work, code, target="postgres", transform="steps.py:pid")
    work.cli("load", "--processes", 2)
    assert postgres.all("t", "n") == [(n,) for n in range(12)]
    assert (os.getpid(),) not in postgres.all("t", "pid")


@pytest.mark.thorough
def test_memory_is_flat(work, sqlite):
    peaks = []
    for count in (2000, 20_000):
        extract(work, f"def rows():\n yield from ({{'n': n, 'v': f'{{n:20000}}'}} for n in range({count}))")
        peaks.append(work.peak_mib("load", "--processes", 1))
    assert sqlite.count("t") == 20_000
    assert peaks[1] < peaks[0] + 60


@pytest.mark.thorough
def test_an_endless_extract_can_be_stopped(work, sqlite):
    extract(work, "def rows(sign: Path):\n sign.touch()\n while True: yield popetl.Skip", {"sign": "started"})
    process = work.spawn("load")
    eventually((work.folder / "started").exists)
    process.terminate()
    work.finish(process, 143)


def project_with(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('_in_', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return read_code("main.py:f", folder)


def test_projects_and_versions_never_share_modules(tmp_path):
    main = "def f():\n from lib import near\n return near.VALUE"
    near = "from .far import VALUE"
    codes = [project_with(tmp_path / n, main=main, lib_in_near=near, lib_in_far=f"VALUE = {n}") for n in "12"]
    codes.append(project_with(tmp_path / "1", lib_in_far="VALUE = 3"))
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda code: code.load()(), codes * 20)) == [1, 2, 3] * 20
    assert codes[2].load() is read_code("main.py:f", tmp_path / "1").load()
    with pytest.raises(ValueError, match="No module named 'lib'"):
        project_with(tmp_path / "3", main="import lib")


def test_code_needs_no_files_and_hides_no_module(tmp_path):
    main = "\ufeffimport csv, yaml, dataclasses as d\r\n@d.dataclass\r\nclass f:\r\n a: 'int' = csv.QUOTE_ALL + yaml.A"
    code = project_with(tmp_path, main=main, csv="raise Exception", yaml="A = 10")
    project_with(tmp_path, main="f = 1", yaml="")
    assert pickle.loads(pickle.dumps(code)).load()().a == 11
    assert hasattr(__import__("yaml"), "safe_load") and str(tmp_path) not in sys.path


def test_a_digest_follows_the_code_that_matters(tmp_path):
    main = "import near\nN = 1\ndef g(): return N\ndef f(): return g()\ndef other(): return 2"

    def digest(old="", new="", near="A = 1"):
        return project_with(tmp_path, main=main.replace(old, new), near=near).digest()

    assert digest() == digest("N = 1", "N=1  # one") == digest("return 2", "return 3")
    assert len({digest(), digest("N = 1", "N = 2"), digest("return N", "return -N"), digest(near="A = 2")}) == 4
