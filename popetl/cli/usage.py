"""What a mistyped command line is told. No message repeats a password."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from click.exceptions import NoArgsIsHelpError

_LOGIN = re.compile(r"(?is)(://|\b(?:pass\w*|pwd)=)(?:.*@)?\S*")
# For a word too many, by the flag that the command has.
_CURES = {
    "targets": "name the project with -c DIR, and a step with --target NAME",
    "tables": "write --table before each table, and put a * or a space in quotes",
}


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _explaining(args):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _explaining(ctx.args):
            return super().invoke(ctx)


@contextmanager
def _explaining(arguments: Sequence[str]) -> Iterator[None]:
    wants_json = "--json" in arguments
    try:
        yield
    except NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        message = _LOGIN.sub(r"\1***", error.format_message())
        if cure := _cure(error):
            message = f"{message.rstrip('.')}; {cure}"
        if wants_json:
            click.echo(json.dumps({"ok": False, "steps": [], "errors": [message]}))
        raise click.UsageError(message, error.ctx) from None


def _cure(error: click.UsageError) -> str:
    command = error.ctx and error.ctx.command
    if isinstance(command, Commands) and isinstance(error, click.NoSuchOption):
        return "flags go after the command, as in: popetl run -c configs"
    flags = command.params if command and "extra argument" in error.message else ()
    return next((_CURES[flag.name] for flag in flags if flag.name in _CURES), "")


def no_url(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
    """Later messages would repeat it."""
    names = given if isinstance(given, tuple) else [given or ""]
    if any("://" in name and not name.startswith("s3://") for name in names):
        raise click.BadParameter("it takes a name, not a URL; between two URLs, run: popetl copy SOURCE TARGET")
    return given
