"""One spelling for each value, whichever system or Arrow type it comes in.

Nothing here rounds, cuts or refuses, and nothing is shared with the load's conversions, whose faults it must show.
Text that does not read as its column's kind stays as it is.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model.types import MOMENTS, NUMBERS, DataType, Kind, Quirk
from popetl.steps.verify.clocks import plain_clocks, plain_moments
from popetl.steps.verify.digits import plain_numbers, shortest_floats
from popetl.values.text import from_hex, matches, no_formulas, to_text

_UUID = "-?".join(f"([0-9a-f]{{{size}}})" for size in (8, 4, 4, 4, 12))


@dataclass(frozen=True)
class Form:
    """How one side's column is spelled for the comparison."""

    kind: Kind
    # The side's own type, which tells what its text means.
    own: DataType
    # 007 is 7, and no code.
    is_number: bool = True
    # The bits of the floats that the column holds, if it does.
    float_bits: int | None = None
    # The target keeps zoned moments as UTC, with no zone.
    drops_zone: bool = False
    drops_padding: bool = False
    # The target keeps a JSON document's meaning, and not its text.
    parses_json: bool = False
    # A JSON file has one null for both.
    drops_json_null: bool = False
    escapes_formulas: bool = False

    def spell(self, values: pa.Array) -> pa.Array:
        """Text, or bytes."""
        if values.null_count == len(values):
            return pa.nulls(len(values), pa.string())
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if "binary" in str(values.type):
            values = values.cast(pa.binary())
            try:
                values = values if self.kind is Kind.BINARY else values.cast(pa.string())
            except pa.ArrowInvalid:
                return values
        if self.kind is Kind.BINARY:
            return self._bytes(values)
        if self.kind in NUMBERS:
            digits = plain_numbers(values, is_number=self.is_number)
            is_shortest = pa.types.is_floating(values.type) and values.type.bit_width <= (self.float_bits or 0)
            return shortest_floats(digits, self.float_bits) if self.float_bits and not is_shortest else digits
        if self.kind in MOMENTS:
            return plain_moments(values, drops_zone=self.drops_zone)
        return self._text(to_text(values))

    def _bytes(self, values: pa.Array) -> pa.Array:
        if pa.types.is_binary(values.type):
            return values
        text = to_text(values)
        if self.own.dialect and self.own.kind is not Kind.BINARY:
            return text.cast(pa.binary())
        is_hex = matches(text, r"\\x(?:[0-9a-fA-F]{2})*")
        digits = pc.if_else(is_hex, pc.utf8_replace_slice(text, 0, 2, ""), None)
        return pc.if_else(is_hex, from_hex(digits), text.cast(pa.binary()))

    def _text(self, text: pa.Array) -> pa.Array:
        match self.kind:
            case Kind.BOOLEAN:
                encoded = text.dictionary_encode()
                words = encoded.dictionary
                for pattern, word in ((r"t|true|y|yes|1(\.0+)?", "true"), (r"f|false|n|no|0(\.0+)?", "false")):
                    words = pc.if_else(matches(words, rf"(?i)\s*(?:{pattern})\s*"), word, words)
                return words.take(encoded.indices)
            case Kind.TIME | Kind.DURATION:
                return plain_clocks(text)
            case Kind.UUID:
                bare = pc.ascii_lower(pc.ascii_trim(text, " {}"))
                if pc.min(pc.binary_length(bare)).as_py() < 36:
                    bare = pc.replace_substring_regex(bare, f"^{_UUID}$", r"\1-\2-\3-\4-\5")
                return text if bare.equals(text) else pc.if_else(matches(bare, _UUID), bare, text)
            case Kind.JSON if self.parses_json:
                encoded = text.dictionary_encode()
                text = pa.array(map(_document, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)
                return pc.if_else(pc.equal(text, "null"), None, text) if self.drops_json_null else text
        if self.escapes_formulas:
            return no_formulas(text)
        return pc.utf8_rtrim(text, " ") if self.drops_padding else text


def forms_for(given: DataType, declared: DataType | None, stored: DataType) -> tuple[Form, Form]:
    """For the source and the target. The mapping gives one type, and may declare another."""
    meant = declared or given
    is_spelled = stored.kind in (Kind.TEXT, Kind.OTHER, Kind.UNKNOWN)
    kind = meant.kind if is_spelled or (meant.kind is Kind.BOOLEAN and stored.kind in NUMBERS) else stored.kind
    if kind is Kind.TEXT and given.kind is Kind.BINARY:
        kind = Kind.BINARY
    both = (meant, stored)
    # Two columns of one system's parsed JSON print a document alike.
    is_reprinted = stored.has(Quirk.PARSED) and (given.dialect, given.native) != (stored.dialect, stored.native)
    source, target = (
        Form(
            kind,
            own,
            is_number=own is stored or declared is not None or own.kind in NUMBERS,
            float_bits=min((type_.precision or 64 for type_ in both if type_.kind is Kind.FLOAT), default=None),
            drops_zone=any(type_.has(Quirk.UTC_CLOCK) for type_ in (declared or stored, stored)),
            drops_padding=stored.fixed and (own.fixed or stored.has(Quirk.PADS)),
            parses_json=is_reprinted,
        )
        for own in (given, stored)
    )
    return source, target


class _Spelled(str):
    """A part of a document that is JSON text already."""


def _json(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    return value if isinstance(value, _Spelled) else json.dumps(value)


def _number(digits: str) -> _Spelled:
    sign, figures, exponent = Decimal(digits).as_tuple()
    kept = "".join(map(str, figures)).rstrip("0")
    return _Spelled(Decimal((sign, figures[: len(kept)], int(exponent) + len(figures) - len(kept))) if kept else 0)


def _members(pairs: list[tuple[str, object]]) -> _Spelled:
    return _Spelled("{" + ",".join(sorted(f"{json.dumps(key)}:{_json(value)}" for key, value in pairs)) + "}")


_parse = json.JSONDecoder(parse_int=_number, parse_float=_number, object_pairs_hook=_members).decode


def _document(text: str) -> str:
    try:
        return str(_json(_parse(text)))
    except (ValueError, ArithmeticError, RecursionError):
        return text
