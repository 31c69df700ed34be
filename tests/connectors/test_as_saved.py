"""Files as people save them give the clean file's result, or a message with the cause."""

import csv
import io
import json
import random

import pytest
from pyarrow import parquet

ROWS = [(1, "Ana, Bo", 1.5), (2, None, 2.25), (3, "Cy", 3)]
CLEAN = 'id,name,price\n1,"Ana, Bo",1.50\n2,,2.25\n3,Cy,3\n'
SPACED = 'id, name, price\n1, "Ana, Bo", 1.50\n2, , 2.25\n, , \n3,   Cy, 3\n'
LINES = [json.dumps(dict(zip(("id", "name", "price"), row, strict=True))) for row in ROWS]


@pytest.fixture
def load(work):
    def load(content, name="in.csv", code=0, **options):
        work.write(name, content)
        step = {"source": {"connection": "file", "object": name, **options}, "target": ["file", "out.parquet"]}
        said = work.steps(step).cli("load", code=code).err
        rows = [] if code else parquet.read_table(work.folder / "out.parquet").to_pylist()
        return [tuple(row.values()) for row in rows], said

    return load


def test_spaces_after_every_separator(load):
    rows, said = load(SPACED)
    assert rows == ROWS
    assert '"delimiter": "," keeps them' in said
    rows, said = load(SPACED.replace("id, name", "id,name"), delimiter=", ")
    assert (rows, "delimiter" in said) == (ROWS, False)
    assert load(SPACED.replace(', "', ',"'))[0] == ROWS
    assert load('"a","b"\n"x", y\n"z", w\n')[0] == [("x", " y"), ("z", " w")]
    assert load("a, b\nx, y\n", delimiter=",")[0] == [("x", " y")]
    assert load("a,b\nx, y\nz, w\n")[0] == [("x", " y"), ("z", " w")]
    assert load("a, b\nx, y\nz,w\n")[0] == [("x", " y"), ("z", "w")]


def test_other_separators_in_a_value_of_many_lines(load):
    text = "a; b\n" * 20
    assert load(f'n,text\n1,"{text}"\n2,x\n')[0] == [(1, text), (2, "x")]


def test_spaced_text_is_read_as_python_reads_it(load):
    chance = random.Random(0)
    values = ["x y ", 'x"y', '" a, b"', '"p "", q\n, r"', "é"]
    text = "a, b, c\n" + "".join(", ".join(chance.choices(values, k=3)) + "\r\n" for _ in range(300))
    assert load(text)[0] == list(map(tuple, csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)))[1:]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", CLEAN.replace("2.25", "n/a"), "'price' has 'n/a' on line 3 of in.csv, so it is text"),
        ("in.csv", CLEAN + CLEAN, "'id' has 'id' on line 5 of in.csv"),
        ("in.csv", "d,e\n" + "2026-01-31,x\n" * 30_000 + "-,x\n", "'d' has '-' on line 30002"),
        ("in.jsonl", "\n".join(LINES).replace("2.25", '"n/a"'), "'price' has 'n/a' on line 2 of in.jsonl"),
        ("in.csv", "id,name\n", "in.csv has no rows"),
    ],
    ids=lambda given: given[:20],
)
def test_a_column_that_became_text_says_why(load, name, content, message):
    assert message in load(content, name)[1]


def test_codes_and_words_are_text_without_a_warning(load):
    assert "warning" not in load("code,word\n00501,a\n10001,b\n00502,7\nX1,c\n")[1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", CLEAN + "Total,,6.75\n", "'Total' on line 5 of in.csv, which looks like a row of totals"),
        ("in.csv", "Item,,Amounts\n" + CLEAN, 'Set "skip_rows" to 1 if line 2 is the header'),
        ("in.jsonl", "\r".join(LINES), "end each object with a line feed"),
        ("in.jsonl", '{\n"a": 1\n}\n', 'set "format" to "json"'),
        ("in.jsonl", '{"a": NaN}', "write null"),
        ("in.jsonl", '// note\n{"a": 1}', "JSON has no comments"),
        ("in.jsonl", LINES[0].encode("utf-16-le"), '"encoding"'),
        ("in.json", LINES[0].encode("utf-16"), '"encoding"'),
        ("in.json", f"```json\n[{LINES[0]}]\n```", "code fence"),
        ("in.json", "[{'a': 1}]", "straight double quotes"),
    ],
    ids=lambda given: str(given)[:20],
)
def test_a_refusal_names_its_cause(load, name, content, message):
    assert message in load(content, name, code=1)[1]


def test_json_lines_joined_from_files_with_a_bom(load):
    assert load("".join(f"\ufeff{line}\r\n" for line in LINES), "in.jsonl")[0] == ROWS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.steps.JSON", '[\n{"source": ["file", "café.csv"],\n"target": ["sqlite", "t"]}\n]\n'),
        ("m.steps.yaml", "- source: [file, café.csv]  # note\n  target:\n  - sqlite\n  - t\n"),
    ],
)
def test_a_mapping_saved_on_windows(work, sqlite, name, text):
    work.write("café.csv", CLEAN)
    work.write(name, "\ufeff" + text.replace("\n", "\r\n"))
    work.cli("load")
    assert sqlite.all("t") == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.steps.json", '[\r\n{"source": ["file", "data\\in.csv"]}]', "m.steps.json:2: is not valid JSON (Invalid"),
        ("m.steps.json", '["C:\\users"]', "Windows path"),
        ("m.steps.json", "[{\u201csource\u201d: 1}]", "straight double quotes"),
        ("m.steps.json", "// note\n[]", "JSON has no comments"),
        ("m.steps.json", "[\xa0]", "invisible character"),
        ("m.steps.json", '["café"]'.encode("cp1252"), "save it as UTF-8"),
        ("m.steps.yaml", '- source: [file, "C:\\data"]', "Windows path"),
        ("m.steps.yaml", "- source:\n\t- file", "m.steps.yaml:2: is not valid YAML"),
    ],
)
def test_a_mistyped_mapping_names_its_cause(work, name, text, message):
    work.write(name, text)
    assert message in work.fails("validate", code=2)


@pytest.mark.parametrize("ending", ["\r\n", "\r"], ids=repr)
def test_scripts_saved_on_windows_and_joined(work, db, ending):
    scripts = (
        "CREATE TABLE t (a int, b varchar(9))\nGO\nPRINT 'made'\nINSERT INTO t VALUES (1, 'x\ny'), (2, 'é');\n",
        "DELETE FROM t -- only one\nWHERE a = 2;\n\x1a",
    )
    work.write("Setup.SQL", "".join(f"\ufeff{script}" for script in scripts).replace("\n", ending))
    assert "made" in work.cli("exec", "db", "Setup.SQL").text
    assert db.all("t") == [(1, f"x{ending}y")]


def test_a_script_pasted_from_a_web_page(work, sqlite):
    assert "no-break space outside quotes" in work.fails("exec", "sqlite", "SELECT\xa01 AS a;")
    assert "no-break" not in work.fails("exec", "sqlite", "SELECT '\xa0' FROM nowhere;")


@pytest.mark.parametrize(
    ("declared", "usual", "late", "message"),
    [
        ("decimal(9,2)", "1.50", "1,234.50", '"thousands"'),
        ("date", "2026-01-31", "31.01.2026", '"date_format"'),
        ("json", "[]", "[" * 257 + "]" * 257, "JSON may have 256 levels"),
    ],
    ids=lambda given: given[:12],
)
def test_an_odd_value_far_down_a_declared_column(work, declared, usual, late, message):
    work.write("in.csv", "a,b\n" + f"x,{usual}\n" * 1500 + f'x,"{late}"\n')
    work.steps({"source": ["file", "in.csv"], "target": ["file", "out.parquet"], "stt": {"b": {"t": declared}}})
    said = work.fails("load")
    assert "line 1502 of in.csv" in said
    assert message in said
