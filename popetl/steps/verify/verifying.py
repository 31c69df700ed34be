"""One step's comparison: digest both sides, count the differences, and read again to show the first."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from popetl.model.errors import Miscut, StepError
from popetl.model.results import StepResult
from popetl.model.wording import counted
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.structure import NothingYet
from popetl.steps.verify.buckets import lots
from popetl.steps.verify.pairing import Pairing
from popetl.steps.verify.report import differences, message
from popetl.steps.verify.scans import Scan, abreast, identical_rows
from popetl.steps.verify.sides import Row
from popetl.steps.verify.tally import SHOWN, Finding, Keeps, Tally

# One comparison keeps several threads or workers busy, so more at once would only add their memory.
_TURN = threading.Lock()


def verify_step(step: MappingStep, context: RunContext, result: StepResult) -> None:
    try:
        _verify(step, context, result, may_cut=True)
    except Miscut:
        _verify(step, context, result, may_cut=False)
    except NothingYet:
        context.say(f"{step.final}: neither it nor its source has rows")


def _verify(step: MappingStep, context: RunContext, result: StepResult, *, may_cut: bool) -> None:
    with ExitStack() as stack:
        pairing = Pairing(step, context, stack)
        comparison = _Comparison(pairing, context, result, may_cut)
        kept = 0
        if not comparison.is_identical():
            stack.enter_context(_own_turn(context))
            tally = comparison.count()
            if result.rows_missing or result.rows_extra or result.rows_changed:
                comparison.show(tally.first(SHOWN - len(result.differences)))
                raise StepError(message(str(step.final), result))
            kept = tally.kept
    remarks = [f"{step.final}: equals its source, {counted(result.rows_read, 'row')}"]
    remarks += [f"it also keeps {kept:,} other rows"] * bool(kept)
    remarks += [f"not compared: {', '.join(pairing.passed_over)}"] * bool(pairing.passed_over)
    context.say("; ".join(remarks))


@contextmanager
def _own_turn(context: RunContext) -> Iterator[None]:
    while not _TURN.acquire(timeout=0.1):
        context.require_running()
    try:
        yield
    finally:
        _TURN.release()


class _Comparison:
    def __init__(self, pairing: Pairing, context: RunContext, result: StepResult, may_cut: bool) -> None:
        self._pairing = pairing
        self._context = context
        self._result = result
        self._may_cut = may_cut
        self._source, self._target = pairing.scans()
        result.rows_missing, result.differences = 0, []

    def is_identical(self) -> bool:
        """False also where that cannot be told without reading the rows."""
        rules = self._pairing.rules
        # A merge's target must not repeat what its source does, and an append's is seldom the same.
        may_be_identical = not rules.merges and rules.keeps is not Keeps.ANYTHING
        rows = identical_rows(self._source, self._target) if may_be_identical else None
        self._result.rows_read = rows or 0
        return rows is not None

    def count(self) -> Tally:
        result, tally = self._result, Tally(self._pairing.digester, self._pairing.rules)
        with closing(self._numbered()) as digests, closing(lots(digests)) as found:
            for lot in found:
                self._context.require_running()
                tally.add(lot)
        result.rows_missing += tally.missing
        result.rows_extra, result.rows_changed = tally.extra, tally.changed
        return tally

    def _numbered(self) -> Generator[pa.Table, None, None]:
        result = self._result
        with closing(abreast([self._source, self._target], self._context, may_cut=self._may_cut)) as batches:
            for scan, first, seen in batches:
                rows = len(seen.digests)
                if scan is self._source:
                    result.rows_read += rows + seen.unusable
                    result.rows_missing += seen.unusable
                    reasons = seen.reasons[: SHOWN - len(result.differences)]
                    result.differences += ({"kind": "missing", "key": {}, "reason": reason} for reason in reasons)
                    for listener in self._context.listeners:
                        listener.progressed(result, None)
                if rows:
                    numbered = seen.digests.append_column("number", pa.arange(first, first + rows))
                    yield numbered.append_column("is_source", pa.repeat(scan is self._source, rows))

    def show(self, findings: Sequence[Finding]) -> None:
        """Only digests were kept, so the rows are read again, until all are found."""
        source = self._rows(self._source, [finding.source for finding in findings])
        target = self._rows(self._target, [finding.target for finding in findings])
        # A row that is not found has changed since.
        pairs = [(source[f.source], target[f.target]) for f in findings if f.source in source and f.target in target]
        self._result.differences += differences(pairs, self._pairing.digester)

    def _rows(self, scan: Scan, digests: Sequence[int | None]) -> dict[int | None, Row | None]:
        sought = tuple({digest for digest in digests if digest is not None})
        rows: dict[int | None, Row | None] = {None: None}
        seeking = [replace(scan, side=replace(scan.side, sought=sought))] if sought else []
        with closing(abreast(seeking, self._context, may_cut=self._may_cut)) as batches:
            for _, _, seen in batches:
                rows.update(seen.rows.items())
                if len(rows) > len(sought):
                    break
        return rows
