"""Each addition that CONTRIBUTING.md describes takes one source file. They are tried on a copy of the package."""

import re
import shutil
import subprocess
import sys

from tests.support.workspace import ROOT

PAGE = (ROOT / "CONTRIBUTING.md").read_text()


def test_a_function_a_type_and_a_format_each_take_one_file(work, postgres, tmp_path):
    package = shutil.copytree(ROOT / "popetl", tmp_path / "popetl")
    function, diff = re.findall(r"(?ms)^```(?:python|diff)\n(.*?)^```", PAGE)
    above, row = (line[1:] for line in diff.splitlines(keepends=True))
    with (package / "transforms/functions.py").open("a") as functions:
        functions.write(function)
    dialect = package / "dialects/postgres.py"
    dialect.write_text(dialect.read_text().replace(above, above + row))
    shutil.copy(ROOT / "tests/support/formats/arrow.py", package / "connectors/file/formats")

    postgres.run("CREATE TABLE t (word text, tx xid8)", "INSERT INTO t VALUES ('abc', '18446744073709551615')")
    work.steps(
        {"source": ["postgres", "t"], "target": ["file", "t.arrow"], "sttappend": {"word": {"f": "reverse()"}}},
        {"source": ["file", "t.arrow"], "target": ["postgres", "back"]},
    )
    for command in ("run", "verify"):
        work.process(command, cwd=tmp_path)
    assert postgres.all("back") == [("cba", 2**64 - 1)]

    generator = shutil.copytree(ROOT / "docs/reference", tmp_path / "reference")
    subprocess.run([sys.executable, "-m", "reference.generate"], cwd=tmp_path, check=True)
    for page, entry in (("functions", "`reverse()`"), ("types", "`xid8`"), ("connectors", "`.arrow`")):
        assert entry in (generator / f"{page}.md").read_text()


def test_the_paths_that_it_names_exist():
    assert [
        path for path in re.findall(r"[`(]((?:popetl|tests|docs)/[\w./-]+)", PAGE) if not (ROOT / path).exists()
    ] == []
