"""A step with a "type", while it is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from popetl.model.endpoints import Connection, Endpoint
from popetl.spec import checking
from popetl.spec.document import Member
from popetl.spec.mappings import MappingReader
from popetl.spec.staged import Input
from popetl.spec.steps import BlockedStep, Pipeline, Settings, Step


def spelled(value: Any) -> Any:
    """YAML takes a name of digits for a number."""
    return str(value) if type(value) is int else value


@dataclass
class Draft:
    kind: str
    members: Mapping[str, Member]
    pipeline: Pipeline
    reader: MappingReader
    # The pipeline's staging area, and this step's folder there.
    area: Path
    folder: str = ""
    subfolders: tuple[str, ...] = ()
    inputs: tuple[Input, ...] = ()
    # The fields of a Step.
    common: dict[str, Any] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.reader.settings

    def get(self, key: str, default: Any = None) -> Any:
        return spelled(self.members[key].value) if key in self.members else default

    def text(self, key: str) -> str:
        if key not in self.members:
            raise ValueError(f'a step of the type {self.kind} needs "{key}"')
        return checking.text(self.get(key), f'"{key}"')

    def either(self, first: str, second: str) -> str:
        if (first in self.members) == (second in self.members):
            raise ValueError(f'a step of the type {self.kind} needs "{first}" or "{second}", and not both')
        return first if first in self.members else second

    @property
    def table(self) -> str:
        return f"{self.text('schema')}.{self.text('table')}" if "schema" in self.members else self.text("table")

    def staged(self, folder: str, files: str = "", **options: Any) -> Endpoint:
        """Files of the staging area."""
        area = Connection("(staged)", "file", database=str(self.area))
        return Endpoint(area, folder + files, options=options, label=f"the output of {folder}")

    @property
    def fields(self) -> dict[str, Any]:
        """Those of a StagingStep."""
        places = {"area": self.area, "output": self.area / self.folder, "target": self.staged(self.folder)}
        return {**self.common, **places, "inputs": self.inputs}

    def blocked(self, problem: str) -> Step:
        return BlockedStep(**self.common, source=None, target=self.staged(self.folder), problem=problem)

    def as_ordinary(self, given: Mapping[str, Any], *kept: str) -> Step | None:
        """The step that has these values, and these keys of its own. None if it has a problem."""
        place = self.common["place"]
        members = {key: member for key, member in self.members.items() if key in (*kept, "meta")}
        members |= {key: Member(key, value, place) for key, value in given.items()}
        step = self.reader.step(members, place, len(self.reader.problems.errors))
        return step and replace(step, **self.common)
