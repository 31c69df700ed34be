"""The local files that a glob matches. The `glob` module passes over what it cannot read, and goes round in links."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from popetl.model.errors import StepError

_WILDCARD = re.compile(r"[*?\[]")


def split_glob(pattern: str) -> tuple[str, str]:
    """The folders before its first wildcard, and the rest."""
    fixed = posixpath.dirname(_WILDCARD.split(pattern)[0])
    return fixed, pattern[len(fixed) :].lstrip("/")


def files_matching(root: Path, pattern: str) -> list[str]:
    def walk(name: str, parts: Sequence[str], above: frozenset[Path]) -> Iterator[str]:
        path = root / name
        if not path.exists() and path.is_symlink():
            raise StepError(f"{path} links to {path.readlink()}, which does not exist; restore it, or remove the link")
        if not parts:
            yield from [name] * path.is_file()
        elif path.is_dir() and parts[0] != "**":
            for child in _children(path, parts[0]):
                yield from walk(os.path.join(name, child), parts[1:], above)
        elif path.is_dir() and (real := path.resolve()) not in above:
            yield from walk(name, parts[1:] or ["*"], frozenset())
            for child in _children(path, "*"):
                yield from walk(os.path.join(name, child), parts, above | {real})

    fixed, rest = split_glob(pattern.replace(os.sep, "/"))
    try:
        return sorted(set(walk(fixed, re.split("/+", rest), frozenset())))
    except OSError as error:
        raise StepError(f"cannot read {error.filename}: {error.strerror}; allow it, or narrow {pattern}") from None


def _children(folder: Path, part: str) -> list[str]:
    if not _WILDCARD.search(part):
        return [part]
    # Only root can read lost+found, which many a disk has.
    names = fnmatch.filter((name for name in os.listdir(folder) if name != "lost+found"), part)
    return [name for name in names if part.startswith(".") or not name.startswith(".")]
