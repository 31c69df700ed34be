"""A folder's files as tables."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from popetl.connectors.base.inventory import Relation
from popetl.connectors.file.location import Location
from popetl.connectors.file.options import file_options


def table_name(file: str) -> str | None:
    """Without its endings. None unless they are those of a format."""
    try:
        plain = PurePath(PurePath(file).stem if file_options(file, {}).compression else file)
        file_options("", {"format": plain.suffix[1:]})
    except ValueError:
        return None
    return plain.stem


def files_in(folder: Location) -> list[Relation]:
    # Excel keeps ~$NAME beside a workbook that is open.
    names = {file: table_name(file) for file in folder.matching("*") if not file.startswith("~$")}
    below = {PurePath(file).parts[0] for file in folder.matching("*/*")}
    return [
        *(Relation(file, name or file, "table" if name else "other file") for file, name in names.items()),
        *(Relation(name, name, "folder") for name in below),
    ]


def file_for(table: str, options: Mapping[str, Any]) -> str:
    """Of the formats, Parquet alone keeps the types."""
    ending = options.get("format") or ("csv" if "delimiter" in options else "parquet")
    return re.sub(r"[/\\*?\0]|^\.|^~(?=\$)", "_", table) + f".{ending}"
