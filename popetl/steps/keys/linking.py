"""The foreign keys that a mapping asks of its table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from popetl.connectors.base import Table, Target
from popetl.model.endpoints import Endpoint
from popetl.model.schema import ForeignKey, Schema
from popetl.steps.keys.parents import Parent


class Links:
    """Those that can be declared, and why each of the others cannot."""

    def __init__(self, parents: Mapping[str, Parent], endpoint: Endpoint, target: Target) -> None:
        self.wanted: tuple[ForeignKey, ...] = ()
        self.remarks: list[str] = []
        if not isinstance(target, Table):
            return
        for name, parent in parents.items():
            asked = ForeignKey((name,), parent.endpoint.object, (parent.key.name,))
            if not target.dialect.declares_foreign_keys:
                reason = "popetl declares none in this kind of database"
            elif parent.endpoint.connection.address != endpoint.connection.address:
                reason = f"{parent.label} is in another database"
            elif key := target.declarable(asked, parent.structure):
                self.wanted += (key,)
                continue
            else:
                reason = f"{parent.key.name!r} is not a key of {parent.label} that one can refer to"
            self.remarks.append(f"{name!r} is filled, but has no foreign key, as {reason}")


def lacking(wanted: Sequence[ForeignKey], structure: Schema, declared: Sequence[ForeignKey]) -> Iterator[ForeignKey]:
    """With their columns as the table spells them."""
    for key in wanted:
        own = replace(key, columns=tuple(c.name if (c := structure.find(name)) else name for name in key.columns))
        if own not in declared:
            yield own
