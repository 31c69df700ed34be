"""What a database or a folder holds."""

from __future__ import annotations

from dataclasses import dataclass

AUTO_INCREMENT = "auto-increment"


@dataclass(frozen=True)
class Relation:
    """Something with rows, or a file."""

    # As a mapping names it.
    object: str
    name: str
    # "table", or what else it is, such as "view".
    kind: str = "table"
    schema: str = ""
    # Its name alone does not find it.
    is_elsewhere: bool = False

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.is_elsewhere else self.name


@dataclass(frozen=True)
class Extra:
    """Something that no `Schema` describes, and so no copy has."""

    # A heading, such as "triggers".
    kind: str
    schema: str
    # Empty for what belongs to no table.
    table: str
    name: str
