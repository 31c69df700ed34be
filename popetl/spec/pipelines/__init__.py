"""A mapping file that is an object: a pipeline."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from popetl.spec import checking
from popetl.spec.checking import Problems, aliases
from popetl.spec.document import Object, plain
from popetl.spec.pipelines.chain import Chain
from popetl.spec.pipelines.draft import spelled
from popetl.spec.schedules import read_schedule
from popetl.spec.steps import MappingFile, Pipeline, Settings

FILE_KEYS = aliases("name", "description", "frequency", "load_time", "emr_cluster_config", "steps", "$schema")


def read_pipeline(file: str, written: Object, settings: Settings, problems: Problems) -> MappingFile:
    members = problems.keys(written, FILE_KEYS)
    given = {key: member.value for key, member in members.items()}
    fields: dict[str, Any] = {"name": Path(file).stem}
    for key, member in members.items():
        with problems.at(member.place):
            if key in ("name", "description"):
                fields[key] = checking.text(spelled(member.value), f'"{key}"')
            elif key == "emr_cluster_config":
                fields["most_workers"] = _most_workers(member.value)
    if timing := members.get("frequency") or members.get("load_time"):
        with problems.at(timing.place):
            fields["schedule"] = read_schedule(given.get("frequency"), given.get("load_time"))
    if not isinstance(given.get("steps"), list):
        problems.add(members.get("steps", written).place, '"steps" must be a list of steps')
        return MappingFile(file, ())
    pipeline = Pipeline(**fields)
    return MappingFile(file, (tuple(Chain(file, pipeline, settings, problems).steps(given["steps"])),), pipeline)


def _most_workers(config: Any) -> int | None:
    if not isinstance(config, Object):
        raise ValueError('"emr_cluster_config" must be an object, such as {"num_instances": 2}')
    given = {key.strip().lower(): value for key, value in plain(config).items()}.get("num_instances")
    # With no core instance, EMR works on its master.
    return None if given is None else max(checking.count(given, '"num_instances"'), 1)
