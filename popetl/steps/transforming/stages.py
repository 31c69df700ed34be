"""One transform, bound to its columns, on one batch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import BoundArguments, Signature, signature
from itertools import repeat
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from popetl.connectors.base import Batch
from popetl.connectors.columnar import column_of, plain_array
from popetl.connectors.halves import misfits
from popetl.model.errors import Misfit, StepError
from popetl.model.schema import Column
from popetl.model.types import NUMBERS, DataType, Kind, Quirk
from popetl.model.wording import counted
from popetl.steps.faults import shown_value
from popetl.steps.halving import without
from popetl.usercode.annotations import exact_array, python_values, shown
from popetl.usercode.decorators import Skip
from popetl.usercode.signatures import BatchTransform, RowTransform, Transform
from popetl.usercode.tracebacks import user_traceback
from popetl.values.arrow import arrow_type, or_misfit, require
from popetl.values.convert import convert

T = TypeVar("T")
# Sets these rows of the batch aside and gives their numbers, or fails the step.
Refuse = Callable[[Batch, Iterable[Misfit]], list[int]]
# A reject keeps its reason.
_TRACEBACK_CHARACTERS = 6000


@dataclass(frozen=True)
class Feed:
    """A column as the batches bring it, and as the function takes it."""

    column: Column
    # None: its own.
    wanted: DataType | None
    # The user has asked for that type, so 007 may become 7.
    is_declared: bool
    # The parameter's, or in a batch the column's.
    name: str

    @property
    def type(self) -> DataType:
        return self.wanted or self.column.type


@dataclass(frozen=True)
class Stage(ABC):
    """Picklable."""

    transform: Transform
    feeds: tuple[Feed, ...]
    outputs: tuple[Column, ...]

    takes_batches: ClassVar[bool] = False

    @abstractmethod
    def apply(self, batch: Batch, refuse: Refuse) -> Batch:
        """Raises Misfit for a failure that it cannot trace to a row."""

    def _fed(self, batch: Batch, refuse: Refuse, take: Callable[[Feed, pa.Array], T]) -> tuple[Batch, list[T]]:
        """Less the rows that have a value which the function cannot be given."""

        def attempt(data: pa.RecordBatch) -> list[T]:
            taken = []
            for feed in self.feeds:
                values = data[feed.column.name]
                try:
                    taken.append(take(feed, values))
                except Misfit as misfit:
                    cause = f"its value {shown_value(values, misfit.row)} {misfit.reason.partition(';')[0]}"
                    cure = ". It is read for the target's column; if that is too narrow, run popetl map"
                    reason = f"cannot be given to {self.transform.code}, as {cause}{cure * (not feed.is_declared)}"
                    raise Misfit(misfit.row, reason, feed.column.name) from None
            return taken

        data = batch.data
        try:
            return batch, attempt(data)
        except Misfit as first:
            failing = misfits(lambda start, end: attempt(data[start:end]), len(data), first)
        batch = without(batch, refuse(batch, failing))
        return batch, attempt(batch.data)

    def _failure(self, row: int, error: BaseException) -> Misfit:
        told, half = user_traceback(error), _TRACEBACK_CHARACTERS // 2
        told = f"{told[:half]}\n...\n{told[-half:]}" if len(told) > _TRACEBACK_CHARACTERS else told
        told = told.encode(errors="backslashreplace").decode()
        return Misfit(row, f"made {self.transform.code} raise {type(error).__name__}:\n{told}")

    def _returned(self, row: int, what: str, reason: str, column: str | None = None) -> Misfit:
        return Misfit(row, f"made {self.transform.code} return {what}, which {reason}", column)


@dataclass(frozen=True)
class RowStage(Stage):
    """Its outputs join the row, each in the place of a column of its name."""

    transform: RowTransform

    def apply(self, batch: Batch, refuse: Refuse) -> Batch:
        batch, arguments = self._fed(batch, refuse, lambda f, values: python_values(values, f.column.type, f.wanted))
        results: list[Any] = []
        refuse(batch, self._calls(zip(*arguments, strict=True) if arguments else repeat((), len(batch.data)), results))
        skipped = [row for row, result in enumerate(results) if result is Skip or isinstance(result, Skip)]
        batch, results = _without(skipped, batch, results)
        try:
            arrays = self._arrays(results)
        except Misfit as first:
            failing = misfits(lambda start, end: self._arrays(results[start:end]), len(results), first)
            batch, results = _without(refuse(batch, failing), batch, results)
            arrays = self._arrays(results)
        columns = dict(zip(batch.data.schema.names, batch.data.columns, strict=True)) | arrays
        return replace(batch, data=pa.record_batch(columns))

    def _calls(self, rows: Iterable[tuple[Any, ...]], results: list[Any]) -> Iterator[Misfit]:
        """It fills `results` as it goes, with Skip for a row that fails."""
        function, names = self.transform.code.load(), tuple(feed.name for feed in self.feeds)
        if names != self.transform.positional[: len(names)]:
            function = partial(_by_name, function, signature(function), names)
        for values in rows:
            try:
                results.append(function(*values))
            except Skip:
                results.append(Skip)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                results.append(Skip)
                yield self._failure(len(results) - 1, error)

    def _arrays(self, results: Sequence[Any]) -> dict[str, pa.Array]:
        arrays = {}
        for output, values in zip(self.outputs, self._columns(results), strict=True):
            try:
                arrays[output.name] = exact_array(values, output.type)
            except Misfit as misfit:
                raise self._returned(misfit.row, shown(values[misfit.row]), misfit.reason, output.name) from None
        return arrays

    def _columns(self, results: Sequence[Any]) -> Sequence[Sequence[Any]]:
        count = len(self.outputs)
        if count == 1 and not self.transform.gives_tuple:
            return [results]
        if self.transform.is_optional:
            results = [(None,) * count if result is None else result for result in results]
        for row, result in enumerate(results):
            if not isinstance(result, tuple | list) or len(result) != count:
                values = counted(count, "value")
                reason = f"is not a tuple of {values}" if count else "is no output; popetl.Skip drops a row"
                raise self._returned(row, shown(result), reason)
        return list(zip(*results, strict=True)) or [()] * count


def _by_name(function: Callable[..., Any], parameters: Signature, names: Sequence[str], *values: Any) -> Any:
    """Also those that it takes only by position."""
    bound = BoundArguments(parameters, OrderedDict(zip(names, values, strict=True)))
    bound.apply_defaults()
    return function(*bound.args, **bound.kwargs)


def _without(rows: Sequence[int], batch: Batch, results: list[Any]) -> tuple[Batch, list[Any]]:
    if not rows:
        return batch, results
    gone = set(rows)
    return without(batch, rows), [result for at, result in enumerate(results) if at not in gone]


@dataclass(frozen=True)
class BatchStage(Stage):
    """What it returns takes the place of the batch."""

    transform: BatchTransform
    # If these come back untouched, they go on as they came: 2.5 in a file was perhaps given to it as 2.50.
    passing: frozenset[str] = frozenset()

    takes_batches = True

    def apply(self, batch: Batch, refuse: Refuse) -> Batch:
        batch, arrays = self._fed(batch, refuse, _in_its_type)
        if not len(batch.data):
            return batch
        given = pa.record_batch(arrays, [feed.name for feed in self.feeds])
        result, names = self.call(given), [output.name for output in self.outputs]
        if not len(result):
            return Batch(result)
        if set(result.schema.names) != set(names):
            cure = "it must return the same columns for every batch, also for one with no rows"
            raise StepError(f"{self.transform.code} returned the columns {result.schema.names}, not {names}; {cure}")
        same = set(untouched(given, result))
        passed = {name: batch.data[name] for name in same & self.passing}
        made = {o.name: self._exact(result[o.name], o) for o in self.outputs if o.name not in passed}
        data = pa.record_batch(made | passed).select(names)
        # Only a column that comes back untouched shows that each row is where it was.
        return replace(batch, data=data) if same else Batch(data)

    def call(self, given: pa.RecordBatch) -> pa.RecordBatch:
        code = self.transform.code
        function = code.load()
        try:
            result = function(pa.Table.from_batches([given]) if self.transform.takes_table else given)
        except Skip:
            result = Skip
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise self._failure(0, error) from None
        if result is Skip or isinstance(result, Skip):
            raise StepError(f"{code} takes batches, so it cannot use popetl.Skip; return the rows to keep")
        if not isinstance(result, pa.RecordBatch | pa.Table):
            raise StepError(f"{code} must return a pyarrow RecordBatch or Table, not {type(result).__name__}")
        names = result.schema.names
        if len(set(names)) < len(names):
            twice = max(names, key=names.count)
            raise StepError(f"{code} returned two columns named {twice!r}; replace one with set_column()")
        return pa.record_batch(list(map(_whole, result.columns)), names) if isinstance(result, pa.Table) else result

    def _exact(self, values: pa.Array, output: Column) -> pa.Array:
        """A type may vary within its kind, as the digits of a decimal do."""
        if values.type == arrow_type(output.type):
            return values
        own, wanted, values = column_of(pa.field(output.name, values.type)).type, output.type, plain_array(values)
        try:
            if own.kind is not wanted.kind and not (own.kind is Kind.INTEGER and wanted.kind in NUMBERS):
                require(values.is_null(), f"is {own}, not {wanted}")
            return convert(values, own, wanted)
        except Misfit as misfit:
            reason = f"{misfit.reason.partition(';')[0]}; outputs={{name: type}} sets a column's type"
            raise self._returned(0, shown_value(values, misfit.row), reason, output.name) from None


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _in_its_type(feed: Feed, values: pa.Array) -> pa.Array:
    """The same in every batch, so no value may travel as text."""
    arrow = arrow_type(feed.type)
    if values.type == arrow and feed.wanted is None:
        return values
    ordinary = replace(feed.type, quirks=feed.type.quirks & ~Quirk.EXTREMES)
    values = convert(values, feed.column.type, ordinary, feed.is_declared)
    if values.type == arrow:
        return values
    return or_misfit(lambda part: part.cast(arrow), values, f"is outside the range of Arrow's {arrow}")


def untouched(given: pa.RecordBatch, result: pa.RecordBatch) -> Iterator[str]:
    """The columns of the result that are the very arrays which were given under their names."""

    def place(array: pa.Array) -> object:
        return array.type, array.offset, len(array), [buffer and buffer.address for buffer in array.buffers()]

    shared = set(given.schema.names) & set(result.schema.names)
    return (name for name in shared if place(given[name]) == place(result[name]))
