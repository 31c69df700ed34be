"""`emr-streaming`: shares the mappers among the run's workers, and then runs the one reducer."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from popetl.connectors.filelock import locked
from popetl.model.errors import StepError
from popetl.model.results import StepResult
from popetl.spec.staged import StreamingStep
from popetl.steps.context import Crew, Part, RunContext, Workers
from popetl.steps.loader.moving import slice_count
from popetl.steps.staging.children import Site
from popetl.steps.staging.folders import input_files, work_folder
from popetl.steps.staging.tasks import RUNNING, Job, NotShared, Split, is_abandoned

_MEMORY = "64MB"


def run_streaming(step: StreamingStep, context: RunContext, result: StepResult) -> None:
    # They follow from the files alone, so the result does not depend on the workers.
    parts = [
        (file, part)
        for file in input_files(step, {"format": "tsv"})
        for part in file.line_ranges(0, slice_count(file.location.size() or 0))
    ]
    splits = [Split(number, file, part) for number, (file, part) in enumerate(parts)]
    if not splits:
        raise StepError(f"{step.inputs[0].step.name} has staged no file for it to read")
    where = ""
    if context.cluster:
        try:
            _run(step, splits, context.cluster, context, result)
            where = " on the cluster"
        except NotShared as reason:
            context.warn(result, f"it runs on this machine, as a worker of the cluster {reason}")
    if not where:
        _run(step, splits, context.workers, context, result)
    context.say(f"{step.name}: {result.rows_read:,} lines mapped{where}, {result.rows_written:,} staged")


def _run(step: StreamingStep, splits: list[Split], workers: Workers, context: RunContext, result: StepResult) -> None:
    is_cluster = workers is context.cluster
    count = min(
        len(splits), step.most_workers or len(splits), len(splits) if is_cluster else context.settings.processes
    )
    with ExitStack() as stack:
        work = stack.enter_context(work_folder(step, "cluster" if is_cluster else "work"))
        stack.enter_context(locked(work / RUNNING, step.name))
        site = Site.of(context)
        if crew := stack.enter_context(workers.lease(count if is_cluster or count > 1 else 0)):
            stack.enter_context(context.interruptible(crew.kill))
            site = replace(site, is_stopped=partial(is_abandoned, work))
        job = Job(step.mapper, step.reducer, site, work, _kibibytes())
        result.rows_read = 0
        for lines in _counts(crew, job.map, [splits[at::count] for at in range(count)]):
            result.rows_read += lines
            for listener in context.listeners:
                listener.progressed(result, None)
        result.rows_written = sum(_counts(crew, job.reduce, [len(splits)]))
        job.reduced.replace(step.output / "part-00000")


def _counts(
    crew: Crew | None, work: Callable[[Sequence[Part]], Iterator[int | None]], parts: Sequence[Part]
) -> Iterator[int]:
    return crew.stream(work, parts) if crew else filter(None, work(parts))


def _kibibytes() -> int:
    size = re.fullmatch(
        r"(?i)\s*(\d{1,9}(?:\.\d+)?) ?([KMGT])i?B\s*", os.environ.get("POPETL_SCRATCH_MEMORY") or _MEMORY
    )
    if size is None:
        raise StepError("POPETL_SCRATCH_MEMORY must be a size, such as 500MB or 4GB")
    return int(float(size[1]) * (1 << 10 * "KMGT".index(size[2].upper())))
