"""Every value reaches every connector unchanged, or fails by name."""

import csv
import json
import re
import struct
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import openpyxl
from openpyxl.utils.escape import unescape
from pyarrow import parquet

from tests.support.systems import CORE, chosen, database_class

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
            past_six_digits = "".join(re.findall(r"\.\d{6}(\d+)", text)).rstrip("0")
            return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment, past_six_digits
        case "clock":
            if isinstance(value, timedelta):
                return Decimal(value // timedelta(microseconds=1)).scaleb(-6)
            hours, minutes, seconds = map(Decimal, text.lstrip("-").split(":"))
            return (hours * 3600 + minutes * 60 + seconds) * (-1 if text.startswith("-") else 1)
        case "json":
            return [json.loads(text, parse_float=Decimal)]
    return text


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


def pytest_generate_tests(metafunc):
    """Every pair of the first three, and their files. Each other system meets PostgreSQL."""
    is_thorough = metafunc.config.getoption("thorough")
    routes = [(origin, target) for origin in CORE for target in CORE]
    routes += [(origin, ending) for origin in (CORE if is_thorough else ["postgres"]) for ending in FORMATS]
    routes += [("sqlite", "parquet")]
    for kind in chosen(metafunc.config):
        routes += [("postgres", kind), *[("mysql", kind)] * is_thorough]
        routes += [(kind, "postgres"), *[(kind, kind)] * is_thorough] * bool(database_class(kind).cases)
    metafunc.parametrize(("origin", "target"), dict.fromkeys(routes))


def apart(cases, copy, target):
    """Each value that the target must refuse becomes a case of its own."""
    for case in cases:
        refused = [value for value in case.values if target not in FORMATS and copy.refuses(value, case)]
        yield from (replace(case, values=[value], refused_by=target) for value in refused)
        if kept := [value for value in case.values if value not in refused]:
            yield replace(case, values=kept)


def sampled(cases):
    """Every third of each family, with its first."""
    families = dict.fromkeys(case.family for case in cases)
    return [case for family in families for case in [case for case in cases if case.family == family][::3]]


def test_unchanged_or_refused_by_name(origin, target, work, new_database, pytestconfig):
    is_file = target in FORMATS
    source, copy = new_database(origin), new_database(origin if is_file else target)
    is_whole = is_file or target in CORE or pytestconfig.getoption("thorough") or pytestconfig.getoption("system")
    tried = source.cases if is_whole else sampled(source.cases)
    cases = {f"t{at}": case for at, case in enumerate(apart(tried, copy, target))}
    for table, case in cases.items():
        source.fill(table, case)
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
        if target in case.refused_by.split() or (case.refused_by == "all" and (origin, target) != ("sqlite", "sqlite")):
            if not re.search(f"(?i){table}.*column 'v', the row with .*id=0.*: the value", result["error"] or ""):
                wrong.append((case, result["error"]))
        elif result["error"]:
            wrong.append((case, result["error"]))
        else:
            arrived[table] = case
            values = written(work.folder / f"{table}.{target}", case) if is_file else copy.stored(table, case)
            if [meaning(value, case.family) for value in values] != expected(case):
                wrong.append((case, values))
    assert wrong == []

    if is_file:
        for table, case in arrived.items():
            copy.fill(table, replace(case, values=[]))
        steps = [{"source": ["file", f"{table}.{target}"], "target": ["copy", table]} for table in arrived]
        work.steps(*steps).cli("load")
        for table, case in arrived.items():
            # A JSON file has one null for both.
            lost = [[None]] * (target == "jsonl")
            back = [meaning(value, case.family) for value in copy.stored(table, case)]
            assert back == [None if value in lost else value for value in expected(case)], case
    else:
        again = work.cli("map", "--json").json["steps"]
        assert [step["sql"] for step in again if step["name"] in arrived] == [[]] * len(arrived)
