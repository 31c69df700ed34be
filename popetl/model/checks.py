"""What a load's rows must satisfy, and what became of each check."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from popetl.model.errors import BadValue, StepError
from popetl.model.schema import match_name, suggest

Name = Literal["not_null", "unique", "min_rows", "accepted_values", "sql"]
Verdict = Literal["pass", "fail", "error", "skipped"]


@dataclass(frozen=True, eq=False)
class Check:
    name: Name
    columns: tuple[str, ...] = ()
    least: int = 0
    values: tuple[str, ...] = ()
    # The query's text, cut at each {rows}.
    query: tuple[str, ...] = ()
    # "orders.json:12"
    place: str = ""

    def over(self, rows: str) -> str:
        return rows.join(self.query)

    def columns_among(self, mapped: Sequence[str]) -> list[str]:
        """As the mapping spells them."""
        for name in self.columns:
            if match_name(name, mapped) is None:
                raise StepError(
                    f'{self.place}: the check "{self.name}" names {name!r}, '
                    f"which is no column that the mapping fills; {suggest(name, mapped)}"
                )
        return list(dict.fromkeys(match_name(name, mapped) or "" for name in self.columns))

    def __str__(self) -> str:
        about = " ".join(self.over("{rows}").split()) or ", ".join(self.columns) or str(self.least)
        return f"{self.name}({about[:100]}{'...' * (len(about) > 100)})"


class Checklist:
    """One attempt's checks. Each is "skipped" until a load notes its verdict."""

    def __init__(self, checks: Sequence[Check], redacted: Callable[[str], str]) -> None:
        self.checks = checks
        self._redacted = redacted
        self._results: dict[Check, dict[str, Any]] = {
            check: {"name": check.name, "column": ", ".join(check.columns) or None, "status": "skipped", "message": ""}
            for check in checks
        }

    @property
    def results(self) -> list[dict[str, Any]]:
        """They go on changing as verdicts come."""
        return list(self._results.values())

    def named(self, name: Name) -> list[Check]:
        return [check for check in self.checks if check.name == name]

    def note(self, check: Check, verdict: Verdict, problem: str = "") -> None:
        self._results[check] |= {"status": verdict, "message": self._redacted(problem and f"{check}: {problem}")}

    def having(self, verdict: Verdict) -> list[Check]:
        return [check for check, result in self._results.items() if result["status"] == verdict]

    def raise_if_failed(self) -> None:
        if failed := [self._results[check]["message"] for check in self.having("fail")]:
            some = "a check" if len(failed) == 1 else f"{len(failed)} checks"
            raise BadValue(f"{some} failed, so nothing was loaded: {'; '.join(failed)}")

    def require_passed(self) -> None:
        self.raise_if_failed()
        for check in self.having("skipped"):
            raise StepError(f"its connector did not run the check {check}, so nothing was loaded")
