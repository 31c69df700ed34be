"""Every type of each database, with values at its ends, spelled as text."""

from dataclasses import dataclass

TEXTS = [
    "",
    " ",
    "NULL",
    "\\N",
    "a\tb\nc\r\nd\\e\"f'g,;",
    "\\.",
    "\ufeffx",
    "価格 😀 é",
    "  padded  ",
    "007",
    "=1+1",
    "_x0041_x0042_<&",
]
BYTES = ["\\x" + bytes(range(256)).hex(), "\\x", "\\x00", "\\x5c4e"]
DOUBLES = ["0", "0.1", "-1.7976931348623157e308", "2.2250738585072014e-308", "5e-324", "0.30000000000000004"]
REALS = ["0", "1.1", "16777216", "3.4028234e38", "-1.1754944e-38"]
DATES = ["0001-01-01", "0007-03-01", "2024-02-29", "9999-12-31"]
MOMENTS = ["0001-01-01 00:00:00", "2024-03-10 02:30:00", "1969-12-31 23:59:59.999999", "9999-12-31 23:59:59.999999"]
DOCUMENTS = ['{"n": 9007199254740993, "a": [1, null]}', "null", '"text"', "[]", "12", '{"k": "\\u00e9\\n"}']
WIDE = "12345678901234567890.123456789012345678"
UUID = "00112233-4455-6677-8899-aabbccddeeff"


@dataclass
class Case:
    spelling: str
    # How its values are compared.
    family: str
    values: list
    # The targets that cannot hold them, and must say so.
    refused_by: str = ""


def _integers(spelling, bits, signed=True):
    low = -(1 << bits - 1) * signed
    return Case(spelling, "number", [str(low), "0", "2", str(low + (1 << bits) - 1)])


CASES = {
    "postgres": [
        Case("boolean", "boolean", ["true", "false"]),
        *map(_integers, ("smallint", "integer", "bigint"), (16, 32, 64)),
        _integers("oid", 32, signed=False),
        Case("numeric(38,18)", "number", [WIDE, f"-{WIDE}", "0.000000000000000001", "0"]),
        Case("numeric(15,2)", "number", ["9999999999999.99", "-0.01", "10000", "0.1"]),
        Case("numeric(100,20)", "number", ["9" * 80 + "." + "9" * 20, "1"]),
        Case("numeric", "number", ["1" + "0" * 200, "0." + "0" * 200 + "1", "1.50"]),
        Case("numeric", "text", ["NaN", "Infinity", "-Infinity"]),
        Case("numeric(10,2)", "text", ["NaN"], "sqlite mysql parquet"),
        Case("money", "number", ["92233720368547758.07", "-0.01"]),
        Case("real", "real", REALS),
        Case("double precision", "double", DOUBLES),
        Case("double precision", "double", ["Infinity", "-Infinity"], "mysql"),
        Case("double precision", "double", ["NaN"], "mysql sqlite"),
        *(Case(spelling, "text", TEXTS) for spelling in ("text", "varchar(30)", "varchar")),
        Case("char(4)", "text", ["ab  ", "abcd", "    "]),
        Case("name", "text", ["pg_class"]),
        Case("bytea", "binary", BYTES),
        Case("date", "moment", DATES),
        Case("date", "text", ["infinity", "-infinity", "0044-03-15 BC", "10000-01-01"], "mysql parquet"),
        Case("timestamp", "moment", MOMENTS),
        Case("timestamp", "text", ["infinity", "294276-12-31 23:59:59.999999"], "mysql parquet"),
        Case("timestamp(0)", "moment", ["2026-01-01 10:00:01"]),
        Case(
            "timestamptz", "moment", ["2024-11-03 01:30:00-04:00", "0001-01-01 00:00:00+00:00", MOMENTS[3] + "+00:00"]
        ),
        Case("timestamptz", "text", ["infinity", "-infinity"], "mysql parquet"),
        Case("time", "clock", ["00:00:00", "23:59:59.999999"]),
        Case("time", "clock", ["24:00:00"], "parquet"),
        Case("timetz", "text", ["10:00:00+05:30"]),
        Case("interval", "text", ["1 year 2 mons -3 days +04:05:06.789", "00:00:00"]),
        Case("uuid", "text", [UUID]),
        *(Case(spelling, "json", DOCUMENTS) for spelling in ("json", "jsonb")),
        Case("xml", "text", ["<a b='1'>x</a>"]),
        Case("inet", "text", ["192.0.2.1/24", "2001:db8::1"]),
        Case("bit(3)", "text", ["001"]),
        Case("varbit", "text", ["0010"]),
        Case("integer[]", "text", ["{{1,2},{3,NULL}}", "{}"]),
        Case("varchar(5)[]", "text", ['{"a b",NULL,"NULL"}']),
        Case("point", "text", ["(1.5,0.1)"]),
        Case("int4range", "text", ["[1,5)", "empty"]),
        Case("tsvector", "text", ["'a':1 'b':2"]),
    ],
    "mysql": [
        *(
            _integers(name + " unsigned" * (not signed), bits, signed)
            for name, bits in {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}.items()
            for signed in (True, False)
        ),
        Case("tinyint(1)", "number", ["0", "1", "2", "-128"]),
        Case("int(5) zerofill", "number", ["42"]),
        Case("bit(1)", "number", ["0", "1"]),
        _integers("bit(64)", 64, signed=False),
        Case("year", "number", ["1901", "2155"]),
        Case("decimal(65,0)", "number", ["9" * 65, "-" + "9" * 65]),
        Case("decimal(38,18)", "number", [WIDE, "0"]),
        Case("decimal(65,30)", "number", ["9" * 35 + "." + "9" * 30]),
        Case("float", "real", REALS),
        Case("double", "double", DOUBLES),
        *(Case(spelling, "text", TEXTS) for spelling in ("varchar(30)", "tinytext", "text", "mediumtext", "longtext")),
        Case("longtext", "text", ["é" * 40_000, "y" * 70_000, "x" * 250, "x" * 251], "xlsx"),
        Case("varchar(5)", "text", ["a\0b"], "postgres"),
        Case("varchar(5) CHARACTER SET latin1", "text", ["é€ÿ"]),
        Case("char(4)", "text", ["ab", "", " abc"]),
        Case("enum('a','it''s','')", "text", ["a", "it's", ""]),
        Case("set('x','y')", "text", ["x,y", ""]),
        *(Case(spelling, "binary", BYTES) for spelling in ("varbinary(256)", "blob", "longblob")),
        Case("binary(2)", "binary", ["\\x0000", "\\xff20"]),
        Case("date", "moment", DATES),
        *(Case("date", "text", [day], "all") for day in ("0000-00-00", "2024-00-15")),
        Case("datetime(6)", "moment", MOMENTS),
        Case("datetime", "text", ["0000-00-00 00:00:00"], "all"),
        Case("timestamp(6) NULL", "moment", ["1970-01-01 00:00:01+00:00", "2038-01-19 03:14:07.999999+00:00"]),
        Case("time(6)", "clock", ["-838:59:59", "838:59:59", "00:00:00.000001", "-00:00:01"]),
        Case("json", "json", DOCUMENTS),
    ],
    "sqlite": [
        Case("BOOLEAN", "boolean", ["1", "0"]),
        _integers("INTEGER", 64),
        _integers("SMALLINT", 64),
        Case("NUMERIC(10,2)", "number", ["99999999.99", "-0.01", "5"]),
        Case("NUMERIC(10,2)", "number", ["0.125"], "all"),
        Case("NUMERIC", "number", ["9223372036854775807", "0.1", "1e300"]),
        Case("REAL", "double", DOUBLES),
        *(Case(spelling, "text", TEXTS) for spelling in ("TEXT", "VARCHAR(30)", "")),
        Case("TEXT", "text", ["a\0b"], "postgres"),
        Case("VARCHAR(2)", "text", ["abc"], "all"),
        Case("INTEGER", "text", ["abc"], "all"),
        Case("BLOB", "binary", BYTES),
        Case("DATE", "moment", DATES),
        Case("DATE", "text", ["2024-02-30"], "all"),
        Case("DATETIME", "moment", [*MOMENTS, "2026-01-01T10:00:00", "2026-01-01"]),
        Case("DATETIME", "moment", ["2026-01-01 10:00:00.1234567"], "all"),
        Case("TIME", "clock", ["00:00:00", "23:59:59.999999"]),
    ],
}
