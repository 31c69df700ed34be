"""What Tab offers in a shell."""

from __future__ import annotations

import re
from collections.abc import Callable

import click

# The shell pastes a name into the command line as it is.
_PLAIN_WORD = re.compile(r"\w[\w./@+-]*")
Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def names_of(kind: str) -> Completer:
    """`kind` is "connection", "source" or "target"."""

    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
        from popetl.spec.glancing import names_in
        from popetl.spec.reader import project_folder

        found = filter(_PLAIN_WORD.fullmatch, names_in(project_folder(context.params.get("folder")))[kind])
        return sorted(name for name in found if name.casefold().startswith(begun.casefold()))

    return complete


# Paths are judged by whoever opens them, so these types only complete.
FOLDERS = click.Path(file_okay=False).shell_complete
FILES = click.Path().shell_complete
