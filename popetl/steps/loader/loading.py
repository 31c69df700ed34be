"""One attempt at a load: lock, plan, move, publish."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from popetl.connectors.base import Connector, Counts, Load, Refusal, Source, Table, Write
from popetl.model.checks import Checklist
from popetl.model.errors import BadValue, StepError
from popetl.model.rejects import Reject
from popetl.model.results import StepResult
from popetl.model.state import TargetState
from popetl.model.wording import counted
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.endpoints import opened_source, with_params
from popetl.steps.faults import described, naming
from popetl.steps.loader.fitting import Fit
from popetl.steps.loader.incremental import Increment
from popetl.steps.loader.memory import Memory
from popetl.steps.loader.moving import Mover
from popetl.steps.loader.placing import Destination
from popetl.steps.loader.reading import Reading
from popetl.steps.loader.routing import Route
from popetl.steps.loader.tally import Tally
from popetl.steps.loader.transfer import Transfer
from popetl.steps.noting import note_columns, note_rejects
from popetl.steps.plan import Plan
from popetl.steps.rejecting import rejects_in
from popetl.steps.rejects.keeping import Keeper
from popetl.steps.rejects.owning import kept_by
from popetl.steps.structure import NothingYet, empty_source, require_known_columns
from popetl.steps.transforming.planning import planner_for


class Loader:
    tells_of_rejects = True

    def __init__(self, step: MappingStep, context: RunContext, result: StepResult) -> None:
        assert step.source is not None
        self._step = step
        self._source = step.source
        self._context = context
        self._result = result
        self._id = uuid.uuid4().hex
        # It commits with the rows. Every try at a scheduled run brings the same.
        self._receipt = context.receipts.get(step, self._id)
        # The counts, the position and the rejects of the commit that was last tried.
        self._outcome: tuple[Counts, str | None, Sequence[Reject]] | None = None
        self.may_cut = True
        # The one that an attempt which fails leaves for the next.
        self._kept_journal = ""
        # A commit was tried that left no record, and would add its rows again.
        self.cannot_repeat = False

    def _warn(self, warning: str) -> None:
        self._context.warn(self._result, warning)

    def attempt(self) -> None:
        with self._context.connected(self._step.target.connection) as writing, ExitStack() as locks:
            destination = Destination(
                self._step, writing, self._context, locks, resuming=self._context.resume or bool(self._kept_journal)
            )
            state = destination.final.state()
            if state is None or self._receipt not in state.loads:
                self._load(destination, state)
            elif self._outcome is None:
                self._warn("an earlier try has committed these rows, so they are not loaded again")
                self._outcome = Counts(), None, []
        assert self._outcome is not None
        result, (counts, position, rejects) = self._result, self._outcome
        result.rows_inserted, result.rows_updated = counts.inserted, counts.updated
        result.rows_written, result.rows_deleted = counts.inserted + counts.updated, counts.deleted
        result.position, result.rows_rejected = position, len(rejects)
        if rejects and self.tells_of_rejects:
            rows = counted(len(rejects), "row")
            self._warn(f"set aside {rows}, which popetl rejects shows; first {described(rejects[0])}")

    def _load(self, destination: Destination, state: TargetState | None) -> None:
        self._outcome, self._result.rows_read = None, 0
        try:
            with self._opened_source(state) as (reading, source):
                self._move(destination, *self._prepare(destination, state, source, reading), reading)
        except NothingYet as reason:
            merge = self._step.merge
            if (merge and merge.delete_missing) or any(check.least for check in self._step.checks):
                raise
            self._warn(str(reason))
            self._outcome = Counts(), None, []
        except BaseException as error:
            if self._kept_journal and isinstance(error, BadValue):  # its cure makes the finished slices useless
                destination.final.discard(self._kept_journal)
            # A first load that fails leaves no table, whose types might come from the bad value.
            if self._outcome is None:
                destination.drop_created()
            raise

    def _opened_source(self, state: TargetState | None) -> AbstractContextManager[tuple[Connector, Source]]:
        return opened_source(self._source, self._context)

    def _prepare(
        self, destination: Destination, state: TargetState | None, source: Source, reading: Connector
    ) -> tuple[Memory, Plan, Fit]:
        step, context, final = self._step, self._context, destination.final
        is_table, may_keep = isinstance(final, Table), step.accumulates or context.append
        existing = final.describe(keeping_rows=may_keep)
        exists = existing is not None or (not is_table and may_keep and final.has_rows())
        memory = Memory(step, final, state, context, exists=exists)
        if memory.replaces and not is_table:
            existing = None
        memory.remind(source, reading)
        if memory.inputs:
            memory.position(self._warn, merges=step.merge is not None)
            memory.inputs.require_no_repeats(self._warn)
        if not source.schema().columns:
            structure = existing or destination.defined(destination.endpoint)
            require_known_columns(step, final, structure)
            source = empty_source(step, structure, final.dialect)
        planner = planner_for(step, source, final.dialect, context)
        plan = planner.plan(existing or destination.defined(destination.endpoint))
        # Its snapshot could keep a database that is also the target's from changing.
        source.close()
        for warning in (*plan.warnings, *(final.warnings() if exists else ())):
            self._warn(warning)
        places = destination.places(plan, existing, self._warn, replaces=memory.replaces)
        fit = Fit(step, plan, places, self._warn, replaces=memory.replaces)
        note_columns(step, plan, fit, context, self._result)
        memory.prepare(self._warn)
        return memory, plan, fit

    def _move(self, destination: Destination, memory: Memory, plan: Plan, fit: Fit, reading: Connector) -> None:
        step, context, result, table = self._step, self._context, self._result, fit.converter.table
        checklist = self._checklist(destination, fit) if step.checks else None
        has_rejects = step.max_rejects is not None or bool(memory.rejects)
        keeper = Keeper(step, context, destination, memory, plan, fit) if has_rejects else None
        watch = keeper.watch if keeper else None
        increment = None
        if step.inc and not memory.inputs:
            old = memory.position(self._warn, merges=fit.merge is not None)
            increment = Increment(step, plan, reading, old, self._warn, merges=fit.merge is not None)
        source = with_params(self._source, context.params, reading.lexicon)
        route = Route(step, source, fit, destination, context, self._warn)
        read = Reading(
            step,
            plan,
            fit,
            destination.final,
            increment,
            reading,
            context,
            may_cut=self.may_cut,
            on_cluster=route.cluster is not None,
            may_resume=route.may_resume,
            needs_values=step.max_rejects is not None or watch is not None,
        )
        journal = route.journal(read)
        self._kept_journal = journal if read.version else ""
        with ExitStack() as stack:
            wanted = read.workers if destination.final.takes_workers or not journal else 0
            if crew := stack.enter_context((route.cluster or context.workers).lease(wanted)):
                stack.enter_context(context.interruptible(crew.kill))
            write = self._describe_write(destination, memory, fit, read, parallel=crew is not None)
            write = replace(write, journal=journal, is_resumable=read.version is not None, checklist=checklist)
            stack.enter_context(_explaining_duplicates(write))
            with naming(table):
                load = stack.enter_context(closing(self._begin(destination, write)))
            transfer = Transfer(
                source.connection,
                fit.converter,
                fit.key,
                step.target.connection,
                load.sink(),
                step.max_rejects,
                watch,
                plan.transforms,
            )
            mover = Mover(transfer, reading, crew, read.is_raw, context, result, read.expected_rows)
            if slices := load.journal():
                mover.journal(read.portions, slices, destination.connector)
                plan.source.close()
            elif crew and route.cluster:
                raise StepError(f"{table}: the cluster's workers need a staging table; let this account create tables")
            else:
                with load.writer() as writer:
                    mover.move(read.portions, writer)
                    plan.source.close()
            tally = mover.tally
            _require_whole(write, tally, table)
            self._check_emptiness(write, tally)
            progress = increment or memory.inputs
            position = progress.position(memory.source) if progress else None
            with naming(table):
                counts = load.apply(tally.rows)
                tally.add(_refused(counts.refused))
                _require_whole(write, tally, table)
                transfer.require_few(tally)
                if checklist:
                    checklist.require_passed()
                context.require_running()
                state = memory.after(self._receipt, counts, position, keeper.after(write, tally) if keeper else ())
                self._outcome = counts, position.value if position else None, tally.rejects
                self.cannot_repeat = state is None and not write.replace and not write.merge
                load.commit(state)
        if self.tells_of_rejects:
            note_rejects(kept_by(step, state, context) if keeper else (), context, result)

    def _checklist(self, destination: Destination, fit: Fit) -> Checklist:
        from popetl.steps.checking import checklist_for

        checklist = checklist_for(self._step, fit.stored, destination.final, destination.connector, self._context)
        self._result.checks = checklist.results
        return checklist

    def _begin(self, destination: Destination, write: Write) -> Load:
        if write.checklist is None or destination.final.runs_checks:
            return destination.final.begin(write)
        from popetl.steps.loader.rehearsing import RehearsedLoad

        return RehearsedLoad(destination, write, self._context)

    def _describe_write(
        self, destination: Destination, memory: Memory, fit: Fit, read: Reading, *, parallel: bool
    ) -> Write:
        window = None
        if read.periods and read.window and memory.replaces:
            window = read.periods.window_in(fit.stored, destination.connector, destination.endpoint)
        return Write(
            self._id,
            # Taken under the lock, so that versions follow one another.
            datetime.now(UTC),
            fit.columns,
            fit.structure,
            replace=memory.replaces,
            where=destination.endpoint.where,
            window=window,
            merge=fit.merge,
            landing=destination.landing,
            keep_newer=not self._context.full_refresh,
            volatile=fit.volatile,
            seq=fit.seq,
            last_seq=memory.last_seq,
            parallel=parallel,
            has_new_key=destination.is_created and fit.carries_key,
            late_keys=destination.late_keys,
            known_by=fit.known_by,
            reads_own_database=self._source.may_read(self._step.target.connection),
            max_rejects=self._step.max_rejects,
        )

    def _check_emptiness(self, write: Write, tally: Tally) -> None:
        if tally.rows:
            return
        rows = (
            "rows that can be loaded" if tally.rejects else "rows that its transforms keep" if tally.dropped else "rows"
        )
        if write.merge and write.merge.delete_missing:
            raise StepError(
                f'{self._source} has no {rows}, so "delete_missing" would empty {self._step.final}; '
                "if that is meant, delete its rows yourself"
            )
        if write.replace and not (self._step.may_be_empty or any(check.least for check in self._step.checks)):
            part = "that part of " * bool(write.where or write.window)
            self._warn(f"the source has no {rows}, so {part}{self._step.final} is now empty")


def _require_whole(write: Write, tally: Tally, table: str) -> None:
    if tally.rejects and write.merge and write.merge.delete_missing:
        reason = '"delete_missing" would take a rejected row for one that is gone, so none may be set aside'
        raise BadValue(f"{table}: {reason}; correct {described(tally.rejects[0])}")


def _refused(refusals: Sequence[Refusal]) -> Tally:
    rejects = [reject for refusal in refusals for reject in rejects_in(refusal.batch, [refusal.misfit], "store")]
    return Tally(-len(rejects), rejects=rejects)


@contextmanager
def _explaining_duplicates(write: Write) -> Iterator[None]:
    try:
        yield
    except StepError as error:
        if write.replace or not re.search(r"(?i)duplicate (key|entry)|unique constraint", str(error)):
            raise
        cure = 'This load only adds rows; "merge" updates those that come again'
        if write.merge:
            cure = "A merge matches its own keys exactly, unlike an index on other columns or one that ignores case"
        raise StepError(f"{str(error).rstrip('.')}. {cure}") from None
