"""Gives a local file new content, whole or not at all, also through a power cut."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path


def put_in_place(draft: Path, path: Path, last_check: Callable[[], None] = lambda: None) -> None:
    with draft.open("rb+") as written:
        os.fsync(written.fileno())
    last_check()
    draft.replace(path)
    # Or a power cut could keep a later renaming and lose this one. Not every system syncs a folder.
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
        os.fsync(folder)


def write_whole(path: Path, content: bytes) -> None:
    """For a file that has one writer at a time."""
    draft = path.with_suffix(".new")
    try:
        draft.write_bytes(content)
        put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)
