"""`popetl rejects`: shows a step's rejects, tries them again, or forgets them."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from popetl.connectors.base import Connector, Source, Table, Write
from popetl.model.errors import StepError
from popetl.model.rejects import Group
from popetl.model.results import StepResult
from popetl.model.schema import Schema
from popetl.model.state import TargetState
from popetl.model.wording import counted
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.faults import described
from popetl.steps.loader.loading import Loader
from popetl.steps.loader.memory import Memory
from popetl.steps.loader.retrying import load_step
from popetl.steps.noting import note_rejects
from popetl.steps.rejects.owning import kept_by
from popetl.steps.rejects.replaying import KeptRows, Retry

_SHOWN_CHARACTERS = 500


class _Gone(StepError):
    """The group that was to be tried again is no longer kept."""


class _Retrier(Loader):
    _step: Retry
    tells_of_rejects = False

    @contextmanager
    def _opened_source(self, state: TargetState | None) -> Iterator[tuple[Connector, Source]]:
        """The rows as they are kept now, under the target's lock. The source's system is not asked for any."""
        group = next((group for group in (state.rejects if state else ()) if group.id == self._step.group), None)
        if group is None:
            raise _Gone("another run has dealt with these rejects")
        with self._context.connected(self._source.connection) as connector:
            yield connector, KeptRows(group.schema, group.rejects, group.untyped)


def _kept(step: MappingStep, context: RunContext) -> list[Group]:
    with context.connected(step.target.connection) as connector:
        target = connector.target(step.final)
        groups = kept_by(step, target.state(), context)
        # A table that was dropped leaves its state behind.
        return [] if groups and isinstance(target, Table) and target.describe() is None else groups


def show(step: MappingStep, context: RunContext, result: StepResult) -> None:
    lines: list[str] = []
    groups = _kept(step, context)
    note_rejects(groups, context, result)
    for group in groups:
        for reject in group.rejects:
            listed = {**reject.to_dict(), "at": group.at}
            result.rejects.append(listed)
            held = json.dumps(listed["row"], ensure_ascii=False) if reject.row else reject.text
            rest = "..." * (len(held) > _SHOWN_CHARACTERS)
            lines += f"  {described(reject)}", f"    {held[:_SHOWN_CHARACTERS]}{rest}"
    result.rows_rejected = len(result.rejects)
    if lines or step.max_rejects is not None:
        rows_are = counted(result.rows_rejected, "row is", "rows are")
        context.say("\n".join([f"{step.name}: {rows_are} set aside", *lines]))


def retry(step: MappingStep, context: RunContext, result: StepResult) -> None:
    """Each group is a load of its own. The newest goes first, so that its rows supersede the older ones."""
    groups = [group for group in _kept(step, context) if group.stage != "read"]
    for group in reversed(groups):
        part = StepResult(result.name, warnings=result.warnings)
        again = Retry.of(step, group)
        if step.inc:
            _require_position(again, context)
        try:
            with suppress(_Gone):
                load_step(again, context, part, _Retrier(again, context, part))
        finally:
            result.checks += part.checks
        for count in ("rows_read", "rows_written", "rows_inserted", "rows_updated"):
            setattr(result, count, getattr(result, count) + getattr(part, count))
    if groups:
        changes = f"{result.rows_inserted:,} inserted, {result.rows_updated:,} updated"
        context.say(f"{step.final}: {counted(result.rows_read, 'row')} tried again, {changes}")
    show(step, context, result)
    if unread := sum(reject["stage"] == "read" for reject in result.rejects):
        cure = f"correct them in the source and load it{' with --full-refresh' * bool(step.inc)}"
        context.warn(result, f"{counted(unread, 'row')} could not be read, and so cannot be tried again; {cure}")


def _require_position(step: Retry, context: RunContext) -> None:
    """Where the next load starts over, retried rows would come twice, or make a stale position count again."""
    if step.merge and not step.final.where:  # a load into an empty table forgets its positions
        return
    with context.connected(step.target.connection) as connector:
        target = connector.target(step.final)
        cure = "so its next load reads these rows again; run popetl load"
        if not target.has_rows():
            raise StepError(f"{step.final} is empty, {cure}")
        if not step.merge and Memory(step.origin, target, target.state(), context, exists=True).knows_only_others:
            raise StepError(f"{step.final} has been emptied since this step last ran, {cure}")


def discard(step: MappingStep, context: RunContext, result: StepResult) -> None:
    """State commits only with a load, so this is one that adds no rows."""
    if not _kept(step, context):
        note_rejects((), context, result)
        return
    with context.connected(step.target.connection) as connector:
        target = connector.target(replace(step.final, where=""))
        with target.lock():
            state = target.state()
            own = kept_by(step, state, context)
            structure = target.describe() or Schema(())
            columns = tuple(column for column in structure.columns if not column.generated)
            write = Write(uuid.uuid4().hex, datetime.now(UTC), columns, structure, replace=False)
            with closing(target.begin(write)) as load:
                with load.writer():
                    pass
                load.apply(0)
                load.commit(state and replace(state, rejects=tuple(g for g in state.rejects if g not in own)))
    note_rejects((), context, result)
    context.say(f"{step.name}: discarded {counted(sum(len(group.rejects) for group in own), 'row')}")
