"""Gives scripts, and the methods of Project that they share, their desk."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

from popetl.model.errors import ConfigError
from popetl.model.results import StepResult, StepStatus
from popetl.run.ledger import last_results, step_keys
from popetl.spec.steps import PythonStep, Step
from popetl.steps.context import RunContext
from popetl.steps.scripting.desk import Desk
from popetl.steps.scripting.models import Models
from popetl.steps.scripting.running import run_python


def python_script(step: PythonStep, context: RunContext, result: StepResult) -> None:
    if context.dry_run:
        context.say(f"-- {step.script.name} (Python)")
        return
    run_python(step, context, partial(open_desk, context, step, result))
    context.say(f"{step.name}: done")


def open_desk(context: RunContext, script: PythonStep | None, tally: StepResult) -> Desk:
    project = context.read_mappings() if context.read_mappings else context.project

    @cache
    def recorded() -> dict[Step, StepStatus]:
        try:
            last = last_results(project.settings.state_dir)
        except ConfigError as error:  # nothing depends on the ledger
            context.warn(tally, str(error))
            return {}
        return {step: last[key] for step, key in step_keys(project.steps).items() if key in last}

    models = Models(project, lambda step: context.results.get(step) or recorded().get(step))
    return Desk(replace(context, project=project), models, script, tally)
