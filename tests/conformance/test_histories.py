"""Random histories through every mode, against a plain Python model."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from tests.support.extremes import Case
from tests.support.systems import CORE
from tests.support.workspace import thorough

MERGE = {"keys": ["k"]}
MODES = {
    "replace": {},
    "append": {"mode": "append"},
    "where": {},
    "partition": {"partition": {"column": "day", "agg": "m"}},
    "window": {"partition": {"column": "day", "agg": "d", "start": -3}},
    "seq": {"seq": ["n", 100, 5], "mode": "append"},
    "inc": {"inc": ["tick"]},
    "inc by day": {"inc": ["day"], "partition": {"column": "day", "agg": "d"}, "seq": ["n"]},
    "merge": {"merge": MERGE},
    "merge with seq": {"merge": MERGE, "seq": ["n"]},
    "landing": {"merge": ["final", ["k"]], "inc": ["tick"]},
    "keep_on_null": {"merge": {**MERGE, "keep_on_null": True}},
    "delete_missing": {"merge": {**MERGE, "delete_missing": True}},
    "history": {"merge": {**MERGE, "history": True, "delete_missing": True}},
    "order_by": {"merge": {**MERGE, "order_by": "tick"}, "inc": ["tick"]},
    "lookback": {"merge": MERGE, "inc": {"column": "tick", "lookback": 3}},
}
WORDS = ["a", "A", "a ", "", None, "価格"]


class Source:
    """Rows of (k, word, tick, day), changed as each mode expects its source to change."""

    def __init__(self, mode, chance, words, today):
        self.mode, self.chance, self.words, self.today = mode, chance, words, today
        self.rows = []
        self.clock = 0

    def _row(self, key):
        chance, mode = self.chance, self.mode
        self.clock += 1 if mode == "order_by" else chance.choice([0, 0, 1])
        at = self.clock - chance.randrange(3) * (mode == "lookback")
        day = self.today - timedelta(chance.choice([0, 1, 3, 4, 40, 400]))
        if mode == "inc by day":
            day = self.today + timedelta(self.clock)
        timeless = chance.random() < 0.15 and mode != "order_by"
        return key, chance.choice(self.words), *((None, None) if timeless else (at, day.isoformat()))

    def change(self):
        keyed = "merge" in MODES[self.mode] and self.mode != "order_by"
        only_grows = self.mode in ("inc", "inc by day", "order_by")
        for _ in range(self.chance.randrange(15)):
            key = self.chance.choice([*range(20), None])
            if keyed or (not only_grows and self.chance.random() < 0.3):
                self.rows = [row for row in self.rows if row[0] != key]
            if only_grows or self.chance.random() < 0.8 or not self.rows:
                self.rows.append(self._row(key))
                self.rows += self.rows[-1:] * (not keyed and self.chance.random() < 0.2)
        self.rows = self.rows or [self._row(0)]


def modelled(mode, old, source, today):
    """The target's current rows after a load."""
    known = {row[0]: row for row in old}
    match mode:
        case "append" | "seq":
            return old + source
        case "where":
            return [row for row in source if row[0] is not None and row[0] < 6]
        case "window":
            first = (today - timedelta(3)).isoformat()
            return [row for row in source if (row[3] or "") >= first]
        case "merge" | "merge with seq" | "landing" | "lookback" | "order_by":
            return list((known | {row[0]: row for row in source}).values())
        case "keep_on_null":
            for row in source:
                before = known.get(row[0], row)
                known[row[0]] = tuple(was if new in (None, "") else new for was, new in zip(before, row, strict=True))
            return list(known.values())
    return list(source)


# MongoDB shares no SQL with the others.
@pytest.mark.spread(times=2, whole="mongo")
# Other tests run these three on every system.
@pytest.mark.parametrize("mode", [thorough(m) if m in ("append", "partition", "seq") else m for m in MODES])
def test_the_target_equals_the_model(mode, db, work, new_database, small_slices, pytestconfig, today):
    chance = random.Random(f"{mode} {db.kind}")
    origin = new_database(chance.choice(["sqlite", "postgres", "mysql"]))
    origin.make("facts", "k integer, word varchar(5), tick bigint, day date, poison varchar(5)")
    keys = MODES[mode]
    theirs, own = ([side.condition("k", "<", 6)] * (mode == "where") for side in (origin, db))
    step = {"source": ["origin", "facts", *theirs], "target": ["db", "facts", *own], **keys}
    work.connect(origin=origin).steps({**step, "sttappend": {"poison": {"t": "int"}}})
    table = "final" if mode == "landing" else "facts"
    work.cli("map")
    # Rows outside a where or a window are not the load's to touch.
    foreign = [(50, "kept", None, "2001-01-01")] * (mode in ("where", "window"))
    db.insert(table, [(*row, None) for row in foreign])
    words = [word for word in WORDS if word is None or not db.refuses(word, Case("varchar(5)", "text", [word]))]
    source, model, numbers, versions = Source(mode, chance, words, today), [], {}, 0

    # Starting workers takes most of the time.
    is_thorough = pytestconfig.getoption("thorough")
    has_workers = is_thorough or mode == "merge" or (db.kind in CORE and chance.random() < 0.2)

    def load(rows, code):
        origin.run("DELETE FROM facts")
        origin.insert("facts", rows)
        work.cli("load", "--processes", chance.randint(1, 4 if has_workers else 1), code=code)

    for _ in range(5 if is_thorough or db.kind in CORE else 3):
        if chance.random() < 0.8 or not source.rows:
            source.change()
        clean = [(*row, None) for row in source.rows]
        if chance.random() < 0.3:
            load([*clean, (-1, "x", source.clock + 1, (today + timedelta(999)).isoformat(), "bad")], code=1)
        else:
            load(clean, code=0)
            before, model = model, modelled(mode, model, source.rows, today)
            versions += len(set(model) - set(before))

        rows = db.select(table, "k, word, tick, day" + ", valid_to" * (mode == "history"))
        rows = [row for row in rows if not any(row[4:])]
        assert Counter((*row[:3], row[3] and str(row[3])[:10]) for row in rows) == Counter(model + foreign)
        assert db.staged() == []
        if mode == "history":
            assert db.count(table) == versions
        if "seq" in keys:
            start, stride = (*keys["seq"][1:], 1, 1)[:2]
            assert [n for (n,) in db.all(table, "n")] == list(range(start, start + stride * len(model), stride))
        if mode == "merge with seq":
            assert numbers.items() <= (numbers := dict(db.all(table, "k, n"))).items()
