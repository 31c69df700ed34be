"""Whether a load runs on the cluster, and whether it keeps its finished slices. It says why not."""

from __future__ import annotations

import hashlib
import re
import uuid
from collections.abc import Callable

from popetl.connectors import system_of
from popetl.model.endpoints import Endpoint
from popetl.spec.steps import MappingStep
from popetl.steps.context import Cluster, RunContext
from popetl.steps.loader.fitting import Fit
from popetl.steps.loader.placing import Destination
from popetl.steps.loader.reading import Reading

# Part of each journal's name, so that a release which stages rows otherwise starts over.
_FORMAT = 1
_CLOCK_OR_CHANCE = re.compile(
    r"(?i)\b(?:now|today|ago\b|age\s*\(|current_|local|random|gen_random|uuid|get_current|transaction_)"
)
# A function or another table may give something else tomorrow.
_MORE_THAN_THE_ROW = re.compile(r"(?i)\b(?!(?:and|or|not|in)\b)\w+\s*\(|\b(?:select|table|tomorrow|yesterday)\b")


class Route:
    def __init__(
        self,
        step: MappingStep,
        source: Endpoint,
        fit: Fit,
        destination: Destination,
        context: RunContext,
        warn: Callable[[str], None],
    ) -> None:
        self._step = step
        self._source = source
        self._fit = fit
        self._destination = destination
        self._context = context
        self._warn = warn
        self._why_not_resumed = self._obstacle_to_journal() or self._obstacle_to_repeating()
        self.may_resume = not self._why_not_resumed
        self.cluster = context.cluster
        if self.cluster and (obstacle := self._obstacle_to_cluster(self.cluster)):
            warn(f"it runs on this machine, as {obstacle}")
            self.cluster = None

    def _obstacle_to_journal(self) -> str:
        step, connection = self._step, self._step.target.connection
        if not self._destination.final.keeps_journals:
            return f"{step.final} cannot keep finished slices"
        if self._source.connection.address == connection.address and system_of(connection.type).is_exclusive:
            return "its source is in the target's own file"
        return '"seq" numbers the rows as one writer sends them' if step.seq else ""

    def _obstacle_to_cluster(self, cluster: Cluster) -> str:
        for endpoint in (self._source, self._step.final):
            if not cluster.reaches(endpoint.connection):
                return f"the cluster's workers cannot reach {endpoint}"
        if not self._destination.final.takes_workers:
            return f"{self._step.final} takes one writer"
        if self._fit.has_large_parent:
            return "the keys of its parent are too many to send with each slice"
        return self._obstacle_to_journal()

    def _obstacle_to_repeating(self) -> str:
        if self._step.refs:
            return "its keys come from a parent, which may have changed"
        calculations = " ".join(e.calculation for e in self._step.entries if isinstance(e.calculation, str))
        if self._fit.volatile or _CLOCK_OR_CHANCE.search(f"{calculations} {self._source.where}"):
            return "its values depend on the time of the run"
        return "its where may pick other rows in another run" * bool(_MORE_THAN_THE_ROW.search(self._source.where))

    def journal(self, read: Reading) -> str:
        """Its name; empty if the load needs none. What this step's earlier loads left otherwise is removed."""
        step, context, name = self._step, self._context, ""
        if read.version:
            source = self._source
            mapping = source.where, sorted(source.options.items()), source.sets_aside, step.entries, step.partition
            code = (transform.code.digest() for transform in step.transforms)
            facts = _FORMAT, self._source.identity, mapping, self._fit.columns, read.outline, *code
            name = _owner(step) + _digest(*facts)[4:]
        elif self.cluster and read.workers:
            name = uuid.uuid4().hex[:16]
        siblings = {_owner(other) for other in context.others_writing(step.final, step)} - {_owner(step)}
        left = [journal for journal in self._destination.unfinished if journal[:4] not in siblings]
        for journal in set(left) - {name}:
            self._destination.final.discard(journal)
        if name not in left:
            self._explain_starting(read, has_failed=bool(left))
        if self.cluster:
            where = f"on the cluster, in {read.workers} slices" if read.workers else "on this machine, in one slice"
            context.say(f"{step.name}: it runs {where}")
        return name

    def _explain_starting(self, read: Reading, *, has_failed: bool) -> None:
        step, context = self._step, self._context
        if read.version and has_failed:
            self._warn("it starts over, as its source or its mapping has changed since the load that failed")
        elif context.resume and not read.version and (read.is_large or has_failed):
            reason = f"{self._source} " + (
                "cannot show that its rows are still the same" if read.may_cut else "cannot be sliced"
            )
            self._warn(f"it cannot be resumed, and reads everything, as {self._why_not_resumed or reason}")
        elif context.resume and read.version:
            context.say(f"{step.name}: no failed load has left slices, so it starts at the beginning")
        if context.resume and (step.append or context.append) and not (step.inc or step.merge or has_failed):
            self._warn("it appends all its rows, even if it finished in the run that failed; --target picks steps")


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _owner(step: MappingStep) -> str:
    """How a journal's name starts. Several steps may feed one target."""
    return _digest(step.source and (step.source.identity, step.source.where))[:4]
