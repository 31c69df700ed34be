"""The manual's examples run, on a copy of the example project, and its references are those of the code."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from benchmarks import chart
from docs.reference import generate
from popetl.cli.commands import commands
from tests.support.systems.sqlite import Sqlite
from tests.support.workspace import ROOT

PAGES = {
    str(page.relative_to(ROOT)).removeprefix("docs/"): page.read_text()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
# A comment above a block names the file that it is taken from, or that the page's other examples need it saved as.
BLOCKS = [
    (page, text.count("\n", 0, block.start()) + 1, *block.groups())
    for page, text in PAGES.items()
    for block in re.finditer(r"(?ms)^(?:<!-- (save: )?(\S+) -->\n+)?```(\w+)\n(.*?)^```", text)
]
EXAMPLES = [
    pytest.param(page, language, text, id=f"{page}:{line}")
    for page, line, _, file, language, text in BLOCKS
    if not file and language in ("json", "sh", "python")
]


@pytest.fixture
def checkout(tmp_path):
    for folder in ("configs", "sql_scripts", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.db", ".popetl"))
    return tmp_path


def run(folder, *command):
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def run_here(program, *arguments):
    """In this process, which is quick."""
    ran = CliRunner().invoke(commands, arguments, catch_exceptions=False)
    assert (program, ran.exit_code) == ("popetl", 0), ran.output


def assert_demo_runs(checkout, *popetl):
    for line in re.findall(r"(?m)^\t\$\(BIN\)/popetl (.*)", (ROOT / "Makefile").read_text()):
        run(checkout, *popetl, *line.split())
    with closing(Sqlite(f"sqlite:///{checkout}/configs/warehouse.db")) as warehouse:
        assert warehouse.rows("SELECT status, COUNT(*) FROM orders GROUP BY 1") == [("cancelled", 1), ("shipped", 59)]
        assert warehouse.value("SELECT SUM(orders) FROM revenue_by_category") == 59
        assert warehouse.all("shops")[1][1:3] == ("Old Mill", "01608")


@pytest.mark.parametrize(("page", "language", "text"), EXAMPLES)
def test_example(checkout, monkeypatch, page, language, text):
    monkeypatch.chdir(checkout)
    for its_page, _, is_saved, file, _, content in BLOCKS:
        if is_saved and its_page == page:
            (checkout / "configs" / file).parent.mkdir(exist_ok=True)
            (checkout / "configs" / file).write_text(content)
    if language == "python":
        run(checkout, sys.executable, "-c", text)
    elif language == "sh":
        for line in text.splitlines():
            run_here(*shlex.split(line, comments=True))
    else:
        (checkout / "configs" / ("example.json" if text.startswith("[") else "popetl.json")).write_text(text)
        run_here("popetl", "run")


def test_excerpts_are_in_their_files():
    excerpts = [(file, text) for _, _, is_saved, file, _, text in BLOCKS if file and not is_saved]
    assert [file for file, text in excerpts if text not in (ROOT / file).read_text()] == []


def test_the_demo_runs_from_a_wheel(checkout):
    source, installed = checkout / "source", checkout / "installed"
    shutil.copytree(ROOT / "popetl", source / "popetl", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(source, sys.executable, "-m", "build", "--wheel", "--no-isolation")
    shutil.unpack_archive(next(source.glob("dist/*.whl")), installed, "zip")
    program = f"import sys; sys.path.insert(0, {str(installed)!r}); from popetl import cli\n"
    program += "assert 'installed' in cli.__file__; cli.main()"
    assert_demo_runs(checkout, sys.executable, "-c", program)


def test_the_references_are_as_the_code_writes_them():
    stale = [path.name for path, text in generate.pages().items() if path.read_text() != text]
    assert stale == [], "run: python docs/reference/generate.py"


def test_the_chart_shows_the_published_figures():
    assert chart.CHART.read_text() == chart.chart(PAGES["performance.md"])


def test_links_lead_somewhere():
    dead = []
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for page, section in re.findall(r"\]\(([\w./-]+\.md)?(?:#([\w-]+))?\)", path.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (path.parent / (page or path.name)).read_text())
            if section not in ["", *(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)]:
                dead.append(f"{path.name}: {page}#{section}")
    assert dead == []
