"""The report's page as a tree, and projects that give it something to show."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

HOSTILE = """</title></style></svg><script>alert(1)</script><img src=x onerror=alert(1)>"'&amp;"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self._tree = TreeBuilder()
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source.strip())
        self.root = self._tree.close()

    def handle_starttag(self, tag, attrs):
        self._tree.start(tag, dict(attrs))
        if tag in ("meta", "link"):
            self._tree.end(tag)

    def handle_endtag(self, tag):
        assert self._tree.end(tag).tag == tag

    def handle_data(self, data):
        self._tree.data(data)

    @property
    def headline(self):
        return text_of(self.root.find(".//h1"))

    @property
    def sections(self):
        return {section.get("id"): section for section in self.root.iter("section")}

    def story(self, name):
        (found,) = (part for part in self.sections["steps"].iter("details") if text_of(part.find(".//b")) == name)
        return found


def text_of(element):
    """Without the signs of states."""
    own = "" if element.get("role") == "img" else element.text or ""
    return own + "".join(text_of(child) + (child.tail or "") for child in element)


def rows_of(element):
    return [[text_of(cell) for cell in row] for row in element.find(".//tbody")]


def report(work, *flags):
    work.cli("report", "-o", work.folder / "report.html", *flags)
    return Page(work.folder / "report.html")


def load(table, source="in.csv", **keys):
    return {"source": ["file", source], "target": ["sqlite", table], **keys}


def run_hostile_project(work):
    """HOSTILE is a step, a table, a column, a position, a reject, a check's finding, an error and a script."""
    quoted = '"' + HOSTILE.replace('"', '""') + '"'
    work.write("in.csv", f"{quoted},n\n{quoted},1\na,{quoted}\n")
    keys = {"sttappend": {"n": {"t": "int"}}, "on_error": "reject"}
    work.steps(
        load(HOSTILE, inc=[HOSTILE], **keys),
        load("checked", checks={"accepted_values": {HOSTILE: ["a"]}}, depends_on=HOSTILE),
        load("long", name="\u202e\x1b" + "W" * 300, depends_on=HOSTILE),
        {"exec": ["sqlite", f"SELECT {HOSTILE}"], "depends_on": HOSTILE},
        load("last", depends_on=["checked", HOSTILE]),
    ).cli("run", code=1)
