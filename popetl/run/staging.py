"""What each command does with the steps of a pipeline that stage files."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from popetl.model.results import StepResult
from popetl.model.wording import counted
from popetl.run.scheduler import Action
from popetl.spec.staged import FilesExtract, ProgramStep, RowsExtract, StagedLoad, StagingStep, StreamingStep
from popetl.spec.steps import Step
from popetl.steps.context import RunContext

# What a command does with a mapping.
Ordinary = Callable[[str, Step, RunContext], Action | None]


def staging_action(command: str, step: StagingStep, context: RunContext, ordinary: Ordinary) -> Action | None:
    if not isinstance(step, StagedLoad):
        return partial(_stage, step, context) if command in ("load", "run") else None
    if command == "map" and not step.types_its_columns:
        return None
    # Unless the step names its columns, the table decides, and is never altered.
    action = ordinary("load" if command == "run" and not step.names_its_columns else command, step, context)
    if action and command in ("map", "load", "run", "verify"):
        return partial(_load, command, step, context, action)
    return action


def _stage(step: StagingStep, context: RunContext, result: StepResult) -> None:
    from popetl.steps.staging.folders import make_output

    make_output(step, context)
    if isinstance(step, FilesExtract):
        from popetl.steps.staging.fetching import fetch

        fetch(step, context)
    elif isinstance(step, ProgramStep):
        from popetl.steps.staging.transforming import run_program

        run_program(step, context)
    elif isinstance(step, StreamingStep):
        from popetl.steps.staging.streaming import run_streaming

        run_streaming(step, context, result)
    elif isinstance(step, RowsExtract):
        from popetl.steps.loader.retrying import load_step

        load_step(step, context, result)
        context.say(f"{step.name}: staged {counted(result.rows_written, 'row')}")


def _load(command: str, step: StagedLoad, context: RunContext, action: Action, result: StepResult) -> None:
    from popetl.steps.staging.columns import expect_fields, name_fields

    if command == "verify":
        (feeder,) = step.feeders
        if not isinstance(feeder, FilesExtract | RowsExtract):
            context.warn(result, f"not compared, as its rows come from {feeder.name}, and verify runs no program")
            return
        _restage(feeder, context)
    if command == "map":
        expect_fields(step, context)
    else:
        name_fields(step, context, result)
    action(result)


def _restage(extract: StagingStep, context: RunContext) -> None:
    """`verify` runs side by side the loads that may share an extract."""
    with context.turn_at(extract.area):
        try:
            if not extract.output.exists():
                _stage(extract, replace(context, listeners=[]), StepResult(extract.name))
        except BaseException:
            shutil.rmtree(extract.output, ignore_errors=True)
            raise
