"""The command line: arguments and printing. A command is one call on Project."""

from popetl.cli.commands import main

__all__ = ["main"]
