"""The text that `execute_sql` takes."""

from __future__ import annotations

import ast
import io
import re
from collections.abc import Callable

from popetl.sqltext.lexer import CODE, Lexicon, tokenize
from popetl.sqltext.splitter import Splitter, Statement

# Other braces stay, as in PostgreSQL's '{{1,2},{3,4}}'.
_TEMPLATE = re.compile(r"\{\{-?\s*(ref|source)\s*\(([^{}]*)\)\s*-?\}\}")
_QUERY = re.compile(r"(?i)[\s(]*(?:select|with|values|table|from|(?:un)?pivot)\b")
_CHANGE = re.compile(r"(?i)(?<![\w.])(?:into|delete\s+from|(?<!for )(?<!key )update)\b")
_OTHER_ROWS = re.compile(r"(?is)\s*(?:show|explain|describe|desc|summarize|pragma(?!.*=))\b|.*\breturning\b")


def filled(sql: str, table_for: Callable[[str, tuple[str, ...]], str]) -> str:
    """`table_for` takes "ref" or "source", and its arguments. Nothing is evaluated."""

    def fill(found: re.Match[str]) -> str:
        try:
            arguments = ast.literal_eval(f"({found[2].strip().rstrip(',')},)")
        except (ValueError, SyntaxError, TypeError):
            arguments = ()
        counts = (1, 2) if found[1] == "ref" else (2,)
        if len(arguments) not in counts or not all(isinstance(argument, str) for argument in arguments):
            raise ValueError(f'{found[0]} must be written as {{{{ ref("x") }}}} or {{{{ source("a", "b") }}}}')
        return table_for(found[1], arguments)

    return _TEMPLATE.sub(fill, sql)


def is_query(sql: str, lexicon: Lexicon) -> bool:
    """Raises ValueError for SQL that would give rows which cannot be brought back."""
    statements = [
        " ".join(" ".join(text for kind, text in tokenize(part.text, lexicon) if kind is CODE).split())
        for part in Splitter(io.StringIO(sql, newline=""), lexicon)
        if isinstance(part, Statement)
    ]
    last = statements[-1] if statements else ""
    asks = bool(_QUERY.match(last) and not _CHANGE.search(last))
    if asks and len(statements) > 1:
        raise ValueError("execute_sql gives the rows of a query that stands alone; call it once more for the query")
    if not asks and _OTHER_ROWS.match(last):
        raise ValueError("execute_sql gives only the rows of a SELECT, not of SHOW, EXPLAIN, PRAGMA or RETURNING")
    return asks
