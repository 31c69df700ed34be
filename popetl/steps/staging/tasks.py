"""The two halves of `emr-streaming`, as any worker runs them.

Each mapper's output becomes a sorted file, and the reducer reads their merge. `sort` makes both, in bounded memory.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import IO

from popetl.connectors.base import BATCH_BYTES
from popetl.connectors.file.reading import BOM, File, Part
from popetl.connectors.filelock import locked
from popetl.model.errors import Locked, StepError
from popetl.spec.programs import Program
from popetl.steps.staging.children import Child, Children, Site, Stream, supervised

# In the work folder. The step holds it locked.
RUNNING = "running"


class NotShared(StepError):
    """A worker does not see a folder or a file as the run does."""


def is_abandoned(work: Path) -> bool:
    """Dask lets a cancelled task run on, so a task watches its step's lock."""
    try:
        with locked(work / RUNNING, "the step"):
            return True
    except StepError as error:
        return not isinstance(error, Locked)


@dataclass(frozen=True)
class Split:
    number: int
    file: File
    part: Part

    def lines(self) -> Generator[bytes, None, None]:
        """In blocks. Each line ends in a line feed alone, as Hadoop hands it over."""
        start, end = self.part
        at, held, last = start, b"", b"\n"
        with self.file.text(start) as stream:
            while read := stream.read(BATCH_BYTES if end is None else min(BATCH_BYTES, end - at)):
                block, at = held + (read if at else read.removeprefix(BOM)), at + len(read)
                held = b"\r" * block.endswith(b"\r")
                block = block[: len(block) - len(held)].replace(b"\r\n", b"\n")
                last = block[-1:] or last
                yield block
        if held or last != b"\n":
            yield b"\n"


@dataclass(frozen=True)
class Job:
    mapper: Program
    reducer: Program | None
    site: Site
    work: Path
    # For each sort.
    kibibytes: int

    @property
    def reduced(self) -> Path:
        return self.work / "reduced"

    def map(self, shares: Sequence[Sequence[Split]]) -> Iterator[int | None]:
        """Counts the lines of each split."""
        self._require_shared()
        for share in shares:
            yield from map(self._map, share)
            yield None

    def reduce(self, counts: Sequence[int]) -> Iterator[int | None]:
        """Its one part is the number of splits. Counts the lines that it wrote."""
        self._require_shared()
        with supervised(self.site) as children, self._drafting(self.reduced) as output:
            sort = self._sort(children, PIPE, PIPE if self.reducer else output, "-m", "--files0-from=-")
            last = sort
            if self.reducer:
                assert sort.process.stdout is not None
                with sort.process.stdout as merged:
                    last = children.start(self.reducer.label, self.reducer.words({}), {}, merged, output)
            _feed(sort, (bytes(self.work / str(number)) + b"\0" for number in range(counts[0])))
            last.wait()
            sort.wait(-signal.SIGPIPE)  # a reducer need not read all
        with self.reduced.open("rb") as output:
            yield sum(block.count(b"\n") for block in iter(lambda: output.read(BATCH_BYTES), b""))
        yield None

    def _map(self, split: Split) -> int:
        variables = dict.fromkeys(("mapreduce_map_input_file", "map_input_file"), str(split.file.location))
        with supervised(self.site) as children, self._drafting(self.work / str(split.number)) as output:
            mapper = children.start(self.mapper.label, self.mapper.words({}), variables, PIPE, PIPE)
            assert mapper.process.stdout is not None
            with mapper.process.stdout as mapped:
                sort = self._sort(children, mapped, output)
            lines = _feed(mapper, split.lines())
            sort.wait()
            try:
                mapper.wait()
            except StepError as error:
                raise StepError(f"on {split.file.name}, {error}") from None
        return lines

    def _sort(self, children: Children, stdin: Stream, stdout: Stream, *options: str) -> Child:
        """By the bytes before the first tab. Equal keys keep the input's order, whichever workers mapped them."""
        words = ["sort", *options, "-s", "-t", "\t", "-k1,1", "-S", f"{self.kibibytes}K", "-T", str(self.work)]
        return children.start("sort", words, {"LC_ALL": "C"}, stdin, stdout)

    @contextmanager
    def _drafting(self, path: Path) -> Iterator[IO[bytes]]:
        """A cluster may run a task twice."""
        draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
        with draft.open("wb") as output:
            yield output
        draft.replace(path)

    def _require_shared(self) -> None:
        if is_abandoned(self.work):
            raise NotShared(f"does not share the folder {self.work.parents[1]}, with its locks (TMPDIR)")
        programs = list(filter(None, (self.mapper, self.reducer)))
        for path in filter(None, (self.site.folder, *(program.script for program in programs))):
            if not path.exists():
                raise NotShared(f"does not have {path}")
        if problem := next(filter(None, (program.problem(self.site.folder) for program in programs)), None):
            raise NotShared(f"cannot run it: {problem}")


def _feed(child: Child, blocks: Generator[bytes, None, None]) -> int:
    """Counts the lines. Whether it may stop reading early is for its status to say."""
    assert child.process.stdin is not None
    lines = 0
    with suppress(BrokenPipeError), child.process.stdin as stdin, closing(blocks):
        for block in blocks:
            lines += block.count(b"\n")
            stdin.write(block)
    return lines
