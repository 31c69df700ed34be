"""Sets a step's checks against the columns that they are to test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from popetl.connectors.base import Connector, Target
from popetl.dialects.duckdb import DIALECT
from popetl.model import types
from popetl.model.checks import Check, Checklist
from popetl.model.errors import Misfit, StepError
from popetl.model.schema import Column
from popetl.spec.steps import MappingStep
from popetl.sqltext.lexer import CODE, Lexicon, lexicon_of, tokenize
from popetl.sqltext.params import substitute
from popetl.steps.context import RunContext
from popetl.values.canonical import canonical

_ROWS = "{rows}"


def checklist_for(
    step: MappingStep, stored: Mapping[str, Column], target: Target, connector: Connector, context: RunContext
) -> Checklist:
    """`stored` are the target's columns, by the mapping's names."""
    lexicon = connector.lexicon() if target.runs_checks else lexicon_of("duckdb")
    return Checklist([_fitted(check, stored, context.params, lexicon) for check in step.checks], context.redacted)


def _fitted(check: Check, stored: Mapping[str, Column], params: Mapping[str, Any], lexicon: Lexicon) -> Check:
    """With the target's own names, and values as its types spell them."""
    columns = [stored[name] for name in check.columns_among(list(stored))]
    return replace(
        check,
        columns=tuple(column.name for column in columns),
        values=_values(check, columns[0]) if check.values else (),
        query=_as_mapped(_pieces(check, params, lexicon), stored) if check.query else (),
    )


def _values(check: Check, column: Column) -> tuple[str, ...]:
    """One that the column cannot hold is left out: a new table's types follow from the rows at hand."""
    values: list[str] = []
    for value in check.values:
        # A system with no booleans stores 1 and 0.
        is_truth = value in ("true", "false") and column.type.kind in types.NUMBERS
        given, held = (value == "true", types.BOOLEAN) if is_truth else (value, types.TEXT)
        try:
            values += canonical(pa.array([given]), held, column.type).to_pylist()
        except Misfit:
            continue
    return tuple(values)


def _pieces(check: Check, params: Mapping[str, Any], lexicon: Lexicon) -> tuple[str, ...]:
    """In a string, a quoted name or a comment, {rows} is only text."""
    try:
        tokens = tokenize(substitute(check.over(_ROWS), params, lexicon), lexicon)
    except ValueError as error:
        raise StepError(f"{check.place}: the check {check}: {error}") from None
    pieces = [""]
    for kind, text in tokens:
        first, *others = text.split(_ROWS) if kind is CODE else [text]
        pieces[-1] += first
        pieces += others
    return tuple(pieces)


def _as_mapped(pieces: tuple[str, ...], stored: Mapping[str, Column]) -> tuple[str, ...]:
    """A file with no header calls its columns col_0 and so on, once it exists."""
    if all(name.casefold() == column.name.casefold() for name, column in stored.items()):
        return pieces
    renamed = ", ".join(f"{DIALECT.quote(column.name)} AS {DIALECT.quote(name)}" for name, column in stored.items())
    opened = [*(f"{piece}(SELECT {renamed} FROM " for piece in pieces[:-1]), pieces[-1]]
    return opened[0], *(f"){piece}" for piece in opened[1:])
