"""Text templates such as "{0} {1}". Unlike str.format, they reach no attribute."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import count
from string import Formatter

import pyarrow as pa
import pyarrow.compute as pc

from popetl.values.text import to_text


def parse_template(text: str, columns: int) -> list[str | int]:
    """Literal text, and the numbers of columns. Raises ValueError."""
    parts: list[str | int] = []
    unnumbered = count()
    try:
        parsed = list(Formatter().parse(text))
    except ValueError:
        raise ValueError(
            f"the template {text!r:.200} has a brace with no partner; write a brace itself twice"
        ) from None
    for literal, field, specification, conversion in parsed:
        parts.append(literal)
        if field is not None:
            number = next(unnumbered) if not field else int(field) if re.fullmatch(r"\d{1,9}", field) else columns
            if specification or conversion or number >= columns:
                raise ValueError(
                    f"the template {text!r:.200} may only hold its columns' numbers, {{0}} to {{{columns - 1}}}"
                )
            parts.append(number)
    return parts


def fill_template(parts: Sequence[str | int], columns: Sequence[pa.Array], rows: int) -> pa.Array:
    pieces = [part if isinstance(part, str) else to_text(columns[part]).fill_null("") for part in parts]
    return pc.binary_join_element_wise(pa.repeat("", rows), *pieces, "")
