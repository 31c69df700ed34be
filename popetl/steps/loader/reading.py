"""Decides what a load reads, in which slices, and with how many workers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from popetl.connectors.base import Connector, FilteringSource, Slice, Target, Version
from popetl.model.modes import Span
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.loader.edges import Edge, sift_spans
from popetl.steps.loader.fitting import Fit
from popetl.steps.loader.incremental import Increment
from popetl.steps.loader.moving import Portion, slice_count
from popetl.steps.loader.partition import Periods
from popetl.steps.plan import Plan

# Slices: 4 GiB. Keeping them writes each row twice, which is worth it only where starting over is dear.
_LARGE_LOAD = 256


class Reading:
    def __init__(
        self,
        step: MappingStep,
        plan: Plan,
        fit: Fit,
        target: Target,
        increment: Increment | None,
        connector: Connector,
        context: RunContext,
        *,
        may_cut: bool,
        on_cluster: bool,
        may_resume: bool,
        needs_values: bool,
    ) -> None:
        source, copies = plan.source, fit.copies
        is_rehearsed = step.checks and not target.runs_checks
        raw_format = source.raw_format(copies) if copies and not (is_rehearsed or needs_values) else None
        self.is_raw = raw_format is not None and raw_format == target.raw_format(fit.columns)
        self._named = plan.source_columns(*plan.schema.primary_key, *(increment.digested if increment else ()))
        self._columns = copies if copies and self.is_raw else self._named
        # Bytes that pass through leave a worker nothing to do; their slices only mark progress.
        self._processes = 1 if self.is_raw or not source.serves_workers else context.settings.processes
        # Threads cannot share the work of a Python function.
        self._needs_workers = plan.transforms.calls_for_rows and self._processes > 1
        self.may_cut = may_cut
        self._on_cluster = on_cluster and source.serves_workers
        # From this many slices, the load keeps those that it has finished.
        self._least_kept = (2 if context.resume else _LARGE_LOAD) if may_resume and may_cut else None
        self.is_large = False
        self.version: Version | None = None
        self.periods = Periods(step.partition, plan, connector, context.started.date()) if step.partition else None
        self.window = self.periods.window() if self.periods and not context.full_refresh else None
        self.expected_rows: int | None = None
        spans: list[tuple[Span | None, Edge | None]] = (
            [*increment.spans(context.started)] if increment else [(self.window, None)]
        )
        floor = increment.floor if increment else None
        self._spans = [span for span, _ in spans], floor
        self.portions: list[Portion] = []
        # Where each span would cost a scan, those that are not cut for workers share one.
        together: list[tuple[Span, Edge | None]] = []
        for span, edge in spans:
            part = source.within(span) if span else source
            if floor and span and not span.nulls:
                part = part.within(floor)
            portion = Portion(part.cut(self._named, 1), edge.sift) if edge else Portion(self._slices(part))
            if increment and span and source.shares_scans and len(portion.slices) == 1:
                together.append((span, edge))
            else:
                self.portions.append(portion)
        if together:
            reach = replace(together[0][0], high=None, nulls=False, with_nulls=True)
            columns = plan.source_columns(*(column.name for column in self._named), reach.column)
            self.portions.append(Portion(source.within(reach).cut(columns, 1), partial(sift_spans, together, floor)))

    def _slices(self, source: FilteringSource) -> list[Slice]:
        estimate = source.estimate(self._columns)
        self.expected_rows = estimate.rows
        count = self._count(source, estimate.size)
        is_small = count == 1 and estimate.rows is not None
        if self.periods and not source.scans_for_spans and not is_small:
            return [part for span in self.periods.slices(source) for part in source.within(span).cut(self._columns, 1)]
        return list(source.cut(self._columns, count if self.may_cut else 1))

    def _count(self, source: FilteringSource, size: int) -> int:
        self.is_large |= slice_count(size) > 1
        # Only one span is cut by the version's size, and no other at all.
        is_first = not self.version and all(len(portion.slices) == 1 for portion in self.portions)
        if self._least_kept and slice_count(size) >= self._least_kept and is_first:
            self.version = source.version()
            if self.version:
                return slice_count(self.version.size)
        if self.version:
            return 1
        if self._on_cluster or self._needs_workers:
            return slice_count(size)
        return slice_count(size, self._processes) if self.is_raw or self._processes > 1 else 1

    @property
    def outline(self) -> object:
        """With the mapping, it decides which rows each slice brings."""
        return self.version, self._spans, self._columns, [len(portion.slices) for portion in self.portions]

    @property
    def workers(self) -> int:
        most = max((len(portion.slices) for portion in self.portions), default=0)
        wanted = most if self._on_cluster else min(self._processes, most)
        return wanted if wanted > 1 else 0
