"""Pipeline files, and the steps that stage and load rows."""

import gzip
import json
import random
import re
import shutil
from contextlib import closing, suppress
from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.support.pipelines import LOAD, command, local, pipeline
from tests.support.systems.sqlite import Sqlite
from tests.support.workspace import ROOT

TEXTS = [
    "\ufeffa",
    "a\tb",
    "a\nb",
    "a\r\nb",
    "\r",
    "\\",
    "\\t",
    "\\\\n",
    '"',
    '"a"',
    "",
    "NULL",
    "\\NULL",
    None,
    " ",
    "é😀",
]


@pytest.fixture
def dw(work, new_database):
    work.connect(redshift=(database := new_database("sqlite")))
    return database


def test_the_word_count_example(work):
    shutil.copytree(
        ROOT / "examples/word-count", work.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db", ".popetl")
    )
    work.settings = json.loads(work.read("popetl.json"))
    text = " ".join(path.read_text() for path in (work.folder / "text").iterdir())
    words = [word.strip('.,:"') for word in text.lower().split()]
    common = sorted({(-words.count(word), word) for word in words if words.count(word) >= 3})
    work.cli("run")
    with closing(Sqlite(f"sqlite:///{work.folder}/words.db")) as words_db:
        assert words_db.all("word_counts") == [(at, word, -uses) for at, (uses, word) in enumerate(common, 1)]
    steps = work.cli("status", "--json").json["steps"]
    names = [f"word-count.{kind}" for kind in ("extract-local", "emr-streaming", "transform")]
    assert [(step["name"], step["status"]) for step in steps] == [(n, "success") for n in (*names, "word_counts")]


def test_rows_go_from_mysql_through_a_program_to_postgres_and_back(work, mysql, postgres, scratch):
    rows = [
        (at, text, Decimal("-0.50"), date(2026, 1, 2), datetime(2026, 1, 2, 3, 4, 5, 6))
        for at, text in enumerate(TEXTS)
    ]
    columns = "id integer, note text, price decimal(8,2), day date, seen timestamp"
    mysql.make("s", columns, rows)
    work.connect(redshift=postgres, erp=mysql.url.replace(mysql.name, "mysql"))
    work.write("make.sql", f"CREATE SCHEMA dev; CREATE TABLE dev.t ({columns.replace('note', 'remark')})")
    work.write(
        "p.steps.yaml",
        f"""
name : round_trip
frequency : one-time
load_time: 01:00  # UTC
emr_cluster_config:
    instance_size: m1.large
steps:
-   step_type: extract-rds
    host_name: erp
    database: {mysql.name}
    sql: |
        SELECT *
        FROM s;
-   step_type: transform
    command: sort -r ${{INPUT1_STAGING_DIR}}/* > $OUTPUT1_STAGING_DIR/part-0
-   step_type: sql-command
    script: make.sql
-   step_type: load-redshift
    schema: dev
    table: t
-   step_type: sql-command
    command: DELETE FROM dev.t WHERE id = 1;
-   step_type: extract-redshift
    schema: dev
    table: t
-   step_type: load-redshift
    connection: mysql
    table: back
""",
    )
    work.cli("run")
    del rows[1]
    assert postgres.rows("SELECT * FROM dev.t ORDER BY id") == mysql.all("back") == rows
    assert list(mysql.types("back")) == ["id", "remark", "price", "day", "seen"]
    assert mysql.types("back")["price"] == "decimal(8,2)"
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("width", [1, 3])
def test_any_text_survives_staging(work, dw, width):
    chance, pieces = (
        random.Random(width),
        ["\\", "\\", "\t", "\n", "\r", "t", "n", "NULL", '"', "\ufeff", " ", "\0", "sep=;"],
    )
    texts = ["".join(chance.choices(pieces, k=chance.randrange(5))) for _ in range(3000)] + TEXTS
    rows = [(text,) * width for text in texts]
    for table, held in (("s", rows), ("t", [])):
        dw.make(table, ", ".join(f"c{at} text" for at in range(width)), held)
    count = "cat INPUT1_STAGING_DIR/* | tee OUTPUT1_STAGING_DIR/rows | wc -l > lines"
    pipeline(work, {"type": "extract-redshift", "table": "s"}, command(count), LOAD).cli("run")
    assert (dw.all("t"), int(work.read("lines"))) == (dw.all("s"), len(rows))


@pytest.mark.parametrize("rows", [[], [("",)], [(None,)]])
def test_an_extract_of_next_to_nothing(work, dw, rows):
    dw.make("s", "note text", rows)
    pipeline(work, {"type": "extract-redshift", "table": "s"}, LOAD).cli("run")
    assert (dw.all("t"), list(dw.types("t"))) == (rows, ["note"])


def test_values_of_other_kinds_survive_staging(work, postgres):
    work.connect(redshift=postgres)
    postgres.run(
        r"""CREATE TABLE s AS SELECT '\x5c00ff'::bytea b, '{"a": "x\ny"}'::jsonb j, true f, 'NaN'::numeric n,
        'infinity'::timestamptz z, 0.1::float8 + 0.2 d, gen_random_uuid() u, '007'::text c, 'a'::char(3) p,
        ARRAY['a"b', NULL] a, interval '1 day 2 hours' i""",
        "CREATE TABLE t (LIKE s)",
    )
    pipeline(work, {"type": "extract-redshift", "table": "s"}, LOAD).cli("run")
    assert postgres.rows("SELECT t::text FROM t") == postgres.rows("SELECT s::text FROM s")


EXTRACT = {"type": "extract-redshift", "table": "s"}


def through(program):
    return command(f"cat INPUT1_STAGING_DIR/* | {program} > OUTPUT1_STAGING_DIR/rows")


def test_a_new_table_gets_the_values_that_a_program_passes_on(work, postgres):
    texts = ["007", "12", " 5", "1,234.50", "1,234", "31/01/2026", "TRUE", "2026-01-02T03:04:05+02:00", "\\x41"]
    postgres.run(
        rf"""CREATE TABLE s AS SELECT '\x5c00ff'::bytea b, ''::bytea e, NULL::bytea z, true f, 1.50 n, 7 i,
        date '2026-01-02' d, timestamptz '2026-01-02 03:04:05+02' m, B'101' bits,
        {", ".join(f"'{text}'::text t{at}" for at, text in enumerate(texts))}"""
    )
    pipeline(work.connect(redshift=postgres), EXTRACT, through("cat"), LOAD)
    for said in (1, 0):
        assert len(work.cli("run").err.splitlines()) == said  # of the columns' names
        assert repr(postgres.all("t")) == repr(postgres.all("s"))
    assert postgres.types("t")["col_2"] == "bytea"


@pytest.mark.parametrize("made", ["", "n, code, body", "n integer, code text, body blob"])
def test_bytes_and_text_are_known_in_any_place(work, dw, made):
    dw.make("s", "body blob, id integer, code text", [(bytes([0, n]), n, f"{n},000") for n in range(1, 200)])
    if made:
        dw.run(f"CREATE TABLE t ({made})")
    program = through(r"""sort -r | awk -F'\t' -v 'OFS=\t' '$2 < 150 {print 1000 * $2, $3, $1}'""")
    load = LOAD | ({} if made else {"mapping": {"n": "col_0", "code": "col_1", "body": "col_2"}})
    pipeline(work, EXTRACT, program, {"type": "emr-streaming", "mapper": "cat"}, load)
    for _ in range(2):
        assert work.cli("run").err == ""
        assert sorted(dw.all("t")) == [(1000 * n, f"{n},000", bytes([0, n])) for n in range(1, 150)]


@pytest.mark.parametrize(
    ("programs", "made", "text"),
    [([through("tr f e")], False, "\\x00ee"), ([through("cat")], True, "\\x00ff"), ([], True, "\\x00ff")],
)
def test_bytes_that_land_as_text_get_a_warning_whose_cures_work(work, dw, programs, made, text):
    dw.make("s", "body blob", [(b"\0\xff",)])
    if made:
        dw.make("t", "col_0 text")
    assert "'col_0' gets bytes as text" in pipeline(work, EXTRACT, *programs, LOAD).cli("run").err
    assert dw.all("t") == [(text,)]
    for declared, value in (("text", text), ("blob", bytes.fromhex(text[2:]))):
        said = pipeline(work, EXTRACT, *programs, LOAD | {"columns": {"col_0": declared}}).cli("run").err
        assert ("as text" in said, dw.all("t")) == (False, [(value,)])


def test_an_option_still_reads_extracted_text(work, dw):
    dw.make("s", "day text, body blob", [("01/02/2026", b"a")])
    pipeline(work, EXTRACT, through("cat"), LOAD | {"date_format": "%d/%m/%Y"}).cli("run")
    assert dw.all("t") == [("2026-02-01", b"a")]


@pytest.mark.parametrize(
    ("text", "function", "value"), [("1,234.56", "round(1)", 1234.6), ("-12", "abs()", 12), ("12", "null_if('')", 12)]
)
def test_a_function_still_reads_extracted_text(work, dw, text, function, value):
    dw.make("s", "n text, body blob", [(text, b"a")])
    load = LOAD | {"stt": {"n": {"s": "col_0", "f": function}, "body": {"s": "col_1", "f": "null_if('')"}}}
    assert "'body' gets bytes as text" in pipeline(work, EXTRACT, through("cat"), load).cli("run").err
    assert dw.all("t") == [(value, "\\x61")]


@pytest.mark.parametrize(
    ("extracted", "held", "key"),
    [("12", "12", 12), ("12", "'12'", "12"), (b"a", "'\\x61'", "\\x61"), (b"a", "", b"a")],
)
def test_a_merge_finds_its_keys_in_a_column_of_no_type(work, dw, extracted, held, key):
    dw.make("s", f"id {'blob' if isinstance(extracted, bytes) else 'text'}, note text", [(extracted, "new")])
    dw.run("CREATE TABLE t (id PRIMARY KEY, note)")
    if held:
        dw.run(f"INSERT INTO t VALUES ({held}, 'old')")
    pipeline(work, EXTRACT, through("cat"), LOAD | {"insert_mode": "OVERWRITE_EXISTING"})
    for _ in range(2):
        work.cli("run")
        assert dw.all("t") == [(key, "new")]


def test_a_field_that_is_only_partly_bytes_stays_text(work, dw):
    dw.make("s", "body blob", [(b"a",), (b"b",), (b"c",)])
    pipeline(work, EXTRACT, through("sed '3s/.*/none/'"), LOAD).cli("run")
    assert sorted(dw.all("t")) == [("\\x61",), ("\\x62",), ("none",)]


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("in.tsv", lambda text: text),
        ("in.csv", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n"),
        ("in.gz", lambda text: gzip.compress(text.rstrip())),
    ],
)
def test_a_users_file_is_taken_as_it_is(work, dw, name, saved):
    dw.make("t", "id integer, note text", [(0, "old")])
    work.write(name, saved(b'1\tC:\\temp\\new\n2\t"a\n3\t\n4\tNULL\n5\tb"\n'))
    pipeline(work, local(name), LOAD).cli("run")
    assert dw.all("t") == [(1, "C:\\temp\\new"), (2, '"a'), (3, ""), (4, None), (5, 'b"')]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("1\ta\n2\tb\tc\n", {}, "line 2 of p.extract-local/in has 3 fields, not 2"),
        ("1\ta\n2\t\\d\n", {"escaped": True}, "line 2 of p.extract-local/in has a backslash"),
        ("1\ta\nx\tb\n", {}, "column 'id', line 2 of p.extract-local/in: the value 'x'"),
        ("1,a\n", {}, "rows of 1 field, and redshift:t has 2 columns"),
        ("1;a\n", {"columns": {"id": "integer", "note": "text"}}, "rows of 1 field; separate fields with tabs"),
    ],
)
def test_bad_rows_are_loud_and_leave_the_old_ones(work, dw, text, keys, message):
    dw.make("t", "id integer, note text", [(0, "old")])
    work.write("in", text)
    assert message in pipeline(work, local("in"), LOAD | keys).fails("run")
    assert dw.all("t") == [(0, "old")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_load_takes_the_options_that_its_errors_ask_for(work, dw, encoding):
    work.write("in", "Zoë\t1.234,50\t01/02/2026\r\n".encode(encoding))
    load = LOAD | {"columns": {"name": "text", "price": "decimal(8,2)", "day": "date"}}
    assert 'set "encoding"' in pipeline(work, local("in"), load).fails("run")
    load |= {"encoding": encoding, "decimal": ",", "thousands": ".", "date_format": "%d/%m/%Y"}
    pipeline(work, local("in"), load).cli("run")
    assert dw.all("t") == [("Zoë", 1234.5, "2026-02-01")]


def test_rejects_outlast_the_staged_files(work, dw):
    dw.make("t", "id integer CHECK (id < 3), note text")
    work.write("in", "1\ta\\tb\n2\t\\d\n3\tc\n")
    pipeline(work, local("in"), LOAD | {"escaped": True, "max_errors": 2}).cli("run")
    assert dw.all("t") == [(1, "a\tb")]
    dw.run("ALTER TABLE t RENAME TO old", "CREATE TABLE t (id integer, note text)")
    assert [reject["stage"] for reject in work.result("rejects", "--retry")["rejects"]] == ["read"]
    assert dw.all("t") == [(3, "c")]


@pytest.mark.parametrize(
    ("keys", "rows"),
    [
        ({"insert_mode": "TRUNCATE"}, [(2, "new")]),
        ({"insert_mode": "APPEND"}, [(1, "old"), (2, "new")]),
        ({"insert_mode": "OVERWRITE_EXISTING"}, [(1, "new")]),
    ],
)
def test_modes(work, dw, keys, rows):
    dw.make("t", "id int PRIMARY KEY, note text, made text DEFAULT 'here'", [(1, "old", "here")])
    work.write("in", f"{rows[-1][0]}\tnew\n")
    pipeline(work, local("in"), LOAD | keys).cli("run")
    assert dw.all("t") == [(*row, "here") for row in rows]


def test_an_extract_of_no_rows_leaves_the_warning_to_its_load(work, dw):
    dw.make("s", "id integer")
    dw.make("t", "id integer", [(1,)])
    extract, load = pipeline(work, {"type": "extract-redshift", "table": "s"}, LOAD).cli("run", "--json").json["steps"]
    assert extract["warnings"] == []
    assert load["warnings"] == ["the source has no rows, so redshift:t is now empty"]
    assert dw.all("t") == []


def test_the_report_names_staged_rows_plainly_and_counts_them_once(work, dw):
    dw.make("s", "id integer", [(1,), (2,), (3,)])
    steps = {"type": "extract-redshift", "table": "s"}, {"type": "emr-streaming", "mapper": "cat"}, LOAD
    pipeline(work, *steps).cli("run")
    work.cli("report", "-o", str(work.folder / "r.html"))
    text = re.sub(r"(\s*<[^>]*>\s*)+", "|", work.read("r.html"))
    assert "|Rows written|3|" in text
    assert "|Target|the output of p.extract-redshift|" in text
    assert "(staged)" not in text


def test_a_backslash_is_not_guessed_where_a_program_mixes_rows_and_files(work, dw):
    dw.make("s", "id integer, path text", [(1, None)])
    dw.make("t", "id integer, path text")
    both = command("cat INPUT1_STAGING_DIR/*/* > OUTPUT1_STAGING_DIR/all", input_node={"rows": "a", "file": "b"})
    steps = {"type": "extract-redshift", "table": "s", "name": "rows"}, local("in.tsv", name="file"), both
    work.write("in.tsv", "2\tplain\n")
    pipeline(work, *steps, LOAD).cli("run")
    work.write("in.tsv", "2\tC:\\temp\n")
    assert 'set "escaped"' in work.fails("run")
    assert dw.all("t") == [(1, None), (2, "plain")]
    pipeline(work, *steps, LOAD | {"escaped": False}).cli("run")
    assert dw.all("t") == [(1, None), (2, "C:\\temp")]


def test_no_file_is_an_error_and_an_empty_one_empties(work, dw):
    dw.make("t", "id integer", [(1,)])
    assert "p.transform has staged no file" in pipeline(work, command("true"), LOAD).fails("run")
    assert dw.all("t") == [(1,)]
    assert "is now empty" in pipeline(work, command("touch OUTPUT1_STAGING_DIR/none"), LOAD).cli("run").err
    assert dw.all("t") == []


@pytest.mark.parametrize(
    ("keys", "warning", "row"),
    [
        ({}, "'a' goes to 'b'", ("A", "B")),
        ({"columns": {"b": "text", "a": "text"}}, "'a' goes to 'b'", ("A", "B")),
        ({"columns": {"a": "text"}}, "only the first 1 of the 2 staged fields", (None, "A")),
        ({"mapping": {"b": "col_1"}}, "", ("B", None)),
    ],
)
def test_fields_go_by_position_and_say_so(work, dw, keys, warning, row):
    dw.make("s", "a text, b text", [("A", "B")])
    dw.make("t", "b text, a text")
    said = pipeline(work, {"type": "extract-redshift", "table": "s"}, LOAD | keys).cli("load").err
    assert (warning in said, bool(said), dw.all("t")) == (True, bool(warning), [row])


def test_folders_and_globs(work, dw):
    for name in ("in/1.tsv", "in/deep/2.tsv", "in/3.txt", "in/.4.tsv"):
        work.write(name, name.rpartition("/")[2].strip(".")[0])
    for path, numbers in (("in", [1, 2, 3]), ("in/**/*.tsv", [1, 2]), (str(work.folder / "in/*.txt"), [3])):
        pipeline(work, local(path), LOAD | {"columns": {"n": "int"}}).cli("run")
        assert dw.all("t") == [(number,) for number in numbers]
    assert "did you mean '1.tsv'" in pipeline(work, local("in/1.tvs"), LOAD).fails("run")


def test_extract_s3(work, dw, bucket, monkeypatch):
    for key, content in (("in/a.tsv", b"1\n"), ("in/b/c.tsv.gz", gzip.compress(b"2\n")), ("inner.tsv", b"3\n")):
        bucket.put(key, content)
    dw.make("t", "n integer")

    def extract(key, code=0):
        ran = pipeline(work, {"type": "extract-s3", "uri": f"s3://{bucket.name}/{key}"}, LOAD).cli("run", code=code)
        return ran.err if code else [number for (number,) in dw.all("t")]

    work.connect(lake=bucket.connection("other"))
    assert [extract(key) for key in ("in/a.tsv", "in/", "in", "*.tsv", "")] == [[1], [1, 2], [1, 2], [3], [1, 2, 3]]
    assert "did you mean 'a.tsv'" in extract("in/aa.tsv", 1)
    del work.settings["connections"]["lake"]
    for name, option in (
        ("ENDPOINT_URL", "endpoint"),
        ("ACCESS_KEY_ID", "access_key"),
        ("SECRET_ACCESS_KEY", "secret_key"),
        ("REGION", "region"),
    ):
        monkeypatch.setenv(f"AWS_{name}", bucket.options[option])
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    assert extract("inner.tsv") == [3]


def test_commands_on_a_pipeline(work, dw):
    dw.make("s", "id integer", [(1,)])
    work.write("in", "2\n")
    pipeline(
        work,
        {"type": "extract-redshift", "table": "s", "name": "rows"},
        local("in", name="files"),
        command("touch ran; cp INPUT1_STAGING_DIR/* OUTPUT1_STAGING_DIR", name="copy"),
        LOAD | {"table": "u", "columns": {"n": "int"}},
        LOAD | {"input_node": "rows"},
        {"source": ["redshift", "u"], "target": ["redshift", "v"]},
    )
    work.steps({"source": ["redshift", "s"], "target": ["redshift", "other"]}, file="z")

    def names(*arguments):
        return [step["name"] for step in work.cli(*arguments, "--json").json["steps"]]

    assert names("validate", "--connect") == ["rows", "files", "copy", "u", "t", "v", "other"]
    assert (names("map", "--dry-run"), dw.tables()) == (["u", "v", "other"], ["s"])
    assert (names("map", "--target", "p"), list(dw.types("u"))) == (["u", "v"], ["n"])
    assert (names("load", "--target", "t"), dw.all("t")) == (["rows", "t"], [(1,)])
    assert not (work.folder / "ran").exists()
    assert names("run", "--source", "in") == ["files", "copy", "u"]
    assert (len(names("run", "--target", "p")), dw.all("v")) == (6, [(2,)])
    assert sorted(dw.tables()) == ["s", "t", "u", "v"]
    (work.folder / "ran").unlink()
    assert "u: not compared" in work.cli("verify", "--target", "p").err
    dw.update("t", "id", 5)
    assert work.result("verify", "--target", "t", code=1)["rows_missing"] == 1
    assert not (work.folder / "ran").exists()


def test_names_are_a_pipelines_own(work, dw):
    for name in "ab":
        pipeline(work, command(f"echo {name} >> order", name="step1"), command("true", depends_on="step1"), file=name)
    work.cli("run")
    assert work.read("order") == "a\nb\n"
    assert "the pipeline in a.steps.json has the same name" in pipeline(work, file="b", name="A").fails("run", code=2)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"type": "extract_local", "path": "x"}, "did you mean 'extract-local'"),
        ({"path": "x"}, 'needs a "type"'),
        ({"type": "extract-local", "paht": "x"}, "did you mean 'path'"),
        ({"type": "extract-s3", "uri": "s3://key:secret@bucket/x"}, "with no keys in it"),
        ({"type": "extract-rds", "table": "s"}, 'needs "host_name"'),
        ({"type": "extract-rds", "host_name": "redshfit", "table": "s"}, "did you mean 'redshift'"),
        ({"type": "extract-redshift", "table": "s", "sql": "SELECT 1"}, "and not both"),
        ({"type": "sql-command", "script": "no such"}, "there is no script no such"),
        ({"type": "transform", "script": "gone.py"}, "there is no script gone.py"),
        ({"type": "transform", "script": "popetl.json"}, "nothing says what runs popetl.json"),
        (command("no-such-program -x"), "needs the program no-such-program"),
        (command("true", input_node="frist"), "did you mean 'first'"),
        (command("true", input_node={"first": "../up"}), "names the subfolder '../up'"),
        (command("true", output=["/tmp"]), "names the subfolder '/tmp'"),
        (command("true", name="first"), "the name 'first' is taken"),
        (command("true", script_arguments=["a\0"]), "no program can be given"),
        ({"type": "emr-streaming", "mapper": "gone.py"}, "there is no script gone.py"),
        ({"type": "emr-streaming", "mapper": "cat", "reducer": "no-such-program"}, "the reducer needs the program"),
        ({"type": "transform", "script": "windows.sh"}, "save it with LF"),
        (command("true", input_node=["first"]), "must be a name, or an object"),
        (LOAD | {"encoding": "latin-0"}, "the name of an encoding"),
        (LOAD | {"insert_mode": "KEEP_EXISTING"}, "must be one of"),
        (LOAD | {"insert_mode": "APPEND", "mode": "replace"}, "keep one"),
    ],
)
def test_a_faulty_step_is_reported_before_any_runs(work, dw, step, message):
    work.write("windows.sh", "cp $INPUT1_STAGING_DIR/* $OUTPUT1_STAGING_DIR\r\n")
    (error,) = pipeline(work, command("touch ran", name="first"), step).fails("run", code=2).splitlines()
    assert ("p.steps.json:" in error, message in error, "secret" in error) == (True, True, False), error
    assert not (work.folder / "ran").exists()


def test_no_value_of_any_key_crashes_the_reader(work, dw):
    from popetl import ConfigError, Project
    from popetl.spec.pipelines import FILE_KEYS
    from popetl.spec.pipelines.kinds import KINDS

    chance = random.Random(0)
    values = [
        None,
        True,
        -1,
        1.5,
        "",
        " ",
        "t",
        "\0",
        "\ud800",
        "x" * 5000,
        "'",
        [],
        [[]],
        ["t"],
        {},
        {"t": {}},
        {"t": 1},
    ]
    sound = {"path": "x", "uri": "s3://b/k", "host_name": "redshift", "table": "t", "command": "true", "mapper": "cat"}
    for _ in range(400):
        kind = chance.choice(list(KINDS))
        step = {"type": kind} | {key: value for key, value in sound.items() if key in KINDS[kind].keys}
        file = {"steps": [local("x", name="t"), step]}
        changed, keys = (file, FILE_KEYS) if chance.random() < 0.2 else (step, KINDS[kind].keys)
        changed[chance.choice(list(keys))] = chance.choice(values)
        with suppress(ConfigError):
            Project(work.folder, connections={"redshift": dw.url}, mappings=file).validate()
