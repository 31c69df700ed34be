"""One command from start to exit code."""

from __future__ import annotations

import json
import logging
import signal
import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from popetl.cli.output import status_table, writing_messages
from popetl.model.errors import ConfigError, RunFailed, Stopped
from popetl.model.results import RunResult
from popetl.model.wording import counted

log = logging.getLogger("popetl")
_FAILED, _BAD_USAGE, _LOCKED = 1, 2, 3
_WITH_PROGRESS = ("load", "run", "exec", "verify", "_copy")


def perform(
    command: str,
    *,
    folder: str | None = None,
    processes: int | None = None,
    scheduler: str | None = None,
    as_json: bool,
    quiet: bool,
    verbose: bool,
    log_file: str | None,
    **arguments: Any,
) -> None:
    dry_run = arguments.get("dry_run", False)
    with ExitStack() as stack:
        stack.enter_context(writing_messages(quiet=quiet, verbose=verbose, as_json=as_json, log_file=log_file))
        if as_json:  # a project's own code may print
            stack.enter_context(redirect_stdout(sys.stderr))
        signals = _Signals(stack)
        try:
            with signals:
                from popetl.project import Project

                project = Project(folder, processes=processes, scheduler=scheduler)
                if command in _WITH_PROGRESS and sys.stderr.isatty() and not (quiet or dry_run):
                    from popetl.cli.progress import progress_bars

                    project._origin.listeners.append(stack.enter_context(progress_bars()))
                outcome, code = getattr(project, command)(**arguments), 0
        except ConfigError as error:
            for problem in error.problems:
                log.error("%s", problem)
            outcome, code = {"ok": False, "steps": [], "errors": list(error.problems)}, _BAD_USAGE
        except RunFailed as error:
            is_locked = all(step.locked for step in error.result.steps if step.status == "error")
            outcome, code = error.result, _LOCKED if is_locked else _FAILED
        except KeyboardInterrupt as stop:
            log.error("stopped by %s", signals.received[0].name)
            steps = stop.result.to_dict()["steps"] if isinstance(stop, Stopped) else []
            outcome, code = {"ok": False, "steps": steps}, 128 + signals.received[0]
        document = _report(command, outcome, as_json=as_json, dry_run=dry_run)
    if as_json:
        click.echo(json.dumps(document))
    sys.exit(code)


class _Signals:
    """SIGTERM stops the block as Ctrl-C does. After it, only the report is left, which a first signal lets finish.

    A second signal ends the process at once, which is as safe.
    """

    def __init__(self, stack: ExitStack) -> None:
        self.received: list[signal.Signals] = []
        self._may_stop = False
        for kind in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, kind, signal.signal(kind, self._receive))
        self._complain, sys.unraisablehook = sys.unraisablehook, self._recover
        stack.callback(setattr, sys, "unraisablehook", self._complain)

    def _receive(self, number: int, frame: object) -> None:
        self.received.append(signal.Signals(number))
        for kind in (signal.SIGINT, signal.SIGTERM):
            signal.signal(kind, signal.SIG_DFL)
        if self._may_stop:
            raise KeyboardInterrupt

    def _recover(self, dropped: sys.UnraisableHookArgs) -> None:
        """Python drops what is raised in a finalizer, and every import runs one. The next call raises it again."""
        if self.received and dropped.exc_type is KeyboardInterrupt:
            sys.setprofile(self._raise_again)
        else:
            self._complain(dropped)

    def _raise_again(self, frame: object, event: str, argument: object) -> None:
        if event == "call":
            raise KeyboardInterrupt  # which also ends the profiling

    def __enter__(self) -> None:
        self._may_stop = True
        if self.received:
            raise KeyboardInterrupt

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._may_stop = False
        # An import that it cuts short may fail with an error of its own.
        if self.received and isinstance(error, Exception) and not isinstance(error, RunFailed):
            raise KeyboardInterrupt from None


def _report(command: str, outcome: Any, *, as_json: bool, dry_run: bool) -> Any:
    if isinstance(outcome, list):
        if not as_json:
            click.echo(status_table(outcome))
        return {"ok": True, "steps": [asdict(status) for status in outcome]}
    if isinstance(outcome, Path):
        return {"ok": True, "steps": [], "files": [str(outcome)]}
    if not isinstance(outcome, RunResult):
        return outcome
    for step in outcome.steps:
        if step.status == "error":
            log.error("%s", step.error if (step.error or "").startswith(step.name) else f"{step.name}: {step.error}")
        elif step.status == "skipped":
            log.warning("%s: skipped, as %s", step.name, step.error)
    done = sum(step.status == "success" for step in outcome.steps)
    if command == "validate":
        log.info("%d of %s valid", done, counted(len(outcome.steps), "step is", "steps are"))
    elif not dry_run and command not in ("_copy", "discover"):  # which say it themselves
        log.info("%d of %s done", done, counted(len(outcome.steps), "step"))
    return outcome.to_dict()
