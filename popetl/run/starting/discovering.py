"""Writes a mapping file for a source's tables."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from popetl.model.errors import ConfigError, RunFailed
from popetl.model.results import StepResult
from popetl.model.schema import Schema
from popetl.model.wording import counted
from popetl.run.starting.newfiles import shown, write_new
from popetl.run.starting.ordering import parents_first, perform_all
from popetl.run.starting.proposing import Proposal, propose
from popetl.run.starting.survey import Survey
from popetl.spec.addresses import Address
from popetl.spec.checking import Problems
from popetl.spec.endpoints import find_connection
from popetl.spec.steps import Settings
from popetl.steps.context import RunContext
from popetl.steps.copying.pairs import Pair, Pairs
from popetl.steps.endpoints import opened_source


def discover(source: str, target: str, patterns: Sequence[str], context: RunContext, *, incremental: bool) -> Path:
    ends = _addresses(source, target, context.settings)
    survey = Survey(*ends, context)
    pairs = _unmapped(survey.pairs(patterns), context)
    known = Pairs(pairs)
    found: dict[Pair, tuple[Schema, Proposal | None]] = {}
    parents: dict[Pair, list[Pair]] = {pair: [] for pair in pairs}

    def describe(pair: Pair, result: StepResult) -> None:
        with opened_source(pair.source, context) as (reading, opened):
            parents[pair] += filter(None, known.parents(pair, reading).values())
            merges = pair.target.connection.type != "file"
            found[pair] = opened.schema(), propose(opened, reading, merges=merges) if incremental else None

    try:
        perform_all([(pair.name, partial(describe, pair)) for pair in pairs], context)
    except RunFailed:
        context.say("No file was written; mend the tables that failed, or pick the others with --table")
        raise
    order = parents_first(parents)
    names = dict(zip(order, _free_names(order, context), strict=True))
    steps = [_step(pair, names[pair], [names[p] for p in first], *found[pair]) for pair, first in order.items()]
    path = _free_path(context.settings.folder, *ends)
    write_new(path.parent, {path.name: _readable(steps).encode()})
    for pair in order:
        if proposal := found[pair][1]:
            context.say(f"{names[pair]}: {proposal.reason}")
    picked = {pair.relation for pair in pairs}
    if left := [str(r) for r in survey.relations or () if r not in picked and (r.kind != "table" or r.is_elsewhere)]:
        context.say(f"Not mapped: {', '.join(left)}")
    unread = '; add it to "include" in popetl.json' * bool(context.settings.include)
    context.say(f"{shown(path)}: wrote {counted(len(steps), 'step')}{unread}")
    return path


def _addresses(source: str, target: str, settings: Settings) -> tuple[Address, Address]:
    problems, ends = Problems(), []
    for role, name in (("source", source), ("target", target)):
        with problems.at(role):
            ends.append(Address(connection := find_connection(name, settings)))
            if connection.problem:
                raise ValueError(connection.problem)
    problems.raise_if_any()
    return ends[0], ends[1]


def _unmapped(pairs: Sequence[Pair], context: RunContext) -> list[Pair]:
    """A second step that replaced the same target would stop the whole project."""
    writers = context.project.writers
    mapped = {pair: steps[0].place for pair in pairs if (steps := writers.get(pair.target.identity))}
    if len(mapped) == len(pairs):
        files = ", ".join(dict.fromkeys(place.rpartition(":")[0] for place in mapped.values()))
        raise ConfigError(f"each of these tables has a step already, in {files}; to start over, remove those steps")
    for pair, place in mapped.items():
        context.say(f"{pair.name}: left out, as the step at {place} writes {pair.target}")
    return [pair for pair in pairs if pair not in mapped]


def _free_names(pairs: Iterable[Pair], context: RunContext) -> Iterator[str]:
    taken = {step.name.casefold() for step in context.project.steps}
    for pair in pairs:
        name = next(name for name in _numbered(pair.name) if name.casefold() not in taken)
        taken.add(name.casefold())
        yield name


def _free_path(folder: Path, source: Address, target: Address) -> Path:
    stem = re.sub(r"[^\w-]", "_", f"{source.connection.name}_to_{target.connection.name}")
    return next(path for name in _numbered(stem) if not os.path.lexists(path := folder / f"{name}.json"))


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}_{number}" if number > 1 else name for number in count(1))


def _step(pair: Pair, name: str, parents: list[str], schema: Schema, proposal: Proposal | None) -> dict[str, Any]:
    step = {
        "name": name,
        "source": [pair.source.connection.name, pair.source.object],
        "target": [pair.target.connection.name, pair.target.object],
        "depends_on": parents,
    }
    indexes = {"indexes": "source" if schema.indexes and pair.target.connection.type != "file" else None}
    mode = {**(proposal.keys or indexes), "meta": {"note": proposal.reason}} if proposal else indexes
    return {key: value for key, value in (step | mode).items() if value}


def _readable(steps: Sequence[dict[str, Any]]) -> str:
    """A line for each key."""
    written = (
        ",\n".join(f'    "{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in step.items())
        for step in steps
    )
    return "[\n" + ",\n".join(f"  {{\n{keys}\n  }}" for keys in written) + "\n]\n"
