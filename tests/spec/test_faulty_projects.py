"""A faulty project exits 2 before anything runs, with the file, the line and the cure."""

import pytest

GOOD = {"source": ["file", "in.csv"], "target": ["sqlite", "t"]}


@pytest.fixture(autouse=True)
def good_step(work, sqlite):
    work.write("in.csv", "a\n1\n")
    work.steps({**GOOD, "target": ["sqlite", "good"]}, file="a")
    yield
    assert sqlite.tables() == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sorce": []}, "unknown key 'sorce'; did you mean 'source'?"),
        ({"src": ["file", "x"]}, "repeats 'source'"),
        ({"target": ["sqlte", "t"]}, "no connection 'sqlte'; did you mean 'sqlite'?"),
        ({"target": "t"}, '"target" must be [connection, object]'),
        ({"stt": {"a": {"t": "varchr(5)"}}}, "did you mean 'varchar'?"),
        ({"stt": {"a": {"f": "trimm()"}}}, "did you mean 'trim'?"),
        ({"stt": {"a": {"f": "fR('a')"}}}, "call it as fR(old, new)"),
        ({"stt": {"a": {"f": "__import__('os').getcwd()"}}}, "cannot read"),
        ({"stt": {"a": {"c": "(SELECT 1 FROM read_text('in.csv'))"}}}, "one row's columns"),
        ({"stt": {"a": {}, "b": {"c": [["a"], "{0.__class__}"]}}}, "may only hold"),
        ({"stt": {"a": {}, "A": {}}}, "collide"),
        ({"on_error": "skip"}, "one of fail, reject"),
        ({"source": {"connection": "file", "object": "in.csv", "delimeter": ";"}}, "did you mean 'delimiter'?"),
        ({"source": ["file", "in.xls"]}, "not supported"),
        ({"source": ["file", "in.csv", "a = ${nope}"]}, "unknown parameter ${nope}"),
        ({"source": ["sqlite", "T"]}, "the source is the target"),
        ({"target": ["sqlite", "good"]}, "would replace the rows that the one at a.steps.json"),
        ({"target": ["sqlite", "good"], "merge": {"delete_missing": True}}, "give each a target where"),
        ({"depends_on": ["god"]}, "did you mean 'good'?"),
        ({"inc": ["a"], "merge": {"delete_missing": True}}, "needs a complete read"),
        ({"source": ["file", "in.csv", "a > 0"], "merge": {"delete_missing": True}}, "give the target a where"),
        ({"inc": ["a"], "partition": {"column": "a", "agg": "d", "start": -1}}, "only slices"),
        ({"inc": {"column": "a", "lookback": "soon"}}, '"lookback" must be'),
        ({"target": ["file", "out.csv"], "merge": {"keys": ["a"]}}, "load a table"),
        ({"source": ["file", "*.csv"], "target": ["file", "all.csv"]}, "would also read the target"),
        ({"source": ["file", "in.csv", "a >"]}, "cannot read the expression"),
        ({"target": {"connection": "sqlite", "object": "t", "wher": "a"}}, "did you mean 'where'?"),
        ({"seq": ["n", 1, 0]}, "cannot be 0"),
    ],
)
@pytest.mark.parametrize("command", ["validate", "load"])
def test_a_faulty_step(work, keys, message, command):
    error = work.steps({**GOOD, **keys}).fails(command, code=2)
    assert message in error
    assert "main.steps.json:" in error


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.steps.json", '[\n{"source": 1,\n]', "x.steps.json:3: is not valid JSON"),
        ("x.steps.json", '[{"name": "a",\n"name": "b"}]', "x.steps.json:2: the key 'name' repeats"),
        ("x.steps.json", "[" * 100_000, "nested more than 50"),
        ("x.steps.json", " " * (17 << 20), "larger than the 16 MiB"),
        ("x.steps.json", "[]".encode("utf-16"), "save it as UTF-8"),
        ("x.steps.json", '{"steps": [], "frequncy": "daily"}', "did you mean 'frequency'?"),
        ("x.steps.yaml", "- source: [file, a]\n  tagret: [file, b]\n", "x.steps.yaml:2: unknown key 'tagret'"),
        ("x.steps.yaml", "- a: [\n", "not valid YAML"),
    ],
    ids=lambda given: str(given)[:20],
)
def test_a_faulty_file(work, name, text, message):
    work.write(name, text)
    assert message in work.fails("load", code=2)


def test_all_errors_are_reported_together(work):
    work.steps({**GOOD, "moed": 1}, {**GOOD, "mode": "add"}).steps({"target": ["sqlite", "u"]}, file="z")
    assert len(work.cli("load", "--json", code=2).json["errors"]) == 3


def test_steps_that_wait_for_each_other(work):
    work.steps({**GOOD, "depends_on": ["u"]}, {**GOOD, "target": ["sqlite", "u"], "depends_on": ["t"]})
    assert "wait for each other" in work.fails("load", code=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["load", "--target", "god"], "matches no step; did you mean 'good'?"),
        (["load", "--append", "--full-refresh"], "pass one"),
        (["load", "--param", "x"], "NAME=VALUE"),
        (["load", "--scheduler", "x"], "must be an address"),
        (["load", "-c", "/no/such/folder"], "there is no project folder"),
        (["report", "--target", "god"], "did you mean 'good'?"),
        (["exec", "sqlite", "missing.sql"], "there is no script or folder"),
        (["exec", "file", "SELECT 1"], "runs no SQL"),
    ],
)
def test_bad_usage(work, arguments, message):
    assert message in work.fails(*arguments, code=2)
    assert message in work.cli(*arguments, "--json", code=2).json["errors"][0]
