"""popetl.json, and the options that connections share with sources and targets."""

from __future__ import annotations

from popetl.connectors import built_in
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

_FILE_OPTIONS = {
    "format": about("Files: the format; by default, the extension's.", TEXT, "csv", "jsonl", "json", "parquet", "xlsx"),
    "delimiter": about("Files: the character between fields; by default it is found.", ANY_TEXT, ",", ";", "\t", "|"),
    "quote": about("Files: the character around a field; empty where quotes mean nothing.", ANY_TEXT),
    "header": about("Files: the first row names the columns. Without one, they are col_0, col_1, ...", FLAG),
    "encoding": about("Files: any of Python's; by default UTF-8.", TEXT, "utf-8", "cp1252", "utf-16"),
    "skip_rows": about("Files: the lines above the header.", {"type": ["integer"], "minimum": 0}),
    "null": about("Files: the text that stands for NULL, or a list of such.", one_or_more(ANY_TEXT), "\\N"),
    "decimal": about("Files: the decimal mark.", TEXT, ".", ","),
    "thousands": about("Files: the mark between thousands, when reading.", ANY_TEXT, ",", ".", " "),
    "date_format": about("Files: how dates are written.", ANY_TEXT, "%d/%m/%Y"),
    "empty_rows": about("Files: skip a row of empty fields, or keep it as NULLs.", TEXT, "skip", "keep"),
    "escape_formulas": about("CSV: write ' before text that a spreadsheet would run.", FLAG),
    "sheet": about("Workbooks: the sheet's name; by default the first.", ANY_TEXT),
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
            "then": {"propertyNames": {"pattern": any_case(" ".join((*_FIELDS, *_FILE_OPTIONS)).split())}},
        },
    },
    "sqlite:///warehouse.db",
    {"type": "file", "folder": "data"},
)
_SETTINGS = {
    "connections": about("Databases and folders, by the names that steps use.", named(_CONNECTION)),
    "params": about("Values for $name in scripts, queries and wheres.", PARAMS),
    "processes": about(
        "Worker processes, and mappings at once; by default the cores.",
        {**WHOLE, "pattern": r"^[0-9]+$|\$\{", "minimum": 1, "maximum": 256},
    ),
    "scheduler": about("The address of a Dask cluster that moves the rows.", TEXT, "tcp://host:8786"),
    "include": about("Only these mapping files, by name or glob.", one_or_more(TEXT)),
    "exclude": about("Files that are not mapping files, by name or glob.", one_or_more(TEXT)),
    "state_dir": about("The folder of the ledger and the schedules; by default .popetl.", TEXT),
    "sort_by_source": about("Order a mapping's columns as its source does.", FLAG),
    "archive_name": about(
        "What map calls a table that it archives.", {**TEXT, "pattern": r"\{table\}|\$\{"}, "{table}_{date}"
    ),
    "keep_on_null": about("In every merge, NULL and empty text keep the old value.", FLAG),
    "functions": about("Python files to run first, which register functions.", one_or_more(TEXT)),
}
DEFINITIONS = {
    "settings": about("popetl.json.", keys(_SETTINGS | SCHEMA)),
    "options": keys(_FILE_OPTIONS | _DATABASE_OPTIONS, is_open=True),
}
