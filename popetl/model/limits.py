"""The limits on input that more than one place keeps. docs/limits.md lists them all."""

from __future__ import annotations

import re
from itertools import accumulate

# Of mapping files, types, expressions, and the routine bodies of a statement.
MOST_DEPTH = 50
TOO_DEEP = f"is nested more than {MOST_DEPTH} levels deep, which popetl does not read"
MOST_JSON_DEPTH = 256
JSON_TOO_DEEP = f"is nested more than the {MOST_JSON_DEPTH} levels deep that JSON may be"

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def is_too_deep(json: bytes) -> bool:
    if json.count(b"[") + json.count(b"{") <= MOST_JSON_DEPTH:
        return False
    steps = memoryview(_JSON_STRING.sub(b"", json).translate(_STEPS, _NOT_BRACKETS)).cast("b")
    return MOST_JSON_DEPTH + 1 in accumulate(steps)
