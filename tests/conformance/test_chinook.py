import shutil
from decimal import Decimal
from itertools import pairwise

from tests.support.databases import Sqlite
from tests.support.workspace import public_data


def plain(rows):
    """SQLite gives floats and text where the servers give decimals and timestamps."""
    return [
        tuple(float(v) if isinstance(v, Decimal) else str(v) if hasattr(v, "year") else v for v in row) for row in rows
    ]


def test_every_row_goes_round_unchanged(work, sqlite, postgres, mysql, tmp_path):
    origin = Sqlite(f"sqlite:///{shutil.copy(public_data('chinook/Chinook_Sqlite.sqlite'), tmp_path)}")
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
