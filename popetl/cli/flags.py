"""The flags that commands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from popetl.cli.completion import FILES, FOLDERS, names_of
from popetl.cli.usage import no_url

Command = Callable[..., None]


def _params(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    """A name that is given twice makes a list."""
    if not given:
        return {}
    from popetl.sqltext.params import typed

    values: dict[str, list[Any]] = {}
    for name, equals, value in (written.partition("=") for written in given):
        if not equals:
            raise click.BadParameter("write it as NAME=VALUE")
        values.setdefault(name, []).append(typed(value))
    return {name: items if len(items) > 1 else items[0] for name, items in values.items()}


def flags(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


CONFIG = click.option(
    "-c",
    "--config",
    "folder",
    metavar="DIR",
    callback=no_url,
    shell_complete=FOLDERS,
    help="The project; else POPETL_CONFIG, else ./configs.",
)
PROCESSES = click.option("--processes", type=click.IntRange(1, 256), metavar="N", help="Workers, and steps at once.")
OUTPUT = flags(
    click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object."),
    click.option("-q", "--quiet", is_flag=True, help="Print only problems."),
    click.option("-v", "--verbose", is_flag=True, help="Also print the SQL that popetl sends."),
    click.option(
        "--log-file", metavar="FILE", shell_complete=FILES, help="Append all messages to this file, with their times."
    ),
)
COMMON = flags(
    CONFIG,
    PROCESSES,
    click.option("--scheduler", metavar="ADDRESS", help="Move the rows on this Dask cluster."),
    OUTPUT,
)
CHOOSING = flags(
    click.option(
        "--source",
        "sources",
        shell_complete=names_of("source"),
        callback=no_url,
        multiple=True,
        metavar="NAME",
        help="Only steps that read this object or connection.",
    ),
    click.option(
        "--target",
        "targets",
        shell_complete=names_of("target"),
        callback=no_url,
        multiple=True,
        metavar="NAME",
        help="Only steps that write it. Both repeat, and take globs.",
    ),
)
PARAM = click.option(
    "--param", "params", multiple=True, metavar="NAME=VALUE", callback=_params, help="Set a parameter."
)
DRY_RUN = click.option("--dry-run", is_flag=True, help="Print the SQL, and change nothing.")
WAIT = click.option(
    "--wait", type=click.FloatRange(0), default=0, metavar="SECONDS", help="Wait for another run's lock."
)
LOADING = flags(
    click.option("--append", is_flag=True, help="Keep the targets' old rows."),
    click.option("--full-refresh", is_flag=True, help="Read everything again, whatever the position or window."),
    click.option("--resume", is_flag=True, help="Go on from a failed load's finished slices, and keep this one's."),
    WAIT,
)
