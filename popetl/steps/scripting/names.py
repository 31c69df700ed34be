"""The functions that a script finds, which are also methods of Project. Arrow is imported only once one is called."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from popetl.model.errors import ConfigError

if TYPE_CHECKING:
    from popetl.model.results import RunResult
    from popetl.steps.scripting.facts import Model, Source

Mode = Literal["append", "overwrite"]
Types = Mapping[str, Any] | None


class ScriptNames(ABC):
    """Reads give a pandas DataFrame, or with `arrow` an Arrow table. Writes take either."""

    @abstractmethod
    def _ask(self, request: str, *arguments: Any) -> Any:
        """Calls that method of a Desk."""

    def ref(self, file: str | None = None, model: str | None = None, *, arrow: bool = False) -> Any:
        """The rows of a mapping's target: `ref(model)`, or `ref(file, model)` with a mapping file's stem."""
        return self._rows(arrow, "ref", *((file, None) if model is None else (model, file)))

    def source(self, connection: str, table: str, *, arrow: bool = False) -> Any:
        """The rows of any table, view, collection or file."""
        return self._rows(arrow, "source", connection, table)

    def execute_sql(self, sql: str, connection: str | None = None, *, arrow: bool = False) -> Any:
        """The rows of a query. Other SQL runs as one script, and gives none."""
        return self._rows(arrow, "execute_sql", sql, connection)

    def list_models(self) -> list[Model]:
        """Each mapping, with its last status and checks."""
        return list(self._ask("list_models"))

    def list_sources(self) -> list[Source]:
        """Each table or file that a mapping reads, with the last status and checks of its loads."""
        return list(self._ask("list_sources"))

    def write_to_source(
        self, df: Any, connection: str, table: str, mode: Mode = "append", dtype: Types = None
    ) -> RunResult:
        """Loads the rows into any table, collection or file."""
        return self._write(df, mode, dtype, "write_to_source", connection, table)

    def write_to_model(
        self, df: Any, model: str | None = None, mode: Mode = "overwrite", dtype: Types = None
    ) -> RunResult:
        """Loads the rows into a mapping's target: by default, that of the mapping whose script this is."""
        return self._write(df, mode, dtype, "write_to_model", model)

    def _rows(self, arrow: bool, request: str, *arguments: Any) -> Any:
        if arrow:
            return self._ask(request, *arguments)
        from popetl.usercode.frames import require_pandas, to_pandas

        require_pandas()
        return to_pandas(self._ask(request, *arguments))

    def _write(self, df: Any, mode: Mode, dtype: Types, request: str, *arguments: Any) -> RunResult:
        from popetl.usercode.frames import to_arrow

        if mode not in ("append", "overwrite"):
            raise ConfigError(f'mode must be "append" or "overwrite", not {mode!r}')
        if not isinstance(dtype, Mapping | None):
            raise ConfigError('dtype must give columns their types, as {"total": "decimal(12,2)"} does')
        try:
            rows, types = to_arrow(df), {str(name): _spelling(given) for name, given in (dtype or {}).items()}
        except ValueError as error:
            raise ConfigError(f"cannot write the rows: {error}") from None
        result: RunResult = self._ask(request, rows, mode == "append", types, *arguments)
        return result


def _spelling(given: Any) -> str:
    """Of a type's name or SQLAlchemy's type. What SQLAlchemy prints lacks the zone, the sign and a second's digits."""
    if isinstance(given, str):
        return str.__str__(given)
    if not hasattr(given, "coerce_compared_value"):
        raise ValueError(f'dtype takes SQLAlchemy\'s types, or names such as "varchar(20)", not {given!r}')
    given = given() if isinstance(given, type) else given
    families = {cls.__name__ for cls in type(given).__mro__}
    if families & {"DateTime", "Time"}:
        digits = next((n for n in (getattr(given, key, None) for key in ("precision", "fsp")) if n is not None), 6)
        return f"{'time' if 'Time' in families else 'timestamptz' if given.timezone else 'dt'}({digits})"
    if "Float" in families and "REAL" not in families:
        return "double" if (given.precision or 53) > 24 or "Double" in families else "float4"
    return "uuid" if "Uuid" in families else str(given) + " unsigned" * bool(getattr(given, "unsigned", False))
