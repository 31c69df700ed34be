"""A pipeline's steps in their sequence: their names, and the folders that they hand to one another."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from popetl.connectors.filelock import scratch_path
from popetl.model.schema import match_name, suggest
from popetl.spec import checking
from popetl.spec.checking import Problems
from popetl.spec.document import Object
from popetl.spec.mappings import STEP_KEYS, TYPE_KEYS, MappingReader, read_meta
from popetl.spec.pipelines.draft import Draft, spelled
from popetl.spec.pipelines.kinds import KINDS
from popetl.spec.staged import Input, RowsExtract
from popetl.spec.steps import Pipeline, Settings, Step

_SUBFOLDER = re.compile(r"\w[\w. -]{0,99}(/\w[\w. -]{0,99}){0,9}")
_ONLY_WITH_A_TYPE = {key for kind in KINDS.values() for key in kind.keys} - {*STEP_KEYS, "connection", "description"}


class Chain:
    def __init__(self, file: str, pipeline: Pipeline, settings: Settings, problems: Problems) -> None:
        self._pipeline = pipeline
        self._problems = problems
        self._reader = MappingReader(file, settings, problems)
        self._area = scratch_path()
        # What "input_node" can name, and its default.
        self._outputs: dict[str, Input] = {}
        self._latest: tuple[Input, ...] = ()
        self._names: set[str] = set()
        self._folders: set[str] = set()

    def steps(self, written: list[Any]) -> Iterator[Step]:
        for item in written:
            given = {m.key.strip().lower(): m.value for m in item.members} if isinstance(item, Object) else {}
            if isinstance(item, list):
                yield from self.steps(item)
            elif types := [given[key] for key in TYPE_KEYS if key in given]:
                with self._problems.at(item.place):
                    yield from filter(None, [self._typed(item, checking.text(types[0], '"type"').strip().lower())])
            elif given.keys() & _ONLY_WITH_A_TYPE:
                self._problems.add(item.place, f'this step needs a "type": {", ".join(KINDS)}')
            else:
                yield from (replace(step, pipeline=self._pipeline.name) for step in self._reader.chain(item))

    def _typed(self, written: Object, name: str) -> Step | None:
        if (kind := KINDS.get(name)) is None:
            raise ValueError(f"unknown step type {name!r}; {suggest(name, KINDS)}")
        known, step = len(self._problems.errors), None
        members = self._problems.keys(written, kind.keys)
        draft = Draft(name, members, self._pipeline, self._reader, self._area)
        with self._problems.at(written.place):
            self._settle(draft, written.place)
            # An unknown key is likely the one that would be reported as missing.
            if len(self._problems.errors) == known:
                step = kind.read(draft)
        if kind.has_output:
            # Also for a faulty one, which the later steps need not report again.
            self._offer(draft, step or Step(name=draft.common.get("name", "")))
        return step

    def _settle(self, draft: Draft, place: str) -> None:
        """What steps of every type have."""
        if named := "name" in draft.members:
            name = draft.text("name")
        elif draft.kind == "load-redshift" and "table" in draft.members:
            name = draft.text("table")
        else:
            name = _unused(f"{self._pipeline.name}.{draft.kind}", self._names)
        draft.common = {"name": name, "named": named, "place": place, "pipeline": self._pipeline.name}
        draft.folder = _unused(re.sub(r"(?a)^\W|[^\w.-]", "_", name)[:60], self._folders)
        outputs = draft.get("output", [])
        draft.subfolders = tuple(_subfolder(one, '"output"') for one in checking.listed(outputs))
        draft.common["depends_on"] = checking.names(draft.get("depends_on", []), '"depends_on"')
        draft.common["meta"] = read_meta(draft.get("meta", {}))
        if "input_node" in KINDS[draft.kind].keys:
            draft.inputs = self._inputs(draft.get("input_node"))
            if not draft.inputs and draft.kind != "transform":
                raise ValueError(f"no earlier step stages files for this {draft.kind}; put an extract before it")

    def _inputs(self, written: Any) -> tuple[Input, ...]:
        if written is None:
            return self._latest
        if not isinstance(written, Object):
            if not isinstance(written, str):
                raise ValueError('"input_node" must be a name, or an object such as {step: subfolder, other: more}')
            return (self._output(written),)
        inputs = [replace(self._output(m.key), shown_as=_subfolder(m.value, '"input_node"')) for m in written.members]
        if len({given.shown_as for given in inputs}) < len(inputs):
            raise ValueError('"input_node" shows two inputs in one subfolder; give each its own')
        return tuple(inputs)

    def _output(self, name: str) -> Input:
        if (found := match_name(name, self._outputs)) is None:
            cure = suggest(name, self._outputs)
            raise ValueError(f'"input_node" names no earlier step or output that has files: {name!r}; {cure}')
        return self._outputs[found]

    def _offer(self, draft: Draft, step: Step) -> None:
        descents = {given.is_escaped for given in draft.inputs} or {isinstance(step, RowsExtract)}
        is_escaped = descents.pop() if len(descents) == 1 else None
        whole = self._outputs[step.name] = Input(step, draft.folder, is_escaped)
        self._outputs |= {name: replace(whole, folder=f"{draft.folder}/{name}") for name in draft.subfolders}
        self._latest = (whole,)


def _subfolder(written: Any, what: str) -> str:
    name = checking.text(spelled(written), f"each subfolder in {what}").rstrip("/")
    if not _SUBFOLDER.fullmatch(name):
        raise ValueError(f"{what} names the subfolder {name!r}; use letters, digits, _, - and . only")
    return name


def _unused(stem: str, taken: set[str]) -> str:
    name = next(name for at in count(1) if (name := stem if at == 1 else f"{stem}-{at}").casefold() not in taken)
    taken.add(name.casefold())
    return name
