"""The commands and their flags."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from popetl.cli.session import perform

Command = Callable[..., None]
_NOT_YET = ("init", "discover", "copy", "report", "schema")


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


def _refuse(context: click.Context, option: click.Parameter, given: str | None) -> None:
    if given is not None:
        raise click.UsageError(f"{option.opts[0]} is not supported by this version of popetl")


def _flags(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


_common = _flags(
    click.option("-c", "--config", "folder", metavar="DIR", help="The project; else POPETL_CONFIG, else ./configs."),
    click.option("--processes", type=click.IntRange(1, 256), metavar="N", help="Workers, and steps at once."),
    click.option("--scheduler", metavar="ADDRESS", help="Move the rows on this Dask cluster."),
    click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object."),
    click.option("-q", "--quiet", is_flag=True, help="Print only problems."),
    click.option("-v", "--verbose", is_flag=True, help="Also print the SQL that popetl sends."),
    click.option("--log-file", metavar="FILE", help="Append all messages to this file, with their times."),
)
_choosing = _flags(
    click.option(
        "--source",
        "sources",
        multiple=True,
        metavar="NAME",
        help="Only steps that read this object or connection.",
    ),
    click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="NAME",
        help="Only steps that write it. Both repeat, and take globs.",
    ),
)
_param = click.option(
    "--param", "params", multiple=True, metavar="NAME=VALUE", callback=_params, help="Set a parameter."
)
_dry_run = click.option("--dry-run", is_flag=True, help="Print the SQL, and change nothing.")
_wait = click.option(
    "--wait", type=click.FloatRange(0), default=0, metavar="SECONDS", help="Wait for another run's lock."
)
_loading = _flags(
    click.option("--append", is_flag=True, help="Keep the targets' old rows."),
    click.option("--full-refresh", is_flag=True, help="Read everything again, whatever the position or window."),
    click.option("--resume", is_flag=True, help="Go on from a failed load's finished slices, and keep this one's."),
    _wait,
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        wants_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            if wants_json:
                click.echo(json.dumps({"ok": False, "steps": [], "errors": [error.format_message()]}))
            raise

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _NOT_YET:
            raise click.UsageError(f"{cmd_name} is not supported by this version of popetl")
        return super().get_command(ctx, cmd_name)


@click.group(
    "popetl",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="popetl")
def commands() -> None:
    """Map and load data between databases and files, without changing a value.

    Exit codes: 0 done; 1 a step failed; 2 bad usage or configuration, and nothing ran; 3 locked by another run.
    """


@commands.command("map", epilog="Example: popetl map -c configs --dry-run")
@_flags(_dry_run, _choosing, _param, _common)
def map_tables(**options: Any) -> None:
    """Create or change the target tables."""
    perform("map", **options)


@commands.command(epilog="Example: popetl load -c configs --target orders --wait 600")
@_flags(_loading, _choosing, _param, _common)
def load(**options: Any) -> None:
    """Move the rows, and run the exec steps."""
    perform("load", **options)


@commands.command(epilog="Example: popetl run -c /srv/etl -q --log-file /srv/etl/run.log")
@_flags(_loading, _choosing, _param, _common)
@click.option("--due", hidden=True, flag_value="due", default=None, expose_value=False, callback=_refuse)
def run(**options: Any) -> None:
    """Map and load each step, and run the exec steps, in order."""
    perform("run", **options)


@commands.command("exec", epilog="Example: popetl exec dw sql_scripts --param start=2026-01-01")
@click.argument("connection")
@click.argument("scripts", metavar="PATH...", nargs=-1, required=True)
@_flags(_dry_run, _param, _common)
def exec_scripts(**options: Any) -> None:
    """Run SQL files and folders, by priority."""
    perform("exec", **options)


@commands.command(epilog="Example: popetl verify -c configs --target orders")
@click.option("--append", is_flag=True, help="Allow for the old rows that load --append has kept.")
@_flags(_choosing, _param, _common)
def verify(**options: Any) -> None:
    """Compare each source with its target, value by value."""
    perform("verify", **options)


@commands.command(epilog="Example: popetl rejects orders -c configs --retry")
@click.argument("step", required=False)
@click.option("--retry", is_flag=True, help="Load those that now pass.")
@click.option("--discard", is_flag=True, help="Forget them.")
@_flags(_wait, _choosing, _param, _common)
def rejects(**options: Any) -> None:
    """Show the rows that loads have set aside."""
    perform("rejects", **options)


@commands.command(epilog="Example: popetl validate -c configs --connect")
@click.option("--connect", is_flag=True, help="Also try each connection.")
@_flags(_choosing, _param, _common)
def validate(**options: Any) -> None:
    """Check the project's files, offline."""
    perform("validate", **options)


@commands.command(epilog="Example: popetl status -c configs --json")
@_flags(_choosing, _common)
def status(**options: Any) -> None:
    """Show each step's last result, rows, duration and position."""
    perform("status", **options)
