import shutil
from contextlib import closing
from decimal import Decimal
from itertools import pairwise

import pytest

from tests.support.systems import CORE, chosen
from tests.support.systems.sqlite import Sqlite
from tests.support.workspace import public_data, thorough


def plain(rows):
    """SQLite gives floats and text where the servers give decimals and timestamps."""
    return [
        tuple(float(v) if isinstance(v, Decimal) else str(v) if hasattr(v, "year") else v for v in row) for row in rows
    ]


@pytest.fixture
def origin(tmp_path):
    with closing(Sqlite(f"sqlite:///{shutil.copy(public_data('chinook/Chinook_Sqlite.sqlite'), tmp_path)}")) as copy:
        yield copy


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        kinds = [*(kind for kind in chosen(metafunc.config) if kind not in CORE), "xlsx"]
        is_named = metafunc.config.getoption("system")
        metafunc.parametrize("kind", [kind if is_named or kind == "access" else thorough(kind) for kind in kinds])


def test_every_row_comes_back_equal(kind, work, origin, sqlite, new_database):
    ending = ".xlsx" * (kind == "xlsx")
    work.connect(origin=origin, there=work.settings["connections"]["file"] if ending else new_database(kind))
    steps = []
    for table in origin.tables():
        # Codes such as 70174 are text only because the table says so.
        sqlite.make(table, ", ".join(map(" ".join, origin.types(table).items())))
        columns = {name: name for name in origin.types(table)}
        steps.append({"source": ["origin", table], "target": ["there", table + ending]})
        steps.append({"source": ["there", table + ending], "target": ["sqlite", table], "mapping": columns})
    work.steps(*steps).cli("load")
    assert {table: sqlite.all(table) for table in sqlite.tables()} == {t: origin.all(t) for t in origin.tables()}


def test_every_row_goes_round_unchanged(work, origin, sqlite, postgres, mysql):
    tables = origin.tables()
    route = [("origin", ""), ("postgres", ""), ("mysql", ""), ("file", ".parquet"), ("sqlite", "")]
    work.connect(origin=origin).steps(
        *(
            {"source": [source, table + read], "target": [target, table + written]}
            for (source, read), (target, written) in pairwise(route)
            for table in tables
        )
    )
    work.cli("map")
    work.cli("load")

    assert sum(map(sqlite.count, tables)) == 15_607
    for table in tables:
        for copy in (postgres, mysql, sqlite):
            assert plain(copy.all(table)) == origin.all(table)
        for copy in (postgres, mysql):
            assert copy.primary_key(table) == origin.primary_key(table)
            assert copy.required(table) == origin.required(table)
    assert postgres.types("Invoice")["Total"] == "numeric(10,2)"
    assert postgres.types("Invoice")["BillingCity"] == "character varying(40)"
    assert mysql.types("Invoice")["Total"] == "decimal(10,2)"
    assert mysql.types("Invoice")["BillingCity"] == "varchar(40)"
    assert not any(step["sql"] for step in work.cli("map", "--json").json["steps"])
