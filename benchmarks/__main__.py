"""Runs the scenarios on throwaway servers, and prints a table in Markdown."""

from __future__ import annotations

import argparse
import math
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from benchmarks.scenarios import Bench
from benchmarks.shapes import LINEITEM, MEGABYTE_ROWS, SHAPES
from benchmarks.timing import Contender
from tests.support.servers import server
from tests.support.systems import database_class

_SETTINGS = {
    "postgres": ["--shared_buffers=1GB", "--max_wal_size=8GB"],
    "mysql": ["--innodb-buffer-pool-size=2G", "--innodb-log-file-size=1G"],
}
# In a shorter run, starting the process decides the race.
_LEAST_SECONDS = 5


@dataclass(frozen=True)
class Scenario:
    measure: Callable[[Bench, int], list[Contender]]
    rows: int
    # Its rows grow until the fastest tool takes long enough.
    grows: bool = False


def _route(source: str, target: str, shape: str = "lineitem") -> Scenario:
    return Scenario(lambda bench, rows: bench.route(source, target, SHAPES[shape], rows), SHAPES[shape].rows, True)


_ROUTES = "postgres-postgres mysql-postgres postgres-mysql csv-postgres csv-sqlite postgres-parquet"
_SCENARIOS = {
    **{route: _route(*route.split("-")) for route in _ROUTES.split()},
    **{f"postgres-postgres-{shape}": _route("postgres", "postgres", shape) for shape in SHAPES if shape != "lineitem"},
    "mongo-postgres": replace(_route("mongo", "postgres"), rows=200_000),
    "transform": Scenario(Bench.transform, LINEITEM.rows, True),
    "merge": Scenario(Bench.merge, LINEITEM.rows, True),
    "incremental": Scenario(Bench.incremental, LINEITEM.rows),
    "small-tables": Scenario(Bench.small_tables, 100),
    "nothing-new": Scenario(partial(Bench.small_tables, again=True), 100_000),
    **{f"verify-{kind}": Scenario(partial(Bench.verify, source_kind=kind), 1_000_000) for kind in ("csv", "postgres")},
    "rejects-unconverted": Scenario(partial(Bench.rejects, quantity="n/a"), 1_000_000),
    "rejects-refused": Scenario(partial(Bench.rejects, quantity="-1"), 1_000_000),
    "python-transform": Scenario(Bench.python_transform, 2_000_000),
    "references": Scenario(Bench.references, 1_000_000),
    "tenfold": Scenario(Bench.tenfold, LINEITEM.rows // 2),
    "megabyte-rows": Scenario(Bench.megabyte_rows, MEGABYTE_ROWS.rows),
}


def _sized(scenario: Scenario, bench: Bench) -> int:
    """By a trial of the quick tools. The margin is for the time that they take to start."""
    if not scenario.grows:
        return scenario.rows
    trial = scenario.measure(replace(bench, runs=1, wanted=["duckdb", "native"]), scenario.rows)
    halves = math.ceil(2 * 1.15 * _LEAST_SECONDS / min(c.median for c in trial if not c.failure))
    return max(halves, 2) * scenario.rows // 2


def _line(name: str, rows: int, own: Contender, *others: Contender) -> str:
    cells = [name, f"{rows:,}", str(own)]
    for is_native in (False, True):
        timed = [other.median for other in others if other.is_native == is_native and not other.failure]
        cells.append(f"{own.median / min(timed):.2f}" if timed else "")
    return f"| {' | '.join(cells)} | {'; '.join(f'{other.name} {other}' for other in others)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=_SCENARIOS)
    parser.add_argument("--peer", action="append", choices=("duckdb", "ingestr", "dlt", "native", "none"), default=[])
    parser.add_argument("--rows", type=int, help="instead of as many as take the fastest tool five seconds")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--outrun", type=float, default=math.inf, help="run once a peer this many times the fastest's")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        @cache
        def admin(kind: str) -> Any:
            url = stack.enter_context(server(kind, *_SETTINGS.get(kind, ())))
            return stack.enter_context(closing(database_class(kind)(url)))

        @cache
        def database(kind: str, role: str) -> Any:
            return stack.enter_context(database_class(kind).new(admin, folder / role))

        bench = Bench(folder, database, options.runs, options.peer, options.outrun)
        print("| work | rows | popetl | to the fastest peer | to the native tools | the others |")
        print("| --- | ---: | ---: | ---: | ---: | --- |")
        for name in options.only or _SCENARIOS:
            rows = options.rows or _sized(_SCENARIOS[name], bench)
            print(_line(name, rows, *_SCENARIOS[name].measure(bench, rows)), flush=True)


main()
