"""Each step's own part of the page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from popetl.model.results import StepStatus
from popetl.model.wording import counted
from popetl.run.report.charts import Point, trends
from popetl.run.report.facts import STATES, Story, ended, state_of
from popetl.run.report.markup import Content, Html, table, tag
from popetl.run.report.words import LABELS, duration, link, links, moment, remark, summary
from popetl.spec.steps import MappingStep

_MOST_OPEN = 3
_LOADS_CHARTED = 30
_COUNTS = ("read", "inserted", "updated", "deleted", "rejected", "missing", "extra", "changed")


def positions(stories: Sequence[Story]) -> Iterator[Html]:
    """A failed load leaves the position of the one before it."""
    rows = [
        (link(story), _cursor(story), tag("code", last.position), moment(ended(last)))
        for story in stories
        if (last := story.last_success) and last.position is not None
    ]
    if rows:
        headings = [("Step", "name"), ("Column", "name"), ("Position", "name"), ("Loaded", "number.spare")]
        yield table("Positions", headings, rows)


def _cursor(story: Story) -> str:
    inc = story.step.inc if isinstance(story.step, MappingStep) else None
    return "" if inc is None else "(seen inputs)" if inc.by_inputs else inc.column


def steps(stories: Sequence[Story]) -> Iterator[Html]:
    for story in sorted(stories, key=lambda story: STATES.index(story.state)):
        points = [Point(ended(r), state_of(r), r.rows_written, r.seconds) for r in story.loads[-_LOADS_CHARTED:]]
        line = summary(story.state, story.name, ", ".join(_gist(story)))
        facts = ((tag("dt", term), tag("dd", fact)) for term, fact in _facts(story))
        # A link to what is inside opens it.
        body = tag("div", tag("dl", facts), _columns(story), trends(points) if points[1:] else None, id=story.anchor)
        is_open = len(stories) <= _MOST_OPEN
        yield tag("details.story", line, body, open="" if is_open else None)


def _gist(story: Story) -> Iterator[str]:
    if story.state != "done":
        yield LABELS[story.state]
        return
    if warnings := sum(len(result.warnings) for result in story.standing):
        yield counted(warnings, "warning")
    yield counted(story.loads[-1].rows_written, "row")
    yield duration(story.loads[-1].seconds)


def _facts(story: Story) -> Iterator[tuple[str, Content]]:
    step = story.step
    yield "Defined in", step.place if step else "no file of the project; only the ledger knows it"
    if step and step.pipeline:
        yield "Pipeline", step.pipeline
    # Only names: a query or a `where` may hold a secret.
    for term, attribute in (("Source", "source"), ("Target", "final" if isinstance(step, MappingStep) else "target")):
        if endpoint := getattr(step, attribute, None):
            yield term, tag("code", str(endpoint))
    if story.waits_for:
        yield "Waits for", links(story.waits_for)
    for result in story.standing:
        yield f"Last {result.command}", [moment(ended(result)), f": {', '.join(_outcome(result))}"]
        yield from (("Warning", warning) for warning in result.warnings)


def _outcome(result: StepStatus) -> Iterator[str]:
    state = state_of(result)
    yield LABELS[state] + f" after {duration(result.seconds)}" * (state in ("done", "failed"))
    counts = {count: getattr(result, f"rows_{count}") for count in _COUNTS}
    yield from (f"{rows:,} {count}" for count, rows in counts.items() if rows)
    if result.checks:
        passed = sum(check["status"] == "pass" for check in result.checks)
        yield f"{passed} of {counted(len(result.checks), 'check')} passed"


def _columns(story: Story) -> Iterator[Html]:
    if (note := story.notes.get("columns")) is None:
        if isinstance(story.step, MappingStep) and story.step.source:
            yield remark("Its next load records each column's source and types.")
        return
    rows = [
        (
            column["name"],
            tag("code", column["type"]),
            [tag("div", name) for name, _ in column["reads"]],
            [
                tag("div", tag("code", kind) if kind else tag("span.remark", "undeclared"))
                for _, kind in column["reads"]
            ],
            column["made"] and tag("code", column["made"]),
        )
        for column in note["first"]
    ]
    headings = [("Column", "name"), ("Type", "name"), ("From", "name"), ("Source type", "name"), ("Through", "name")]
    yield tag("div.columns", table(f"Columns of {story.name}", headings, rows))
    if rest := note["count"] - len(rows):
        yield remark(f"And {counted(rest, 'more column')}.")
