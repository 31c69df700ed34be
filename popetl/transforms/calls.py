"""Parses the function calls of a mapping's `f`. Nothing in them is ever evaluated."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice

Argument = str | int | Decimal | bool | None

_MOST_CALLS = 100
_ARGUMENT = r"""[ur]?'(?:[^'\\]++|\\.)*+'|[ur]?"(?:[^"\\]++|\\.)*+"|[-+]?\d{1,80}(?:\.\d+)?|(?i:none|null|true|false)"""
_CALL = re.compile(
    rf"\s*+([A-Za-z_]\w*+)\s*+(?:\(\s*+((?:{_ARGUMENT})(?:\s*+,\s*+(?:{_ARGUMENT}))*+)?\s*+\))?\s*+(?:,|$)", re.DOTALL
)
_WORDS = {"none": None, "null": None, "true": True, "false": False}
# Any other backslash stays, for regular expressions.
_ESCAPE = re.compile(r"""\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt0\\'"])""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0"}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: tuple[Argument, ...] = ()


def parse_calls(*written: str) -> list[Call]:
    """Raises ValueError."""
    calls = list(islice(chain.from_iterable(map(_calls, written)), _MOST_CALLS + 1))
    if len(calls) > _MOST_CALLS:
        raise ValueError(f'"f" has more than the {_MOST_CALLS} calls that a column may have; register a function')
    return calls


def _calls(written: str) -> Iterator[Call]:
    """One call, or several with commas between them, in square brackets or not."""
    text = written.strip()
    text = text[1:-1].strip() if text.startswith("[") and text.endswith("]") else text
    position = 0
    while position < len(text):
        match = _CALL.match(text, position)
        if match is None:
            raise ValueError(
                f"cannot read {text[position:]!r:.80} as a call; write it like fR('-', ''), "
                "with only quoted text, numbers and null as arguments; list calls that follow one another, "
                "as in trim(), upper()"
            )
        yield Call(match[1], tuple(map(_argument, re.findall(_ARGUMENT, match[2] or "", re.DOTALL))))
        position = match.end()


def _argument(written: str) -> Argument:
    if written.lower() in _WORDS:
        return _WORDS[written.lower()]
    if written[-1] not in "'\"":
        return Decimal(written) if "." in written else int(written)
    body = written.lstrip("ur")[1:-1]
    if written[0] == "r":
        return body
    try:
        # Two escapes may spell one character, as in JSON.
        return _ESCAPE.sub(_escaped, body).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise ValueError(f"the argument {written:.80} holds half of a character") from None


def _escaped(match: re.Match[str]) -> str:
    return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else _ESCAPES.get(match[1], match[1])
