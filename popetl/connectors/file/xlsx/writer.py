"""Writes a workbook of one sheet. A value that a cell would round is written as text, and text is never a formula."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import quoteattr
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import BATCH_BYTES
from popetl.connectors.file.options import FileOptions
from popetl.connectors.file.reading import File
from popetl.connectors.file.writers import FileWriter
from popetl.connectors.file.xlsx.workbook import opened
from popetl.model.errors import Misfit, StepError, in_column
from popetl.model.schema import Column
from popetl.model.types import NUMBERS, DataType, Kind
from popetl.values.arrow import require
from popetl.values.text import joined_bytes, matches, to_text

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 1_048_576, 16_384, 32_767
_MOST_DIGITS = 15
_SPECS = "http://schemas.openxmlformats.org"
_MAIN, _LINKS = f"{_SPECS}/spreadsheetml/2006/main", f"{_SPECS}/officeDocument/2006/relationships"
_SHEET = "xl/worksheets/sheet1.xml"
_WIDE_ENOUGH_FOR_DATES = '<sheetFormatPr defaultColWidth="19" defaultRowHeight="15"/>'
# A sheet that still starts so has not been saved by another program.
_START = f'<worksheet xmlns="{_MAIN}"><!--popetl-->{_WIDE_ENOUGH_FOR_DATES}<sheetData>'.encode()
_END = b"</sheetData></worksheet>"
_DATE_STYLE, _MOMENT_STYLE = 1, 2
_DAYS_BEFORE_1970 = 25_569
# Spreadsheets disagree on earlier days, and keep no more than milliseconds.
_FITTING_MOMENT = r"(?:190[1-9]|19[1-9]\d|[2-9]\d{3})-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d{3}0*)?)?"
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {
    chr(code): f"_x{code:04X}_" for code in (*range(32), 0xFFFE, 0xFFFF) if chr(code) not in "\t\n"
}


def require_own(file: File) -> None:
    """Writing a workbook anew must not lose its other sheets."""
    with opened(file) as book:
        if book.sheet_count > 1 or (file.options.sheet and file.options.sheet not in book.sheets):
            raise StepError(f"{file.name} has other sheets, which writing it would lose; name a new file")


class XlsxWriter(FileWriter):
    def __init__(self, path: Path, options: FileOptions, columns: Sequence[Column], kept: File | None) -> None:
        if len(columns) > _MOST_COLUMNS:
            raise StepError(f"a sheet takes {_MOST_COLUMNS:,} columns at most; write CSV or Parquet")
        self._columns = columns
        self._rows = 0
        sheet = options.sheet or "Sheet1"
        if kept:
            with opened(kept) as book:
                sheet = book.sheet()
        self._archive = ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1)
        for name, text in _parts(sheet).items():
            self._archive.writestr(name, f'<?xml version="1.0" encoding="UTF-8"?>{text}')
        self._sheet = self._archive.open(_SHEET, "w")
        try:
            if kept:
                self._copy(kept)
            else:
                self._sheet.write(_START)
            if options.header and not self._rows:
                self._put([_text_cells(pa.array([column.name])) for column in columns])
        except BaseException:
            self.close()
            raise

    def _copy(self, kept: File) -> None:
        with opened(kept) as book, book.archive.open(book.sheets[book.sheet()]) as old:
            held = old.read(len(_START))
            if held != _START:
                raise StepError(
                    f"{kept.name} was saved by another program, whose work adding to it would lose; name a new file"
                )
            while more := old.read(BATCH_BYTES):
                done, end, held = (held + more).rpartition(b"</row>")
                self._sheet.write(done + end)
                self._rows += done.count(b"<row>")
            self._sheet.write(held.removesuffix(_END))

    def write(self, data: pa.RecordBatch) -> None:
        cells = []
        for array, column in zip(data, self._columns, strict=True):
            with in_column(column.name):
                cells.append(_cells(array, column.type).fill_null("<c/>"))
        self._put(cells)

    def _put(self, cells: list[pa.Array]) -> None:
        if self._rows + len(cells[0]) > _MOST_ROWS:
            raise Misfit(_MOST_ROWS - self._rows, f"is past the {_MOST_ROWS:,} rows of a sheet; write CSV or Parquet")
        self._rows += len(cells[0])
        self._sheet.write(joined_bytes(_joined("<row>", *cells, "</row>")))

    def finish(self) -> None:
        self._sheet.write(_END)

    def close(self) -> None:
        try:
            self._sheet.close()
        except RuntimeError:
            raise OSError("its sheet is larger than 2 GiB; write CSV or Parquet") from None
        finally:
            self._archive.close()


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _cells(array: pa.Array, data_type: DataType) -> pa.Array:
    text = to_text(array)
    if data_type.kind is Kind.BOOLEAN:
        return pc.if_else(array, '<c t="b"><v>1</v></c>', '<c t="b"><v>0</v></c>')
    if data_type.kind in NUMBERS:
        fits = matches(text, r"-?\d{1,20}(?:\.\d{1,40})?(?:e[+-]\d\d?)?")
        # A cell holds a double, which keeps any float, and 15 digits of another number.
        if data_type.kind is not Kind.FLOAT and _longest(text) > _MOST_DIGITS:
            digits = pc.replace_substring_regex(text, r"^[-0.]+|\.|[0.]*(?:e.*)?$", "")
            fits = pc.and_(fits, pc.less_equal(pc.binary_length(digits), _MOST_DIGITS))
        return _or_text(fits, _joined("<c><v>", text, "</v></c>"), text)
    if data_type.kind in (Kind.DATE, Kind.TIMESTAMP):
        fits = matches(text, _FITTING_MOMENT)
        short = pc.binary_replace_slice(pc.if_else(fits, text, None), 23, 99, "")
        ticks = short.cast(pa.timestamp("ms")).view(pa.int64()).cast(pa.float64())
        days = pc.add(pc.divide(ticks, 86_400_000), _DAYS_BEFORE_1970).cast(pa.string())
        style = _DATE_STYLE if data_type.kind is Kind.DATE else _MOMENT_STYLE
        return _or_text(fits, _joined(f'<c s="{style}"><v>', days, "</v></c>"), text)
    return _text_cells(text)


def _longest(text: pa.Array) -> int:
    """In bytes."""
    return pc.max(pc.binary_length(text)).as_py() or 0


def _or_text(fits: pa.Array, cells: pa.Array, text: pa.Array) -> pa.Array:
    return pc.if_else(fits, cells, _text_cells(text)) if fits.false_count else cells


def _text_cells(text: pa.Array) -> pa.Array:
    if _longest(text) > _MOST_CHARACTERS:
        # A character past the first plane counts twice.
        length = pc.add(pc.utf8_length(text), pc.count_substring_regex(text, r"[\x{10000}-\x{10FFFF}]"))
        too_long = f"is longer than the {_MOST_CHARACTERS:,} characters of a cell"
        require(pc.less_equal(length, _MOST_CHARACTERS), too_long)
    held = joined_bytes(text).to_pybytes()
    if b"_x" in held:
        text = pc.replace_substring_regex(text, r"_(x[0-9A-Fa-f]{4})", r"_x005F_\1")
    for character, escape in _ESCAPES.items():
        if character.encode() in held:
            text = pc.replace_substring(text, character, escape)
    return _joined('<c t="inlineStr"><is><t xml:space="preserve">', text, "</t></is></c>")


def _parts(sheet: str) -> dict[str, str]:
    def links(**targets: str) -> str:
        listed = (
            f'<Relationship Id="{kind}" Type="{_LINKS}/{kind}" Target="{path}"/>' for kind, path in targets.items()
        )
        return f'<Relationships xmlns="{_SPECS}/package/2006/relationships">{"".join(listed)}</Relationships>'

    kinds = {"xl/workbook.xml": "sheet.main", _SHEET: "worksheet", "xl/styles.xml": "styles"}
    media = "application/vnd.openxmlformats"
    overrides = (
        f'<Override PartName="/{path}" ContentType="{media}-officedocument.spreadsheetml.{kind}+xml"/>'
        for path, kind in kinds.items()
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SPECS}/package/2006/content-types">'
        f'<Default Extension="rels" ContentType="{media}-package.relationships+xml"/>{"".join(overrides)}</Types>',
        "_rels/.rels": links(officeDocument="xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": links(worksheet="worksheets/sheet1.xml", styles="styles.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_LINKS}"><sheets>'
        f'<sheet name={quoteattr(sheet)} sheetId="1" r:id="worksheet"/></sheets></workbook>',
        "xl/styles.xml": f'<styleSheet xmlns="{_MAIN}"><numFmts count="2">'
        '<numFmt numFmtId="164" formatCode="yyyy-mm-dd"/><numFmt numFmtId="165" formatCode="yyyy-mm-dd hh:mm:ss"/>'
        '</numFmts><fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>'
        '<fills count="1"><fill><patternFill patternType="none"/></fill></fills><borders count="1"><border/></borders>'
        '<cellStyleXfs count="1"><xf/></cellStyleXfs><cellXfs count="3"><xf numFmtId="0"/>'
        '<xf numFmtId="164" applyNumberFormat="1"/><xf numFmtId="165" applyNumberFormat="1"/></cellXfs>'
        '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
    }
