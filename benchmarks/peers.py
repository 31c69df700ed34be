"""The command lines of the contenders."""

from __future__ import annotations

import json
import shlex
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks.places import NO_DOWNLOADS, Place
from benchmarks.timing import Contender
from tests.support.servers import require_program

_NO_TELEMETRY = ["env", "INGESTR_DISABLE_TELEMETRY=true", "DISABLE_TELEMETRY=true", "RUNTIME__DLTHUB_TELEMETRY=false"]


def popetl(folder: Path, source: Place, target: Place, *steps: dict[str, Any], name: str = "popetl") -> Contender:
    """Each step's own keys are set on a plain load."""
    ends = {"source": ["source", Path(source.name).name], "target": ["target", Path(target.name).name]}
    folder.mkdir(exist_ok=True)
    connections = {"source": source.connection, "target": target.connection}
    (folder / "popetl.json").write_text(json.dumps({"connections": connections}))
    (folder / "steps.json").write_text(json.dumps([{**ends, **step} for step in steps or [{}]]))
    return Contender(name, [str(Path(sys.executable).with_name("popetl")), "load", "-c", str(folder)])


def duckdb(source: Place, target: Place, selection: str = "*", then: str = "") -> Contender:
    query = f"SELECT {selection} FROM {source.relation('source')}"
    load = f"INSERT INTO target.{target.name} {query}" if target.database else f"COPY ({query}) TO '{target.name}'"
    script = ["SET preserve_insertion_order = false", *source.attachment("source"), *target.attachment("target"), load]
    program = f"import duckdb, sys; duckdb.connect(config={NO_DOWNLOADS}).execute(sys.argv[1])"
    return Contender("DuckDB", [sys.executable, "-c", program, "; ".join([*script, then])])


def ingestr(source: Place, target: Place, *flags: str) -> Contender:
    ends = []
    for end, place in (("source", source), ("dest", target)):
        uri = place.database.url if place.database else f"{place.kind}://{place.name}"
        schema = "public" if place.kind == "postgres" else getattr(place.database, "name", "main")
        ends += f"--{end}-uri={uri}", f"--{end}-table={schema}.{Path(place.name).stem}"
    program = require_program("ingestr==1.1.22, on PyPI", "ingestr")
    command = [program, "ingest", *ends, "--yes", "--progress=log", "--no-load-timestamp", *flags]
    return Contender("ingestr", [*_NO_TELEMETRY, *command], makes_table=True)


def dlt(folder: Path, source: Place, target: Place, tables: list[str] | None = None, **options: Any) -> Contender:
    job = {
        "source": source.database.url if source.database else f"file:{source.name}",
        "target": target.database.url if target.database else f"file:{Path(target.name).parents[1]}",
        "tables": tables or [source.name],
        "bulk": tables is None,
        "cursor": options.pop("cursor", None),
        "folder": str(folder),
        "options": options if tables else {"table_name": Path(target.name).stem, **options},
    }
    python = Path(require_program("dlt, on PyPI", "dlt")).with_name("python")
    command = [str(python), str(Path(__file__).with_name("dlt_load.py")), json.dumps(job)]
    # Reading the tables in turns, as it does by default, it would open a connection for each.
    return Contender("dlt", [*_NO_TELEMETRY, "EXTRACT__NEXT_ITEM_MODE=fifo", *command], makes_table=True)


def client(place: Place, *statements: str) -> list[str]:
    if place.kind == "sqlite":
        return [require_program("sqlite3", "sqlite3"), place.database.path, *statements]
    if place.kind == "postgres":
        commands = [part for statement in statements for part in ("-c", statement)]
        return [require_program("postgresql", "psql"), "-Xq1", "-v", "ON_ERROR_STOP=1", *commands, place.database.url]
    parts = urlsplit(place.database.url)
    address = [f"-h{parts.hostname}", f"-P{parts.port}", f"-u{parts.username}", parts.path[1:]]
    flags = ["--quick", "--batch", "--skip-column-names", "--local-infile", "--default-character-set=utf8mb4"]
    return [require_program("mariadb-server", "mariadb"), *flags, *address, "-e", "; ".join(statements)]


def native(source: Place, target: Place, streams: int) -> Contender:
    """The systems' own clients, piped. With two streams, each takes half of the rows."""
    form = "csv" if source.kind == "csv" else "binary" if source.kind == target.kind else "text"
    writing = {
        "postgres": f"COPY {target.name} FROM STDIN (FORMAT {form})",
        "mysql": f"LOAD DATA LOCAL INFILE '/dev/stdin' INTO TABLE {target.name} CHARACTER SET utf8mb4",
        "sqlite": f".import --csv /dev/stdin {target.name}",
    }[target.kind]
    pipes = []
    for stream in range(streams):
        share = f" WHERE {next(iter(source.shape.columns))} % {streams} = {stream}" * (streams > 1)
        query = f"SELECT * FROM {source.name}{share}"
        if source.kind == "csv":
            reading = f"split -n l/{stream + 1}/{streams} {source.name}" + " | tail -n +2" * (stream == 0)
        else:
            reading = shlex.join(
                client(source, query if source.kind == "mysql" else f"COPY ({query}) TO STDOUT (FORMAT {form})")
            )
        pipes.append(f"{reading} | {shlex.join(client(target, writing))} &")
    return Contender(f"native × {streams}", ["bash", "-c", f"{' '.join(pipes)} wait"], is_native=True)
