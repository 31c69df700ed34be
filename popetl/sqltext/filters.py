"""Puts parameters into a filter document, as values that never become operators."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from popetl.sqltext.params import BadParameter, as_text, lack_of

_PARAMETER = re.compile(r"\$\{([^\W\d]\w*)\}|\$([^\W\d]\w*)")


def extended_json(value: object) -> object:
    """For `json.dumps`: MongoDB's spelling of what JSON lacks."""
    if isinstance(value, Decimal):
        return float(value) if Decimal(repr(float(value))) == value else {"$numberDecimal": str(value)}
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        return {"$date": moment.isoformat() + "Z" * (moment.tzinfo is None)}
    return str(value)


def filled_filter(document: str, params: Mapping[str, Any]) -> str:
    """A text that is one parameter takes its type."""

    def name_in(match: re.Match[str], within: tuple[str, ...]) -> str | None:
        name = match[1] or match[2]
        # In an expression, $name is a field.
        if match[2] and (name not in params or "$expr" in within):
            return None
        if lack := lack_of(name, match[0], params):
            raise BadParameter(lack)
        if {"$where", "body"} & set(within) and {"$where", "$expr"} & set(within):
            raise BadParameter(f"the parameter {name} would become JavaScript; compare with an operator")
        if "$expr" in within and "$" in as_text(params[name]):
            raise BadParameter(f"the parameter {name} holds a $, which $expr would take for a field")
        return name

    def filled(value: Any, within: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {key: filled(item, (*within, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [filled(item, within) for item in value]
        if not isinstance(value, str):
            return value
        if (whole := _PARAMETER.fullmatch(value)) and (name := name_in(whole, within)):
            return params[name]
        return _PARAMETER.sub(lambda m: as_text(params[m[1] or m[2]]) if name_in(m, within) else m[0], value)

    return json.dumps(filled(json.loads(document), ()), default=extended_json)
