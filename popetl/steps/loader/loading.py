"""One step's load: lock, plan, move, publish; and again if a connection is lost."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from popetl.connectors.base import Connector, Counts, Source, Table, Target, Write
from popetl.model.endpoints import Endpoint
from popetl.model.errors import ConnectionLost, Denied, Miscut, StepError, Unreachable
from popetl.model.results import StepResult
from popetl.model.schema import Schema
from popetl.model.state import TargetState
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.endpoints import opened_source, with_params
from popetl.steps.loader.fitting import Fit, Place
from popetl.steps.loader.incremental import Increment
from popetl.steps.loader.memory import Memory
from popetl.steps.loader.moving import Mover
from popetl.steps.loader.reading import Reading
from popetl.steps.loader.transfer import Transfer, naming
from popetl.steps.plan import Plan, Planner
from popetl.steps.structure import defined_schema, definition_of, empty_source, wanted_schema

_PAUSES = (0.5, 1, 2, 4, 8, 15)
# A server that was never reached is more likely misspelled than restarting.
_PAUSES_WHILE_UNREACHED = 2
# How long a server may go on holding the lock of a session that was cut off.
_OWN_LOCK_SECONDS = 30


def load_step(step: MappingStep, context: RunContext, result: StepResult) -> None:
    loader, failures, was_reached = _Loader(step, context, result), 0, False
    while True:
        try:
            return loader.attempt(_OWN_LOCK_SECONDS * was_reached)
        except Miscut:
            loader.may_cut = False
        except ConnectionLost as error:
            context.require_running()
            was_reached |= not isinstance(error, Unreachable)
            if loader.cannot_repeat:
                raise StepError(
                    f"{error}. It is unknown whether the rows were committed; look before loading again"
                ) from None
            if failures >= (len(_PAUSES) if was_reached else _PAUSES_WHILE_UNREACHED):
                raise
            if was_reached:
                context.warn(result, f"trying again after: {error}")
            context.close_idle_sessions()
            context.stopped.wait(_PAUSES[failures])
            failures += 1


class _Loader:
    def __init__(self, step: MappingStep, context: RunContext, result: StepResult) -> None:
        self._step = step
        self._context = context
        self._result = result
        self._id = uuid.uuid4().hex
        # What the commit that was last tried would have done.
        self._outcome: tuple[Counts, str | None] | None = None
        self.may_cut = True
        self.cannot_repeat = False

    def _warn(self, warning: str) -> None:
        self._context.warn(self._result, warning)

    def attempt(self, wait: float) -> None:
        step, context = self._step, self._context
        assert step.source is not None
        with ExitStack() as stack:
            writing = stack.enter_context(context.connected(step.target.connection))
            endpoints = [with_params(endpoint, context.params, writing.lexicon) for endpoint in step.written]
            targets = [writing.target(endpoint) for endpoint in endpoints]
            for target in reversed(targets):
                stack.enter_context(context.locking(target, wait))
            state = targets[-1].state()
            if state is None or self._id not in state.loads:
                self._outcome, self._result.rows_read = None, 0
                reading, source = stack.enter_context(opened_source(step.source, context))
                self._load(stack, endpoints, targets, state, source, reading, writing)
        assert self._outcome is not None
        result, (counts, position) = self._result, self._outcome
        result.rows_inserted, result.rows_updated = counts.inserted, counts.updated
        result.rows_written, result.rows_deleted = counts.inserted + counts.updated, counts.deleted
        result.position = position

    def _load(
        self,
        stack: ExitStack,
        endpoints: Sequence[Endpoint],
        targets: Sequence[Target],
        state: TargetState | None,
        source: Source,
        reading: Connector,
        writing: Connector,
    ) -> None:
        step, context, final = self._step, self._context, targets[-1]
        may_keep = step.accumulates or context.append
        existing = [target.describe(keeping_rows=may_keep) for target in targets]
        exists = existing[-1] is not None or (not isinstance(final, Table) and may_keep and final.has_rows())
        memory = Memory(step, final, state, context, exists=exists)
        if memory.replaces and not isinstance(final, Table):
            existing = [None]
        if not source.schema().columns:
            source = empty_source(step, existing[-1], final.dialect)
        known = existing[-1] or self._definition(endpoints[-1], final)
        plan = Planner(step, source, final.dialect, context).plan(known)
        # Its snapshot could keep a database that is also the target's from changing.
        plan.source.close()
        for warning in (*plan.warnings, *(final.warnings() if exists else ())):
            self._warn(warning)
        places = [self._place(stack, plan, *place) for place in zip(endpoints, targets, existing, strict=True)]
        fit = Fit(step, plan, places, self._warn, replaces=memory.replaces)
        keeps_state = self._prepare_state(final, memory)
        increment = None
        if step.inc:
            old = memory.position(self._warn, merges=fit.merge is not None)
            increment = Increment(step, plan, reading, old, self._warn, merges=fit.merge is not None)
        read = Reading(step, plan, fit, final, increment, reading, context, may_cut=self.may_cut)
        window = None
        if read.periods and read.window and memory.replaces:
            window = read.periods.window_in(fit.stored, writing, endpoints[-1])
        crew = stack.enter_context(context.workers.lease(read.workers))
        if crew:
            stack.enter_context(context.interruptible(crew.kill))
        assert step.source is not None
        write = Write(
            self._id,
            # Taken under the lock, so that versions follow one another.
            datetime.now(UTC),
            fit.columns,
            places[-1].structure,
            replace=memory.replaces,
            where=endpoints[-1].where,
            window=window,
            merge=fit.merge,
            landing=targets[0] if len(targets) > 1 else None,
            keep_newer=not context.full_refresh,
            volatile=fit.volatile,
            seq=fit.seq,
            last_seq=memory.last_seq,
            parallel=crew is not None,
            reads_own_database=step.source.connection.address == step.target.connection.address,
        )
        with naming(fit.pipeline.table):
            load = stack.enter_context(closing(final.begin(write)))
        transfer = Transfer(step.source.connection, fit.pipeline, fit.key, step.target.connection, load.sink())
        mover = Mover(transfer, reading, crew, read.is_raw, context, self._result, read.expected_rows)
        with _explaining_duplicates(write), load.writer() as writer:
            mover.move(read.portions, writer)
            plan.source.close()
        self._check_emptiness(write)
        position = increment.position(memory.source) if increment else None
        with _explaining_duplicates(write), naming(fit.pipeline.table):
            counts = load.apply(self._result.rows_read)
            context.require_running()
            self._outcome = counts, position.value if position else None
            self.cannot_repeat = not keeps_state and not write.replace and not write.merge
            load.commit(memory.after(self._id, counts, position) if keeps_state else None)

    def _definition(self, endpoint: Endpoint, target: Target) -> Schema | None:
        definition = definition_of(endpoint, self._step, self._context)
        if definition is None:
            return None
        return target.dialect.design(defined_schema(definition, endpoint, target.dialect, self._context))

    def _place(
        self, stack: ExitStack, plan: Plan, endpoint: Endpoint, target: Target, existing: Schema | None
    ) -> Place:
        if existing is not None:
            return Place(endpoint, target, existing, is_new=False)
        dialect = target.dialect
        designed = self._definition(endpoint, target) or dialect.design(
            wanted_schema(self._step, plan, endpoint, dialect)
        )
        if not isinstance(target, Table):
            return Place(endpoint, target, replace(designed, primary_key=()))
        with naming(str(endpoint)):
            target.alter(target.creation(designed), afresh=True)

        def undo(failure: type[BaseException] | None, *_: object) -> None:
            """A first load that fails leaves no table, whose types might come from the bad value."""
            if failure and self._outcome is None:
                plan.source.close()
                target.drop()

        stack.push(undo)
        return Place(endpoint, target, target.describe() or designed)

    def _prepare_state(self, target: Target, memory: Memory) -> bool:
        if not memory.is_needed and not memory.is_useful:
            return False
        try:
            target.prepare_state()
        except Denied as error:
            if memory.is_needed:
                raise
            self._warn(f"{error}. The load goes on, but map will not know that this table accumulates")
            return False
        return True

    def _check_emptiness(self, write: Write) -> None:
        if self._result.rows_read:
            return
        if write.merge and write.merge.delete_missing:
            raise StepError(
                f'{self._step.source} has no rows, so "delete_missing" would empty {self._step.final}; '
                "if that is meant, delete its rows yourself"
            )
        if write.replace:
            part = "that part of " * bool(write.where or write.window)
            self._warn(f"the source has no rows, so {part}{self._step.final} is now empty")


@contextmanager
def _explaining_duplicates(write: Write) -> Iterator[None]:
    try:
        yield
    except StepError as error:
        if write.replace or write.merge or not re.search(r"(?i)duplicate (key|entry)|unique constraint", str(error)):
            raise
        raise StepError(
            f'{str(error).rstrip(".")}. This load only adds rows; "merge" updates those that come again'
        ) from None
