"""The command line: arguments and printing. A command is one call on Project."""

import atexit
import gc


def main() -> None:
    # Importing and exiting would spend a tenth of a second looking for garbage among modules.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from popetl.cli.commands import commands

    commands()
