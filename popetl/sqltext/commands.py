"""The lines that each database's own client carries out itself, and what popetl makes of them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

Action = Literal["go", "delimiter", "print", "connect", "exit", "sql", "skip", "refuse"]


@dataclass(frozen=True)
class Command:
    line: int
    action: Action
    argument: str = ""


def _rules(*rules: tuple[str, Action]) -> list[tuple[re.Pattern[str], Action]]:
    """A pattern's group is the command's argument."""
    return [(re.compile(rf"\s*+(?:{pattern})\s*", re.IGNORECASE), action) for pattern, action in rules]


_REST = r"(?:\s.*)?"
_PSQL = _rules(
    (r"\\(?:q?echo|warn)(?:\s+(.*))?", "print"),
    (r"""\\c(?:onnect)?\s+("(?:[^"]|"")+"|[\w-]+)\s*+;?""", "connect"),
    (r"\\q(?:uit)?", "exit"),
    (rf"(\\(?:(?:un)?restrict|timing|pset|conninfo|[atxl]|d[a-z]*\+?)){_REST}", "skip"),
    (r"(\\set\s+(?:ON_ERROR_STOP|QUIET|ECHO|VERBOSITY|SHOW_CONTEXT))\b.*", "skip"),
    (r"(\\encoding)\s+utf-?8", "skip"),
    (r"(\\\S*).*", "refuse"),
)
_DOTS = _rules(
    (r"\.print(?:\s+(.*))?", "print"),
    (r"\.(?:quit|exit)", "exit"),
    (
        rf"(\.(?:bail|changes|echo|eqp|headers?|indexes|mode|nullvalue|schema|stats|tables|timeout|timer|width)){_REST}",
        "skip",
    ),
    (r"(\.[a-z]+).*", "refuse"),
)
_SETTINGS = "echo|feed|head|line|page|serverout|term|tim|trim|ver|define|sqlbl|scan|long|null|wrap|tab"
_CLIENTS = {
    **dict.fromkeys(("postgres", "redshift", "vertica"), _PSQL),
    **dict.fromkeys(("sqlite", "duckdb"), _DOTS),
    "mysql": _rules(
        (r"(?:delimiter|\\d)\s+(\S+).*", "delimiter"),
        (r"(use\s+(?:`[^`]+`|\w+))", "sql"),
        (r"(?:exit|quit|\\q)\s*+;?", "exit"),
        (rf"((?:no)?(?:warnings?|tee|pager)|status|\\[-Wwts])(?:\s*+;)?{_REST}", "skip"),
        (rf"(source|system|connect|charset|\\\S){_REST}", "refuse"),
    ),
    "sql": _rules(
        (r"(:on\s+error)\s+exit", "skip"),
        (r":?(?:exit|quit)", "exit"),
        (r"(:[a-z]+|!!).*", "refuse"),
    ),
    "oracle": _rules(
        (r"pro(?:mpt)?(?:\s+(.*))?", "print"),
        (r"(?:exit|quit)(?:\s+(?:success|0))?\s*+;?", "exit"),
        (r"exec(?:ute)?\s+(.*)", "sql"),
        (
            rf"(rem(?:ark)?|spool|show?|col(?:umn)?|whenever|desc(?:ribe)?|set\s+(?:{_SETTINGS})\w*){_REST}",
            "skip",
        ),
        (
            rf"(@@?|!).*|(conn(?:ect)?|disconnect|start|host|def(?:ine)?|accept|var(?:iable)?|exit|quit){_REST}",
            "refuse",
        ),
    ),
}
_GO = re.compile(r"\s*+go(?:\s+(\d{1,9}))?\s*+;?\s*+(?:--.*|/\*.*\*/)?\s*", re.IGNORECASE)


def command_in(text: str, line: int, dialect: str, *, mid_statement: bool) -> Command | None:
    if go := _GO.fullmatch(text):
        return Command(line, "go", go[1] or "1")
    if dialect == "oracle" and text.strip() == "/":
        return Command(line, "go", "1")
    # sqlcmd alone takes its commands anywhere in a batch.
    for pattern, action in () if mid_statement and dialect != "sql" else _CLIENTS.get(dialect, ()):
        if match := pattern.fullmatch(text.rstrip()):
            argument = match[match.lastindex] if match.lastindex else ""
            if action == "sql" and dialect == "oracle":
                argument = f"BEGIN {argument.rstrip(';')}; END;"
            return Command(line, action, argument)
    return None
