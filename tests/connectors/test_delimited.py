import csv
import gzip
import io
import json
import random

import pytest
from pyarrow import parquet

from tests.support.workspace import public_data, thorough

CLEAN = "id,name,day,amount\n1,Ana,2026-01-31,1234.50\n2,Bo,2026-02-01,-0.25\n"


@pytest.fixture
def read(work):
    def read(content, name="in.csv", code=0, **options):
        if content is not None:
            work.write(name, content)
        step = {"source": {"connection": "file", "object": name, **options}, "target": ["file", "out.parquet"]}
        outcome = work.steps(step).cli("load", code=code)
        return outcome.err if code else parquet.read_table(work.folder / "out.parquet")

    return read


@pytest.mark.parametrize(
    "name",
    "comma_in_quotes empty empty_crlf escaped_quotes json newlines newlines_crlf quotes_and_newlines simple "  # noqa: SIM905
    "simple_crlf utf8".split(),
)
def test_csv_spectrum(read, name):
    folder = public_data("csv-spectrum")
    content = (folder / f"{name}.csv").read_bytes()
    if name.endswith("crlf"):  # a checkout may have changed its line ends
        content = content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    rows = read(content).to_pylist()
    assert [{key: str(value) for key, value in row.items()} for row in rows] == json.loads(
        (folder / f"{name}.json").read_bytes()
    )


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.rstrip(), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        ("sep=|\n" + CLEAN.replace(",", "|"), {}),
        ("\n" + CLEAN.replace("\n", "\n\n") + ",,,\n", {}),
        ("Sales report\n\n" + CLEAN, {}),
        ("Sales report,,,\n" + CLEAN, {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("id,name", " id , name "), {}),
        (CLEAN.replace("2026-01-31", "31/01/2026").replace("2026-02-01", "01/02/2026"), {}),
        (CLEAN.replace("2026-01-31", "Jan 31 2026").replace("2026-02-01", "Feb 1 2026"), {}),
        (CLEAN.replace("1234.50", '"1,234.50"'), {}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("a\nb,c\n" + CLEAN, {"skip_rows": 2}),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, saved, options):
    assert read(CLEAN) == read(saved, **options)


@pytest.mark.parametrize(
    ("values", "arrow"),
    [
        (["00501", "10001", "+4412", "1E5"], "string"),
        (["10.100.200.123", "192.168.100.200"], "string"),
        (["555 123 456"], "string"),
        (["1", "9223372036854775807"], "int64"),
        (["1", "9223372036854775808"], "decimal128(38, 0)"),
        (["0.1", "12.345"], "decimal128(15, 3)"),
        (["1.5e-7", "2"], "double"),
        (["1"] * 600_000 + ["x"], "string"),
        (["true", "FALSE"], "bool"),
        (["NA", "NULL", "\\N", "null"], "string"),
        (["2026-02-30"], "string"),
        (["2026-01-01 10:00:00", "2026-01-01T10:00:00.5"], "timestamp[us]"),
        (["2026-01-01T10:00:00+02:00"], "timestamp[us, tz=UTC]"),
    ],
    ids=lambda given: str(given)[:40],
)
def test_a_type_follows_from_all_values(read, values, arrow):
    column = read("k,v\n" + "".join(f"some key,{value}\n" for value in values))["v"]
    assert str(column.type) == arrow
    assert arrow != "string" or column.to_pylist() == values


def test_null_and_empty_text_differ(read):
    assert read('a\n""\n\n x \n')["a"].to_pylist() == ["", None, " x "]
    assert read('a,b\nNA,"NA"\n', null="NA").to_pylist() == [{"a": None, "b": "NA"}]


def test_a_bom_before_a_quoted_header(read):
    assert read('\ufeff"id,x",v\r\n1,"a\r\nb"\r\n').to_pylist() == [{"id,x": 1, "v": "a\r\nb"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n x ,1\np,q,r\n", "line 3 of in.csv has 3 fields, not 2"),
        ('a,b\n"x\ny",1\nz\n', "line 4 of in.csv has 1 field, not 2"),
        ('a,b\nx,1\n"open,2\n', "line 3 of in.csv opens a quote that is never closed"),
        ('a,b\nx,1\n"a"b,2\n', "line 3 of in.csv has text after a closing quote"),
        ("day\n01/02/2026\n", '"date_format"'),
        ('n,m\n"1,234",x\n', '"decimal"'),
        ("id;amount\n1;1.500\n2;300\n", '"decimal"'),
        ("name,\nbob,Paris\nal,Rome\n", "a column with no name"),
        ("a,a\n1,2\n", "names 'a' twice"),
        ("a\ncafé\n".encode("cp1252"), 'line 2 of in.csv is not utf-8 text; set "encoding"'),
        (CLEAN.encode("utf-16"), '"encoding"'),
        ("", "is empty"),
        (",".join(f"c{n}" for n in range(20_001)) + "\n", "20,000 columns"),
    ],
    ids=lambda given: str(given)[:30],
)
def test_a_faulty_file_names_its_line_and_cure(read, content, message):
    assert message in read(content, code=1)


def test_a_glob_reads_files_whose_columns_differ_in_order_and_case(read, work):
    work.write("in/1.csv", "a,b\n1,x\n")
    work.write("in/2.csv.gz", gzip.compress(b"B;A\ny;2\n"))
    assert read(None, "in/*.csv*").to_pylist() == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
    work.write("in/3.csv", "a\n3\n")
    assert "in/3.csv has no column 'b'" in read(None, "in/*.csv*", code=1)
    assert "does not exist" in read(None, "none/*.csv", code=1)


def test_a_file_that_was_cut_short_is_refused(read):
    assert "cannot be read" in read(gzip.compress(CLEAN.encode() * 500)[:-20], "in.csv.gz", code=1)


@pytest.mark.parametrize("seed", [0, 1, *map(thorough, range(2, 6))])
def test_random_text_survives_reading_in_slices_and_writing(work, small_slices, seed):
    chance = random.Random(seed)
    letters = ["a", ",", '"', " ", "é", ";", "\\", *["\n", "\r\n", "\r"] * (seed % 2)]
    rows = [
        [str(n), *("x" + "".join(chance.choices(letters, k=chance.randrange(9))) for _ in "ab")] for n in range(400)
    ]
    text = io.StringIO()
    csv.writer(text).writerows([["n", "a", "b"], *rows])
    work.write("in.csv", text.getvalue())
    work.steps({"source": ["file", "in.csv"], "target": ["file", "out.csv"]}).cli("load", "--processes", 3)
    assert list(csv.reader(io.StringIO(work.read("out.csv"), newline="")))[1:] == rows


def test_writing_options(work):
    work.write("in.csv", "f,n,day,none\n=1+1,-1.5,2026-01-31,\n")
    options = {"delimiter": ";", "decimal": ",", "date_format": "%d.%m.%Y", "null": "NULL", "header": False}
    target = {"connection": "file", "object": "out.csv", "escape_formulas": True, **options}
    work.steps({"source": ["file", "in.csv"], "target": target}).cli("load")
    work.cli("load", "--append")
    assert work.read("out.csv") == "'=1+1;-1,5;31.01.2026;NULL\n" * 2


def test_a_header_that_starts_with_an_empty_name_is_no_title(read):
    assert read(",city\nbob,Paris\nal,Rome\n").to_pydict() == {"col_0": ["bob", "al"], "city": ["Paris", "Rome"]}


def test_marks_are_not_pooled_across_unlike_files(read, work):
    work.write("in/1.csv", "id;v\n1;1,5\n")
    work.write("in/2.csv", "id,v\n2,1.500\n")
    assert '"decimal"' in read(None, "in/*.csv", code=1)
