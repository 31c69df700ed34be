"""Writes the pages of this folder from the code: python docs/reference/generate.py"""

import inspect
import json
import re
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import click

from popetl.cli.commands import commands
from popetl.connectors import built_in, dialect_of
from popetl.connectors.file.formats import format_names
from popetl.connectors.file.options import _ALIASES
from popetl.dialects.spellings import COMMON
from popetl.spec.editors import json_schema
from popetl.spec.editors.settings import FILE_OPTIONS
from popetl.transforms.registry import known_functions

FOLDER = Path(__file__).parent
NOTICE = "<!-- Written by generate.py, from the code. Change the code, and run that again. -->"
# The page that says more about a key or a command.
TOPICS = {
    name: page
    for page, names in {
        "../mappings.md#columns": "columns mapping stt sttappend c",
        "../mappings.md#order": "depends_on",
        "../mappings.md#your-own-functions": "functions",
        "../modes.md": "mode merge inc partition seq",
        "../types.md": "on_change map",
        "../keys.md": "id ref",
        "../checks.md": "checks",
        "../rejects.md": "on_error max_rejects rejects",
        "../scripts.md": "exec params",
        "../python.md": "transform",
        "../python-scripts.md": "script before after",
        "../schedules.md": "frequency load_time",
        "../large-loads.md": "scheduler",
        "../projects.md#connections": "connections",
        "../copy.md": "copy init discover",
        "../verify.md": "verify",
        "../report.md": "report",
        "../editors.md": "schema $schema",
        "types.md": "t",
        "functions.md": "f",
    }.items()
    for name in names.split()
}
SAMPLE_TYPES = (
    "boolean; smallint; int; bigint; bigint unsigned; decimal(12,2); decimal(38,18); decimal; real; double; "
    "varchar(40); text; varbinary(16); date; time; timestamp; timestamp(9); timestamptz; uuid; json"
)


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("|" + "".join(f" {cell}".replace("|", r"\|").rstrip() + " |" for cell in line) for line in lines)


def code(*words):
    return ", ".join(f"`{word}`" for word in words)


def prose(plain):
    return re.sub(r"([\\*<$])", r"\\\1", " ".join(plain.split()))


def linked(name, text):
    return f"[{text}]({TOPICS[name]})" if name in TOPICS else text


def key_table(shape, *, only=None, without=(), has_topics=True):
    """Keys that only refer to another table's are left out."""

    def row(key, value):
        aliases = [name for name, other in listed.items() if other.get("$ref", "").endswith(f"/{key}") and name != key]
        name = linked(key, code(key)) if has_topics else code(key)
        values = [*value.get("anyOf", [{}])[0].get("enum", []), *value.get("examples", [])]
        spelled = (json.dumps(word) for word in values)
        return name + f" ({code(*aliases)})" * bool(aliases), prose(value["description"]), code(*spelled)

    listed = shape["properties"]
    rows = [row(k, v) for k, v in listed.items() if "description" in v and k in (only or listed) and k not in without]
    columns = 3 if any(examples for _, _, examples in rows) else 2
    return table(["key (aliases)", "meaning", "such as"][:columns], [row[:columns] for row in rows])


def keys():
    shapes = json_schema()["definitions"]
    step = shapes["step"]["properties"]
    yield "# Keys"
    yield "Keys ignore letter case. [Editors](../editors.md) complete them, with these descriptions."
    yield from ("## Settings", "In [`popetl.json`](../projects.md).", key_table(shapes["settings"]))
    yield from ("## Steps", "In a [mapping file](../mappings.md).", key_table(shapes["step"]))
    for key, shape in step.items():
        if key != "meta" and "properties" in shape:
            yield from (f"### {key}", key_table(shape, has_topics=False))
    yield from ("## Entries", "In `stt` and `sttappend`.", key_table(shapes["entry"]))
    yield "## File options"
    yield "On a [file](../files.md) connection, source or target. Other systems' are on [their pages](connectors.md)."
    yield key_table(shapes["options"], only=FILE_OPTIONS)
    yield from ("## Pipelines", "In a [pipeline's](../pipelines.md) file.", key_table(shapes["pipeline"]))
    kinds = shapes["typed"]["properties"]["type"]["anyOf"][0]["enum"]
    shared = set.intersection(*(set(shapes[kind]["properties"]) for kind in kinds))
    yield "## Pipeline steps"
    yield "`type` (`step_type`) is one of those below. Each also takes these keys:"
    yield key_table(shapes[kinds[0]], only=shared)
    for kind in kinds:
        yield from (
            f"### {kind}",
            shapes[kind]["description"],
            key_table(shapes[kind], without=shared, has_topics=False),
        )


def functions():
    names = defaultdict(list)
    for function in known_functions().values():
        if function.built_in:
            names[function.bind].append(function.name)

    def row(bind):
        name, *others = names[bind]
        parameters = [p.replace(annotation=p.empty) for p in inspect.signature(bind).parameters.values()]
        return code(f"{name}({', '.join(map(str, parameters[1:]))})"), code(*others), " ".join(bind.__doc__.split())

    yield "# Functions"
    yield "For an entry's [`f`](../mappings.md#functions). Names ignore letter case, and arguments go by position."
    for title, has_dates in (("Text, numbers and NULL", False), ("Dates and times", True)):
        rows = [row(bind) for bind in names if bind.__module__.endswith("dates") == has_dates]
        yield from (f"## {title}", table(["function", "also", "result"], rows))


def types():
    systems = {system.name: dialect_of(system.name) for system in built_in() if system.name != "file"}
    wanted = {written: dialect_of("file").declared(written) for written in SAMPLE_TYPES.split("; ")}
    yield "# Types"
    yield "## What `map` chooses"
    yield "For a column of another system, or a `t`. [Types and `map`](../types.md) has the rules, and those for keys."
    for at in range(0, len(systems), 4):
        some = list(systems)[at : at + 4]
        rows = ([code(w), *(code(systems[name].choose(meaning)) for name in some)] for w, meaning in wanted.items())
        yield table(["type", *some], rows)
    alike = defaultdict(list)
    for name, reader in COMMON.items():
        alike[reader()].append(name)
    yield "## Names in a mapping"
    yield "Every target takes these. Those on one line mean the same when bare, unless the target has that name itself."
    yield "\n".join(f"- {code(*names)}" for names in alike.values())
    yield "## Each system's own names"
    yield table(
        ["system", "besides those above"],
        [
            (name, code(*own))
            for name, dialect in systems.items()
            if (own := [n for n in dialect.types if n not in COMMON])
        ],
    )


def connectors():
    def row(system):
        page = f"../systems/{system.connector.split('.')[2]}.md"
        has = system.runs_sql, dialect_of(system.name).declares_foreign_keys, system.is_exclusive
        name = f"[{code(system.name)}]({page})" if (FOLDER / page).exists() else code(system.name)
        return name, code(*system.aliases), code(system.name) * bool(system.drivers), *("yes" * bool(it) for it in has)

    def described(name):
        extensions = (name, *(alias for alias, meant in _ALIASES.items() if meant == name))
        module = import_module(f"popetl.connectors.file.formats.{name}")
        about, format = module.__doc__, module.FORMAT
        return code(name), code(*(f".{e}" for e in extensions)), about, "yes" * (not format.compresses_itself)

    yield "# Connectors and formats"
    yield "## Systems"
    yield (
        "[Projects](../projects.md#connections) shows their URLs, and [Connectors](../connectors.md) their promises.\n"
        'An extra is installed as `pip install ".[postgres]"`.'
    )
    headings = ["type", "also", "extra", "queries and scripts", "declares foreign keys", "one writer a database"]
    yield table(headings, map(row, built_in()))
    yield "## File formats"
    yield table(["format", "extensions", "holds", "may be compressed"], map(described, format_names()))


def flags_of(command):
    context = click.Context(command)
    options = (option for option in command.params if isinstance(option, click.Option) and not option.hidden)
    return [(option.get_help_record(context)[0], option.help) for option in options]


def commands_page():
    def flag_table(flags):
        return table(["flag", "meaning"], ((code(flag), prose(meaning)) for flag, meaning in flags))

    taking = defaultdict(list)
    for name, command in commands.commands.items():
        for flag in flags_of(command):
            taking[flag].append(name)
    shared = {flag: names for flag, names in taking.items() if len(names) > len(commands.commands) / 2}
    yield "# Commands"
    yield "[Commands, cron and the API](../running.md) has the exit codes and the results."
    for name, command in sorted(commands.commands.items()):
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        yield from (f"## {name}", f"{linked(name, code(f'popetl {usage}'))}: {prose(command.help)}")
        if own := [flag for flag in flags_of(command) if flag not in shared]:
            yield flag_table(own)
        yield re.sub(r"Example: (.*)", r"Example: `\1`", command.epilog)
    yield from ("## Shared flags", "They stand after the command's name.")
    rows = (
        (code(flag), prose(meaning), code(*(name for name in commands.commands if name not in names)))
        for (flag, meaning), names in shared.items()
    )
    yield table(["flag", "meaning", "not for"], rows)


def pages():
    parts = {"keys": keys, "functions": functions, "types": types, "connectors": connectors, "commands": commands_page}
    return {FOLDER / f"{name}.md": "\n\n".join([NOTICE, *blocks()]) + "\n" for name, blocks in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
