"""Sets a plan against the tables that it is to fill."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from popetl.connectors.base import Table
from popetl.dialects.capacity import same
from popetl.model.errors import StepError
from popetl.model.modes import Merge, Seq
from popetl.model.schema import Column, match_name
from popetl.model.types import MOMENTS, NUMBERS, Kind
from popetl.spec.steps import MappingStep
from popetl.steps.converting import Converter, Outlet
from popetl.steps.loader.placing import Place
from popetl.steps.plan import Field, Plan
from popetl.steps.rejects.replaying import Retry
from popetl.steps.structure import generated_columns, merge_keys, named_columns

_ORDERED = (*NUMBERS, *MOMENTS)
# Bytes. Each slice that goes to a cluster carries its own copy.
_SMALL_PARENT = 256 << 10


class Fit:
    def __init__(
        self, step: MappingStep, plan: Plan, places: list[Place], warn: Callable[[str], None], *, replaces: bool
    ) -> None:
        """The last place is where the rows stay; one before it is a landing table."""
        self._step = step
        self._plan = plan
        self._altering = "alter the table" if step.writes_frame else "run popetl map"
        self._final = final = places[-1]
        self.structure = final.structure
        self._generated = [self._column(final, c.name) for c in generated_columns(step, final.target.dialect)]
        outlets = []
        for at, field in enumerate(plan.fields):
            columns = [self._column_for(place, field, at) for place in places]
            if columns[-1].generated:
                warn(f"the table calculates {columns[-1].name!r} itself, so it is not loaded")
                columns = []
            outlets.append(Outlet(field, tuple(columns)))
        # By the fields' names.
        self.stored = {outlet.field.name: outlet.columns[-1] for outlet in outlets if outlet.columns}
        self.volatile = tuple(
            self.stored[f.name].name for f in plan.fields if f.chain.volatile and f.name in self.stored
        )
        self.merge = None if replaces else self._merge()
        if self.merge and self.merge.keep_on_null:  # there NULL stands for the old value
            outlets = [_allowing_null(outlet, self.merge) for outlet in outlets]
        may_widen = isinstance(final.target, Table) and not all(place.is_new for place in places)
        widening = self._altering * may_widen
        self.converter = Converter(str(final.endpoint), outlets, plan.schema.primary_key, widening, step.writes_frame)
        self.columns = tuple(outlet.columns[-1] for outlet in outlets if outlet.columns)
        if len({column.name for column in self.columns}) < len(self.columns):
            final.target.dialect.check_names(plan.names)
            raise StepError(
                f"two of the mapping's columns would fill the same one of {final.endpoint}; {self._altering}"
            )
        # Read now: once the load writes, a database in a file may let no one else in.
        parents = [parent.keys for parent in plan.parents.values()]
        self.has_large_parent = not all(keys.is_within(_SMALL_PARENT) for keys in parents)

    def _column(self, place: Place, name: str) -> Column:
        column = place.structure.find(name)
        if column is None:
            cure = f"{self._altering} to add it" if place.endpoint.connection.type != "file" else "write a new file"
            raise StepError(f"{place.endpoint} has no column {name!r}; {cure}")
        return column

    def _column_for(self, place: Place, field: Field, at: int) -> Column:
        structure, numbered = place.structure, int(self._step.seq is not None)
        if structure.positional and len(structure.columns) != len(self._plan.fields) + numbered:
            raise StepError(
                f"{place.endpoint} has {len(structure.columns)} columns, unlike the mapping; write a new file"
            )
        column = structure.columns[at + numbered] if structure.positional else self._column(place, field.name)
        if column.type.kind is not Kind.UNKNOWN:
            return column
        chosen = place.target.dialect.choose(field.type)
        return replace(column, type=chosen if structure.is_open else replace(chosen, native=column.type.native))

    def _stored_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self.stored[name].name for name in names if name in self.stored)

    @property
    def key(self) -> tuple[str, ...]:
        return self._stored_names(merge_keys(self._step, self._plan, self._final.structure))

    @property
    def known_by(self) -> tuple[str, ...]:
        """The columns by which a replaced row keeps the `seq` that other steps refer to."""
        if not self._plan.found_by:
            return ()
        names = tuple(match_name(name, self.stored) or "" for name in self._plan.found_by)
        return self.key or self._stored_names(names) or tuple(column.name for column in self.columns)

    @property
    def carries_key(self) -> bool:
        carried = self._stored_names(self._plan.carried(self._plan.schema.primary_key))
        return bool(carried) and carried == self.structure.primary_key

    @property
    def seq(self) -> Seq | None:
        seq = self._step.seq
        if seq is None:
            return None
        return replace(seq, column=self._generated[0].name)

    def _merge(self) -> Merge | None:
        step, merge = self._step, self._step.merge
        if merge is None and step.inc and step.inc.lookback is not None:
            if not self.key:
                raise StepError('"lookback" reads rows again, so it needs a key; add "merge" or "primary_key"')
            merge = Merge()
        if merge is None:
            return None
        table_key = self._final.structure.primary_key
        if merge.history and table_key and set(table_key) <= {column.name for column in self.stored.values()}:
            raise StepError(
                f'"history" keeps several rows for a key, which the primary key of {self._final.endpoint} forbids; '
                "drop it, or merge into a new table"
            )
        if not self.key and (lost := self._plan.transforms.made.intersection(self._plan.schema.primary_key)):
            cure = 'name the "keys" of the merge, or a "primary_key"'
            raise StepError(f"{step.place}: a transform makes {min(lost)!r} anew, so it is no longer a key; {cure}")
        everything = tuple(column.name for column in self.stored.values() if column.name not in self.volatile)
        order = self._stored_names(
            named_columns([merge.order_by] if merge.order_by else [], self._plan.names, '"order_by"', step)
        )
        return replace(merge, keys=self.key or everything, order_by="".join(order or self._position))

    @property
    def _position(self) -> tuple[str, ...]:
        """The load that set a row aside may have brought a newer one, which its retry must leave alone."""
        if not isinstance(self._step, Retry) or not self._step.position:
            return ()
        names = self._plan.carried([self._step.position])
        # As text, 10 would come before 9.
        return tuple(self.stored[n].name for n in names if n in self.stored and self.stored[n].type.kind in _ORDERED)

    @property
    def copies(self) -> list[Column] | None:
        """The source's columns, if each goes to the target untouched and with no check of ours to pass."""
        if self._plan.transforms:
            return None
        copies = []
        for outlet in self.converter.outlets:
            source, declared = outlet.field.copied, outlet.field.declared
            if source is None or not outlet.columns or (declared and not same(declared, source.type)):
                return None
            if any(not same(c.type, source.type) or source.nullable > c.nullable for c in outlet.columns):
                return None
            copies.append(source)
        return copies


def _allowing_null(outlet: Outlet, merge: Merge) -> Outlet:
    if not outlet.columns or outlet.columns[-1].name in merge.keys:
        return outlet
    return replace(outlet, columns=(*outlet.columns[:-1], replace(outlet.columns[-1], nullable=True)))
