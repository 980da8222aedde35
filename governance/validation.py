"""Checks on what callers pass, made before anything is touched."""

import math
import re
from datetime import UTC, date, datetime, time
from typing import Any
from uuid import UUID

from ..ledger.tlog.entry import timestamp
from .errors import InvalidInputError

DEFAULT_TIMEOUT = 30
MAX_TIMEOUT = 3600
MAX_TEXT = 1024
_NAME = re.compile(r"\w[\w .-]{0,63}")


def require_number(name: str, value: float, most: float) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or math.isnan(value)
        or not 0 <= value <= most
    ):
        raise InvalidInputError(f"{name} must be a number from 0 to {most}")
    return value


def require_text(name: str, value: str) -> str:
    if (
        not isinstance(value, str)
        or not value.strip()
        or len(value) > MAX_TEXT
        or re.search("[\ud800-\udfff]", value)
    ):
        raise InvalidInputError(f"{name} must be text of 1 to {MAX_TEXT:,} characters")
    return value


def require_name(what: str, name: str) -> str:
    """Check a configured name, which may appear in the log."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInputError(
            f"{what}'s name is 1 to 64 letters, digits, spaces, dots, hyphens or underscores"
        )
    return name


def require_flags(**flags: object) -> None:
    if not all(isinstance(each, bool) for each in flags.values()):
        raise InvalidInputError(f"{' and '.join(flags)} must be True or False")


def require_timeout(seconds: float) -> float:
    return require_number("timeout", seconds, MAX_TIMEOUT)


def memory_id_text(memory_id: Any) -> str:
    return require_text("a memory's id", str(memory_id) if type(memory_id) in (int, UUID) else memory_id)


def log_time(name: str, value: date | str) -> str:
    """Return a caller's time as the log writes one, so that text order is time order.

    A date means its first moment in UTC. A time must name its zone.
    """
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


def require_page(offset: int, limit: int | None) -> None:
    if not all(type(each) is int and 0 <= each < 2**53 for each in (offset, limit or 0)):
        raise InvalidInputError("offset and limit must be whole numbers, 0 or more")
