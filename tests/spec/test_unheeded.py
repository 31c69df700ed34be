"""Keys and options that a file has no use for."""

from zipfile import ZipFile

import pytest

from popetl.connectors.file.options import OPTIONS

STEP = {"source": ["file", "in.csv"], "target": ["file", "out.csv"]}
VALUES = {
    "delimiter": ";",
    "quote": "'",
    "header": False,
    "encoding": "utf-16",
    "skip_rows": 1,
    "null": "x",
    "decimal": ",",
    "thousands": ".",
    "date_format": "%d/%m/%Y",
    "empty_rows": "keep",
    "escape_formulas": True,
    "sheet": "other",
}


def file(name, **options):
    return {"connection": "file", "object": name, **options}


def warnings(work, **keys):
    return work.steps(STEP | keys).cli("validate").err.splitlines()


def test_a_tables_keys_get_one_warning_and_the_file_is_written(work):
    work.write("in.csv", "id\n1\n1\n")
    keys = {"on_change": "fail", "primary_key": ["id"], "indexes": [["id"]]}
    (warning,) = work.steps(STEP | keys).cli("run").err.splitlines()
    assert '"primary_key", "indexes" and "on_change" cannot be enforced in the file out.csv; remove them' in warning
    assert ("main.steps.json:" in warning, '"unique"' in warning, '"ref"' in warning) == (True, True, True)
    assert work.read("out.csv") == "id\n1\n1\n"


@pytest.mark.parametrize(
    "keys",
    [
        {"primary_key": [], "indexes": []},
        {"primary_key": ["id"], "checks": {"unique": [["ID"]]}},
        {"id": {"from": ["a"]}},
        {"source": file("in/*", sheet="a")},
        {"source": file("in.json", format="csv", delimiter=";")},
        {"source": file("in.json", delimiter=None)},
        {"target": file("out.csv", skip_rows=1), "mode": "append"},
    ],
)
def test_what_is_heeded_gets_none(work, keys):
    assert warnings(work, **keys) == []


def test_skip_rows_gets_none_as_the_flag_append_needs_it(work):
    work.write("in.csv", "id,note\n2,b\n")
    work.write("out.csv", "My,title\nid,note\n1,a\n")
    assert work.steps(STEP | {"target": file("out.csv", skip_rows=1)}).cli("load", "--append").err == ""
    assert work.read("out.csv") == "My,title\nid,note\n1,a\n2,b\n"


def test_copy_and_discover_ask_nothing_in_vain(work, sqlite):
    from popetl import Project

    sqlite.make("s", "id integer PRIMARY KEY, v text UNIQUE", [(1, "a")])
    assert Project.copy(sqlite.url, str(work.folder / "s.jsonl")).steps[0].warnings == []
    work.cli("discover", "sqlite", "file", "--incremental")
    assert work.cli("run", "-q").text == ""


def test_an_option_gets_a_warning_on_its_endpoint_and_not_on_its_connection(work):
    work.settings["connections"]["file"] |= {"delimiter": ";", "header": False}
    assert warnings(work, source=["file", "in.json"], target=file("out.parquet")) == []
    source, target = warnings(work, source=file("*.json", Delimiter=";", header=False), target=file("o.pq", null="x"))
    assert source.endswith('reading *.json as json ignores "Delimiter" and "header"; remove them')
    assert target.endswith('writing o.pq as parquet ignores "null"; remove it')


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet", "xlsx"])
def test_the_options_that_get_a_warning_are_those_that_change_nothing_written(work, sqlite, extension):
    assert {*VALUES, "format"} == set(OPTIONS)
    sqlite.make("s", "t text, n decimal(8,2), d date", [("=a,b", 1234.5, "2026-01-02"), (None, None, None)])
    ends = {key: file(f"{key}.{extension}", **{key: value}) for key, value in VALUES.items()}
    ends["plain"] = file(f"plain.{extension}")
    said = work.steps(*({"source": ["sqlite", "s"], "target": end} for end in ends.values())).cli("load").err

    def content(key):
        path = work.folder / ends[key]["object"]
        if extension != "xlsx":
            return path.read_bytes()
        with ZipFile(path) as book:
            return list(map(book.read, book.namelist()))

    same = {key for key in VALUES if content(key) == content("plain")}
    # A sheet's text is never a formula, which is what that option asks for; and any run may be given --append.
    spared = {"xlsx": "escape_formulas", "csv": "skip_rows"}.get(extension)
    assert {key for key in VALUES if f'ignores "{key}"' in said} == same - {spared}
