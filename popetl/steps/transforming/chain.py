"""A step's transforms, as its plan holds them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from popetl.connectors.base import Batch
    from popetl.model.schema import Column
    from popetl.steps.transforming.stages import Refuse, Stage


@dataclass(frozen=True)
class Transforms:
    """Picklable, and false if there are none."""

    stages: tuple[Stage, ...] = ()
    # The source's columns that they take.
    read: tuple[str, ...] = ()
    # The columns that they make or change. Any other that the mapping sees holds the source's own values.
    made: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.stages)

    @property
    def calls_for_rows(self) -> bool:
        return not all(stage.takes_batches for stage in self.stages)

    @property
    def calls_for_batches(self) -> bool:
        return any(stage.takes_batches for stage in self.stages)

    def as_fed(self, column: Column) -> Column:
        """A source's column that is read as text, to keep its spelling, may be a number to the first that takes it."""
        fed = (feed.column for stage in self.stages for feed in stage.feeds if feed.column.name == column.name)
        return next(fed, column) if column.name in self.read else column

    def applied(self, batch: Batch, refuse: Refuse) -> Batch:
        """With no rows left, it may lack columns."""
        for stage in self.stages:
            batch = stage.apply(batch, refuse) if len(batch.data) else batch
        return batch


NO_TRANSFORMS = Transforms()
