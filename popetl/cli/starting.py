"""The commands with which users start: `copy`, `init` and `discover`."""

from __future__ import annotations

from typing import Any

import click

from popetl.cli.completion import FILES, FOLDERS, names_of
from popetl.cli.flags import CONFIG, OUTPUT, PROCESSES, WAIT, flags
from popetl.cli.session import perform
from popetl.cli.usage import no_url

_TABLE = click.option(
    "--table",
    "tables",
    multiple=True,
    metavar="NAME",
    callback=no_url,
    help="Only this table. It repeats, and takes globs.",
)


@click.command(epilog="Example: popetl copy mysql://me@db1/shop postgresql://me@db2/shop --verify")
@click.argument("source", shell_complete=FILES)
@click.argument("target", shell_complete=FILES)
@_TABLE
@click.option("--append", is_flag=True, help="Keep the target's old rows.")
@click.option("--verify", is_flag=True, help="Then compare both sides, value by value.")
@flags(WAIT, PROCESSES, OUTPUT)
def copy(**options: Any) -> None:
    """Copy tables, with their keys and indexes. It needs no project.

    SOURCE and TARGET are each a database's URL, or the path of a database file, a data file or a folder.
    In single quotes, ${NAME} in a URL is read from the environment.
    """
    perform("_copy", **options)


@click.command(epilog="Example: popetl init demo")
@click.argument("named", metavar="[DIR]", required=False, callback=no_url, shell_complete=FOLDERS)
@flags(CONFIG, OUTPUT)
def init(named: str | None, folder: str | None, **options: Any) -> None:
    """Write a small project that runs as it is."""
    if named and folder:
        raise click.UsageError("name the folder once: as DIR, or with -c")
    perform("_init", folder=named or folder, **options)


@click.command(epilog="Example: popetl discover shop dw -c demo --incremental")
@click.argument("source", shell_complete=names_of("connection"))
@click.argument("target", shell_complete=names_of("connection"))
@_TABLE
@click.option("--incremental", is_flag=True, help='Propose "inc" and "merge" from keys and timestamps.')
@flags(CONFIG, OUTPUT)
def discover(**options: Any) -> None:
    """Write a mapping file for a source's tables.

    SOURCE and TARGET are the names of connections in popetl.json.
    """
    perform("discover", **options)
