from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from popetl.project import Project


@dataclass
class Config:
    """A job sets these before it calls anything. Other names may be set, and have no effect."""

    DIR_DATA: Any = None
    CONN_URL: dict[str, Any] = field(default_factory=dict, repr=False)
    CONN_TYPES: dict[str, Any] = field(default_factory=dict, repr=False)
    QUERY_PARAMS: dict[str, Any] = field(default_factory=dict)
    QUERY_SORT_BY_SOURCE: bool = False
    NUM_OF_PROCESSES: int | None = None
    TO_TRUNCATE: bool = True
    FILES_INCLUDE: list[str] = field(default_factory=list)
    FILES_NOT_INCLUDE: list[str] = field(default_factory=list)


config = Config()


def configured_project(**connections: Any) -> Project:
    return Project(
        config.DIR_DATA or None,
        connections={**config.CONN_TYPES, **config.CONN_URL, **connections},
        params=config.QUERY_PARAMS or None,
        processes=config.NUM_OF_PROCESSES or None,
        include=config.FILES_INCLUDE or None,
        exclude=config.FILES_NOT_INCLUDE or None,
        sort_by_source=bool(config.QUERY_SORT_BY_SOURCE),
        keep_on_null=True,
    )
