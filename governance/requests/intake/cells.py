"""Parsing one cell. An id that a spreadsheet has changed is refused, since it may now be someone else's."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from ...errors import InvalidInputError


@dataclass(frozen=True)
class Damaged:
    """A cell whose value cannot be trusted. It is an error only if its column is read."""

    why: str


Cell = str | date | Damaged

_PADDING = " \t\r\n\xa0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
_ROUNDED = "is a number that a spreadsheet has rounded or reformatted: enter it again as text"
_REFORMATTED = re.compile(r"\d([.,]\d+)?[eE]\+\d+|\d[.,]\d+[eE]\d+|\d+[.,]0+|\d{1,3}([, '\xa0\u202f]\d{3})+")
_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?]|#+)")
_PLACEHOLDER = re.compile(r"n/a|null|none|nan|\\n|[-\u2013\u2014?]+", re.IGNORECASE)
_LITERAL = re.compile(r'="([^"]*)"|\'(\d+)')
_ADDRESS = re.compile(r"[^\s@<>,;:]+@[^\s@<>,;:]+")


def from_text(text: str) -> Cell:
    text = text.strip(_PADDING)
    return Damaged("is a spreadsheet's error, not a value") if _ERROR.fullmatch(text) else text


def from_sheet(cell: Any, *, formula: bool) -> Cell:
    value = cell.value
    if value is None:
        unsaved = formula and cell.data_type != "str"
        return Damaged("is a formula with no value: open the file and save it again") if unsaved else ""
    if isinstance(value, str):
        return from_text(value)
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    if type(value) not in (int, float):
        return Damaged("is neither text, a number nor a date")
    if not 0 <= value < 10**15 or value % 1:  # a spreadsheet keeps 15 digits
        return Damaged(_ROUNDED)
    if re.fullmatch("0+", cell.number_format):
        return str(int(value)).zfill(len(cell.number_format))
    if re.search(r'^00|"[^"]*\w|\\\w|0\\?-0', cell.number_format):
        return Damaged("is a number that its format shows as something else: enter it again as text")
    return str(int(value))


def text(what: str, cell: Cell) -> str:
    if isinstance(cell, Damaged):
        raise InvalidInputError(f"the {what} {cell.why}")
    if isinstance(cell, date):
        raise InvalidInputError(f"a spreadsheet has made a date of the {what}: enter it again as text")
    return cell


def identifier(what: str, cell: Cell) -> str:
    value = text(what, cell)
    if literal := _LITERAL.fullmatch(value):
        return literal[1] or literal[2] or ""
    if _REFORMATTED.fullmatch(value):
        raise InvalidInputError(f"the {what} {_ROUNDED}")
    if value.startswith("=") or not value.isprintable():
        raise InvalidInputError(f"the {what} is a formula, or has a line break or an invisible character")
    return "" if _PLACEHOLDER.fullmatch(value) else value


def address(cell: Cell) -> str:
    value = text("email", cell)
    if not value or _PLACEHOLDER.fullmatch(value):
        return ""
    if named := re.fullmatch(r"[^<>@]*<(.*)>", value):
        value = named[1]
    value = value.removeprefix("mailto:")
    if not _ADDRESS.fullmatch(value) or not value.isprintable():
        raise InvalidInputError("the email is not one address")
    return value


def shown(cell: Cell) -> str:
    return "(unreadable)" if isinstance(cell, Damaged) else str(cell)
