from __future__ import annotations

from typing import Any

from popetl.classic.settings import configured_project
from popetl.model.results import RunResult


def execQuery(connType: str, connString: Any, sqlWithParamList: Any) -> RunResult:
    given = {connType: connString} if connString else {}
    return configured_project(**given).exec(connType, sqlWithParamList)
