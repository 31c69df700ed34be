"""`columns`, `mapping`, `stt`, `sttappend`, functions and calculations."""

import json
import re
from decimal import Decimal

import pytest

import popetl

PEOPLE = "First,Last,Born\nAda,Byron,18151210\n"


@pytest.fixture
def mapped(work):
    def load(text, source=None, **keys):
        work.write("in.csv", text)
        work.steps({"source": source or ["file", "in.csv"], "target": ["file", "out.jsonl"], **keys}).cli("load")
        return [json.loads(line, parse_float=Decimal) for line in work.read("out.jsonl").splitlines()]

    return load


@pytest.mark.parametrize(
    ("keys", "row"),
    [
        ({"mapping": {"name": "last", "given": "First"}}, {"name": "Byron", "given": "Ada"}),
        ({"stt": {"last": {}, "again": {"s": "Last", "f": "upper()"}}}, {"last": "Byron", "again": "BYRON"}),
        (
            {"sttappend": {"name": {"s": "First"}, "born": {"f": "fDCast()"}, "new": {"f": "fNull('x')"}}},
            {"name": "Ada", "Last": "Byron", "born": "1815-12-10", "new": "x"},
        ),
        ({"sttappend": {"First": {"s": "Last"}}}, {"First": "Byron", "Born": 18151210}),
        ({"col": {"a": "v(9)", "b": "i"}, "map": {"a": "First"}}, {"a": "Ada", "b": None}),
        ({"mapping": {"a": "First"}, "sttappend": {"a": {"f": "[fR('A','O'), upper()]"}}}, {"a": "ODA"}),
        (
            {
                "stt": {
                    "full": {"c": [["f", "l", "n"], "{0} {1}{2}"]},
                    "f": {"s": "First"},
                    "l": {"s": '"Last"'},
                    "n": {"c": "NULL"},
                }
            },
            {"full": "Ada Byron", "f": "Ada", "l": "Byron", "n": None},
        ),
        ({"stt": {"year": {"c": "born // 10000", "t": "smallint"}}}, {"year": 1815}),
    ],
)
def test_the_columns_that_keys_give(mapped, keys, row):
    assert [list(found.items()) for found in mapped(PEOPLE, **keys)] == [list(row.items())]


def test_sort_by_source(mapped, work):
    work.settings["sort_by_source"] = True
    assert list(mapped(PEOPLE, mapping={"b": "Born", "f": "First"})[0]) == ["f", "b"]


def test_a_file_with_no_header_feeds_entries_in_order(mapped):
    source = {"connection": "file", "object": "in.csv", "header": False}
    assert mapped("1,a,z\n", source, stt={"id": {"t": "int"}, "last": {"s": "col_2"}, "word": {}}) == [
        {"id": 1, "last": "z", "word": "a"}
    ]


def test_s_may_name_the_expression_behind_an_alias(mapped, sqlite):
    sqlite.make("t", "BUDAT TEXT", [("20260131",)])
    query = ["sqlite", ["SELECT t.BUDAT AS Other,", "BUDAT AS PostDate FROM t;", "GO"]]
    assert mapped(
        "", query=query, partition={"column": "BUDAT", "agg": "m"}, stt={"PostDate": {"s": "BUDAT", "f": "fDCast()"}}
    ) == [{"PostDate": "2026-01-31"}]


@pytest.mark.parametrize(
    ("entry", "given", "results"),
    [
        (
            {"f": "fDCast()"},
            ["20240229", "20230229", "00000000", "99991231", " "],
            ["2024-02-29", None, None, None, None],
        ),
        ({"f": "fDCast()", "t": "v(10)"}, ["20240229"], ["02/29/2024"]),
        ({"f": "fDTCast()"}, ["20240229", "20240229235958"], ["2024-02-29 00:00:00", "2024-02-29 23:59:58"]),
        ({"f": "fDTCast()", "t": "date"}, ["20240229235958"], ["2024-02-29"]),
        ({"f": "fTCast()"}, ["235958", "000000", "250000"], ["23:59:58", None, None]),
        ({"f": "fDFile()"}, ["31/01/2026 10:00", "2026-01-31T10", "x"], ["2026-01-31", "2026-01-31", None]),
        ({"f": "to_date('%b %d, %Y')"}, ["Feb 3, 2026"], ["2026-02-03"]),
        ({"f": "fNull(0)", "t": "int"}, [" ", "5"], [0, 5]),
        ({"f": "fClob()"}, ["", "a"], [None, "a"]),
        ({"f": "fPhone()"}, ["+44 (0) 12-3"], ["440123"]),
        ({"f": ["trim()", "lower()", "left(2)"]}, [" ÉCOLE "], ["éc"]),
        ({"f": ["right(2)", "lpad(4)"]}, ["abc"], ["00bc"]),
        ({"f": r"regex_replace('(\d)x', '\1')"}, ["1x2x"], ["12"]),
        ({"f": "null_if('n/a')", "t": "int"}, ["n/a", "3"], [None, 3]),
        ({"f": "round(2)"}, ["2.675", "-0.005"], [Decimal("2.68"), Decimal("-0.01")]),
        ({"f": "md5()"}, ["a"], ["0cc175b9c0f1b6a831c399e269772661"]),
        ({"f": "assume_zone('Asia/Tokyo')"}, ["2026-01-01 09:00:00"], ["2026-01-01 00:00:00+00:00"]),
        ({"f": "to_zone('Asia/Tokyo')"}, ["2026-01-01 00:00:00Z"], ["2026-01-01 09:00:00"]),
        ({"t": "int"}, ["007"], [7]),
        ({"c": "v / 3", "t": "decimal(5,2)"}, ["0.30"], [Decimal("0.10")]),
        ({"c": "v < current_date"}, ["2001-01-01"], [True]),
        ({"c": "v * 3"}, ["0.1"], [Decimal("0.3")]),
    ],
)
def test_functions(mapped, entry, given, results):
    assert [row["v"] for row in mapped("v\n" + "".join(f'"{v}"\n' for v in given), stt={"v": entry})] == results


def test_the_run_reports_dates_that_became_null(mapped, work):
    mapped("v\n20230229\n00000000\n20230228\n", stt={"v": {"f": "fDCast()"}})
    assert "fDCast() made 2 values of 'v' NULL" in work.cli("load").err


def test_fdcurr_is_one_value_for_the_run(mapped, small_slices):
    (moment,) = {row["at"] for row in mapped("v\n" + "1234567\n" * 2000, sttappend={"at": {"f": "fDCurr()"}})}
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", moment)


def test_a_registered_function_runs_in_workers(mapped, work, small_slices):
    suffix = "!"
    popetl.register_function("shout", lambda value, times: value + suffix * times)
    work.settings["processes"] = 2
    assert mapped("v\n" + "abcdefg\n" * 2000, stt={"v": {"f": "shout(2)"}}) == [{"v": "abcdefg!!"}] * 2000


def test_where_works_on_files(mapped, work):
    work.settings["params"] = {"least": 9}
    source = ["file", "in.csv", "n > $least AND day >= '2026-01-02'"]
    assert mapped("n,day,v\n10,2026-01-02,a\n9,2026-01-02,b\n10,2026-01-01,c\n,,d\n", source, stt={"v": {}}) == [
        {"v": "a"}
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mapping": {"First": "given", "Last": "family"}}, "reversed"),
        ({"stt": {"Frist": {}}}, "has no column 'Frist'; did you mean 'First'?"),
        ({"sttappend": {"x": {"s": "nope"}}}, "has no column 'nope'"),
        ({"stt": {"Last": {"t": "v(4)"}}}, "column 'Last', line 2 of in.csv: the value 'Byron' is longer than the 4"),
        ({"stt": {"Born": {"t": "decimal(5,0)"}}}, "the value 18151210 is too large"),
        ({"stt": {"x": {"c": "born / 13", "t": "decimal(12,2)"}}}, "more decimal places"),
        ({"stt": {"x": {"c": "CAST(first AS INT)"}}}, "line 2 of in.csv (First='Ada') cannot be calculated"),
        ({"stt": {"x": {"c": "sum(born)"}}}, "cannot use the expression"),
        ({"stt": {"x": {"c": "born / 0"}}}, "divides by zero"),
        ({"primary_key": ["id"]}, "names 'id', which is no column"),
    ],
)
def test_errors_name_the_place(work, sqlite, keys, message):
    work.write("in.csv", PEOPLE)
    assert message in work.steps({"source": ["file", "in.csv"], "target": ["sqlite", "t"], **keys}).fails("load")
    assert sqlite.tables() == []


def test_a_division_never_drops_digits_of_its_input(work):
    work.write("in.csv", "v\n123456789012345678.91\n")
    work.steps({"source": ["file", "in.csv"], "target": ["file", "out.csv"], "stt": {"v": {"c": "v / 1"}}})
    assert "more digits than the float" in work.fails("load")
