"""The JSON Schema agrees with the readers."""

import json
import re

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft7Validator

import popetl
from popetl.cli.commands import commands
from popetl.connectors.file.options import OPTIONS, S3_OPTIONS
from popetl.connectors.redshift import STAGING_OPTIONS
from popetl.spec import connections
from popetl.spec.checking import Problems
from popetl.spec.document import plain, read_document
from popetl.spec.pipelines.kinds import KINDS
from popetl.spec.reader import read_project
from tests.support.workspace import ROOT

SCHEMA = popetl.Project.schema()
VALIDATOR = Draft7Validator(SCHEMA)
CONNECTIONS = {"dw": "sqlite:///dw.db", "redshift": "sqlite:///dw.db", "file": {"folder": "."}}
STEP = {"source": ["dw", "a"], "target": ["dw", "b"]}
EXTRACT = {"type": "extract-local", "path": "x.sql"}


def complaints(document):
    return [f"{error.json_path}: {error.message}" for error in VALIDATOR.iter_errors(document)]


def shapes_in(node):
    if isinstance(node, dict):
        yield node
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from shapes_in(inner)


def table_of(shape):
    """Each spelling of a key, with its main one."""
    return {key: value.get("$ref", key).rpartition("/")[2] for key, value in shape["properties"].items()}


def is_settings(document):
    return isinstance(document, dict) and "steps" not in map(str.lower, document)


def problems_of(folder, document):
    problems = Problems()
    settings, mappings = (document, []) if is_settings(document) else ({"connections": CONNECTIONS}, document)
    read_project(folder, settings, mappings, problems, has_files=False)
    return problems.errors


def test_the_command_prints_a_schema_and_needs_no_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for flags in ([], ["-c", "nowhere", "--json"]):
        assert json.loads(CliRunner().invoke(commands, ["schema", *flags]).stdout) == SCHEMA
    Draft7Validator.check_schema(SCHEMA)
    assert list(tmp_path.iterdir()) == []


def test_every_key_is_described():
    tables = [shape["properties"] for shape in shapes_in(SCHEMA) if {"properties", "patternProperties"} <= {*shape}]
    assert len(tables) > 20
    for key, shape in (item for table in tables for item in table.items()):
        while "$ref" in shape:
            path, shape = shape["$ref"].split("/")[1:], SCHEMA
            for part in path:
                shape = shape[part]
        assert shape.get("description"), key


def test_the_readers_and_the_schema_have_the_same_keys(tmp_path, monkeypatch):
    """Every key is given an object, to find the readers of nested ones."""
    met, real = [], Problems.keys

    def watched(self, given, known, **options):
        if known and "probe" not in known and known not in met:
            met.append(dict(known))
        return real(self, given, known, **options)

    def explore(around):
        before = len(met)
        problems_of(tmp_path, around({}))
        for key in {key for table in met[before:] for key in table.values()}:
            explore(lambda inner, key=key: around({key: inner}))
            explore(lambda inner, key=key: around({key: {"probe": inner}}))

    monkeypatch.setattr(Problems, "keys", watched)
    explore(lambda keys: keys)
    explore(lambda keys: [keys])
    explore(lambda keys: [{"meta": {"fal": {"scripts": keys}}}])
    explore(lambda keys: {"steps": [], **keys})
    for kind in KINDS:
        explore(lambda keys, kind=kind: {"steps": [{"type": kind, **keys}]})
    closed = [table_of(shape) for shape in shapes_in(SCHEMA) if shape.get("additionalProperties") is False]
    assert [table for table in met if table not in closed] == []
    assert [table for table in closed if table not in met] == []


def test_the_schema_has_every_option():
    connection = SCHEMA["definitions"]["settings"]["properties"]["connections"]["additionalProperties"]
    assert table_of(connection) == {"url": "url", "type": "type", **connections._FIELDS}
    assert {*SCHEMA["definitions"]["options"]["properties"]} == {
        *(*OPTIONS, *S3_OPTIONS, *STAGING_OPTIONS),
        *("timeout", "memory_limit", "read_only", "flatten"),
    }


def test_the_examples_and_the_manual_are_valid():
    folders = [ROOT / "configs", *ROOT.glob("examples/*"), *ROOT.glob("examples/*/configs")]
    files = [path for folder in folders for path in folder.glob("[!.]*") if path.suffix in (".json", ".yaml", ".yml")]
    documents = {str(path): plain(read_document(path)) for path in files}
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        text = page.read_text()
        # A block that quotes a file may be only a part of it.
        for block in re.finditer(r"(?ms)^(<!-- (?!save)[^\n]* -->\n+)?```(json|yaml)\n(.*?)^```", text):
            if not block[1]:
                read = (
                    json.loads
                    if block[2] == "json"
                    else lambda text: yaml.safe_load(re.sub(r"(?<=: )\d+:\d\d", r"'\g<0>'", text))
                )
                documents[f"{page.name}:{text.count(chr(10), 0, block.start()) + 1}"] = read(block[3])
    assert len(documents) > 25
    assert {place: found for place, document in documents.items() if (found := complaints(document))} == {}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "x.sql").write_text("SELECT 1")
    (tmp_path / "x.py").write_text(
        "import popetl\n"
        "def rows(header=0): yield {'a': 1}\n"
        "@popetl.transform(outputs=['b'])\n"
        "def parse(a: int) -> int: return a\n"
    )
    return tmp_path


def step(**keys):
    return [{**STEP, **keys}]


def piped(*steps, **keys):
    return {"steps": [EXTRACT, *steps], **keys}


GOOD = [
    [[{"SRC": ["dw", "a", ""], "Tar": {"Connection": "dw", "object": "b"}, "COL": {"a": "int"}, "mode": "Append"}]],
    [{"query": ["dw", ["SELECT 1", "AS a"]], "target": ["file", "b.csv"], "merge": None}],
    [{"source": {"connection": "file", "object": "a.csv", "header": False, "null": ["-"]}, "target": ["dw", "b"]}],
    [{"source": ["dw", "a"], "merge": "b"}, {"target": ["dw", "c"], "stt": {"a": {"t": "int"}}}],
    step(sttappend={"a": {"S": "b", "t": "", "f": "[fR('a','b')]"}, "c": {"c": [["a"], "{0}"]}}, map={"a": "b"}),
    step(merge=["c", "a"], incremental=["a", 5], seq=["n", 1, "2", "bigint"], indexes="source"),
    step(merge={"keys": ["a"], "history": True}, inc={"column": "a", "lookback": "10m"}, indexes=["a", ["a", "b"]]),
    step(partition={"column": "a", "agg": "M", "start": -3}, on_error="reject", max_rejects="5", primary_key="a"),
    step(checks={"not_null": "a", "unique": [["a"]], "accepted_values": {"a": [1, "x", None]}, "sql": "SELECT 1"}),
    step(source=["python", "x.py:rows", {"header": 1}], inc="inputs", transform=["x.py:parse"], id={"from": "a"}),
    step(source={"connection": "python", "object": "x.py:rows", "header": 1}, stt={"p": {"ref": ["b", {"a": "a"}]}}),
    step(before="x.sql", after=[["x.py", {"a": 1}]], meta={"owner": 1, "fal": {"scripts": {"after": ["x.py"]}}}),
    [{"esql": ["dw", [[1, "x.sql", {"$a": [1, 2]}], "SELECT 1"]]}, {"script": "x.py", "depends_on": "x.sql"}],
    piped({"step_type": "Transform", "script": "x.py", "script_arguments": ["-v", {"n": 1}], "output_node": ["a"]}),
    piped({"type": "load-redshift", "table": "t", "col": {"a": "int"}}, STEP, Frequency="0 3 * * 1", name=7),
    piped({"type": "emr-streaming", "mapper": "x.py"}, emr_cluster_config={"num_instances": 2, "ami_version": "3"}),
    piped(frequency="Daily", load_time="1:00", **{"$schema": "./.schema.json"}),
    {"Connections": {"mysql": "host=h, user=u", "access": ["DRIVER=x;DBQ=%s", "."], "file": {"folder": "."}}},
    {"connections": {"a": {"type": "postgres", "host": "h", "port": "${PORT:-5}", "sslmode": "require"}}},
    {"processes": "${WORKERS:-2}", "params": {"@start": "2026-01-01", "ids": [1]}, "exclude": "draft*"},
]
MISTAKES = [
    STEP,
    ["orders"],
    [{"source": ["dw", "a"]}],
    [{"sorce": ["dw", "a"], "target": ["dw", "b"]}],
    [{"exec": "x.sql"}],
    [EXTRACT],
    step(source="a"),
    step(source=["dw"]),
    step(target={"connection": "dw", "table": "b"}),
    step(target={"connection": "file", "object": "b.csv", "header": "yes"}),
    step(columns=["a", "b"]),
    step(stt={"a": "int"}),
    step(stt={"a": {"typ": "int"}}),
    step(stt={"a": {"ref": "b"}}),
    step(merge={"key": ["a"]}),
    step(merge=["c", ["a"], "b"]),
    step(inc={"start": 1}),
    step(inc={"column": "a", "lookback": "ten minutes"}),
    step(partition={"column": "a", "agg": "w"}),
    step(MODE="upsert"),
    step(max_rejects=-1),
    step(checks={"notnull": ["a"]}),
    step(id={"column": "id"}),
    step(transform="x.py"),
    step(meta={"fal": {"scripts": {"afterwards": ["x.py"]}}}),
    piped(frequency="weekly"),
    piped(load_time=780),
    piped(load_time="25:00"),
    piped(schedule="daily"),
    piped({"type": "extract-locale", "path": "x.sql"}),
    piped({"type": "extract-local"}),
    piped({"step_type": "sql-command", "command": "SELECT 1", "path": "x.sql"}),
    piped({"type": "load-redshift", "table": "t", "mode": "upsert"}),
    {"connection": {"dw": "sqlite:///dw.db"}},
    {"connections": ["sqlite:///dw.db"]},
    {"connections": {"a": {"type": "file", "delimeter": ";"}}},
    {"processes": 0},
    {"sort_by_source": "yes"},
]


def test_both_take_every_form(folder):
    assert [(good, found) for good in GOOD if (found := problems_of(folder, good) + complaints(good))] == []


def test_both_refuse_likely_mistakes(folder):
    assert [bad for bad in MISTAKES if not (problems_of(folder, bad) and complaints(bad))] == []
