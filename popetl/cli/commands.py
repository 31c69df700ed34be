"""The commands."""

from __future__ import annotations

from typing import Any

import click

from popetl.cli import starting
from popetl.cli.completion import FILES, names_of
from popetl.cli.editors import schema
from popetl.cli.flags import CHOOSING, COMMON, DRY_RUN, LOADING, PARAM, WAIT, flags
from popetl.cli.session import perform
from popetl.cli.usage import Commands, no_url


@click.group(
    "popetl",
    cls=Commands,
    commands=[starting.copy, starting.init, starting.discover, schema],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Example: popetl init, and then popetl run",
)
@click.version_option(package_name="popetl")
def commands() -> None:
    """Map and load data between databases and files, without changing a value.

    Exit codes: 0 done; 1 a step failed, or verify found a difference; 2 bad usage or configuration, and nothing ran;
    3 locked by another run.
    """


@commands.command("map", epilog="Example: popetl map -c configs --dry-run")
@flags(DRY_RUN, CHOOSING, PARAM, COMMON)
def map_tables(**options: Any) -> None:
    """Create or change the target tables."""
    perform("map", **options)


@commands.command(epilog="Example: popetl load -c configs --target orders --wait 600")
@flags(LOADING, CHOOSING, PARAM, COMMON)
def load(**options: Any) -> None:
    """Move the rows, and run the exec steps."""
    perform("load", **options)


@commands.command(epilog="Example: popetl run -c /srv/etl -q --log-file /srv/etl/run.log")
@flags(LOADING, CHOOSING, PARAM, COMMON)
@click.option("--due", is_flag=True, help="Only the pipelines whose time has come, each once a period.")
def run(**options: Any) -> None:
    """Map and load each step, and run the exec steps, in order."""
    perform("run", **options)


@commands.command("exec", epilog="Example: popetl exec dw sql_scripts --param start=2026-01-01")
@click.argument("connection", shell_complete=names_of("connection"))
@click.argument("scripts", metavar="PATH...", nargs=-1, required=True, shell_complete=FILES)
@flags(DRY_RUN, PARAM, COMMON)
def exec_scripts(**options: Any) -> None:
    """Run SQL files and folders, by priority."""
    perform("exec", **options)


@commands.command(epilog="Example: popetl verify -c configs --target orders")
@click.option("--append", is_flag=True, help="Allow for the old rows that load --append has kept.")
@flags(CHOOSING, PARAM, COMMON)
def verify(**options: Any) -> None:
    """Compare each source with its target, value by value."""
    perform("verify", **options)


@commands.command(epilog="Example: popetl rejects orders -c configs --retry")
@click.argument("step", required=False, callback=no_url, shell_complete=names_of("target"))
@click.option("--retry", is_flag=True, help="Load those that now pass.")
@click.option("--discard", is_flag=True, help="Forget them.")
@flags(WAIT, CHOOSING, PARAM, COMMON)
def rejects(**options: Any) -> None:
    """Show the rows that loads have set aside."""
    perform("rejects", **options)


@commands.command(epilog="Example: popetl validate -c configs --connect")
@click.option("--connect", is_flag=True, help="Also try each connection.")
@flags(CHOOSING, PARAM, COMMON)
def validate(**options: Any) -> None:
    """Check the project's files, offline."""
    perform("validate", **options)


@commands.command(epilog="Example: popetl status -c configs --json")
@flags(CHOOSING, COMMON)
def status(**options: Any) -> None:
    """Show each step's last result, rows, duration and position."""
    perform("status", **options)


@commands.command(epilog="Example: popetl report -c configs -o report.html")
@click.option(
    "-o", "--output", metavar="FILE", shell_complete=FILES, help="The page to write; else popetl-report.html."
)
@flags(CHOOSING, COMMON)
def report(**options: Any) -> None:
    """Write one HTML page on the runs, failures, rejects and columns."""
    perform("report", **options)
