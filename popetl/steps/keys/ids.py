"""The UUID that `id` makes of a row's values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from popetl.model.errors import Misfit
from popetl.model.schema import Column
from popetl.model.types import DataType
from popetl.steps.keys.spelling import joined, spelled
from popetl.steps.plan import Field

# Stored ids rest on it.
_NAMESPACE = bytes.fromhex("6f3c1b52 9d0e 4a77 b8c4 5e21a0d7f913")
# Version 5 of RFC 9562: a SHA-1, with six bits that tell the version and the variant.
_UUID_5 = """
SELECT concat(h[1:8], '-', h[9:12], '-5', h[14:16], '-', '89ab89ab89ab89ab'[strpos('0123456789abcdef', h[17])],
  h[18:20], '-', h[21:32])
FROM (SELECT sha1(name) AS h FROM given)"""


@dataclass(frozen=True)
class StableId:
    # Each with the type that its values stand for. They are taken before the target's types can respell them.
    parts: Sequence[tuple[Field, DataType]]

    @property
    def columns(self) -> list[Column]:
        return list(dict.fromkeys(column for field, _ in self.parts for column in field.inputs))

    def evaluate(self, data: pa.RecordBatch) -> pa.Array:
        from popetl.steps.querying import queried

        texts = []
        for field, meant in self.parts:
            try:
                texts.append(spelled(field.chain.apply(field.start(data, {}), Counter()), field.chain.type, meant))
            except Misfit as misfit:
                raise Misfit(misfit.row, f"needs {field.name!r} for its id, which {misfit.reason}") from None
        names = pc.binary_join_element_wise(_NAMESPACE, joined(texts).cast(pa.binary()), b"")
        return queried(pa.table({"name": names}), _UUID_5, len(data)).column(0).combine_chunks()
