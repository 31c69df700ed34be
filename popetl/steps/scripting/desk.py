"""Does what a script, or a method of Project, asks for. Rows come and go as Arrow tables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from popetl.connectors import system_of
from popetl.connectors.filelock import explaining_a_full_disk
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import ConfigError, Locked, StepError
from popetl.model.results import RunResult, StepResult
from popetl.model.schema import Schema
from popetl.spec import checking
from popetl.spec.checking import Problems
from popetl.spec.endpoints import EndpointReader
from popetl.spec.scripts import require_sql
from popetl.spec.steps import MappingStep, PythonStep, ScriptItem, ScriptStep
from popetl.steps.context import RunContext
from popetl.steps.endpoints import opened_source
from popetl.steps.scripting.facts import CurrentModel, Model, Source
from popetl.steps.scripting.models import Models

if TYPE_CHECKING:
    import pyarrow as pa

    from popetl.connectors.base import Connector
    from popetl.connectors.base import Source as Rows

_Types = Mapping[str, str]


class Desk:
    def __init__(self, context: RunContext, models: Models, script: PythonStep | None, tally: StepResult) -> None:
        """`tally` counts the rows and keeps the warnings."""
        params = context.params_for(script.script) if script else context.params
        # The run's flags are about its mappings. A script says itself whether it appends.
        self._context = replace(
            context, given_params=params, append=False, full_refresh=False, resume=False, cluster=None, listeners=[]
        )
        self._models = models
        self._own_model = script.model if script else None
        self._own_connection = script.connection if script else None
        self._tally = tally
        self._endpoints = EndpointReader("", context.settings, Problems())

    def answer(self, request: str, *arguments: Any) -> Any:
        """Raises PopetlError, with no password in it."""
        try:
            self._context.require_running()
            with explaining_a_full_disk():
                return getattr(self, request)(*arguments)
        except ValueError as error:
            raise ConfigError(self._context.redacted(str(error))) from None
        except StepError as error:
            raise (Locked if isinstance(error, Locked) else StepError)(self._context.redacted(str(error))) from None

    def current_model(self) -> CurrentModel | None:
        if (step := self._own_model) is None:
            return None
        structure: Schema | None = None
        with self._connected(step.target.connection) as connector:
            if step.target.connection.type != "file":
                structure = connector.target(step.final).describe()
            else:
                with suppress(StepError), self._read_back(step, connector) as source:  # there may be no file yet
                    structure = source.schema()
        return self._models.current(step, structure)

    def list_models(self) -> list[Model]:
        return self._models.listed()

    def list_sources(self) -> list[Source]:
        return self._models.sources()

    def ref(self, name: str, file: str | None) -> pa.Table:
        step = self._models.find(name, file)
        with self._connected(step.target.connection) as connector, self._read_back(step, connector) as source:
            return self._read(step.final, connector, source)

    def source(self, connection: str, table: str) -> pa.Table:
        endpoint = self._endpoint("source", connection, table)
        # A file is read as its mapping reads it.
        known = (step.source for step in self._context.project.steps if isinstance(step, MappingStep) and step.source)
        options = next((other.options for other in known if other.identity == endpoint.identity), endpoint.options)
        return self._read_endpoint(replace(endpoint, options=options))

    def execute_sql(self, sql: str, connection: str | None) -> pa.Table:
        import pyarrow as pa

        from popetl.sqltext.lexer import lexicon_of
        from popetl.steps.execsp.running import run_script
        from popetl.steps.scripting.sql import filled, is_query

        named = [] if connection is None else [self._endpoints.connection(connection)]

        def table_for(function: str, names: tuple[str, ...]) -> str:
            endpoint = self._models.find(*names[::-1]).final if function == "ref" else self._endpoint("source", *names)
            named.append(endpoint.connection)
            return self._quoted(endpoint)

        sql = filled(checking.text(sql, "the SQL"), table_for)
        chosen = self._one_of(named)
        if is_query(sql, lexicon_of(chosen.type)):
            return self._read_endpoint(Endpoint(chosen, query=sql))
        result, item = StepResult("execute_sql"), ScriptItem("execute_sql", text=sql)
        with self._turn(chosen):
            run_script(ScriptStep(name=item.name, connection=chosen, script=item, owner=""), self._context, result)
        self._tally.rows_written += result.rows_written
        return pa.table({})

    def write_to_source(self, rows: pa.Table, append: bool, types: _Types, name: str, table: str) -> RunResult:
        return self._write(rows, append, types, table, self._endpoint("target", name, table))

    def write_to_model(self, rows: pa.Table, append: bool, types: _Types, name: str | None) -> RunResult:
        model = self._own_model if name is None else self._models.find(name)
        if model is None:
            raise ValueError('name the model, as in write_to_model(df, "orders"); only "before" and "after" have one')
        return self._write(rows, append, types, model.name, model.final)

    def _endpoint(self, key: str, connection: str, table: str) -> Endpoint:
        endpoint = self._endpoints.endpoint(key, [connection, table])
        if endpoint.connection.problem:
            raise ValueError(endpoint.connection.problem)
        return endpoint

    def _one_of(self, named: list[Connection]) -> Connection:
        """The one that the call names, else the script's own, else the project's only one that runs SQL."""
        others = [self._endpoints.connection(name) for name in self._context.settings.connections]
        able = [c for c in (self._own_connection, *others) if c and _runs_sql(c)]
        chosen = named or (able[:1] if self._own_connection in able else able)
        if len({connection.address for connection in chosen}) != 1:
            names = ", ".join(dict.fromkeys(repr(connection.name) for connection in chosen))
            if named:
                raise ValueError(f"SQL runs on one connection, and this names {names}; read each with ref or source")
            raise ValueError(f'name the connection, as in execute_sql(sql, "dw"); those with SQL: {names or "none"}')
        require_sql(chosen[0])
        return chosen[0]

    def _quoted(self, endpoint: Endpoint) -> str:
        from popetl.connectors.sql.connector import SqlConnector

        require_sql(endpoint.connection)
        with self._connected(endpoint.connection) as connector:
            if isinstance(connector, SqlConnector):
                return connector.dialect.table(connector.catalog.resolve(endpoint.object))
            return connector.lexicon().quoted(endpoint.object)

    @contextmanager
    def _turn(self, connection: Connection, table: object = None) -> Iterator[None]:
        """Scripts that run side by side take turns at a table that they write, and at a database in a file."""
        is_exclusive = system_of(connection.type).is_exclusive
        key = connection.address if is_exclusive else table
        with self._context.turn_at(key) if key else nullcontext():
            try:
                yield
            finally:
                # A session left open would lock the script out of that file, and may time out while it computes.
                self._context.close_idle_sessions()

    @contextmanager
    def _connected(self, connection: Connection) -> Iterator[Connector]:
        with self._turn(connection), self._context.connected(connection) as connector:
            yield connector

    @contextmanager
    def _read_back(self, step: MappingStep, connector: Connector) -> Iterator[Rows]:
        from popetl.steps.readback import ReadBack

        with closing(ReadBack(connector, replace(step.final, where=""), keeps_rows=step.accumulates)) as stored:
            yield stored.rows(())

    def _read_endpoint(self, endpoint: Endpoint) -> pa.Table:
        with self._turn(endpoint.connection), opened_source(endpoint, self._context) as (connector, source):
            return self._read(endpoint, connector, source)

    def _read(self, endpoint: Endpoint, connector: Connector, source: Rows) -> pa.Table:
        from popetl.steps.scripting.reading import read_all

        rows, warnings = read_all(str(endpoint), connector, source, self._context)
        for warning in warnings:
            self._context.warn(self._tally, warning)
        self._tally.rows_read += len(rows)
        return rows

    def _write(self, rows: pa.Table, append: bool, types: _Types, name: str, target: Endpoint) -> RunResult:
        from popetl.steps.scripting.writing import write_all

        with self._turn(target.connection, target.identity):
            result = write_all(rows, name, target, self._context, append=append, types=types)
        self._tally.rows_written += result.rows_written
        self._tally.rows_inserted += result.rows_inserted
        self._tally.rows_deleted += result.rows_deleted
        self._tally.warnings += result.warnings
        return RunResult([result])


def _runs_sql(connection: Connection) -> bool:
    """One that cannot be used may, for all that is known."""
    return not connection.type or system_of(connection.type).runs_sql
