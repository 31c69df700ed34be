"""Which of a target's rejects are a step's own."""

from __future__ import annotations

import hashlib

from popetl.model.rejects import Group
from popetl.model.state import TargetState
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext


def owner_of(step: MappingStep) -> str:
    source = step.source
    assert source is not None
    facts = source.connection.name, source.object, source.query + source.arguments, source.where, step.target.where
    return hashlib.sha256("\0".join(facts).encode()).hexdigest()[:16]


def kept_by(step: MappingStep, state: TargetState | None, context: RunContext) -> list[Group]:
    """Oldest first. Those of a step that has changed or gone fall to its namesake, else to the target's first."""
    writers = [other for other in context.project.writers[step.final.identity] if other.source]
    owners = {other: owner_of(other) for other in writers}

    def heir(group: Group) -> MappingStep:
        return max(writers, key=lambda other: (owners[other] == group.owner, other.name == group.step))

    return [group for group in (state.rejects if state else ()) if heir(group) is step]
