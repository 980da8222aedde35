"""The days that a bundle reports on: whole days in UTC, both ends included."""

from dataclasses import dataclass
from datetime import UTC, date, datetime

from ..errors import InvalidInputError
from ..requests.intake.dates import read_date

Day = date | str | None


@dataclass(frozen=True)
class Period:
    start: str | None
    end: str | None

    @classmethod
    def read(cls, start: Day, end: Day) -> "Period":
        period = cls(_day("start", start), _day("end", end))
        if period.start and period.end and period.end < period.start:
            raise InvalidInputError(f"the period ends on {period.end}, before it starts on {period.start}")
        return period


def _day(which: str, day: Day) -> str | None:
    if day is None:
        return None
    if isinstance(day, str) and day.strip().casefold() == "today":
        day = datetime.now(UTC)
    if isinstance(day, datetime):
        day = (day.astimezone(UTC) if day.tzinfo else day).date()
    try:
        return read_date(day, None).isoformat()
    except InvalidInputError:
        raise InvalidInputError(
            f"the period's {which} is no date, or could be read two ways: "
            "write it like 2026-01-31 or 31 January 2026"
        ) from None
