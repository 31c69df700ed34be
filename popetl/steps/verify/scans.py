"""Reads the two sides at once, in threads or, if they are large, in worker processes."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from popetl.connectors.ahead import ahead
from popetl.connectors.base import Batch, Connector, Slice, Source
from popetl.connectors.sql.source import SqlSource
from popetl.model.schema import Column
from popetl.steps.context import RunContext
from popetl.steps.loader.moving import slice_count
from popetl.steps.verify.sides import Seen, Side

_BATCHES_AHEAD = 2


@dataclass(frozen=True)
class Scan:
    side: Side
    connector: Connector
    # Spans of one source, which share no row.
    sources: Sequence[Source]
    columns: Sequence[Column]

    def stream(self, context: RunContext, stack: ExitStack, *, may_cut: bool) -> Generator[Seen, None, None]:
        first, *others = self.sources
        processes = context.settings.processes
        may_share = may_cut and processes > 1 and first.serves_workers
        count = slice_count(first.estimate(self.columns).size, processes) if may_share else 1
        parts = [*first.cut(self.columns, count), *(_Again(part) for o in others for part in o.cut(self.columns, 1))]
        crew = stack.enter_context(context.workers.lease(min(count, processes // 2))) if count > 1 else None
        if crew is None:
            return ahead(self.side.seen(parts, self.connector), _BATCHES_AHEAD, self.connector.interrupt)
        stack.enter_context(context.interruptible(crew.kill))
        return ahead(crew.stream(self.side, parts), _BATCHES_AHEAD, crew.kill)


@dataclass(frozen=True)
class _Again(Slice):
    """Each span of a file meets the same unreadable rows."""

    part: Slice

    def batches(self, connector: Connector) -> Generator[Batch, None, None]:
        with closing(self.part.batches(connector)) as batches:
            yield from (replace(batch, unread=()) for batch in batches)


def identical_rows(source: Scan, target: Scan) -> int | None:
    """How many there are, if the two servers can tell that both sides hold the same, with no row sent."""
    copied = [outlet.field.copied for outlet in source.side.converter.outlets if outlet.field.name in source.side.forms]
    columns = list(filter(None, copied))
    (theirs, *others), (own,) = source.sources, target.sources
    if source.side.transforms:
        return None
    if others or len(columns) < len(copied) or not (isinstance(theirs, SqlSource) and isinstance(own, SqlSource)):
        return None
    if not (raw_format := theirs.raw_format(columns)) or raw_format != own.raw_format(target.columns):
        return None
    with ThreadPoolExecutor(1) as beside:
        held = beside.submit(own.fingerprint, target.columns)
        given = theirs.fingerprint(columns)
        return given[0] if given and given == held.result() else None


def abreast(
    scans: Sequence[Scan], context: RunContext, *, may_cut: bool
) -> Generator[tuple[Scan, int, Seen], None, None]:
    """Each batch, with its scan and the number of its first row. The scan that is behind goes next."""
    with ExitStack() as stack:
        streams = [stack.enter_context(closing(scan.stream(context, stack, may_cut=may_cut))) for scan in scans]
        rows = dict.fromkeys(range(len(scans)), 0)
        while rows:
            context.require_running()
            at = min(rows, key=rows.__getitem__)
            if (seen := next(streams[at], None)) is None:
                del rows[at]
                continue
            yield scans[at], rows[at], seen
            rows[at] += len(seen.digests)
