"""Seeded fuzzing: any input gives a result or a clear error. `--thorough` adds more seeds."""

import random
import re
from contextlib import contextmanager
from decimal import Decimal

import pyarrow as pa
import pytest

from popetl.connectors import built_in, dialect_of
from popetl.dialects.spellings import COMMON
from popetl.model.errors import ConfigError, StepError
from popetl.spec.document import read_document
from popetl.spec.steps import ScriptItem
from popetl.sqltext.lexer import CODE, COMMENT, LEXICONS, tokenize
from popetl.sqltext.params import BadParameter, substitute, typed
from popetl.sqltext.queries import aliases_of, tables_read
from popetl.sqltext.splitter import Statement
from popetl.steps.execsp.script import Script
from popetl.transforms.calls import Call, parse_calls
from popetl.transforms.registry import check_calls
from popetl.transforms.templates import fill_template, parse_template
from popetl.values.formats import date_pattern, to_iso
from tests.support.workspace import thorough

ODD = [*"\0\x01\x02\t\n\r\x0b\x1a\x1c\x85\xa0\ufeff\u2028²٣İſ\u212aé😀'\"`\\()[]{},;:.*$%-+/ ", "9" * 30, "9" * 5000]
SQL = [
    *ODD,
    *("SELECT", "1", "x", ";", ";\n", "\n", "\r\n", "''", "$$", "$t$", "E'", "q'[", "]'", "q'a", "N'", "--", "#", "//"),
    *("/*", "*/", "/*!", "/*+", "$v", "${v}", "${v:id}", "${nope}", "'$v'", "$n", "$list", "@v = 5", "@v=", "IN "),
    *("DECLARE ", "EXEC ", "DO ", "AS ", "BEGIN ", "END", "CASE ", "FROM ", "JOIN ", "\\q", "\\c ", ".print", "exit"),
    *("\nGO\n", "\nGO 2\n", "\nGO 0\n", "\n/\n", "\nDELIMITER ", "CREATE TRIGGER ", "CREATE FUNCTION ", "PRINT "),
    *("COPY t FROM stdin;\n", "\n\\.\n", "SET sql_mode='ANSI';", "SET standard_conforming_strings=off;", "\nexec "),
]
FUNCTIONS = """trim left right substring lpad fR regex_replace null_if fNull round abs md5 fDCast fTCast now to_date
    to_zone assume_zone nope""".split()  # noqa: SIM905
# How Python itself words an error that nobody foresaw.
UNCLEAR = re.compile(r"invalid literal|codec can't|Exceeds the limit|not found$|to unpack|empty sequence|recursion")


@pytest.fixture(params=[0, *map(thorough, range(1, 20))])
def chance(request):
    return random.Random(request.param)


def soup(chance, pieces, most=12):
    return "".join(chance.choices(pieces, k=chance.randint(1, most)))


def mutated(chance, text, pieces=ODD):
    for _ in range(chance.randrange(3)):
        at = chance.randint(0, len(text))
        text = text[:at] + chance.choice(["", *pieces]) + text[at + chance.randrange(3) :]
    return text


@contextmanager
def refusing_clearly(given, refusal=ValueError):
    try:
        yield
    except refusal as error:
        assert str(error), given
        assert not UNCLEAR.search(str(error)), given
    except Exception as error:
        error.add_note(f"the input was {given!r}")
        raise


@pytest.mark.parametrize("system", [system.name for system in built_in()])
def test_types(chance, system):
    dialect, accepted = dialect_of(system), 0
    names = [*COMMON, *dialect.types, "enum('a')", "set('')", "a.b", "[int]", "interval"]
    sizes = ["", "", "[]", "()", "(max)", "(*,2)", "(5 char)", "(3) with time zone", "(1,2,3)", "(max,1)"]
    numbers = [0, 1, 6, 10, 38, 39, 77, 1000, 2**31, 10**10 - 1]
    for _ in range(600):
        size = chance.choice([chance.choice(sizes), "({})", "({},{})"]).format(*chance.choices(numbers, k=2))
        written = mutated(chance, chance.choice(names) + size)
        with refusing_clearly(written):
            native = dialect.choose(dialect.declared(written)).native
            accepted += 1
            # It goes into DDL as it is.
            assert re.fullmatch(r"[\w\s(),.*\[\]]*", re.sub(r"'[^'\\]*'", "", native))
    assert accepted > 20


def test_function_calls(chance):
    arguments = ["0", "1", "-1", "1.5", "9" * 80, "null", "true", "''", "'('", r"'\\1'", r"'\ud800'", r"'\0'", "'%Y%m'"]
    arguments += ["'UTC'", "'../x'", "'+99:99'", "r'\\d'", "trim()"]
    for _ in range(2500):
        call = f"{chance.choice(FUNCTIONS)}({', '.join(chance.choices(arguments, k=chance.randrange(3)))})"
        written = mutated(chance, chance.choice(["{}", "[{}]", "trim, {}"]).format(call))
        with refusing_clearly(written):
            check_calls(parse_calls(written))


def test_calls_give_back_their_arguments(chance):
    for _ in range(500):
        text, number = soup(chance, [*"'\"\\,()[] \nnu0é"]), Decimal(chance.randint(-999, 999)) / 8
        written = f"[f({text!r}, {number}), g( null,{text!r} )]"
        assert parse_calls(written) == [Call("f", (text, number)), Call("g", (None, text))]


def test_templates_and_date_formats(chance):
    values = pa.array(["2026-01-31", "31.1.26 1:02 pm", "", None])
    for _ in range(600):
        template = soup(chance, [*ODD, *"{}{}01!r", "{0}", "{}"], 5)
        with refusing_clearly(template):
            assert len(fill_template(parse_template(template, 2), [values, values], 4)) == 4
        form = mutated(chance, chance.choice(["%Y-%m-%d", "DD.MM.YY", "%d.%m.%y %I:%M %p"]), [*ODD, "%p", "%z", "%b"])
        with refusing_clearly(form):
            date_pattern(form)
            with refusing_clearly(form, ()):
                to_iso(values, form)


@pytest.mark.parametrize("dialect", sorted(set(LEXICONS) - {"file"}))
def test_scripts(chance, dialect):
    statements = 0
    for _ in range(700):
        text, value = soup(chance, SQL), chance.choice([soup(chance, SQL, 4), None, 1.5, float("nan"), ""])
        params = {"v": value, "n": typed(soup(chance, [*"-.019"], 3)), "list": chance.choice([[], [1, value]])}
        script = Script(ScriptItem(text=text, name="x.sql"), params, LEXICONS[dialect])
        with refusing_clearly((text, params), StepError):
            script.survey(lambda _: False)
            for part in script.parts():
                if isinstance(part, Statement):
                    script.printed(part)
                    statements += 1
        with refusing_clearly(text):
            assert "".join(part for _, part in tokenize(text, LEXICONS[dialect])) == text
            tables_read(text, LEXICONS[dialect])
            aliases_of("x", text, LEXICONS[dialect])
    assert statements > 100


@pytest.mark.parametrize("dialect", sorted(set(LEXICONS) - {"file"}))
def test_no_parameter_becomes_code(chance, dialect):
    lexicon = LEXICONS[dialect]
    places = ["$v", "${v}", "${v:id}", "'a $v'", "'${v}${v}'", "-- $v\n", "/* $v */", '"a${v}"', "1", "-"]
    places += ["$$ $v $$", "E'$v'", "$t$${v}$t$"] * lexicon.like_postgres + ["q'[${v}]'"] * (dialect == "oracle")

    def code(sql, value):
        tokens = tokenize(substitute(sql, {"v": value}, lexicon), lexicon)
        return [text if kind in (CODE, COMMENT) else kind for kind, text in tokens]

    for _ in range(300):
        sql, value = " ".join(["SELECT", *chance.choices(places, k=3)]), soup(chance, SQL, 5)
        with refusing_clearly((sql, value), BadParameter):
            assert code(sql, value) == code(sql, "plain")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.json", '[{"source": ["a", "b"],\n "stt": {"x": {"t": "int", "n": [1.5e3, null, "\\""]}}}]'),
        ("m.yaml", "- &a\n  source: [a, b]\n  stt: {x: {t: 'int'}}\n- <<: *a\n  n: |\n    1\n"),
    ],
    ids=["json", "yaml"],
)
def test_mapping_files(chance, tmp_path, name, text):
    pieces = [*ODD, "*a", "&a ", "<<: ", "? ", "!!", "---\n", "%YAML ", '"\\U', "NaN", "e999999999999999999999"]
    for _ in range(700):
        (tmp_path / name).write_text(written := mutated(chance, text, pieces))
        with refusing_clearly(written, ConfigError):
            read_document(tmp_path / name)
