"""A target read back, with none of the guesses that help with other people's files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from popetl.connectors.base import Connector, FilteringSource, Source
from popetl.connectors.file.options import file_options
from popetl.dialects.file import TEXT_FILE
from popetl.model import types
from popetl.model.endpoints import Endpoint
from popetl.model.errors import StepError
from popetl.model.modes import Span
from popetl.model.schema import Column, Schema, match_name
from popetl.model.types import MOMENTS, NUMBERS, DataType, Kind
from popetl.steps.structure import NoRows


class ReadBack:
    def __init__(self, connector: Connector, endpoint: Endpoint, *, keeps_rows: bool) -> None:
        """With `keeps_rows`, a file may have been begun by another program."""
        self._file = None
        options = {**endpoint.options, "flatten": False} if endpoint.options.get("flatten") else endpoint.options
        if endpoint.connection.type == "file":
            self._file = file = file_options(endpoint.object, options)
            own = {"delimiter": file.delimiter or ",", "skip_rows": 0}
            options = {**options, "empty_rows": "keep", **({} if keeps_rows else own)}
        try:
            self._source = connector.source(replace(endpoint, options=options))
        except StepError as error:
            raise type(error)(str(error).replace(f"the source {endpoint}", f"the target {endpoint}")) from None

    @property
    def is_json(self) -> bool:
        return self._file is not None and self._file.format.startswith("json")

    def structure(self) -> Schema:
        """Of a file. Where no row names a column, it may have any."""
        schema = self._source.schema()
        return Schema((), is_open=True) if self.is_json or not schema.columns else schema

    def columns(self, stored: Sequence[Column]) -> dict[str, Column]:
        """What to read for each, by its name. One that no document has is left out."""
        self._source.expect({column.name: column.type for column in stored}, TEXT_FILE, keeps_rows=False)
        known = self._source.schema().names
        found = {column: name for column in stored if (name := match_name(column.name, known)) is not None}
        schema = self._source.settle({name: self._hint(column.type) for column, name in found.items()})
        return {
            # Unless it is told, a JSON file takes the quotes off a document that is one string.
            column.name: replace(schema[name], type=types.JSON)
            if self.is_json and column.type.kind is Kind.JSON
            else schema[name]
            for column, name in found.items()
        }

    def _hint(self, stored: DataType) -> DataType:
        file = self._file
        if file is None:
            return stored
        has_own_spelling = (stored.kind in NUMBERS and file.decimal == ",") or (
            stored.kind in MOMENTS and file.date_format
        )
        return stored if has_own_spelling and file.format == "csv" else types.TEXT

    def any_column(self) -> list[Column]:
        return list(self._source.schema().columns[:1])

    @property
    def escapes_formulas(self) -> bool:
        return self._file is not None and self._file.format == "csv" and self._file.escape_formulas

    def rows(self, spans: Sequence[Span]) -> Source:
        source = self._source
        if not source.schema().columns:
            return NoRows(source.schema())
        for span in spans:
            assert isinstance(source, FilteringSource)
            source = source.within(span)
        return source

    def close(self) -> None:
        self._source.close()
