"""popetl.json, and the options that connections share with sources and targets."""

from __future__ import annotations

from popetl.connectors import built_in
from popetl.connectors.file.formats import format_names
from popetl.spec.editors.shapes import (
    ANY_TEXT,
    FLAG,
    NULL,
    NUMBER,
    TEXT,
    WHOLE,
    about,
    any_case,
    defined,
    either,
    has_value,
    keys,
    named,
    one_or_more,
    positions,
)

_VALUE = either(ANY_TEXT, NUMBER, FLAG, NULL)
PARAMS = named(one_or_more(_VALUE))
SCHEMA = {"$schema": about("This schema's path, for an editor. popetl ignores it.", ANY_TEXT, "./.schema.json")}

_ONE_READING = "by default it is found, where only one reading is possible."
FILE_OPTIONS = {
    "format": about("The files' format; by default their extension's.", TEXT, *format_names()),
    "delimiter": about(
        "The character between fields; by default it is found among the examples, and a comma is written. "
        "With a space after it, the spaces that start each field are dropped when reading.",
        ANY_TEXT,
        *",;\t|",
    ),
    "quote": about('The character around a field; by default ". Empty where quotes mean nothing.', ANY_TEXT),
    "header": about("The first row names the columns; by default true.", FLAG),
    "encoding": about("Any of Python's; by default UTF-8, with or without a BOM.", TEXT, "cp1252", "utf-16"),
    "skip_rows": about(
        "The lines above the header. By default a plain title is passed over, with a warning.",
        {"type": ["integer"], "minimum": 0},
    ),
    "null": about(
        'The text that stands for NULL, or a list of such. Unquoted empty is always NULL, and "" is empty text.',
        one_or_more(ANY_TEXT),
        "\\N",
    ),
    "decimal": about(f"The decimal mark; {_ONE_READING}", TEXT, ".", ","),
    "thousands": about(f"The mark between thousands, when reading; {_ONE_READING}", ANY_TEXT, ",", ".", " "),
    "date_format": about(f"How dates are written, as for to_date(); {_ONE_READING}", ANY_TEXT, "%d/%m/%Y"),
    "empty_rows": about(
        "Skip a row of empty fields with a warning, which is the default, or keep it as NULLs.", TEXT, "skip", "keep"
    ),
    "escape_formulas": about("Write ' before delimited text that a spreadsheet would run; by default false.", FLAG),
    "sheet": about(
        "A workbook's sheet, by name; by default the first that shows, with a warning if there are more.", ANY_TEXT
    ),
}
_S3_OPTIONS = {
    "endpoint": about("S3: the address of a store other than Amazon's.", ANY_TEXT),
    "region": about("S3: the bucket's region.", ANY_TEXT),
    "access_key": about("S3: the key's id; by default the usual AWS sources give it.", ANY_TEXT),
    "secret_key": about("S3: the key's secret. Write it as ${NAME}.", ANY_TEXT),
    "session_token": about("S3: the token of a temporary key.", ANY_TEXT),
}
_DATABASE_OPTIONS = {
    "timeout": about("SQLite: the seconds to wait for another writer; by default 60.", either(NUMBER, TEXT)),
    "memory_limit": about("DuckDB: the memory that it may take.", TEXT, "4GB"),
    "read_only": about("DuckDB: open the file only to read it.", either(FLAG, TEXT)),
    "flatten": about(
        "MongoDB: nested fields become columns; true, or the text that joins names.", either(FLAG, ANY_TEXT)
    ),
    "staging": about("Redshift: the folder on S3 through which rows are loaded.", ANY_TEXT, "s3://bucket/popetl"),
    "iam_role": about("Redshift: the role with which the cluster reaches that folder.", ANY_TEXT),
}
_ADDRESS = either(TEXT, positions(TEXT, TEXT, least=2))
_FIELDS = {
    "url": about("A URL, an ODBC string or a path.", _ADDRESS, "postgresql://user:${PASSWORD}@host/db"),
    "type": about("The kind of system, unless the URL says it.", TEXT, *(system.name for system in built_in())),
    "host server servername": about("The server's name or address.", ANY_TEXT),
    "port": about("The server's port.", either(WHOLE, {**ANY_TEXT, "pattern": r"^[0-9]*$|\$\{"})),
    "user username uid": about("The account.", either(ANY_TEXT, NUMBER)),
    "password pass passwd pwd": about("Write it as ${NAME}, from the environment or .env.", either(ANY_TEXT, NUMBER)),
    "database db dbname folder path": about("The database, its file, or a folder of files.", either(ANY_TEXT, NUMBER)),
}
_CONNECTION = about(
    "A URL, or an object with a url or a type. Its other keys are options, or go to the driver.",
    either(_ADDRESS, keys(_FIELDS, is_open=True))
    | {
        "if": {"type": "object"},
        "then": {
            "allOf": [defined("options")],
            "if": has_value("type", "file"),
            "then": {"propertyNames": {"pattern": any_case(" ".join((*_FIELDS, *FILE_OPTIONS, *_S3_OPTIONS)).split())}},
        },
    },
    "sqlite:///warehouse.db",
    {"type": "file", "folder": "data"},
)
_SETTINGS = {
    "connections": about("Databases and folders, by the names that steps use.", named(_CONNECTION)),
    "params": about("Values for $name in scripts, queries and wheres.", PARAMS),
    "processes": about(
        "Worker processes, and mappings at once; by default the cores. 1 runs everything in turn.",
        {**WHOLE, "pattern": r"^[0-9]+$|\$\{", "minimum": 1, "maximum": 256},
    ),
    "scheduler": about("The address of a Dask cluster that moves the rows.", TEXT, "tcp://host:8786"),
    "include": about("Only these mapping files, by name or glob.", one_or_more(TEXT)),
    "exclude": about("Files that are not mapping files, by name or glob.", one_or_more(TEXT)),
    "state_dir": about(
        "The folder of the ledger and the schedules; by default .popetl. Deleting it loses no position.", TEXT
    ),
    "sort_by_source": about("Order a mapping's columns as its source does.", FLAG),
    "archive_name": about(
        "What map calls a table that it archives; by default {table}_{date}.",
        {**TEXT, "pattern": r"\{table\}|\$\{"},
        "{table}_{date}",
    ),
    "keep_on_null": about("The default of keep_on_null in every merge.", FLAG),
    "functions": about("Python files to run first, which register functions.", one_or_more(TEXT)),
}
DEFINITIONS = {
    "settings": about("popetl.json.", keys(_SETTINGS | SCHEMA)),
    "options": keys(FILE_OPTIONS | _S3_OPTIONS | _DATABASE_OPTIONS, is_open=True),
}
