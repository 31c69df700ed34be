"""The steps of a pipeline that hand folders of files to one another."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from popetl.connectors.file.staged import StagedFormat
from popetl.model.endpoints import Connection, Endpoint
from popetl.spec.programs import Program
from popetl.spec.steps import MappingStep, Step


@dataclass(frozen=True)
class Input:
    """A folder that an earlier step fills."""

    step: Step
    # Within the staging area.
    folder: str
    # Its files descend from extracted rows. None: from other files too.
    is_escaped: bool | None
    # The subfolder in which a program sees it.
    shown_as: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class StagingStep(Step):
    target: Endpoint
    # The pipeline's staging area: another in each run, and made by the first step that needs it.
    area: Path
    # Its own folder there.
    output: Path
    inputs: tuple[Input, ...] = ()

    @property
    def feeders(self) -> tuple[Step, ...]:
        return tuple(given.step for given in self.inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class FilesExtract(StagingStep):
    # A file, a folder or a glob.
    source: Endpoint

    @property
    def connections(self) -> list[Connection]:
        return [self.source.connection]


@dataclass(frozen=True, eq=False, kw_only=True)
class RowsExtract(StagingStep, MappingStep):
    format: StagedFormat


@dataclass(frozen=True, eq=False, kw_only=True)
class StagedLoad(StagingStep, MappingStep):
    format: StagedFormat

    @property
    def names_its_columns(self) -> bool:
        """Otherwise the table's own take the fields in order."""
        return bool(self.entries)

    @property
    def types_its_columns(self) -> bool:
        return not self.all_columns and all(entry.type for entry in self.entries)


@dataclass(frozen=True, eq=False, kw_only=True)
class ProgramStep(StagingStep):
    program: Program
    subfolders: tuple[str, ...] = ()
    is_barrier = True


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamingStep(StagingStep):
    mapper: Program
    reducer: Program | None
    most_workers: int | None


def with_feeders(steps: Iterable[Step]) -> set[Step]:
    """Staged files last for one run, so a step cannot run without those that make its input."""
    found: set[Step] = set()
    ahead = list(steps)
    while ahead:
        if (step := ahead.pop()) not in found:
            found.add(step)
            ahead += step.feeders if isinstance(step, StagingStep) else ()
    return found
