"""The JSON Schema of a project's files, by which editors complete and check them. A test holds it to the readers."""

from __future__ import annotations

from popetl.spec.editors import mappings, pipelines, settings
from popetl.spec.editors.shapes import Shape, defined, finished, has


def json_schema() -> Shape:
    schema: Shape = finished(
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "popetl",
            "description": "A mapping file, a pipeline, or the settings in popetl.json.",
            "type": ["array", "object"],
            "if": {"type": "array"},
            "then": defined("steps"),
            "else": {
                "if": has(" ".join(pipelines.FILE)),
                "then": defined("pipeline"),
                "else": defined("settings"),
            },
            "definitions": mappings.DEFINITIONS | pipelines.DEFINITIONS | settings.DEFINITIONS,
        }
    )
    return schema
