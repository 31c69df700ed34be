from __future__ import annotations

from popetl.classic.settings import config, configured_project
from popetl.model.results import RunResult
from popetl.run.planning import Names


def loading(appendData: bool = False, sourceList: Names = None, destList: Names = None) -> RunResult:
    append = bool(appendData) or not config.TO_TRUNCATE
    return configured_project().load(append=append, sources=sourceList, targets=destList)
