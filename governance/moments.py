"""A time that a caller gives. A date is its first moment in UTC, and a time must name its zone."""

from datetime import UTC, date, datetime, time

from ..ledger.tlog.entry import timestamp
from .errors import InvalidInputError


def moment(name: str, value: date | str) -> str:
    """As the log spells a time, so that text order is time order."""
    try:
        if isinstance(value, str):
            text = value.strip().upper()
            value = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
        if not isinstance(value, datetime):
            value = datetime.combine(value, time(), UTC)
        if value.utcoffset() is not None:
            return timestamp(value)
    except (ValueError, TypeError, OverflowError):
        pass
    raise InvalidInputError(
        f"{name} must be a date or a time with its zone, such as 2026-03-01 or 2026-03-01T09:30:00Z"
    )
