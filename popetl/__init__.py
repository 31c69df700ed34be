"""Maps and loads data between databases and files, without changing a value."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from popetl.classic import config, loader, loaderExecSp, mapper
    from popetl.model.errors import ConfigError, PopetlError, RunFailed
    from popetl.project import Project
    from popetl.transforms.registry import register_function
    from popetl.usercode.decorators import Skip, transform
    from popetl.usercode.extracts import Extract

__all__ = [
    "ConfigError",
    "Extract",
    "PopetlError",
    "Project",
    "RunFailed",
    "Skip",
    "config",
    "loader",
    "loaderExecSp",
    "mapper",
    "register_function",
    "transform",
]
_HOMES = {
    **dict.fromkeys(("ConfigError", "PopetlError", "RunFailed"), "popetl.model.errors"),
    **dict.fromkeys(("config", "loader", "loaderExecSp", "mapper"), "popetl.classic"),
    "Extract": "popetl.usercode.extracts",
    **dict.fromkeys(("Skip", "transform"), "popetl.usercode.decorators"),
    "Project": "popetl.project",
    "register_function": "popetl.transforms.registry",
}


def __getattr__(name: str) -> Any:
    """A name is imported on first use, which keeps the start of every command short."""
    if name not in _HOMES:
        raise AttributeError(f"module 'popetl' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")
