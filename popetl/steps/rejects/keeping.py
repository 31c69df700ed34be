"""Which rejects a load leaves with its target: its own, and the older ones that it has not made obsolete."""

from __future__ import annotations

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from popetl.connectors.base import Write
from popetl.model.errors import Misfit, StepError
from popetl.model.rejects import Group, Reject, Stage, require_room
from popetl.model.schema import Schema
from popetl.model.state import TargetState
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.converting import Converter, Outlet
from popetl.steps.filtering import lies_within
from popetl.steps.loader.edges import canonical, row_texts
from popetl.steps.loader.fitting import Fit
from popetl.steps.loader.memory import Memory
from popetl.steps.loader.placing import Destination
from popetl.steps.loader.tally import Tally
from popetl.steps.loader.watching import Version, Watch
from popetl.steps.plan import Plan
from popetl.steps.rejects.owning import kept_by, owner_of
from popetl.steps.rejects.replaying import KeptRows, Retry, batches_of
from popetl.steps.structure import merge_keys
from popetl.steps.transforming.chain import NO_TRANSFORMS
from popetl.steps.transforming.planning import planner_for
from popetl.steps.transforming.running import mapped

_STAGES: tuple[Stage, ...] = ("read", "convert", "store")


class Keeper:
    """Rejects are told apart by `id`, as two may be alike."""

    def __init__(
        self, step: MappingStep, context: RunContext, destination: Destination, memory: Memory, plan: Plan, fit: Fit
    ) -> None:
        self._step, retried_id = (step.origin, step.group) if isinstance(step, Retry) else (step, None)
        self._context = context
        self._destination = destination
        self._plan = plan
        self._fit = fit
        self._starts_over = memory.starts_over
        self._stored = memory.rejects
        self._retried = next((group for group in self._stored if group.id == retried_id), None)
        earlier = self._stored
        if retried := self._retried:
            earlier = tuple(group for group in earlier[: earlier.index(retried)] if group.load != retried.load)
        self._older = kept_by(self._step, TargetState(rejects=earlier), context)
        stored = {column.name: column for column in fit.columns}
        key = fit.merge.keys if fit.merge else fit.structure.primary_key
        self._key = tuple(stored[name] for name in key) if set(key) <= stored.keys() else ()
        self._order = stored[fit.merge.order_by] if fit.merge and fit.merge.order_by else None
        self._older_versions = self._versions(self._older, self._step)
        for other in context.others_writing(step.final, self._step) if fit.merge else ():
            if other.source:
                theirs = kept_by(other, TargetState(rejects=earlier), context)
                self._older_versions |= self._versions(
                    [g for g in theirs if g.scope == destination.endpoint.where], other
                )
        keys = tuple(sorted({key for key, _ in self._older_versions.values()}))
        self.watch = Watch(self._key, keys, self._order) if keys else None

    def after(self, write: Write, tally: Tally) -> tuple[Group, ...]:
        new = list(self._grouped(write, tally.rejects))
        obsolete = {*self._read_again(write), *self._superseded(new, tally), *self._repeated(new)}
        groups: list[Group] = []
        for group in self._stored:
            if group is self._retried:
                groups += new
            elif left := tuple(reject for reject in group.rejects if id(reject) not in obsolete):
                groups.append(replace(group, rejects=left))
        groups += () if self._retried else new
        require_room(sum(reject.size for group in groups for reject in group.rejects))
        return tuple(groups)

    def _grouped(self, write: Write, rejects: Sequence[Reject]) -> Iterator[Group]:
        step, plan, fit, retried = self._step, self._plan, self._fit, self._retried
        if retried and retried.stage == "store":
            rejects = [replace(reject, stage="store") for reject in rejects]
        if step.transforms:  # an exception's message may hold a password
            rejects = [replace(reject, reason=self._context.redacted(reject.reason)) for reject in rejects]
        for stage in _STAGES:
            if alike := tuple(reject for reject in rejects if reject.stage == stage):
                if stage == "store":
                    schema = Schema(fit.columns, fit.key)
                else:
                    kept = (column for column in plan.schema.columns if column.name in (alike[0].row or ()))
                    columns = tuple(map(plan.transforms.as_fed, kept))
                    schema = Schema(columns, plan.schema.primary_key * bool(columns), positional=plan.schema.positional)
                met = (retried.load, retried.at) if retried else (write.id, write.started.isoformat(timespec="seconds"))
                untyped = tuple(name for name in plan.untyped if stage == "convert" and name in schema.names)
                labels = step.name, owner_of(step), step.target.where, write.where
                yield Group(uuid.uuid4().hex[:16], *labels, *met, schema, alike, untyped)

    def _read_again(self, write: Write) -> Iterator[int]:
        """The source has the last word on all rows of the part that this load makes anew."""
        step = self._step
        alike = [g for g in self._older if g.scope == write.where or g.is_rescoped(step.name, step.target.where)]
        if window := write.window:
            for rejects, data in self._mapped(alike, step, [window.column]):
                with suppress(Misfit):
                    inside = lies_within(window, data).to_pylist()
                    yield from (id(reject) for reject, is_in in zip(rejects, inside, strict=True) if is_in)
        elif write.replace or self._starts_over or (write.merge and write.merge.delete_missing):
            yield from (id(reject) for group in alike for reject in group.rejects)

    def _superseded(self, new: Sequence[Group], tally: Tally) -> Iterator[int]:
        """A retry must never put a row in the place of a later one with its key."""
        if not (watch := self.watch):
            return
        if self._fit.merge:
            later = watch.greatest(tally.watched | {*self._versions(new, self._step).values()})
        else:  # only a row that is in the table takes the key
            refused = self._versions([group for group in new if group.stage == "store"], self._step)
            later = dict(tally.watched - {*refused.values()})
        for reject, (key, order) in self._older_versions.items():
            if key in later and watch.rank(order) <= watch.rank(later[key]):
                yield reject

    def _repeated(self, new: Sequence[Group]) -> Iterator[int]:
        """With no key, a row that is added twice is two rows."""
        again = Counter(reject.content for group in new for reject in group.rejects)
        is_reread = bool(self._key) or self._step.has_window
        for reject in (reject for group in self._older for reject in group.rejects):
            if again[reject.content] > 0 and (is_reread or reject.stage == "read"):
                again[reject.content] -= 1
                yield id(reject)

    def _versions(self, groups: Sequence[Group], step: MappingStep) -> dict[int, Version]:
        """An `order_by` that cannot be converted counts as NULL."""
        orders: dict[int, str | None] = {}
        if order := self._order:
            for rejects, data in self._mapped(groups, step, [order.name]):
                orders.update(zip(map(id, rejects), canonical(data[order.name], order).to_pylist(), strict=True))
        keys: dict[int, str] = {}
        for rejects, data in self._mapped(groups, step, [column.name for column in self._key]) if self._key else ():
            keys.update(zip(map(id, rejects), row_texts(data, self._key).to_pylist(), strict=True))
        return {reject: (key, orders.get(reject)) for reject, key in keys.items()}

    def _mapped(
        self, groups: Iterable[Group], step: MappingStep, names: Sequence[str]
    ) -> Iterator[tuple[list[Reject], pa.RecordBatch]]:
        """The rejects for which today's mapping can give these columns of the target, with the values."""
        bundles: dict[tuple[Stage, Schema], list[Group]] = defaultdict(list)
        for group in groups:
            if group.stage != "read":
                bundles[group.stage, group.schema].append(group)
        for (stage, schema), bundle in bundles.items():
            rejects = [reject for group in bundle for reject in group.rejects]
            # The mapping may have come to read more columns.
            read = self._plan.schema.columns if stage == "convert" and step is self._step else ()
            schema = replace(schema, columns=(*schema.columns, *(c for c in read if c.name not in schema.names)))
            numbered = [replace(reject, place=str(at)) for at, reject in enumerate(rejects)]
            try:
                plan = self._replan(step, bundle[0], schema)
                if step is not self._step and not self._overwrites(step, plan):
                    continue
            except StepError:  # the mapping has changed so much that no retry could load them
                continue
            for numbers, data in _converted(plan, self._converter(plan, names), schema, numbered):
                if set(names) <= set(data.schema.names):
                    yield [rejects[number] for number in numbers], data

    def _replan(self, step: MappingStep, group: Group, schema: Schema) -> Plan:
        structure, dialect = self._fit.structure, self._destination.final.dialect
        source = KeptRows(schema, (), group.untyped)
        parents = self._plan.parents if step is self._step and group.stage != "store" else None
        return planner_for(Retry.of(step, group), source, dialect, self._context, parents).plan(structure)

    def _overwrites(self, other: MappingStep, plan: Plan) -> bool:
        """The other step merges on the same key, and fills no column that this one leaves alone."""
        stored = Schema(self._fit.columns)
        keys = {stored.find(name) for name in merge_keys(other, plan, self._fit.structure)}
        return other.merge is not None and keys == set(self._key) and all(map(stored.find, plan.names))

    def _converter(self, plan: Plan, names: Sequence[str]) -> Converter:
        stored = Schema(self._fit.columns)
        outlets = [Outlet(field, (column,)) for field in plan.fields if (column := stored.find(field.name))]
        needed = {outlet.field.name for outlet in outlets if outlet.columns[0].name in names}
        for field in reversed(plan.fields):
            needed.update(field.template.columns if field.template and field.name in needed else ())
        return Converter("", [outlet for outlet in outlets if outlet.field.name in needed])


def _converted(
    plan: Plan, converter: Converter, schema: Schema, numbered: Sequence[Reject]
) -> Iterator[tuple[list[int], pa.RecordBatch]]:
    """With the number of each row's reject. A transform that failed on a row must not hide the source's own key."""
    is_needed = any(name in plan.transforms.made for outlet in converter.outlets for name in outlet.field.reads)
    transforms = plan.transforms if is_needed else NO_TRANSFORMS
    # A batch transform may mix its rows, and then gives none a place.
    for lot in [[reject] for reject in numbered] if transforms.calls_for_batches else [numbered]:
        for done in mapped(batches_of(schema, lot), transforms, converter, len(lot)):
            data, locate = done.batch.data, done.batch.locate
            if len(data):
                yield [int(locate(row) if locate else lot[0].place) for row in range(len(data))], data
