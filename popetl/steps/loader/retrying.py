"""Tries a load again while its target is locked, or after a connection is lost."""

from __future__ import annotations

import time

from popetl.connectors import system_of
from popetl.model.errors import ConnectionLost, Locked, Miscut, StepError, Unreachable
from popetl.model.results import StepResult
from popetl.spec.steps import MappingStep
from popetl.steps.context import RunContext
from popetl.steps.loader.loading import Loader

_PAUSES = (0.5, 1, 2, 4, 8, 15)
# A server that was never reached is more likely misspelled than restarting.
_PAUSES_WHILE_UNREACHED = 2
# An attempt that took this long has been patient enough.
_SLOW_REFUSAL_SECONDS = 5
# How long a server may go on holding the lock of a session that was cut off.
_OWN_LOCK_SECONDS = 30


def load_step(step: MappingStep, context: RunContext, result: StepResult, loader: Loader | None = None) -> None:
    try:
        _load_patiently(loader or Loader(step, context, result), context, result)
    finally:
        if step.source:
            system_of(step.source.connection.type).release(step.source)


def _load_patiently(loader: Loader, context: RunContext, result: StepResult) -> None:
    failures, was_reached = 0, False
    patience = time.monotonic() + context.wait
    while True:
        began = time.monotonic()
        try:
            return loader.attempt()
        except Miscut:
            loader.may_cut = False
        except Locked:
            if not context.waits_for_lock(patience):
                raise
        except ConnectionLost as error:
            context.require_running()
            if loader.cannot_repeat:
                raise StepError(f"{error}. The rows may have been committed; look before loading again") from None
            was_reached |= not isinstance(error, Unreachable)
            is_quick = time.monotonic() - began < _SLOW_REFUSAL_SECONDS
            if failures >= (len(_PAUSES) if was_reached else _PAUSES_WHILE_UNREACHED * is_quick):
                raise
            context.close_idle_sessions()
            if was_reached:
                context.warn(result, f"trying again after: {error}")
                patience = max(patience, time.monotonic() + _PAUSES[failures] + _OWN_LOCK_SECONDS)
            context.stopped.wait(_PAUSES[failures])
            failures += 1
