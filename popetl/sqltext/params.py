"""Puts parameters into SQL, as values that never become SQL."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from popetl.model.limits import MOST_DEPTH, TOO_DEEP
from popetl.model.schema import suggest
from popetl.sqltext.lexer import BRACKETED, CODE, COMMENT, DOLLARS, ESCAPING, NAME, Lexicon, tokenize

_WORD = r"[^\W\d]\w*"
_BRACED = rf"\$\{{(?P<braced>{_WORD})(?P<id>:id)?\}}"
_IN_CODE = re.compile(rf"{_BRACED}|(?<![\w$])\$(?P<bare>{_WORD})")
_IN_TEXT = rf"{_BRACED}|\$(?P<bare>{_WORD})"
_BEFORE_A_BODY = re.compile(r"(?i)\b(?:do|as|language\s+\w+)\s*e?$")
_ASSIGNMENTS = re.compile(
    r"(?i)\b(?P<keyword>declare|exec|execute|select|set|update|insert|delete|if|while|create|alter|print)\b|;|"
    rf"@(?P<name>{_WORD})(?:\s+as)?(?:\s+\w+(?:\s*\([\w\s,]*\))?)?\s*=\s*(?P<literal>n?'+|[-+]?[\d.]+|null\b)"
)


class BadParameter(ValueError):
    def __init__(self, message: str, lines_before: int = 0) -> None:
        super().__init__(message)
        self.lines_before = lines_before


def typed(written: str) -> str | int | Decimal:
    """A value from the command line. Codes such as 007 stay text."""
    if re.fullmatch(r"0|-?[1-9][0-9]{0,60}", written):
        return int(written)
    return Decimal(written) if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+", written) else written


def substitute(sql: str, params: Mapping[str, Any], lexicon: Lexicon) -> str:
    if params and "@" in sql:
        sql = _Substitution(params, lexicon).assignments(sql)
    return _Substitution(params, lexicon).code(sql) if "$" in sql else sql


def lack_of(name: str, written: str, params: Mapping[str, Any]) -> str | None:
    """Why the parameter has no value."""
    if name not in params:
        return f"unknown parameter {written}; pass --param {name}=VALUE; {suggest(name, params)}"
    return f"the parameter {name} {params[name]}" if isinstance(params[name], LookupError) else None


def as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else format(value, "f") if isinstance(value, Decimal) else str(value)


class _Substitution:
    def __init__(self, params: Mapping[str, Any], lexicon: Lexicon) -> None:
        self._params = params
        self._lexicon = lexicon
        self._lines = 0

    def code(self, sql: str, depth: int = 0) -> str:
        if depth > MOST_DEPTH:
            raise BadParameter(f"this body {TOO_DEEP}", self._lines)
        done, before = [], ""
        for kind, text in tokenize(sql, self._lexicon):
            lines = self._lines
            if kind is COMMENT or "$" not in text:
                done.append(text)
            elif kind is CODE:
                done.append(_IN_CODE.sub(self._in_code, text))
            elif kind is DOLLARS:
                done.append(self._in_dollars(text, depth, is_code=bool(_BEFORE_A_BODY.search(before))))
            else:
                done.append(self._in_quotes(kind, text))
                if (
                    done[-1] != text
                    and kind is not NAME
                    and self._lexicon.like_postgres
                    and _BEFORE_A_BODY.search(before)
                ):
                    raise BadParameter("a value would become code in this body; put the body in $$ quotes", lines)
            self._lines, before = lines + text.count("\n"), before if kind is COMMENT else text[-80:]
        return "".join(done)

    def _problem(self, match: re.Match[str], what: str) -> BadParameter:
        return BadParameter(what, self._lines + match.string.count("\n", 0, match.start()))

    def _is_parameter(self, match: re.Match[str]) -> bool:
        """Any other dollar, as in v$session, is the server's."""
        is_whole_string = match.span() == (1, len(match.string) - 1) and match.string[0] == "'"
        return bool(match["braced"]) or is_whole_string or match["bare"] in self._params

    def _value(self, match: re.Match[str]) -> Any:
        name = match["braced"] or match["bare"]
        if lack := lack_of(name, match[0], self._params):
            raise self._problem(match, lack)
        value = self._params[name]
        if "\0" in as_text(value) and self._lexicon.dialect != "mysql":
            raise self._problem(match, f"the parameter {name} holds the character NUL, which SQL text cannot")
        if isinstance(value, list | tuple) and not value:
            raise self._problem(match, f"the parameter {name} is an empty list, which SQL cannot write")
        return value

    def _in_code(self, match: re.Match[str]) -> str:
        if not self._is_parameter(match):
            return match[0]
        value = self._value(match)
        before, after = (
            match.string[max(match.start() - 40, 0) : match.start()],
            match.string[match.end() : match.end() + 40],
        )
        items = value if isinstance(value, list | tuple) else [value]
        written = ", ".join(map(self._identifier if match["id"] else self._literal, items))
        if "*/" in written and re.search(r"/\*M?!", match.string):
            raise self._problem(match, "the value would end the versioned comment that holds it")
        # 1-$n must not start a comment, nor E${x} an escape string.
        signed = written.startswith("-") and bool(
            re.search(r"[-+*/%^&|#~!@]$|!=$", before) or re.match(r"\s*[:^]", after)
        )
        if signed or re.search(r"(?i)\bin\s*$", before):
            return f"({written})"
        if written[0] not in "'\"`[":
            return written
        return " " * bool(re.search(r"[\w&]\Z", before)) + written + " " * after.startswith("$")

    def _literal(self, value: Any) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, bool):
            return str(int(value)) if self._lexicon.dialect in ("sql", "oracle") else str(value).upper()
        if isinstance(value, int | float | Decimal) and Decimal(value).is_finite():
            return as_text(value)
        national = "N" * (self._lexicon.dialect == "sql")
        return f"{national}'{self._in_string(as_text(value), chr(39), self._lexicon.backslashes)}'"

    def _in_string(self, text: str, quote: str, backslashes: bool) -> str:
        if self._lexicon.dialect == "sql" and quote == "'":  # a backslash and a line break would both vanish
            text = re.sub(r"\\(\r?\n)", r"\\\\\1\1", text)
        return (text.replace("\\", "\\\\") if backslashes else text).replace(quote, quote * 2)

    def _identifier(self, value: Any) -> str:
        return self._lexicon.quoted(as_text(value))

    def _in_quotes(self, kind: Any, token: str) -> str:
        def replaced(match: re.Match[str]) -> str:
            if match[0][0] == "\\" or not self._is_parameter(match):
                return match[0]
            text = as_text(self._value(match))
            return text if kind is BRACKETED else self._in_string(text, token[-1], kind is ESCAPING)

        done = re.sub(r"(?s)\\.|" * (kind is ESCAPING) + _IN_TEXT, replaced, token)
        if kind is BRACKETED and token[-2:] in done[2:-2]:
            raise BadParameter(f"a value holds {token[-2:]}, which ends this string; use plain quotes", self._lines)
        return done

    def _in_dollars(self, token: str, depth: int, *, is_code: bool) -> str:
        tag = token[: token.index("$", 1) + 1]
        body = token[len(tag) : -len(tag)]
        if is_code:
            done = self.code(body, depth + 1)
        else:
            done = re.sub(_IN_TEXT, lambda m: as_text(self._value(m)) if self._is_parameter(m) else m[0], body)
        while tag in done + tag[:-1]:
            tag = f"{tag[:-1]}_$"
        return token if done == body else tag + done + tag

    def assignments(self, sql: str) -> str:
        """Classic: the literal in DECLARE @start date = '...' and in EXEC p @start = 1."""
        names = {name.casefold(): name for name in self._params}
        fillers = {COMMENT: " ", NAME: "_"}
        skeleton = "".join(
            text if kind is CODE else fillers.get(kind, "'") * len(text) for kind, text in tokenize(sql, self._lexicon)
        )
        done: list[str] = []
        position, keyword = 0, ""
        for match in _ASSIGNMENTS.finditer(skeleton):
            if not match["name"]:
                keyword = (match["keyword"] or "").lower()
            elif keyword.startswith(("declare", "exec")) and (name := names.get(match["name"].casefold())):
                done += (
                    sql[position : match.start("literal")],
                    f"${{{name}}}",
                    "\n" * sql.count("\n", *match.span("literal")),
                )
                position = match.end()
        return "".join(done) + sql[position:]
