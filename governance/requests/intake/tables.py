"""Reading the one table in a CSV or xlsx file. Rows are numbered by the line that a person sees."""

import codecs
import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from ...errors import InvalidInputError
from ..desk import MAX_ROWS
from .cells import Cell, Damaged, from_sheet, from_text
from .report import Reading

MAX_BYTES = 50_000_000
_MAX_UNZIPPED = 4 * MAX_BYTES
_MAX_LINES = 1_048_576
_HEADER_WITHIN = 50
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
    tops = {each: list(islice(_csv_rows(text, each), _HEADER_WITHIN)) for each in separators}
    for separator, row in (_complete(tops, header) or _likeliest(tops, header)).items():
        return _table(row, (each for each in _csv_rows(text, separator) if each[0] > row[0]))
    return None


def _csv_rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    while True:
        line = reader.line_num + 1
        try:
            yield line, [from_text(cell) for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            yield line, [Damaged("has a quotation mark out of place, or is far too long")]


def _from_workbook(data: bytes, header: Header, wanted: str | None) -> Table | None:
    from openpyxl import load_workbook  # slow to import

    _check_size(data)
    with (
        closing(load_workbook(io.BytesIO(data), read_only=True)) as written,
        closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as computed,
    ):
        tops = {
            sheet.title: list(islice(_sheet_rows(sheet, computed[sheet.title]), _HEADER_WITHIN))
            for sheet in written.worksheets
            if not wanted or sheet.title.casefold() == wanted.casefold()
        }
        if not tops:
            raise InvalidInputError(f"the workbook has no such sheet, only {', '.join(written.sheetnames)}")
        headers = _complete(tops, header) or _likeliest(tops, header)
        if len(headers) > 1:
            raise InvalidInputError(
                f"several sheets hold a list ({', '.join(headers)}): name the one you mean, "
                "or save it on its own; the option is --sheet"
            )
        for title, (line, cells) in headers.items():
            rows = _sheet_rows(written[title], computed[title], width=len(cells) + _PAST_HEADER)
            table = _table((line, cells), islice(rows, line, None))
            unheaded = max((len(row) for _, row in table.rows), default=0) - len(cells)
            return Table(line, [*cells, *[""] * unheaded], table.rows)
    return None


def _check_size(data: bytes) -> None:
    """Refuse a workbook that is too large, before the slow parsing of its XML."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MAX_UNZIPPED:
            raise InvalidInputError(f"an xlsx file unzips to at most {_MAX_UNZIPPED // 10**6} MB: split it")
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                rows = archive.read(name).split(b"</row>", _MAX_LINES)
                if sum(b"</v>" in row or b"</is>" in row for row in rows) > MAX_ROWS + _HEADER_WITHIN:
                    raise _too_long()


def _sheet_rows(written: Any, computed: Any, width: int | None = None) -> Iterator[Row]:
    """Yield a sheet's rows, with each formula replaced by its saved result.

    Results come from `computed`, a second reading of the file, which is advanced only as far as the last
    formula.
    """
    for sheet in (written, computed):
        sheet.reset_dimensions()  # some programs state them wrongly
    results = enumerate(computed.iter_rows(max_col=width), 1)
    for line, cells in enumerate(written.iter_rows(max_col=width), 1):
        values = cells
        if any(cell.data_type == "f" for cell in cells):
            values = next(row for at, row in results if at == line)
        end = len(cells)
        while end and cells[end - 1].value is None:
            end -= 1
        yield line, [from_sheet(values[at], formula=cells[at].data_type == "f") for at in range(end)]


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
    table = Table(*header, [])
    for line, cells in rows:
        if any(cells) and cells != table.header:
            table.rows.append((line, cells))
        if len(table.rows) > MAX_ROWS or line > _MAX_LINES:
            raise _too_long()
    return table


def _too_long() -> InvalidInputError:
    return InvalidInputError(f"a list has at most {MAX_ROWS:,} rows: split it")
