"""What `map` says about one table, in its result and on the screen."""

from __future__ import annotations

from popetl.dialects.capacity import fidelity, holds, same
from popetl.model.endpoints import Endpoint
from popetl.model.results import StepResult
from popetl.model.schema import Column, Schema
from popetl.model.types import DataType, Kind
from popetl.steps.context import RunContext
from popetl.steps.mapper.deciding import Decision

_PAST = {"create": "created", "archive": "archived", "evolve": "evolved", "none": "unchanged"}


def tell(
    endpoint: Endpoint,
    decision: Decision,
    wanted: Schema,
    designed: Schema,
    context: RunContext,
    result: StepResult,
    *,
    is_table: bool = True,
) -> None:
    """`wanted` has the source's types, and `designed` the target's."""
    typed = [(column, (wanted.find(column.name) or column).type) for column in designed.columns]
    columns = [
        {"name": c.name, "source_type": str(source), "target_type": str(c.type), "fidelity": fidelity(source, c.type)}
        for c, source in typed
    ]
    notes, statements = list(decision.notes), decision.statements
    if statements or context.dry_run:
        notes += filter(None, (_compromise(column, source) for column, source in typed))
    result.tables.append({"table": str(endpoint), "action": decision.action, "notes": notes, "columns": columns})
    result.sql += statements
    outcome = _PAST[decision.action] if is_table else "is written by load"
    lines = [f"{endpoint}: {'would be ' * (context.dry_run and bool(statements))}{outcome}"]
    if context.dry_run:
        widths = [max(len(column[key]) for column in columns) for key in columns[0]]
        lines += ("  " + "  ".join(map(str.ljust, column.values(), widths)).rstrip() for column in columns)
    lines += (f"  {note}" for note in notes)
    context.say("\n".join([*lines, *(f"{statement};" for statement in statements if context.dry_run)]))


def kept_as_text(wanted: Schema, designed: Schema) -> list[str]:
    """For a load that makes its own table. It is loud about the other compromises when a value meets one."""
    typed = ((column, (wanted.find(column.name) or column).type) for column in designed.columns)
    return [_compromise(column, source) for column, source in typed if _is_spelled(column.type, source)]


def _is_spelled(target: DataType, source: DataType) -> bool:
    return target.kind is Kind.TEXT and source.kind not in (Kind.TEXT, Kind.UNKNOWN)


def _compromise(column: Column, source: DataType) -> str:
    if not (same(column.type, source) or holds(column.type, source)):
        kept = "as far as they fit; one that does not fails the load"
    elif _is_spelled(column.type, source):
        kept = "as text"
    else:
        return ""
    return f"{column.name} is {source}, which becomes {column.type}: it keeps the values {kept}"
