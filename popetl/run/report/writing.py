"""Writes the report's file, whole or not at all."""

from __future__ import annotations

import logging
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from popetl.model.errors import ConfigError
from popetl.run.report.facts import Facts
from popetl.run.report.page import page

log = logging.getLogger("popetl")


def write_report(output: str | os.PathLike[str], folder: Path, facts: Facts) -> Path:
    # Most projects' folders have the same name.
    text = page(f"{folder.parent.name}/{folder.name}" if folder.name == "configs" else folder.name, facts)
    path = Path(os.path.realpath(os.path.expanduser(output)))
    try:
        if output == "-" or (path.exists() and not path.is_file()):
            raise ConfigError(f"the report is a file, which {os.fspath(output)!r} is not; name one, as in report.html")
        _replace(path, text.encode())
    except OSError as error:
        raise ConfigError(f"cannot write the report {path}: {error.strerror}; name another file with -o") from None
    log.info("wrote %s", path)
    return path


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".popetl-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as written:
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            written.write(content)
            written.flush()
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
