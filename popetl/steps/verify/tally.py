"""Counts the rows that differ, from their digests, and allows for those that the mode keeps."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

import pyarrow as pa

from popetl.steps.querying import queried
from popetl.steps.verify.digests import Digester

# Rows that are shown.
SHOWN = 10


class Keeps(Enum):
    """Which of the target's rows need not be in the source. The value counts a key's extra rows."""

    NOTHING = "surplus - changed"
    OTHER_KEYS = "CASE WHEN is_known THEN surplus - changed ELSE 0 END"
    OTHER_ROWS = "least(doubled, surplus - changed)"
    ANYTHING = "0"


@dataclass(frozen=True)
class Rules:
    keeps: Keeps
    # A key has one row: the source's copies count once, and its earlier versions not at all.
    merges: bool = False
    ranks_numbers: bool = False
    # A stored row that outranks the source's stays.
    keeps_newer: bool = False


@dataclass(frozen=True, order=True)
class Finding:
    """A row that differs, by its `whole` digest on each side that has it."""

    # Its place among its side's rows.
    number: int
    source: int | None = field(compare=False)
    target: int | None = field(compare=False)


class Tally:
    def __init__(self, digester: Digester, rules: Rules) -> None:
        self._query = _query(digester, rules)
        self.missing = self.extra = self.changed = self.kept = 0
        self._first: dict[str, list[Finding]] = {"from_source": [], "from_target": []}

    def add(self, lot: pa.RecordBatchReader) -> None:
        """Beside the digests, it has each row's `number` on its side, and `is_source`."""
        (found,) = queried(lot, self._query, 1).to_pylist()
        self.missing += found["missing"]
        self.extra += found["extra"]
        self.changed += found["changed"]
        self.kept += found["kept"]
        for side, first in self._first.items():
            self._first[side] = sorted([*first, *(Finding(**row) for row in found[side] or ())])[:SHOWN]

    def first(self, most: int) -> list[Finding]:
        """The source's rows, and then the extra ones, which may take half of the room."""
        theirs, extra = self._first.values()
        return [*theirs[: most - min(len(extra), most // 2)], *extra][:most]


def _query(digester: Digester, rules: Rules) -> str:
    more = "".join(f", {name}" for name in (*digester.cells, *["rank"] * bool(digester.rank)))
    wanted = "least(count_if(is_source), 1)" if rules.merges else "count_if(is_source)"
    first = f"min_by({{'number': number, 'source': source, 'target': target}}, number, {SHOWN})"
    return f"""
    WITH versions AS (
        SELECT key_high, key_low, whole{more}, min(number) AS number,
            {wanted}::BIGINT AS wanted, count_if(NOT is_source)::BIGINT AS held
        FROM given GROUP BY ALL
    ), {_settled(digester, rules)}, differing AS (
        SELECT key_high, key_low, sum(wanted) > 0 AS is_known,
            sum(greatest(wanted - held, 0)) AS lacking, sum(greatest(held - wanted, 0)) AS surplus,
            sum(CASE WHEN wanted > 0 THEN greatest(held - wanted, 0) ELSE 0 END) AS doubled,
            arg_min(whole, number) FILTER (wanted > held) AS source,
            arg_max(whole, (wanted > 0, number)) FILTER (held > wanted) AS target,
            coalesce(min(number) FILTER (wanted > held), min(number)) AS number
        FROM settled SEMI JOIN (FROM settled WHERE wanted <> held) USING (key_high, key_low)
        GROUP BY key_high, key_low
    ), counted AS (
        SELECT *, least(lacking, surplus) AS changed, lacking - changed AS missing,
            {rules.keeps.value} AS extra, surplus - changed - extra AS kept
        FROM differing
    )
    SELECT coalesce(sum(COLUMNS(['missing', 'extra', 'changed', 'kept'])), 0)::BIGINT AS '\\0',
        {first} FILTER (source IS NOT NULL) AS from_source,
        {first} FILTER (source IS NULL AND extra > 0) AS from_target
    FROM counted
    """


def _settled(digester: Digester, rules: Rules) -> str:
    """`versions`, less the source's that lose to another. A stored row that may stand for the winner counts as it."""
    if not digester.rank and not digester.cells:
        return "settled AS (FROM versions)"
    # Digits alone put 10 before 9, and a float alone cannot tell long numbers apart.
    as_numbers = [f"TRY(decode(rank)::{type_})" for type_ in ("DOUBLE", "DECIMAL(38, 9)") if rules.ranks_numbers]
    order = ", ".join(["rank IS NOT NULL", *as_numbers, "rank"])
    standing = f"dense_rank() OVER (PARTITION BY key_high, key_low ORDER BY {order})" if digester.rank else "0"
    fits = " AND ".join(f"(won.{cell} IS NULL OR won.{cell} = own.{cell})" for cell in digester.cells)
    allowed = ["won.whole = own.whole", fits, "own.standing > won.standing" * rules.keeps_newer]
    return f"""ranked AS (
        SELECT *, {standing} AS standing FROM versions
    ), winners AS (
        FROM ranked WHERE wanted > 0 QUALIFY standing = max(standing) OVER (PARTITION BY key_high, key_low)
    ), stored AS (
        SELECT own.key_high, own.key_low, own.number, own.held,
            coalesce(arg_max(won.whole, won.whole = own.whole), own.whole) AS whole
        FROM ranked own LEFT JOIN winners won
            ON won.key_high = own.key_high AND won.key_low = own.key_low AND ({" OR ".join(filter(None, allowed))})
        WHERE own.held > 0 GROUP BY own.key_high, own.key_low, own.whole, own.number, own.held
    ), settled AS (
        SELECT key_high, key_low, whole, min(number) AS number, sum(wanted) AS wanted, sum(held) AS held
        FROM (SELECT * REPLACE (0 AS held) FROM winners UNION ALL BY NAME SELECT *, 0 AS wanted FROM stored)
        GROUP BY ALL
    )"""
