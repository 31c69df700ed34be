from __future__ import annotations

from collections.abc import Iterable

from popetl.classic.settings import configured_project
from popetl.connectors import dialect_of
from popetl.dialects.base import Dialect
from popetl.model.errors import ConfigError
from popetl.model.results import RunResult
from popetl.model.types import Kind
from popetl.run.planning import Names


def loadJson(sourceList: Names = None, destList: Names = None) -> RunResult:
    return configured_project().map(sources=sourceList, targets=destList)


def sourceToTargetDataTypes(srcType: str, trgType: str, srcColumns: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    source, target = _dialect(srcType), _dialect(trgType)
    converted = []
    for name, spelling in srcColumns:
        written = source.synonyms.get(str(spelling).lower(), str(spelling))
        try:
            data_type = source.declared(written)
        except ValueError as error:
            data_type = source.read(written)
            if data_type.kind in (Kind.OTHER, Kind.UNKNOWN):
                raise ConfigError(f"the column {name!r}: {error}") from None
        converted.append((name, str(target.choose(data_type))))
    return converted


def _dialect(written: str) -> Dialect:
    try:
        return dialect_of(written.rstrip("0123456789"))
    except ValueError as error:
        raise ConfigError(f"the system {written!r}: {error}") from None
