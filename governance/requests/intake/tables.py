"""Reading the one table in a CSV or xlsx file. Rows are numbered by the line that a person sees."""

import codecs
import csv
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from ...errors import InvalidInputError
from ..desk import MAX_ROWS
from .cells import Cell, Damaged, from_text
from .limits import (
    BEYOND,
    HEADER_WITHIN,
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_LINES,
    Budget,
    require_columns,
    too_many_cells,
    too_many_rows,
)
from .limits import MAX_BYTES as MAX_BYTES
from .report import Reading

_MAX_ROW_CHARACTERS = 1_000_000
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_PAST_HEADER = 10
"""How many of a sheet's columns are read to the right of its last heading."""

Row = tuple[int, Sequence[Cell]]


class Header(Protocol):
    def complete(self, cells: Sequence[Cell]) -> bool:
        """Return whether the row names every column that is needed."""

    def find(self, cells: Sequence[Cell]) -> Sized:
        """Return the fields that the row names."""


class ListError(InvalidInputError):
    """A file has bad rows. `rows` gives the line of each one, and what is wrong with it."""

    def __init__(self, rows: Iterable[tuple[int, str]], reading: Reading | None = None) -> None:
        self.rows, self.reading = sorted(rows), reading
        super().__init__(self.rows)

    def __str__(self) -> str:
        lines = (f"line {line}: {problem}" for line, problem in self.rows)
        return "\n".join(["nothing was imported. Put this right and try again:", *lines])


@dataclass(frozen=True)
class Table:
    line: int
    header: Sequence[Cell]
    rows: list[Row]

    def __post_init__(self) -> None:
        if len(self.header) * len(self.rows) > MAX_CELLS:  # Its readers fill each row out to the header.
            raise too_many_cells()


def read_table(
    data: bytes, filename: str, encoding: str | None, header: Header, sheet: str | None = None
) -> Table | None:
    """Return the file's table, or None if no row near the top looks like a header.

    The header may be incomplete, so that the caller can say which column it lacks.
    """
    require_size(data)
    if filename.lower().endswith((".xls", ".xlsb", ".ods", ".numbers")):
        raise InvalidInputError("this format is not read: save the list as xlsx or as CSV UTF-8")
    if filename.lower().endswith((".xlsx", ".xlsm")) or data.startswith(b"PK\x03\x04"):
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                return _from_workbook(data, header, sheet)
        except InvalidInputError:
            raise
        except Exception as error:  # openpyxl has no one error for a damaged file
            raise InvalidInputError(
                "this is no readable xlsx file: save it again without a password, or as CSV UTF-8"
            ) from error
    return _from_csv(_decode(data, encoding), header)


def require_size(data: bytes) -> bytes:
    if len(data) > MAX_BYTES:
        raise InvalidInputError(f"a list is at most {MAX_BYTES // 10**6} MB: split it")
    return data


def _decode(data: bytes, encoding: str | None) -> str:
    if not encoding and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except (LookupError, ValueError):
        raise InvalidInputError(
            f"the file cannot be read as {encoding or 'UTF-8'} text: save it as CSV UTF-8, "
            "or name its encoding, such as cp1252; the option is --encoding"
        ) from None


def _from_csv(text: str, header: Header) -> Table | None:
    declared = re.match(r'"?sep=([^"\r\n])', text, re.IGNORECASE)
    separators = declared[1] if declared else ",;\t|"
    tops: dict[str, list[Row]] = {}
    for separator in separators:
        tops[separator] = list(islice(_csv_rows(text, separator), HEADER_WITHIN))
        if _complete(tops, header):
            break
    for separator, row in (_complete(tops, header) or _likeliest(tops, header)).items():
        return _table(row, (each for each in _csv_rows(text, separator) if each[0] > row[0]))
    return None


def _csv_rows(text: str, separator: str) -> Iterator[Row]:
    line, characters, budget = 1, 0, Budget()

    def lines() -> Iterator[str]:
        nonlocal characters
        for found in _LINE.finditer(text):
            characters += found.end() - found.start()
            if characters > _MAX_ROW_CHARACTERS:
                raise ListError([(line, f"the row has more than {_MAX_ROW_CHARACTERS:,} characters")])
            yield found[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line, characters = reader.line_num + 1, 0
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield line, [Damaged("has a quotation mark out of place, or is far too long")]
        else:
            yield line, _csv_cells(cells, budget)


def _csv_cells(texts: list[str], budget: Budget) -> list[Cell]:
    """A spreadsheet may write a separator for each of its 16,384 columns. Those empty cells are dropped."""
    if not any(texts):
        return []
    beyond: list[Cell] = [BEYOND] if any(texts[MAX_COLUMNS:]) else []
    if len(texts) > MAX_COLUMNS:
        del texts[MAX_COLUMNS:]
        while not (beyond or texts[-1]):
            texts.pop()
    budget.spend(len(texts))
    return [*map(from_text, texts), *beyond]


def _from_workbook(data: bytes, header: Header, wanted: str | None) -> Table | None:
    from .workbook import Workbook  # openpyxl is slow to import

    with closing(Workbook(data)) as book:
        tops = {e: book.top(e) for e in book.titles if not wanted or e.casefold() == wanted.casefold()}
        if not tops:
            raise InvalidInputError(f"the workbook has no such sheet, only {', '.join(book.titles)}")
        headers = _complete(tops, header) or _likeliest(tops, header)
        if len(headers) > 1:
            raise InvalidInputError(
                f"several sheets hold a list ({', '.join(headers)}): name the one you mean, "
                "or save it on its own; the option is --sheet"
            )
        for title, (line, cells) in headers.items():
            table = _table((line, cells), book.rows(title, line, len(cells) + _PAST_HEADER))
            unheaded = max((len(row) for _, row in table.rows), default=0) - len(cells)
            return Table(line, [*cells, *[""] * unheaded], table.rows)
    return None


def _complete(tops: Mapping[str, Sequence[Row]], header: Header) -> dict[str, Row]:
    """Return the first complete header of each sheet, or of each way to split a CSV file."""
    found = {
        name: next((row for row in rows if header.complete(row[1])), None) for name, rows in tops.items()
    }
    return {name: row for name, row in found.items() if row}


def _likeliest(tops: Mapping[str, Sequence[Row]], header: Header) -> dict[str, Row]:
    """Return the one row that is most like a header: it holds only labels, and the most known ones."""
    rows = [
        (name, row) for name, top in tops.items() for row in top if any(row[1]) and all(map(_label, row[1]))
    ]
    rows.sort(key=lambda each: (-len(header.find(each[1][1])), -sum(map(bool, each[1][1]))))
    return {name: row for name, row in rows[:1] if header.find(row[1]) or sum(map(bool, row[1])) > 1}


def _label(cell: Cell) -> bool:
    return isinstance(cell, str) and not re.search(r"@|\d[-/.]\d+[-/.]\d|^\d+$", cell)


def _table(header: Row, rows: Iterable[Row]) -> Table:
    require_columns(*header)
    found: list[Row] = []
    for line, cells in rows:
        if any(cells) and cells != header[1]:
            found.append((line, cells))
        if len(found) > MAX_ROWS or line > MAX_LINES:
            raise too_many_rows()
    return Table(*header, found)
