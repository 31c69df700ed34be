"""`run --due`: each pipeline once a period, and when each is next due."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from popetl.model.errors import ConfigError, Locked, StepError, Stopped
from popetl.model.results import RunResult, StepResult, StepStatus
from popetl.model.wording import counted
from popetl.run.graph import Node
from popetl.run.ledger import step_keys
from popetl.run.periods import Progress, digest
from popetl.run.scheduler import Action, Scheduler
from popetl.spec.staged import ProgramStep, with_feeders
from popetl.spec.steps import BlockedStep, ExecStep, Pipeline, ProjectSpec, ScriptStep, Step
from popetl.steps.context import RunContext

log = logging.getLogger("popetl")


def _by_pipeline(nodes: Iterable[Node]) -> dict[Pipeline, list[Node]]:
    """Those with a schedule."""
    found = defaultdict(list)
    for node in nodes:
        if (pipeline := node.file and node.file.pipeline) and pipeline.schedule:
            found[pipeline].append(node)
    return dict(found)


def is_scheduled(node: Node) -> bool:
    return bool(_by_pipeline([node]))


def with_schedules(
    statuses: Mapping[Step, StepStatus], nodes: Sequence[Node], project: ProjectSpec
) -> list[StepStatus]:
    found, now = dict(statuses), datetime.now(UTC)
    for pipeline, own in _by_pipeline(nodes).items():
        try:
            progress = Progress(project.settings.state_dir, pipeline, now)
        except StepError as error:
            raise ConfigError(str(error)) from None
        _warn_of_the_clock(pipeline, progress)
        due = progress.next_due.isoformat() if progress.next_due else None
        for step in found.keys() & {node.step for node in own}:
            found[step] = replace(found[step], pipeline=pipeline.name, schedule=progress.schedule.text, next_due=due)
    return list(found.values())


class DueRun:
    """Hands the scheduler one pipeline at a time, so that another call can take those that are still to come."""

    def __init__(
        self, nodes: Sequence[Node], chosen: Iterable[Node], actions: Mapping[Node, Action], context: RunContext
    ) -> None:
        self._nodes = nodes
        self._chosen = _by_pipeline(chosen)
        self._actions = actions
        self._context = context
        self._pipelines = _by_pipeline(nodes)
        self._results: list[StepResult] = []
        self._failed: set[Pipeline] = set()
        # Another call is running them, or one that they wait for.
        self._held: set[Pipeline] = set()

    def run(self) -> RunResult:
        if not self._pipelines:
            log.warning('nothing is ever due: no pipeline has a "frequency"')
        try:
            for pipeline, needed in self._in_order().items():
                if pipeline in self._chosen:
                    self._visit(pipeline, needed)
        except KeyboardInterrupt as stop:
            raise Stopped(RunResult(self._results + (stop.result.steps if isinstance(stop, Stopped) else []))) from None
        return RunResult(self._results)

    def _in_order(self) -> dict[Pipeline, list[Pipeline]]:
        """Each with those whose steps its own need, and after them."""
        ordered: dict[Pipeline, list[Pipeline]] = {}
        met: set[Pipeline] = set()

        def place(pipelines: Iterable[Pipeline]) -> None:
            for pipeline in pipelines:
                if pipeline not in met:
                    met.add(pipeline)
                    needed = list(_by_pipeline(other for node in self._pipelines[pipeline] for other in node.needs))
                    place(needed)
                    ordered[pipeline] = needed

        place(self._pipelines)
        return ordered

    def _visit(self, pipeline: Pipeline, needed: Sequence[Pipeline]) -> None:
        context = self._context
        try:
            # One moment for all, or a pipeline could fall due just after the one that it needs was passed by.
            progress = Progress(context.settings.state_dir, pipeline, context.started)
            if progress.is_due or progress.is_new:
                with progress.claimed(context.wait):
                    if progress.is_due:
                        self._take_turn(pipeline, progress, needed)
        except Locked:
            self._held.add(pipeline)
            context.say(f"{pipeline.name}: another call is running it")
        except StepError as error:
            self._failed.add(pipeline)
            self._results.append(StepResult(pipeline.name, "error", error=str(error)))
        else:
            _warn_of_the_clock(pipeline, progress)
            if not progress.is_due:
                due = progress.next_due
                context.say(f"{pipeline.name}: {f'next due {_shown(due)}' if due else 'it has had its one run'}")

    def _take_turn(self, pipeline: Pipeline, progress: Progress, needed: Sequence[Pipeline]) -> None:
        if failed := next((other for other in needed if other in self._failed), None):
            self._failed.add(pipeline)
            self._results.append(StepResult(pipeline.name, error=f"it waits for {failed.name}, which failed"))
        elif held := next((other for other in needed if other in self._held), None):
            self._held.add(pipeline)
            self._context.say(f"{pipeline.name}: it waits for {held.name}, and is left for a later call")
        else:
            for node in self._chosen[pipeline]:
                if isinstance(node.step, BlockedStep):
                    raise StepError(f"{node.step.place}: {node.step.problem}")
            progress.begin()
            result = Scheduler(self._nodes, self._remaining(pipeline, progress), self._context).run()
            self._results += result.steps
            if not result.ok:
                self._failed.add(pipeline)

    def _remaining(self, pipeline: Pipeline, progress: Progress) -> dict[Node, Action]:
        own, stored = self._pipelines[pipeline], progress.stored
        marks = _marks(node.step for node in own if not isinstance(node.step, ExecStep))
        finish = partial(progress.finish, among=set(marks.values()))
        left = {step for step, mark in marks.items() if mark not in stored.finished}
        if not left:  # the step that failed has been removed
            finish(set())
        chosen = self._chosen[pipeline]
        wanted = with_feeders(node.step for node in chosen if node.step in left)
        self._context.receipts |= {step: digest(stored.run, marks[step]) for step in left}
        assert stored.period is not None
        done = f"; {len(marks) - len(left)} of {counted(len(marks), 'step')} had finished" * bool(stored.finished)
        self._context.say(f"{pipeline.name}: due since {_shown(stored.period)}{done}")
        return {
            node: partial(_recorded, self._actions[node], partial(finish, {marks[node.step]}))
            for node in chosen
            if node.step in wanted
        }


def _recorded(action: Action, record: Callable[[], None], result: StepResult) -> None:
    action(result)
    record()


def _marks(steps: Iterable[Step]) -> dict[Step, str]:
    """With what each runs, as default names go by position, and an edit must not pass one step off as another."""
    return {step: digest(key, *_words(step)) for step, key in step_keys(steps).items()}


def _words(step: Step) -> Sequence[str]:
    if isinstance(step, ProgramStep):
        return [step.program.label, step.program.command, *step.program.arguments]
    if isinstance(step, ScriptStep):
        return [step.script.text]
    source = getattr(step, "source", None)
    return [source.query, source.where] if source else []


def _warn_of_the_clock(pipeline: Pipeline, progress: Progress) -> None:
    if (period := progress.stored.period) and period > datetime.now(UTC):
        cure = f"it waits until then. If that time was wrong, delete {progress.path}"
        log.warning("%s: the clock is behind its last run, for %s, so %s", pipeline.name, _shown(period), cure)


def _shown(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
