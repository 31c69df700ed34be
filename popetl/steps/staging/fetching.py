"""`extract-local` and `extract-s3`. They copy, so no program can change the originals."""

from __future__ import annotations

from popetl.connectors.base import BATCH_BYTES
from popetl.connectors.file.globbing import split_glob
from popetl.connectors.file.location import Location, folder_of
from popetl.model.errors import StepError
from popetl.model.schema import suggest
from popetl.spec.staged import FilesExtract
from popetl.steps.context import RunContext
from popetl.steps.staging.folders import say_staged


def fetch(step: FilesExtract, context: RunContext) -> None:
    root = folder_of(step.source.connection, step.source.options)
    try:
        folder, names = _matching(root, step.source.object)
        for name in names:
            copy = step.output.joinpath(*(part for part in name.split("/") if part != ".."))
            copy.parent.mkdir(parents=True, exist_ok=True)
            with folder.child(name).open() as original, copy.open("wb") as written:
                while block := original.read(8 * BATCH_BYTES):
                    context.require_running()
                    written.write(block)
    except PermissionError as error:
        raise StepError(f"cannot read {root.child(step.source.object)}: {error}") from None
    say_staged(step, context)


def _matching(root: Location, pattern: str) -> tuple[Location, list[str]]:
    """A folder, and the names below it that the copies take."""
    named = root.child(pattern)
    if named.size() is not None:
        return named.parent, [named.name]
    if named.is_folder():
        folder, rest = named, "**"
    else:
        fixed, rest = split_glob(pattern)
        folder = root.child(fixed)
    if names := folder.distinct(folder.matching(rest)):
        return folder, names
    root.check()
    if folder is named:
        raise StepError(f"the folder {named} has no files")
    raise StepError(f"there is no file {named}; {suggest(named.name, folder.matching('*'))}")
