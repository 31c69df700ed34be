"""Tells code from strings, quoted names and comments, a line at a time, by each dialect's rules."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlparse import tokens
from sqlparse.lexer import Lexer

CODE, STRING, NAME, COMMENT = tokens.Other, tokens.String.Single, tokens.String.Symbol, tokens.Comment
# A string in which a backslash escapes, one in dollar quotes, and Oracle's q'[...]'.
ESCAPING, DOLLARS, BRACKETED = STRING.Escaping, STRING.Dollars, STRING.Bracketed
DELIMITER = tokens.Punctuation
Token = tuple[Any, str]

_MOST_NESTING = 20
# sqlparse takes $$ and /* by one rule for all dialects, ahead of any that it is given. So it is
# shown stand-ins for those two characters.
_DOLLAR, _STAR = "\x01", "\x02"


@dataclass(frozen=True)
class Lexicon:
    dialect: str
    strings: str = "'"
    names: str = '"'
    backslashes: bool = False
    # Dollar quotes and E'...'.
    like_postgres: bool = False
    nested_comments: bool = False

    @property
    def takes_bytes(self) -> bool:
        """A string may hold bytes that are not UTF-8, as a dump of binary columns does."""
        return self.dialect == "mysql"

    def quoted(self, name: str) -> str:
        opening = self.names[0]
        closing = "]" if opening == "[" else opening
        return opening + name.replace(closing, closing * 2) + closing


LEXICONS = {
    lexicon.dialect: lexicon
    for lexicon in (
        *(Lexicon(name, like_postgres=True, nested_comments=True) for name in ("postgres", "duckdb", "vertica")),
        Lexicon("redshift", backslashes=True, like_postgres=True, nested_comments=True),
        Lexicon("mysql", "'\"", "`", backslashes=True),
        Lexicon("sqlite", names='"`['),
        Lexicon("sql", names='["', nested_comments=True),
        Lexicon("oracle"),
        Lexicon("access", "'\"", "["),
        Lexicon("odbc"),
    )
}
# Conditions on files are DuckDB's.
LEXICONS["file"] = LEXICONS["duckdb"]


def lexicon_of(connection_type: str) -> Lexicon:
    """A connector from another package gets the standard's."""
    return LEXICONS.get(connection_type, LEXICONS["odbc"])


def mysql_lexicon(sql_mode: str) -> Lexicon:
    quotes = ("'", '`"') if re.search("ANSI|ORACLE|MSSQL", sql_mode.upper()) else ("'\"", "`")
    return Lexicon("mysql", *quotes, backslashes="NO_BACKSLASH_ESCAPES" not in sql_mode.upper())


def _masked(text: str) -> str:
    """Where the text itself holds a stand-in, another character takes its place."""
    return text.replace(_DOLLAR, "\x03").replace(_STAR, "\x04").replace("$", _DOLLAR).replace("*", _STAR)


def _enclosed(lexicon: Lexicon) -> Iterator[tuple[Any, str, str]]:
    """Each kind of token that may span lines: its opening, and the rest of it."""
    if lexicon.like_postgres:
        yield ESCAPING, r"(?<=\be)'", r"(?:[^'\\]++|''|\\[\s\S])*+'"
        yield DOLLARS, rf"(?<![\w{_DOLLAR}])({_DOLLAR}(?:[^\W\d]\w*)?{_DOLLAR})", r"[\s\S]*?(?-i:\1)"
    if lexicon.dialect == "oracle":
        for opening, closing in (
            *((f"\\{pair[0]}", f"\\{pair[1]}") for pair in ("[]", "()", "{}", "<>")),
            (r"([^\s(\[{<])", r"\1"),
        ):
            yield BRACKETED, rf"(?:(?<=\bq)|(?<=\bnq))'{opening}", rf"[\s\S]*?{closing}'"
    for mark in lexicon.strings:
        if lexicon.backslashes:
            yield ESCAPING, mark, rf"(?:[^{mark}\\]++|{mark}{mark}|\\[\s\S])*+{mark}"
        else:
            yield STRING, mark, f"(?:[^{mark}]++|{mark}{mark})*+{mark}"
    for mark in lexicon.names:
        closing = r"\]" if mark == "[" else mark
        yield NAME, re.escape(mark), f"(?:[^{closing}]++|{closing}{closing})*+{closing}"
    rest = rf"[\s\S]*?{_STAR}/"
    if lexicon.nested_comments:
        rest = "(?!)"
        for _ in range(_MOST_NESTING):
            rest = rf"(?:[^/{_STAR}]++|/(?!{_STAR})|{_STAR}(?!/)|/{_STAR}{rest})*+{_STAR}/"
    # MySQL runs what a versioned comment holds.
    yield COMMENT, f"/{_STAR}" + ("(?!m?!)" if lexicon.dialect == "mysql" else ""), rest


@cache
def _lexer(lexicon: Lexicon, delimiter: str, coarse: bool) -> Lexer:
    remark = r"(?:#|--(?=\s|\Z))" if lexicon.dialect == "mysql" else "--"
    rules = [(re.escape(_masked(delimiter)), DELIMITER), (rf"{remark}[^\r\n]*", COMMENT)]
    for kind, opening, rest in _enclosed(lexicon):
        rules += [(opening + rest, kind), (opening + r"[\s\S]*", kind.Open)]
    special = re.escape(lexicon.strings + lexicon.names + _DOLLAR + _masked(delimiter)[0] + "#/-\\")
    plain = rf"[^{special}]++" + (r"|(?<!q)'(?:[^'\\]++|'')*+'" if coarse else "")
    lexer = Lexer()
    lexer.clear()
    lexer.set_SQL_REGEX([(f"(?:{plain})++", CODE), *rules, (r"[\s\S]", CODE)])
    return lexer


class Scanner:
    """With `coarse`, strings without a backslash stay inside the code around them, which is far quicker."""

    def __init__(self, lexicon: Lexicon, *, coarse: bool = False) -> None:
        self.lexicon = lexicon
        self.delimiter = ";"
        self._coarse = coarse
        # What would open the token that the last line left unfinished.
        self.opening = ""

    def tokens(self, line: str) -> Iterator[Token]:
        carried, self.opening = self.opening, ""
        text, start = carried + line, 0
        for kind, masked in _lexer(self.lexicon, self.delimiter, self._coarse).get_tokens(_masked(text)):
            end = start + len(masked)
            if kind[-1] == "Open":
                kind, self.opening = kind.parent, self._opening(kind.parent, text[start:])
            if end > len(carried):
                yield kind, text[max(start, len(carried)) : end]
            start = end

    def _opening(self, kind: Any, token: str) -> str:
        if kind is COMMENT and self.lexicon.nested_comments:
            depth = sum(1 if mark == "/*" else -1 for mark in re.findall(r"/\*|\*/", token))
            if not 0 < depth < _MOST_NESTING:
                raise ValueError(f"comments are nested more than {_MOST_NESTING - 1} deep")
            return "/* " * depth
        if kind is DOLLARS:
            return token[: token.index("$", 1) + 1]
        openings = {
            COMMENT: "/* ",
            BRACKETED: f"q{token[:2]}",
            ESCAPING: "E" * self.lexicon.like_postgres + token[0],
        }
        return openings.get(kind, token[0]) + " "


def tokenize(sql: str, lexicon: Lexicon) -> list[Token]:
    """Neighbouring code is one token."""
    found: list[tuple[Any, list[str]]] = []
    for kind, text in Scanner(lexicon).tokens(sql):
        kind = CODE if kind is DELIMITER else kind
        if not (kind is CODE and found and found[-1][0] is CODE):
            found.append((kind, []))
        found[-1][1].append(text)
    return [(kind, "".join(parts)) for kind, parts in found]
