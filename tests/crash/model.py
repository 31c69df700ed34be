"""What each mode makes of the rows that a target holds, worked out with nothing of popetl's.

A row is (id, day, rev, name). Under `history` it also says whether it is the current version.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

COLUMNS = "id integer PRIMARY KEY, day date, rev integer, name varchar(40)"
NAMES = ("id", "day", "rev", "name")
_WINDOW = "2026-02-01"
# Outside both the window and the `where`.
STRANGERS = [(-n, "2025-06-01", 0, "not the source's") for n in (1, 2)]


def is_bad(key):
    """Such a row has a long name, for a mode that takes rejects to set aside."""
    return key % 7 == 0


def _mirror(held, source):
    return source


def _upsert(held, source):
    return {row[0]: row for row in (*held, *source)}.values()


def _add_new(held, source):
    return [*held, *(set(source) - set(held))]


def _version(held, source):
    current = {row[:4] for row in held if row[4]}
    return [(*row[:4], row[4] and row[:4] in source) for row in held] + [(*r, True) for r in source if r not in current]


def _replace_window(held, source):
    return [row for row in held if row[1] < _WINDOW] + [row for row in source if row[1] >= _WINDOW]


@dataclass(frozen=True)
class Mode:
    outcome: Callable
    keys: dict = field(default_factory=dict)
    flags: tuple = ()
    # Its source may gain rows, but not change or lose any.
    only_grows: bool = False
    suits_files: bool = False
    # The target's, where the suite makes it and the load does not.
    columns: str = ""
    # The target has rows that the load must leave alone.
    has_strangers: bool = False
    where: str = ""
    # Another table's foreign key refers to the target.
    is_parent: bool = False

    @property
    def takes_rejects(self):
        return "on_error" in self.keys

    def after(self, held, source):
        return sorted(self.outcome(held, [row for row in source if not (self.takes_rejects and is_bad(row[0]))]))


_INC, _BY_ID = {"inc": ["rev"]}, {"keys": ["id"]}
_REJECTING = {"on_error": "reject", "max_rejects": 1000}
_NARROW = {**_REJECTING, "sttappend": {"name": {"t": "varchar(20)"}}}
_KEYLESS = COLUMNS.replace(" PRIMARY KEY", "")
MODES = {
    "replace": Mode(_mirror, suits_files=True),
    "append": Mode(lambda held, source: held + source, {"mode": "append"}, suits_files=True, columns=_KEYLESS),
    "inc": Mode(_add_new, _INC, only_grows=True, suits_files=True),
    "seq": Mode(_add_new, {**_INC, "seq": ["number"]}, only_grows=True, suits_files=True),
    "refresh": Mode(_mirror, _INC, ("--full-refresh",), suits_files=True),
    "merge": Mode(_upsert, {"merge": _BY_ID}),
    "inc_merge": Mode(_upsert, {**_INC, "merge": _BY_ID}),
    "landing": Mode(_upsert, {"merge": {**_BY_ID, "table": "t"}}),
    "delete_missing": Mode(_mirror, {"merge": {**_BY_ID, "delete_missing": True}}),
    "history": Mode(_version, {"merge": {**_BY_ID, "history": True, "delete_missing": True}}),
    "window": Mode(_replace_window, {"partition": {"column": "day", "agg": "m", "start": _WINDOW}}, has_strangers=True),
    "where": Mode(lambda held, source: STRANGERS + source, has_strangers=True, where="id > 0"),
    "checked": Mode(_add_new, {**_INC, "checks": {"unique": ["id"], "min_rows": 0}}, only_grows=True, suits_files=True),
    "unfit_rows": Mode(_add_new, {**_INC, **_NARROW}, only_grows=True, suits_files=True),
    "refused_rows": Mode(_mirror, _REJECTING, columns=f"{COLUMNS}, CHECK (id % 7 <> 0)"),
    "parent": Mode(_mirror, is_parent=True),
}


class Story:
    """A source's rows, night after night."""

    def __init__(self, random, *, only_grows):
        self._random, self._only_grows = random, only_grows
        self._rows, self._rev, self._last_id = {}, 1, 0
        self._add(24, self._rev)

    def _put(self, key, rev):
        day = f"2026-{1 + key % 3:02}-{self._random.randint(1, 28):02}"
        self._rows[key] = (key, day, rev, f"{self._random.getrandbits(64):x}é" + "-" * 20 * is_bad(key))

    def _add(self, count, rev):
        for _ in range(count):
            self._last_id += 1
            self._put(self._last_id, rev)

    def next(self):
        # Late, with the value of the last position.
        self._add(1, self._rev)
        self._rev += 1
        if not self._only_grows:
            for key in self._random.sample(sorted(self._rows), 4):
                del self._rows[key]
            for key in self._random.sample(sorted(self._rows), 4):
                self._put(key, self._rev)
        self._add(3, self._rev)
        return sorted(self._rows.values())
