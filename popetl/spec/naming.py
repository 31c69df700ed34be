"""Which step a name means."""

from __future__ import annotations

from collections.abc import Sequence

from popetl.model.schema import suggest
from popetl.spec.steps import MappingStep, Step


def find_step(name: str, steps: Sequence[Step], *, otherwise: str = "there is no step") -> Step:
    """A name that was written beats a default one, and a load beats a definition. Raises ValueError."""
    found = [step for step in steps if step.name.casefold() == name.casefold()]
    found = [step for step in found if step.named] or [step for step in found if not _only_defines(step)] or found
    if not found:
        raise ValueError(f"{otherwise} {name!r}; {suggest(name, (step.name for step in steps))}")
    if len(found) > 1:
        places = " and ".join(step.place for step in found)
        raise ValueError(f'{name!r} could mean the steps at {places}; give the one a "name"')
    return found[0]


def _only_defines(step: Step) -> bool:
    return isinstance(step, MappingStep) and step.source is None
