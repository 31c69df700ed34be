"""A mapping file that is an object, and its steps that have a type."""

from __future__ import annotations

from popetl.spec.editors.mappings import COMMON, LOADING, SQL
from popetl.spec.editors.settings import FILE_OPTIONS, SCHEMA
from popetl.spec.editors.shapes import (
    ANY_TEXT,
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    Shape,
    about,
    any_case,
    choice,
    defined,
    either,
    has,
    has_value,
    keys,
    listing,
    named,
    one_or_more,
)
from popetl.spec.schedules import FREQUENCIES, LOAD_TIME

_TYPE = "type step_type"
# YAML takes a name of digits for a number.
_NAME = either(TEXT, {"type": ["integer"]})
_WORD = either(ANY_TEXT, NUMBER, FLAG)
_ARGUMENT = either(_WORD, named(_WORD))
_WAREHOUSE = {"connection": about('The name of a connection; by default "redshift".', TEXT)}
_TABLE = {"schema": about("The table's schema.", _NAME), "table": about("The table.", _NAME)}
_INPUT = {
    "input_node": about(
        "An earlier step or output, or {that: subfolder}; by default the previous step's files.",
        either(_NAME, named(_NAME)),
    )
}


def _kind(description: str, own: dict[str, Shape], *required: str) -> Shape:
    shared = {
        _TYPE: defined("typed", "properties", "type"),
        **COMMON,
        "name": about("For input_node, depends_on and --target.", _NAME),
        "description": about("A note; popetl ignores it.", {}),
    }
    return about(description, keys(shared | own, *required))


_KINDS = {
    "extract-local": _kind("Stages local files.", {"path": about("A file, a folder or a glob.", _NAME)}, "path"),
    "extract-s3": _kind(
        "Stages files from S3.",
        {
            "uri file_uri directory_uri": about("An object, a folder or a glob.", TEXT, "s3://bucket/key"),
            "connection": about("The connection whose keys are used; by default one on this bucket.", TEXT),
        },
        "uri file_uri directory_uri",
    ),
    "extract-rds": _kind(
        "Stages the rows of a query or a table.",
        {
            "host_name connection": about("The name of a connection.", TEXT),
            "database": about("Another database than the connection's.", _NAME),
            "sql": SQL,
            **_TABLE,
        },
        "host_name connection",
        "sql table",
    ),
    "extract-redshift": _kind("Stages rows of the warehouse.", {**_WAREHOUSE, "sql": SQL, **_TABLE}, "sql table"),
    "load-redshift": _kind(
        "Loads the staged files into a table. It also takes a mapping's keys for columns, modes, checks and hooks.",
        {
            **_WAREHOUSE,
            **_TABLE,
            **_INPUT,
            "escaped": about("A backslash in the files escapes; by default so if they come from extracted rows.", FLAG),
            "insert_mode": about(
                "Replace, which is the default; append; or merge on the primary key.",
                choice("truncate", "append", "overwrite_existing"),
            ),
            "max_errors": about("Set aside up to this many bad rows.", COUNT),
            **{key: FILE_OPTIONS[key] for key in ("encoding", "decimal", "thousands", "date_format")},
            **{group: defined("step", "properties", group.split()[0]) for group in LOADING},
        },
        "table",
    ),
    "sql-command": _kind(
        "Runs SQL.",
        {**_WAREHOUSE, "command": about("The SQL.", TEXT), "script": about("A file or a folder of SQL.", TEXT)},
        "command script",
    ),
    "transform": _kind(
        "Runs a program, with INPUT1_STAGING_DIR and OUTPUT1_STAGING_DIR set.",
        {
            "command": about("A line for the shell.", TEXT),
            "script": about("The program's file.", TEXT),
            "script_arguments": about("Its arguments; an object gives --key=value.", one_or_more(_ARGUMENT)),
            **_INPUT,
            "output output_node": about("Subfolders of its output, which later steps can name.", one_or_more(_NAME)),
        },
        "command script",
    ),
    "emr-streaming": _kind(
        "Maps, sorts and reduces lines, as Hadoop streaming does.",
        {
            "mapper": about("A script or a command that turns lines into keys and values.", TEXT),
            "reducer": about("A script or a command that takes them, sorted by key.", ANY_TEXT),
            **_INPUT,
        },
        "mapper",
    ),
}
_FREQUENCY = [{"enum": list(FREQUENCIES)}, {"pattern": any_case(FREQUENCIES)}, {"pattern": r"^\s*(\S+\s+){4}\S+\s*$"}]
FILE = {
    "name": about("For status and --target; by default the file's. Its schedule is stored under it.", _NAME),
    "description": about("What it does.", _NAME),
    "frequency": about(
        "How often run --due runs it: one-time, hourly, daily, or a cron expression in UTC.",
        {**TEXT, "anyOf": _FREQUENCY},
        "30 2 * * 1-5",
    ),
    "load_time": about("When it is due: HH:MM, in UTC.", {**TEXT, "pattern": f"^{LOAD_TIME}$"}, "01:00"),
    "emr_cluster_config": about(
        "Only num_instances counts, which caps the workers.",
        keys({"num_instances": about("The most workers that it may use.", COUNT)}, is_open=True),
    ),
    "steps": about("They run one after another.", listing(defined("pipeline_step"))),
}
DEFINITIONS = {
    "pipeline": about("Steps in sequence, which may have a schedule.", keys(FILE | SCHEMA, "steps")),
    "pipeline_step": {
        "if": {"type": "array"},
        "then": {"items": defined("pipeline_step")},
        "else": {
            "allOf": [defined("typed")],
            "if": has(_TYPE),
            "then": {"allOf": [{"if": has_value(_TYPE, kind), "then": defined(kind)} for kind in _KINDS]},
            "else": defined("step"),
        },
    },
    "typed": keys({_TYPE: about("What the step does; an ordinary step has no type.", choice(*_KINDS))}, is_open=True),
    **_KINDS,
}
