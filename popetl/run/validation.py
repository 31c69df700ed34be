"""What is checked beyond each step's own keys: before any run, and by `validate`."""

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


def check_writers(context: RunContext, problems: Problems) -> None:
    for identity, writers in context.project.writers.items():
        definitions = [step for step in writers if step.source is None]
        for step in definitions:
            if _definition(step) != _definition(definitions[0]):
                problems.add(step.place, f"{step.target} is defined otherwise at {definitions[0].place}; keep one")
        loads = [step for step in writers if step.source]
        for at, step in enumerate(loads):
            earlier = [other for other in loads[:at] if step.target.where in ("", other.target.where)]
            if not earlier:
                continue
            cure = None
            if step.landing and step.landing.identity == identity:
                cure = "give this one a landing table of its own"
            elif step.merge and step.merge.delete_missing:
                cure = 'with "delete_missing", give each a target where'
            elif not (context.append or step.append or step.merge or step.inc):
                cure = 'give this one "mode": "append", or give each a target where'
            elif context.full_refresh and not step.merge and all(other.merge for other in earlier):
                cure = "for --full-refresh, list this one first"
            if cure:
                clash = f"this step would replace the rows that the one at {earlier[0].place} puts in {step.target}"
                problems.add(step.place, f"{clash}; {cure}")


def _definition(step: MappingStep) -> object:
    return step.entries, step.primary_key, step.indexes, step.seq


def check_steps(steps: Sequence[Step], context: RunContext, problems: Problems) -> None:
    for step in steps:
        if isinstance(step, MappingStep):
            for endpoint in filter(None, (step.source, step.target)):
                with problems.at(step.place):
                    where = with_params(endpoint, context.params).where
                    if where and endpoint.connection.type in ("file", "python"):
                        from popetl.transforms.expressions import names_in

                        names_in(where)
        elif isinstance(step, PythonStep):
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
