"""Publishes all staged rows but those that the table refuses."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from popetl.connectors.base import Counts, Refusal
from popetl.connectors.halves import few, misfits_in, small_pieces
from popetl.connectors.sql.changes import Change, Changes
from popetl.connectors.sql.publish import Publisher
from popetl.connectors.sql.refusals import undoing
from popetl.connectors.sql.stage import ROW_NUMBER, Stage
from popetl.model.errors import Misfit, StepError
from popetl.model.wording import counted


class PiecewisePublisher(Publisher):
    """It tries all rows at once, and only then numbers them and starts over."""

    def _transact(self, stage: Stage, everything: str, rows: int) -> Counts:
        try:
            return super()._transact(stage, everything, rows)
        except StepError as error:
            if not error.is_about_a_row:
                raise
        # MySQL would commit on making a table.
        self._connector.rollback()
        stage.number()
        if self._matching.keys:
            self._prepare(stage)
        numbered = int(self._connector.value(f"SELECT COUNT(*) FROM {stage.quoted}"))
        self._refused: list[Misfit] = []
        changes = self._begin(stage, everything)
        # However many rows there are, each attempt should look up its own, and not scan the table.
        counts = changes.make(min(rows, 1), partial(self._bring, changes, numbered))
        counts = replace(counts, refused=tuple(self._taken_out(stage, misfit) for misfit in self._refused))
        if inspection := self._table.inspection(self._write, stage):
            self._require_enough(numbered - len(self._refused))
            inspection.test_target(changes.current)
        return counts

    def _bring(self, changes: Changes, rows: int, change: Change) -> tuple[int, int]:
        most, counts = self._write.max_rejects or 0, [(0, 0)]

        def attempt(start: int, end: int) -> None:
            changes.piece, last_seq = [self._between(start, end)], changes.last_seq
            try:
                with undoing(self._connector, self._write.columns):
                    counts.append(change())
            except Misfit:
                changes.last_seq = last_seq
                raise

        refused, tried = few(misfits_in(attempt, small_pieces(rows)), most), most + 1
        # A row may have needed a later one, as its parent or to give up a unique value.
        while len(refused) < tried:
            tried, refused = len(refused), list(misfits_in(attempt, ((m.row, m.row + 1) for m in refused)))
        self._refused, changes.piece = refused, []
        return sum(inserted for inserted, _ in counts), sum(updated for _, updated in counts)

    def _between(self, start: int, end: int) -> str:
        return f"{self._dialect.quote(ROW_NUMBER.name)} BETWEEN {start + 1} AND {end}"

    def _taken_out(self, stage: Stage, misfit: Misfit) -> Refusal:
        row = f"{stage.quoted} WHERE {self._between(misfit.row, misfit.row + 1)}"
        (batch,) = stage.each_of(row)
        self._connector.execute(f"DELETE FROM {row}")
        return Refusal(batch, Misfit(0, misfit.reason, misfit.column))

    def _require_enough(self, rows: int) -> None:
        """The checks were run in the first try, when the refused rows still counted."""
        checklist = self._write.checklist
        assert checklist is not None
        for check in checklist.named("min_rows"):
            if rows < check.least:
                checklist.note(check, "fail", f"the table took {counted(rows, 'row')}")
        checklist.raise_if_failed()
