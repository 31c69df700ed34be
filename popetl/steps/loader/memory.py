"""What a target's stored state means for one load, and the state that the load leaves."""

from __future__ import annotations

import hashlib
from dataclasses import replace

from popetl.connectors.base import Counts, Table, Target
from popetl.model.errors import StepError
from popetl.model.state import Position, TargetState
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.loader.incremental import source_identity, stored_position

_LOADS_KEPT = 20


class Memory:
    def __init__(
        self,
        step: MappingStep,
        target: Target,
        stored: TargetState | None,
        context: RunContext,
        *,
        exists: bool,
    ) -> None:
        self._step = step
        self._target = target
        self._stored = stored
        self._context = context
        self._state = state = (stored if exists else None) or TargetState()
        self._others = [other for other in context.others_writing(step.final, step) if other.source]
        # Of several steps that feed one target, only the first empties it for a full refresh.
        self._mark = hashlib.sha256(f"{context.id}{step.final.where}".encode()).hexdigest()[:16]
        self._is_fresh = state.replaced_by == self._mark
        adds = step.append or context.append or step.inc is not None
        self.replaces = not step.merge and (not self._is_fresh if context.full_refresh else not adds)
        self._replaces_all = self.replaces and not step.final.where and (context.full_refresh or not step.has_window)
        self._has_rows = exists and (step.inc or step.seq) is not None and target.has_rows()
        if self._replaces_all or ((step.inc or step.seq) and not self._has_rows and not step.final.where):
            self._state = TargetState(appended=state.appended, loads=state.loads, replaced_by=state.replaced_by)
        self.last_seq = self._state.last_seq
        if (
            step.seq
            and self._has_rows
            and not self.replaces
            and self.last_seq is None
            and not isinstance(target, Table)
        ):
            raise StepError(f'{step.final} has rows, but no record of its last "seq"; load once with --full-refresh')
        self.source = source_identity(step, context.params) if step.inc else ""
        self._siblings = [source_identity(other, context.params) for other in self._others if other.inc]
        self._own = stored_position(step, self._state, self.source, self._siblings) if step.inc else None

    def position(self, *, merges: bool) -> Position | None:
        """Where to go on from; None to read everything."""
        if self._context.full_refresh or not self._has_rows:
            return None
        known = [position.source for position in self._state.positions]
        is_explained = self._is_fresh or (known and set(known) <= set(self._siblings))
        if self._own is None and not merges and not is_explained:
            raise StepError(
                f"{self._step.final} has rows, but no position for {self._step.source}, so they might be loaded twice. "
                'Load once with --full-refresh to replace them, or add a "merge"'
            )
        return self._own

    @property
    def is_needed(self) -> bool:
        """The next load would go wrong without it."""
        step = self._step
        numbers_a_file = step.seq is not None and not isinstance(self._target, Table)
        is_shared = any(other.inc for other in self._others) or bool(self._others and self._context.full_refresh)
        return step.inc is not None or numbers_a_file or is_shared

    @property
    def is_useful(self) -> bool:
        adds = not self.replaces and not self._step.merge
        keeps_numbers = self._step.seq is not None and not self._replaces_all
        return self._stored is not None or (isinstance(self._target, Table) and (adds or keeps_numbers))

    def after(self, load_id: str, counts: Counts, position: Position | None) -> TargetState:
        state = self._state
        positions = [other for other in state.positions if other is not self._own]
        return replace(
            state,
            appended=state.appended or self._context.append,
            positions=(*positions, *filter(None, [position])),
            last_seq=counts.last_seq,
            loads=(*state.loads, load_id)[-_LOADS_KEPT:],
            replaced_by=self._mark if self.replaces else state.replaced_by,
        )
