"""Oracle's names, literals and comparisons."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from popetl.dialects.oracle_types import NATIONAL, OracleTypes, family, is_large
from popetl.dialects.sql import TableName, Update, all_of, where
from popetl.model.errors import StepError
from popetl.model.schema import Index, Schema
from popetl.model.types import MOMENTS, NUMBERS, DataType, Kind

_LITERAL_BYTES = 4000
_MOMENT = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[ T](\d\d)(?::(\d\d)(?::(\d\d)(\.\d+)?)?)?)? ?(?:Z|UTC|GMT|([+-]\d\d):?(\d\d)?)?( BC)?"
)
_STAND_INS = {
    **dict.fromkeys(NUMBERS, "0"),
    Kind.TEXT: "' '",
    Kind.BINARY: "HEXTORAW('00')",
    Kind.TIMESTAMP: "DATE '2000-01-01'",
}
# A duration's text, and its parts in the form that TO_DSINTERVAL reads.
DURATION, ISO_DURATION = r"^(-?)(\d+):(\d\d):?([\d.]*)$", r"\1PT\2H\3M0\4S"


def folded(name: str) -> str:
    """As Oracle stores it when it is written without quotes, if it can be. No column may be named ROWID."""
    upper = name.upper()
    is_plain = re.fullmatch(r"[^\W\d_][\w$#]*", name) and upper.lower() == name.lower()
    return upper if is_plain and upper != "ROWID" else name


@dataclass(frozen=True)
class Oracle(OracleTypes):
    # 30 where COMPATIBLE is below 12.2.
    name_bytes: int = 128

    columns_ignore_case = True
    declares_foreign_keys = True
    key_actions = "ON DELETE (CASCADE|SET NULL)|DEFERRABLE.*"
    refers_to_indexes = False
    no_order = "NULL"
    longest_literal = 2000

    def name_problem(self, name: str) -> str | None:
        if len(name.encode()) > self.name_bytes:
            return f"is too long for Oracle, which takes {self.name_bytes} bytes"
        return "holds a double quote, which Oracle does not allow" if '"' in name else super().name_problem(name)

    def literal(self, text: str) -> str:
        """What is too long for one is joined into a CLOB."""
        if len(text.encode()) <= _LITERAL_BYTES:
            return super().literal(text)
        parts = map(super().literal, re.findall(f"(?s).{{1,{_LITERAL_BYTES // 4}}}", text))
        return " || ".join(f"TO_CLOB({part})" for part in parts)

    def value(self, text: str, data_type: DataType) -> str:
        """No session setting changes what these forms mean."""
        if data_type.kind in MOMENTS:
            return self.moment(text, data_type)
        if data_type.kind is Kind.DURATION:
            return f"TO_DSINTERVAL({self.literal(re.sub(DURATION, ISO_DURATION, text))})"
        if data_type.kind is Kind.FLOAT and super().value(text, data_type) == text:
            return f"{text}d"
        if family(data_type) in NATIONAL and not text.isascii():
            # A statement's text passes through the database's own character set.
            units = re.findall("....", text.encode("utf-16-be").hex())
            return "UNISTR('" + "".join(f"\\{unit}" for unit in units) + "')"
        return super().value(text, data_type)

    def moment(self, utc: str, data_type: DataType) -> str:
        parts = _MOMENT.fullmatch(utc.strip())
        if parts is None:
            raise StepError(f"{utc!r} is not a date in YYYY-MM-DD form")
        day, hour, minute, second, fraction, zone, zone_minutes, is_bc = parts.groups("")
        spelled = f"{'-' * bool(is_bc)}{day} {hour or '00'}:{minute or '00'}:{second or '00'}{fraction[:10]}"
        literal = f"TIMESTAMP '{spelled}" + f" {zone or '+00'}:{zone_minutes or '00'}" * data_type.zoned + "'"
        # Beside a TIMESTAMP a DATE column would be converted, and its index go unused.
        return f"CAST({literal} AS DATE)" if data_type.native == "DATE" and not fraction.strip(".0") else literal

    def first(self, query: str) -> str:
        return f"{query} FETCH FIRST 1 ROWS ONLY"

    def is_empty(self, text: str) -> str:
        return "1 = 0"

    def create_index(self, table: TableName, index: Index, schema: Schema, name: str = "") -> str:
        return (
            f"CREATE {'UNIQUE ' * index.unique}INDEX {self.table(table.sibling(name))} "
            f"ON {self.table(table)} ({self.names(index.columns)})"
        )

    def subquery(self, query: str) -> str:
        return super().subquery(re.sub(r"\n[ \t]*/$", "", query.strip()))

    def as_lob(self, expression: str, data_type: DataType) -> str:
        forms = {"JSON": "JSON_SERIALIZE({} RETURNING CLOB)", "XMLTYPE": "XMLSERIALIZE(CONTENT {} AS CLOB)"}
        return forms.get(data_type.native, "{}").format(expression)

    def exact(self, expression: str, data_type: DataType) -> str:
        """COLLATE takes extended strings and COMPATIBLE 12.2. Elsewhere the session's binary order applies."""
        is_collated = self.extended and self.name_bytes == 128 and family(data_type).endswith(("CHAR", "CHAR2"))
        return f"{expression} COLLATE BINARY" if is_collated else expression

    def grouped(self, expression: str, data_type: DataType) -> str:
        """LOBs cannot be grouped, so each row stays apart."""
        return "ROWID" if is_large(data_type) else self.exact(expression, data_type)

    def groups(self, data_type: DataType) -> bool:
        return not is_large(data_type)

    def sorts(self, data_type: DataType) -> bool:
        return not is_large(data_type)

    def differs(self, left: str, right: str, data_type: DataType) -> str:
        equal = f"{self.exact(left, data_type)} = {self.exact(right, data_type)}"
        if is_large(data_type):
            equal = f"DBMS_LOB.COMPARE({self.as_lob(left, data_type)}, {self.as_lob(right, data_type)}) = 0"
        return f"CASE WHEN {equal} OR ({left} IS NULL AND {right} IS NULL) THEN 0 ELSE 1 END = 1"

    def same_key(self, left: str, right: str, data_type: DataType, *, nulls: bool) -> str:
        exact = super().same_key(left, right, data_type, nulls=nulls)
        if not nulls:
            return all_of(dict.fromkeys([f"{left} = {right}", exact]))
        # No join hashes on an OR, so a looser equality comes first.
        other = None if data_type.zoned else _STAND_INS.get(data_type.kind)
        return all_of([f"NVL({left}, {other}) = NVL({right}, {other})" if other else "", exact])

    def update_from(self, change: Update) -> str:
        # A column that ON names cannot be set, so the other conditions follow SET.
        return self.merge_update(replace(change, conditions=())) + where(change.conditions)


DIALECT = Oracle()
