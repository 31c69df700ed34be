"""The people and their measurements are made up."""

from collections.abc import Iterator
from pathlib import Path


def measurements(folder: Path) -> Iterator[dict[str, str]]:
    for path in sorted(folder.glob("*.txt")):
        yield {"file_name": path.name, "contents": path.read_text(encoding="utf-8-sig")}
