"""What became of the rows of a batch, a slice or a load."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field

from popetl.connectors.base import Receipt
from popetl.model.rejects import Reject, require_room
from popetl.steps.converting import Nulled
from popetl.steps.loader.watching import Version


@dataclass
class Tally:
    # Those that go to the writer, less those that it has refused.
    rows: int = 0
    # Rows that the reader passed over as empty.
    skipped: int = 0
    nulled: Nulled = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)
    # The Watch's keys that came.
    watched: set[Version] = field(default_factory=set)
    # The source's rows that transforms have dropped, less those that they have added.
    dropped: int = 0
    # A file is scanned once for each span, and each scan meets the rows that cannot be read.
    _unread: set[tuple[str, str]] = field(default_factory=set)
    _size: int = 0

    @property
    def read(self) -> int:
        return self.rows + len(self.rejects) + self.dropped

    def add(self, other: Tally) -> None:
        self.rows += other.rows
        self.skipped += other.skipped
        self.dropped += other.dropped
        self.nulled.update(other.nulled)
        self.watched |= other.watched
        new = [r for r in other.rejects if r.stage != "read" or (r.place, r.text) not in self._unread]
        self._unread.update((r.place, r.text) for r in new if r.stage == "read")
        self.rejects += new
        self._size += sum(reject.size for reject in new)
        require_room(self._size)

    def receipt(self) -> Receipt:
        remarks: list[object] = [self.skipped, [(*key, count) for key, count in self.nulled.items()]]
        if self.rejects or self.watched or self.dropped:
            remarks += [reject.to_dict() for reject in self.rejects], list(self.watched)
        remarks += [self.dropped] * bool(self.dropped)
        return Receipt(self.rows, json.dumps(remarks))

    @classmethod
    def of(cls, receipt: Receipt) -> Tally:
        skipped, nulled, *more = json.loads(receipt.remarks)
        rejects, watched, *dropped = more or ((), ())
        counts = Counter({(column, function): count for column, function, count in nulled})
        return cls(
            receipt.rows,
            skipped,
            counts,
            [*map(Reject.from_dict, rejects)],
            {(key, order) for key, order in watched},
            sum(dropped),
        )
