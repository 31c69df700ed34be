"""Writes the report's file, whole or not at all."""

from __future__ import annotations

import logging
import os
import uuid
from pathlib import Path

from popetl.connectors.file.location import LocalLocation
from popetl.model.errors import ConfigError
from popetl.run.report.facts import Facts
from popetl.run.report.page import page

log = logging.getLogger("popetl")


def write_report(output: str | os.PathLike[str], folder: Path, facts: Facts) -> Path:
    # Most projects' folders have the same name.
    text = page(f"{folder.parent.name}/{folder.name}" if folder.name == "configs" else folder.name, facts)
    path = Path(os.path.realpath(os.path.expanduser(output)))
    try:
        # Where stdout goes to a log, /dev/stdout is a link to that file.
        if output in ("-", "/dev/stdout") or (path.exists() and not path.is_file()):
            raise ConfigError(f"the report is a file, which {os.fspath(output)!r} is not; name one, as in report.html")
        _replace(path, text.encode())
    except OSError as error:
        raise ConfigError(f"cannot write the report {path}: {error.strerror}; name another file with -o") from None
    log.info("wrote %s", path)
    return path


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    location = LocalLocation(path, "report")
    draft = location.draft(uuid.uuid4().hex)
    try:
        draft.write_bytes(content)
        location.publish(draft, lambda: None)
    finally:
        draft.unlink(missing_ok=True)
