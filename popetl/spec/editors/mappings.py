"""The steps of a mapping file."""

from __future__ import annotations

from popetl.spec.editors.settings import PARAMS
from popetl.spec.editors.shapes import (
    ANY_TEXT,
    COUNT,
    FLAG,
    NULL,
    NUMBER,
    OBJECT,
    TEXT,
    WHOLE,
    Shape,
    about,
    choice,
    defined,
    either,
    keys,
    listing,
    named,
    one_or_more,
    positions,
)

_NAMES = one_or_more(TEXT)
_CODE = {**TEXT, "pattern": r"\.[pP][yY]:\S+\s*$"}
_CONNECTION = about('The name of one of "connections" in popetl.json.', TEXT)
SQL = about("SQL, a list of its lines, or the path of a .sql file.", either(TEXT, listing(ANY_TEXT, 1)))


def _endpoint(fields: dict[str, Shape]) -> Shape:
    """As a list in this order, or as an object that also takes the connection's options."""
    forms = either(positions(*fields.values(), least=2), keys(fields, *list(fields)[:2], is_open=True))
    is_extract = {"properties": {"connection": {"const": "python"}}, "required": ["connection"]}
    return forms | {"if": is_extract, "else": defined("options")}


def _table(what: str, where: str) -> Shape:
    rows = about(where, either(ANY_TEXT, OBJECT, NULL))
    return _endpoint({"connection": _CONNECTION, "object": about(what, TEXT), "where": rows})


def _mode(listed: int, fields: dict[str, Shape], *required: str) -> Shape:
    """An object, a list of the first `listed` of its values, or the first alone."""
    items = [{"anyOf": [shape, {"enum": [None, ""]}]} for shape in list(fields.values())[:listed]]
    return either(ANY_TEXT, positions(*items), keys(fields, *required))


_ENTRY = {
    "s source": about(
        "The source's column; by default the one of this name. Under sttappend, with nothing to read it is NULL.",
        ANY_TEXT,
    ),
    "t type": about(
        "A type, in any supported system's spelling. It never permits rounding or cutting.",
        ANY_TEXT,
        "int",
        "decimal(14,2)",
        "varchar(100)",
    ),
    "f function": about(
        "A call, or a list of calls applied in order. They are parsed, never evaluated.",
        one_or_more(ANY_TEXT),
        "trim()",
        "fDCast()",
    ),
    "c calculation": about(
        "A SQL expression over the source's columns, or a template over the target's: [[columns], \"{0} {1}\"]. "
        "In a template NULL is empty.",
        either(ANY_TEXT, positions(_NAMES, TEXT, least=2)),
    ),
    "ref": about(
        "A foreign key: [step, {parent's column: source's column}] gives the key of the matching parent row.",
        positions(TEXT, named(TEXT) | {"minProperties": 1}, least=2),
    ),
}
_MERGE = {
    "table": about(
        "Upsert into this table. The target is then a landing table, which each run replaces. "
        "A step with only a source or only a target merges that table.",
        TEXT,
    ),
    "keys": about(
        "The columns that match rows; by default the primary key, else all. "
        "NULL matches NULL, and text matches exactly.",
        _NAMES,
    ),
    "order_by": about(
        "Of rows with one key, the stored one included, the greatest value in this column wins. "
        "Without it, conflicting rows fail the step, and identical ones count as one.",
        TEXT,
    ),
    "keep_on_null": about("NULL and empty text keep the old value.", FLAG),
    "delete_missing": about(
        "Delete the rows that the source no longer has, within the target's where. "
        "It needs a complete read, and fails on an empty one or on any rejected row.",
        FLAG,
    ),
    "history": about(
        "Keep every version, with valid_from and valid_to, which is NULL for the current one. "
        "A missing row is closed, not deleted.",
        FLAG,
    ),
}
_INC = {
    "column": about("The source's column that grows.", TEXT),
    "start": about("The first value to load.", either(ANY_TEXT, NUMBER)),
    "lookback": about(
        "Read this far behind the position again, for rows that commit late. It needs a key.",
        either({**NUMBER, "minimum": 0}, {**TEXT, "pattern": r"^\s*[0-9]+(\.[0-9]+)? ?[smhdw]?\s*$"}),
        "10m",
    ),
}
_PARTITION = {
    "column": about("The source's column of dates.", TEXT),
    "agg": about("A slice is a day, a month or a year.", choice("d", "m", "y", "day", "month", "year")),
    "start": about("Reload only from this date, or from so many periods back.", either(NUMBER, TEXT), -3),
}
_SEQ = {
    "column": about("The new column's name.", TEXT),
    "start": about("The first number; by default 1.", WHOLE),
    "inc": about("The step; by default 1.", WHOLE),
    "type": about("A type of whole numbers; by default int.", TEXT, "bigint"),
}
_ID = {
    "column": about('The new column\'s name; by default "id".', TEXT),
    "from": about("The columns on whose values alone it depends.", _NAMES),
}
_CHECKS = {
    "not_null": about("Columns in which no new row may have NULL. Empty text is not NULL.", _NAMES),
    "unique": about(
        'Keys, each a list of columns: [["a", "b"]]. No new row may share one with another, or with a row that stays. '
        "A key with a NULL equals no other.",
        either(TEXT, listing(either(TEXT, listing(TEXT, 1)))),
    ),
    "min_rows": about("The fewest rows that a load may have.", COUNT),
    "accepted_values": about(
        "The values that new rows may have, as {column: [value]}. NULL is accepted; add not_null to refuse it.",
        named(listing(either(ANY_TEXT, NUMBER, FLAG, NULL), 1)),
    ),
    "sql": about("Queries on the new rows, {rows}, that must return none.", one_or_more(TEXT)),
}
_ITEM = either(TEXT, listing({"anyOf": [defined("scripts"), either(PARAMS, {"type": ["integer"]}, NULL)]}))
_HOOKS = {
    "before": about("Python and SQL files to run first, in order.", _ITEM),
    "after": about("Python and SQL files to run once it has succeeded, in order.", _ITEM),
}
_FAL = {"scripts": about('The same as "after", or an object with "before" and "after".', either(_ITEM, keys(_HOOKS)))}

COMMON = {
    "name": about("For depends_on, --target and scripts; by default the target's name.", TEXT),
    "depends_on": about("The names of steps that must succeed first.", _NAMES),
    "meta": about("Anything; scripts can read it.", OBJECT | {"properties": {"fal": defined("fal")}}),
}
# A pipeline's load takes these too.
LOADING = {
    "columns column col": about("Only these columns, as {name: type}.", named(TEXT)),
    "mapping map": about("Only these columns, as {target's name: source's name}.", named(TEXT)),
    "stt": about("Only these columns, by their names in the target.", named(defined("entry"))),
    "sttappend": about(
        "Every source column, with these changed or added. An entry replaces the column that its s names.",
        named(defined("entry")),
    ),
    "merge": about("Upsert the rows: [table, [keys]], or an object.", _mode(2, _MERGE)),
    "seq": about("A numbered first column: [column, start, step, type].", _mode(4, _SEQ, "column")),
    "mode": about("Replace the target's rows, which is the default, or keep them.", choice("replace", "append")),
    "primary_key": about(
        "The target's key; by default a source table's, if no function touches it. [] drops that.", _NAMES
    ),
    "indexes": about(
        'Lists of columns, or "source" for the source\'s indexes.',
        either({**TEXT, "pattern": "^source$"}, listing(either(TEXT, listing(TEXT, 1)))),
        "source",
    ),
    "on_change": about("What map does with a table that differs.", choice("archive", "evolve", "fail")),
    "on_error": about("A bad row fails the step, which is the default, or is set aside.", choice("fail", "reject")),
    "max_rejects": about("More rows set aside fail the step; by default 100.", COUNT),
    "checks": about("Tests that the new rows must pass before they are visible.", keys(_CHECKS)),
    **_HOOKS,
}
_STEP = {
    "source src": about(
        'What is read: [connection, object, where], or ["python", "file.py:name", {arguments}].',
        _table(
            "A table, schema.table, view, collection, file, glob or extract.",
            "Only these rows: in the source's SQL; for a file, in DuckDB's; for MongoDB, a filter document.",
        ),
    ),
    "query": about("Read a query's rows: [connection, sql].", _endpoint({"connection": _CONNECTION, "sql": SQL})),
    "target tar": about(
        "What is written: [connection, object, where].",
        _table(
            "A table, collection or file.",
            "A load replaces only the rows that match. A new row outside it follows on_error.",
        ),
    ),
    "inc incremental": about(
        'Load only new rows: [column, start]. "inputs" skips the files or extracted rows that were loaded before.',
        _mode(2, _INC, "column"),
        "inputs",
    ),
    "partition": about(
        "Read a slice of dates at a time, in parallel: [column, agg, start].", _mode(3, _PARTITION, "column", "agg")
    ),
    "transform": about("A function under @popetl.transform, or a list of them.", one_or_more(_CODE), "steps.py:parse"),
    "id": about("A UUID made from other columns, as the primary key on which rows are upserted.", keys(_ID, "from")),
    **LOADING,
    "exec execsql esql": about(
        "Run files, folders or SQL: [connection, items]. An item may be [item, params] or [priority, item, params].",
        {"type": ["array"], "items": [_CONNECTION], "additionalItems": _ITEM["items"], "minItems": 2},
    ),
    "script": about("Run a Python file: its path, or [path, params].", _ITEM),
    **COMMON,
}
DEFINITIONS = {
    "steps": about(
        "Steps run side by side, and those of a nested list one after another.",
        listing({"if": {"type": "array"}, "then": defined("steps"), "else": defined("step")}),
    ),
    "step": about("A mapping, SQL or a script.", keys(_STEP, "target tar merge exec execsql esql script")),
    "entry": about("One column of the target.", keys(_ENTRY)),
    "scripts": _ITEM,
    "fal": {"if": OBJECT, "then": keys(_FAL, is_open=True)},
}
