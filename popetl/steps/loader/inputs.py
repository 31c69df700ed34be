"""`"inc": "inputs"`: which files or extracted rows are new, and what the target is to remember of them."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import replace
from hashlib import blake2b

import pyarrow as pa
import pyarrow.compute as pc

from popetl.connectors.base import Connector, InputFile, Source
from popetl.model.errors import StepError
from popetl.model.schema import Column
from popetl.model.state import Position, Seen
from popetl.model.types import TEXT
from popetl.model.wording import counted
from popetl.spec.steps import MappingStep
from popetl.steps.loader.edges import canonical, digests
from popetl.values.text import joined_bytes

# Their digests are held in memory, and each load writes them anew.
MOST_INPUTS = 1_000_000
_SIZE = 16
_MOST_DOUBTS = 5
_A_KEY = 'add an "id" or a "merge", or load once with --full-refresh to replace all rows'


class Inputs:
    """Makes the source leave out what has been loaded."""

    def __init__(self, step: MappingStep, source: Source, reading: Connector, old: Position | None) -> None:
        self._step = step
        self._merges = step.merge is not None
        self._logic = _digest("".join(transform.code.digest() for transform in step.transforms)).hex()
        self._columns = old.digest_columns if old else ()
        files = source.files()
        self._kind = "rows" if files is None else "files"
        # Without a key: why the load would write rows twice, and why it might.
        self._obstacle = ""
        self._doubts: list[str] = []
        seen = old and old.seen
        known = b64decode(seen.digests) if seen and seen.kind == self._kind else b""
        is_outdated = bool(known and seen and seen.logic != self._logic)
        if is_outdated:
            self._obstacle = "the transform has changed"
        elif old and not (seen and seen.kind == self._kind):
            self._obstacle = f"{step.final} was loaded by " + (seen.kind if seen else f"the column {old.column!r}")
        # Whether each input of earlier loads is still there, in any version.
        self._is_whole = True
        if files is None:
            wanted, self._digests = self._sift_rows(source, reading, known, is_outdated)
        else:
            wanted, self._digests = self._sift_files(files, known, is_outdated)
        # Every row that was ever set aside comes again.
        self.starts_over = is_outdated and self._is_whole
        source.pick(wanted)

    def require_no_repeats(self, warn: Callable[[str], None]) -> None:
        if self._merges:
            return
        if self._obstacle:
            raise StepError(f"{self._obstacle}, and with no key its rows would be loaded twice; {_A_KEY}")
        for doubt in self._doubts[:_MOST_DOUBTS]:
            warn(f'{doubt}; an "id" or a "merge" would leave no doubt')

    def position(self, source: str) -> Position:
        seen = Seen(self._kind, self._logic, b64encode(self._digests).decode())
        return Position(source, self._step.name * self._step.named, "", None, digest_columns=self._columns, seen=seen)

    def _sift_files(self, files: Sequence[InputFile], stored: bytes, is_outdated: bool) -> tuple[pa.Array, bytes]:
        """A file is three digests: of its name, its content, and a stamp that spares reading it."""
        parts = (stored[at : at + _SIZE] for at in range(0, len(stored), _SIZE))
        known = {name: (content, stamp) for name, content, stamp in zip(parts, parts, parts, strict=True)}
        names = [_digest(file.name) for file in files]
        gone = {name: known[name] for name in known.keys() - set(names)}
        self._is_whole, lost = not gone, {content for content, _ in gone.values()}
        if is_outdated:
            known, gone = {}, {}
        # With a key, a forgotten file that comes back is only merged again.
        kept = {} if self._merges and len(gone) + len(files) > MOST_INPUTS else gone
        self._require_room(len(kept) + len(files))
        wanted = []
        for name, file in zip(names, files, strict=True):
            content, stamp = known.get(name, (b"", b""))
            is_untouched = bool(file.stamp) and stamp == _digest(file.stamp)
            kept[name] = content if is_untouched else file.digest()[:_SIZE], _digest(file.stamp)
            wanted.append(kept[name][0] != content)
            if content and wanted[-1]:
                self._obstacle = self._obstacle or f"{file.name} has changed since it was loaded"
            elif not content and kept[name][0] in lost:
                self._doubts.append(f"{file.name} is loaded as a new file, though one with the same content was before")
        return pa.array(wanted, pa.bool_()), b"".join(name + b"".join(kept[name]) for name in sorted(kept))

    def _sift_rows(
        self, source: Source, reading: Connector, stored: bytes, is_outdated: bool
    ) -> tuple[pa.Array, bytes]:
        present = set(source.schema().names)
        self._require_room(source.estimate(()).rows or 0)
        current = _row_digests(source, reading, present)
        known = pa.Array.from_buffers(pa.binary(_SIZE), len(stored) // _SIZE, [None, pa.py_buffer(stored)])
        is_new, gone = _compared(current, known.cast(pa.binary()))
        self._is_whole = not len(gone)
        # A merge must see any change. Without one, a new column must not make the old rows new.
        if (gained := present.difference(self._columns)) and len(gone) and not self._merges:
            is_still_new, gone = _compared(_row_digests(source, reading, present - gained).filter(is_new), gone)
            is_new = pc.replace_with_mask(is_new, is_new, is_still_new)
            if is_still_new.false_count:
                self._doubts.append(
                    f"{counted(is_still_new.false_count, 'row is', 'rows are')} taken as loaded, as only new columns "
                    f"such as {min(gained)!r} tell them from rows that were"
                )
        self._columns = tuple(sorted(present.union(self._columns)))
        if is_new.true_count and len(gone):
            self._doubts.append(
                f"{counted(is_new.true_count, 'new row is', 'new rows are')} added, and may be other versions of the "
                f"{len(gone):,} that were loaded before and have left the source"
            )
        # A merge forgets a row that has gone: should it come back, it must replace its successor.
        kept = current if self._merges else pa.concat_arrays([current, gone])
        self._require_room(len(kept))
        return pa.repeat(True, len(current)) if is_outdated else is_new, joined_bytes(kept.sort()).to_pybytes()

    def _require_room(self, inputs: int) -> None:
        if inputs > MOST_INPUTS:
            raise StepError(
                f'"inc": "inputs" remembers {MOST_INPUTS:,} {self._kind} at most, and {self._step.source} has brought '
                f'{inputs:,}; use "inc" on a column, or a "merge" alone'
            )


def _digest(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=_SIZE).digest()


def _row_digests(source: Source, reading: Connector, names: Collection[str]) -> pa.Array:
    """Of these columns. A NULL leaves no trace, as a row is the same whichever keys the others have."""
    found = [pa.array([], pa.binary())]
    schema = source.settle(dict.fromkeys(source.schema().names, TEXT))
    for part in source.cut(schema.columns, 1) if schema.columns else ():
        with closing(part.batches(reading)) as batches:
            for data in (batch.data for batch in batches):
                fields = [_field(schema[name], data[name]) for name in sorted(names)]
                texts = pc.binary_join_element_wise(pa.repeat("", len(data)), *fields, "", null_handling="replace")
                found.append(pa.array(digests(texts), pa.binary()))
    return pa.concat_arrays(found)


def _field(column: Column, values: pa.Array) -> pa.Array:
    # With a dialect, 1.50 is spelled as 1.5 is: another day's batch may have another scale.
    name, text = column.name, canonical(values, replace(column, type=replace(column.type, dialect="python")))
    return pc.binary_join_element_wise(f":{len(name)}:{name}", pc.binary_length(text).cast(pa.string()), text, ":")


def _compared(current: pa.Array, known: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Whether each current digest is new; and the known ones that have gone."""
    now, before = _numbered(current), _numbered(known)
    return pc.invert(pc.is_in(now, before)), known.filter(pc.invert(pc.is_in(before, now)))


def _numbered(digests: pa.Array) -> pa.Array:
    """An extract may yield the same row twice, and then means both."""
    earlier = pc.subtract(pc.rank(digests, tiebreaker="first"), pc.rank(digests, tiebreaker="min"))
    return pc.binary_join_element_wise(digests, earlier.cast(pa.string()).cast(pa.binary()), b"")
