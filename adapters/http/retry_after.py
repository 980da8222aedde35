"""Reading how long a server asks its caller to wait."""

import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx

_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]+)?")
_CLOCKS_AGREE = 2.0
"""`Date` is in whole seconds, so within this many the local clock is the better one."""


def retry_after(headers: httpx.Headers) -> float | None:
    """Return the seconds that `Retry-After` asks for, as a number or as a date. None if it is neither."""
    if (seconds := number_in(headers, "retry-after")) is not None:
        return seconds
    moment = _date_in(headers, "retry-after")
    return None if moment is None else max(0.0, seconds_until(moment, headers))


def seconds_until(moment: float, headers: httpx.Headers) -> float:
    """Return the seconds until a Unix time on the clock of the server that sent these headers."""
    ours, theirs = time.time(), _date_in(headers, "date")
    return moment - (ours if theirs is None or abs(ours - theirs) <= _CLOCKS_AGREE else theirs)


def number_in(headers: httpx.Headers, name: str) -> float | None:
    text = headers.get(name, "").strip()
    return float(text) if _NUMBER.fullmatch(text) else None


def _date_in(headers: httpx.Headers, name: str) -> float | None:
    try:
        moment = parsedate_to_datetime(headers.get(name, ""))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
