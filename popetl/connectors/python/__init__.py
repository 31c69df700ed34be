"""Rows that Python code makes: a project's extracts, and tables in memory. They need no connection in the settings."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from popetl.connectors.system import System
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.schema import Column

if TYPE_CHECKING:
    import pyarrow as pa

    from popetl.connectors.python.spool import Spool


def _refuse_connection(name: str, options: Mapping[str, Any]) -> NoReturn:
    raise ValueError('extracts need no connection; remove it, and write ["python", "extracts.py:name"] in the step')


def _drop_spool(source: Endpoint) -> None:
    source.options["rows"].spool = None


SYSTEM = System(
    name="python",
    connector="popetl.connectors.python.source:PythonConnector",
    dialect="popetl.dialects.file:DIALECT",
    runs_sql=False,
    check_options=_refuse_connection,
    release=_drop_spool,
)


@dataclass(eq=False)
class Rows:
    """An endpoint's option "rows"."""

    start: Callable[[], Any]
    # Empty: the rows name their own columns.
    outputs: tuple[Column, ...] = ()
    # What `start` gave, so that mapping, loading and trying again need only one call.
    spool: Spool | None = None


def endpoint_of(table: pa.Table, name: str = "rows") -> Endpoint:
    return Endpoint(Connection(SYSTEM.name, SYSTEM.name), name, options={"rows": Rows(lambda: table)})


def extract_endpoint(written: object, arguments: Mapping[str, Any], where: str, folder: Path) -> Endpoint:
    """Imports the extract and checks it against its arguments. Raises ValueError."""
    from popetl.usercode.extracts import Invocation
    from popetl.usercode.loading import read_code

    call = Invocation(read_code(written, folder), arguments, folder)
    # An argument such as "token" is then hidden as a connection's is.
    texts = {name.lower(): value for name, value in arguments.items() if isinstance(value, str)}
    return Endpoint(
        Connection(SYSTEM.name, SYSTEM.name, options=texts),
        str(written),
        where=where,
        options={"rows": Rows(call, call.check())},
        arguments=json.dumps(arguments, sort_keys=True, default=str) if arguments else "",
    )
