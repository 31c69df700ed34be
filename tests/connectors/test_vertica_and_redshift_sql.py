"""Every statement of every mode, as the stand-ins heard it, goes through sqlfluff."""

import re
from contextlib import closing

import pytest
from sqlfluff.core import Linter

from tests.support.redshift_front import RedshiftFront
from tests.support.rehearsal import MODES
from tests.support.systems.redshift import Redshift
from tests.support.systems.vertica import Vertica

COLUMNS = {
    "id": "int",
    "name": "varchar(20)",
    "price": "decimal(12,2)",
    "ratio": "double",
    "day": "date",
    "seen": "timestamptz",
    "it's odd %?": "blob",
}
_ROW = "1,{},1.5,0.1,2026-01-02,2026-01-02 03:04:05Z,{}\n"
# Valid forms that sqlfluff refuses: a pattern, what is parsed in its place, and the vendor's syntax.
# Those marked unverified were not found in the manual.
REFUSED = {
    "vertica": [
        (r"^AT EPOCH \d+ ", "", "Historical queries: AT EPOCH { LATEST | integer } SELECT ..."),
        (r" NO COMMIT$", "", "COPY: ... [ ENFORCELENGTH ] [ ABORT ON ERROR ] [ NO COMMIT ], as the driver sends it"),
        (
            r"^LOCK TABLE (\S+) IN EXCLUSIVE MODE( NOWAIT)?$",
            r"DELETE FROM \1",
            "LOCK [ TABLE ] [schema.]table [,...] IN { lock_type } MODE [ NOWAIT ]",
        ),
        (r"^SHOW (SEARCH_PATH|LOCALE)$", "SELECT 1", "SHOW { parameter | ALL }, which lists both"),
        (r" long varbinary\(", " varbinary(", "Long data types: LONG VARBINARY, with a max-length"),
        # That LockTimeout is a session's parameter is unverified. A refusal is passed over.
        (r"^ALTER SESSION SET LockTimeout = \d+$", "SELECT 1", "ALTER SESSION SET [PARAMETER] parameter=value[,...]"),
        (r"^SELECT CURRENT_USER$", "SELECT 1", "unverified"),
    ],
    "redshift": [],
}


def every_mode(work, db):
    """The rows repeat, and one has a NULL key."""

    def run(step, *commands):
        for command in commands:
            work.steps(step).cli(command, "--processes", 1)

    plain = {"source": ["file", "in.csv"], "columns": COLUMNS}
    work.write("in.csv", ",".join(COLUMNS) + "\n" + _ROW.format("a", "\\x"))
    run({**plain, "target": ["db", "t"], "primary_key": ["id"]}, "run")
    db.make("parent", "id integer PRIMARY KEY, boss integer, FOREIGN KEY (boss) REFERENCES parent (id)")
    run({"source": ["db", "t"], "target": ["db", "parent"], "mapping": {"id": "id", "boss": "id"}}, "load")
    run({**plain, "target": ["db", "mart.t"], **MODES[0]}, "run")
    checks = {
        "not_null": ["id"],
        "unique": [["id"]],
        "accepted_values": {"name": ["a"]},
        "sql": "SELECT id FROM {rows}",
    }
    again = {"source": ["db", "t"], "target": ["db", "mart.t"], "mapping": {"id": "id", "name": "name"}}
    assert "it returned 1 row" in work.steps({**again, "checks": checks}).fails("load")
    work.write("in.csv", ",".join(COLUMNS) + "\n" + _ROW.format("a", "ab") * 2 + _ROW.format("", "ab"))
    for at, mode in enumerate(map(dict, MODES[1:])):
        # Short statements parse faster, so only two merges have every type: once as keys, and once compared.
        few = {name: COLUMNS[name] for name in ("id", "name", "day", "seen")}
        columns = COLUMNS if mode == MODES[-1] or mode.get("merge", {}).get("history") else few
        run({**plain, "columns": columns, "target": ["db", f"t{at}", mode.pop("where", "")], **mode}, "run")
    for policy, more in (("evolve", "more"), ("archive", "other")):
        wider = {**COLUMNS, "name": "varchar(40)", "price": "decimal(14,2)", more: "int"}
        run({"target": ["db", "final"], "columns": wider, "on_change": policy}, "map")
    query = {"query": ["db", "SELECT id, seen FROM t;"]}
    cursors = ({"source": ["db", "t", "1 = 1"], "mapping": {name: name}, "inc": [name]} for name in list(COLUMNS)[:-1])
    steps = [{"source": ["db", "t"]}, query, {**query, "partition": {"column": "seen", "agg": "m"}}, *cursors]
    for at, step in enumerate(steps):
        run({**step, "target": ["file", f"out{at}.csv"]}, "load")


def require_parsed(dialect, statements):
    """Parsing is slow, so statements that differ only in their names, values and repeats are parsed once."""
    shapes, needed = {}, set()
    for sql in statements:
        for pattern, accepted, _ in REFUSED[dialect]:
            sql, changes = re.subn(pattern, accepted, sql)
            needed |= {pattern} if changes else set()
        words = re.findall(r"\w+|\S", re.sub(r"""'[^']*'|"[^"]*"|\w*\d\w*|[<>]=? """, "", sql))
        shapes.setdefault((words[0], frozenset(words)), sql)
    # Nor is one parsed whose words all stand in another of its kind.
    fullest = [sql for (verb, words), sql in shapes.items() if not any(verb == v and words < w for v, w in shapes)]
    linter = Linter(dialect=dialect)
    faults = {sql: linter.parse_string(f"{sql};\n").violations for sql in fullest}
    wrong = [f"{sql}\n{violations[0].desc()}" for sql, violations in faults.items() if violations]
    assert not wrong, "\n\n".join(wrong)
    assert needed == {pattern for pattern, _, _ in REFUSED[dialect]}
    assert linter.parse_string("DELETE FROM t WHERE;\n").violations


def test_vertica(work, new_database, monkeypatch):
    with Vertica.on(new_database("postgres")) as db:
        every_mode(work.connect(db=db), db)
        monkeypatch.setenv("POPETL_SLICE_BYTES", "10")
        work.steps({"source": ["db", "t1"], "target": ["db", "copy"], "merge": {}}).cli("load", "--processes", 2)
        assert all(
            any(part in sql for sql in db.wire.heard)
            for part in ("MERGE", "<=>", "IS NULL) = ", "KSAFE", "RANK()", ") % ")
        )
        require_parsed("vertica", db.wire.heard)


# By default it is enough that PostgreSQL runs these statements.
@pytest.mark.thorough
def test_redshift(work, new_database, bucket):
    with Redshift.on(new_database("postgres")) as db, closing(RedshiftFront(db, bucket)) as front:
        every_mode(work.connect(db=front), db)
        work.connect(db={**front.url, "iam_role": "default"}).cli("load", "--full-refresh")
        assert all(any(part in sql for sql in front.heard) for part in ("COPY", "UNLOAD", "FETCH", "RANK()", "VALUES"))
        unloaded = (re.match(r"(?s)UNLOAD \('(.*)'\) TO", sql) for sql in front.heard)
        require_parsed("redshift", [*front.heard, *(found[1].replace("''", "'") for found in unloaded if found)])
