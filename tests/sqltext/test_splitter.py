import random

import pytest

from popetl.sqltext.lexer import LEXICONS
from popetl.sqltext.params import substitute
from popetl.sqltext.splitter import Splitter, Statement
from tests.support.workspace import public_data


def split(script, dialect):
    parts = Splitter(script.splitlines(keepends=True), LEXICONS[dialect])
    return [part.text if isinstance(part, Statement) else (part.action, part.argument) for part in parts]


@pytest.mark.parametrize(
    ("dialect", "script", "parts"),
    [
        (
            "sql",
            "SELECT 1 AS\ngoal\n/*\nGO\n*/\ngo -- end\nSELECT 2\nGO 2",
            ["SELECT 1 AS\ngoal\n/*\nGO\n*/", ("go", "1"), "SELECT 2", ("go", "2")],
        ),
        (
            "mysql",
            "CREATE VIEW v AS SELECT event, 1 AS begin; DO 1",
            ["CREATE VIEW v AS SELECT event, 1 AS begin", "DO 1"],
        ),
        ("sql", "DECLARE @a int; SELECT [a;]]b]", ["DECLARE @a int; SELECT [a;]]b]"]),
        (
            "mysql",
            "DELIMITER //\nCREATE PROCEDURE p() BEGIN SELECT ';'; END//\nDELIMITER ;\nCALL p();",
            ["CREATE PROCEDURE p() BEGIN SELECT ';'; END", "CALL p()"],
        ),
        (
            "mysql",
            "/*!40101 SET a = 1 */; # b;\nSELECT /*+ hint */ 1--1;",
            ["/*!40101 SET a = 1 */", "SELECT /*+ hint */ 1--1"],
        ),
        (
            "oracle",
            "CREATE TABLE t(begin_at DATE);\nBEGIN x(q'[a;'b]'); END;\n/\nSELECT 4/2 FROM dual;",
            ["CREATE TABLE t(begin_at DATE)", "BEGIN x(q'[a;'b]'); END;", ("go", "1"), "SELECT 4/2 FROM dual"],
        ),
        (
            "sqlite",
            "CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; END; SELECT 1",
            ["CREATE TRIGGER t AFTER INSERT ON a BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; END", "SELECT 1"],
        ),
        (
            "postgres",
            "SELECT a$$b, $1; \n\\timing on\nSELECT /* /* ; */ ; */ 2",
            ["SELECT a$$b, $1", ("skip", "\\timing"), "SELECT /* /* ; */ ; */ 2"],
        ),
    ],
)
def test_scripts_split_as_their_client_splits_them(dialect, script, parts):
    assert split(script, dialect) == parts


@pytest.mark.parametrize(("dialect", "name"), [("sql", "SqlServer"), ("oracle", "Oracle")])
def test_chinook_splits_into_whole_statements(dialect, name):
    script = public_data(f"chinook/Chinook_{name}.sql").read_text("utf-8-sig")
    statements = [part for part in split(script, dialect) if isinstance(part, str)]
    inserts = sum(line.startswith("INSERT INTO") for line in script.splitlines())
    assert sum(statement.startswith("CREATE TABLE") for statement in statements) == 11
    if dialect == "oracle":
        assert sum(statement.startswith("INSERT INTO") for statement in statements) == inserts
    else:  # a batch runs to its GO
        assert sum(statement.count("INSERT INTO") for statement in statements) == inserts
        assert len(statements) <= script.count("\nGO\n") + 1
    assert all(statement.count("'") % 2 == 0 for statement in statements if statement.startswith("INSERT"))


@pytest.mark.parametrize("dialect", LEXICONS)
def test_no_string_name_or_comment_is_ever_split(dialect):
    chance, lexicon = random.Random(dialect), LEXICONS[dialect]
    pieces = [*";'\"`[]\\$ x\n", "\nGO\n", "\n/\n", "--", "/*", "*/", "$$", "\nDELIMITER x\n", "\n\\q\n", "END;"]

    def enclosed():
        text = "".join(chance.choices(pieces, k=chance.randrange(8)))
        forms = [f"/* {text.replace('*', '')} */", f"-- {text.replace(chr(10), '')}\n"]
        for mark in lexicon.strings + lexicon.names:
            closing = "]" if mark == "[" else mark
            body = text.replace("\\", "\\\\") if lexicon.backslashes and mark in lexicon.strings else text
            forms.append(mark + body.replace(closing, closing * 2) + closing)
        forms += [f"$t${text}$t$"] * lexicon.like_postgres
        forms += [f"q'<{text}>'"] * (dialect == "oracle")
        return chance.choice(forms)

    statements = [f"SELECT {enclosed()} {enclosed()} 1" for _ in range(1000)]
    script = ("\nGO\n" if dialect == "sql" else ";\n").join(statements)
    assert [part for part in split(script, dialect) if isinstance(part, str)] == statements


@pytest.mark.parametrize(
    ("dialect", "sql", "filled"),
    [
        ("sql", "DECLARE @start date = '2016-01-01'; SET @start = 2", "DECLARE @start date = N'it''s'; SET @start = 2"),
        ("sql", "EXEC p @n = 1, @other = 2", "EXEC p @n = -5, @other = 2"),
        ("oracle", "SELECT $1, v$n FROM v$session -- $n", "SELECT $1, v$n FROM v$session -- $n"),
        ("postgres", "SELECT 1-$n, x IN $list", "SELECT 1-(-5), x IN (1, 'a')"),
        ("postgres", "DO $$ BEGIN PERFORM $start; END $$", "DO $$ BEGIN PERFORM 'it''s'; END $$"),
        ("mysql", "SELECT ${start:id}", "SELECT `it's`"),
    ],
)
def test_parameters(dialect, sql, filled):
    assert substitute(sql, {"start": "it's", "n": -5, "list": [1, "a"]}, LEXICONS[dialect]) == filled
