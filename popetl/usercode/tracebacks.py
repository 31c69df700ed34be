"""An exception in a user's code, as Python would show it if popetl were not there."""

from __future__ import annotations

import contextlib
import os
from traceback import FrameSummary, StackSummary, TracebackException

_PLUMBING = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__, "<frozen ")


def user_traceback(error: BaseException) -> str:
    shown = TracebackException.from_exception(error)
    left = [shown]
    while left:
        link = left.pop()
        link.stack = StackSummary.from_list([frame for frame in link.stack if not _is_plumbing(frame)])
        # One that popetl was handling when it called the user's code is no part of the story.
        if link.__context__ and any(map(_is_plumbing, link.__context__.stack[:1])):
            link.__suppress_context__ = True
        left += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    return "".join(shown.format()).rstrip()


def _is_plumbing(frame: FrameSummary) -> bool:
    return frame.filename.startswith(_PLUMBING)
