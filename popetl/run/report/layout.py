"""Places the steps in columns, each to the right of those that it waits for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import groupby
from math import ceil, sqrt
from statistics import fmean

from popetl.run.report.facts import Story

# In pixels.
STEP_WIDTH, STEP_HEIGHT, GAP = 184, 30, 6
MARGIN = 16
_BETWEEN_COLUMNS, _BETWEEN_BOXES = 48, 10
_TOP = 40
_MOST_ABREAST = 5


@dataclass(eq=False)
class Box:
    """Steps with the same neighbours, which share their lines. One with no steps keeps a lane free for a line."""

    stories: list[Story]
    before: list[Box] = field(default_factory=list)
    column: int = 0
    x: float = 0
    y: float = 0
    width: float = 0

    @property
    def abreast(self) -> int:
        return min(ceil(sqrt(len(self.stories) / 8)) or 1, _MOST_ABREAST)

    @property
    def padding(self) -> int:
        return GAP * (len(self.stories) > 1)

    @property
    def height(self) -> float:
        return max(ceil(len(self.stories) / self.abreast) * (STEP_HEIGHT + GAP) - GAP, 0) + 2 * self.padding

    @property
    def middle(self) -> float:
        return self.y + self.height / 2


def lay_out(stories: Sequence[Story]) -> list[Box]:
    """In the order of the columns. Each line joins two boxes in neighbouring columns."""
    boxes = _boxes(stories)
    _choose_columns(boxes)
    boxes += _lanes(boxes)
    columns = [list(alike) for _, alike in groupby(sorted(boxes, key=lambda box: box.column), lambda box: box.column)]
    _untangle(columns)
    x: float = MARGIN
    for column in columns:
        width = max(box.abreast * (STEP_WIDTH + GAP) - GAP + 2 * box.padding for box in column)
        wanted = {box: fmean(other.middle for other in box.before) for box in column if box.before}
        column.sort(key=lambda box: (box not in wanted, wanted.get(box, 0)))
        y: float = _TOP
        for box in column:
            box.x, box.y, box.width = x, max(y, round(wanted.get(box, 0) - box.height / 2)), width
            y = box.y + box.height + _BETWEEN_BOXES
        x += width + _BETWEEN_COLUMNS
    return [box for column in columns for box in column]


def _boxes(stories: Sequence[Story]) -> list[Box]:
    followers: dict[Story, set[Story]] = defaultdict(set)
    for story in stories:
        for other in story.waits_for:
            followers[other].add(story)
    alike: dict[object, Box] = defaultdict(lambda: Box([]))
    for story in stories:
        alike[story.stage, frozenset(story.waits_for), frozenset(followers[story])].stories.append(story)
    holding = {story: box for box in alike.values() for story in box.stories}
    for box in alike.values():
        box.before = list(dict.fromkeys(holding[other] for other in box.stories[0].waits_for))
    return list(alike.values())


def _choose_columns(boxes: Sequence[Box]) -> None:
    """A stage begins to the right of all earlier ones."""
    ordered = sorted(TopologicalSorter({box: box.before for box in boxes}).static_order(), key=stage_of)
    free = 0
    for _, stage in groupby(ordered, stage_of):
        first = free
        for box in stage:
            box.column = max([first, *(other.column + 1 for other in box.before)])
            free = max(free, box.column + 1)


def stage_of(box: Box) -> int:
    return box.stories[0].stage


def _lanes(boxes: Sequence[Box]) -> list[Box]:
    """A line that passed behind a step would seem to touch it."""
    lanes: dict[Box, Box] = {}
    for box in boxes:
        for at, start in enumerate(box.before):
            while start.column < box.column - 1:
                start = lanes.setdefault(start, Box([], [start], start.column + 1))
            box.before[at] = start
    return list(lanes.values())


def _untangle(columns: Sequence[list[Box]]) -> None:
    """Boxes that lead to the same one come to lie together."""
    for at in reversed(range(len(columns) - 1)):
        first = {other: row for row, box in reversed(list(enumerate(columns[at + 1]))) for other in box.before}
        columns[at].sort(key=lambda box: (box not in first, first.get(box, 0)))
