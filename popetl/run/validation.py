"""What `validate` checks beyond the files themselves."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from popetl.connectors import connector_for
from popetl.model.endpoints import Connection
from popetl.model.errors import StepError
from popetl.model.results import StepResult
from popetl.spec.checking import Problems
from popetl.spec.steps import MappingStep, PythonStep, ScriptStep, Step
from popetl.steps.context import RunContext
from popetl.steps.endpoints import with_params


def check_sql(steps: Sequence[Step], context: RunContext, problems: Problems) -> None:
    for step in steps:
        if isinstance(step, MappingStep):
            for endpoint in filter(None, (step.source, step.target)):
                with problems.at(step.place):
                    where = with_params(endpoint, context.params).where
                    if where and endpoint.connection.type in ("file", "python"):
                        from popetl.transforms.expressions import names_in

                        names_in(where)


def check_syntax(steps: Sequence[Step], problems: Problems) -> None:
    for step in steps:
        if isinstance(step, PythonStep):
            from popetl.steps.scripting.running import check_python

            with problems.at(step.place):
                check_python(step)


def check_scripts(steps: Sequence[Step], context: RunContext, problems: Problems) -> None:
    from popetl.steps.execsp.running import check_script

    for step in steps:
        if isinstance(step, ScriptStep):
            with problems.at(step.place):
                check_script(step, context)


def validated(steps: Sequence[Step], context: RunContext, *, connect: bool) -> list[StepResult]:
    failures: dict[Connection, str | None] = {}
    results = []
    for step in steps:
        used = step.connections if connect else []
        failures |= {connection: _failure(connection, context) for connection in used if connection not in failures}
        error = next(filter(None, (failures[connection] for connection in used)), None)
        results.append(StepResult(step.name, "error" if error else "success", error=error))
    return results


def _failure(connection: Connection, context: RunContext) -> str | None:
    try:
        with closing(connector_for(connection)) as connector:
            connector.check()
    except StepError as error:
        return context.redacted(str(error))
    return None
