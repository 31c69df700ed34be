"""`transform`: one program, between two folders."""

from __future__ import annotations

import logging
import shutil

from popetl.model.errors import StepError
from popetl.spec.programs import INPUT, OUTPUT
from popetl.spec.staged import ProgramStep
from popetl.steps.context import RunContext
from popetl.steps.staging.children import Site, supervised
from popetl.steps.staging.folders import say_staged, work_folder

log = logging.getLogger("popetl")


def run_program(step: ProgramStep, context: RunContext) -> None:
    def copy(source: str, target: str) -> None:
        context.require_running()
        shutil.copyfile(source, target)

    # It may open a database file that an idle session holds.
    context.close_idle_sessions()
    for name in step.subfolders:
        (step.output / name).mkdir(parents=True, exist_ok=True)
    with work_folder(step, "input") as inputs, supervised(Site.of(context)) as children:
        # It may move or edit its input, which a later step may read too.
        for given in step.inputs:
            shutil.copytree(step.area / given.folder, inputs / given.shown_as, copy_function=copy, dirs_exist_ok=True)
        folders = {INPUT: str(inputs), OUTPUT: str(step.output)}
        child = children.start(step.program.label, step.program.words(folders), folders)
        child.wait()
        if said := child.last_words():
            log.debug("%s: its output ends:%s", step.name, context.redacted(said))
    _require_files(step)
    say_staged(step, context)


def _require_files(step: ProgramStep) -> None:
    """The next step would pass over a dead link, and could meet a file twice through a link to a folder."""
    for folder in (step.output / name for name in ("", *step.subfolders)):
        if not folder.is_dir():
            raise StepError(f"{step.program.label} has removed {OUTPUT / folder.relative_to(step.output)}; leave it")
    for path in step.output.rglob("*"):
        if not path.is_file() and (path.is_symlink() or not path.is_dir()):
            name = OUTPUT / path.relative_to(step.output)
            raise StepError(f"{name} is a pipe, or links to a folder or to the step's input; leave a copy there")
