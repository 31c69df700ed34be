"""The whole page, with what went wrong at its top."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from importlib.resources import files

from popetl.model.wording import counted
from popetl.run.ledger import INSPECTIONS
from popetl.run.report.charts import Point, timeline, trends
from popetl.run.report.details import positions, steps
from popetl.run.report.diagram import diagram
from popetl.run.report.facts import STATES, Facts, Run, State, Story
from popetl.run.report.findings import failed_checks, failures, rejects
from popetl.run.report.markup import Content, Html, joined, table, tag
from popetl.run.report.words import LABELS, duration, moment, remark, sign, summary
from popetl.spec.steps import BlockedStep

# Whatever the page holds, a browser runs no script and fetches nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_RUNS_CHARTED = 60


def page(project: str, facts: Facts) -> str:
    stories, now = facts.stories, datetime.now().astimezone()
    state, headline = _verdict(facts)
    parts = {
        "Failures": failures(stories),
        "Failed checks": failed_checks(stories),
        "Rejects": rejects(stories),
        "Last run": _last_runs(facts.runs),
        "Graph": _graph([story for story in stories if story.step]),
        "Over time": _history(facts.runs),
        "Positions": positions(stories),
        "Steps": steps(stories),
    }
    sections = {title: content for title, part in parts.items() if (content := joined(part))}
    anchors = {title: title.lower().replace(" ", "-") for title in sections}
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{headline} · {project} · popetl"),
        tag("style", Html(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))),
    )
    header = tag(
        "header",
        remark("popetl report on ", tag("b", tag("bdi", project)), ", ", moment(now), f" {now:%Z}"),
        tag("h1", sign(state), headline),
        _figures(facts) if facts.runs else tag("p", "After ", tag("code", "popetl run"), ", write this report again."),
    )
    contents = tag("nav", (tag("a", title, href=f"#{anchors[title]}") for title in sections), aria_label="Sections")
    main = tag("main", (tag("section", tag("h2", t), part, id=anchors[t]) for t, part in sections.items()))
    return f"<!DOCTYPE html>\n{tag('html', tag('head', head), tag('body', header, contents, main), lang='en')}\n"


def _verdict(facts: Facts) -> tuple[State, str]:
    counts = Counter(story.state for story in facts.stories)
    if not facts.runs:
        return "idle", "Nothing has run yet"
    worst, *others = (state for state in STATES if counts[state])
    if worst == "idle":
        return worst, "Nothing has been loaded yet"
    total = counted(counts.total(), "step")
    lead = f"{counts[worst]:,} of {total}" if others else f"All {total}" if counts.total() > 1 else total
    rest = (f"{counts[state]:,} {LABELS[state]}" for state in others if state != "done")
    return worst, ", ".join([f"{lead} {LABELS[worst]}", *rest])


def _loading(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if run.command not in INSPECTIONS]


def _figures(facts: Facts) -> Html:
    last = (_loading(facts.runs) or facts.runs)[-1]
    figures: dict[str, Content] = {
        f"Last {last.command}": moment(last.started),
        "It took": duration(last.seconds),
        "Rows written": f"{last.rows_written:,}",
        "Rows set aside": f"{sum(story.rejected for story in facts.stories):,}",
    }
    return tag("dl.figures", (tag("div.card", tag("dt", term), tag("dd", fact)) for term, fact in figures.items()))


def _last_runs(runs: Sequence[Run]) -> Iterator[Html]:
    """That of each command, the newest first, so that a `verify` does not hide the load before it."""
    latest: dict[str, Run] = {}
    for run in reversed(runs):
        latest.setdefault(run.command, run)
    shown = runs[-1:], _loading(runs)[-1:]
    for run in latest.values():
        gist = moment(run.started), f", {counted(len(run.entries), 'step')}, {duration(run.seconds)}"
        line = summary(run.state, f"popetl {run.command}", gist)
        is_open = any(run is other for some in shown for other in some)
        yield tag("details.card", line, timeline(run), open="" if is_open else None)


def _graph(stories: Sequence[Story]) -> Iterator[Html]:
    if not stories:
        return
    yield remark("Files run from left to right. An arrow leads to a step that waits, or to a frame of such steps.")
    yield diagram(stories)
    for problem in dict.fromkeys(story.step.problem for story in stories if isinstance(story.step, BlockedStep)):
        yield remark(f"Some arrows may be missing, as the {problem}")


def _history(runs: Sequence[Run]) -> Iterator[Html]:
    if not (shown := _loading(runs)[-_RUNS_CHARTED:]):
        return
    yield tag("div.card", trends([Point(run.started, run.state, run.rows_written, run.seconds) for run in shown]))
    headings = [("Started", "word"), ("Command", "word"), ("Result", "word")]
    headings += ((heading, "number") for heading in ("Steps", "Written", "Took"))
    rows = (
        (
            *(moment(run.started), run.command, LABELS[run.state]),
            *(f"{len(run.entries):,}", f"{run.rows_written:,}", duration(run.seconds)),
        )
        for run in reversed(shown)
    )
    yield tag("details.card", summary(None, "As a table", counted(len(shown), "run")), table("Runs", headings, rows))
