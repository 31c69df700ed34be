"""Checks on written values. Problems are gathered, so that all are reported together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from popetl.model.errors import ConfigError, StepError
from popetl.model.schema import suggest
from popetl.spec.document import Member, Object

_SHOWN_PROBLEMS, _SHOWN_CHARACTERS = 200, 500


class Problems:
    def __init__(self) -> None:
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def add(self, place: str, problem: str) -> None:
        if len(problem) > 2 * _SHOWN_CHARACTERS:
            problem = f"{problem[:_SHOWN_CHARACTERS]}...{problem[-_SHOWN_CHARACTERS:]}"
        self.errors.append(f"{place}: {problem}")

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Notes a problem that the block raises, and goes on after the block."""
        try:
            yield
        except ConfigError as error:
            self.errors += error.problems
        except (ValueError, StepError) as error:
            self.add(place, str(error))

    def raise_if_any(self) -> None:
        if errors := list(dict.fromkeys(self.errors)):
            more = len(errors) - _SHOWN_PROBLEMS
            raise ConfigError(*errors[:_SHOWN_PROBLEMS], *[f"and {more:,} more problems"] * (more > 0))

    def keys(self, given: Object, known: Mapping[str, str]) -> dict[str, Member]:
        """By their main names."""
        found: dict[str, Member] = {}
        for member in given.members:
            key = known.get(member.key.strip().lower())
            if key is None:
                # Data that was taken for a mapping has too many for each to be given thought.
                cure = suggest(member.key, known) if len(self.errors) < 10 * _SHOWN_PROBLEMS else "remove it"
                self.add(member.place, f"unknown key {member.key!r}; {cure}")
            elif key in found:
                self.add(member.place, f"the key {member.key!r} repeats {found[key].key!r}; keep one")
            else:
                found[key] = member
        return {key: member for key, member in found.items() if member.value is not None}

    def values(self, given: Object, known: Mapping[str, str]) -> dict[str, Any]:
        return {key: member.value for key, member in self.keys(given, known).items()}

    def named(self, member: Member, example: str) -> list[Member]:
        """The members of an object whose keys are the user's own names."""
        if not isinstance(member.value, Object):
            self.add(member.place, f'"{member.key}" must be an object, such as {example}')
            return []
        found: dict[str, Member] = {}
        for inner in member.value.members:
            if found.setdefault(inner.key, inner) is not inner:
                self.add(inner.place, f'the name {inner.key!r} is repeated in "{member.key}"; keep one')
        return list(found.values())


def aliases(*groups: str) -> dict[str, str]:
    """From "main alias alias"."""
    return {alias: group.split()[0] for group in groups for alias in group.split()}


def text(value: Any, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{what} must be text that is not empty")
    if not value.isascii() and value != value.encode(errors="replace").decode():
        raise ValueError(f"{what} holds half of a character")
    return value


def listed(value: Any) -> list[Any]:
    """One item stands for a list of it."""
    return value if isinstance(value, list) else [value]


def names(value: Any, what: str) -> tuple[str, ...]:
    found = tuple(text(name, f"each name in {what}") for name in listed(value))
    if len(set(found)) < len(found):
        raise ValueError(f"{what} repeats a name")
    return found


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{what} must be true or false")
    return value


def whole(value: Any, what: str) -> int:
    if isinstance(value, str) and value.removeprefix("-").isdecimal():
        return int(value)
    if type(value) is not int:
        raise ValueError(f"{what} must be a whole number")
    return value


def count(value: Any, what: str) -> int:
    if (number := whole(value, what)) < 0:
        raise ValueError(f"{what} cannot be negative")
    return number


def choice(value: Any, what: str, choices: Iterable[str]) -> Any:
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{what} must be one of {', '.join(choices)}")
    return value.lower()
