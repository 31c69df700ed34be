"""Reads JSON Lines and JSON arrays. Numbers keep their digits, and nested values their text."""

from __future__ import annotations

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import methodcaller

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import ROW_BYTES, TOO_LONG, Batch, Unread
from popetl.connectors.file.blocks import Block, Flaw
from popetl.connectors.file.reading import BOM, File, Part, Reader, is_text, shown
from popetl.model import types
from popetl.model.errors import StepError
from popetl.model.jsontext import cure_at, is_too_deep
from popetl.model.limits import JSON_TOO_DEEP, MOST_JSON_DEPTH
from popetl.model.schema import Column
from popetl.model.types import DataType, Kind
from popetl.values.text import joined_bytes

Record = dict[str, msgspec.Raw]
_RECORDS = msgspec.json.Decoder(Record)
# Small, as each object becomes a dictionary.
_BLOCK_BYTES = 1 << 20
_MOST_FIELDS = 5_000
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_LINE = re.compile(rb"[^\n]+")
_NOT_AN_OBJECT = "is not a JSON object, as each row must be"


class JsonReader(Reader):
    sparse = True

    def __init__(self, file: File) -> None:
        self.file = file
        self._rows = 0
        # The first characters of each field's values, which tell their JSON types.
        self._openings: dict[str, set[str]] = {}
        # Once every row has proved sound, later passes need not look for repeated keys.
        self._is_sound, is_sound = False, True
        for records, _, unread in self._records((0, None)):
            is_sound &= not unread
            self._rows += len(records)
            for name in dict.fromkeys(chain.from_iterable(records)):
                if len(self._openings) > _MOST_FIELDS:
                    raise StepError(f"{file.name} has more than the {_MOST_FIELDS:,} fields that a file may have")
                first = pc.unique(pc.binary_slice(_raw(records, name), 0, 1)).cast(pa.string())
                self._openings.setdefault(name, set()).update(first.to_pylist())
        self._is_sound = is_sound
        self.columns = tuple(Column(name, types.UNKNOWN) for name in self._openings)

    def openings(self, name: str) -> set[str]:
        return self._openings.get(name, set()) - {"n"}

    def rows(self) -> int:
        return self._rows

    def parts(self, count: int) -> Sequence[Part]:
        return self.file.line_ranges(0, count if self.file.options.format == "jsonl" else 1)

    def batches(self, columns: Sequence[Column], part: Part) -> Iterator[Batch]:
        for records, locate, unread in self._records(part):
            arrays = [_values(_raw(records, column.name), column.type) for column in columns]
            yield Batch(pa.record_batch(arrays, [column.name for column in columns]), locate, unread=unread)

    def _records(self, part: Part) -> Iterator[tuple[list[Record], Callable[[int], str], tuple[Unread, ...]]]:
        if self.file.options.format == "json":
            for lines, texts in elements(self.file):
                rows = [text.encode(errors="surrogateescape") for text in texts]
                records, reasons = self._decoded(rows, b"".join(rows))
                locate = partial(_listed_line, self.file.name, lines)
                unread = self.file.set_aside(Unread(locate(at), why, shown(rows[at])) for at, why in reasons.items())
                kept = [line for at, line in enumerate(lines) if at not in reasons] if reasons else lines
                yield records, partial(_listed_line, self.file.name, kept), unread
            return
        for offset, text in self._line_blocks(part):
            offset, text = offset + len(BOM) * text.startswith(BOM), text.removeprefix(BOM)
            # Files that were joined keep their marks. Spaces keep the offsets.
            text = text if text.isascii() else text.replace(b"\n" + BOM, b"\n   ")
            records, reasons = self._decoded(list(filter(bytes.strip, text.split(b"\n"))), text)
            spans = list(_filled_lines(text, 0, len(text))) if reasons else []
            flaws = [Flaw(*spans[at], reason) for at, reason in reasons.items()]
            block = Block(self.file, offset, text, _filled_lines, flaws, len(records))
            yield records, block, block.unread()

    def _decoded(self, rows: list[bytes], joined: bytes) -> tuple[list[Record], dict[int, str]]:
        """The rows that can be read, and why each other one cannot, by its place."""
        with suppress(msgspec.DecodeError, RecursionError):
            records = list(map(_RECORDS.decode, rows))
            if self._is_sound or (is_text(joined) and _colons(records) == joined.count(b":") and _are_shallow(rows)):
                return records, {}
        reasons = {at: reason for at, row in enumerate(rows) if (reason := self._reason(row))}
        return [_RECORDS.decode(row) for at, row in enumerate(rows) if at not in reasons], reasons

    def _reason(self, row: bytes) -> str | None:
        if not is_text(row) or b"\0" in row[:4]:
            return self.file.wrong_encoding
        if is_too_deep(row):
            return JSON_TOO_DEEP
        try:
            if _colons([_RECORDS.decode(row)]) == row.count(b":"):
                return None
            pairs = json.loads(row, object_pairs_hook=list, parse_int=len, parse_float=len)
        except msgspec.ValidationError:
            is_array = self.file.options.format == "jsonl" and row.lstrip().startswith(b"[")
            return _NOT_AN_OBJECT + '; if the file is one array, set "format" to "json"' * is_array
        except msgspec.DecodeError as error:
            return f"is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}; {_line_cure(row)}"
        ((key, copies),) = Counter(key for key, _ in pairs).most_common(1)
        return f"has the key {key!r:.80} twice; keep one" if copies > 1 else None

    def _line_blocks(self, part: Part) -> Iterator[tuple[int, bytes]]:
        offset, end = part
        with self.file.text(offset) as stream:
            lines = io.BufferedReader(stream)
            while block := lines.read(_BLOCK_BYTES if end is None else min(_BLOCK_BYTES, end - offset)):
                last = block.rfind(b"\n") + 1
                room = ROW_BYTES - (len(block) - last)
                rest = lines.readline(room + 1) if last < len(block) else b""
                if len(rest) > room:
                    raise self.file.problem(offset + last, TOO_LONG)
                block += rest
                yield offset, block
                offset += len(block)


def _filled_lines(text: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    return (line.span() for line in _LINE.finditer(text, start, end) if line[0].strip())


def _are_shallow(rows: list[bytes]) -> bool:
    return max(map(len, rows), default=0) <= 2 * MOST_JSON_DEPTH or not any(map(is_too_deep, rows))


def _line_cure(row: bytes) -> str:
    text = row.decode().strip(" \t\r")
    if text == "{":
        return 'if objects span several lines, set "format" to "json"'
    try:
        json.loads(text, parse_int=len, parse_float=len)
    except json.JSONDecodeError as error:
        is_next = error.msg == "Extra data" and text[error.pos] == "{"
        return 'end each object with a line feed, or set "format" to "json"' if is_next else cure_at(text, error.pos)
    return cure_at("NaN", 0) if re.search("NaN|Infinity", text) else "mend its escapes"


def _colons(records: list[Record]) -> int:
    """Fewer than were written if a key came twice, as its first value is then gone."""
    values = b"".join(chain.from_iterable(map(dict.values, records)))
    return sum(map(len, records)) + "".join(chain.from_iterable(records)).count(":") + values.count(b":")


def elements(file: File) -> Iterator[tuple[list[int], list[str]]]:
    """The lines and texts of an array's elements, or of objects that follow one another, in blocks."""
    scan = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode
    # What may come next: the start, a row, a separator, or the end.
    expected, in_array, text, line = "start", False, "", 1
    with file.text() as stream:
        characters = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
        while True:
            more = characters.read(max(_BLOCK_BYTES, min(len(text), ROW_BYTES + 1 - len(text))))
            text += more
            lines, texts, position, counted = [], [], 0, 0
            while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
                line, counted, mark = line + text.count("\n", counted, position), position, text[position]
                if (expected, mark) in (("start", "["), ("separator", ",")):
                    expected, in_array, position = "row", True, position + 1
                elif mark == "]" and in_array:
                    expected, in_array, position = "end", False, position + 1
                elif expected in ("separator", "end") or (mark != "{" and not (in_array and file.sets_aside)):
                    what = _unexpected(file, text, position, wants_a_row=expected in ("start", "row"))
                    raise StepError(f"line {line} of {file.name} {what}")
                elif end := _element_end(scan, text, position, bool(more), file.name, line):
                    lines.append(line)
                    texts.append(text[position:end])
                    expected, position = "separator" if in_array else "row", end
                else:
                    break
            line, text = line + text.count("\n", counted, position), text[position:]
            if texts:
                yield lines, texts
            if not more:
                break
    if in_array:
        raise StepError(f"{file.name} ends before its closing ]; it may have been cut short")


def _unexpected(file: File, text: str, position: int, *, wants_a_row: bool) -> str:
    mark = text[position]
    if mark == "\0" or not is_text(mark.encode(errors="surrogatepass")):
        return file.wrong_encoding
    if wants_a_row and re.match(r'[-"\[\w]', mark):
        return _NOT_AN_OBJECT
    return f"has an unexpected {mark!r}; {cure_at(text, position)}"


def _element_end(
    scan: Callable[[str, int], tuple[object, int]],
    text: str,
    start: int,
    has_more: bool,
    name: str,
    line: int,
) -> int | None:
    try:
        end = scan(text, start)[1]
        # A number may go on in the next block.
        return None if has_more and text[start] != "{" and len(text) - end < 16 else end
    except RecursionError:
        raise StepError(f"line {line} of {name} {JSON_TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        if len(text) - start > ROW_BYTES:
            raise StepError(f"line {line} of {name} {TOO_LONG}") from None
        if has_more and (len(text) - error.pos < 16 or error.msg.startswith("Unterminated")):
            return None
        line += text.count("\n", start, error.pos)
        what, cure = error.msg.removesuffix(" at"), cure_at(text, error.pos)
        raise StepError(f"line {line} of {name} is not valid JSON: {what}; {cure}") from None


def _listed_line(name: str, lines: list[int], row: int) -> str:
    return f"line {lines[row]} of {name}"


def _raw(records: list[Record], name: str) -> pa.Array:
    return pa.array(list(map(bytes, map(methodcaller("get", name, b"null"), records))), pa.binary())


def _values(raw: pa.Array, data_type: DataType) -> pa.Array:
    """Strings without their quotes, unless the column is JSON; all else as it is written."""
    text = raw.view(pa.string())
    text = pc.if_else(pc.equal(text, "null"), None, text)
    is_string = pc.starts_with(text, '"').fill_null(False)
    if data_type.kind is Kind.JSON or not is_string.true_count:
        return text
    listed = joined_bytes(pc.binary_join_element_wise(",", text.filter(is_string), ""))[1:].to_pybytes()
    return pc.replace_with_mask(text, is_string, pa.array(msgspec.json.decode(b"[%b]" % listed), pa.string()))
