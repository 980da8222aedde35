"""Parsing dates as people write them. Day and month are never guessed, since a deadline depends on them."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Literal

from dateutil.parser import parserinfo

from ...errors import InvalidInputError
from .cells import Cell, text
from .vocabulary import folded

DateOrder = Literal["dmy", "mdy"]

_WORDS = parserinfo()
_TIME = re.compile(
    r"(T|^|,? (at |um |à |- )?)(\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AP]\.?M\b\.?)?"
    r"|\d\d? ?[AP]M\b|\d\d?h\d\d)( Uhr)?"
    r"( ?(Z|UTC|MES?Z|MSK|(?!OCT|SEPT|SAT|AOUT)[A-Z]{1,4}T)\b)?( ?[+\u2212-]\d\d?(:?\d\d)?\b)?"
    r"( (UTC|[A-Z]{1,4}T)$| ?\[?[A-Z]+(/[A-Z_-]+)+\]?$| \([^()]*(Time|zeit|UTC|GMT|(?-i:[A-Z]T))[^()]*\)$"
    r"|( [A-Z]+){1,3} Time$)?",
    re.I,
)
_MONTHS = (
    "januar janner janvier enero gennaio janeiro januari stycznia",
    "februar fevrier febrero febbraio fevereiro februari lutego",
    "marz maerz mrz mars marzo marco maart mrt marca",
    "april avril abril aprile kwietnia",
    "mai mayo maggio maio mei maja",
    "juni juin junio giugno junho czerwca",
    "juli juillet julio luglio julho lipca",
    "august aout agosto augustus sierpnia",
    "september septembre septiembre settembre setembro wrzesnia",
    "oktober octobre octubre ottobre outubro pazdziernika",
    "november novembre noviembre novembro listopada",
    "dezember decembre diciembre dicembre dezembro grudnia",
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.] ?(\d\d?)[-/.] ?(\d\d?)\.?|(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4}|\d\d)")
_OPTION = "say which comes first; give --date-order dmy or --date-order mdy"


def order_shown(cells: Iterable[Cell]) -> DateOrder | None:
    """Return the order of day and month that a column's dates prove, or None if they prove none or both."""
    shown = set[DateOrder]()
    for cell in cells:
        if isinstance(cell, str) and (match := _YEAR_LAST.fullmatch(_day_part(cell))):
            first, second = int(match[1]), int(match[2])
            if len(match[3]) == 4 and min(first, second) <= 12 < max(first, second):
                shown.add("dmy" if first > 12 else "mdy")
    return shown.pop() if len(shown) == 1 else None


def read_date(cell: Cell, order: DateOrder | None) -> date:
    if isinstance(cell, date):
        return cell
    if not (written := _day_part(text("received date", cell))):
        raise InvalidInputError("no received date, which the deadline is counted from")
    try:
        if match := _YEAR_FIRST.fullmatch(written):
            return date(*map(int, filter(None, match.groups())))
        if match := _YEAR_LAST.fullmatch(written):
            return _in_numbers(match, order)
        return _in_words(written)
    except InvalidInputError:
        raise
    except (ValueError, OverflowError):
        read_as = f" in the order {order}" if order and _YEAR_LAST.fullmatch(written) else ""
        raise InvalidInputError(f"the received date is no date{read_as}: write it like 2026-01-31") from None


def _day_part(written: str) -> str:
    return _TIME.sub("", " ".join(written.split()), count=1).strip(" ,")


def _in_numbers(match: re.Match[str], order: DateOrder | None) -> date:
    first, second = int(match[1]), int(match[2])
    if order is None:
        if len(match[3]) == 2:
            raise InvalidInputError(f"day, month and year cannot be told apart in {match[0]}: {_OPTION}")
        if first != second and max(first, second) <= 12:
            raise InvalidInputError(f"day and month cannot be told apart in {match[0]}: {_OPTION}")
        order = "dmy" if first > 12 else "mdy"
    day, month = (first, second) if order == "dmy" else (second, first)
    return date(_year(match[3]), month, day)


def _in_words(written: str) -> date:
    """Parse a date whose month is a word. Unlike dateutil's parser, this never fills in a missing part."""
    parts = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th|er)\b", "", folded(written)))
    words = [
        part
        for part in parts
        if not part.isdigit() and part not in ("of", "de") and _WORDS.weekday(part) is None
    ]
    [month] = [_month(word) for word in words]
    day, year = [part for part in parts if part.isdigit()]
    if len(day) == 4:
        day, year = year, day
    return date(_year(year), month, int(day))


def _month(word: str) -> int:
    """Return the month that a name or its abbreviation stands for."""
    if english := _WORDS.month(word):
        return english
    [month] = [at for at, names in enumerate(_MONTHS, 1) if len(word) > 2 and f" {word}" in f" {names}"]
    return month


def _year(digits: str) -> int:
    return int(digits) + (2000 if len(digits) == 2 else 0)
