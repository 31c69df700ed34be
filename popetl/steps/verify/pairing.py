"""Sets a step's source beside its target: which columns and rows are compared, and by which rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from popetl.connectors.base import Source
from popetl.model import types
from popetl.model.modes import VALID_TO, Span
from popetl.model.schema import Column, Schema
from popetl.model.types import NUMBERS, Kind
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.converting import Outlet
from popetl.steps.endpoints import opened_source, with_params
from popetl.steps.loader.cursor import Cursor
from popetl.steps.loader.fitting import Fit
from popetl.steps.loader.partition import Periods
from popetl.steps.loader.placing import Place
from popetl.steps.plan import Field, Plan
from popetl.steps.readback import ReadBack
from popetl.steps.structure import defined_schema, definition_of, empty_source, require_known_columns
from popetl.steps.transforming.planning import planner_for
from popetl.steps.verify.digests import Digester
from popetl.steps.verify.forms import Form, forms_for
from popetl.steps.verify.scans import Scan
from popetl.steps.verify.sides import Side, Unnarrowed
from popetl.steps.verify.tally import Keeps, Rules
from popetl.transforms.registry import Chain

_CLOCK_OR_CHANCE = re.compile(
    r"(?i)\b(?:(?:now|today|ago|age|random|gen_random_uuid|uuid(?:v[47])?|(?:get_)?current_\w+|transaction_timestamp)\s*\("
    r"|(?:current_(?:date|time|timestamp)|localtime(?:stamp)?)\b)"
)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
# In one batch. Each costs a search, so more than these fail the step with no count.
_MOST_UNUSABLE = 1000


class Pairing:
    def __init__(self, step: MappingStep, context: RunContext, stack: ExitStack) -> None:
        assert step.source is not None
        given = replace(step.source, sets_aside=True)
        self._written, self._context = step, context
        self._step = step = replace(step, source=given, max_rejects=max(step.max_rejects or 0, _MOST_UNUSABLE))
        self._is_shared = any(
            other.source and not (other.final.where and step.final.where)
            for other in context.others_writing(step.final, self._written)
        )
        self._reading, source = stack.enter_context(opened_source(given, context))
        self._holding = stack.enter_context(context.connected(step.final.connection))
        self._endpoint = with_params(step.final, context.params, self._holding.lexicon)
        self._target = target = self._holding.target(self._endpoint)
        keeps_rows = step.accumulates or context.append or self._is_shared
        existing = target.describe(keeping_rows=keeps_rows)
        if not source.schema().columns:
            require_known_columns(step, target, existing)
        self._held = stack.enter_context(closing(ReadBack(self._holding, self._endpoint, keeps_rows=keeps_rows)))
        self._plan = self._planned(source, existing)
        place = Place(self._endpoint, target, existing or self._held.structure(), is_new=False)
        self._fit = Fit(step, self._plan, [place], lambda warning: None, replaces=False)
        changing = _changing(step, self._plan.fields)
        # By the target's names.
        self._fields = {
            self._fit.stored[field.name].name: field
            for field in self._plan.fields
            if field.name in self._fit.stored and field.name not in changing
        }
        self.passed_over = [name for name in self._plan.names if name in changing or name not in self._fit.stored]
        self.digester = self._digester()

    def _planned(self, source: Source, existing: Schema | None) -> Plan:
        """As the load plans it."""
        step, context, dialect = self._step, self._context, self._target.dialect
        if not source.schema().columns:
            source = empty_source(step, existing, dialect)
        if existing is None and (definition := definition_of(self._endpoint, self._written, context)):
            existing = dialect.design(defined_schema(definition, self._endpoint, dialect, context))
        return planner_for(step, source, dialect, context).plan(existing)

    def _digester(self) -> Digester:
        merge, names = self._fit.merge, tuple(self._fields)
        key = merge.keys if merge else self._fit.key
        if not key or not set(key) <= set(names):
            return Digester(names, ())
        others = tuple(name for name in names if name not in key)
        if merge is None:
            return Digester(key, others)
        # Of a key's versions, `inc` has loaded the one with the greatest position last.
        cursor = self._plan.cursors[self._step.inc.column].name if self._step.inc and self._step.inc.column else None
        position = next((name for name, f in self._fields.items() if f.source and f.source.name == cursor), "")
        rank = merge.order_by or position
        return Digester(key, others, rank if rank in others else "", merge.keep_on_null)

    @property
    def rules(self) -> Rules:
        step, merge, rank = self._step, self._fit.merge, self.digester.rank
        if merge:
            is_number = bool(rank) and self._stored(rank).type.kind in NUMBERS
            keeps = Keeps.NOTHING if merge.delete_missing and not self._is_shared else Keeps.OTHER_KEYS
            return Rules(keeps, True, is_number, keeps_newer=bool(rank and merge.order_by))
        if self._is_shared or (not step.inc and (step.append or self._context.append)):
            return Rules(Keeps.ANYTHING)
        return Rules(Keeps.OTHER_ROWS if step.inc else Keeps.NOTHING)

    def _stored(self, name: str) -> Column:
        return self._fit.stored[self._fields[name].name]

    def scans(self) -> tuple[Scan, Scan]:
        """Of the source, and of the target."""
        step, plan = self._step, self._plan
        assert step.source is not None
        source_spans, target_spans = self._spans()
        read = self._held.columns(list(map(self._stored, self._fields)))
        theirs, own = {}, {}
        for name, field in self._fields.items():
            forms = forms_for(field.chain.type, field.declared, self._stored(name).type)
            theirs[name], own[name] = _adapted(*forms, self._held)
        mapped = Unnarrowed(str(step.source), self._outlets(), plan.schema.primary_key)
        copies = [Outlet(Field(name, Chain(types.TEXT), read.get(name)), ()) for name in self._fields]
        copied = Unnarrowed(str(step.final), [*copies, _COUNTER])
        return (
            Scan(
                Side(step.source.connection, mapped, theirs, self.digester, step.max_rejects or 0, plan.transforms),
                self._reading,
                [plan.source.within(span) for span in source_spans] or [plan.source],
                plan.source_columns(),
            ),
            Scan(
                Side(step.final.connection, copied, own, self.digester),
                self._holding,
                [self._held.rows(target_spans)],
                list(read.values()) or self._held.any_column(),
            ),
        )

    def _spans(self) -> tuple[list[Span], list[Span]]:
        """The source's rows lie in any of the first, and the target's in all of the second."""
        step, plan, fit = self._step, self._plan, self._fit
        theirs: list[Span] = []
        own: list[Span] = []
        if step.inc and step.inc.start:
            cursor = Cursor(step.inc, plan, self._reading)
            if (start := cursor.start()) is not None:
                theirs = [replace(cursor.all, low=start), replace(cursor.all, nulls=True)]
        if step.partition and step.has_window:
            periods = Periods(step.partition, plan, self._reading, self._context.started.date())
            theirs += filter(None, [periods.window()])
            if not (step.merge or step.append or self._context.append):
                own += filter(None, [periods.window_in(fit.stored, self._holding, self._endpoint)])
        if fit.merge and fit.merge.history and (valid_to := fit.structure.find(VALID_TO)):
            own.append(Span(valid_to.name, valid_to.type, nulls=True))
        return theirs, own

    def _outlets(self) -> list[Outlet]:
        """Values stop short of the target's types, but for those that a template spells as they are stored."""
        fields = self._plan.fields
        used = {name for field in fields if field.template for name in field.template.columns}
        spelled = [
            Outlet(replace(_from_stored(o.field), name=_as_stored(o.field.name)), o.columns)
            for o in self._fit.converter.outlets
            if o.field.name in used
        ]
        bare = [Outlet(replace(_from_stored(f), name=name, declared=None), ()) for name, f in self._fields.items()]
        return [*spelled, *bare, _COUNTER]


# Rows are counted even if no column can be compared.
_COUNTER = Outlet(Field("\0", Chain(types.TEXT)), ())


def _as_stored(name: str) -> str:
    return f"{name} (as stored)"


def _from_stored(field: Field) -> Field:
    if field.template is None:
        return field
    return replace(field, template=replace(field.template, columns=tuple(map(_as_stored, field.template.columns))))


def _changing(step: MappingStep, fields: Sequence[Field]) -> set[str]:
    """Those that differ in every run."""
    calculations = ((entry.name, entry.calculation) for entry in step.entries if isinstance(entry.calculation, str))
    names = {name for name, sql in calculations if _CLOCK_OR_CHANCE.search(_QUOTED.sub("", sql))}
    names.update(field.name for field in fields if field.chain.volatile)
    for field in fields:
        if field.template and names.intersection(field.template.columns):
            names.add(field.name)
    return names


def _adapted(source: Form, target: Form, held: ReadBack) -> tuple[Form, Form]:
    """For what a file's format does to values on purpose."""
    if held.is_json:
        return replace(source, parses_json=True, drops_json_null=True), replace(target, parses_json=True)
    return replace(source, escapes_formulas=held.escapes_formulas and target.own.kind is Kind.TEXT), target
