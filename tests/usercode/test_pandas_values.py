"""In a process of its own, where pandas is hidden from Arrow unless the project has Python code."""

import os

import pytest

from popetl.transforms.registry import known_functions

CODE = """
from datetime import datetime
import pandas as pd
import popetl

FINE = pd.Timestamp("2024-01-01 00:00:00.123456789")
VALUES = {1: FINE.floor("us"), 2: pd.NaT, 3: pd.NA, 4: FINE}

def frame():
    at = pd.Series([FINE, pd.NaT])
    yield pd.DataFrame({"at": at, "zoned": at.dt.floor("s").dt.tz_localize("Asia/Tokyo"),
                        "n": pd.array([2**62 + 1, pd.NA]), "f": [1.5, float("nan")]})

@popetl.transform(outputs=["at"])
def moment(id: int) -> datetime:
    return VALUES.get(id)

popetl.register_function("moment", lambda id: VALUES.get(int(id)), returns="timestamp")
popetl.register_function("spelled", lambda id: VALUES.get(int(id)))
"""
WHOLE, FINE = "2024-01-01 00:00:00.123456", "2024-01-01 00:00:00.123456789"


def test_no_built_in_function_imports_pandas(work):
    arguments = dict.fromkeys(("left", "right", "substring", "lpad", "null_if", "if_null", "fnull"), "1")
    arguments |= dict.fromkeys(("replace", "fr", "regex_replace"), "'a', 'b'")
    arguments |= dict.fromkeys(("assume_zone", "to_zone"), "'UTC'")
    calls = [f"{name}({arguments.get(name, '')})" for name, known in known_functions().items() if known.built_in]
    entries = {f"c{at}": {"s": "v", "f": f} for at, f in enumerate([*calls, ["round(2)", "null_if(0)", "if_null(1)"]])}
    work.write("in.csv", "v,w\n,1\n")
    work.write("path/pandas/__init__.py", "import os; os._exit(9)")
    work.steps({"source": ["file", "in.csv"], "target": ["file", "out.csv"], "stt": entries})
    work.process("load", env={**os.environ, "PYTHONPATH": str(work.folder / "path")})
    assert work.read("out.csv").endswith(",1.00\n")


@pytest.mark.parametrize(
    ("call", "message"),
    [("regex_replace('(', '')", "missing )"), (r"regex_replace('a', '\1')", "replacement"), ("to_zone('x')", "zone")],
)
def test_what_only_arrow_can_judge_is_still_refused_before_the_run(work, call, message):
    work.steps({"source": ["file", "in.csv"], "target": ["file", "out.csv"], "stt": {"v": {"f": ["trim()", call]}}})
    assert message in work.fails("validate", code=2)


def test_a_dataframe_arrives_after_a_step_whose_check_uses_arrow(work, sqlite):
    work.write("own.py", CODE)
    work.write("in.csv", "v\nx\n")
    first = {"source": ["file", "in.csv"], "target": ["sqlite", "first"], "stt": {"v": {"f": "null_if('x')"}}}
    work.steps(first, {"source": ["python", "own.py:frame"], "target": ["sqlite", "t"]}).process("load")
    assert set(sqlite.all("t")) == {(FINE, "2023-12-31 15:00:00+00:00", 2**62 + 1, 1.5), (None,) * 4}


@pytest.mark.parametrize("kind", ["transform", "function"])
def test_workers_make_nat_and_na_null_and_cut_no_nanoseconds(work, sqlite, small_slices, kind):
    work.write("own.py", CODE)
    work.write("in.csv", "id\n" + "".join(f"{n}\n" for n in range(1, 400)))
    step = {"source": ["file", "in.csv"], "target": ["sqlite", "t"], "on_error": "reject"}
    if kind == "transform":
        work.steps({**step, "transform": "own.py:moment"})
    else:
        work.settings["functions"] = ["own.py"]
        entries = {"id": {}, "at": {"s": "id", "f": "moment()"}, "spelled": {"s": "id", "f": "spelled()"}}
        work.steps({**step, "stt": entries})
    assert "finer fraction of a second" in work.process("load", "--processes", 2).err
    rows = sqlite.all("t")
    assert [row[0] for row in rows] == [1, 2, 3, *range(5, 400)]
    assert [set(row[1:]) for row in rows[:3]] == [{WHOLE}, {None}, {None}]


def test_a_script_writes_periods_as_text_and_is_told_of_nanoseconds(work, sqlite):
    work.write(
        "s.py",
        "import pandas as pd, pyarrow as pa, popetl\n"
        "frame = pd.DataFrame({'month': pd.period_range('2024-01', periods=2, freq='M')})\n"
        "write_to_source(pa.Table.from_pandas(frame), 'sqlite', 't')\n"
        "try: write_to_source(frame.assign(took=pd.to_timedelta([1000, 1500])), 'sqlite', 'u')\n"
        "except popetl.RunFailed as error: print(error)\n",
    )
    printed = work.steps({"script": "s.py"}).process("load").text
    assert sqlite.all("t") == [("2024-01",), ("2024-02",)]
    assert "column 'took', row 2 of the DataFrame" in printed and "finer fraction of a second" in printed
