"""Reading the one table in a CSV or xlsx file. Rows are numbered by the line that a person sees."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ...errors import InvalidInputError
from ..desk import MAX_ROWS
from .cells import Cell, Damaged, from_sheet, from_text

MAX_BYTES = 50_000_000
_MAX_UNZIPPED = 4 * MAX_BYTES
_MAX_LINES = 1_048_576
_HEADER_WITHIN = 50

Row = tuple[int, Sequence[Cell]]
IsHeader = Callable[[Sequence[Cell]], bool]


class ListError(InvalidInputError):
    """A file has bad rows. `rows` gives the line of each one, and what is wrong with it."""

    def __init__(self, rows: Iterable[tuple[int, str]]) -> None:
        self.rows = sorted(rows)
        super().__init__(self.rows)

    def __str__(self) -> str:
        lines = (f"line {line}: {problem}" for line, problem in self.rows)
        return "\n".join(["nothing was imported. Put this right and try again:", *lines])


@dataclass(frozen=True)
class Table:
    line: int
    header: Sequence[Cell]
    rows: list[Row]


def read_table(data: bytes, filename: str, encoding: str | None, is_header: IsHeader) -> Table | None:
    """Return the file's table, or None if no row near the top is a header."""
    if len(data) > MAX_BYTES:
        raise InvalidInputError(f"a list is at most {MAX_BYTES // 10**6} MB: split it")
    if filename.lower().endswith((".xls", ".xlsb", ".ods", ".numbers")):
        raise InvalidInputError("this format is not read: save the list as xlsx or as CSV UTF-8")
    if filename.lower().endswith((".xlsx", ".xlsm")) or data.startswith(b"PK\x03\x04"):
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                return _from_workbook(data, is_header)
        except InvalidInputError:
            raise
        except Exception as error:  # openpyxl has no one error for a damaged file
            raise InvalidInputError(
                "this is no readable xlsx file: save it again without a password, or as CSV UTF-8"
            ) from error
    return _from_csv(_decode(data, encoding), is_header)


def _decode(data: bytes, encoding: str | None) -> str:
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except (LookupError, ValueError):
        raise InvalidInputError(
            f"the file cannot be read as {encoding or 'UTF-8'} text: save it as CSV UTF-8, "
            "or name its encoding with --encoding, such as cp1252 or utf-16"
        ) from None


def _from_csv(text: str, is_header: IsHeader) -> Table | None:
    declared = re.match(r'"?sep=([^"\r\n])', text, re.IGNORECASE)
    for separator in declared[1] if declared else ",;\t|":
        rows = _csv_rows(text, separator)
        if header := _header(rows, is_header):
            return _table(header, rows)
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


def _from_workbook(data: bytes, is_header: IsHeader) -> Table | None:
    from openpyxl import load_workbook  # slow to import

    _check_size(data)
    with (
        closing(load_workbook(io.BytesIO(data), read_only=True)) as written,
        closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as computed,
    ):
        headers = {
            sheet.title: header
            for sheet in written.worksheets
            if (header := _header(_sheet_rows(sheet, computed[sheet.title]), is_header))
        }
        if len(headers) > 1:
            raise InvalidInputError(
                f"several sheets hold a list ({', '.join(headers)}): save the one you mean on its own"
            )
        for title, (line, cells) in headers.items():
            rows = _sheet_rows(written[title], computed[title], width=len(cells))
            return _table((line, cells), islice(rows, line, None))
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
        yield line, [from_sheet(v, formula=c.data_type == "f") for c, v in zip(cells, values, strict=True)]


def _header(rows: Iterator[Row], is_header: IsHeader) -> Row | None:
    return next((row for row in islice(rows, _HEADER_WITHIN) if is_header(row[1])), None)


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
