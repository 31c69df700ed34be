"""The command line: arguments and printing. A command is one call on Project."""

import atexit
import gc
import os
import sys

from popetl.usercode.hiding import hide_pandas


def main() -> None:
    # Importing and exiting would spend a tenth of a second looking for garbage among modules.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # The thread that feeds the target must not wait long for its turn, or the server idles.
    sys.setswitchinterval(0.001)
    # Arrow imports numpy where it is installed, whose threads would spin on a core while they wait for work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    hide_pandas()
    from popetl.cli.commands import commands

    commands()
