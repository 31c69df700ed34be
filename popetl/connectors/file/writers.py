"""Writes each format. With `kept`, the new file starts with that one's rows."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import BATCH_BYTES, Writer
from popetl.connectors.file.layout import find_layout
from popetl.connectors.file.options import FileOptions
from popetl.connectors.file.reading import File
from popetl.model.errors import Misfit, in_column
from popetl.model.schema import Column
from popetl.model.types import MOMENTS, NUMBERS, DataType, Kind
from popetl.values.arrow import arrow_type, require
from popetl.values.formats import directives, has_clock
from popetl.values.json import json_objects, json_values
from popetl.values.text import from_hex, joined_bytes, matches, no_formulas, to_text

_ROW_GROUP_BYTES = 32 << 20
# A column with more distinct values gains little from a dictionary, and building one is slow.
_DICTIONARY_BYTES = 64 << 10


class FileWriter(Writer):
    def finish(self) -> None:
        """Completes the file."""

    def close(self) -> None:
        raise NotImplementedError


class _TextWriter(FileWriter):
    def __init__(self, path: Path, options: FileOptions, columns: Sequence[Column]) -> None:
        self._options = options
        self._columns = columns
        self._stream = pa.output_stream(str(path), options.compression)
        self._encode = codecs.getincrementalencoder(options.encoding)().encode

    def _put(self, text: bytes | pa.Buffer) -> None:
        self._stream.write(text if self._options.encoding == "utf-8" else self._encode(str(text, "utf-8")))

    def _put_rows(self, rows: pa.Array) -> None:
        try:
            self._put(joined_bytes(rows))
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            row = pc.index(pc.match_substring(rows, character), True).as_py()
            raise Misfit(row, f"holds {character!r}, which {self._options.encoding} cannot write") from None

    def _copy(self, kept: File) -> None:
        decode, last = codecs.getincrementaldecoder("utf-8")().decode, b"\n"
        with kept.text() as stream:
            while block := stream.read(BATCH_BYTES):
                self._put(decode(block).encode())
                last = block[-1:]
        if last not in b"\r\n":
            self._put(b"\n")

    def close(self) -> None:
        self._stream.close()


class DelimitedWriter(_TextWriter):
    def __init__(self, path: Path, options: FileOptions, columns: Sequence[Column], kept: File | None) -> None:
        super().__init__(path, options, columns)
        layout = find_layout(kept) if kept else None
        self._delimiter = layout.syntax.delimiter if layout else options.delimiter or ","
        self._ending = self._delimiter * (layout.width - len(layout.names) if layout else 0) + "\n"
        if kept and layout:
            self._copy(kept)
        elif options.header:
            self._put_fields([self._text_field(pa.array([column.name])) for column in columns])

    def write(self, data: pa.RecordBatch) -> None:
        fields = []
        for array, column in zip(data, self._columns, strict=True):
            with in_column(column.name):
                fields.append(self._field(array, column.type))
        self._put_fields(fields)

    def _put_fields(self, fields: list[pa.Array]) -> None:
        fields[-1] = pc.binary_join_element_wise(fields[-1], self._ending, "")
        self._put_rows(pc.binary_join_element_wise(*fields, self._delimiter))

    def _field(self, array: pa.Array, data_type: DataType) -> pa.Array:
        options, text = self._options, to_text(array)
        if data_type.kind in MOMENTS and options.date_format and not pa.types.is_string(array.type):
            text = _formatted(array, text, options.date_format)
        elif data_type.kind in NUMBERS and options.decimal == ",":
            text = pc.replace_substring(text, ".", ",")
        field = self._text_field(text) if data_type.kind is Kind.TEXT else self._quoted(text)
        return field.fill_null(options.null[0] if options.null else "")

    def _text_field(self, text: pa.Array) -> pa.Array:
        if self._options.escape_formulas:
            text = no_formulas(text)
        return self._quoted(text)

    def _quoted(self, text: pa.Array) -> pa.Array:
        quote, held = self._options.quote, joined_bytes(text).to_pybytes()
        needed = pc.is_in(text, pa.array(["", *self._options.null]))
        for mark in filter(None, (self._delimiter, quote, "\r", "\n", "\ufeff")):
            if mark.encode() in held:
                needed = pc.or_(needed, pc.match_substring(text, mark))
        if not needed.true_count:
            return text
        if not quote:
            require(pc.invert(needed), 'cannot be written without quotes; remove the option "quote"')
        doubled = pc.replace_substring(text, quote, quote * 2)
        return pc.if_else(needed, pc.binary_join_element_wise(quote, doubled, quote, ""), text)


def _formatted(moments: pa.Array, iso: pa.Array, written: str) -> pa.Array:
    """A format without a time of day is followed by the value's own."""
    seconds = pc.floor_temporal(moments, unit="second") if pa.types.is_timestamp(moments.type) else moments
    seconds = seconds.cast(pa.timestamp("s")).view(pa.timestamp("s", "UTC" if "%z" in written else None))
    fraction = pc.ascii_rpad(pc.replace_substring_regex(iso, r"^[^.]*\.?(\d*).*", r"\1"), 6, "0")
    if has_clock(written) and "%f" not in written:
        require(matches(fraction, "0*"), 'has a fraction of a second; add .%f to "date_format"')
    parts = [
        fraction if part == "%f" else pc.strftime(seconds, part)
        for part in re.split("(%f)", directives(written))
        if part
    ]
    clock = [] if has_clock(written) else [pc.binary_replace_slice(iso, 0, 10, "")]
    return pc.binary_join_element_wise(*parts, *clock, "")


class JsonWriter(_TextWriter):
    def __init__(self, path: Path, options: FileOptions, columns: Sequence[Column], kept: File | None) -> None:
        super().__init__(path, options, columns)
        self._is_array = options.format == "json"
        self._is_started = False
        if kept and self._is_array:
            from popetl.connectors.file.jsonrows import elements

            for _, texts in elements(kept):
                self._put_objects(pa.array(texts))
        elif kept:
            self._copy(kept)

    def write(self, data: pa.RecordBatch) -> None:
        values = [json_values(array, column.type) for array, column in zip(data, self._columns, strict=True)]
        self._put_objects(json_objects([column.name for column in self._columns], values))

    def _put_objects(self, objects: pa.Array) -> None:
        if not self._is_array:
            self._put_rows(pc.binary_join_element_wise(objects, "\n", ""))
            return
        before = pa.array([",\n" if self._is_started else "[\n"])
        before = pa.concat_arrays([before, pa.repeat(",\n", len(objects) - 1)])
        self._put_rows(pc.binary_join_element_wise(before, objects, ""))
        self._is_started = True

    def finish(self) -> None:
        if self._is_array:
            self._put(b"\n]\n" if self._is_started else b"[]\n")


class ParquetWriter(FileWriter):
    def __init__(self, path: Path, options: FileOptions, columns: Sequence[Column], kept: File | None) -> None:
        from pyarrow import parquet

        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = 0
        with kept.location.open() if kept else nullcontext() as stored:
            old = parquet.ParquetFile(stored, pre_buffer=False, arrow_extensions_enabled=True) if kept else None
            self._schema = old.schema_arrow if old else pa.schema(map(parquet_field, columns))
            self._writer = parquet.ParquetWriter(
                path, self._schema, store_decimal_as_integer=True, dictionary_pagesize_limit=_DICTIONARY_BYTES
            )
            for data in old.iter_batches(4096, use_threads=False) if old else ():
                self._add(data)

    def write(self, data: pa.RecordBatch) -> None:
        arrays = [
            pa.ExtensionArray.from_storage(
                field.type, from_hex(pc.replace_substring(array, "-", "")).cast(pa.binary(16))
            )
            if isinstance(field.type, pa.UuidType)
            else array.cast(field.type)
            for array, field in zip(data, self._schema, strict=True)
        ]
        self._add(pa.record_batch(arrays, schema=self._schema))

    def _add(self, data: pa.RecordBatch) -> None:
        self._pending.append(data)
        self._pending_bytes += data.nbytes
        if self._pending_bytes >= _ROW_GROUP_BYTES:
            self.finish()

    def finish(self) -> None:
        if self._pending:
            self._writer.write_table(pa.Table.from_batches(self._pending))
        self._pending, self._pending_bytes = [], 0

    def close(self) -> None:
        self._writer.close()


def parquet_field(column: Column) -> pa.Field:
    logical = {Kind.UUID: pa.uuid(), Kind.JSON: pa.json_()}
    return pa.field(column.name, logical.get(column.type.kind, arrow_type(column.type)), column.nullable)


WriterClass = Callable[[Path, FileOptions, Sequence[Column], File | None], FileWriter]
