"""A table that holds one load's rows until they are published."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Self

from popetl.connectors.base import Batch, Write
from popetl.connectors.sql.journal import SUFFIX, StageJournal
from popetl.dialects.sql import TableName
from popetl.model import types
from popetl.model.errors import Denied, StepError
from popetl.model.schema import Column, Index, Schema

if TYPE_CHECKING:
    from popetl.connectors.sql.table import SqlTable

ROW_NUMBER = Column("popetl_row", types.BIGINT)
# Those of `take_outside`, `collapse` and `number`.
_MOST_COPIES = 3


class Stage:
    """It has the target's types and collations, and none of its constraints."""

    def __init__(self, table: SqlTable, write: Write, *, shared: bool) -> None:
        self._table = table
        self._connector = table.connector
        self._dialect = table.dialect
        self._columns = write.columns
        self._stem = f"{table.stage_prefix}{write.journal or write.id[:16]}"
        self._made: list[TableName] = []
        self.journal: StageJournal | None = None
        # An earlier load began it.
        self.is_inherited = False
        self.outlives_load = False
        self.shared = shared and bool(table.shared_stage)
        try:
            if write.journal:
                self._open_journal(write)
            else:
                self._create()
        except Denied:
            # An account may be allowed one kind of table and not the other.
            self.shared = not self.shared
            self._create()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        made = self._made[self.outlives_load :]
        for name in [*made, self.journal.table] if self.journal and not self.outlives_load else made:
            self._drop(name)

    def _drop(self, name: TableName) -> None:
        self._connector.tidy(f"DROP TABLE {self._dialect.table(name)}")

    def _named(self, ending: str) -> TableName:
        return self._table.table.sibling(self._stem + ending)

    def _open_journal(self, write: Write) -> None:
        journal, exists = (
            StageJournal(self._named("_0"), self._named(SUFFIX), write.columns, write.max_rejects is not None),
            self._connector.catalog.exists,
        )
        self.shared = True
        self.is_inherited = exists(journal.table) and exists(journal.stage) and journal.is_true(self._connector)
        if self.is_inherited:
            for copy in range(1, _MOST_COPIES + 1):
                self._drop(self._named(f"_{copy}"))
        else:
            self._table.discard(write.journal)
        self._create(exists=self.is_inherited)
        if not self.is_inherited:
            journal.create(self._connector)
        self.journal, self.outlives_load = journal, write.is_resumable

    def _create(self, *, exists: bool = False) -> None:
        name = self._named(f"_{len(self._made)}")
        self.name = name if self.shared else self._dialect.temporary(name)
        self.quoted = self._dialect.table(self.name)
        if not exists:
            self._connector.execute(self._table.stage_creation(self.name, self._columns, shared=self.shared))
        self._made.append(self.name)

    def _quoted(self, columns: Sequence[Column]) -> list[str]:
        return [self._dialect.quote(column.name) for column in columns]

    def grouping(self, columns: Sequence[Column]) -> str:
        dialect = self._dialect
        return ", ".join(dialect.grouped(dialect.quote(column.name), column.type) for column in columns)

    def _where(self, condition: str, *, holds: bool) -> str:
        # Under the target's own name, a condition may qualify its columns.
        own = self._dialect.quote(self._table.name)
        return f"{self.quoted} {own} WHERE CASE WHEN ({condition}) THEN 1 ELSE 0 END = {int(holds)}"

    def first_outside(self, condition: str, what: str, naming: Sequence[Column]) -> str | None:
        try:
            rows = self._where(condition, holds=False)
            outside = self._connector.first(f"SELECT {', '.join(self._quoted(naming))} FROM {rows}")
        except StepError as error:
            if type(error) is not StepError:
                raise
            raise StepError(
                f"{what} is tested on the incoming rows, so it may use only mapped columns: {error}"
            ) from None
        return spelled(naming, outside) if outside else None

    def take_outside(self, condition: str, most: int) -> list[Batch]:
        """Removes the rows that do not meet the condition, and gives them; none if there are more than `most`."""
        outside, inside = self._where(condition, holds=False), self._in_order(self._where(condition, holds=True))
        if int(self._connector.value(f"SELECT COUNT(*) FROM {outside}")) > most:
            return []
        taken, names, arrival = self.each_of(outside), ", ".join(self._quoted(self._columns)), self._table.arrival
        self._create()
        order = f" ORDER BY {arrival}" * bool(arrival)
        self._connector.execute(f"INSERT INTO {self.quoted} ({names}) SELECT {names} FROM {inside}{order}")
        return taken

    def each_of(self, rows: str) -> list[Batch]:
        """A batch for each of a few rows. `rows` follows FROM."""
        query = f"SELECT {', '.join(map(self._connector.selected, self._columns))} FROM {rows}"
        with closing(self._connector.read(query, self._columns)) as batches:
            return [Batch(batch.data[row : row + 1]) for batch in batches for row in range(len(batch.data))]

    def repeated_key(self, keys: Sequence[Column]) -> str | None:
        grouping = self.grouping(keys)
        if not self._connector.first(f"SELECT 1 FROM {self.quoted} GROUP BY {grouping} HAVING COUNT(*) > 1"):
            return None
        names = ", ".join(self._quoted(keys))
        key = self._connector.first(
            f"SELECT {names} FROM (SELECT {names}, COUNT(*) OVER (PARTITION BY {grouping}) AS popetl_copies "
            f"FROM {self.quoted}) counted WHERE popetl_copies > 1"
        )
        return spelled(keys, key)

    def collapse(self, keys: Sequence[Column], compared: Sequence[Column], latest: Column | None) -> None:
        """Keeps one of each set of identical rows, and of each key those with the greatest `latest`."""
        everything, names = self.quoted, ", ".join(self._quoted(self._columns))
        rank = "1"
        if latest:
            order = self._dialect.quote(latest.name)
            rank = (
                f"RANK() OVER (PARTITION BY {self.grouping(keys)} ORDER BY "
                f"CASE WHEN {order} IS NULL THEN 1 ELSE 0 END, {self._dialect.ordered(order, latest.type)} DESC)"
            )
        self._create()
        self._connector.execute(
            f"INSERT INTO {self.quoted} ({names}) SELECT {names} FROM (SELECT {names}, {rank} AS popetl_rank, "
            f"{self._dialect.row_number('', self.grouping([*keys, *compared]))} AS popetl_copy "
            f"FROM {everything}) ranked WHERE popetl_rank = 1 AND popetl_copy = 1"
        )
        for statement in self._table.deduplication(self.name, keys, compared):
            self._connector.execute(statement)

    def _in_order(self, rows: str) -> str:
        """The same rows, with the table's `arrival` if it has one."""
        selection = ", ".join(filter(None, (*self._quoted(self._columns), self._table.arriving)))
        return f"(SELECT {selection} FROM {rows}) popetl_arrived"

    def number(self) -> None:
        """Gives it the indexed column ROW_NUMBER, which counts its rows from 1."""
        dialect, rows, names = self._dialect, self._in_order(self.quoted), ", ".join(self._quoted(self._columns))
        number, counting = dialect.quote(ROW_NUMBER.name), dialect.row_number(self._table.arrival)
        self._create()
        for statement in (
            f"ALTER TABLE {self.quoted} ADD COLUMN {number} BIGINT",
            f"INSERT INTO {self.quoted} ({names}, {number}) SELECT {names}, {counting} FROM {rows}",
            dialect.create_index(self.name, Index((ROW_NUMBER.name,)), Schema((ROW_NUMBER,)), f"{self.name.name}_rows"),
            *self._table.analysis(self.name, [ROW_NUMBER]),
        ):
            self._connector.execute(statement)

    def with_nulls(self, keys: Sequence[Column]) -> set[str]:
        nullable = [key for key in keys if key.nullable]
        if not nullable:
            return set()
        counts = ", ".join(f"COUNT(*) - COUNT({name})" for name in self._quoted(nullable))
        (nulls,) = self._connector.rows(f"SELECT {counts} FROM {self.quoted}")
        return {key.name for key, count in zip(nullable, nulls, strict=True) if count}


def spelled(columns: Sequence[Column], values: Sequence[object]) -> str:
    return ", ".join(f"{column.name}={shown(value)}" for column, value in zip(columns, values, strict=True))


def shown(value: object) -> str:
    return ("NULL" if value is None else repr(value) if isinstance(value, str) else str(value))[:80]
