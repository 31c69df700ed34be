"""Input past a limit of docs/limits.md is refused under a cap on memory, and input within it is read."""

import gzip
import io
import json
import os
import resource
import zipfile

import openpyxl
import pytest
from pyarrow import parquet

from tests.support.workspace import thorough

MIB = 1 << 20


def capped(work, *arguments, mib, code):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (mib * MIB, mib * MIB))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))  # a hang ends, however busy the machine is

    # Arrow's own allocator reserves memory that it never uses, and the cap would count it.
    env = {**os.environ, "ARROW_DEFAULT_MEMORY_POOL": "system"}
    return work.process(*arguments, code=code, preexec_fn=cap, env=env).err


def copying(work, name, **options):
    return work.steps({"source": {"connection": "file", "object": name, **options}, "target": ["file", "out.parquet"]})


def with_rows(rows):
    """A workbook whose sheet has these pieces of XML after its header."""
    book, saved, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["a"])
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name in old.namelist():
            head, mark, tail = old.read(name).partition(b"</sheetData>")
            with new.open(name, "w") as part:
                part.writelines([head, *(rows if mark else ()), mark, tail])
    return changed.getvalue()


ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        thorough("json", lambda: "[" + "{}," * 5_000_000 + "{}]", "more than the 1,000,000 values"),
        ("yaml", lambda: "[" * 10_000_000, "nested more than 50"),
        ("yaml", lambda: ALIASES.replace("a0: &a0 x", "? - &a0 x").replace("\na", "\n  - a"), "a key is a list"),
        thorough("json", lambda: " " * (300 * MIB), "larger than the 16 MiB"),
        thorough("json", lambda: "[" * 10_000_000, "nested more than 50"),
        thorough("yaml", lambda: "- a\n" * 4_000_000, "more than the 1,000,000 values"),
        thorough("yaml", lambda: ALIASES, "aliases repeat more than 1,000,000 values"),
    ],
)
def test_a_mapping_file_past_a_limit(work, kind, text, message):
    work.write(f"x.steps.{kind}", text())
    assert message in capped(work, "validate", mib=300, code=2)


def test_a_column_past_a_limit(work, postgres):
    entries = {
        "nested more than 50 levels": {"t": "int" + "[]" * 500_000},
        "unknown type": {"t": "a " * 500_000},
        "more than the 100 calls": {"f": "trim(), " * 500_000},
        "list calls that follow one another": {"f": "trim(" * 500_000},
        "as a call": {"f": "trim(" + " " * 500_000 + "x"},
        "the expression '((((": {"c": "(" * 100_000 + "a" + ")" * 100_000},
        "the expression 'a+a+": {"c": "a+" * 600 + "a"},
    }
    stt = {f"c{at}": entry for at, entry in enumerate(entries.values())}
    work.steps({"source": ["file", "in.csv"], "target": ["postgres", "t"], "stt": stt})
    said = capped(work, "validate", mib=500, code=2)
    assert [message for message in entries if message not in said] == []
    assert len(said) < 10_000


def test_a_flood_of_problems_is_cut_short(work):
    work.steps({f"key{n}": 1 for n in range(300)})
    assert work.fails("validate", code=2).endswith("and 100 more problems\n")


@pytest.mark.parametrize(
    ("name", "start", "filler", "message"),
    [
        ("in.csv.gz", b"a,b\n1,2\n3,", b"x", "line 3 of in.csv.gz is longer than the 256 MiB"),
        thorough("in.csv.gz", b"", b"a,", "does not end within 32 MiB"),
        thorough("in.csv.gz", b'a,b\n1,2\n3,"', b"x\n", "line 3 of in.csv.gz opens a quote that is never closed or is"),
        thorough("in.jsonl.gz", b'{"a": 1}\n{"a": "', b"x", "line 2 of in.jsonl.gz is longer than the 256 MiB"),
        thorough("in.json.gz", b'[{"a": 1},\n{"a": "', b"x", "line 2 of in.json.gz is longer than the 256 MiB"),
    ],
)
def test_a_row_of_4_gib(work, name, start, filler, message):
    work.write(name, gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * 4096)
    assert message in capped(copying(work, name), "load", mib=1300, code=1)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", lambda: "a," * 10_000_000 + "\n1\n", "20,000 columns"),
        thorough("in.csv", lambda: "a,b\n1,2\n3,4\n" + "," * 20_000_000 + "x\n", "line 4 of in.csv has 100000+ field"),
        thorough("in.jsonl", lambda: '{"a": ' + "[" * 20_000_000, "JSON may have 256 levels"),
        thorough("in.xlsx", lambda: with_rows([b"<row>", *[b"<c/>" * MIB] * 20]), "1,000,000 XML elements"),
        thorough("in.xlsx", lambda: with_rows([b"<row><c><v>", *[b"1" * MIB] * 900]), "larger than the 256 MiB"),
        thorough("in.xlsx", lambda: with_rows([b'<row r="9999999999"><c><v>1</v></c></row>']), "a row 9999999999"),
    ],
)
def test_a_row_of_too_many_parts(work, name, content, message):
    work.write(name, content())
    assert message in capped(copying(work, name), "load", mib=700, code=1)


@pytest.mark.parametrize("name", ["in.jsonl", "in.json"])
def test_json_nests_up_to_its_limit(work, name):
    document = "[" * 255 + json.dumps('"' + "[" * 300) + "]" * 255
    work.write(name, f'{{"a": {document}}}')
    copying(work, name).cli("load")
    assert parquet.read_table(work.folder / "out.parquet")["a"].to_pylist() == [document]
    work.write(name, f'{{"a": [{document}]}}')
    assert f"line 1 of {name} is nested too deeply; JSON may have 256 levels" in work.fails("load")


@pytest.mark.parametrize(
    ("name", "row", "options"),
    [
        ("in.csv", lambda n, text: f'{n},"{text}"\n', {"header": False}),
        ("in.jsonl", lambda n, text: json.dumps({"n": n, "text": text}) + "\n", {}),
        ("in.json", lambda n, text: json.dumps({"n": n, "text": text}, indent=1), {}),
    ],
)
def test_rows_of_2_mib_load(work, name, row, options):
    rows = [(n, f"{n}, and a line; é\n" * 120_000) for n in range(3)]
    work.write(name, "".join(row(*values) for values in rows))
    copying(work, name, **options).cli("load")
    assert [tuple(row.values()) for row in parquet.read_table(work.folder / "out.parquet").to_pylist()] == rows


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        (lambda: ["DO ", *(f"$a{n}$ DO " for n in range(2000)), *(f"$a{n}$ " for n in range(1999, -1, -1))], "than 50"),
        thorough(lambda: ["SELECT 1;\n", *["x" * MIB] * 600], "x.sql:2: this line is longer than the 256 MiB"),
        thorough(lambda: ["SELECT '", *["x" * MIB + "\n"] * 600], "x.sql:1: this statement is longer than 256 MiB"),
        thorough(lambda: ["/*" * MIB], "nested more than 19 deep"),
    ],
)
def test_a_statement_past_a_limit(work, postgres, pieces, message):
    with work.write("x.sql", "").open("w") as script:
        script.writelines(pieces())
    assert message in capped(work, "exec", "postgres", "x.sql", "--dry-run", mib=800, code=1)
    (work.folder / "x.sql").unlink()
