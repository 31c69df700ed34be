"""What is wrong with a JSON text, for mapping files and data alike."""

from __future__ import annotations

import re
from itertools import accumulate

from popetl.model.limits import MOST_JSON_DEPTH

_BETWEEN_BRACKETS = re.compile(rb'(?:"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|[^"\[\]{}]++)++', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
# By what stands where a parser stopped.
_CURES = {
    r"\\|(?<=\\)": r"write a backslash twice, or a Windows path with /",
    r"//|/\*|#": "JSON has no comments",
    r"[\u2018\u2019\u201c\u201d\u201e']": 'write straight double quotes (")',
    r"[\xa0\u2000-\u200b\u202f\u3000\ufeff\x1a]": "an invisible character stands there; type the line again",
    r"```": "remove the code fence",
    r"NaN|-?Infinity|None|True|False": "write null, true or false, or put the word in quotes",
    r"[\]}]|,(?=\s*[\]}])": "remove the comma before this bracket, or add what is missing there",
    r"\Z": "it is empty, or ends too early",
}


def cure_at(text: str, position: int) -> str:
    cures = (cure for mark, cure in _CURES.items() if re.compile(mark).match(text, position))
    return next(cures, "look for a missing or extra comma, quote or bracket")


def is_too_deep(json: bytes) -> bool:
    if json.count(b"[") + json.count(b"{") <= MOST_JSON_DEPTH:
        return False
    steps = memoryview(_BETWEEN_BRACKETS.sub(b"", json).translate(_STEPS)).cast("b")
    return MOST_JSON_DEPTH + 1 in accumulate(steps)
