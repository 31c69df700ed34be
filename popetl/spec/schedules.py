"""A pipeline's `frequency` and `load_time`, and the times that they name. All times are UTC."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from popetl.spec import checking

FREQUENCIES = ("one-time", "hourly", "daily")
LOAD_TIME = "([01]?[0-9]|2[0-3]):([0-5][0-9])"
_MINUTE, _HOUR, _DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_CRON = 500
_FORMS = f'"frequency" must be {", ".join(FREQUENCIES)}, or a cron expression of five fields such as "30 2 * * 1-5"'


@dataclass(frozen=True)
class Schedule:
    # "daily at 13:00"
    text: str
    cron: str
    # It runs at most once in each, also when its time is moved.
    period: timedelta
    repeats: bool = True

    def first(self, seen: datetime) -> datetime:
        """For a pipeline that has never run. A time that has passed that day, or hour, still counts."""
        return self._from(_floor(seen, _HOUR if self.period == _HOUR else _DAY))

    def after(self, served: datetime) -> datetime | None:
        return self._from(_floor(served, self.period) + self.period) if self.repeats else None

    def latest(self, now: datetime) -> datetime:
        from cronsim import CronSim

        return next(CronSim(self.cron, _floor(now, _MINUTE) + _MINUTE, reverse=True))

    def _from(self, start: datetime) -> datetime:
        from cronsim import CronSim

        return next(CronSim(self.cron, start - _MINUTE))


def _floor(moment: datetime, unit: timedelta) -> datetime:
    return moment.astimezone(UTC) - (moment - _EPOCH) % unit


def read_schedule(frequency: Any, load_time: Any) -> Schedule:
    """Either may be None. Raises ValueError."""
    written = "one-time" if frequency is None else " ".join(checking.text(frequency, '"frequency"').split())
    if (name := written.lower()) not in FREQUENCIES:
        schedule = _cron_schedule(written)
        if load_time is not None:
            raise ValueError('a cron expression holds its own time; remove "load_time"')
        return schedule
    hour, minute = (0, 0) if load_time is None else _clock(load_time)
    if name == "hourly":
        return Schedule(f"hourly at :{minute:02}", f"{minute} * * * *", _HOUR)
    return Schedule(f"{name} at {hour:02}:{minute:02}", f"{minute} {hour} * * *", _DAY, repeats=name == "daily")


def _clock(written: Any) -> tuple[int, int]:
    # A number is refused: 780 may be what another reader of YAML has made of 13:00.
    found = re.fullmatch(LOAD_TIME, written.strip()) if isinstance(written, str) else None
    if found is None:
        raise ValueError('"load_time" must be a time of day in UTC, written as text such as "13:00"')
    return int(found[1]), int(found[2])


def _cron_schedule(expression: str) -> Schedule:
    from cronsim import CronSimError

    if len(expression.split()) != 5 or len(expression) > _LONGEST_CRON:
        raise ValueError(_FORMS)
    schedule = Schedule(expression, expression, _MINUTE)
    try:
        schedule.first(datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()} in {expression!r}; {_FORMS}") from None
    except StopIteration:
        raise ValueError(f"the time {expression!r} never comes; correct its day or month") from None
    return schedule
