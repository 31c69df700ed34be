"""What needs looking into: failures, failed checks and rejects. Each gives nothing where all is well."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from popetl.model.results import StepStatus
from popetl.model.wording import counted
from popetl.run.report.facts import STATES, TROUBLE, State, Story, ended, state_of
from popetl.run.report.markup import Html, table, tag
from popetl.run.report.words import LABELS, link, links, moment, remark, sign, summary

_MOST_CHARACTERS = 10_000
_MOST_OPEN = 3


def failures(stories: Sequence[Story]) -> Iterator[Html]:
    """A server that is down fails many steps with one message, which is shown once."""
    alike: dict[tuple[State, str, str], dict[Story, StepStatus]] = defaultdict(dict)
    for story in stories:
        for result in story.standing:
            if (state := state_of(result)) in TROUBLE:
                alike[state, result.command or "", result.error or ""][story] = result
    for (state, command, error), results in sorted(alike.items(), key=lambda item: STATES.index(item[0][0])):
        latest = max(map(ended, results.values()))
        yield tag(
            f"article.card.{state}",
            tag("h3", sign(state), tag("span", links(list(results)))),
            remark(f"{LABELS[state].capitalize()} in ", tag("code", command), ", ", moment(latest)),
            tag("pre", _shortened(error)),
        )


def _shortened(message: str) -> str:
    """A traceback or a program's output says most at its end."""
    half, rest = _MOST_CHARACTERS // 2, len(message) - _MOST_CHARACTERS
    return f"{message[:half]}\n[{counted(rest, 'character')} left out]\n{message[-half:]}" if rest > 0 else message


def failed_checks(stories: Sequence[Story]) -> Iterator[Html]:
    rows = [
        (link(story), check["message"])
        for story in stories
        for result in story.standing
        for check in result.checks
        if check["status"] in ("fail", "error")
    ]
    if rows:
        yield table("Failed checks", [("Step", "name"), ("Check and finding", "text")], rows)


def rejects(stories: Sequence[Story]) -> Iterator[Html]:
    having = [story for story in stories if story.rejected]
    for story in having:
        first = story.notes.get("rejects", {}).get("first", [])
        rows = [(reject["text"], moment(datetime.fromisoformat(reject["at"]))) for reject in first]
        listed = table(f"Rejects of {story.name}", [("Row and reason", "text"), ("Set aside", "number.spare")], rows)
        more = remark(tag("code", "popetl rejects"), f" lists all {story.rejected:,}, with their values.")
        yield tag(
            "details.card",
            summary(None, story.name, f"{counted(story.rejected, 'row')} set aside"),
            listed if rows else None,
            more if len(rows) < story.rejected else None,
            open="" if len(having) <= _MOST_OPEN else None,
        )
