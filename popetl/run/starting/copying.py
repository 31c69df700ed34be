"""`copy`: a project in memory, with a step for each table."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from popetl.connectors.base.inventory import Extra
from popetl.model.errors import StepError
from popetl.run.starting.passes import Passes
from popetl.run.starting.survey import Survey
from popetl.spec.addresses import Address, read_address
from popetl.spec.checking import Problems
from popetl.spec.steps import ProjectSpec
from popetl.steps.context import RunContext
from popetl.steps.copying.pairs import Pair
from popetl.steps.copying.summary import CopyResult, not_copied, summary
from popetl.steps.copying.table import TableCopy


def copy(source: str, target: str, patterns: Sequence[str], context: RunContext, *, verify: bool) -> CopyResult:
    problems, ends = Problems(), []
    for role, written in (("source", source), ("target", target)):
        with problems.at(role):
            ends.append(read_address(role, written))
    problems.raise_if_any()
    settings = replace(context.settings, connections={end.connection.name: end.connection for end in ends})
    context.project = ProjectSpec(settings, ())
    survey = Survey(ends[0], ends[1], context)
    pairs, extras = survey.pairs(patterns), _extras(ends[0], context)
    views = _views(ends[1], context)
    copies = [TableCopy(pair, context, views) for pair in pairs]
    context.project = ProjectSpec(replace(settings, archive_name=_archive_name(pairs, context)), ())
    result = CopyResult(Passes(copies, context).run(verify=verify))
    picked = {pair.relation for pair in pairs}
    others = None if patterns else [relation for relation in survey.relations or () if relation not in picked]
    result.not_copied = not_copied(copies, others, extras)
    context.say(summary(copies, result, verified=verify))
    return result


def _extras(source: Address, context: RunContext) -> list[Extra] | None:
    with suppress(StepError), context.connected(source.connection) as reading:
        return reading.extras()
    return None


def _views(target: Address, context: RunContext) -> set[str] | StepError:
    try:
        with context.connected(target.connection) as writing:
            return {relation.object.casefold() for relation in writing.relations() or () if "view" in relation.kind}
    except StepError as error:
        return error


def _archive_name(pairs: Sequence[Pair], context: RunContext) -> str:
    """One that no copy will then take."""
    ending = f"_{context.started:%Y%m%d}"
    while any(ending in pair.target.object.lower() for pair in pairs):
        ending += "_old"
    return "{table}" + ending
