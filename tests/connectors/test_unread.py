"""What the file readers give for a step that sets bad rows aside."""

import gzip
import pickle
import random

import openpyxl
import pytest

from popetl.connectors.file import delimited, reading
from popetl.connectors.file.source import FileSource
from popetl.model import types
from popetl.model.endpoints import Connection, Endpoint
from popetl.model.errors import Miscut, StepError


class Read:
    def __init__(self, folder, name, options, hints, parts):
        connection = Connection("file", "file", database=str(folder))
        source = FileSource(Endpoint(connection, name, options=options, sets_aside=True))
        self.columns = source.settle(
            {column.name: hints.get(column.name) for column in source.schema().columns}
        ).columns
        self.batches = [batch for part in source.cut(self.columns, parts) for batch in part.batches(None)]
        self.unread = [row for batch in self.batches for row in batch.unread]
        self.aside = {int(row.place.split()[1]): row.text for row in self.unread}

    @property
    def rows(self):
        """By their lines."""
        return {
            int(batch.locate(at).split()[1]): tuple(row.values())
            for batch in self.batches
            for at, row in enumerate(batch.data.to_pylist())
        }


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", hints=None, parts=1, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Read(tmp_path, name, options, hints or {}, parts)

    return read


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_ragged_rows_and_an_open_quote(read, ending):
    got = read(ending.join(["a,b", " x ,1", "p,q,r", "z", '"open,2', "", ",", "y,3"]))
    assert got.rows == {2: (" x ", "1"), 8: ("y", "3")}
    assert got.aside == {3: "p,q,r", 4: "z", 5: '"open,2'}
    assert [row.reason[:23] for row in got.unread[1:]] == ["has 1 field, not 2; com", "opens a quote that is n"]
    assert got.columns[1].type == types.BIGINT


@pytest.mark.parametrize(
    "bad",
    [
        '"a"b,2',
        '"open,2',
        '2,"open',
        '1,"one\ntwo, "2" more"',
        '1,"say "hi"\nmore, text"',
        '1,"one\nof 5" length"',
        "1,2,3",
    ],
)
def test_no_part_of_a_broken_row_passes_for_a_row(read, bad):
    got = read(f'a,b\n{bad}\nx,1\n"y",2\n{bad}')
    assert list(got.rows.values()) == [("x", "1"), ("y", "2")]
    assert list(got.aside.values()) == [bad, bad]


def test_ragged_rows_at_the_top_do_not_change_the_layout(read):
    assert read("a;b\n1;2;3\n4;5;6\n7;8\n").rows == {4: ("7", "8")}
    assert read('"x"y,1\n1\n2,3\n4,5\n', header=False).aside == {1: '"x"y,1', 2: "1"}
    assert read("a,b\n1,2,3\n").aside == {2: "1,2,3"}
    for header in (b'"a"b,c', b"caf\xe9,c"):
        with pytest.raises(StepError, match=r"line 1 of in\.csv"):
            read(header + b"\n1,2\n")


@pytest.mark.parametrize(
    ("content", "encoding", "text"),
    [
        (b"a,b\ncaf\xe9,1\n\xc3\xa9,2\n", "utf-8", r"caf\xe9,1"),
        (b"a,b\ncaf\x81,1\n\xe9,2\n", "cp1252", r"caf\x81,1"),
        ("a,b\ncaf\ud800,1\né,2\n".encode("utf-16", "surrogatepass"), "utf-16", r"caf\x00\xd8,1"),
    ],
)
def test_bytes_that_are_no_text(read, content, encoding, text):
    got = read(content, encoding=encoding)
    assert (got.rows, got.aside) == ({3: ("é", "2")}, {2: text})
    assert '"encoding"' in got.unread[0].reason


def test_a_value_in_an_unnamed_column_and_a_misspelt_number(read):
    got = read("k;n;\na;1,5;\nb;2,5;x\nc;3.5;\nd;4,5;\n", hints={"n": types.decimal(5, 1)}, decimal=",")
    assert got.rows == {2: ("a", "1.5"), 5: ("d", "4.5")}
    assert [(row.text, row.column) for row in got.unread] == [("b;2,5;x", None), ("c;3.5;", "n")]


def test_a_stray_value_does_not_hide_the_spelling_of_the_others(read):
    content = "n;day\n1.234,5;31/01/2026\nn/a;soon\n1.500;01/02/2026\n"
    got = read(content, hints={"n": types.decimal(9, 1), "day": types.DATE})
    assert list(got.rows.values()) == [("1234.5", "2026-01-31"), ("n/a", "soon"), ("1500", "2026-02-01")]


def test_json_lines(read):
    bad = ['{"a": 2', "[1]", '{"a": 3, "b": "x:y", "a": 4}', '{"a": ' + "[" * 9999, r'{"a": "\ud800"}']
    lines = ['\ufeff{"a": 1}', "", *bad, r'{"a": 5, "\u003a": {"k": 1, "k": 2}}']
    got = read("\r\n".join(lines).encode() + b'\n{"a": "\xe9"}', "in.jsonl")
    assert got.rows == {1: ("1", None), 8: ("5", '{"k": 1, "k": 2}')}
    assert list(got.aside.items()) == [*enumerate(bad, 3), (9, r'{"a": "\xe9"}')]
    assert "the key 'a' twice" in got.unread[2].reason
    assert got.columns[0].type == types.BIGINT


def test_a_json_array(read):
    got = read(b'[{"a": 1},\n7,\n{"a": 2, "a": 3},\n{"a": "\xe9"},\n{"a": 4}]', "in.json")
    assert (got.rows, list(got.aside)) == ({1: ("1",), 5: ("4",)}, [2, 3, 4])


@pytest.mark.parametrize("name", ["in.jsonl", "in.json"])
def test_a_repeated_key_fails_a_step_that_takes_no_rejects(work, name):
    work.write(name, '{"a": 1}\n{"a": 2, "a": 3}\n')
    work.steps({"source": ["file", name], "target": ["file", "out.csv"]})
    assert f"line 2 of {name} has the key 'a' twice" in work.fails("load")


def test_error_cells(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["k", "n"], ["a", 1], ["b", "#DIV/0!"], ["c", "=1+1"], ["d", 4]):
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    got = read(None, "in.xlsx")
    assert (got.rows, got.aside) == ({2: ("a", "1"), 5: ("d", "4")}, {3: "b\t#DIV/0!", 4: "c\t=1+1"})
    assert [row.column for row in got.unread] == ["n", "n"]


def use_blocks(monkeypatch, size, first=None):
    monkeypatch.setattr(delimited, "batch_bytes", lambda width: size)
    monkeypatch.setattr(delimited, "_FIRST_BYTES", first or size)


@pytest.mark.parametrize("seed", range(12))
def test_each_row_is_read_or_set_aside_wherever_blocks_and_slices_end(read, monkeypatch, seed):
    chance = random.Random(seed)
    use_blocks(monkeypatch, chance.randrange(5, 200), first=7)
    good = {"x": "x", '"p,""q"""': 'p,"q"', **({'"l\nm"': "l\nm"} if seed % 3 else {})}
    bad = ["a,b", '"open', '"a"b', '"l\n, m"n"o"']
    mark = ", " if seed % 5 == 1 else ","
    text, rows, aside = f"n{mark}v\n0{mark}x\n", {2: ("0", "x")}, {}
    for n in range(1, 300):
        line, value = text.count("\n") + 1, chance.choice([*good] * 8 + bad)
        text += f"{n}{mark}{value}" + chance.choice(["\n", "\r\n", "\n\n"])
        if value in good:
            rows[line] = (str(n), good[value])
        else:
            aside[line] = f"{n}{mark}{value}"
    saved = (gzip.compress(text.encode()), "in.csv.gz") if seed % 4 == 0 else (text,)
    try:
        got = read(*saved, parts=3)
    except Miscut:
        got = read(*saved)
    assert (got.rows, got.aside) == (rows, aside)


def test_a_quote_left_open_for_more_than_a_row_may_hold(read, monkeypatch):
    monkeypatch.setattr(delimited, "ROW_BYTES", 2000)
    use_blocks(monkeypatch, 100)
    got = read('a,b\n"open,1\n' + "x,2\n" * 2000)
    assert (len(got.rows), got.aside) == (2000, {2: '"open,1'})
    assert max(len(batch.data) for batch in got.batches) < 100


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_locating_many_rows_reads_the_file_twice_at_most(read, monkeypatch, name):
    use_blocks(monkeypatch, 1000)
    content = b"a,b\n" + b"x,1\n" * 10_000
    got, starts, text = read(gzip.compress(content) if name.endswith("gz") else content, name), [], reading.File.text
    assert pickle.loads(pickle.dumps(got.batches[1].locate))(0) == f"line 252 of {name}"
    monkeypatch.setattr(reading.File, "text", lambda file, offset=0: starts.append(offset) or text(file, offset))
    assert list(got.rows) == list(range(2, 10_002))
    assert starts.count(0) <= 1
    assert len(starts) <= (0 if name.endswith("gz") else 2 * len(got.batches))
