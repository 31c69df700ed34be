"""Where messages go, and how they look."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import click

from popetl.model.results import StepStatus

log = logging.getLogger("popetl")
# Values in messages must not steer the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class _Console(logging.Handler):
    """Results go to stdout, unless JSON does; problems and detail go to stderr."""

    def __init__(self, level: int, *, as_json: bool) -> None:
        super().__init__(level)
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        text = _harmless(record.getMessage())
        with suppress(OSError):  # a closed pipe must not fail a load
            _echo(prefix + text, to_errors=self._as_json or record.levelno != logging.INFO)


def _harmless(text: str) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def _echo(text: str, *, to_errors: bool) -> None:
    stream = sys.stderr if to_errors else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def _never(record: logging.LogRecord) -> bool:
    return False


@contextmanager
def writing_messages(*, quiet: bool, verbose: bool, as_json: bool, log_file: str | None) -> Iterator[None]:
    detail = logging.DEBUG if verbose else logging.INFO
    handlers: list[logging.Handler] = [_Console(logging.WARNING if quiet else detail, as_json=as_json)]
    if log_file:
        try:
            handlers.append(logging.FileHandler(log_file, encoding="utf-8", errors="backslashreplace"))
        except OSError as error:
            raise click.UsageError(f"cannot write the log file {log_file}: {error.strerror}") from None
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    # These would print what popetl reports itself.
    for library in ("distributed.client", "psycopg"):
        logging.getLogger(library).addFilter(_never)
    level = log.level
    log.setLevel(detail)
    for handler in handlers:
        log.addHandler(handler)
    try:
        yield
    finally:
        log.setLevel(level)
        for handler in handlers:
            log.removeHandler(handler)
            handler.close()


def status_table(steps: Sequence[StepStatus]) -> str:
    rows: list[tuple[str, ...]] = [("step", "result", "finished", "read", "written", "seconds", "position")]
    for step in steps:
        figures = (
            f"{step.rows_read:,}",
            f"{step.rows_written:,}",
            f"{step.seconds:.1f}",
            step.position or "",
        )
        rows.append(
            (step.name, step.status, step.finished, *figures) if step.finished else (step.name, "never run", *[""] * 5)
        )
    lines = [*_aligned(rows), *(f"{step.name}: {step.error}" for step in steps if step.error)]
    if due := {step.pipeline: (step.pipeline, step.schedule or "", _due(step)) for step in steps if step.pipeline}:
        lines += ["", *_aligned([("pipeline", "schedule", "next due (UTC)"), *due.values()])]
    return _harmless("\n".join(lines))


def _due(step: StepStatus) -> str:
    if step.next_due is None:
        return "never again"
    moment = datetime.fromisoformat(step.next_due)
    return "now, since " * (moment <= datetime.now(UTC)) + f"{moment:%Y-%m-%d %H:%M}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
