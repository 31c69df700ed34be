"""What a query says about its tables and columns."""

from __future__ import annotations

import re
from collections.abc import Iterator

from popetl.sqltext.lexer import CODE, COMMENT, NAME, Lexicon, tokenize

_CLAUSES = ("select", "where", "group", "order", "having", "limit", "union", "except", "intersect", "window")


def _words(sql: str, lexicon: Lexicon) -> Iterator[str]:
    for kind, text in tokenize(sql, lexicon):
        if kind is CODE:
            yield from re.findall(r"[\w$#@]+|\S", text)
        elif kind is not COMMENT:
            yield f'"{text[1:-1]}"' if kind is NAME else text


def _plain(word: str) -> str:
    return word.strip('"').casefold()


def tables_read(sql: str, lexicon: Lexicon) -> set[str]:
    """Each as `table` or `schema.table`, in lower case and without quotes."""
    names: list[str] = []
    in_from, previous, naming = [False], "", False
    for word in _words(sql, lexicon):
        lowered = word.lower()
        if word == "(":
            in_from.append(in_from[-1])
        elif word == ")":
            in_from = in_from[:-1] or [False]
        elif lowered in ("from", "join", *_CLAUSES):
            in_from[-1] = lowered not in _CLAUSES
        elif naming and "." in (word, previous):
            names[-1] += _plain(word)
        elif naming := in_from[-1] and previous in ("from", "join", ",", "(", "only"):
            names.append(_plain(word))
        previous = lowered
    return set(names)


def aliases_of(expression: str, query: str, lexicon: Lexicon) -> list[str]:
    """The names that the outermost SELECT gives to this expression, with or without its table's name."""
    wanted = list(map(_plain, _words(expression, lexicon)))
    items: list[list[str]] = []
    depth = 0
    for word in _words(query, lexicon):
        depth += (word == "(") - (word == ")")
        if depth == 0 and word.lower() == "from" and items:
            break
        if depth == 0 and (word.lower() == "select" or (word == "," and items)):
            items.append([])
        elif items and word.lower() not in ("as", "distinct"):
            items[-1].append(word)
    found = []
    for *selected, alias in filter(None, items):
        written = list(map(_plain, selected))
        if wanted in (written, written[-1:] if written[-2:-1] == ["."] and len(written) <= 5 else None):
            found.append(alias.strip("\"'"))
    return found
