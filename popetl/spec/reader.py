"""Reads a whole project, and reports all of its problems together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from popetl.model.errors import ConfigError
from popetl.spec.checking import Problems
from popetl.spec.document import from_python, read_document
from popetl.spec.endpoints import find_connection
from popetl.spec.mappings import MappingReader, exec_step
from popetl.spec.scripts import read_items
from popetl.spec.settings import SETTINGS_FILE, read_settings
from popetl.spec.steps import MappingFile, ProjectSpec, Settings


def read_project(
    folder: Path,
    settings: Mapping[str, Any],
    mappings: Sequence[Any] | None,
    problems: Problems,
    *,
    has_files: bool,
) -> ProjectSpec:
    """`settings` beat those in the folder, and `mappings` stand in for its mapping files."""
    if has_files and not folder.is_dir():
        raise ConfigError(f"there is no project folder {folder}; name one with -c DIR or POPETL_CONFIG")
    read = read_settings(folder, settings, problems, has_file=has_files)
    files = []
    if mappings is not None:
        files.append(MappingReader("mappings", read, problems).file(from_python(mappings, "mappings")))
    elif has_files:
        for path in _mapping_files(read, problems):
            with problems.at(path.name):
                files.append(MappingReader(path.name, read, problems).file(read_document(path)))
    return ProjectSpec(read, tuple(files))


def read_scripts(settings: Settings, connection: str, scripts: Any, problems: Problems) -> ProjectSpec:
    """A project whose one step runs these scripts. A path that the folder lacks may be the caller's own."""
    problems.raise_if_any()
    with problems.at("exec"):
        items = tuple(read_items(from_python(scripts, "exec"), (settings.folder, Path.cwd())))
        step = exec_step(find_connection(connection, settings), items, place="exec")
    problems.raise_if_any()
    return ProjectSpec(settings, (MappingFile("exec", ((step,),)),))


def _mapping_files(settings: Settings, problems: Problems) -> list[Path]:
    def matches(path: Path, pattern: str) -> bool:
        return any(fnmatchcase(name.casefold(), pattern.casefold()) for name in (path.name, path.stem))

    paths = [
        path
        for path in sorted(settings.folder.glob("[!.]*"))
        if path.suffix.lower() in (".json", ".yaml", ".yml") and path.name != SETTINGS_FILE and path.is_file()
    ]
    for pattern in settings.include:
        if not any(matches(path, pattern) for path in paths):
            problems.add(SETTINGS_FILE, f'"include" names {pattern!r}, which matches no mapping file')
    return [
        path
        for path in paths
        if any(matches(path, pattern) for pattern in settings.include or ["*"])
        and not any(matches(path, pattern) for pattern in settings.exclude)
    ]
