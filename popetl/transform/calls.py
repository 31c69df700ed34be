"""Parses the function calls of a mapping's `f`."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal

Argument = str | int | Decimal | bool | None


@dataclass(frozen=True)
class Call:
    name: str
    arguments: tuple[Argument, ...] = ()
