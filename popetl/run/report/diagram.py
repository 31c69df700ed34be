"""The step graph: its lines as SVG, and over them its steps as links."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from popetl.run.report.facts import Story
from popetl.run.report.layout import GAP, MARGIN, STEP_HEIGHT, Box, lay_out, stage_of
from popetl.run.report.markup import Html, scrolling, tag
from popetl.run.report.words import link

_ARROW = 7


def diagram(stories: Sequence[Story]) -> Html:
    boxes = lay_out(stories)
    filled = [box for box in boxes if box.stories]
    width = max(box.x + box.width for box in boxes) + MARGIN
    height = max(box.y + box.height for box in boxes) + MARGIN
    lines = tag(
        "svg",
        tag("path.lines", d=" ".join(line for box in boxes for line in _lines_to(box))),
        tag("path.heads", d=" ".join(f"M{box.x} {box.middle}l-{_ARROW} -4v8z" for box in filled if box.before)),
        width=width,
        height=height,
        aria_hidden="true",
    )
    stages = (_stage(list(alike)) for _, alike in groupby(filled, stage_of))
    size = f"width:{width}px;height:{height}px;--gap:{GAP}px;--step:{STEP_HEIGHT}px"
    return scrolling("Step graph", tag("div.graph", lines, stages, style=size))


def _lines_to(box: Box) -> Iterator[str]:
    """Each crosses the gap between two columns, and goes on through a lane."""
    for start in box.before:
        x, end = start.x + start.width, box.x - _ARROW
        bend = (x + end) / 2
        yield f"M{x} {start.middle}C{bend} {start.middle} {bend} {box.middle} {end} {box.middle}"
    if not box.stories:
        yield f"H{box.x + box.width}"


def _stage(boxes: Sequence[Box]) -> Iterator[Html]:
    places = (story.step.place for box in boxes for story in box.stories if story.step)
    files = ", ".join(dict.fromkeys(place.rpartition(":")[0] or place for place in places))
    left, right = boxes[0].x, boxes[-1].x + boxes[-1].width
    yield tag("p.stage", files, title=files, style=f"left:{left}px;width:{right - left}px")
    for box in boxes:
        steps = (tag(f"li.{story.state}", link(story, story.state)) for story in box.stories)
        place = f"left:{box.x}px;top:{box.y}px;width:{box.width}px;--abreast:{box.abreast}"
        yield tag("ul.several" if box.padding else "ul", steps, style=place)
