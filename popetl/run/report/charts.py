"""A run's timeline, and figures over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from popetl.model.wording import counted
from popetl.run.ledger import Record
from popetl.run.report.facts import Run, State, Story, state_of
from popetl.run.report.markup import Content, Html, table, tag
from popetl.run.report.words import LABELS, clock, duration, link, moment, remark

# So that a few bars do not fill the chart.
_LEAST_SLOTS = 12
_HEIGHT = 100
# A bar for no rows still shows how its run went.
_LEAST_HEIGHT, _LEAST_TROUBLE = 2, 8


def timeline(run: Run) -> Html:
    # A step that has not finished runs off the end.
    span = (run.seconds or 1) * (1.15 if "unfinished" in map(state_of, run.results) else 1)

    def row(story: Story, record: Record) -> list[Content]:
        result, state = record.result, state_of(record.result)
        if state == "skipped":
            return [link(story, state), tag("span.remark", "skipped"), "", ""]
        start = run.offset(record)
        length = span - start if state == "unfinished" else result.seconds
        said = f"began at {duration(start)}"
        place = f"left:{100 * start / span:.2f}%;width:{100 * length / span:.2f}%"
        bar = tag("div.track", tag(f"span.{state}", style=place, role="img", aria_label=said, title=said))
        rows = result.rows_read if run.command == "verify" else result.rows_written
        figures = ["", ""] if state == "unfinished" else [duration(result.seconds), f"{rows:,}"]
        return [link(story, state), bar, *figures]

    ticks = (tag("span", duration(span * part) if part else "0") for part in (0, 0.5, 1))
    axis = tag("span.unseen", "Start"), tag("div.ends", ticks, aria_hidden="true")
    rows = "Compared" if run.command == "verify" else "Written"
    headings = [("Step", "name"), (axis, "bars"), ("Took", "number"), (rows, "number.spare")]
    entries = sorted(run.entries, key=lambda entry: (entry[1].result.status == "skipped", run.offset(entry[1])))
    is_rough = any(record.started is None for record in run.performed)
    return tag(
        "div.timeline",
        table(f"Timeline of {run.command}", headings, (row(*entry) for entry in entries)),
        remark("An older popetl recorded this run, so each start is right only to a second.") if is_rough else None,
    )


@dataclass(frozen=True)
class Point:
    at: datetime
    state: State
    rows: int
    seconds: float


def trends(points: Sequence[Point]) -> Html:
    return tag(
        "div.pair",
        _bars("Rows written", points, [point.rows for point in points], partial(counted, noun="row")),
        _bars("Duration", points, [point.seconds for point in points], duration),
    )


def _bars(title: str, points: Sequence[Point], values: Sequence[float], spelled: Callable[[float], str]) -> Html:
    most, slots = max(values), max(len(points), _LEAST_SLOTS)
    bars = []
    for at, (point, value) in enumerate(zip(points, values, strict=True)):
        height = round(max(_HEIGHT * value / (most or 1), _LEAST_HEIGHT if point.state == "done" else _LEAST_TROUBLE))
        said = tag("title", f"{clock(point.at)}: {spelled(value)}, {LABELS[point.state]}")
        bars.append(tag(f"rect.{point.state}", said, x=5 * at, y=_HEIGHT - height, width=4, height=height))
    figures = f"last {spelled(values[-1])}, most {spelled(most)}"
    troubled = sum(point.state != "done" for point in points)
    summary = f"{title} in {counted(len(points), 'run')}, of which {troubled} did not succeed: {figures}"
    box = f"0 0 {5 * slots - 1} {_HEIGHT}"
    return tag(
        "figure",
        tag("figcaption.ends", tag("b", title), tag("span", figures)),
        tag("svg", bars, viewBox=box, preserveAspectRatio="none", role="img", aria_label=summary),
        remark(moment(points[0].at), [" to ", moment(points[-1].at)] if len(points) > 1 else None),
    )
