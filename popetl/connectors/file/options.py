"""How a file is written: what its name says, and the options of its connection and step."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import PurePath
from typing import Any

from popetl.connectors.file.formats import Format, format_named, format_names
from popetl.model.schema import suggest

_ALIASES = {**dict.fromkeys(("tsv", "tab", "psv", "txt"), "csv"), "ndjson": "jsonl", "pq": "parquet", "xlsm": "xlsx"}
_COMPRESSIONS = {"gz": "gzip", "zst": "zstd", "bz2": "bz2"}
_DELIMITERS = {"tsv": "\t", "tab": "\t", "psv": "|"}
_UNREAD = ("xls", "ods", "zip", "avro", "orc", "xml")


@dataclass(frozen=True)
class FileOptions:
    format: str = "csv"
    compression: str | None = None
    # None: found in the file when reading, and a comma when writing.
    delimiter: str | None = None
    quote: str = '"'
    header: bool = True
    encoding: str = "utf-8"
    skip_rows: int | None = None
    null: tuple[str, ...] = ()
    decimal: str = ""
    thousands: str = ""
    date_format: str = ""
    empty_rows: str = "skip"
    escape_formulas: bool = False
    sheet: str = ""
    # The delimiter was given with a space after it.
    is_spaced: bool = False
    # One that no name gives, and that only popetl itself can ask for.
    own_kind: Format | None = None

    @property
    def kind(self) -> Format:
        return self.own_kind or format_named(self.format)

    @property
    def is_positional(self) -> bool:
        return self.kind.has_header and not self.header


OPTIONS = tuple(
    field.name for field in fields(FileOptions) if field.name not in ("compression", "is_spaced", "own_kind")
)
# They say how a folder on S3 is reached.
S3_OPTIONS = ("endpoint", "region", "access_key", "secret_key", "session_token")


def file_options(name: str, given: Mapping[str, Any]) -> FileOptions:
    """Raises ValueError, with the cure."""
    extensions = PurePath(name.lower()).name.split(".")[1:]
    compression = _COMPRESSIONS.get(extensions[-1]) if extensions else None
    extension = "".join(extensions[: -1 if compression else None][-1:])
    _check_s3(given)
    chosen = {key: _checked(key, value) for key, value in given.items() if value is not None and key not in S3_OPTIONS}
    kind = chosen.pop("format", extension)
    formats = {own: own for own in format_names()} | _ALIASES
    if kind in _UNREAD and kind not in formats:
        raise ValueError(f"{kind} files are not supported; save {name} as CSV")
    if "format" in given and kind not in formats:
        raise ValueError(f"unknown format {kind!r}; {suggest(kind, formats)}")
    if kind in _DELIMITERS:
        chosen.setdefault("delimiter", _DELIMITERS[kind])
    if len(chosen.get("delimiter", "")) == 2:
        chosen |= {"delimiter": chosen["delimiter"][0], "is_spaced": True}
    options = FileOptions(formats.get(kind, "csv"), compression, **chosen)
    if compression and options.kind.compresses_itself:
        raise ValueError(f"{options.format} compresses itself; drop .{extensions[-1]} from {name}")
    if options.thousands and options.thousands == options.decimal:
        raise ValueError('"decimal" and "thousands" must differ')
    if options.delimiter == options.quote:
        raise ValueError('"delimiter" and "quote" must differ')
    return options


def leaves_format_open(pattern: str) -> bool:
    """The files that data/* finds may be of any format."""
    return bool(re.search(rf"[*?\]][^.]*(\.({'|'.join(_COMPRESSIONS)}))?$", pattern))


def _check_s3(given: Mapping[str, Any]) -> None:
    """No message repeats a value, which may be a secret."""
    for key in S3_OPTIONS:
        if not isinstance(given.get(key), str | None):
            raise ValueError(f'"{key}" must be text')
    if given.get("endpoint") and not re.fullmatch(r"(https?://)?[\w.:\[\]-]+(/[\w./-]*)?", given["endpoint"]):
        raise ValueError('"endpoint" must be an address with no keys in it, such as https://store.example:9000')


def _checked(key: str, value: Any) -> Any:
    def require(valid: object, what: str) -> None:
        if not valid:
            raise ValueError(f'"{key}" must be {what}, not {value!r}')

    if isinstance(value, Format):
        return value
    if key not in OPTIONS:
        raise ValueError(f"unknown file option {key!r}; {suggest(key, OPTIONS + S3_OPTIONS)}")
    if key in ("header", "escape_formulas"):
        require(isinstance(value, bool), "true or false")
        return value
    if key == "skip_rows":
        require(type(value) is int and value >= 0, "a number of lines")
        return value
    if key == "null":
        markers = value if isinstance(value, list) else [value]
        require(all(isinstance(marker, str) for marker in markers), "text, or a list of texts")
        return tuple(markers)
    require(isinstance(value, str), "text")
    match key:
        case "delimiter" if len(value) == 2 and value[0] in ",;|" and value[1] == " ":
            pass
        case "delimiter" | "quote":
            value = {"\\t": "\t", "tab": "\t"}.get(value.lower(), value)
            is_one = len(value.encode()) == 1 and value not in "\r\n\0"
            require(is_one or (key == "quote" and not value), "one ASCII character")
        case "decimal":
            require(value in (".", ","), '"." or ","')
        case "thousands":
            require(
                value in ("", ".", ",", " ", "'", "_", "\u00a0", "\u202f"),
                "a point, comma, space or apostrophe",
            )
        case "empty_rows":
            require(value in ("skip", "keep"), '"skip" or "keep"')
        case "sheet":
            require(len(value) < 32 and not set(value) & set("[]:*?/\\"), "up to 31 characters, with none of []:*?/\\")
        case "format":
            return value.lower()
        case "date_format":
            from popetl.values.formats import date_pattern

            date_pattern(value)
        case "encoding":
            try:
                return codecs.lookup(io.TextIOWrapper(io.BytesIO(), value).encoding).name
            except (LookupError, ValueError):
                require(False, 'the name of an encoding, such as "utf-8", "cp1252" or "utf-16"')
    return value
