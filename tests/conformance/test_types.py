"""Every value reaches every connector unchanged, or fails by name."""

import csv
import json
import re
import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import openpyxl
import pytest
from openpyxl.utils.escape import unescape
from pyarrow import parquet

from tests.conformance.extremes import CASES

FORMATS = ["csv", "jsonl", "parquet", "xlsx"]


def meaning(value, family):
    """What a value is, however a driver or a file spells it."""
    if value is None:
        return None
    if family == "binary":
        return bytes.fromhex(value[2:]) if isinstance(value, str) else bytes(value)
    text = repr(value) if isinstance(value, float) else str(value)
    match family:
        case "boolean":
            return {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}[text.lower()]
        case "number":
            return Decimal(re.sub("[$,]", "", text))
        case "double" | "real":
            return struct.pack("d" if family == "double" else "f", float(text)) if text.lower() != "nan" else "nan"
        case "moment":
            moment = datetime.fromisoformat(text)
            return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        case "clock":
            if isinstance(value, timedelta):
                return Decimal(value // timedelta(microseconds=1)).scaleb(-6)
            hours, minutes, seconds = map(Decimal, text.lstrip("-").split(":"))
            return (hours * 3600 + minutes * 60 + seconds) * (-1 if text.startswith("-") else 1)
        case "json":
            return [json.loads(text, parse_float=Decimal)]
    return text


def fill(database, table, case):
    def bound(value):
        if case.family == "binary":
            return meaning(value, "binary")
        if case.spelling.startswith("bit") and database.kind == "mysql":
            return int(value)
        if database.kind == "mysql" and case.family == "moment":
            return value.removesuffix("+00:00")
        return float(value) if database.kind == "sqlite" and case.family == "double" else value

    database.make(table, f"id integer PRIMARY KEY, v {case.spelling}", enumerate([*map(bound, case.values), None]))


def stored(database, table, case):
    if database.kind == "postgres":
        return [v for _, v in database.all(table, "id, CASE WHEN v IS NOT NULL THEN format('%s', v) END")]
    # The server prints a FLOAT with six digits, and the driver makes sets and NULLs of some text.
    selected = {"real": "v + 0e0", "text": "CAST(v AS CHAR)"}.get(case.family) if database.kind == "mysql" else None
    return [v for _, v in database.all(table, f"id, {selected or 'v'}")]


def written(path, case):
    if path.suffix == ".parquet":
        return parquet.read_table(path)["v"].to_pylist()
    if path.suffix == ".xlsx":
        cells = [value for _, value in openpyxl.load_workbook(path).active.values][1:]
        return [unescape(value) if isinstance(value, str) else value for value in cells]
    with path.open(newline="", encoding="utf-8") as file:
        if path.suffix == ".csv":
            csv.field_size_limit(1 << 20)
            *rows, last = [value for _, value in list(csv.reader(file))[1:]]
            return [*rows, None if path.read_bytes().endswith(b",\n") else last]
        *rows, last = [json.loads(line, parse_float=Decimal)["v"] for line in file]
    return [*(json.dumps(value) if case.family == "json" else value for value in rows), last]


def expected(case):
    return [*(meaning(value, case.family) for value in case.values), None]


@pytest.mark.parametrize("target", [*CASES, *FORMATS])
@pytest.mark.parametrize("kind", CASES)
def test_unchanged_or_refused_by_name(kind, target, work, new_database):
    source, cases = new_database(kind), {f"t{at}": case for at, case in enumerate(CASES[kind])}
    if kind == "mysql":
        source.run("SET sql_mode = ''")
    for table, case in cases.items():
        fill(source, table, case)
    is_file = target in FORMATS
    copy = new_database(kind if is_file else target)
    steps = [
        {
            "name": table,
            "source": ["source", table],
            "target": ["file", f"{table}.{target}"] if is_file else ["copy", table],
        }
        for table in cases
    ]
    results = work.connect(source=source, copy=copy).steps(*steps).cli("run", "--json", code=None).json["steps"]

    arrived, wrong = {}, []
    for (table, case), result in zip(cases.items(), results, strict=True):
        # Within SQLite a value is copied as it is stored, whatever its column says.
        if target in case.refused_by.split() or (case.refused_by == "all" and (kind, target) != ("sqlite", "sqlite")):
            if not re.search(f"{table}.*column 'v', the row with id=0: the value", result["error"] or ""):
                wrong.append((case, result["error"]))
        elif result["error"]:
            wrong.append((case, result["error"]))
        else:
            arrived[table] = case
            values = written(work.folder / f"{table}.{target}", case) if is_file else stored(copy, table, case)
            if [meaning(value, case.family) for value in values] != expected(case):
                wrong.append((case, values))
    assert wrong == []

    if is_file:
        for table, case in arrived.items():
            copy.make(table, f"id integer PRIMARY KEY, v {case.spelling}")
        steps = [{"source": ["file", f"{table}.{target}"], "target": ["copy", table]} for table in arrived]
        work.steps(*steps).cli("load")
        for table, case in arrived.items():
            # A JSON file has one null for both.
            lost = [[None]] * (target == "jsonl")
            back = [meaning(value, case.family) for value in stored(copy, table, case)]
            assert back == [None if value in lost else value for value in expected(case)], case
    else:
        again = work.cli("map", "--json").json["steps"]
        assert [step["sql"] for step in again if step["name"] in arrived] == [[]] * len(arrived)
