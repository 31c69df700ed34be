"""Runs a load's checks on its staging table, and on the target before the commit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Write
from popetl.connectors.sql.stage import Stage, shown, spelled
from popetl.dialects.sql import where
from popetl.model.checks import Check, Checklist
from popetl.model.errors import Denied, StepError
from popetl.model.schema import Column
from popetl.model.types import Kind
from popetl.model.wording import counted
from popetl.values.canonical import canonical

if TYPE_CHECKING:
    from popetl.connectors.sql.table import SqlTable

_SHOWN_VALUES = 5


class Inspection:
    """Each test gives what is wrong, or nothing."""

    def __init__(self, table: SqlTable, write: Write, stage: Stage, checklist: Checklist) -> None:
        self._table = table
        self._connector = table.connector
        self._dialect = table.dialect
        self._write = write
        self._stage = stage
        self._checklist = checklist
        self._columns = {column.name: column for column in write.columns}

    def require_runnable(self) -> None:
        """Before any row is staged."""
        for check in () if self._table.has_transactions else self._checklist.checks:
            if self._write.landing or self._write.could_repeat(check):
                raise StepError(
                    f"{check.place}: the check {check} could fail only once rows have been written, which a table with "
                    "no transactions cannot undo; use one that has them, as InnoDB does"
                )
        for check in self._checklist.named("unique"):
            for column in self._of(check):
                if not self._dialect.groups(column.type):
                    raise StepError(
                        f"{check.place}: the check {check} cannot compare values of type {column.type}; "
                        'give the column a length with "t"'
                    )
        for check in self._checklist.named("sql"):
            with self._running(check):
                self._connector.rows(self._connector.over(check.over(self._stage.quoted), "1 AS popetl_one", "1 = 0"))

    def test_new_rows(self, naming: Sequence[Column]) -> None:
        """`naming` are the columns by which a message names a row."""
        for check in self._checklist.checks:
            with self._running(check):
                problem = self._problem(check, naming)
            if problem or not self._write.could_repeat(check):
                self._checklist.note(check, "fail" if problem else "pass", problem)
        self._checklist.raise_if_failed()

    def test_target(self, current: Sequence[str]) -> None:
        """Once it has the new rows. A value that only old rows repeat is not this load's doing."""
        for check in filter(self._write.could_repeat, self._checklist.checks):
            names = self._dialect.names(check.columns)
            both = (
                f"(SELECT {names}, 1 AS popetl_new FROM {self._stage.quoted} UNION ALL "
                f"SELECT {names}, 0 AS popetl_new FROM {self._table.quoted}{where(current)}) popetl_both"
            )
            with self._running(check):
                problem = self._repeats(
                    check,
                    both,
                    {"COUNT(*)": 2, "SUM(popetl_new)": 0},
                    "value would repeat a kept row's",
                    "values would repeat a kept row's",
                )
            self._checklist.note(check, "fail" if problem else "pass", problem)
        self._checklist.raise_if_failed()

    @contextmanager
    def _running(self, check: Check) -> Iterator[None]:
        try:
            yield
        except StepError as error:
            if type(error) not in (StepError, Denied):
                raise
            problem = str(error).replace(self._stage.quoted, "{rows}").replace(self._stage.name.name, "{rows}")
            self._checklist.note(check, "error", problem)
            raise StepError(f"{check.place}: the check {check} cannot run: {problem}") from None

    def _of(self, check: Check) -> list[Column]:
        return [self._columns[name] for name in check.columns]

    def _count(self, relation: str) -> int:
        return int(self._connector.value(f"SELECT COUNT(*) FROM {relation}"))

    def _problem(self, check: Check, naming: Sequence[Column]) -> str:
        match check.name:
            case "not_null":
                return self._nulls(check, naming)
            case "unique":
                return self._repeats(
                    check,
                    self._stage.quoted,
                    {"COUNT(*)": 1},
                    "value comes in more than one row",
                    "values come in more than one row",
                )
            case "min_rows":
                rows = self._count(self._stage.quoted)
                return f"the load has {counted(rows, 'row')}" * (rows < check.least)
            case "accepted_values":
                return self._strangers(check)
            case "sql":
                return self._returned(check)

    def _nulls(self, check: Check, naming: Sequence[Column]) -> str:
        rows = f"{self._stage.quoted} WHERE {self._dialect.names(check.columns)} IS NULL"
        if not (count := self._count(rows)):
            return ""
        query = self._dialect.first(f"SELECT {self._dialect.names(column.name for column in naming)} FROM {rows}")
        example = self._example(query, lambda row: f"the one with {spelled(naming, row)}")
        return f"{counted(count, 'row has', 'rows have')} NULL{example}"

    def _example(self, query: str, spell: Callable[[Sequence[object]], str]) -> str:
        """The verdict stands also where the driver cannot give the row, as for a date of infinity."""
        try:
            return "".join(f", such as {spell(row)}" for row in self._connector.rows(query))
        except StepError as error:
            if type(error) is not StepError:
                raise
            return ""

    def _repeats(self, check: Check, relation: str, limits: Mapping[str, int], *what: str) -> str:
        """Values whose rows exceed every limit. As in a UNIQUE constraint, a key with a NULL equals no other."""
        columns, names = self._of(check), self._dialect.names(check.columns)
        rows = relation + where(f"{self._dialect.quote(name)} IS NOT NULL" for name in check.columns)
        grouping = self._stage.grouping(columns)
        having = " AND ".join(f"{total} > {limit}" for total, limit in limits.items())
        count = self._count(f"(SELECT 1 AS popetl_one FROM {rows} GROUP BY {grouping} HAVING {having}) repeated")
        if not count:
            return ""
        totals = (f"{total} OVER (PARTITION BY {grouping}) AS popetl_{at}" for at, total in enumerate(limits))
        exceeded = where(f"popetl_{at} > {limit}" for at, limit in enumerate(limits.values()))
        query = f"SELECT {names} FROM (SELECT {names}, {', '.join(totals)} FROM {rows}) counted{exceeded}"
        return counted(count, *what) + self._example(self._dialect.first(query), partial(spelled, columns))

    def _strangers(self, check: Check) -> str:
        """They are compared here: a server would bring a literal to the column's collation, code page and type."""
        (column,) = self._of(check)
        name = self._dialect.quote(column.name)
        every = f"SELECT {self._connector.selected(column)} FROM {self._stage.quoted} WHERE {name} IS NOT NULL"
        if self._dialect.sorts(column.type) and column.type.kind is not Kind.OTHER:
            grouping = ", ".join(dict.fromkeys([name, self._stage.grouping([column])]))
            if not self._unaccepted(check, f"{every} GROUP BY {grouping}")[0]:
                return ""
        count, values = self._unaccepted(check, every)
        found = counted(count, "row has another value", "rows have other values")
        return f"{found}, such as {', '.join(map(shown, values))}" * bool(count)

    def _unaccepted(self, check: Check, query: str) -> tuple[int, list[str]]:
        """How many there are, and the first different ones."""
        (column,), accepted = self._of(check), pa.array(check.values, pa.string())
        count, first = 0, list[str]()
        with closing(self._connector.read(query, [column])) as batches:
            for batch in batches:
                values = canonical(batch.data[0], column.type, column.type)
                others = values.filter(pc.invert(pc.is_in(values, accepted)))
                count += len(others)
                first = list(dict.fromkeys([*first, *others.unique()[:_SHOWN_VALUES].to_pylist()]))[:_SHOWN_VALUES]
        return count, first

    def _returned(self, check: Check) -> str:
        query = check.over(self._stage.quoted)
        if not (count := int(self._connector.value(self._connector.over(query, "COUNT(*)")))):
            return ""
        first = self._connector.over(query, "popetl_query.*", first=True)
        example = self._example(first, lambda row: f"({', '.join(map(shown, row))})")
        return f"it returned {counted(count, 'row')}{example}"
