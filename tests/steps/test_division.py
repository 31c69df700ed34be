"""A zero divisor in an expression is never a silent NULL."""

import json

import pytest


def loading(work, expression, where=""):
    work.write("in.csv", "a,b,f\n7,2,1.5e-7\n,0,\n7,,1.5e-7\n7,0,1.5e-7\n")
    entries = {"x": {"c": expression}}
    return work.steps({"source": ["file", "in.csv", where], "target": ["file", "out.jsonl"], "stt": entries})


@pytest.mark.parametrize(
    ("expression", "where"),
    [
        *((sql, "") for sql in ("a % b", "a // b", "mod(a, b)", "f / b", "a / b > 1", "(a / b)::text")),
        ("a" + " % 9" * 100 + " % b", ""),
        ("a", "a % b = 1"),
    ],
    ids=lambda sql: sql[:20],
)
def test_it_fails_the_row(work, expression, where):
    message = loading(work, expression, where).fails("load")
    assert "line 5 of in.csv" in message
    assert "divides by zero; nullif(divisor, 0)" in message


@pytest.mark.parametrize(
    ("expression", "results"),
    [
        ("a % nullif(b, 0)", [1, None, None, None]),
        ("coalesce(a // b, 0)", [3, 0, 0, 0]),
        ("CASE WHEN b <> 0 THEN a / b END", [3.5, None, None, None]),
        ("b <> 0 AND a % b = 1", [True, False, None, False]),
        ("try(a % b)", [1, None, None, None]),
        ("(interval 1 day / nullif(b, 0))::text", ["12:00:00", None, None, None]),
        ("(a * 1.5) % nullif(b, 0)", [0.5, None, None, None]),
    ],
)
def test_unless_the_expression_allows_for_it(work, expression, results):
    loading(work, expression).cli("load")
    assert [json.loads(line)["x"] for line in work.read("out.jsonl").splitlines()] == results
