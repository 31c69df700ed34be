"""Files that are written for the user, who then owns them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from popetl.model.errors import ConfigError


def write_new(folder: Path, files: Mapping[str, bytes]) -> None:
    """All of them or none, and never over another."""
    written: list[Path] = []
    try:
        for name, content in files.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                written.append(path)
                file.write(content)
    except OSError as error:
        for path in written:
            path.unlink()
        raise ConfigError(f"cannot write {error.filename or folder}: {error.strerror}; name another folder") from None


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
