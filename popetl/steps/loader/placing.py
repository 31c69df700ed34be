"""The tables or the file that a load fills: found and locked, and made if they are missing."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from popetl.connectors.base import Connector, Table, Target
from popetl.model.endpoints import Endpoint
from popetl.model.schema import ForeignKey, Schema
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.endpoints import with_params
from popetl.steps.faults import naming
from popetl.steps.keys.children import guard_numbers
from popetl.steps.keys.linking import Links, lacking
from popetl.steps.keys.parents import sweep_parents
from popetl.steps.mapper.telling import kept_as_text
from popetl.steps.plan import Plan
from popetl.steps.structure import defined_schema, definition_of, designed_for, wanted_schema


@dataclass(frozen=True)
class Place:
    """A target, with the structure that it has or is to have."""

    endpoint: Endpoint
    target: Target
    structure: Schema
    is_new: bool


class Destination:
    """Where the rows stay, and before it a landing table if there is one."""

    def __init__(
        self, step: MappingStep, connector: Connector, context: RunContext, locks: ExitStack, *, resuming: bool
    ) -> None:
        self.connector = connector
        self._step = step
        self._context = context
        self._endpoints = [with_params(endpoint, context.params, connector.lexicon) for endpoint in step.written]
        self._targets = [connector.target(endpoint) for endpoint in self._endpoints]
        self.endpoint, self.final = self._endpoints[-1], self._targets[-1]
        self.unfinished: list[str] = []
        for target in reversed(self._targets):
            locks.enter_context(target.lock())
            if resuming and target is self.final:
                self.unfinished = target.unfinished()
            if not (self.unfinished and target is self.final):
                target.sweep()
        if step.refs:
            sweep_parents(step, context)
        self.landing = self._targets[0] if step.landing else None
        self._created: list[Table] = []
        # Those that the load is to declare once its rows are in.
        self.late_keys: tuple[ForeignKey, ...] = ()

    def defined(self, endpoint: Endpoint) -> Schema | None:
        """As another step defines it."""
        wanted = self._definition(endpoint)
        return self.final.dialect.design(wanted) if wanted else None

    def _definition(self, endpoint: Endpoint) -> Schema | None:
        definition = definition_of(endpoint, self._step, self._context)
        return defined_schema(definition, endpoint, self.final.dialect, self._context) if definition else None

    def places(
        self, plan: Plan, existing: Schema | None, warn: Callable[[str], None], *, replaces: bool
    ) -> list[Place]:
        """`existing` is the final target's structure."""
        if plan.found_by:
            is_empty = (existing is None and isinstance(self.final, Table)) or not self.final.has_rows(anywhere=True)
            if replaces or is_empty:
                guard_numbers(self._step, self._context, warn, None if is_empty else self.final)
        links = Links(plan.parents, self.endpoint, self.final)
        structures = [*([self.landing.describe()] if self.landing else []), existing]
        places = [
            Place(endpoint, target, structure or self._create(plan, endpoint, target, links, warn), structure is None)
            for endpoint, target, structure in zip(self._endpoints, self._targets, structures, strict=True)
        ]
        self._check_links(links, places[-1], warn)
        return places

    def _check_links(self, links: Links, place: Place, warn: Callable[[str], None]) -> None:
        for remark in links.remarks if place.is_new else ():
            warn(remark)
        if links.wanted and isinstance(place.target, Table):
            missing = tuple(lacking(links.wanted, place.structure, place.target.foreign_keys()))
            self.late_keys = missing if place.endpoint.identity in self._context.unlinked else ()
            for key in () if self.late_keys else missing:
                warn(f"{place.endpoint} lacks {key}; popetl map adds it")

    def _create(
        self, plan: Plan, endpoint: Endpoint, target: Target, links: Links, warn: Callable[[str], None]
    ) -> Schema:
        dialect = target.dialect
        wanted = self._definition(endpoint) or wanted_schema(self._step, plan, endpoint, dialect)
        designed = designed_for(self._step, wanted, dialect)
        if not isinstance(target, Table):
            return replace(designed, primary_key=())
        if target is self.final and links.wanted and target.links_late:
            self._context.unlinked.add(endpoint.identity)
        elif target is self.final and links.wanted:
            own = [key for key in links.wanted if designed.find(key.columns[0])]
            designed = dialect.design(replace(designed, foreign_keys=tuple(lacking(own, designed, ()))))
        with naming(str(endpoint)):
            target.alter(target.creation(designed), afresh=True)
        self._created.append(target)
        for note in kept_as_text(wanted, designed):
            warn(f"in the new {endpoint}, {note}")
        return target.describe() or designed

    @property
    def is_created(self) -> bool:
        return any(table is self.final for table in self._created)

    def drop_created(self) -> None:
        for table in self._created:
            table.drop()
