"""What a target's stored state means for one load, and the state that the load leaves."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import replace

from popetl.connectors.base import Connector, Counts, Source, Table, Target
from popetl.model.errors import Denied, StepError
from popetl.model.rejects import Group
from popetl.model.state import Position, TargetState
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.endpoints import with_params
from popetl.steps.loader.inputs import Inputs

_LOADS_KEPT = 20
# Of sources that no step reads any more, as when a parameter changes daily.
_STRAY_POSITIONS_KEPT = 20


def _source_parts(step: MappingStep, context: RunContext) -> tuple[str, str]:
    """Its object, and a digest of its SQL: another where or query gives rows that an old position would skip."""
    assert step.source is not None
    source = with_params(step.source, context.params)
    sql = (source.query + source.where + source.arguments).strip()
    name = os.path.normpath(source.object) if source.connection.type == "file" else source.identity[1] or "query"
    return f"{source.connection.name}:{name}", f" {hashlib.sha256(sql.encode()).hexdigest()[:16]}" if sql else ""


def _id_parts(step: MappingStep) -> set[str]:
    """The "from" of an id that it merges on."""
    return {", ".join(entry.id_from).casefold() for entry in step.entries if entry.id_from and step.merge}


class Memory:
    def __init__(
        self, step: MappingStep, target: Target, stored: TargetState | None, context: RunContext, *, exists: bool
    ) -> None:
        self._step = step
        self._target = target
        self._stored = stored
        self._is_kept = False
        self._context = context
        self._state = state = (stored if exists else None) or TargetState()
        self._others = [other for other in context.others_writing(step.final, step) if other.source]
        # Of several steps that feed one target, only the first empties it for a full refresh.
        self._mark = hashlib.sha256(f"{context.id}{step.final.where}".encode()).hexdigest()[:16]
        self._is_fresh = state.replaced_by == self._mark
        adds = step.append or context.append or step.inc is not None
        self.replaces = not step.merge and (not self._is_fresh if context.full_refresh else not adds)
        self._replaces_all = self.replaces and not step.final.where and (context.full_refresh or not step.has_window)
        matters = self._is_needed or step.seq is not None or bool(state.positions or state.ids)
        self._is_empty = not exists or (matters and not target.has_rows())
        if self._replaces_all or (self._is_empty and not (exists and target.has_rows(anywhere=True))):
            self._state = TargetState(appended=state.appended, loads=state.loads)
        self.last_seq = self._state.last_seq
        # A table may be empty just because all its rows were rejected.
        is_anew = self._replaces_all or (isinstance(target, Table) and not exists)
        self.rejects = stored.rejects if stored and not is_anew else ()
        # Rows that `inc` has passed are read again.
        self.starts_over = step.inc is not None and (context.full_refresh or self._is_empty)
        if step.seq and not (self._is_empty or self.replaces or isinstance(target, Table)) and self.last_seq is None:
            raise StepError(f'{step.final} has rows, but no record of its last "seq"; load once with --full-refresh')
        self.source = "".join(_source_parts(step, context)) if step.inc else ""
        self._siblings = {"".join(_source_parts(other, context)) for other in self._others if other.inc}
        self._own = self._find_own() if step.inc else None
        self.inputs: Inputs | None = None
        self._ids = self._checked_ids()

    def _checked_ids(self) -> tuple[str, ...]:
        """Steps that feed one table may each have their own."""
        step, own, known = self._step, _id_parts(self._step), set(self._state.ids)
        gone = known.difference(own, *map(_id_parts, self._others))
        keeps_old_rows = step.merge and not (step.merge.delete_missing or self._is_empty)
        if gone and own - known and keeps_old_rows and not self._context.full_refresh:
            raise StepError(
                f"the ids in {step.final} were made from [{min(gone)}], so with [{min(own)}] its rows would be added "
                "again. Empty the table first; if the columns have only been renamed, load once with --full-refresh"
            )
        return tuple(sorted(known - gone | own if own else known))

    def _find_own(self) -> Position | None:
        """A step that has a name of its own keeps its position when its source moves, if its SQL is the same."""
        step, strays = self._step, [p for p in self._state.positions if p.source not in self._siblings]
        sql = _source_parts(step, self._context)[1]
        by_source = (p for p in self._state.positions if p.source == self.source)
        by_name = (p for p in strays if step.named and p.step == step.name and _sql_digest(p.source) == sql)
        return next(by_source, None) or next(by_name, None)

    def remind(self, source: Source, reading: Connector) -> None:
        """Tells the source what it need not read."""
        inc, own = self._step.inc, None if self._context.full_refresh or self._is_empty else self._own
        if inc and inc.by_inputs:
            self.inputs = Inputs(self._step, source, reading, own)
            self.starts_over |= self.inputs.starts_over
        elif inc and own:
            source.recall(own, inc)

    def position(self, warn: Callable[[str], None], *, merges: bool) -> Position | None:
        """Where to go on from; None to read everything."""
        if self._context.full_refresh or self._is_empty:
            return None
        if self._own is None and not merges and not (self._is_fresh or self.knows_only_others):
            reason = " (each table, where, query, argument and parameter value has its own)" * bool(
                self._state.positions
            )
            raise StepError(
                f"{self._step.final} has rows, but no position for {self._step.source}{reason}, so they might be "
                'loaded twice. Load once with --full-refresh to replace them, or add a "merge"'
            )
        if self._own and self._own.source != self.source:
            known = "the inputs that it had" if self._own.seen else f"rows behind the position {self._own.value}"
            warn(f"its source has moved; {known} are taken as loaded")
        return self._own

    @property
    def knows_only_others(self) -> bool:
        """The rows in the target are those of other steps."""
        known = {position.source for position in self._state.positions}
        return self._own is None and bool(known) and known <= self._siblings

    @property
    def _is_needed(self) -> bool:
        """The next load would go wrong without it."""
        step = self._step
        numbers_a_file = step.seq is not None and not isinstance(self._target, Table)
        is_shared = any(other.inc for other in self._others) or bool(self._others and self._context.full_refresh)
        return step.inc is not None or step.max_rejects is not None or numbers_a_file or is_shared

    @property
    def _is_useful(self) -> bool:
        adds = not self.replaces and not self._step.merge
        keeps_numbers = self._step.seq is not None and not self._replaces_all
        if self._stored is not None or (adds and self._step in self._context.receipts):
            return True
        return isinstance(self._target, Table) and (adds or keeps_numbers or bool(self._ids))

    def prepare(self, warn: Callable[[str], None]) -> None:
        """Makes the place for the state, if this load has any to keep."""
        self._is_kept = self._is_needed or self._is_useful
        try:
            if self._is_kept:
                self._target.prepare_state()
        except Denied as error:
            if self._is_needed:
                raise
            lost = "map will not know that this table accumulates"
            lost = 'another "from" for its id will not be noticed' if self._ids else lost
            warn(f"{error}. The load goes on, but {lost}")
            self._is_kept = False

    def after(
        self, load_id: str, counts: Counts, position: Position | None, rejects: tuple[Group, ...]
    ) -> TargetState | None:
        if not self._is_kept:
            return None
        state = self._state
        others = [other for other in state.positions if other is not self._own]
        forgotten = [other for other in others if other.source not in self._siblings][:-_STRAY_POSITIONS_KEPT]
        return replace(
            state,
            appended=state.appended or self._context.append,
            positions=(*(other for other in others if other not in forgotten), *filter(None, [position])),
            last_seq=counts.last_seq,
            loads=(*state.loads, load_id)[-_LOADS_KEPT:],
            replaced_by=self._mark if self.replaces or self._is_empty or self._is_fresh else state.replaced_by,
            rejects=rejects,
            ids=self._ids,
        )


def _sql_digest(source: str) -> str:
    return "".join(re.findall(r" [0-9a-f]{16}$", source))
