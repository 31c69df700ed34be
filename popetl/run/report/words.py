"""How the page spells numbers, times, states and steps."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from popetl.run.report.facts import State, Story
from popetl.run.report.markup import Content, Html, joined, tag

LABELS: dict[State, str] = {
    "failed": "failed",
    "unfinished": "unfinished",
    "skipped": "skipped",
    "done": "succeeded",
    "idle": "not run",
}
# Each state has a shape, for those who cannot tell the colours apart.
_SIGNS: dict[State, str] = {"failed": "✕", "unfinished": "…", "skipped": "–", "done": "✓", "idle": ""}
_NAMES_LISTED = 12


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def clock(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def moment(at: datetime) -> Html:
    return tag("time", clock(at), datetime=at.isoformat(timespec="seconds"))


def sign(state: State) -> Html:
    return tag(f"span.sign.{state}", _SIGNS[state], role="img", aria_label=LABELS[state], title=LABELS[state])


def link(story: Story, state: State | None = None) -> Html:
    """To the step's own part of the page, if it still has one."""
    parts = state and sign(state), tag("bdi", story.name)
    return tag("a.step", parts, href=f"#{story.anchor}" if story.anchor else None, title=story.name)


def links(stories: Sequence[Story]) -> Html:
    rest = len(stories) - _NAMES_LISTED
    listed: list[Content] = [(", " * bool(at), link(story)) for at, story in enumerate(stories[:_NAMES_LISTED])]
    return joined([listed, f" and {rest:,} more" * (rest > 0)])


def remark(*content: Content) -> Html:
    return tag("p.remark", content)


def summary(state: State | None, name: str, *gist: Content) -> Html:
    """The line that opens a part."""
    return tag("summary", tag("span", state and sign(state), tag("b", tag("bdi", name)), tag("span.remark", gist)))
