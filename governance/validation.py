"""Checks on what callers pass, made before anything is touched."""

import math
import re

from .errors import InvalidInputError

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
    """A configured name, which may stand in the log."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInputError(
            f"{what}'s name is 1 to 64 letters, digits, spaces, dots, hyphens or underscores"
        )
    return name
