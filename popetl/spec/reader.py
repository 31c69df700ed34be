"""Reads a whole project, and reports all of its problems together."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from popetl.model.errors import ConfigError
from popetl.spec.checking import Problems
from popetl.spec.document import Object, from_python, read_document
from popetl.spec.endpoints import find_connection
from popetl.spec.mappings import MappingReader, exec_step
from popetl.spec.scripts import read_items
from popetl.spec.settings import SETTINGS_FILE, read_settings
from popetl.spec.steps import MappingFile, ProjectSpec, Settings
from popetl.usercode.hiding import looking_for_code


def project_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path(os.environ.get("POPETL_CONFIG") or "configs" if given is None else given).expanduser().resolve()


@looking_for_code()
def read_project(
    folder: Path,
    settings: Mapping[str, Any],
    mappings: Sequence[Any] | None,
    problems: Problems,
    *,
    has_files: bool,
) -> ProjectSpec:
    """`settings` beat those in the folder, and `mappings` stand in for its mapping files."""
    if has_files and folder.is_file():
        raise ConfigError(f"{folder} is a file; name its folder as the project, and pick steps with --target NAME")
    if has_files and not folder.is_dir():
        raise ConfigError(
            f"there is no project folder {folder}; name one with -c DIR or POPETL_CONFIG, or run popetl init"
        )
    read = read_settings(folder, settings, problems, has_file=has_files)
    files = []
    if mappings is not None:
        files.append(_read_file("mappings", from_python(mappings, "mappings"), read, problems))
    elif has_files:
        for path in mapping_files(read, problems):
            with problems.at(path.name):
                files.append(_read_file(path.name, read_document(path), read, problems))
    _check_pipeline_names(files, problems)
    return ProjectSpec(read, tuple(files))


def _read_file(name: str, written: Any, settings: Settings, problems: Problems) -> MappingFile:
    if isinstance(written, Object) and any(member.key.strip().lower() == "steps" for member in written.members):
        from popetl.spec.pipelines import read_pipeline

        return read_pipeline(name, written, settings, problems)
    return MappingReader(name, settings, problems).file(written)


def _check_pipeline_names(files: Sequence[MappingFile], problems: Problems) -> None:
    taken: dict[str, MappingFile] = {}
    for file in files:
        if file.pipeline and (first := taken.setdefault(file.pipeline.name.casefold(), file)) is not file:
            problems.add(
                f"{file.name}:1", f'the pipeline in {first.name} has the same name; give this one another "name"'
            )


def read_scripts(settings: Settings, connection: str, scripts: Any, problems: Problems) -> ProjectSpec:
    """A project whose one step runs these scripts. A path that the folder lacks may be the caller's own."""
    problems.raise_if_any()
    with problems.at("exec"):
        items = tuple(read_items(from_python(scripts, "exec"), settings, Path.cwd()))
        step = exec_step(find_connection(connection, settings), items, place="exec")
    problems.raise_if_any()
    return ProjectSpec(settings, (MappingFile("exec", ((step,),)),))


def mapping_files(settings: Settings, problems: Problems) -> list[Path]:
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
