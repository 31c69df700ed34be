"""What each command does with each kind of step. The engine is imported only once a step needs it."""

from __future__ import annotations

from functools import partial

from popetl.model.results import StepResult
from popetl.model.wording import counted
from popetl.run.scheduler import Action
from popetl.spec.staged import StagingStep
from popetl.spec.steps import MappingStep, PythonStep, ScriptStep, Step
from popetl.steps.context import RunContext

# What `popetl rejects` can do.
_REVIEWS = ("show", "retry", "discard")


def action_for(command: str, step: Step, context: RunContext) -> Action | None:
    if isinstance(step, StagingStep):
        from popetl.run.staging import staging_action

        return staging_action(command, step, context, _ordinary_action)
    return _ordinary_action(command, step, context)


def _ordinary_action(command: str, step: Step, context: RunContext) -> Action | None:
    if command == "verify":
        return partial(_verify, step, context) if isinstance(step, MappingStep) and step.source else None
    if command in _REVIEWS:
        return partial(_review, command, step, context) if isinstance(step, MappingStep) and step.source else None
    if isinstance(step, ScriptStep) and command != "map":
        return partial(_script, step, context)
    if isinstance(step, PythonStep) and command != "map":
        from popetl.run.scripting import python_script

        return partial(python_script, step, context)
    if isinstance(step, MappingStep) and (step.source or command != "load"):
        return partial(_mapping, command, step, context)
    return None


def _verify(step: MappingStep, context: RunContext, result: StepResult) -> None:
    from popetl.steps.verify.verifying import verify_step

    verify_step(step, context, result)


def _review(command: str, step: MappingStep, context: RunContext, result: StepResult) -> None:
    from popetl.steps.rejects import reviewing

    {"show": reviewing.show, "retry": reviewing.retry, "discard": reviewing.discard}[command](step, context, result)


def _script(step: ScriptStep, context: RunContext, result: StepResult) -> None:
    from popetl.steps.execsp.running import run_script, show_script

    if context.dry_run:
        show_script(step, context, result)
        return
    run_script(step, context, result)
    context.say(f"{step.name}: done")


def _mapping(command: str, step: MappingStep, context: RunContext, result: StepResult) -> None:
    if command != "load":
        from popetl.steps.mapper.mapping import map_step

        map_step(step, context, result, then_loads=command == "run")
    if command != "map" and step.source:
        from popetl.steps.loader.retrying import load_step

        for target in step.written:
            context.unmade.pop(target.identity, None)
        load_step(step, context, result)
        counts = {
            "inserted": result.rows_inserted,
            "updated": result.rows_updated,
            "deleted": result.rows_deleted,
            "rejected": result.rows_rejected,
        }
        changes = [f"{count:,} {what}" for what, count in counts.items() if count] or ["nothing changed"]
        position = f"; position {result.position}" if result.position else ""
        context.say(f"{step.final}: {counted(result.rows_read, 'row')} read, {', '.join(changes)}{position}")
