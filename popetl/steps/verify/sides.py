"""The rows of the source or of the target, spelled alike and digested."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from popetl.connectors import connector_for
from popetl.connectors.base import Connector, Slice
from popetl.model.endpoints import Connection
from popetl.steps.converting import Converter
from popetl.steps.faults import described
from popetl.steps.transforming.chain import NO_TRANSFORMS, Transforms
from popetl.steps.transforming.running import Mapped, mapped
from popetl.steps.verify.digests import Digester
from popetl.steps.verify.forms import Form
from popetl.steps.verify.tally import SHOWN

Row = dict[str, str | None]
# Bounds the memory that spelling takes, as a batch of narrow rows has many.
_VALUES_AT_ONCE = 200_000


class Unnarrowed(Converter):
    """It also gives the values of outlets that have no column, which nothing has converted."""

    def gathered(self, done: dict[str, pa.Array]) -> pa.RecordBatch:
        return pa.record_batch(done)


@dataclass(frozen=True)
class Seen:
    """Of one batch."""

    digests: pa.Table
    # Rows that could not be read or calculated, and why, for the first few.
    unusable: int
    reasons: Sequence[str]
    # Those that `Side.sought` names.
    rows: Mapping[int, Row]


@dataclass(frozen=True)
class Side:
    """Picklable."""

    connection: Connection
    converter: Unnarrowed
    # By the converter's names, which are the target's.
    forms: Mapping[str, Form]
    digester: Digester
    # In one batch.
    most_unusable: int = 0
    transforms: Transforms = NO_TRANSFORMS
    # The `whole` digests of rows to show.
    sought: tuple[int, ...] = ()

    def seen(self, parts: Sequence[Slice], connector: Connector) -> Generator[Seen, None, None]:
        for part in parts:
            with closing(part.batches(connector)) as batches:
                yield from map(self._digested, mapped(batches, self.transforms, self.converter, self.most_unusable))

    def _digested(self, done: Mapped) -> Seen:
        data, unusable = done.batch.data, done.rejects
        step = max(_VALUES_AT_ONCE // (len(self.forms) + 1), 1)
        digests, rows = [], {}
        for start in range(0, len(data), step):
            piece = data.slice(start, step)
            spelled = {name: form.spell(piece[name]) for name, form in self.forms.items()}
            digests.append(self.digester.digests(spelled, len(piece)))
            for whole in self.sought:
                if (at := digests[-1]["whole"].index(pa.scalar(whole, pa.uint64())).as_py()) >= 0:
                    rows[whole] = {name: _readable(values[at].as_py()) for name, values in spelled.items()}
        reasons = [described(reject) for reject in unusable[:SHOWN]]
        return Seen(pa.concat_tables(digests) if digests else pa.table({}), len(unusable), reasons, rows)

    def __call__(self, parts: Sequence[Slice]) -> Iterator[Seen | None]:
        """A worker's share."""
        with closing(connector_for(self.connection)) as connector:
            for part in parts:
                yield from self.seen([part], connector)
                yield None


def _readable(value: str | bytes | None) -> str | None:
    return f"\\x{value.hex()}" if isinstance(value, bytes) else value
