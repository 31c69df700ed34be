"""A run's staging area, and the files in it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from popetl.connectors.file.location import LocalLocation
from popetl.connectors.file.options import file_options
from popetl.connectors.file.reading import File
from popetl.connectors.filelock import scratch_folder
from popetl.model.wording import counted
from popetl.spec.staged import StagingStep
from popetl.steps.context import RunContext


def make_output(step: StagingStep, context: RunContext) -> None:
    """The area stays until the run ends."""
    if not step.area.exists():
        context.cleanups.enter_context(scratch_folder(step.area))
    step.output.mkdir()


@contextmanager
def work_folder(step: StagingStep, purpose: str) -> Iterator[Path]:
    # No step's own folder has a + in its name.
    folder = step.output.with_name(f"{step.output.name}+{purpose}")
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def input_files(step: StagingStep, options: Mapping[str, Any]) -> list[File]:
    area = LocalLocation(step.area, step.name)
    names = (name for given in step.inputs for name in area.matching(f"{given.folder}/**"))
    return [File(area.child(name), name, file_options(name, options)) for name in names]


def say_staged(step: StagingStep, context: RunContext) -> None:
    sizes = [path.stat().st_size for path in step.output.rglob("*") if path.is_file()]
    context.say(f"{step.name}: staged {counted(len(sizes), 'file')}, {counted(sum(sizes), 'byte')}")
